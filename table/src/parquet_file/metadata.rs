//! The decoded footer of a Parquet file, and the sizes that it gives for a row group.

use std::sync::Arc;

use arrow::datatypes::Schema;
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::schema::types::SchemaDescriptor;
use weir_storage::Result;

use super::footer;
use crate::region::Region;

/// The least memory that a decoded value is assumed to take, however well it was encoded.
const VALUE_BYTES: i64 = 16;

/// A Parquet file whose footer has been read.
#[derive(Clone)]
pub(crate) struct Footer {
    /// The bytes before the metadata. Reads of them are checked, if the file has checksums.
    pub(crate) region: Region,
    pub(crate) metadata: Arc<ParquetMetaData>,
}

impl Footer {
    pub(crate) async fn read(region: Region) -> Result<Self> {
        let (metadata, region) = footer::read(region).await?;
        if !metadata.row_groups().iter().all(|it| lies_within(it, region.length())) {
            return Err(region.damaged("its footer has an offset outside the file"));
        }
        Ok(Self { region, metadata: metadata.into() })
    }

    pub(crate) fn parquet_schema(&self) -> &SchemaDescriptor {
        self.metadata.file_metadata().schema_descr()
    }

    /// The types that the columns are decoded to. An Arrow schema in the footer is ignored.
    pub(crate) fn arrow_schema(&self) -> Result<Schema> {
        parquet_to_arrow_schema(self.parquet_schema(), None).map_err(|it| self.region.damaged(it))
    }

    pub(crate) fn row_count(&self) -> u64 {
        self.metadata.file_metadata().num_rows() as u64
    }

    /// The value that the footer has for a key.
    pub(crate) fn entry(&self, key: &str) -> Option<&str> {
        let entries = self.metadata.file_metadata().key_value_metadata()?;
        entries.iter().find(|entry| entry.key == key)?.value.as_deref()
    }
}

/// Whether the row group's offsets and sizes are within the file. The `parquet` crate panics on a
/// negative one.
fn lies_within(group: &RowGroupMetaData, length: u64) -> bool {
    group.columns().iter().all(|column| {
        let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
        [start, column.compressed_size()].iter().all(|it| (0..=length as i64).contains(it))
    })
}

/// The column chunks that `mask` selects, each with the index of its leaf column.
pub(super) fn wanted_chunks<'a>(
    group: &'a RowGroupMetaData,
    mask: &ProjectionMask,
) -> impl Iterator<Item = (usize, &'a ColumnChunkMetaData)> {
    group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf))
}

/// Returns the stored size of a row group's wanted columns, and an estimate of their size in
/// memory.
pub(super) fn sizes(group: &RowGroupMetaData, mask: &ProjectionMask) -> (i64, i64) {
    wanted_chunks(group, mask).fold((0, 0), |(stored, decoded), (_, column)| {
        let bytes = column.unencoded_byte_array_data_bytes().unwrap_or(column.uncompressed_size());
        let bytes = bytes.max(column.num_values().saturating_mul(VALUE_BYTES));
        (stored + column.compressed_size(), bytes.saturating_add(decoded))
    })
}
