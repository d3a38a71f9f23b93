//! Opens a Parquet, Arrow or Avro input, and submits its batches.

use std::io;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::config::format::FormatKind;
use crate::error::unreadable;
use crate::format::columnar::batches::Batches;
use crate::format::columnar::parquet::Parquet;
use crate::format::columnar::provenance::{RowProvenance, damaged};
use crate::limits::ReadMemory;
use crate::panics::without_panic;
use crate::record::chunk::Chunk;
use crate::record::rows::Rows;
use crate::record::schema_limits;
use crate::registry::avro::container::Container;
use crate::stream::byte_stream::{ByteStream, OpenFile, StartPosition};
use crate::stream::content::{ARROW_FILE_MAGIC, Content};
use crate::stream::fingerprint::{Fingerprint, buffered};
use crate::stream::shared_file::SharedFile;
use crate::unpacker::Unpacker;
use crate::workers::Jobs;

/// An input whose schema has been read.
pub(crate) struct ColumnarReader {
    reader: Reader,
    name: Arc<str>,
    start: StartPosition,
    /// `None` for a stream.
    file: Option<OpenFile>,
}

enum Reader {
    Parquet(Parquet),
    Batches(Box<Batches>),
}

impl ColumnarReader {
    pub(crate) fn open(
        ByteStream { name, mut content, start, file }: ByteStream,
        format: FormatKind,
        unpacker: &Unpacker,
    ) -> Result<Self> {
        let io_error = |error| unreadable(&name, error);
        let has_footer = format == FormatKind::Parquet
            || content.starts_with(ARROW_FILE_MAGIC).map_err(io_error)?;
        let reader = if has_footer {
            let seekable = match &file {
                Some(file) if !content.is_compressed() => file.raw.clone(),
                _ if unpacker.hides() => bail!(
                    "{name} would have to be copied to a temporary file, with the values to drop or to hash. \
                     Give it as a file that is not compressed."
                ),
                _ => spool(content).map_err(io_error)?,
            };
            without_panic(|| match format {
                FormatKind::Parquet => Ok(Reader::Parquet(Parquet::open(seekable)?)),
                _ => Ok(Reader::Batches(Box::new(Batches::open_file(&seekable)?))),
            })
        } else if format == FormatKind::Avro {
            Container::open(content).map(|it| Reader::Batches(Box::new(Batches::Avro(it))))
        } else {
            without_panic(|| Ok(Reader::Batches(Box::new(Batches::open_stream(content)?))))
        };
        let reader = reader.map_err(|error| damaged(&name, format, error))?;
        let opened = Self { reader, name, start, file };
        schema_limits::check(opened.schema().fields())
            .map_err(|problem| anyhow!("{}: {problem}", opened.name))?;
        Ok(opened)
    }

    fn schema(&self) -> SchemaRef {
        match &self.reader {
            Reader::Parquet(parquet) => parquet.schema(),
            Reader::Batches(batches) => batches.schema(),
        }
    }

    /// Returns the schema of the rows once they are edited.
    pub(crate) fn edited_schema(&self, unpacker: &Unpacker) -> Result<SchemaRef> {
        let edited = unpacker.batch(RecordBatch::new_empty(self.schema()));
        let schema = edited.map_err(|problem| anyhow!("{}: {problem}", self.name))?.schema();
        schema_limits::check(schema.fields())
            .map_err(|problem| anyhow!("{}: {problem}", self.name))?;
        Ok(schema)
    }

    /// Returns whether the input has a row. Errors are ignored here, since reading reports them.
    pub(crate) fn has_rows(self) -> bool {
        match self.reader {
            Reader::Parquet(parquet) => parquet.has_rows(),
            Reader::Batches(batches) => batches.has_rows(),
        }
    }

    pub(crate) fn read(self, table: &SchemaRef, memory: ReadMemory, jobs: &Jobs) -> Result<()> {
        // Hashing runs at several gigabytes a second, and warms the cache for the decoders. The
        // footer alone would miss a changed value that leaves sizes and statistics as they are.
        let fingerprint = self
            .file
            .as_ref()
            .map(|file| fingerprint(&self.name, self.start, &file.raw))
            .transpose()?;
        let rows = Arc::new(RowProvenance {
            name: self.name,
            stored_as: self.file.as_ref().map(|file| file.bookmark.clone()).zip(fingerprint),
            loaded_rows: self.start.rows,
            bytes_left: self
                .file
                .as_ref()
                .map(|it| it.raw.bytes().saturating_sub(self.start.disk_bytes)),
        });
        let end = match self.reader {
            Reader::Parquet(parquet) => parquet.read(&rows, memory, jobs)?,
            Reader::Batches(batches) => Some(batches.read(&rows, memory, jobs)?),
        };
        match end {
            Some(end) if self.file.is_some() => {
                let nothing = RecordBatch::new_empty(Arc::clone(table));
                jobs.send(
                    0,
                    Chunk::new(Rows::named(nothing), end.input_bytes, rows, end.rows, true),
                )
            }
            _ => Ok(()),
        }
    }
}

/// Hashes a file's whole content. Fails if the part that the table has loaded has changed.
fn fingerprint(name: &str, start: StartPosition, file: &SharedFile) -> Result<Fingerprint> {
    let failed = |error| unreadable(name, error);
    let mut content = buffered(Content::new(file.reader_at(0)).map_err(failed)?);
    let mut fingerprint = Fingerprint::default();
    fingerprint.read_to(start.offset, &mut content).map_err(failed)?;
    if start.offset > 0 && fingerprint.digest() != start.xxh3 {
        bail!("{name}: the file changed while it was being read. Run this again.");
    }
    fingerprint.read_to(u64::MAX, &mut content).map_err(failed)?;
    Ok(fingerprint)
}

/// Copies `content` to a temporary file, because the footer has to be read before the data.
fn spool(mut content: Content) -> io::Result<SharedFile> {
    let mut file = tempfile::tempfile().map_err(|error| {
        io::Error::other(format!(
            "it has to be copied to a temporary file, which failed ({error}). Set TMPDIR to a \
             writable folder."
        ))
    })?;
    io::copy(&mut content, &mut file)?;
    SharedFile::new(file)
}
