//! The file system view: a table's live files, found by replaying its completed commits.
//!
//! Data folders are never listed. So a stray file is never read as data, a missing file is noticed,
//! and the cost of a commit does not grow with the number of partitions.

mod base_state;
mod cleaned;
mod load;
mod slice;
mod snapshot;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_storage::{Result, error};

use crate::alteration::Alterations;
use crate::{
    Action, CommitMetadata, CommitNote, DataFileName, FileId, Instant, InstantTime, Positions,
    Properties, RowEffect, STREAMER_POSITION, TableVersion, commit_file,
};

pub use base_state::BaseState;
pub use slice::{FileSlice, LiveFile, OldFile};

type ByGroup<T> = BTreeMap<String, BTreeMap<FileId, T>>;

/// A table's live files, schema and source positions. Its stored form is the snapshot.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FileSystemView {
    partitions: ByGroup<FileSlice>,
    /// The files that wait for the cleaner. It is empty unless the scope asks for them.
    old_files: ByGroup<Vec<OldFile>>,
    schema: Option<(InstantTime, Arc<str>)>,
    field_ids: Option<String>,
    positions: Positions,
    buckets: Option<u32>,
    has_column_ids: bool,
    totals: Totals,
    archived: Archived,
    #[serde(default)]
    altered: Alterations,
    /// The completion time of each commit that is not summarised in `archived`.
    #[serde(skip)]
    commits: BTreeMap<InstantTime, InstantTime>,
    /// The compactions and clusterings among `commits`.
    #[serde(skip)]
    services: BTreeSet<InstantTime>,
    /// The commits among `commits` that only altered the schema.
    #[serde(skip)]
    alterations: BTreeSet<InstantTime>,
    #[serde(skip)]
    cleans: BTreeSet<InstantTime>,
    #[serde(skip)]
    scope: Scope,
    #[serde(skip)]
    version: TableVersion,
    /// Whether weir has made one of the commits that are not in a snapshot.
    #[serde(skip)]
    has_notes: bool,
    /// The table's first commit according to the notes of later commits.
    #[serde(skip)]
    named_first: Option<InstantTime>,
    /// The oldest instant that could still add files, at the last update.
    #[serde(skip)]
    oldest_pending: Option<InstantTime>,
}

/// Selects what a view includes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope {
    /// Include only the instants that were requested up to this time.
    pub as_of: Option<InstantTime>,
    /// Whether those instants must also have completed by then.
    pub is_by_completion: bool,
    /// Whether to include the files that wait for the cleaner.
    pub has_old_files: bool,
}

impl Scope {
    /// The instants that were completed by `time`.
    pub fn completed_by(time: InstantTime) -> Self {
        Self { as_of: Some(time), is_by_completion: true, has_old_files: false }
    }

    fn admits(self, completed: Option<InstantTime>) -> bool {
        !self.is_by_completion || completed <= self.as_of
    }
}

/// Sums over a table's life.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    /// Rows that writers inserted, updated or deleted.
    pub rows_changed: u64,
    /// Rows that went into files, by writers and services.
    pub rows_stored: u64,
    /// The number of commits that are not compactions. Compactions are left out because they move
    /// no row to another group.
    #[serde(default)]
    pub writes: u64,
    /// Whether a writer has deleted or overwritten a row. A snapshot of format 1 cannot tell.
    #[serde(default = "unknown")]
    pub may_have_deleted: bool,
    /// The size of the live logs.
    pub log_bytes: u64,
    /// The earliest instant as of which the table can be read. Files of earlier instants have been
    /// cleaned.
    pub readable_from: Option<InstantTime>,
    /// The latest time at which a cleaned file was superseded. A snapshot of format 1 lacks it.
    #[serde(default)]
    cleaned_through: Option<InstantTime>,
}

fn unknown() -> bool {
    true
}

/// What is remembered of the commits that have left the active timeline.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Archived {
    through: Option<InstantTime>,
    first: Option<InstantTime>,
    last_completed: Option<InstantTime>,
    last_service: Option<InstantTime>,
    writes_since_service: u64,
}

