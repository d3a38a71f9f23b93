//! Merges the schemas of typed inputs by column name.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use weir_table::typed_part;
use weir_writer::column_name;

use crate::error::bail_input;
use crate::names::Names;
use crate::record::schema_limits::{check, element};
use crate::{names, setting};

/// Returns the indices of all columns but Hudi's meta columns.
pub(crate) fn wanted_columns(schema: &Schema) -> Vec<usize> {
    (0..schema.fields().len())
        .filter(|&index| !names::is_meta(schema.field(index).name()))
        .collect()
}

/// Returns `data_type` with `change` applied to each of its direct children.
pub(crate) fn map_children(
    data_type: &DataType,
    change: &mut dyn FnMut(&FieldRef) -> FieldRef,
) -> DataType {
    match data_type {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(change).collect()),
        DataType::List(element) => DataType::List(change(element)),
        DataType::LargeList(element) => DataType::LargeList(change(element)),
        DataType::ListView(element) => DataType::ListView(change(element)),
        DataType::LargeListView(element) => DataType::LargeListView(change(element)),
        DataType::FixedSizeList(element, size) => DataType::FixedSizeList(change(element), *size),
        DataType::Map(entries, sorted) => DataType::Map(change(entries), *sorted),
        other => other.clone(),
    }
}

/// The columns of several inputs, in the order in which they first appear.
#[derive(Default)]
pub(crate) struct SchemaUnion {
    names: Names,
    /// Each column under its given name, with the input that first had it.
    columns: Vec<(Field, Arc<str>)>,
}

impl SchemaUnion {
    pub(crate) fn add(&mut self, input: &Arc<str>, schema: &Schema) -> Result<()> {
        for (guess, field) in schema.fields().iter().enumerate() {
            if names::is_reserved(field.name()) {
                continue;
            }
            let Some(index) = self.names.find(field.name(), guess) else {
                self.push(field, input);
                continue;
            };
            let (known, first_input) = &mut self.columns[index];
            let (old, new) = (known.data_type(), field.data_type());
            let Some(common) = common_type(old, new) else {
                bail_input!(
                    format!(
                        "the column {} is {old} in {first_input} but {new} in {input}. Export both \
                 with one type, or state the table's type with ",
                        names::quoted(field.name())
                    ),
                    setting::SCHEMA,
                    "."
                );
            };
            known.set_data_type(common);
        }
        Ok(())
    }

    /// Adds the columns that only text inputs have. Shared columns keep the type from the typed
    /// inputs, and the text is parsed into that type.
    pub(crate) fn add_missing(&mut self, fields: Vec<Field>) {
        let input = "".into();
        for field in fields {
            let Some(index) = self.names.find(field.name(), 0) else {
                self.push(&field, &input);
                continue;
            };
            // Use the type inferred from text if the typed inputs left it unknown.
            let known = &mut self.columns[index].0;
            if typed_part(&Arc::new(known.clone())).is_none() {
                known.set_data_type(field.data_type().clone());
            }
        }
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.columns.iter().map(|(field, _)| field.name().clone()).collect()
    }

    fn push(&mut self, field: &Field, input: &Arc<str>) {
        self.names.push(field.name());
        let field = field.clone().with_nullable(true);
        self.columns.push((field, Arc::clone(input)));
    }

    /// Returns the columns under their stored names.
    pub(crate) fn finish(self, renamed: &mut Vec<(String, String)>) -> Result<Fields> {
        let fields = (self.columns.into_iter())
            .map(|(field, _)| stored(&field, "", true, renamed))
            .collect();
        check(&fields).map_err(|problem| anyhow!("in the inputs together, {problem}"))?;
        Ok(fields)
    }
}

/// Returns `field` with its stored name at every level, and records changed names in `renamed`.
/// `is_named` is false for the children of lists and maps, which the user did not name.
fn stored(
    field: &Field,
    parent: &str,
    is_named: bool,
    renamed: &mut Vec<(String, String)>,
) -> FieldRef {
    let name = column_name(field.name());
    let mut path = parent.to_owned();
    if is_named {
        names::note_renaming(parent, field.name(), renamed);
        path = names::path(parent, &name);
    }
    let is_struct = matches!(field.data_type(), DataType::Struct(_));
    let data_type =
        map_children(field.data_type(), &mut |child| stored(child, &path, is_struct, renamed));
    Arc::new(field.clone().with_name(name).with_data_type(data_type))
}

/// Returns a type for the values of both `a` and `b`, or `None` if there is none. The sink still
/// rejects any value that the cast would change.
fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::{Dictionary, Float64, Int64, Map, Null, Struct, Timestamp};
    let is_binary = |t: &DataType| t.is_binary() && !matches!(t, DataType::FixedSizeBinary(_));
    let is_number = |t: &DataType| t.is_integer() || t.is_floating();
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => {
            common_type(values, other)?
        }
        _ if a.is_integer() && b.is_integer() => Int64,
        _ if is_number(a) && is_number(b) => Float64,
        _ if a.is_string() && b.is_string() => DataType::Utf8,
        _ if is_binary(a) && is_binary(b) => DataType::Binary,
        (Timestamp(a_unit, zone), Timestamp(b_unit, b_zone))
            if zone.is_some() == b_zone.is_some() =>
        {
            Timestamp(*a_unit.max(b_unit), zone.clone())
        }
        (DataType::Decimal128(a_digits, a_scale), DataType::Decimal128(b_digits, b_scale)) => {
            let scale = *a_scale.max(b_scale);
            let whole = |digits: &u8, scale: &i8| i16::from(*digits) - i16::from(*scale);
            let digits = whole(a_digits, a_scale).max(whole(b_digits, b_scale)) + i16::from(scale);
            DataType::Decimal128(digits.clamp(1, 38) as u8, scale)
        }
        (Struct(a), Struct(b)) => Struct(common_fields(a, b)?),
        (Map(a, _), Map(b, _)) => {
            let (Struct(a_parts), Struct(b_parts)) = (a.data_type(), b.data_type()) else {
                return None;
            };
            let parts = a_parts.iter().zip(b_parts).map(|(a, b)| common_field(a, b));
            let entries = Struct(parts.collect::<Option<_>>()?);
            Map(Arc::new(Field::new(a.name(), entries, false)), false)
        }
        _ => DataType::List(Arc::new(common_field(element(a)?, element(b)?)?)),
    })
}

fn common_field(a: &Field, b: &Field) -> Option<Field> {
    let data_type = common_type(a.data_type(), b.data_type())?;
    let nullable = a.is_nullable() || b.is_nullable();
    Some(Field::new(a.name(), data_type, nullable))
}

fn common_fields(a: &Fields, b: &Fields) -> Option<Fields> {
    let mut names = Names::default();
    let mut fields: Vec<Field> = Vec::new();
    for (guess, field) in a.iter().enumerate().chain(b.iter().enumerate()) {
        let field = field.as_ref().clone().with_nullable(true);
        if let Some(index) = names.find(field.name(), guess) {
            fields[index] = common_field(&fields[index], &field)?;
        } else {
            names.push(field.name());
            fields.push(field);
        }
    }
    Some(fields.into())
}
