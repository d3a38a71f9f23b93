//! The content of Avro data blocks: a count, then each record with its length.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{Schema, SchemaRef};
use arrow_avro::reader::{Decoder, DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, SCHEMA_METADATA_KEY, SchemaStore};
use arrow_avro::writer::format::AvroBinaryFormat;
use arrow_avro::writer::{Encoder, WriterBuilder};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use weir_storage::{Error, Result};

use super::block::CONTENT_VERSION;
use crate::merge::BATCH_ROWS;
use crate::region::Region;
use crate::{COMMIT_TIME, Encoding, KEY, PAYLOAD, Run, SEQNO, Scratch, Stamp, repeat_text};

/// The records of one block.
pub(super) struct AvroWriter {
    encoder: Encoder,
    schema: SchemaRef,
    stamp: Stamp,
    records: usize,
}

impl AvroWriter {
    pub(super) fn new(encoding: &Encoding, stamp: Stamp) -> Result<Self> {
        let avro =
            HashMap::from([(SCHEMA_METADATA_KEY.to_owned(), encoding.avro_with_meta.to_string())]);
        let schema = Schema::new_with_metadata(encoding.fields.clone(), avro);
        let encoder = WriterBuilder::new(schema.clone())
            .build_encoder::<AvroBinaryFormat>()
            .map_err(Error::internal)?;
        Ok(Self { encoder, schema: Arc::new(schema), stamp, records: 0 })
    }

    /// Returns the block's next bytes.
    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<Bytes> {
        let (stamp, same) = (&self.stamp, |text: &str| repeat_text(text, batch.num_rows()));
        let keys = StringArray::try_from_binary(batch.column(KEY).as_binary().clone())
            .map_err(Error::internal)?;
        // Rows that are written again bring their own commit times and sequence numbers.
        let own_or =
            |name, text: &str| batch.column_by_name(name).map_or_else(|| same(text), Arc::clone);
        let meta: [ArrayRef; 5] = [
            own_or(COMMIT_TIME, &stamp.instant.to_string()),
            own_or(SEQNO, &stamp.seqno()),
            Arc::new(keys),
            same(&stamp.partition),
            same(&stamp.file_name),
        ];
        let columns = meta.iter().chain(&batch.columns()[PAYLOAD..]);
        let columns = columns.take(self.schema.fields().len()).cloned().collect();
        self.encoder
            .encode(&RecordBatch::try_new(self.schema.clone(), columns).map_err(Error::internal)?)
            .map_err(Error::internal)?;
        let records = self.encoder.flush();
        let mut bytes = Vec::with_capacity(records.bytes().len() + 4 * records.len());
        for ends in records.offsets().windows(2) {
            bytes.put_u32((ends[1] - ends[0]) as u32);
            bytes.put_slice(&records.bytes()[ends[0]..ends[1]]);
        }
        self.records += records.len();
        Ok(bytes.into())
    }

    /// Returns the header with the record count, which goes before the block's other bytes.
    pub(super) fn finish(self) -> Bytes {
        [CONTENT_VERSION.to_be_bytes(), (self.records as u32).to_be_bytes()].concat().into()
    }
}

/// The memory for each field. `arrow-avro` reserves room for 1,024 values of each, both in its
/// decoder and in a batch.
const FIELD_BYTES: usize = 16 << 10;

/// Estimates the memory that a reader needs for a block with this schema, however few records it
/// has.
pub(crate) fn open_bytes(schema: &str) -> usize {
    schema.matches(r#""name""#).count() * FIELD_BYTES
}

struct AvroReader {
    content: Region,
    scratch: Scratch,
    decoder: Decoder,
    fetched: u64,
    window: BytesMut,
    records_left: u32,
}

/// Reads the records of a block. Nothing is fetched until the run is polled.
pub(crate) fn read(content: Region, schema: Arc<str>, scratch: Scratch) -> Run<'static> {
    let open = async move {
        let mut schemas = SchemaStore::new();
        let fingerprint = schemas
            .register(AvroSchema::new(schema.to_string()))
            .map_err(|cause| content.damaged(cause))?;
        let decoder = ReaderBuilder::new()
            .with_batch_size(BATCH_ROWS)
            .with_writer_schema_store(schemas)
            .with_active_fingerprint(fingerprint)
            .with_decoder_mode(DecoderMode::UnframedDatum)
            .build_decoder()
            .map_err(|cause| content.damaged(cause))?;
        let mut reader = AvroReader {
            content,
            scratch,
            decoder,
            fetched: 0,
            window: BytesMut::new(),
            records_left: 0,
        };
        let _version = reader.number().await?;
        reader.records_left = reader.number().await?;
        let batches = stream::try_unfold(reader, |mut reader| async {
            Ok(reader.next().await?.map(|batch| (batch, reader)))
        });
        Result::<_>::Ok(batches)
    };
    stream::once(open).try_flatten().boxed()
}

impl AvroReader {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let mut bytes = 0;
        while self.records_left > 0
            && bytes < self.scratch.batch_bytes()
            && !self.decoder.batch_is_full()
        {
            let length = self.number().await? as usize;
            self.fill(length).await?;
            if self
                .decoder
                .decode(&self.window[..length])
                .map_err(|cause| self.content.damaged(cause))?
                != length
            {
                return Err(self.content.damaged("an Avro record does not fit its schema"));
            }
            self.window.advance(length);
            self.records_left -= 1;
            bytes += length;
        }
        self.decoder.flush().map_err(|cause| self.content.damaged(cause))
    }

    async fn number(&mut self) -> Result<u32> {
        self.fill(4).await?;
        Ok(self.window.get_u32())
    }

    async fn fill(&mut self, length: usize) -> Result<()> {
        if let Some(missing @ 1..) = length.checked_sub(self.window.len()) {
            let ahead =
                self.content.length().min(self.fetched + 4 * self.scratch.batch_bytes() as u64);
            let end = self.content.aligned_end(ahead.max(self.fetched + missing as u64));
            self.window.extend_from_slice(&self.content.read(self.fetched..end).await?);
            self.fetched = end;
        }
        Ok(())
    }
}
