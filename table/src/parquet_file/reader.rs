//! Decodes a base file or a Parquet log block, within a memory limit.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::ProjectionMask;

use parquet::file::metadata::RowGroupMetaData;
use weir_storage::Error;

use super::encoding::LARGE_ROW_KEY;
use super::metadata::{Footer, wanted_chunks};
use super::{fetch, pages};
use crate::region::Region;
use crate::{Run, Scratch};

/// Reads the `wanted` columns that the file has. Their names must be in lower case. Nothing is
/// fetched until the run is polled.
pub(crate) fn read(region: Region, wanted: Arc<HashSet<String>>, scratch: Scratch) -> Run<'static> {
    let rows =
        async move { Ok::<_, Error>(Footer::read(region).await?.rows(None, wanted, scratch)) };
    stream::once(rows).try_flatten().boxed()
}

impl Footer {
    /// Like [`read`], for one row group or for all of them.
    pub(crate) fn rows(
        self,
        row_group: Option<usize>,
        wanted: Arc<HashSet<String>>,
        scratch: Scratch,
    ) -> Run<'static> {
        let all = 0..self.metadata.num_row_groups();
        let mask = self.mask(&wanted);
        let rows = row_group.map_or(all, |only| only..only + 1).filter_map(move |index| {
            let has_rows = self.metadata.row_group(index).num_rows() != 0;
            has_rows.then(|| fetch::row_group(self.clone(), index, mask.clone(), scratch.clone()))
        });
        stream::iter(rows).then(std::convert::identity).try_flatten().boxed()
    }

    /// Estimates the fixed memory for reading a file that weir wrote, apart from its batches.
    pub(crate) fn open_bytes(&self, wanted: &HashSet<String>) -> usize {
        let (mask, metadata) = (self.mask(wanted), &self.metadata);
        let pages = |group: &RowGroupMetaData| {
            let each = wanted_chunks(group, &mask).map(|(_, chunk)| pages::open_bytes(chunk));
            each.fold(metadata.memory_size(), usize::saturating_add)
        };
        let usual = metadata.row_groups().iter().map(pages).max().unwrap_or(0);
        // A large row is held twice: in its pages and in its batch.
        usual.saturating_add(self.large_row_bytes().unwrap_or(0).saturating_mul(2))
    }

    fn large_row_bytes(&self) -> Option<usize> {
        self.entry(LARGE_ROW_KEY)?.parse().ok()
    }

    fn mask(&self, wanted: &HashSet<String>) -> ProjectionMask {
        let schema = self.parquet_schema();
        let roots = schema.root_schema().get_fields().iter().enumerate();
        let roots = roots.filter(|(_, column)| wanted.contains(&column.name().to_lowercase()));
        ProjectionMask::roots(schema, roots.map(|(index, _)| index))
    }
}
