//! Encodes rows as a Parquet file with Hudi's meta columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef};
use bytes::Bytes;

use parquet::file::metadata::{ColumnChunkMetaData, KeyValue, RowGroupMetaData};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use weir_storage::{Error, Result};

use super::encoding::{Encoding, KEY_COLUMN, LARGE_ROW_KEY};
use super::row_group::EncodedRows;
use super::{column, constant, footer};
use crate::region::checksums::Checksums;
use crate::schema::{META_COLUMNS, RECORD_KEY};
use crate::size::large_row_bytes;
use crate::{KEY, PAYLOAD, Stamp, batch_bytes};

const FILE_NAME_COLUMN: usize = 4;

const USUAL_ROW_BYTES_MAX: usize = 256 << 10;

/// Writes one file. Each batch has the table's columns, optionally followed by each row's commit
/// time and sequence number. Without those, the stamp's values are used.
///
/// A row group is encoded a column at a time, so a wide table needs no more memory than a narrow one.
pub struct ParquetWriter {
    encoding: Encoding,
    stamp: Stamp,
    file: SerializedFileWriter<Vec<u8>>,
    /// The checksums of the bytes that have been returned so far.
    checksums: Checksums,
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    large_row_bytes: Option<usize>,
}

impl ParquetWriter {
    /// Begins a file.
    pub fn new(encoding: &Encoding, stamp: Stamp) -> Result<Self> {
        let properties = WriterProperties::builder().set_offset_index_disabled(true).build();
        let file = SerializedFileWriter::new(Vec::new(), encoding.root.clone(), properties.into())
            .map_err(Error::internal)?;
        Ok(Self {
            encoding: encoding.clone(),
            stamp,
            file,
            checksums: Checksums::default(),
            waiting: Vec::new(),
            waiting_bytes: 0,
            large_row_bytes: None,
        })
    }

    /// Adds rows, and returns the file's next bytes if they complete a row group.
    pub fn write(&mut self, batch: RecordBatch) -> Result<Bytes> {
        if batch.num_rows() > 0 {
            self.waiting_bytes += batch_bytes(&batch);
            self.large_row_bytes =
                self.large_row_bytes.max(large_row_bytes(&batch, USUAL_ROW_BYTES_MAX));
            self.waiting.push(batch);
        }
        if self.waiting_bytes >= self.encoding.row_group_bytes {
            self.end_row_group()
        } else {
            Ok(Bytes::new())
        }
    }

    /// Encodes the buffered rows as a row group, and returns the file's next bytes.
    pub fn end_row_group(&mut self) -> Result<Bytes> {
        self.encode().map_err(Error::internal)?;
        self.take_bytes()
    }

    /// Adds bytes outside any row group, which other readers never see. Returns their offset in the
    /// file, and the file's next bytes. Buffered rows stay buffered.
    pub fn embed(&mut self, section: &[u8]) -> Result<(u64, Bytes)> {
        let offset = self.file.bytes_written() as u64;
        self.file.write_all(section).map_err(Error::internal)?;
        Ok((offset, self.take_bytes()?))
    }

    /// Adds a key and its value to the footer.
    pub fn set_footer_entry(&mut self, key: &str, value: String) {
        self.file.append_key_value_metadata(KeyValue::new(key.into(), value));
    }

    fn take_bytes(&mut self) -> Result<Bytes> {
        self.file.flush().map_err(Error::internal)?;
        let mut bytes = std::mem::take(self.file.inner_mut());
        self.add_checksums(&bytes);
        // Spare capacity would stay in memory until the upload ends.
        bytes.shrink_to_fit();
        Ok(bytes.into())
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
    pub fn copy(&mut self, stored: EncodedRows) -> Result<Bytes> {
        self.encode().and_then(|()| self.splice(&stored)).map_err(Error::internal)?;
        self.end_row_group()
    }

    fn splice(&mut self, stored: &EncodedRows) -> parquet::errors::Result<()> {
        self.file.inner_mut().reserve(stored.bytes() + self.stamp.file_name.len());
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
    pub fn finish(mut self) -> Result<Bytes> {
        let mut rows = Vec::from(self.end_row_group()?);
        let (key, value) = crate::GREGORIAN_FOOTER_ENTRY;
        self.file.append_key_value_metadata(KeyValue::new(key.to_owned(), value.to_owned()));
        if let Some(bytes) = self.large_row_bytes {
            self.set_footer_entry(LARGE_ROW_KEY, bytes.to_string());
        }
        let end = footer::write(self.file, &self.checksums).map_err(Error::internal)?;
        rows.reserve_exact(end.len());
        rows.extend(end);
        Ok(rows.into())
    }

    fn encode(&mut self) -> parquet::errors::Result<()> {
        let batches = std::mem::take(&mut self.waiting);
        let Some(first) = batches.first() else { return Ok(()) };
        let Self { encoding, stamp, file, waiting_bytes, .. } = self;
        file.inner_mut().reserve(std::mem::take(waiting_bytes) / 4);
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        let stamps = PAYLOAD + encoding.fields.len() - META_COLUMNS.len();
        let has_stamps = first.num_columns() > stamps;
        // Regroup the batches by column, so that each column's memory is freed once it is encoded.
        let mut columns: Vec<Vec<ArrayRef>> = (0..first.num_columns())
            .map(|at| batches.iter().map(|batch| batch.column(at).clone()).collect())
            .collect();
        drop(batches);

        let leaves = file.schema_descr().columns()[..META_COLUMNS.len()].to_vec();
        let key_field: FieldRef = Arc::new(Field::new(RECORD_KEY, DataType::Binary, true));
        let mut group = file.next_row_group()?;
        for (index, (field, parquet)) in
            encoding.fields.iter().zip(encoding.root.get_fields()).enumerate()
        {
            let mut same = |text: &str| constant::append(&mut group, &leaves[index], text, rows);
            let (field, source) = match index {
                0 | 1 if has_stamps => (field, stamps + index),
                KEY_COLUMN => (&key_field, KEY),
                5.. => (field, PAYLOAD + index - META_COLUMNS.len()),
                _ => {
                    same(&match index {
                        0 => stamp.instant.to_string(),
                        1 => stamp.seqno(),
                        3 => stamp.partition.clone(),
                        _ => stamp.file_name.clone(),
                    })?;
                    continue;
                }
            };
            column::append(
                &mut group,
                encoding,
                field,
                parquet,
                std::mem::take(&mut columns[source]),
            )?;
        }
        group.close().map(drop)
    }
}
