//! The values of a topic's messages, which are JSON once they are unpacked, or else Avro.

use std::sync::Arc;

use arrow::datatypes::Fields;

use crate::format::infer::inference::Inference;
use crate::format::json::Json;
use crate::format::record_format::{Format, RecordReader};
use crate::record::dead_letter::RecordFormat;
use crate::record::record_error::RecordError;
use crate::record::records::{Record, Records};
use crate::record::rows::Rows;
use crate::record::unpacked::framed;
use crate::registry::schemas::Schema;
use crate::target::Rules;
use crate::unpacker::Unpacker;

pub(crate) struct MessageValues(pub(crate) Arc<Unpacker>);

/// Returns the schema's id and the payload of a record that is Avro.
fn avro(records: &dyn Records, record: usize) -> Option<(u32, &[u8])> {
    framed(records.raw(record as u64)?).filter(|_| records.fault(record as u64).is_none())
}

impl Format for MessageValues {
    /// The letter of an Avro message has its bytes, which tell that they need the registry.
    fn describe(&self) -> RecordFormat {
        RecordFormat::Jsonl
    }

    fn observe(&self, record: Record<'_>, inference: &mut Inference) -> Result<(), RecordError> {
        Json.observe(record, inference)
    }

    /// Parses the records up to the first that has another schema.
    fn parse(
        &self,
        reader: &mut RecordReader<'_>,
        table: &Fields,
        rules: &Rules,
    ) -> Result<Rows, RecordError> {
        let (records, Some(registry)) = (reader.records, &self.0.registry) else {
            return Json.parse(reader, table, rules);
        };
        let with_value = reader.range.clone().filter(|it| records.raw(*it as u64).is_some());
        let id_of = |record| avro(records, record).map(|(id, _)| id);
        let id = with_value.clone().next().and_then(id_of);
        reader.range.end =
            with_value.clone().find(|it| id_of(*it) != id).unwrap_or(reader.range.end);
        let schema = id.and_then(|id| registry.fetched(id));
        let Some(Schema::Avro(schema)) = schema.as_deref() else {
            return Json.parse(reader, table, rules);
        };

        let run = reader
            .range
            .clone()
            .filter_map(|record| Some((record as u64, avro(records, record)?.1)));
        let (mut indices, payloads): (Vec<_>, Vec<_>) = run.unzip();
        let decoded = schema.decode(&payloads, reader.bytes_max);
        let batch = decoded.and_then(|it| self.0.rows(&it)).map_err(|(bad, fault)| {
            reader.range.start = indices[bad] as usize;
            fault
        })?;
        reader.range.start =
            indices.get(batch.num_rows()).map_or(reader.range.end, |next| *next as usize);
        indices.truncate(batch.num_rows());
        reader.of_row = indices;
        Ok(Rows::named(batch))
    }
}
