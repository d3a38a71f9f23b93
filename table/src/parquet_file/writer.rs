//! Encodes rows as a Parquet file with Hudi's meta columns.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};

use arrow::array::{ArrayRef, RecordBatch};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue, RowGroupMetaData};
use parquet::file::properties::WriterProperties;
use weir_storage::{Error, Result};

use super::encoding::{Encoding, LARGE_ROW_KEY};
use super::long_row_group::LongRowGroup;
use super::outbox::{self, FileBytes, FileWriter, Outbox};
use super::row_group::EncodedRows;
use super::sources::{ColumnSource, Sources, sources};
use super::{column, constant, footer};
use crate::region::checksums::Checksums;
use crate::size::{large_row_bytes, least_batch_bytes, leaves_of, memory_bytes};
use crate::{DiskClaim, Stamp};

const FILE_NAME_COLUMN: usize = 4;

const USUAL_ROW_BYTES_MAX: usize = 256 << 10;

/// A table with fewer leaves never needs long row groups.
const WIDE_LEAVES: usize = 64;
/// A file goes on in long row groups once it would have this many column chunks, if they are small.
const MANY_CHUNKS: usize = 2000;
const SMALL_CHUNK_BYTES: usize = 4 << 10;
/// The leaves of a column are encoded together. More than this many always need a long row group.
const COLUMN_LEAVES_MAX: usize = 256;

/// Writes one file. Each batch has the table's columns, optionally followed by each row's commit
/// time and sequence number. Without those, the stamp's values are used.
///
/// The rows of a row group usually wait in memory, and are then encoded a column at a time. Where
/// that would make very many small column chunks, they go into a long row group on local disk.
pub struct ParquetWriter {
    encoding: Encoding,
    stamp: Stamp,
    file: FileWriter,
    /// The checksums of the bytes that have been returned so far.
    checksums: Checksums,
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    /// Whether all further rows go into long row groups.
    needs_long_groups: bool,
    long_group: Option<(LongRowGroup, DiskClaim)>,
    large_row_bytes: Option<usize>,
}

impl ParquetWriter {
    /// Begins a file.
    pub fn new(encoding: &Encoding, stamp: Stamp) -> Result<Self> {
        let properties = WriterProperties::builder().set_offset_index_disabled(true).build();
        let file = FileWriter::new(Outbox::default(), encoding.root.clone(), properties.into())
            .map_err(Error::internal)?;
        let mut leaves = encoding.fields.iter().map(|field| leaves_of(field.data_type()));
        Ok(Self {
            encoding: encoding.clone(),
            stamp,
            file,
            checksums: Checksums::default(),
            waiting: Vec::new(),
            waiting_bytes: 0,
            needs_long_groups: leaves.any(|leaves| leaves > COLUMN_LEAVES_MAX),
            long_group: None,
            large_row_bytes: None,
        })
    }

    /// Adds rows, and returns the file's next bytes if they complete a row group.
    pub fn write(&mut self, batch: RecordBatch) -> Result<FileBytes> {
        if batch.num_rows() > 0 {
            self.waiting_bytes += memory_bytes(&batch);
            let usual_bytes = USUAL_ROW_BYTES_MAX.max(least_batch_bytes(self.encoding.leaves));
            self.large_row_bytes = self.large_row_bytes.max(large_row_bytes(&batch, usual_bytes));
            self.waiting.push(batch);
        }
        let mut is_full = self.waiting_bytes >= self.encoding.row_group_bytes;
        self.needs_long_groups |= is_full && self.would_have_many_small_chunks();
        if self.needs_long_groups {
            self.write_long()?;
            is_full = self.long_group.as_ref().is_some_and(|(group, _)| group.is_full());
        }
        if is_full { self.end_row_group() } else { Ok(outbox::in_memory([].as_slice())) }
    }

