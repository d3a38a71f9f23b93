//! Feeds the pages of a column chunk to the `parquet` crate's decoders.
//!
//! weir decompresses its own zstd pages, with one context for each thread. The crate would keep a
//! context for each column of each open file, which takes more memory than the pages themselves.

use std::cell::RefCell;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, PageType};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData};
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;
use zstd::bulk::Decompressor;
use zstd::zstd_safe::get_frame_content_size;

use super::column::DICTIONARY_BYTES_MAX;
use super::footer::is_written_by_weir;

/// The memory that the decoders of one column use, apart from its pages.
const DECODER_BYTES: i64 = 16 << 10;

thread_local! {
    /// One decompressor for all columns that this thread reads.
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// Opens a column chunk that begins at offset `start` in `source`.
pub(super) fn open(
    source: Arc<impl ChunkReader + 'static>,
    start: u64,
    file: &FileMetaData,
    chunk: &ColumnChunkMetaData,
    rows: usize,
) -> Result<Box<dyn PageReader>> {
    let is_left_compressed = has_sized_frames(file, chunk);
    let moved = ColumnChunkMetaData::builder(chunk.column_descr_ptr())
        .set_compression(match is_left_compressed {
            true => Compression::UNCOMPRESSED,
            false => chunk.compression(),
        })
        .set_data_page_offset(start as i64)
        .set_total_compressed_size(chunk.compressed_size())
        .build()?;
    let pages = Box::new(SerializedPageReader::new(source, &moved, rows, None)?);
    let bytes_max = chunk.uncompressed_size().clamp(0, i32::MAX.into()) as u64;
    Ok(if is_left_compressed { Box::new(ZstdPages { frames: pages, bytes_max }) } else { pages })
}

/// Estimates the memory for reading a chunk that weir wrote: one page and the dictionary.
pub(super) fn open_bytes(chunk: &ColumnChunkMetaData) -> usize {
    let plain = chunk.uncompressed_size().max(0);
    let dictionary = chunk.dictionary_page_offset().map_or(0, |start| {
        let stored_dictionary = chunk.data_page_offset().saturating_sub(start);
        let stored_data = chunk.compressed_size().saturating_sub(stored_dictionary);
        plain.saturating_sub(stored_data).clamp(0, DICTIONARY_BYTES_MAX as i64)
    });
    // The last page may be almost empty.
    let page = plain / (page_count(chunk, PageType::DATA_PAGE).unwrap_or(0) - 1).max(1);
    plain.min(page.saturating_add(dictionary)).saturating_add(DECODER_BYTES) as usize
}

fn page_count(chunk: &ColumnChunkMetaData, page_type: PageType) -> Option<i64> {
    let counts = chunk.page_encoding_stats()?.iter().filter(|it| it.page_type == page_type);
    Some(counts.map(|it| i64::from(it.count)).sum())
}

/// Whether each page is one zstd frame that states its size, as weir's do and Java's do not.
fn has_sized_frames(file: &FileMetaData, chunk: &ColumnChunkMetaData) -> bool {
    matches!(chunk.compression(), Compression::ZSTD(_))
        && is_written_by_weir(file)
        && page_count(chunk, PageType::DATA_PAGE_V2) == Some(0)
}

struct ZstdPages {
    frames: Box<dyn PageReader>,
    bytes_max: u64,
}

impl ZstdPages {
    fn decompress(&self, frame: &[u8]) -> Result<Bytes> {
        let size = get_frame_content_size(frame).ok().flatten();
        let size = (size.filter(|size| *size <= self.bytes_max))
            .ok_or_else(|| ParquetError::General("a page has an invalid size".into()))?;
        Ok(DECOMPRESSOR.with_borrow_mut(|it| it.decompress(frame, size as usize))?.into())
    }
}

impl PageReader for ZstdPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(mut page) = self.frames.get_next_page()? else { return Ok(None) };
        let (Page::DictionaryPage { buf, .. } | Page::DataPage { buf, .. }) = &mut page else {
            return Err(ParquetError::General("a page's type does not match the footer".into()));
        };
        *buf = self.decompress(buf)?;
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.frames.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.frames.skip_next_page()
    }
}

impl Iterator for ZstdPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
