//! Turns the rows of a file group into its next file: appended, rewritten, or a log.

mod admission;
mod append;
mod delete_filter;
mod fill;
mod logs;
mod new_base;
mod open_file;
mod rewrite;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use delete_filter::DeleteFilters;
use futures::{FutureExt, StreamExt, TryStreamExt};
use open_file::{Encoder, OpenFile};
use weir_storage::{Result, Uploads};
use weir_table::{
    BaseFileWriter, COMMIT_TIME, Encoding, Kind, Layout, LogWriter, Run, SEQNO, Scratch, Stamp,
};
use weir_timeline::{
    DataFileName, FileId, FileSlice, InstantTime, LiveFile, LogPlace, Marker, MarkerType,
    WriteStat, create_partition, file_path,
};

use super::Context;
use crate::Stats;
use crate::config::WriteConfig;
use crate::control::{InstantGrant, Lookup};
use crate::memory::MemoryShares;
use crate::report::Report;
use crate::router::GroupKey;

/// A file group as this task last wrote it, which the table shows only after the commit.
#[derive(Clone)]
struct OwnGroup {
    file_id: FileId,
    base: Option<LiveFile>,
    /// Whether this task has written the base file.
    has_own_base: bool,
    /// Whether any of its files may have deletes.
    has_deletes: bool,
    /// The logs that this task has written, and that may not be committed yet.
    logs: Vec<LiveFile>,
    instant: InstantTime,
    logs_of_instant: u32,
    /// The last slice or log, in a table whose logs are named after their slices.
    last_log: Option<LogPlace>,
}

impl OwnGroup {
    fn new(file_id: FileId, instant: InstantTime) -> Self {
        Self {
            file_id,
            base: None,
            has_own_base: false,
            has_deletes: false,
            logs: Vec::new(),
            instant,
            logs_of_instant: 0,
            last_log: None,
        }
    }

    fn set_base(&mut self, base: LiveFile) {
        self.has_deletes |= base.kept_deletes.is_some();
        self.last_log = self.last_log.take().map(|last| last.max(LogPlace::start_of(base.instant)));
        (self.base, self.has_own_base) = (Some(base), true);
    }
}

#[derive(Default)]
struct RowCounts {
    upserts: u64,
    deletes: u64,
}

impl RowCounts {
    fn add(&mut self, rows: &RecordBatch) {
        let deletes = Kind::of(rows).filter(|kind| kind.is(Kind::DELETE)).count() as u64;
        self.upserts += rows.num_rows() as u64 - deletes;
        self.deletes += deletes;
    }
}

pub(super) struct Files {
    context: Context,
    encoding: Encoding,
    log_block_bytes: usize,
    scratch: Scratch,
    /// The usual layout, with each row's commit time and sequence number after its columns.
    stamped: Layout,
    uploads: Uploads,
    own_groups: HashMap<GroupKey, OwnGroup>,
    delete_filters: DeleteFilters,
    /// The MOR groups that get a new base file at the end of this checkpoint.
    outdated_bases: Vec<GroupKey>,
    /// The partitions that this checkpoint has created, or has found to exist.
    partitions: HashSet<Arc<str>>,
    /// The file of an append-only table that the next flush may add to.
    open: Option<OpenFile>,
    keys_made: u64,
    looks_up_logs: bool,
    /// Whether no base file may gain a key, or lose one that has moved. See [`Self::begin_empty_group`].
    guards_base_files: bool,
    /// An ordering value that no change in the group exceeds, for each group whose deletes were checked.
    newest_changes: HashMap<GroupKey, Vec<u8>>,
    report: Report,
}

fn encoding(config: &WriteConfig, shares: &MemoryShares, scratch: &Scratch) -> Result<Encoding> {
    let row_group_bytes = shares.row_group_bytes.min(config.least_file_bytes());
    let (schema, codec) = (&config.schema, config.settings.codec);
    let encoding = Encoding::new(schema, codec, row_group_bytes, shares.page_bytes, scratch)?;
    // An appended file can end only between row groups.
    let long_bytes = row_group_bytes.max(config.settings.base_file.bytes / 4);
    Ok(if config.table.is_keyed() {
        encoding
    } else {
        encoding.with_long_row_groups_of(long_bytes)
    })
}

