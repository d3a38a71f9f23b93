//! Finds a Parquet row or page that is too large, before memory is allocated for it.
//!
//! A few bytes of Parquet can stand for gigabytes: through compression, through a run of equal values
//! in a list, or through a list of references to a long entry of the dictionary. Column chunks that
//! cannot have such a row are not read here.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result};
use bytes::{Buf, Bytes};
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::ByteArrayType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use prost_reflect::prost::decode_length_delimiter as take_varint;

use crate::limits::{RECORD_BYTES_MAX, RECORD_TOO_LONG};
use crate::names::quoted;
use crate::stream::shared_file::SharedFile;

/// While it is decoded, each value of a list takes at least four bytes.
const ROW_VALUES_MAX: usize = RECORD_BYTES_MAX / 4;

/// A chunk of this size is taken for a single page, which saves reading its headers.
const SMALL_CHUNK_BYTES: usize = 256 << 10;

/// Returns the index of a row at or before the one that is too large, and the problem.
pub(super) fn find(
    file: &SharedFile,
    group: &RowGroupMetaData,
    page_bytes_max: usize,
) -> Result<Option<(usize, String)>> {
    for chunk in group.columns() {
        let column = Column { file, chunk, rows: count(group.num_rows()) };
        if let Some(found) = column.large_page(page_bytes_max)? {
            return Ok(Some(found));
        }
        if let Some(row) = column.large_list()? {
            return Ok(Some((row, column.too_long("this row"))));
        }
    }
    Ok(None)
}

/// Estimates the memory of an open column by its dictionary and its first page.
pub(super) fn open_bytes(
    file: &SharedFile,
    group: &RowGroupMetaData,
    chunk: &ColumnChunkMetaData,
) -> Result<usize> {
    let whole = count(chunk.uncompressed_size());
    if whole <= SMALL_CHUNK_BYTES {
        return Ok(whole);
    }
    let (headers, mut pages) = Column { file, chunk, rows: count(group.num_rows()) }.headers()?;
    let mut bytes = 0;
    while let Some(page) = pages.peek_next_page()? {
        bytes += headers.page_bytes.load(Relaxed);
        if !page.is_dict {
            break;
        }
        pages.skip_next_page()?;
    }
    Ok(bytes)
}

fn count(number: i64) -> usize {
    number.max(0) as usize
}

struct Column<'a> {
    file: &'a SharedFile,
    chunk: &'a ColumnChunkMetaData,
    rows: usize,
}

