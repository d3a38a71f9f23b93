//! Brings the wanted columns of a row group into memory or onto local disk, and decodes them.

use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::Fields;
use bytes::Bytes;
use futures::{StreamExt, stream};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::ChunkReader;
use weir_storage::{Result, error};

use super::calendar::Calendar;
use super::dictionary::{ROWS_MIN, unpack_dictionaries, with_dictionaries};
use super::disk_copy::DiskCopy;
use super::footer::is_written_by_weir;
use super::metadata::{Footer, sizes, wanted_chunks};
use super::pages;
use crate::merge::BATCH_ROWS;
use crate::region::Region;
use crate::{DiskClaim, Run, Scratch};

/// The smallest request when copying a row group. It may exceed a run's share of memory, since a
/// merge opens one run at a time.
const COPY_BYTES_MIN: u64 = 4 << 20;
const COPY_BYTES_MAX: u64 = 16 << 20;

/// `object_store` coalesces ranges that are at most this far apart.
const GAP_BYTES_MAX: u64 = 1 << 20;

/// Fetches a row group into memory. If it is too large, it is copied to local disk and read from
/// there a page at a time.
pub(super) async fn row_group(
    footer: Footer,
    index: usize,
    mask: ProjectionMask,
    scratch: Scratch,
) -> Result<Run<'static>> {
    let group = footer.metadata.row_group(index);
    let (stored_bytes, decoded_bytes) = sizes(group, &mask);
    let row_bytes = (decoded_bytes / group.num_rows().max(1)).max(1) as usize;
    let batch_rows = (scratch.batch_bytes() / row_bytes).min(group.num_rows() as usize);
    let batch_rows = batch_rows.clamp(1, BATCH_ROWS);
    let (leaves, ranges): (Vec<_>, Vec<_>) = wanted_chunks(group, &mask)
        .map(|(leaf, chunk)| (leaf, chunk.byte_range()))
        .map(|(leaf, (start, length))| (leaf, start..start + length))
        .unzip();

    let gaps = ranges.windows(2).map(|pair| gap_bytes(&pair[0], &pair[1])).sum::<u64>();
    if stored_bytes as u64 + gaps <= scratch.stored_bytes_max() as u64 {
        let chunks = footer.region.read_all(ranges).await?.into_iter();
        let chunk_locations =
            leaves.into_iter().zip(chunks.map(|bytes| (Arc::new(bytes), 0))).collect();
        return Fetched { footer, index, chunk_locations }.rows(mask, batch_rows, None);
    }
    if stored_bytes as usize <= scratch.memory_bytes() / 2 {
        let copy = Vec::with_capacity(stored_bytes as usize);
        let copy = Bytes::from(copy_into(copy, &footer.region, &ranges, &scratch).await?);
        return Fetched::packed(footer, index, copy, leaves, &ranges).rows(mask, batch_rows, None);
    }
    let (copy, mut claim) = scratch.file()?;
    claim.grow(stored_bytes as u64)?;
    let copy = copy_into(copy, &footer.region, &ranges, &scratch).await?;
    let copy = DiskCopy::new(copy, stored_bytes as u64);
    Fetched::packed(footer, index, copy, leaves, &ranges).rows(mask, batch_rows, Some(claim))
}

async fn copy_into<W: Write>(
    mut copy: W,
    region: &Region,
    ranges: &[Range<u64>],
    scratch: &Scratch,
) -> Result<W> {
    let step = (scratch.memory_bytes() as u64 / 2).clamp(COPY_BYTES_MIN, COPY_BYTES_MAX);
    for request in requests(ranges, step) {
        for bytes in region.read_all(request).await? {
            copy.write_all(&bytes).map_err(|cause| scratch.failure(cause))?;
        }
    }
    Ok(copy)
}

/// The bytes that an object store also fetches between two ranges. They stay in memory as long as
/// either range does.
fn gap_bytes(first: &Range<u64>, second: &Range<u64>) -> u64 {
    Some(second.start.saturating_sub(first.end)).filter(|gap| *gap <= GAP_BYTES_MAX).unwrap_or(0)
}

