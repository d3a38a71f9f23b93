//! Encodes sorted changes, one for each key, as a log file.

use arrow::array::{AsArray, RecordBatch};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weir_storage::Result;
use weir_timeline::TableVersion;

use super::avro::AvroWriter;
use super::block::{BlockType, frame};
use super::deletes::{DeleteWriter, is_ordered_by_zero};
use crate::{Encoding, FileBytes, KEY, Kind, Layout, ParquetWriter, Stamp};

/// A reader holds a delete block whole, so they are kept small.
const DELETE_BLOCK_BYTES: usize = 1 << 20;

/// How data blocks are encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BlockFormat {
    /// Parquet blocks, which are smaller and faster.
    Parquet,
    /// Avro blocks. Spark compares string ordering values correctly only in these.
    Avro,
}

enum DataBlock {
    Parquet(Box<ParquetWriter>),
    Avro(Box<AvroWriter>),
}

/// One log file.
///
/// Together, its data blocks form one sorted run. A key may also have a delete without an ordering
/// value, which is then written before the key's other record.
pub struct LogWriter {
    encoding: Encoding,
    layout: Layout,
    stamp: Stamp,
    format: BlockFormat,
    version: TableVersion,
    block_bytes: usize,
    data: Option<DataBlock>,
    content: Vec<Bytes>,
    content_bytes: usize,
    unordered_deletes: DeleteWriter,
    ordered_deletes: DeleteWriter,
    zero_deletes: DeleteWriter,
    ready: Vec<Bytes>,
}

impl LogWriter {
    /// Begins a file whose data blocks end once they have `block_bytes`.
    pub fn new(
        encoding: &Encoding,
        layout: &Layout,
        stamp: Stamp,
        format: BlockFormat,
        version: TableVersion,
        block_bytes: usize,
    ) -> Self {
        Self {
            encoding: encoding.for_logs(),
            layout: layout.clone(),
            stamp,
            format,
            version,
            block_bytes,
            data: None,
            content: Vec::new(),
            content_bytes: 0,
            unordered_deletes: DeleteWriter::default(),
            ordered_deletes: DeleteWriter::default(),
            zero_deletes: DeleteWriter::default(),
            ready: Vec::new(),
        }
    }

    /// Adds changes, and returns the file's next bytes if they complete a block.
    pub fn write(&mut self, changes: &RecordBatch) -> Result<FileBytes> {
        self.add_deletes(changes);
        let upserts = Kind::upserts(changes)?;
        if upserts.num_rows() > 0 {
            let block = match (self.data.take(), self.format) {
                (Some(block), _) => block,
                (None, BlockFormat::Avro) => {
                    DataBlock::Avro(AvroWriter::new(&self.encoding, self.stamp.clone())?.into())
                }
                (None, _) => DataBlock::Parquet(
                    ParquetWriter::new(&self.encoding, self.stamp.clone())?.into(),
                ),
            };
            let bytes = match self.data.insert(block) {
                DataBlock::Parquet(writer) => writer.write(upserts)?.collect::<Result<_>>()?,
                DataBlock::Avro(writer) => vec![writer.write(&upserts)?],
            };
            self.content_bytes += bytes.iter().map(Bytes::len).sum::<usize>();
            self.content.extend(bytes);
        }
        let deletes = [&self.unordered_deletes, &self.ordered_deletes, &self.zero_deletes];
        if deletes.iter().map(|block| block.bytes()).sum::<usize>() >= DELETE_BLOCK_BYTES {
            self.end_delete_blocks();
        }
        if self.content_bytes >= self.block_bytes {
            self.end_blocks()?;
        }
        Ok(self.take_ready())
    }

    /// Counts the delete records that the changes need. A forced row needs one too.
    pub fn count_deletes(&self, changes: &RecordBatch) -> u64 {
        let is_ordered = !self.layout.ordering().is_empty();
        let takes_one = |kind: &Kind| kind.is(Kind::DELETE) || is_ordered && kind.is(Kind::FORCED);
        Kind::of(changes).filter(takes_one).count() as u64
    }

    /// Returns the file's last bytes.
    pub fn finish(mut self) -> Result<FileBytes> {
        self.end_blocks()?;
        Ok(self.take_ready())
    }

    fn take_ready(&mut self) -> FileBytes {
        Box::new(std::mem::take(&mut self.ready).into_iter().map(Ok))
    }

    fn add_deletes(&mut self, changes: &RecordBatch) {
        let keys = changes.column(KEY).as_binary::<i32>();
        let ordering: Vec<_> =
            self.layout.ordering().iter().map(|column| changes.column(*column)).collect();
        for (row, kind) in Kind::of(changes).enumerate().filter(|(_, kind)| *kind != Kind::UPSERT) {
            let is_unordered = kind.is(Kind::UNORDERED_DELETE);
            // Without ordering fields the later row always wins, so a forced row needs no delete
            // before it.
            if is_unordered || kind.is(Kind::FORCED) && !ordering.is_empty() {
                self.unordered_deletes.push(keys.value(row), &self.stamp.partition, &[], row);
            }
            if kind.is_ordered_delete() && is_ordered_by_zero(changes, &self.layout, row) {
                match self.version.has_null_orderings() {
                    true => self.zero_deletes.push_zero(keys.value(row), &self.stamp.partition),
                    false => {
                        self.zero_deletes.push(keys.value(row), &self.stamp.partition, &[], row)
                    }
                }
            } else if kind.is_ordered_delete() {
                self.ordered_deletes.push(keys.value(row), &self.stamp.partition, &ordering, row);
            }
        }
    }

    fn end_delete_blocks(&mut self) {
        let blocks =
            [&mut self.unordered_deletes, &mut self.ordered_deletes, &mut self.zero_deletes];
        let real_zeros = [false, false, !self.version.has_null_orderings()];
        for (block, has_real_zeros) in blocks.map(std::mem::take).into_iter().zip(real_zeros) {
            if let Some(content) = block.finish() {
                self.emit(BlockType::Delete, has_real_zeros, content);
            }
        }
    }

    fn end_blocks(&mut self) -> Result<()> {
        self.end_delete_blocks();
        let mut content = std::mem::take(&mut self.content);
        self.content_bytes = 0;
        match self.data.take() {
            None => {}
            Some(DataBlock::Parquet(writer)) => {
                content.extend(writer.finish()?.collect::<Result<Vec<_>>>()?);
                self.emit(BlockType::Parquet, false, content);
            }
            Some(DataBlock::Avro(writer)) => {
                content.insert(0, writer.finish());
                self.emit(BlockType::Avro, false, content);
            }
        }
        Ok(())
    }

    fn emit(&mut self, block_type: BlockType, has_real_zeros: bool, content: Vec<Bytes>) {
        let (before, after) = frame(
            block_type,
            self.stamp.instant,
            &self.encoding.avro_with_meta,
            has_real_zeros,
            &content,
        );
        self.ready.push(before);
        self.ready.extend(content);
        self.ready.push(after);
    }
}
