//! The row groups of a sorted base file, which a rewrite can copy without decoding them.

use std::mem::discriminant;

use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use weir_storage::Result;

use super::encoding::{Encoding, KEY_COLUMN};
use super::metadata::{Footer, sizes};
use super::outbox::RowGroupWriter;
use crate::Scratch;
use crate::region::Region;

/// A row group that is still in its file.
pub struct RowGroup {
    region: Region,
    metadata: RowGroupMetaData,
    pub(crate) last_key: Vec<u8>,
    /// False for a small row group. If those were copied too, a file would gain one with each
    /// commit.
    pub(crate) is_worth_copying: bool,
}

/// A row group's stored bytes.
pub struct EncodedRows {
    metadata: RowGroupMetaData,
    chunks: Vec<Bytes>,
}

impl RowGroup {
    /// Returns all row groups of a file, provided that each fits into memory, records its last key,
    /// and matches `encoding`.
    ///
    /// A file without checksums is never copied from. Any damage would get a valid checksum without
    /// being decoded, and weir's files from before checksums use the delta encodings.
    pub(crate) fn all(
        footer: &Footer,
        encoding: &Encoding,
        scratch: &Scratch,
    ) -> Option<Vec<Self>> {
        let stored = footer.parquet_schema().root_schema().get_fields();
        let group = |metadata: &RowGroupMetaData| {
            let (stored_bytes, row_bytes) = sizes(metadata, &ProjectionMask::all());
            let keys = metadata.column(KEY_COLUMN);
            let last_key = keys.statistics().filter(|it| it.max_is_exact())?.max_bytes_opt()?;
            let has_codec =
                discriminant(&keys.compression()) == discriminant(&encoding.compression);
            (has_codec && stored_bytes as usize <= scratch.memory_bytes() / 2).then(|| Self {
                region: footer.region.clone(),
                metadata: metadata.clone(),
                last_key: last_key.to_vec(),
                is_worth_copying: row_bytes as usize >= encoding.row_group_bytes / 2,
            })
        };
        let groups = footer.metadata.row_groups().iter();
        let is_alike = footer.region.has_checksums() && stored == encoding.root.get_fields();
        is_alike.then(|| groups.map(group).collect())?
    }

    /// Reads it, and fails if it does not match its checksums.
    pub async fn fetch(self) -> Result<EncodedRows> {
        let ranges = self.metadata.columns().iter().map(ColumnChunkMetaData::byte_range);
        let ranges = ranges.map(|(start, length)| start..start + length).collect();
        Ok(EncodedRows { chunks: self.region.read_all(ranges).await?, metadata: self.metadata })
    }
}

impl EncodedRows {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.metadata.num_rows() as usize
    }

    pub(super) fn bytes(&self) -> usize {
        self.chunks.iter().map(Bytes::len).sum()
    }

    pub(super) fn columns(&self) -> usize {
        self.chunks.len()
    }

    pub(super) fn append(
        &self,
        column: usize,
        group: &mut RowGroupWriter<'_>,
    ) -> parquet::errors::Result<()> {
        let (stored, chunk) = (self.metadata.column(column), &self.chunks[column]);
        let start = stored.byte_range().0 as i64;
        let metadata = (stored.clone().into_builder())
            .set_dictionary_page_offset(stored.dictionary_page_offset().map(|at| at - start))
            .set_data_page_offset(stored.data_page_offset() - start)
            .build()?;
        let closed = ColumnCloseResult {
            bytes_written: chunk.len() as u64,
            rows_written: self.rows() as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        group.append_column(chunk, closed)
    }
}