fn stamped(config: &WriteConfig) -> Layout {
    let all = config.schema.fields_with_meta();
    let stamps = all.iter().filter(|field| [COMMIT_TIME, SEQNO].contains(&field.name().as_str()));
    Layout::new(
        config.schema.arrow().fields().iter().chain(stamps).cloned(),
        &config.table.ordering,
    )
}

impl Files {
    pub(super) fn new(
        context: &Context,
        task: usize,
        shares: &MemoryShares,
        scratch: Scratch,
    ) -> Result<Self> {
        let config = &context.config;
        let mut uploads = Uploads::new(context.storage.clone(), shares.upload_bytes);
        if config.table.version.skips_uncommitted_logs() {
            uploads = uploads.rolled_back_on_crash();
        }
        Ok(Self {
            context: context.clone(),
            encoding: encoding(config, shares, &scratch)?,
            log_block_bytes: shares.log_block_bytes.min(config.settings.log_file.bytes),
            scratch,
            stamped: stamped(config),
            uploads,
            own_groups: HashMap::new(),
            delete_filters: DeleteFilters::new(shares.merge_bytes / 8),
            outdated_bases: Vec::new(),
            partitions: HashSet::new(),
            open: None,
            keys_made: 0,
            looks_up_logs: false,
            guards_base_files: false,
            newest_changes: HashMap::new(),
            report: Report { task, ..Report::default() },
        })
    }

    /// Writes all later files with an evolved schema.
    pub(super) async fn evolve_schema(
        &mut self,
        config: Arc<WriteConfig>,
        shares: &MemoryShares,
    ) -> Result<()> {
        if let Some(open) = self.open.take() {
            self.finish(open).await?;
        }
        (self.encoding, self.stamped) =
            (encoding(&config, shares, &self.scratch)?, stamped(&config));
        self.context.config = config;
        Ok(())
    }

    pub(super) fn count_rows_in(&mut self, rows: usize) {
        self.report.stats.rows_in += rows as u64;
    }

    pub(super) fn is_open(&self, group: &GroupKey) -> bool {
        self.open.as_ref().is_some_and(|open| open.group == *group)
    }

    /// Writes the sorted and deduplicated `rows` of one group, whose group column holds `number`.
    pub(super) async fn write(
        &mut self,
        group: &GroupKey,
        number: u32,
        rows: Run<'_>,
        may_stay_open: bool,
    ) -> Result<()> {
        self.uploads.check()?;
        let instant = self.instant().await?;
        let (mut given, mut dropped) = (RowCounts::default(), RowCounts::default());
        let rows = rows.inspect_ok(|batch| given.add(batch));
        if !self.context.config.table.is_keyed() {
            self.append(group, instant, rows.boxed(), may_stay_open).await?;
        } else {
            match self.find(group, instant).await? {
                None if self.guards_base_files => {
                    let own = self.begin_empty_group(group, instant).await?;
                    dropped = self.add_logs(group, own, rows.boxed()).await?
                }
                None => self.begin_group(group, instant, rows.boxed()).await?,
                Some(own) if self.context.config.table.rewrites() => {
                    self.rewrite(group, number, own, rows.boxed()).await?
                }
                Some(own) => dropped = self.add_logs(group, own, rows.boxed()).await?,
            }
        }
        self.report.stats.rows_written += given.upserts - dropped.upserts;
        self.report.stats.rows_deleted += given.deletes - dropped.deletes;
        Ok(())
    }

    /// Waits until the checkpoint's files are durable, and begins the next checkpoint.
    pub(super) async fn end_checkpoint(&mut self) -> Result<Report> {
        if let Some(open) = self.open.take() {
            self.finish(open).await?;
        }
        if self.guards_base_files && !self.outdated_bases.is_empty() {
            let instant = self.instant().await?;
            new_base::wait_for_earlier_plans(&*self.context.control, instant).await?;
        }
        for group in std::mem::take(&mut self.outdated_bases) {
            self.replace_base(&group).await?;
        }
        self.uploads.settle().await?;
        self.partitions.clear();
        self.keys_made = 0;
        let mut report = self.report.take();
        report.stats.rows_merged =
            report.stats.rows_in - report.stats.rows_written - report.stats.rows_deleted;
        Ok(report)
    }

    /// Discards the unfinished file, and waits until no upload is under way.
    pub(super) async fn abandon(mut self) {
        self.open = None;
        // The sink has already stopped, so an upload error adds nothing.
        let _ = self.uploads.settle().await;
    }

