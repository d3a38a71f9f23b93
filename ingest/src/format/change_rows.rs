//! Turns change events of any format into rows.

use std::sync::Arc;

use arrow::array::{RecordBatch, make_array};
use arrow::datatypes::{Fields, Schema};

use crate::cdc::change_event::{ChangeEvent, Members, Value};
use crate::cdc::mirror::POSITION;
use crate::format::record_format::{RecordReader, with_delete_marks};
use crate::format::value::column::StructBuilder;
use crate::format::value::values::ParseContext;
use crate::names::IS_DELETED;
use crate::record::record_error::RecordError;
use crate::record::records::Record;
use crate::record::rows::{EventFacts, Events, KeyCopy, Rows};
use crate::target::Rules;

/// Builds the columns of `table` from the events that `decode` finds in the records of `reader`.
pub(crate) fn read_changes<'a>(
    reader: &mut RecordReader<'a>,
    table: &Fields,
    rules: &Rules,
    mut decode: impl FnMut(Record<'a>) -> Result<Option<ChangeEvent<'a>>, RecordError>,
) -> Result<Rows, RecordError> {
    let (mut unchanged_by_row, mut facts, mut copies) = (Vec::new(), Vec::new(), None);
    let batch =
        reader.read(with_delete_marks(table, false), table.len(), |record, builder, context| {
            let Some(event) = decode(record)? else { return Ok(0) };
            let ChangeEvent {
                key,
                mut delete,
                upsert,
                unchanged,
                is_partial_insert,
                position,
                key_change,
            } = event;
            let stamp = || position.as_deref().map(|it| (POSITION.into(), Value::Text(it.into())));
            let mut event = EventFacts {
                key,
                is_partial: !unchanged.is_empty(),
                is_partial_insert,
                copy: None,
            };
            if let Some([(from, old_key), (to, mut new_key)]) = key_change {
                new_key.extend(stamp());
                let copies = match &mut copies {
                    Some(copies) => copies,
                    None => copies.insert(CopyBuilder::new(table, rules)?),
                };
                event.copy =
                    Some(KeyCopy { from, to, row: copies.push([old_key, new_key], context)? });
            }
            delete.iter_mut().for_each(|row| row.push((IS_DELETED.into(), Value::Json("true"))));
            let first = unchanged_by_row.len();
            for (row, unchanged) in [(delete, Vec::new()), (upsert, unchanged)] {
                let Some(mut row): Option<Members<'_>> = row else { continue };
                row.extend(stamp());
                builder.push_members(&row, true, context)?;
                unchanged_by_row.push(unchanged);
            }
            facts.push((record.index as u64, event));
            Ok(unchanged_by_row.len() - first)
        })?;
    let events = Events { facts, copies: copies.map(CopyBuilder::finish).transpose()? };
    let rows = Rows::with_unchanged(batch, table, &unchanged_by_row);
    Ok(Rows { events: Some(Arc::new(events)), ..rows })
}

/// Collects the old keys of rows that change their keys, and the new ones with their stamps.
struct CopyBuilder {
    sides: [(Fields, StructBuilder); 2],
    rows: usize,
}

impl CopyBuilder {
    fn new(table: &Fields, rules: &Rules) -> Result<Self, RecordError> {
        let side = |has_stamp: bool| {
            let is_wanted =
                |name: &String| rules.key.contains(name) || has_stamp && name == POSITION;
            let fields: Fields = table.iter().filter(|it| is_wanted(it.name())).cloned().collect();
            StructBuilder::new(&fields).map(|builder| (fields, builder))
        };
        Ok(Self { sides: [side(false)?, side(true)?], rows: 0 })
    }

    /// Adds a pair of keys, and returns its row.
    fn push(
        &mut self,
        keys: [Members<'_>; 2],
        context: &mut ParseContext,
    ) -> Result<usize, RecordError> {
        for ((_, builder), key) in self.sides.iter_mut().zip(&keys) {
            builder.push_members(key, true, context)?;
        }
        self.rows += 1;
        Ok(self.rows - 1)
    }

    fn finish(self) -> Result<[RecordBatch; 2], RecordError> {
        let [from, to] = self.sides.map(|(fields, builder)| {
            let columns = builder.finish()?.into_iter().map(make_array).collect();
            RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)
        });
        from.and_then(|from| Ok([from, to?])).map_err(|it| RecordError::new(it.to_string()).fatal())
    }
}