/// Splits the ranges into requests, in order. Each request fetches at most `step` bytes, gaps
/// included.
fn requests(ranges: &[Range<u64>], step: u64) -> Vec<Vec<Range<u64>>> {
    let (mut requests, mut request, mut room) = (Vec::new(), Vec::new(), step);
    for mut range in ranges.iter().cloned() {
        while !range.is_empty() {
            room = room.saturating_sub(request.last().map_or(0, |last| gap_bytes(last, &range)));
            if room == 0 {
                requests.push(std::mem::take(&mut request));
                room = step;
            }
            let end = range.end.min(range.start + room);
            request.push(range.start..end);
            (room, range.start) = (room - (end - range.start), end);
        }
    }
    requests.extend((!request.is_empty()).then_some(request));
    requests
}

struct Fetched<R> {
    footer: Footer,
    index: usize,
    /// For each leaf column, the reader that has its chunk, and the chunk's offset there.
    chunk_locations: HashMap<usize, (Arc<R>, u64)>,
}

impl<R: ChunkReader + 'static> Fetched<R> {
    /// `copy` must contain the leaves' ranges, one after another.
    fn packed(
        footer: Footer,
        index: usize,
        copy: R,
        leaves: Vec<usize>,
        ranges: &[Range<u64>],
    ) -> Self {
        let (copy, mut chunk_locations, mut start) = (Arc::new(copy), HashMap::new(), 0);
        for (leaf, range) in leaves.into_iter().zip(ranges) {
            chunk_locations.insert(leaf, (copy.clone(), start));
            start += range.end - range.start;
        }
        Self { footer, index, chunk_locations }
    }

    fn group(&self) -> &RowGroupMetaData {
        self.metadata().row_group(self.index)
    }

    fn with_dictionaries(&self) -> Result<Option<Fields>> {
        if self.group().num_rows() < ROWS_MIN
            || !is_written_by_weir(self.metadata().file_metadata())
        {
            return Ok(None);
        }
        Ok(with_dictionaries(self.footer.arrow_schema()?.fields(), self.group()))
    }

    fn rows(
        self,
        mask: ProjectionMask,
        batch_rows: usize,
        claim: Option<DiskClaim>,
    ) -> Result<Run<'static>> {
        let region = self.footer.region.clone();
        let schema = self.footer.parquet_schema();
        let calendar = Calendar::of(self.metadata().file_metadata(), &mask);
        let dictionaries = self.with_dictionaries()?;
        let batches = parquet_to_arrow_field_levels(schema, mask, dictionaries.as_ref())
            .and_then(|levels| {
                ParquetRecordBatchReader::try_new_with_row_groups(&levels, &self, batch_rows, None)
            })
            .map_err(|cause| region.damaged(cause))?;
        let batches = batches.map(move |batch| {
            // The copy counts against the disk's quota for as long as it is read.
            let _claim = &claim;
            let batch = match dictionaries {
                Some(_) => batch.and_then(unpack_dictionaries),
                None => batch,
            };
            let batch = batch.map_err(|cause| region.damaged(cause))?;
            calendar.rebase(batch).map_err(|cause| {
                error!(Unsupported, "{}: {cause}", region.name()).with_source(&cause)
            })
        });
        Ok(stream::iter(batches).boxed())
    }
}

impl<R: ChunkReader + 'static> RowGroups for Fetched<R> {
    fn num_rows(&self) -> usize {
        self.group().num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let unfetched = || ParquetError::General(format!("column {leaf} has no chunk"));
        let (source, start) = self.chunk_locations.get(&leaf).cloned().ok_or_else(unfetched)?;
        let (file, chunk) = (self.metadata().file_metadata(), self.group().column(leaf));
        Ok(Box::new(OneChunk(Some(pages::open(source, start, file, chunk, self.num_rows())?))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group()))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.footer.metadata
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_ranges_share_a_request_and_large_ones_are_cut() {
        let expected = [vec![0..3, 3..5], vec![5..8, 8..10], vec![10..11, 11..12]];
        assert_eq!(requests(&[0..3, 3..3, 3..8, 8..11, 11..12], 5), expected);
    }

    #[test]
    fn a_gap_counts_if_the_store_fetches_it() {
        let expected = [vec![0..1, 3..5], vec![5..6, 6..7], vec![20..21, 21..22]];
        assert_eq!(requests(&[0..1, 3..6, 6..7, 20..21, 21..22], 5), expected);
        let apart = [0..1, GAP_BYTES_MAX + 2..GAP_BYTES_MAX + 3];
        assert_eq!(requests(&apart, 5), [apart.to_vec()]);
    }
}