    fn would_have_many_small_chunks(&self) -> bool {
        let (groups, leaves) = (self.file.flushed_row_groups(), self.encoding.leaves);
        let group_bytes =
            groups.last().map_or(self.waiting_bytes, |it| it.compressed_size() as usize);
        leaves >= WIDE_LEAVES
            && (groups.len() + 1) * leaves >= MANY_CHUNKS
            && group_bytes / leaves < SMALL_CHUNK_BYTES
    }

    /// Moves the waiting rows into the long row group.
    fn write_long(&mut self) -> Result<()> {
        self.waiting_bytes = 0;
        for batch in std::mem::take(&mut self.waiting) {
            let (mut group, mut claim) = match self.long_group.take() {
                Some(open) => open,
                None => {
                    let (file, claim) = self.encoding.scratch.file()?;
                    let group = LongRowGroup::new(&self.encoding, self.sources(&batch), file);
                    (group.map_err(Error::internal)?, claim)
                }
            };
            group.write(&batch).map_err(|cause| self.spill_failure(cause))?;
            claim.set(group.bytes())?;
            self.long_group = Some((group, claim));
        }
        Ok(())
    }

    fn spill_failure(&self, cause: ParquetError) -> Error {
        match cause {
            ParquetError::External(cause) => self.encoding.scratch.failure(&*cause),
            other => Error::internal(other),
        }
    }

    /// Encodes the buffered rows as a row group, and returns the file's next bytes.
    pub fn end_row_group(&mut self) -> Result<FileBytes> {
        self.encode().map_err(Error::internal)?;
        let earlier = self.take_bytes()?;
        let Some((long_group, _claim)) = self.long_group.take() else { return Ok(earlier) };
        let (spill, mut claim) = self.encoding.scratch.file()?;
        claim.set(long_group.bytes())?;
        let spill = self.encode_long(long_group, spill).map_err(|it| self.spill_failure(it))?;
        claim.set(self.last_group_bytes())?;
        Ok(Box::new(earlier.chain(outbox::on_disk(spill, claim, self.encoding.scratch.clone()))))
    }

    fn last_group_bytes(&self) -> u64 {
        self.file.flushed_row_groups().last().map_or(0, |group| group.compressed_size() as u64)
    }

    /// Appends a long row group to the file. Its bytes go to `spill`, which is returned rewound.
    fn encode_long(&mut self, long: LongRowGroup, spill: File) -> parquet::errors::Result<File> {
        self.file.inner_mut().spill = Some(spill.try_clone()?);
        let mut group = self.file.next_row_group()?;
        long.append(&mut group)?;
        let group = group.close()?;
        self.file.flush()?;
        self.file.inner_mut().spill = None;
        Ok(self.add_spilled_checksums(&group, spill)?)
    }

    fn add_spilled_checksums(&mut self, group: &RowGroupMetaData, spill: File) -> io::Result<File> {
        let (mut spill, mut bytes) = (BufReader::new(spill), Vec::new());
        spill.rewind()?;
        for chunk in group.columns() {
            bytes.resize(chunk.compressed_size() as usize, 0);
            spill.read_exact(&mut bytes)?;
            self.checksums.add([&bytes[..]]);
        }
        spill.rewind().map(|()| spill.into_inner())
    }

    /// Adds bytes outside any row group, which other readers never see. Returns their offset in the
    /// file, and the file's next bytes. Buffered rows stay buffered.
    pub fn embed(&mut self, section: &[u8]) -> Result<(u64, FileBytes)> {
        let offset = self.file.bytes_written() as u64;
        self.file.write_all(section).map_err(Error::internal)?;
        Ok((offset, self.take_bytes()?))
    }

    /// Adds a key and its value to the footer.
    pub fn set_footer_entry(&mut self, key: &str, value: String) {
        self.file.append_key_value_metadata(KeyValue::new(key.into(), value));
    }

