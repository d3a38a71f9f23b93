//! A base file: Parquet rows, and the deletes that the file keeps beside them.
//!
//! Hudi forgets a delete when it writes a new base file, so an older row that arrives later would
//! be stored again. weir keeps each delete that has an ordering value in the base file itself, in
//! sections between the row groups that other readers ignore. The deletes are therefore written,
//! committed, rolled back and cleaned together with the rows. A file without deletes is plain
//! Parquet.

mod section;
pub(crate) mod stats;

use std::time::Duration;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use weir_storage::{Error, Result, Storage};
use weir_timeline::KeptDeletes;

use self::section::SectionWriter;
use crate::parquet_file::metadata::Footer;
use crate::parquet_file::outbox::in_memory;
use crate::region::Region;
use crate::{EncodedRows, Encoding, FileBytes, Kind, Layout, ParquetWriter, Run, Stamp};

/// The footer's entry that lists the sections, as JSON.
const SECTIONS_KEY: &str = "weir.deletes.v1";

/// Where a section lies in the file, and what it holds.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Section {
    offset: u64,
    bytes: u64,
    keys: u64,
}

fn total(sections: &[Section]) -> Option<KeptDeletes> {
    (!sections.is_empty()).then(|| KeptDeletes {
        keys: sections.iter().map(|section| section.keys).sum(),
        bytes: sections.iter().map(|section| section.bytes).sum(),
    })
}

/// Encodes one base file from rows and deletes that come in the order of their keys.
pub struct BaseFileWriter {
    rows: ParquetWriter,
    deletes: SectionWriter,
    sections: Vec<Section>,
}

impl BaseFileWriter {
    /// Begins a file. It leaves out the deletes that have been kept for longer than `retention`.
    pub fn new(
        encoding: &Encoding,
        layout: &Layout,
        stamp: Stamp,
        retention: Option<Duration>,
    ) -> Result<Self> {
        Ok(Self {
            deletes: SectionWriter::new(layout, stamp.instant, retention),
            rows: ParquetWriter::new(encoding, stamp)?,
            sections: Vec::new(),
        })
    }

    /// Adds rows and deletes, and returns the file's next bytes. A delete without an ordering value
    /// is dropped, since it cannot suppress any later row.
    pub fn write(&mut self, batch: RecordBatch) -> Result<FileBytes> {
        if !Kind::of(&batch).any(|kind| kind.is(Kind::DELETE)) {
            return self.rows.write(batch);
        }
        let rows = self.rows.write(Kind::upserts(&batch)?)?;
        self.deletes.write(&batch)?;
        Ok(if self.deletes.is_full() { Box::new(rows.chain(self.end_section()?)) } else { rows })
    }

    /// Adds a row group of the file that this one replaces, and returns the file's next bytes.
    pub fn copy(&mut self, stored: EncodedRows) -> Result<FileBytes> {
        self.rows.copy(stored)
    }

    /// Encodes the buffered rows as a row group, and returns the file's next bytes.
    pub fn end_row_group(&mut self) -> Result<FileBytes> {
        self.rows.end_row_group()
    }

    /// Returns the file's last bytes, and the size of its deletes if it has any.
    pub fn finish(mut self) -> Result<(FileBytes, Option<KeptDeletes>)> {
        let section = self.end_section()?;
        if !self.sections.is_empty() {
            let listed = serde_json::to_string(&self.sections).map_err(Error::internal)?;
            self.rows.set_footer_entry(SECTIONS_KEY, listed);
        }
        Ok((Box::new(section.chain(self.rows.finish()?)), total(&self.sections)))
    }

    fn end_section(&mut self) -> Result<FileBytes> {
        let Some((content, keys)) = self.deletes.take()? else {
            return Ok(in_memory([].as_slice()));
        };
        let (offset, next_bytes) = self.rows.embed(&content)?;
        self.sections.push(Section { offset, bytes: content.len() as u64, keys });
        Ok(next_bytes)
    }
}

fn sections(footer: &Footer) -> Result<Vec<Section>> {
    serde_json::from_str(footer.entry(SECTIONS_KEY).unwrap_or("[]")).map_err(|cause| {
        footer.region.damaged(format!("its list of deletes cannot be read: {cause}"))
    })
}

/// The deletes of a file, in the order of their keys and in batches of at most `batch_rows`. They
/// have the record key, the ordering fields and the commit time.
pub(crate) async fn read_deletes(file: Region, batch_rows: usize) -> Result<Run<'static>> {
    let footer = Footer::read(file).await?;
    let (sections, file) = (sections(&footer)?, footer.region);
    let read = move |Section { offset, bytes, .. }| {
        let file = file.clone();
        async move {
            let content = file.read(offset..offset.saturating_add(bytes)).await?;
            let batches = section::read(content, batch_rows).map_err(|it| file.damaged(it))?;
            Ok::<_, Error>(stream::iter(batches).map_err(move |cause| file.damaged(cause)))
        }
    };
    Ok(stream::iter(sections).then(read).try_flatten().boxed())
}

/// The size and the counts that a commit records for a base file.
#[derive(Clone, Copy, Debug)]
pub struct BaseFileSize {
    /// The length of the file.
    pub bytes: u64,
    /// Its rows.
    pub rows: u64,
    /// Its deletes, if it keeps any.
    pub deletes: Option<KeptDeletes>,
}

impl BaseFileSize {
    /// Reads the footer of a file that no commit lists yet.
    pub async fn of(storage: &Storage, path: &str) -> Result<Self> {
        let file = Region::of_new_file(storage, path).await?;
        let (bytes, footer) = (file.length(), Footer::read(file).await?);
        Ok(Self { bytes, rows: footer.row_count(), deletes: total(&sections(&footer)?) })
    }
}
