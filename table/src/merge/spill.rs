//! Runs on local disk, for rows that memory cannot hold at once.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};

use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use futures::{StreamExt, TryStreamExt, stream};
use weir_storage::{Error, Result, error};

use super::kway::Merge;
use super::rule::Reduce;
use super::sort::{Grouped, SORT_ROW_BYTES};
use crate::size::memory_bytes;
use crate::{Disk, DiskClaim, Layout, Run, batch_bytes};

/// The most runs in one merge. It limits the open files and the comparisons for each row.
pub(crate) const FAN_IN_MAX: usize = 32;
const FILE_BUFFER_BYTES: usize = 32 << 10;

/// Below this batch size, the fixed cost for each column becomes significant.
pub(crate) const QUICK_BATCH_BYTES: usize = 128 << 10;

/// The memory and the disk that a merge may use.
#[derive(Clone, Debug)]
pub struct Scratch {
    disk: Disk,
    memory_bytes: usize,
    /// How many batches must fit into the memory.
    batches: usize,
    least_batch_bytes: usize,
    /// Whether the memory must also hold the pages of a file that is being read.
    holds_pages: bool,
}

impl Scratch {
    /// Spill files go to `disk`. They have no names, so no crash leaves one behind.
    pub fn new(disk: Disk, memory_bytes: usize) -> Self {
        Self {
            disk,
            memory_bytes,
            batches: FAN_IN_MAX,
            least_batch_bytes: 16 << 10,
            holds_pages: true,
        }
    }

    /// The same folder with one of `parts` equal shares of the memory.
    #[must_use]
    pub fn share(&self, parts: usize) -> Self {
        Self { memory_bytes: self.memory_bytes / parts, ..self.clone() }
    }

    /// Returns a copy for a merge of only two runs. It uses larger batches, which lowers the fixed
    /// cost for each column.
    #[must_use]
    pub fn for_two_runs(&self) -> Self {
        Self { batches: 8, ..self.clone() }
    }

    /// Returns a copy with the memory for one input of a merge, which holds one batch at a time.
    /// It `holds_pages` unless those are counted apart.
    pub(crate) fn for_one_run(&self, memory_bytes: usize, holds_pages: bool) -> Self {
        let batches = (memory_bytes / QUICK_BATCH_BYTES).clamp(2, self.batches);
        Self { memory_bytes, batches, holds_pages, ..self.clone() }
    }

    /// Returns a copy whose batches are large enough for the columns of `layout`.
    pub(crate) fn for_layout(self, layout: &Layout) -> Self {
        Self { least_batch_bytes: self.least_batch_bytes.max(layout.least_batch_bytes()), ..self }
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// The size of a stored row group that can be held whole.
    pub(crate) fn stored_bytes_max(&self) -> usize {
        let beside_batches = self.memory_bytes.saturating_sub(4 * self.batch_bytes());
        (self.memory_bytes / 2).max(if self.holds_pages { 0 } else { beside_batches })
    }

    /// The size that batches are cut to.
    pub fn batch_bytes(&self) -> usize {
        (self.memory_bytes / self.batches).min(2 << 20).max(self.least_batch_bytes)
    }

    /// Creates an empty spill file, and its claim on the disk quota.
    pub(crate) fn file(&self) -> Result<(File, DiskClaim)> {
        let folder = self.disk.folder();
        let file = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        Ok((file.map_err(|cause| self.failure(cause))?, self.disk.claim()))
    }

    pub(crate) fn failure(&self, cause: impl std::error::Error) -> Error {
        let folder = self.disk.folder().display();
        error!(
            Unavailable,
            "cannot spill to {folder}: {cause}. Free some space, or set state.local-dir to another folder"
        ).with_source(&cause)
    }
}

struct Spill {
    file: File,
    claim: DiskClaim,
    /// How many merges its rows have been through.
    level: u32,
    /// The memory that reading it takes.
    largest_batch_bytes: usize,
}

/// Spilled runs, oldest first. Runs of the same level are merged as they accumulate, so that there
/// are never many.
pub struct Spills {
    scratch: Scratch,
    /// The memory for merging spills into a new spill.
    merge_bytes: usize,
    layout: Layout,
    reduce: Reduce,
    spills: Vec<Spill>,
}

impl Spills {
    /// Starts without any runs. `reduce` must keep deletes.
    pub fn new(scratch: &Scratch, layout: &Layout, reduce: Reduce) -> Self {
        let (scratch, merge_bytes) = (scratch.clone(), scratch.memory_bytes);
        Self { scratch, merge_bytes, layout: layout.clone(), reduce, spills: Vec::new() }
    }

    /// Lets the merges that make new spills use more memory than reading the last ones may, so that
    /// the rows pass over the disk less often.
    pub(crate) fn with_merges_of(self, merge_bytes: usize) -> Self {
        Self { merge_bytes, ..self }
    }

    /// Whether nothing is spilled.
    pub fn is_empty(&self) -> bool {
        self.spills.is_empty()
    }

    /// The memory that the runs of [`Self::take_runs`] hold.
    pub(crate) fn reading_bytes(&self) -> usize {
        let each = self.spills.iter().map(|spill| spill.largest_batch_bytes + FILE_BUFFER_BYTES);
        each.sum::<usize>().min(self.scratch.memory_bytes)
    }

    /// Spills a run, which must be newer than all earlier ones.
    pub async fn push(&mut self, run: Run<'_>) -> Result<()> {
        let spill = self.write(run, 0).await?;
        self.spills.push(spill);
        loop {
            let fan_in = self.fan_in(self.merge_bytes);
            let level = self.spills.last().map(|last| last.level);
            if self.spills.iter().rev().take_while(|spill| Some(spill.level) == level).count()
                <= fan_in
            {
                return Ok(());
            }
            self.merge_last(fan_in + 1).await?;
        }
    }