impl FileSystemView {
    fn lacks(&self, instant: &Instant) -> bool {
        let is_wanted = instant.action.is_commit()
            || instant.action == Action::Clean && self.scope.has_old_files;
        is_wanted
            && instant.completed().is_some()
            && self.archived.through < Some(instant.time)
            && self.scope.as_of.is_none_or(|as_of| instant.time <= as_of)
            && self.scope.admits(instant.completed())
            && !self.commits.contains_key(&instant.time)
            && !self.cleans.contains(&instant.time)
    }

    /// Applies the content of a completed commit or clean.
    fn read(&mut self, instant: &Instant, content: &[u8], name: &str) -> Result<()> {
        if instant.action != Action::Clean {
            return self.apply(instant, &commit_file::decode(name, content)?, name);
        }
        self.cleans.insert(instant.time);
        // An unreadable record is harmless: the next clean just deletes the same files again.
        for (partition, names) in cleaned::deleted_files(name, content).unwrap_or_default() {
            let Some(groups) = self.old_files.get_mut(&partition) else { continue };
            for files in groups.values_mut() {
                for cleaned in files.extract_if(.., |old| names.contains(old.file.name())) {
                    let earlier = self.totals.cleaned_through.or(self.totals.readable_from);
                    self.totals.cleaned_through = earlier.max(Some(cleaned.superseded()));
                    self.totals.readable_from = self.totals.readable_from.max(Some(cleaned.by));
                }
            }
            groups.retain(|_, files| !files.is_empty());
        }
        self.old_files.retain(|_, groups| !groups.is_empty());
        Ok(())
    }

    pub(crate) fn apply(
        &mut self,
        instant: &Instant,
        metadata: &CommitMetadata,
        name: &str,
    ) -> Result<()> {
        let completed = instant.completed().unwrap_or(instant.time);
        let note = metadata.note(name)?;
        let alteration = note.as_ref().and_then(|note| note.alteration.as_ref());
        let keeps_rows =
            metadata.is_service() || alteration.is_some_and(|it| it.rows == RowEffect::Kept);
        // The history is replayed by requested time, so a compaction can come after an alteration
        // that completed later. Its field ids and its bucket count are then outdated.
        let is_outdated = self.altered.last > Some(completed);
        let names_slices = instant.version.layout().names_logs_after_slices();
        for stat in metadata.files() {
            let Some(file_name) = DataFileName::parse(&stat.path) else {
                let path = &stat.path;
                return Err(error!(
                    Unsupported,
                    "{name} lists {path}, which is not a Parquet base file or log file. Use Java Hudi"
                ));
            };
            let file = LiveFile {
                is_sorted: note.as_ref().is_some_and(CommitNote::says_sorted),
                kept_deletes: note.as_ref().and_then(|it| it.kept_deletes.get(&stat.path).copied()),
                named_after: names_slices.then(|| file_name.named_instant()),
                ..LiveFile::of(stat, instant.time, completed)
            };
            let is_log = file_name.log_version.is_some();
            self.totals.rows_stored += stat.num_writes + if is_log { stat.num_deletes } else { 0 };
            if !keeps_rows {
                self.totals.may_have_deleted |= stat.num_deletes > 0;
                self.totals.rows_changed +=
                    stat.num_inserts + stat.num_update_writes + stat.num_deletes;
            }
            let (partition, id) = (&stat.partition_path, file_name.file_id);
            if metadata.is_compaction() && self.slice(partition, &id).is_none() {
                self.add_to_replaced_group(partition, id, file);
            } else {
                self.add(partition, id, file, is_log, metadata.is_compaction());
            }
        }
        for (partition, replaced) in &metadata.partition_to_replace_file_ids {
            for id in replaced {
                self.replace(partition, id.as_str().into(), instant.time, completed);
            }
        }
        // A service's commit has the schema from when it was planned, which may be outdated.
        let newest_schema = self.schema.as_ref().map(|(time, _)| *time);
        let schema_time = if metadata.is_service() { InstantTime::default() } else { completed };
        if let Some(schema) = metadata.schema().filter(|_| newest_schema <= Some(schema_time)) {
            self.schema = Some((schema_time, schema.into()));
        }
        self.totals.may_have_deleted |=
            !keeps_rows && !metadata.partition_to_replace_file_ids.is_empty();
        // Between alterations the list only grows, so the longest is the newest. Other engines'
        // commits have none.
        let has_more_ids = metadata.field_ids().map(str::len) > self.field_ids().map(str::len);
        if alteration.is_some() || has_more_ids && !is_outdated {
            self.field_ids = metadata.field_ids().map(str::to_owned);
        }
        self.has_column_ids |= metadata.has_column_ids();
        if let Some(alteration) = alteration {
            self.altered.add(alteration, completed);
        }
        if let Some(checkpoint) = metadata.streamer_checkpoint().filter(|_| !metadata.is_service())
        {
            self.positions.insert(STREAMER_POSITION.to_owned(), checkpoint.clone());
        }
        if let Some(note) = note {
            self.has_notes = true;
            for (source, position) in note.positions {
                if position.is_empty() {
                    self.positions.remove(&source);
                } else {
                    self.positions.insert(source, position);
                }
            }
            self.buckets = note.buckets.filter(|_| !is_outdated).or(self.buckets);
            self.named_first = self.named_first.or(note.first_commit);
        }
        self.totals.writes += u64::from(!metadata.is_compaction());
        self.commits.insert(instant.time, completed);
        self.alterations.extend(metadata.alters_schema().then_some(instant.time));
        self.services.extend(metadata.is_service().then_some(instant.time));
        Ok(())
    }