    fn take_bytes(&mut self) -> Result<FileBytes> {
        self.file.flush().map_err(Error::internal)?;
        let mut bytes = std::mem::take(&mut self.file.inner_mut().memory);
        self.add_checksums(&bytes);
        // Spare capacity would stay in memory until the upload ends.
        bytes.shrink_to_fit();
        Ok(outbox::in_memory(bytes))
    }

    /// Each column chunk in the file's next `bytes` gets checksums of its own, so that a reader of
    /// some columns need not fetch the others.
    fn add_checksums(&mut self, mut bytes: &[u8]) {
        let start = self.checksums.length();
        let chunk_start = |chunk: &ColumnChunkMetaData| chunk.byte_range().0;
        let groups = self.file.flushed_row_groups();
        let new = &groups[groups.partition_point(|it| chunk_start(it.column(0)) < start)..];
        for chunk in new.iter().flat_map(RowGroupMetaData::columns) {
            let before = (chunk_start(chunk) - self.checksums.length()) as usize;
            self.checksums.add(bytes.split_off(..before));
        }
        self.checksums.add([bytes]);
    }

    /// Adds a row group of the file that this one replaces, and returns the file's next bytes.
    pub fn copy(&mut self, stored: EncodedRows) -> Result<FileBytes> {
        let earlier = self.end_row_group()?;
        self.splice(&stored).map_err(Error::internal)?;
        Ok(Box::new(earlier.chain(self.take_bytes()?)))
    }

    fn splice(&mut self, stored: &EncodedRows) -> parquet::errors::Result<()> {
        self.file.inner_mut().memory.reserve(stored.bytes() + self.stamp.file_name.len());
        let name = self.file.schema_descr().column(FILE_NAME_COLUMN);
        let mut group = self.file.next_row_group()?;
        for column in 0..stored.columns() {
            if column == FILE_NAME_COLUMN {
                constant::append(&mut group, &name, &self.stamp.file_name, stored.rows())?;
            } else {
                stored.append(column, &mut group)?;
            }
        }
        group.close().map(drop)
    }

    /// Returns the file's last bytes.
    pub fn finish(mut self) -> Result<FileBytes> {
        let rows = self.end_row_group()?;
        let (key, value) = crate::GREGORIAN_FOOTER_ENTRY;
        self.set_footer_entry(key, value.to_owned());
        if let Some(bytes) = self.large_row_bytes {
            self.set_footer_entry(LARGE_ROW_KEY, bytes.to_string());
        }
        let end = footer::write(self.file, &self.checksums).map_err(Error::internal)?;
        Ok(Box::new(rows.chain(outbox::in_memory(end))))
    }

    fn sources(&self, batch: &RecordBatch) -> Sources {
        sources(&self.encoding, self.file.schema_descr(), &self.stamp, batch)
    }

    fn encode(&mut self) -> parquet::errors::Result<()> {
        let batches = std::mem::take(&mut self.waiting);
        let Some(first) = batches.first() else { return Ok(()) };
        self.file.inner_mut().memory.reserve(std::mem::take(&mut self.waiting_bytes) / 4);
        let (rows, sources) =
            (batches.iter().map(RecordBatch::num_rows).sum(), self.sources(first));
        // Regroup the batches by column, so that each column's memory is freed once it is encoded.
        let mut columns: Vec<Vec<ArrayRef>> = (0..first.num_columns())
            .map(|at| batches.iter().map(|batch| batch.column(at).clone()).collect())
            .collect();
        drop(batches);

        let mut group = self.file.next_row_group()?;
        for source in sources {
            match source {
                ColumnSource::Constant { column, text } => {
                    constant::append(&mut group, &column, &text, rows)?;
                }
                ColumnSource::Column { field, parquet, first_leaf, at, .. } => {
                    let arrays = std::mem::take(&mut columns[at]);
                    column::append(
                        &mut group,
                        &self.encoding,
                        &field,
                        &parquet,
                        first_leaf,
                        arrays,
                    )?;
                }
            }
        }
        group.close().map(drop)
    }
}
