//! A row group with more rows than fit into memory, for tables with many columns.
//!
//! A footer takes about 450 bytes of memory for each column chunk, in the writer and in every
//! reader. If a table has thousands of columns, or mostly nulls, the footer of row groups that fit
//! into memory outgrows the rows. So such rows are encoded as they come, into small pages that wait
//! on local disk.
//!
//! The pages are plain, and are compressed only when the row group ends. A dictionary or a codec for
//! each column would take far more memory than its page.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use parking_lot::Mutex;
use parquet::arrow::arrow_writer::{
    ArrowColumnWriter, PageKey, PageStore, PageStoreArgs, PageStoreFactory, compute_leaves,
};
use parquet::basic::Compression;
use parquet::errors::Result;
use parquet::file::serialized_reader::SerializedPageReader;

use super::chunk::{Chunk, Repeats};
use super::encoding::Encoding;
use super::outbox::RowGroupWriter;
use super::sources::{ColumnSource, Sources};
use super::{column, constant};

const PAGE_BYTES_MIN: usize = 1 << 10;
const FILE_BUFFER_BYTES: usize = 64 << 10;

pub(super) struct LongRowGroup {
    encoding: Encoding,
    sources: Sources,
    /// One writer for each leaf that is not constant.
    writers: Vec<ArrowColumnWriter>,
    pages: PageFile,
    rows: usize,
}

impl LongRowGroup {
    /// Begins a row group whose pages wait in `file`.
    pub(super) fn new(encoding: &Encoding, sources: Sources, file: File) -> Result<Self> {
        let page_bytes = (encoding.row_group_bytes / encoding.leaves).max(PAGE_BYTES_MIN);
        let properties = column::properties(page_bytes.min(encoding.page_bytes))
            .set_compression(Compression::UNCOMPRESSED)
            .set_dictionary_enabled(false);
        let columns = sources.iter().filter_map(|source| match source {
            ColumnSource::Constant { .. } => None,
            ColumnSource::Column { field, parquet, .. } => Some((field.clone(), parquet.clone())),
        });
        let file = BufWriter::with_capacity(FILE_BUFFER_BYTES, file);
        let pages = PageFile(Arc::new(Mutex::new(Pages { file, bytes: 0, leaves: Vec::new() })));
        let writers = column::writer_factory(columns, properties)?
            .with_page_store_factory(Arc::new(pages.clone()))
            .create_column_writers(0)?;
        Ok(Self { encoding: encoding.clone(), sources, writers, pages, rows: 0 })
    }

    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut writers = self.writers.iter_mut();
        for source in &self.sources {
            if let ColumnSource::Column { field, at, .. } = source {
                for (leaf, writer) in
                    compute_leaves(field, batch.column(*at))?.iter().zip(&mut writers)
                {
                    writer.write(leaf)?;
                }
            }
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    /// The size of the pages on disk.
    pub(super) fn bytes(&self) -> u64 {
        self.pages.0.lock().bytes
    }

    /// Whether the row group must end. Each of its chunks passes through memory whole.
    pub(super) fn is_full(&self) -> bool {
        let pages = self.pages.0.lock();
        pages.bytes >= self.encoding.long_row_group_bytes as u64
            || pages.leaves.iter().any(|leaf| leaf.bytes >= self.encoding.row_group_bytes / 2)
    }

    /// Compresses the pages, and appends them to `group` a column at a time.
    pub(super) fn append(self, group: &mut RowGroupWriter<'_>) -> Result<()> {
        let mut writers = self.writers.into_iter().enumerate();
        for source in &self.sources {
            let leaves = match source {
                ColumnSource::Constant { column, text } => {
                    constant::append(group, column, text, self.rows)?;
                    continue;
                }
                ColumnSource::Column { leaves, .. } => *leaves,
            };
            for (leaf, writer) in writers.by_ref().take(leaves) {
                let plain = writer.close()?.close().clone();
                let stored = Arc::new(self.pages.0.lock().take_leaf(leaf)?);
                let mut chunk = Chunk::new(self.encoding.compression, Repeats::Anywhere);
                for page in SerializedPageReader::new(stored, &plain.metadata, self.rows, None)? {
                    let page = page?;
                    chunk.page(page.buffer(), page.num_values() as usize)?;
                }
                chunk.append_instead_of(group, plain)?;
            }
        }
        Ok(())
    }
}

/// The pages of all leaves, in the order in which they were filled.
#[derive(Debug)]
struct Pages {
    file: BufWriter<File>,
    bytes: u64,
    leaves: Vec<LeafPages>,
}

#[derive(Debug, Default)]
struct LeafPages {
    ranges: Vec<Range<u64>>,
    bytes: usize,
}

impl Pages {
    fn put(&mut self, leaf: usize, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes)?;
        let (range, leaf) = (self.bytes..self.bytes + bytes.len() as u64, &mut self.leaves[leaf]);
        (self.bytes, leaf.bytes) = (range.end, leaf.bytes + bytes.len());
        match leaf.ranges.last_mut() {
            // A page follows its header.
            Some(last) if last.end == range.start => last.end = range.end,
            _ => leaf.ranges.push(range),
        }
        Ok(())
    }

    /// Returns the pages of a leaf as one column chunk.
    fn take_leaf(&mut self, leaf: usize) -> Result<Bytes> {
        self.file.flush()?;
        let LeafPages { ranges, bytes } = std::mem::take(&mut self.leaves[leaf]);
        let (mut chunk, mut start) = (vec![0; bytes], 0);
        for range in ranges {
            let end = start + (range.end - range.start) as usize;
            self.file.get_ref().read_exact_at(&mut chunk[start..end], range.start)?;
            start = end;
        }
        Ok(chunk.into())
    }
}

#[derive(Clone, Debug)]
struct PageFile(Arc<Mutex<Pages>>);

impl PageStoreFactory for PageFile {
    fn create(&self, _: &PageStoreArgs<'_>) -> Result<Box<dyn PageStore>> {
        let leaves = &mut self.0.lock().leaves;
        leaves.push(LeafPages::default());
        Ok(Box::new(LeafStore { pages: self.clone(), leaf: leaves.len() - 1 }))
    }
}

/// Where one column writer puts its pages. They all have one key, and come back together.
struct LeafStore {
    pages: PageFile,
    leaf: usize,
}

impl PageStore for LeafStore {
    fn put(&mut self, bytes: Bytes) -> Result<PageKey> {
        self.pages.0.lock().put(self.leaf, &bytes).map(|()| PageKey::new(0))
    }

    fn take(&mut self, _: PageKey) -> Result<Bytes> {
        self.pages.0.lock().take_leaf(self.leaf)
    }
}
