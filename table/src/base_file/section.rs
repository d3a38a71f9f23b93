//! One section of a base file's deletes, which is a small Parquet file of its own.
//!
//! Only weir reads it, so it uses the delta encodings that make sorted keys small.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use weir_storage::{Error, Result};
use weir_timeline::InstantTime;

use crate::{COMMIT_TIME, KEY, Kind, Layout, RECORD_KEY, batch_bytes, repeat_text};

/// A section ends at this size, since it is held in memory whole while it is written or read.
const SECTION_BYTES: usize = 1 << 20;

/// Collects the deletes of the next section.
pub(super) struct SectionWriter {
    layout: Layout,
    /// The instant that writes the file.
    instant: InstantTime,
    retention: Option<Duration>,
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
}

impl SectionWriter {
    pub(super) fn new(layout: &Layout, instant: InstantTime, retention: Option<Duration>) -> Self {
        Self { layout: layout.clone(), instant, retention, waiting: Vec::new(), waiting_bytes: 0 }
    }

    /// Takes those of the batch's deletes that have an ordering value and have not expired.
    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.layout.ordering().is_empty() {
            return Ok(());
        }
        let deletes = Kind::filter(batch, Kind::is_ordered_delete)?;
        let keys = StringArray::try_from_binary(deletes.column(KEY).as_binary::<i32>().clone());
        let times = self.commit_times(&deletes);
        let ordering = self.layout.ordering().iter().map(|column| {
            (self.layout.schema().field(*column).name().as_str(), deletes.column(*column).clone())
        });
        let own: [(_, ArrayRef); 2] =
            [(RECORD_KEY, Arc::new(keys.map_err(Error::internal)?)), (COMMIT_TIME, times.clone())];
        let columns = own.into_iter().chain(ordering).map(|(name, column)| (name, column, true));
        let mut kept =
            RecordBatch::try_from_iter_with_nullable(columns).map_err(Error::internal)?;
        if let Some(retention) = self.retention {
            let is_retained = self.are_retained(times.as_string(), retention);
            kept = filter_record_batch(&kept, &is_retained).map_err(Error::internal)?;
        }
        if kept.num_rows() > 0 {
            self.waiting_bytes += batch_bytes(&kept);
            self.waiting.push(kept);
        }
        Ok(())
    }

    /// The commit time of each delete. A log does not store one, so a delete from a log gets this
    /// file's instant.
    fn commit_times(&self, deletes: &RecordBatch) -> ArrayRef {
        let now = self.instant.to_string();
        let Some(times) = deletes.column_by_name(COMMIT_TIME) else {
            return repeat_text(&now, deletes.num_rows());
        };
        let times = times.as_string::<i32>().iter().map(|time| time.unwrap_or(&now));
        Arc::new(StringArray::from_iter_values(times))
    }

    fn are_retained(&self, times: &StringArray, retention: Duration) -> BooleanArray {
        // Parsing a time is slow and many deletes share one, so the results are cached.
        let mut known = HashMap::new();
        BooleanArray::from_unary(times, |time| {
            *known.entry(time).or_insert_with(|| {
                time.parse().ok().is_none_or(|time| self.instant.since(time) <= retention)
            })
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting_bytes >= SECTION_BYTES
    }

    /// Encodes the buffered deletes, if there are any, and returns the bytes and the number of
    /// deletes.
    pub(super) fn take(&mut self) -> Result<Option<(Vec<u8>, u64)>> {
        let batches = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        let Some(first) = batches.first() else { return Ok(None) };
        let properties = WriterProperties::builder()
            .set_writer_version(WriterVersion::PARQUET_2_0)
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_dictionary_enabled(false)
            .set_column_dictionary_enabled(COMMIT_TIME.into(), true)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true)
            .build();
        let mut writer = ArrowWriter::try_new(Vec::new(), first.schema(), Some(properties))
            .map_err(Error::internal)?;
        batches.iter().try_for_each(|batch| writer.write(batch)).map_err(Error::internal)?;
        let keys = batches.iter().map(|batch| batch.num_rows() as u64).sum();
        Ok(Some((writer.into_inner().map_err(Error::internal)?, keys)))
    }
}

pub(super) fn read(
    content: Bytes,
    batch_rows: usize,
) -> parquet::errors::Result<ParquetRecordBatchReader> {
    ParquetRecordBatchReaderBuilder::try_new(content)?.with_batch_size(batch_rows).build()
}