impl Column<'_> {
    fn name(&self) -> String {
        quoted(&self.chunk.column_path().parts().first().cloned().unwrap_or_default())
    }

    fn too_long(&self, place: &str) -> String {
        format!("{RECORD_TOO_LONG}. Shorten {} in {place}, or leave it out.", self.name())
    }

    fn pages(&self) -> Result<SerializedPageReader<SharedFile>> {
        Ok(SerializedPageReader::new(Arc::new(self.file.clone()), self.chunk, self.rows, None)?)
    }

    /// Returns the pages, and the size in the header that was peeked at last.
    fn headers(&self) -> Result<(Arc<Headers>, SerializedPageReader<Headers>)> {
        let headers = Arc::new(Headers { file: self.file.clone(), page_bytes: 0.into() });
        let pages = SerializedPageReader::new(headers.clone(), self.chunk, self.rows, None)?;
        Ok((headers, pages))
    }

    /// Reads only the headers of the pages.
    fn large_page(&self, page_bytes_max: usize) -> Result<Option<(usize, String)>> {
        if count(self.chunk.uncompressed_size()) <= RECORD_BYTES_MAX {
            return Ok(None);
        }
        let (headers, mut pages) = self.headers()?;
        let (is_flat, mut row) = (self.chunk.column_descr().max_rep_level() == 0, 0);
        while let Some(page) = pages.peek_next_page()? {
            let (bytes, values) = (headers.page_bytes.load(Relaxed), page.num_levels);
            let place = if self.rows == 1 { "this row" } else { "this or a later row" };
            // A dictionary may have entries that no row uses, so only the footer tells of its rows.
            let text_bytes = self.chunk.unencoded_byte_array_data_bytes().map_or(0, count);
            if values.map_or(text_bytes / self.rows.max(1), |it| bytes / it.max(1))
                > RECORD_BYTES_MAX
            {
                return Ok(Some((row, self.too_long(place))));
            } else if bytes > page_bytes_max {
                let problem = format!(
                    "{} has a page of {} MiB, which does not fit into memory. Look for a value over \
                     the limit of 16 MiB in {place}. If there is none, write the file with smaller \
                     pages, or raise write.task.max.size.",
                    self.name(),
                    bytes >> 20
                );
                return Ok(Some((row, problem)));
            }
            row += values.filter(|_| is_flat).unwrap_or(0);
            pages.skip_next_page()?;
        }
        Ok(None)
    }

    /// Returns a row whose lists have too many values or too much text.
    fn large_list(&self) -> Result<Option<usize>> {
        let (chunk, depth) = (self.chunk, self.chunk.column_descr().max_rep_level());
        let (values, stored_bytes) = (count(chunk.num_values()), count(chunk.compressed_size()));
        let may_have_many = values > ROW_VALUES_MAX.max(stored_bytes);
        let text_bytes = chunk.unencoded_byte_array_data_bytes().map_or(usize::MAX, count);
        let may_repeat_text = chunk.column_type() == Type::BYTE_ARRAY
            && text_bytes > RECORD_BYTES_MAX.max(stored_bytes.saturating_mul(8));
        if depth == 0 || !(may_have_many || may_repeat_text) {
            return Ok(None);
        }
        let (mut lists, mut longest_text) = (Lists::default(), 0);
        for page in self.pages()? {
            match page? {
                Page::DictionaryPage { buf, .. } if may_repeat_text => {
                    longest_text = longest_entry(buf);
                }
                page => lists.add(page, depth.ilog2() as usize + 1).context("a page is damaged")?,
            }
            if lists.most_values > ROW_VALUES_MAX {
                return Ok(Some(lists.longest_row));
            } else if !may_have_many && values.saturating_mul(longest_text) <= RECORD_BYTES_MAX {
                return Ok(None);
            }
        }
        let may_be_large = lists.most_values * longest_text > RECORD_BYTES_MAX;
        if may_be_large { self.row_with_much_text() } else { Ok(None) }
    }

    /// Adds up each row's text. This reader refers to the dictionary, and copies nothing.
    fn row_with_much_text(&self) -> Result<Option<usize>> {
        let (column, pages) = (self.chunk.column_descr_ptr(), Box::new(self.pages()?));
        let mut reader = ColumnReaderImpl::<ByteArrayType>::new(column, pages);
        for row in 0..self.rows {
            let (mut texts, mut definitions, mut repetitions) = Default::default();
            reader.read_records(1, Some(&mut definitions), Some(&mut repetitions), &mut texts)?;
            if texts.iter().map(|text| text.len()).sum::<usize>() > RECORD_BYTES_MAX {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }
}

fn longest_entry(mut dictionary: Bytes) -> usize {
    let mut longest = 0;
    while let Ok(length) = dictionary.try_get_u32_le() {
        let length = dictionary.len().min(length as usize);
        dictionary.advance(length);
        longest = longest.max(length);
    }
    longest
}

/// Counts the values of each row by their repetition levels, of which 0 begins a row. The `parquet`
/// crate has no public decoder for levels alone, and its readers would expand every run.
#[derive(Default)]
struct Lists {
    rows: usize,
    /// The values of the last row so far.
    values: usize,
    most_values: usize,
    longest_row: usize,
}

impl Lists {
    /// Adds a page whose levels have `bits` bits each. Returns `None` if it is damaged.
    fn add(&mut self, page: Page, bits: usize) -> Option<()> {
        let mut left = page.num_values() as usize;
        let mut levels = match &page {
            Page::DataPage { buf, rep_level_encoding: Encoding::RLE, .. } => buf.get(4..)?,
            Page::DataPageV2 { buf, .. } => buf,
            _ => return Some(()),
        };
        while left > 0 {
            let header = take_varint(&mut levels).ok()?;
            let (is_packed, length) = (header & 1 == 1, header >> 1);
            let run = left.min(if is_packed { length.saturating_mul(8) } else { length });
            let bytes = levels.split_off(..(if is_packed { run } else { 1 } * bits).div_ceil(8))?;
            let is_set = |bit: usize| bytes[bit / 8] >> (bit % 8) & 1 == 1;
            let continues_row = |at: usize| (at * bits..(at + 1) * bits).any(is_set);
            match is_packed {
                true => (0..run).for_each(|at| self.add_run(continues_row(at), 1)),
                false => self.add_run(continues_row(0), run),
            }
            left -= run;
        }
        Some(())
    }

    fn add_run(&mut self, continues_row: bool, levels: usize) {
        match continues_row {
            true => self.values += levels,
            false => (self.rows, self.values) = (self.rows + levels, 1),
        }
        if self.values > self.most_values {
            (self.most_values, self.longest_row) = (self.values, self.rows.saturating_sub(1));
        }
    }
}

/// A file that notes the size in each page header that is read from it, which the `parquet` crate
/// keeps to itself.
struct Headers {
    file: SharedFile,
    page_bytes: AtomicUsize,
}

impl Length for Headers {
    fn len(&self) -> u64 {
        self.file.bytes()
    }
}

impl ChunkReader for Headers {
    type T = <SharedFile as ChunkReader>::T;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        // In Thrift's compact form, a header starts with the page's type and its uncompressed size.
        const NEXT_I32: u8 = 0x15;
        let (mut header, mut head) = (self.file.get_read(start)?, [0; 8]);
        header.read_exact(&mut head)?;
        header.seek_relative(-(head.len() as i64))?;
        if let [NEXT_I32, _, NEXT_I32, size @ ..] = head {
            self.page_bytes.store(take_varint(&size[..]).unwrap_or(0) / 2, Relaxed);
        }
        Ok(header)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.file.get_bytes(start, length)
    }
}
