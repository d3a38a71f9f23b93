//! One Avro schema, and the decoding of the records that were written with it.

use arrow::array::RecordBatch;
use arrow_avro::reader::{Decoder, DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use parking_lot::Mutex;
use serde_json::Value;

use super::shape::{Shape, inlined};
pub(crate) use super::walk::JsonStyle;
use super::walk::{Walk, malformed};
use super::{arrays, connect};
use crate::limits::{CHUNK_ROWS_MAX, RECORD_BYTES_MAX, RECORD_TOO_LONG};
use crate::panics::without_panic;
use crate::record::record_error::RecordError;

pub(crate) struct Avro {
    inlined: String,
    shape: Shape,
    slot_bytes: usize,
    repeats: bool,
    /// The Connect schema of its rows, if its records are Debezium's events.
    event_schema: Option<String>,
    /// The decoders that are not in use. Making one takes longer than decoding a short run of records.
    idle: Mutex<Vec<Decoder>>,
}

impl Avro {
    /// `references` are the schemas that define the types which `text` only names.
    pub(crate) fn parse<'a>(
        text: &str,
        references: impl Iterator<Item = &'a str>,
    ) -> Result<Self, RecordError> {
        let parse = |text: &str| {
            serde_json::from_str(text)
                .map_err(|it| RecordError::new(format!("it is not JSON ({it}).")))
        };
        let references: Vec<Value> = references.map(parse).collect::<Result<_, _>>()?;
        let inlined = inlined(&parse(text)?, &references)?;
        let shape = Shape::of(&inlined)?;
        Ok(Self {
            slot_bytes: shape.slot_bytes(),
            repeats: shape.repeats(),
            event_schema: connect::event_schema(&inlined),
            inlined: inlined.to_string(),
            shape,
            idle: Mutex::default(),
        })
    }

    pub(crate) fn is_of_events(&self) -> bool {
        self.event_schema.is_some()
    }

    /// Returns a batch without rows, which has the columns. Fails if the schema is not that of a row.
    pub(crate) fn columns(&self) -> Result<RecordBatch, RecordError> {
        if !matches!(self.shape, Shape::Record(_)) {
            return Err(RecordError::new("it is not a record, so it names no columns."));
        }
        let empty = self
            .decoder()
            .and_then(|it| Ok(arrays::storable(RecordBatch::new_empty(it.schema()), &self.shape)?));
        empty.map_err(|cause| RecordError::new(format!("it cannot be read ({cause}).")))
    }

    pub(crate) fn json(&self, record: &[u8], style: JsonStyle) -> Result<Vec<u8>, RecordError> {
        Ok(self.walk(record, Some(style))?.json.map(|(json, _)| json).unwrap_or_default())
    }

    /// Returns a change event as Connect's JSON converter would have written it.
    pub(crate) fn event(&self, record: &[u8]) -> Result<Vec<u8>, RecordError> {
        let other = || RecordError::new("its Avro schema is not that of Debezium's events.");
        let (schema, payload) =
            (self.event_schema.as_ref().ok_or_else(other)?, self.json(record, JsonStyle::Connect)?);
        Ok([br#"{"schema":"#, schema.as_bytes(), br#","payload":"#, &payload, b"}"].concat())
    }

    fn walk<'a>(
        &self,
        record: &'a [u8],
        style: Option<JsonStyle>,
    ) -> Result<Walk<'a>, RecordError> {
        let mut walk = Walk::new(record, style);
        match walk.value(&self.shape) {
            _ if record.len() > RECORD_BYTES_MAX => {
                Err(RecordError::new(format!("{RECORD_TOO_LONG}.")))
            }
            Ok(()) if !walk.rest.is_empty() => Err(malformed("bytes are left over")),
            outcome => outcome.map(|()| walk),
        }
    }

    /// Splits the first record off `bytes`.
    pub(super) fn split_off<'a>(&self, bytes: &mut &'a [u8]) -> Result<&'a [u8], RecordError> {
        let mut walk = Walk::new(bytes, None);
        walk.value(&self.shape)?;
        let record = &bytes[..bytes.len() - walk.rest.len()];
        *bytes = walk.rest;
        Ok(record)
    }

    /// Decodes the first of the `records` that fill about `bytes_max`. An error has its record's index.
    pub(crate) fn decode(
        &self,
        records: &[&[u8]],
        bytes_max: usize,
    ) -> Result<RecordBatch, (usize, RecordError)> {
        let (mut count, mut bytes) = (0, 0);
        for record in records.iter().take(CHUNK_ROWS_MAX) {
            // Any other record's arrays take a known multiple of its size, and need no look first.
            if self.repeats || record.len() > RECORD_BYTES_MAX {
                bytes += self.walk(record, None).map_err(|fault| (count, fault))?.element_bytes;
            }
            (count, bytes) = (count + 1, bytes + record.len() + self.slot_bytes);
            if bytes >= bytes_max {
                break;
            }
        }
        self.decode_all(&records[..count]).map_err(|_| {
            let fault = |record: &&[u8]| {
                self.walk(record, None).err().or_else(|| {
                    self.decode_all(&[record])
                        .err()
                        .map(|_| malformed("a value is outside its type's range"))
                })
            };
            let first =
                records[..count].iter().enumerate().find_map(|(at, it)| Some((at, fault(it)?)));
            first.unwrap_or_else(|| (0, malformed("its batch cannot be decoded")))
        })
    }

    fn decode_all(&self, records: &[&[u8]]) -> anyhow::Result<RecordBatch> {
        let mut decoder = self.decoder()?;
        let batch = without_panic(|| {
            for record in records {
                anyhow::ensure!(decoder.decode(record)? == record.len(), "bytes are left over");
            }
            Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(decoder.schema())))
        })?;
        self.idle.lock().push(decoder);
        Ok(arrays::storable(batch, &self.shape)?)
    }

    fn decoder(&self) -> anyhow::Result<Decoder> {
        if let Some(decoder) = self.idle.lock().pop() {
            return Ok(decoder);
        }
        let mut schemas = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
        let id = schemas.set(Fingerprint::Id(0), AvroSchema::new(self.inlined.clone()))?;
        let builder =
            ReaderBuilder::new().with_batch_size(CHUNK_ROWS_MAX).with_writer_schema_store(schemas);
        let builder =
            builder.with_active_fingerprint(id).with_decoder_mode(DecoderMode::UnframedDatum);
        without_panic(|| Ok(builder.build_decoder()?))
    }
}