    /// Removes all spills, and merges them with `last`, which must be newer.
    pub async fn drain<'a>(&mut self, last: Option<Run<'a>>) -> Result<Run<'a>> {
        let runs = self.take_runs().await?.into_iter().map(|run| -> Run<'a> { run });
        Ok(self.merge(runs.chain(last).collect()))
    }

    /// Merges all spills, and keeps them.
    pub async fn read(&mut self) -> Result<Run<'_>> {
        self.merge_surplus().await?;
        let read = |spill: &Spill| {
            let file = spill.file.try_clone().map_err(|cause| self.scratch.failure(cause))?;
            self.read_file(file, None)
        };
        Ok(self.merge(self.spills.iter().map(read).collect::<Result<_>>()?))
    }

    /// Removes all spills and returns them as runs.
    pub(crate) async fn take_runs(&mut self) -> Result<Vec<Run<'static>>> {
        self.merge_surplus().await?;
        self.read_last(self.spills.len())
    }

    /// Merges spills until the memory can hold a batch of each.
    async fn merge_surplus(&mut self) -> Result<()> {
        while self.spills.len() > self.fan_in(self.scratch.memory_bytes) {
            let surplus = self.spills.len() - self.fan_in(self.scratch.memory_bytes);
            self.merge_last(self.fan_in(self.merge_bytes).min(surplus) + 1).await?;
        }
        Ok(())
    }

    /// How many of the newest spills can be read at once, with room for one run more.
    fn fan_in(&self, memory_bytes: usize) -> usize {
        let largest = self.spills.iter().map(|spill| spill.largest_batch_bytes).max().unwrap_or(0);
        (memory_bytes * 3 / 4 / (largest + FILE_BUFFER_BYTES)).clamp(1, FAN_IN_MAX)
    }

    fn merge<'a>(&self, mut runs: Vec<Run<'a>>) -> Run<'a> {
        match runs.len() {
            1 => runs.remove(0),
            _ => Merge::new(&self.layout, self.reduce, self.scratch.batch_bytes(), runs).into_run(),
        }
    }

    async fn merge_last(&mut self, count: usize) -> Result<()> {
        let level = self.spills[self.spills.len() - count].level + 1;
        let runs = self.read_last(count)?;
        let merged = self.merge(runs);
        let spill = self.write(merged, level).await?;
        self.spills.push(spill);
        Ok(())
    }

    fn read_last(&mut self, count: usize) -> Result<Vec<Run<'static>>> {
        let last = self.spills.split_off(self.spills.len() - count);
        last.into_iter().map(|spill| self.read_file(spill.file, Some(spill.claim))).collect()
    }

    fn read_file(&self, mut file: File, claim: Option<DiskClaim>) -> Result<Run<'static>> {
        let scratch = self.scratch.clone();
        file.rewind().map_err(|cause| scratch.failure(cause))?;
        let file = BufReader::with_capacity(FILE_BUFFER_BYTES, file);
        let batches = StreamReader::try_new(file, None).map_err(|cause| scratch.failure(cause))?;
        let failure = move |cause| {
            // The file counts against the disk quota for as long as it is read.
            let _claim = &claim;
            scratch.failure(cause)
        };
        Ok(stream::iter(batches).map_err(failure).boxed())
    }

    async fn write(&self, mut run: Run<'_>, level: u32) -> Result<Spill> {
        let failure = |cause| self.scratch.failure(cause);
        let (file, mut claim) = self.scratch.file()?;
        let file = BufWriter::with_capacity(FILE_BUFFER_BYTES, file);
        let mut writer = StreamWriter::try_new(file, self.layout.schema()).map_err(failure)?;
        let mut largest_batch_bytes = 0;
        while let Some(batch) = run.try_next().await? {
            largest_batch_bytes = largest_batch_bytes.max(memory_bytes(&batch));
            claim.grow(batch_bytes(&batch) as u64)?;
            writer.write(&batch).map_err(failure)?;
        }
        let file = writer
            .into_inner()
            .map_err(failure)?
            .into_inner()
            .map_err(|cause| self.scratch.failure(cause))?;
        Ok(Spill { file, claim, level, largest_batch_bytes })
    }
}

/// Sorts the rows of one file group, and spills if necessary. Nothing is read until the result is
/// polled.
pub fn sort_run<'a>(
    mut rows: Run<'a>,
    scratch: &Scratch,
    layout: &Layout,
    reduce: Reduce,
) -> Run<'a> {
    let mut spills = Spills::new(&scratch.share(2), layout, reduce);
    let sorted = async move {
        let (mut batches, mut bytes) = (Vec::new(), 0);
        loop {
            let batch = rows.try_next().await?;
            let is_last = batch.is_none();
            bytes += batch
                .as_ref()
                .map_or(0, |batch| memory_bytes(batch) + SORT_ROW_BYTES * batch.num_rows());
            batches.extend(batch);
            if is_last || bytes >= spills.scratch.memory_bytes {
                let grouped = Grouped::new(std::mem::take(&mut batches));
                let run = grouped.into_run(&spills.layout, reduce, spills.scratch.batch_bytes());
                if is_last {
                    return spills.drain(Some(run)).await;
                }
                spills.push(run).await?;
                bytes = 0;
            }
        }
    };
    stream::once(sorted).try_flatten().boxed()
}