    fn add(
        &mut self,
        partition: &str,
        id: FileId,
        file: LiveFile,
        is_log: bool,
        is_compaction: bool,
    ) {
        let groups = self.partitions.entry(partition.to_owned()).or_default();
        let slice = groups.entry(id.clone()).or_default();
        self.totals.log_bytes -= slice.log_bytes();
        let written = (!is_log && !is_compaction).then_some(file.completed);
        let (earlier, instant) = (slice.base_as_of, file.instant);
        let mut displaced = slice.add(file, is_log);
        let merged = displaced.iter().filter(|old| old.file.is_log()).map(|old| old.file.completed);
        slice.base_as_of = merged.chain(written).fold(slice.base_as_of, Ord::max);
        let is_late = slice.base.as_ref().is_some_and(|base| base.instant != instant);
        // A file that is obsolete when it arrives was never current.
        let period = if is_late { slice.base_as_of } else { earlier }..slice.base_as_of;
        displaced.iter_mut().for_each(|old| old.period = Some(period.clone()));
        self.totals.log_bytes += slice.log_bytes();
        self.retire(partition, id, displaced);
    }

    /// Adds a compaction's output as an old file. The compaction completed after its group was
    /// overwritten, and must not bring the group back.
    fn add_to_replaced_group(&mut self, partition: &str, id: FileId, file: LiveFile) {
        let others = self.old_files.get(partition).and_then(|groups| groups.get(&id));
        let replaced = others.into_iter().flatten().find(|old| old.is_replaced);
        let (by, at) = replaced.map(|old| (old.by, old.at)).unwrap_or_default();
        self.retire(
            partition,
            id,
            vec![OldFile { file, by, at, is_replaced: true, period: Some(at..at) }],
        );
    }

    fn replace(&mut self, partition: &str, id: FileId, by: InstantTime, at: InstantTime) {
        let Some(groups) = self.partitions.get_mut(partition) else { return };
        let Some(slice) = groups.remove(&id) else { return };
        // A cleaner may now remove the partition's folder, so the next write must create it again.
        if groups.is_empty() {
            self.partitions.remove(partition);
        }
        self.totals.log_bytes -= slice.log_bytes();
        let files = slice.base.into_iter().chain(slice.logs);
        let period = || Some(slice.base_as_of..at);
        let files = files.map(|file| OldFile { file, by, at, is_replaced: true, period: period() });
        self.retire(partition, id, files.collect());
    }