    async fn instant(&mut self) -> Result<InstantTime> {
        if let Some(instant) = self.report.instant {
            return Ok(instant);
        }
        let grant = self.context.control.instant(self.report.checkpoint).await?;
        self.set_instant(grant);
        Ok(grant.instant)
    }

    /// Sets the checkpoint's instant, and forgets this task's files that are committed by now. A
    /// second call for the same checkpoint has no effect.
    pub(super) fn set_instant(&mut self, grant: InstantGrant) {
        if self.report.instant.replace(grant.instant).is_some() {
            return;
        }
        let (table, overwrites) = (&self.context.config.table, self.context.config.overwrites());
        self.looks_up_logs = grant.looks_up_logs && table.has_logs();
        self.guards_base_files = grant.guards_base_files && table.has_state_index() && !overwrites;
        self.own_groups.retain(|_, own| own.instant > grant.committed_through && !overwrites);
        for own in self.own_groups.values_mut() {
            own.logs.retain(|log| log.instant > grant.committed_through);
        }
    }

    /// Finds an existing group, and prepares it for a file of `instant`.
    async fn find(&mut self, group: &GroupKey, instant: InstantTime) -> Result<Option<OwnGroup>> {
        if let Some(mut own) = self.own_groups.remove(group) {
            // A compaction may have been planned for the group since this task's last instant.
            if own.instant != instant && self.looks_up_logs {
                own.last_log =
                    own.last_log.max(self.context.control.look_up(group, instant).await?.last_log);
            }
            let logs_of_instant = if own.instant == instant { own.logs_of_instant } else { 0 };
            self.partitions.insert(group.partition.clone());
            return Ok(Some(OwnGroup { instant, logs_of_instant, ..own }));
        }
        let Lookup { has_partition, file_id, base, has_deletes, last_log } =
            self.context.control.look_up(group, instant).await?;
        if has_partition {
            self.partitions.insert(group.partition.clone());
        }
        // An overwrite starts new groups, which replace those of the table.
        let file_id = file_id.filter(|_| !self.context.config.overwrites());
        Ok(file_id.map(|id| OwnGroup { base, has_deletes, last_log, ..OwnGroup::new(id, instant) }))
    }

    fn new_group(&self, group: &GroupKey, instant: InstantTime) -> OwnGroup {
        let new_id = || FileId::new(&*self.context.ids, group.bucket());
        let last_log = self.looks_up_logs.then(|| LogPlace::start_of(instant));
        OwnGroup {
            last_log,
            ..OwnGroup::new(group.file_id().cloned().unwrap_or_else(new_id), instant)
        }
    }

    /// Returns the group's committed files together with this task's uncommitted ones from `own`.
    /// It waits until all of them can be read.
    async fn slice_with(&mut self, group: &GroupKey, own: Option<&OwnGroup>) -> Result<FileSlice> {
        let (mut slice, committed_through) = self.context.control.slice(group).await?;
        if self.context.config.overwrites() {
            slice = FileSlice::default();
        }
        let Some(own) = own else { return Ok(slice) };
        let is_uncommitted = |file: &&LiveFile| file.instant > committed_through;
        let base = own.base.as_ref().filter(|_| own.has_own_base).filter(is_uncommitted);
        let logs: Vec<_> = own.logs.iter().filter(is_uncommitted).cloned().collect();
        if base.is_some() || !logs.is_empty() {
            self.uploads.settle().await?;
        }
        if let Some(base) = base {
            slice.logs.retain(|log| log.completed > base.instant);
            slice.base = Some(base.clone());
        }
        slice.logs.extend(logs);
        Ok(slice)
    }

    /// Starts a group with its rows in a base file, which engines that read no logs see at once.
    async fn begin_group(
        &mut self,
        group: &GroupKey,
        instant: InstantTime,
        mut rows: Run<'_>,
    ) -> Result<()> {
        let (mut own, mut base) = (self.new_group(group, instant), None);
        self.newest_changes.remove(group);
        // An overwrite stores no deletes, or it would replace a partition that gets no rows.
        let keeps_deletes = !self.context.config.overwrites();
        let is_stored =
            |kind: Kind| !kind.is(Kind::DELETE) || keeps_deletes && kind.is_ordered_delete();
        while let Some(batch) = rows.try_next().await? {
            let batch = Kind::filter(&batch, is_stored)?;
            if batch.num_rows() > 0 {
                let file = base.take().map_or_else(|| self.start_base(group, &own), Ok)?;
                base.insert(file).write(batch).await?;
            }
            self.uploads.check()?;
        }
        let Some(base) = base else { return Ok(()) };
        own.set_base(self.finish(base).await?);
        self.own_groups.insert(group.clone(), own);
        Ok(())
    }

