//! Turns change events of any format into rows.

use arrow::datatypes::Fields;

use crate::cdc::change_event::{ChangeEvent, Members, Value};
use crate::cdc::mirror::POSITION;
use crate::format::record_format::{RecordReader, with_delete_marks};
use crate::names::IS_DELETED;
use crate::record::record_error::RecordError;
use crate::record::records::Record;
use crate::record::rows::Rows;

/// Builds the columns of `table` from the events that `decode` finds in the records of `reader`.
pub(crate) fn read_changes<'a>(
    reader: &mut RecordReader<'a>,
    table: &Fields,
    mut decode: impl FnMut(Record<'a>) -> Result<Option<ChangeEvent<'a>>, RecordError>,
) -> Result<Rows, RecordError> {
    let mut unchanged_by_row = Vec::new();
    let batch =
        reader.read(with_delete_marks(table, false), table.len(), |record, builder, context| {
            let Some(ChangeEvent { mut delete, upsert, unchanged, position }) = decode(record)?
            else {
                return Ok(0);
            };
            delete.iter_mut().for_each(|row| row.push((IS_DELETED.into(), Value::Json("true"))));
            let first = unchanged_by_row.len();
            for (row, unchanged) in [(delete, Vec::new()), (upsert, unchanged)] {
                let Some(mut row): Option<Members<'_>> = row else { continue };
                row.extend(position.as_deref().map(|it| (POSITION.into(), Value::Text(it.into()))));
                builder.push_members(&row, true, context)?;
                unchanged_by_row.push(unchanged);
            }
            Ok(unchanged_by_row.len() - first)
        })?;
    Ok(Rows::with_unchanged(batch, table, &unchanged_by_row))
}