    fn retire(&mut self, partition: &str, id: FileId, files: Vec<OldFile>) {
        if self.scope.has_old_files && !files.is_empty() {
            let groups = self.old_files.entry(partition.to_owned()).or_default();
            groups.entry(id).or_default().extend(files);
        }
    }

    /// Replaces the commits up to `through` with a summary, so that memory does not grow with the
    /// table's age.
    pub(crate) fn forget_through(&mut self, through: InstantTime) {
        for (&time, &completed) in self.commits.range(..=through) {
            let archived = &mut self.archived;
            archived.last_completed = archived.last_completed.max(Some(completed));
            archived.first.get_or_insert(time);
            archived.writes_since_service += 1;
            if self.services.remove(&time) {
                (archived.last_service, archived.writes_since_service) = (Some(time), 0);
            }
        }
        // A snapshot of format 1 still has removed positions, as empty values.
        self.positions.retain(|_, position| !position.is_empty());
        self.commits.retain(|time, _| *time > through);
        self.alterations.retain(|time| *time > through);
        self.cleans.retain(|time| *time > through);
        self.archived.through = self.archived.through.max(Some(through));
    }

    /// Every file group, with its partition.
    pub fn slices(&self) -> impl Iterator<Item = (&str, &FileId, &FileSlice)> {
        each_group(&self.partitions)
    }

    /// The files of each group that have been replaced and not yet cleaned.
    pub fn old_files(&self) -> impl Iterator<Item = (&str, &FileId, &Vec<OldFile>)> {
        each_group(&self.old_files)
    }

    /// The old files of all groups.
    pub fn all_old_files(&self) -> impl Iterator<Item = &OldFile> {
        self.old_files.values().flat_map(BTreeMap::values).flatten()
    }

    /// The current files of a group.
    pub fn slice(&self, partition: &str, id: &FileId) -> Option<&FileSlice> {
        self.partitions.get(partition)?.get(id)
    }

    pub(crate) fn groups_of(&self, partition: &str) -> impl Iterator<Item = &FileId> {
        self.partitions.get(partition).into_iter().flat_map(BTreeMap::keys)
    }

    /// Whether a file holds current rows.
    pub fn is_live(&self, path: &str) -> bool {
        group_of(&self.partitions, path)
            .is_some_and(|slice| slice.files().any(|it| it.path == path))
    }

    /// Whether a file is committed and not yet cleaned. The scope must include old files.
    pub(crate) fn lists(&self, path: &str) -> bool {
        self.file(path).is_some()
    }

    /// The live or old file with this path.
    pub(crate) fn file(&self, path: &str) -> Option<&LiveFile> {
        let live = group_of(&self.partitions, path).into_iter().flat_map(FileSlice::files);
        let old = group_of(&self.old_files, path).into_iter().flatten().map(|old| &old.file);
        live.chain(old).find(|file| file.path == path)
    }

    /// Whether a commit on the active timeline is a compaction or a clustering.
    pub(crate) fn is_service(&self, commit: InstantTime) -> bool {
        self.services.contains(&commit)
    }

    /// The partitions that hold committed files.
    pub fn partitions(&self) -> impl Iterator<Item = &String> {
        self.partitions.keys()
    }

    /// Whether a partition holds committed files.
    pub fn has_partition(&self, partition: &str) -> bool {
        self.partitions.contains_key(partition)
    }

    /// The file group of a bucket.
    pub fn bucket(&self, partition: &str, bucket: u32) -> Option<(&FileId, &FileSlice)> {
        let first = FileId::from(format!("{bucket:08}").as_str());
        let group = self.partitions.get(partition)?.range(first..).next();
        group.filter(|(id, _)| id.bucket() == Some(bucket))
    }

    /// The requested and the completion time of each commit after [`Self::archived_through`].
    pub fn commits(&self) -> &BTreeMap<InstantTime, InstantTime> {
        &self.commits
    }

    /// The last archived instant. Only a summary is kept of the instants up to it.
    pub fn archived_through(&self) -> Option<InstantTime> {
        self.archived.through
    }

