//! Edits rows in Arrow.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::editor::{Editor, Node};
use crate::names::quoted;
use crate::record::nested::{map_batch, map_elements, struct_of};

impl Editor {
    pub(crate) fn batch(&self, batch: RecordBatch) -> Result<RecordBatch> {
        map_batch(batch, |rows| self.array(rows, "", &self.root, false))
    }

    fn array(
        &self,
        array: &ArrayRef,
        name: &str,
        node: &Node,
        is_hashed: bool,
    ) -> Result<ArrayRef> {
        use DataType::*;
        let again = |array: &ArrayRef| self.array(array, name, node, is_hashed);
        match array.data_type() {
            _ if !is_hashed && node.children.is_empty() => Ok(array.clone()),
            Struct(fields) => {
                let mut columns = Vec::new();
                for (field, column) in fields.iter().zip(array.as_struct().columns()) {
                    let (given, child) = (field.name(), node.child(field.name()));
                    if !child.is_dropped {
                        let column =
                            self.array(column, given, child, is_hashed || child.is_hashed)?;
                        columns.push((child.name_for(given).to_owned(), column));
                    }
                }
                Ok(struct_of(columns, array.nulls().cloned(), array.len())?)
            }
            Map(..) if !node.children.is_empty() => {
                bail!(
                    "{} is a map, whose entries cannot be named. Drop or hash all of it.",
                    quoted(name)
                )
            }
            List(_) | Map(..) => Ok(map_elements(array, again)?.expect("it has elements")),
            LargeList(it) | ListView(it) | LargeListView(it) | FixedSizeList(it, _) => {
                again(&cast(array, &List(it.clone()))?)
            }
            Dictionary(_, values) => again(&cast(array, values)?),
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) if is_hashed => {
                let bytes = cast(array, &Binary)?;
                again(
                    &(Arc::new(StringArray::from_iter(
                        bytes.as_binary::<i32>().iter().map(|it| it.map(hex::encode)),
                    )) as _),
                )
            }
            other if !is_hashed && !other.is_string() || other.is_null() => Ok(array.clone()),
            _ => {
                // The cause may quote the value.
                let failed = || {
                    anyhow!("{} has a value that cannot be read. Drop the column.", quoted(name))
                };
                let texts = cast(array, &Utf8).map_err(|_| failed())?;
                let edit = |text: &str| {
                    self.text(text, node, is_hashed).map(|it| it.unwrap_or_else(|| text.to_owned()))
                };
                let edited = texts.as_string::<i32>().iter().map(|text| text.map(edit).transpose());
                Ok(Arc::new(edited.collect::<Result<StringArray, _>>().map_err(|_| failed())?))
            }
        }
    }
}