    /// Starts a group with a base file that has no rows.
    ///
    /// The state index may give a new group a key whose old row is still in another group's base file,
    /// with its delete in a log. Engines that come through a catalog may read base files alone, and
    /// would see both rows. So the new row waits in a log for the compaction that removes the old one.
    async fn begin_empty_group(
        &mut self,
        group: &GroupKey,
        instant: InstantTime,
    ) -> Result<OwnGroup> {
        let mut own = self.new_group(group, instant);
        let base = self.start_base(group, &own)?;
        own.set_base(self.finish(base).await?);
        Ok(own)
    }

    fn stamp(&self, group: &GroupKey, instant: InstantTime, file_name: String) -> Stamp {
        Stamp { instant, task: self.report.task, partition: group.partition.to_string(), file_name }
    }

    fn name(&self, own: &OwnGroup, log_version: Option<u32>) -> DataFileName {
        let write_token = format!("{}-0-0", self.report.task);
        DataFileName {
            file_id: own.file_id.clone(),
            instant: own.instant,
            slice: None,
            log_version,
            write_token,
        }
    }

    fn start_base(&mut self, group: &GroupKey, own: &OwnGroup) -> Result<OpenFile> {
        self.start_named_base(group, self.name(own, None), own.base.as_ref())
    }

    fn start_named_base(
        &mut self,
        group: &GroupKey,
        name: DataFileName,
        replaced: Option<&LiveFile>,
    ) -> Result<OpenFile> {
        let (config, stamp) =
            (&self.context.config, self.stamp(group, name.instant, name.to_string()));
        let retention = config.settings.delete_retention();
        let writer = BaseFileWriter::new(&self.encoding, &config.layout, stamp, retention)?;
        Ok(self.start(group, name, replaced, Encoder::Base(writer.into())))
    }

    fn start_log(&mut self, group: &GroupKey, own: &mut OwnGroup) -> OpenFile {
        own.logs_of_instant += 1;
        let (config, stamp) =
            (&self.context.config, self.stamp(group, own.instant, own.file_id.to_string()));
        let writer = LogWriter::new(
            &self.encoding,
            &config.layout,
            stamp,
            config.block_format,
            config.table.version,
            self.log_block_bytes,
        );
        let name = match &own.last_log {
            Some(last) => {
                DataFileName::of_log_after(last, own.file_id.clone(), own.instant, self.report.task)
            }
            None => self.name(own, Some(own.logs_of_instant)),
        };
        own.last_log = own.last_log.take().and_then(|_| LogPlace::of(&name.to_string()));
        self.start(group, name, None, Encoder::Log(writer.into()))
    }

    /// Starts a file. Its marker and any new partition are created while the file is being encoded.
    fn start(
        &mut self,
        group: &GroupKey,
        name: DataFileName,
        replaced: Option<&LiveFile>,
        encoder: Encoder,
    ) -> OpenFile {
        let (path, instant) = (file_path(&group.partition, &name), name.instant);
        let kind = match (name.log_version, replaced) {
            (Some(_), _) => self.context.config.table.version.log_marker(),
            (None, Some(_)) => MarkerType::Merge,
            (None, None) => MarkerType::Create,
        };
        let marker = Marker { instant, path: path.clone(), kind };
        let new_partition =
            self.partitions.insert(group.partition.clone()).then(|| group.partition.clone());
        let (control, storage) = (self.context.control.clone(), self.context.storage.clone());
        let failure = self.context.failure.clone();
        let marked = async move {
            failure.or(control.mark(marker)).await?;
            match new_partition {
                Some(partition) => create_partition(&storage, &partition, instant).await,
                None => Ok(()),
            }
        };
        OpenFile::new(
            group.clone(),
            name,
            replaced,
            encoder,
            self.uploads.start(path, marked.boxed()),
        )
    }

    async fn finish(&mut self, file: OpenFile) -> Result<LiveFile> {
        let (stat, instant): (WriteStat, _) = file.finish().await?;
        let file = LiveFile { is_sorted: true, ..LiveFile::of(&stat, instant, instant) };
        self.report.stats += Stats { files: 1, bytes: file.size, ..Stats::default() };
        self.report.files.push(stat);
        Ok(file)
    }
}