    /// Whether an archived commit completed after `time`.
    pub fn has_archived_after(&self, time: InstantTime) -> bool {
        self.archived.last_completed > Some(time)
    }

    /// The version of the table.
    pub fn version(&self) -> TableVersion {
        self.version
    }

    /// Whether weir has committed to the table, or has archived some of it.
    pub fn has_own_commits(&self) -> bool {
        self.has_notes || self.archived.through.is_some()
    }

    /// The table's first commit.
    pub fn first_commit(&self) -> Option<InstantTime> {
        self.archived.first.or(self.commits.keys().next().copied())
    }

    /// The completion time of the last commit that is not a service's, unless it is archived.
    pub fn last_write(&self) -> Option<InstantTime> {
        let writes = self.commits.iter().filter(|(time, _)| !self.services.contains(time));
        writes.map(|(_, completed)| *completed).max()
    }

    /// The last completed compaction or clustering.
    pub fn last_service(&self) -> Option<InstantTime> {
        self.services.last().copied().or(self.archived.last_service)
    }

    /// How many writes have completed since the last service, or since a later `plan`.
    pub fn writes_since_service(&self, plan: Option<InstantTime>) -> u64 {
        let since = plan.max(self.last_service());
        let is_later_write = |(time, completed): &(_, &InstantTime)| {
            since < Some(**completed) && !self.services.contains(*time)
        };
        let archived = if since == self.archived.last_service {
            self.archived.writes_since_service
        } else {
            0
        };
        archived + self.commits.iter().filter(is_later_write).count() as u64
    }

    /// How many writes have completed after `time`, or `None` if some of them are archived.
    pub fn writes_after(&self, time: InstantTime) -> Option<u64> {
        let later =
            self.commits.iter().filter(|(it, done)| **done > time && !self.services.contains(it));
        (!self.has_archived_after(time)).then(|| later.count() as u64)
    }

    /// Sums over the table's life.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// The Avro schema of the newest commit.
    pub fn schema(&self) -> Option<&str> {
        self.schema.as_ref().map(|(_, schema)| &**schema)
    }

    /// The Parquet field ids that weir has given out.
    pub fn field_ids(&self) -> Option<&str> {
        self.field_ids.as_deref()
    }

    pub(crate) fn alters_schema(&self, commit: InstantTime) -> bool {
        self.alterations.contains(&commit)
    }

    /// When the table's last alteration completed.
    pub fn last_alteration(&self) -> Option<InstantTime> {
        self.altered.last
    }

    /// When the last alteration completed that left earlier files unfit for the table's columns.
    pub fn last_reshaping(&self) -> Option<InstantTime> {
        self.altered.last_reshaping
    }

    /// The folders that the last alteration has retired, unless they have rows again.
    pub(crate) fn retired_folders(&self) -> impl Iterator<Item = &String> {
        self.altered.retired_folders.iter().filter(|folder| !self.has_partition(folder))
    }

    /// The table's properties as of this view. The `stored` ones may lack its last alteration, or
    /// have later ones.
    pub fn properties(&self, stored: Properties) -> Result<Properties> {
        self.altered.align(stored)
    }

    /// The position of each source.
    pub fn positions(&self) -> &Positions {
        &self.positions
    }

    /// The number of buckets that weir last wrote with.
    pub fn buckets(&self) -> Option<u32> {
        self.buckets
    }

    /// Whether a writer has used Hudi's schema on read, under which columns can be renamed.
    pub fn has_column_ids(&self) -> bool {
        self.has_column_ids
    }
}

fn each_group<T>(partitions: &ByGroup<T>) -> impl Iterator<Item = (&str, &FileId, &T)> {
    partitions.iter().flat_map(|(partition, groups)| {
        groups.iter().map(move |(id, files)| (partition.as_str(), id, files))
    })
}

fn group_of<'a, T>(partitions: &'a ByGroup<T>, path: &str) -> Option<&'a T> {
    partitions.get(crate::partition_of(path))?.get(&DataFileName::parse(path)?.file_id)
}
