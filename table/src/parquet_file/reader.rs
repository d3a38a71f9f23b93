//! Decodes a base file or a Parquet log block, within a memory limit.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use weir_storage::{Error, Result};

use super::writer::LARGE_ROW_KEY;
use super::{fetch, footer, pages};
use crate::region::Region;
use crate::{Run, Scratch};

/// What a value takes in memory at least, however well it was encoded.
const VALUE_BYTES: i64 = 16;

/// The columns of `wanted`, in lower case, that the file has. Nothing is read until the run is.
pub(crate) fn read(region: Region, wanted: Arc<HashSet<String>>, scratch: Scratch) -> Run<'static> {
    let rows =
        async move { Ok::<_, Error>(Footer::read(region).await?.rows(None, wanted, scratch)) };
    stream::once(rows).try_flatten().boxed()
}

/// A file whose metadata is read.
#[derive(Clone)]
pub(crate) struct Footer {
    /// The bytes before the metadata. Reads of them are checked, if the file has checksums.
    pub(crate) region: Region,
    pub(super) metadata: ArrowReaderMetadata,
}

impl Footer {
    pub(crate) async fn read(region: Region) -> Result<Self> {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let (metadata, region) = footer::read(region).await?;
        let metadata = ArrowReaderMetadata::try_new(Arc::new(metadata), options)
            .map_err(|cause| region.damaged(cause))?;
        if !metadata.metadata().row_groups().iter().all(|it| lies_within(it, region.length())) {
            return Err(region.damaged("its footer points to bytes that it does not have"));
        }
        Ok(Self { region, metadata })
    }

    /// As [`read`], of one row group or all.
    pub(crate) fn rows(
        self,
        row_group: Option<usize>,
        wanted: Arc<HashSet<String>>,
        scratch: Scratch,
    ) -> Run<'static> {
        let all = 0..self.metadata.metadata().num_row_groups();
        let mask = self.mask(&wanted);
        let rows = row_group.map_or(all, |only| only..only + 1).filter_map(move |index| {
            let has_rows = self.metadata.metadata().row_group(index).num_rows() != 0;
            has_rows.then(|| fetch::row_group(self.clone(), index, mask.clone(), scratch.clone()))
        });
        stream::iter(rows).then(std::convert::identity).try_flatten().boxed()
    }

    /// About what a reader of a file of weir's holds besides its share of memory.
    pub(crate) fn open_bytes(&self, wanted: &HashSet<String>) -> usize {
        let (mask, metadata) = (self.mask(wanted), self.metadata.metadata());
        let pages = |group: &RowGroupMetaData| {
            let each = wanted_chunks(group, &mask).map(|(_, chunk)| pages::open_bytes(chunk));
            each.fold(metadata.memory_size(), usize::saturating_add)
        };
        let usual = metadata.row_groups().iter().map(pages).max().unwrap_or(0);
        // A row is held in its pages and in its batch.
        usual.saturating_add(self.large_row_bytes().unwrap_or(0).saturating_mul(2))
    }

    fn large_row_bytes(&self) -> Option<usize> {
        self.entry(LARGE_ROW_KEY)?.parse().ok()
    }

    pub(crate) fn row_count(&self) -> u64 {
        self.metadata.metadata().file_metadata().num_rows() as u64
    }

    /// The value that the footer has for a key.
    pub(crate) fn entry(&self, key: &str) -> Option<&str> {
        let entries = self.metadata.metadata().file_metadata().key_value_metadata()?;
        entries.iter().find(|entry| entry.key == key)?.value.as_deref()
    }

    fn mask(&self, wanted: &HashSet<String>) -> ProjectionMask {
        let schema = self.metadata.parquet_schema();
        let roots = schema.root_schema().get_fields().iter().enumerate();
        let roots = roots.filter(|(_, column)| wanted.contains(&column.name().to_lowercase()));
        ProjectionMask::roots(schema, roots.map(|(index, _)| index))
    }
}

/// The library panics on a negative figure.
fn lies_within(group: &RowGroupMetaData, length: u64) -> bool {
    group.columns().iter().all(|column| {
        let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
        [start, column.compressed_size()].iter().all(|it| (0..=length as i64).contains(it))
    })
}

/// Each with the number of its leaf column.
pub(super) fn wanted_chunks<'a>(
    group: &'a RowGroupMetaData,
    mask: &ProjectionMask,
) -> impl Iterator<Item = (usize, &'a ColumnChunkMetaData)> {
    group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf))
}

/// The bytes that a row group's wanted columns take in the file, and about those in memory.
pub(super) fn sizes(group: &RowGroupMetaData, mask: &ProjectionMask) -> (i64, i64) {
    wanted_chunks(group, mask).fold((0, 0), |(stored, decoded), (_, column)| {
        let bytes = column.unencoded_byte_array_data_bytes().unwrap_or(column.uncompressed_size());
        let bytes = bytes.max(column.num_values().saturating_mul(VALUE_BYTES));
        (stored + column.compressed_size(), bytes.saturating_add(decoded))
    })
}
