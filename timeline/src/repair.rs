//! Finds and repairs the faults in a table's files that show without reading any row.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::de::IgnoredAny;
use weir_storage::{ErrorKind, Message, Result, Storage, fail, message};

use crate::avro::from_avro;
use crate::data_file::PARTITION_FILE;
use crate::folder::own_files;
use crate::meta_client::lost_commit_message;
use crate::rollback::Rollback;
use crate::{
    Action, CleanPlan, DataFileName, FileSystemView, Instant, InstantTime, MetaClient, PlanOwner,
    RewritePlan, State, TableContext, Timeline, create_partition, file_path, misdated, plans,
};

/// Where stray files are kept, in case one was wanted after all.
const ASIDE_FOLDER: &str = ".hoodie/.weir/strays";

/// Fails if another engine has left the timeline in a state that cannot be written on.
pub async fn check_timeline(
    storage: &Storage,
    timeline: &Timeline,
    view: &FileSystemView,
) -> Result<()> {
    misdated::check(storage, (timeline, view), &BTreeSet::new()).await?;
    check_history(storage, timeline, view).await?;
    crate::restore::check_none_pending(storage, timeline).await?;
    for instant in timeline.pending().filter(|it| it.action == Action::Rollback) {
        if !is_readable(storage, instant).await? {
            return Err(plans::unreadable(storage, instant));
        }
    }
    Ok(())
}

/// Fails if a table that only other engines have written has data files from before its first known
/// commit. Hudi reads those without the history, which people sometimes delete.
pub async fn check_history(
    storage: &Storage,
    timeline: &Timeline,
    view: &FileSystemView,
) -> Result<()> {
    timeline.version.layout().check_not_moved(storage).await?;
    let Some(first) = view.first_commit().filter(|_| !view.has_own_commits()) else {
        return Ok(());
    };
    // Hudi 0.x leaves the logs of a write that it has rolled back. That rollback may be archived by now.
    let mut undone = Vec::new();
    for rollback in timeline.instants().filter(|it| it.action == Action::Rollback) {
        undone.extend(Rollback::load(storage, rollback).await?.and_then(|it| it.target_write()));
    }
    let has_history = timeline.version.history(storage).await?.newest().await?.is_some();
    let is_older = |it: DataFileName| {
        let is_undone = it.log_version.is_some()
            && (has_history || undone.iter().any(|write| write.time == it.instant));
        it.instant < first && timeline.get(it.instant).is_none() && !is_undone
    };
    let mut files = own_files(storage).await?.into_iter();
    if let Some(file) = files.find(|file| DataFileName::parse(&file.path).is_some_and(is_older)) {
        fail!(
            Corrupt,
            "{} is older than any commit on the timeline or in {}, so its rows would be missing. Restore \
             that folder from a backup, or copy the rows to a new table with Java Hudi",
            storage.absolute(&file.path),
            storage.absolute(timeline.version.layout().history_folder())
        );
    }
    Ok(())
}

async fn is_readable(storage: &Storage, instant: &Instant) -> Result<bool> {
    let outcome = match instant.action {
        Action::Compaction | Action::Clustering => {
            RewritePlan::read(storage, instant).await.map(drop)
        }
        Action::Clean => CleanPlan::read(storage, instant).await.map(drop),
        Action::Rollback | Action::LogCompaction => {
            let plan = storage.get(&instant.path(State::Requested)).await?;
            plan.map_or(Ok(()), |plan| from_avro::<IgnoredAny>("", &plan).map(drop))
        }
        _ => Ok(()),
    };
    match outcome {
        Err(error) if error.kind() == ErrorKind::Corrupt => Ok(false),
        other => other.map(|()| true),
    }
}

/// Something wrong with a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The absolute path or URL of the file at fault.
    pub file: String,
    path: String,
    kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    Missing(InstantTime),
    Truncated {
        size: u64,
        committed: u64,
    },
    Stray,
    /// An unlisted data file that is older than the first known commit.
    Unaccounted,
    UnmarkedPartition(InstantTime),
    UnreadablePlan(Instant),
    LostCommit,
    DamagedHistory,
}

impl Fault {
    /// Whether the fault means that committed rows are lost.
    pub fn loses_rows(&self) -> bool {
        matches!(self.kind, Kind::Missing(_) | Kind::Truncated { .. })
    }

    /// What a repair does about it, if it can do anything.
    pub fn remedy(&self) -> Option<String> {
        match self.kind {
            Kind::Stray => Some(format!("move it to {ASIDE_FOLDER}")),
            Kind::UnmarkedPartition(_) => Some("write it".to_owned()),
            Kind::UnreadablePlan(_) => Some("take the plan off the timeline".to_owned()),
            _ => None,
        }
    }

    /// What is wrong, and what to do about it.
    pub fn message(&self) -> Message {
        let file = &self.file;
        match &self.kind {
            Kind::Missing(commit) => message![
                "{file} is missing, although commit {commit} lists it. Restore it from a backup"
            ],
            Kind::Truncated { size, committed } => message![
                "{file} is truncated to {size} of {committed} bytes. Restore it from a backup"
            ],
            Kind::Stray => {
                message!["{file} is a stray file: no commit lists it, yet Hudi may read it"]
            }
            Kind::Unaccounted => message![
                "{file} is a stray file from before the first commit. Hudi reads it and weir does \
                 not: restore the timeline's history, or delete the file"
            ],
            Kind::UnmarkedPartition(_) => {
                message!["{file} is missing, so Spark skips the partition"]
            }
            Kind::UnreadablePlan(_) => message!["{file} is an empty or unreadable plan"],
            Kind::LostCommit => lost_commit_message(file),
            Kind::DamagedHistory => {
                message!["{file} is missing or damaged. Restore it from a backup"]
            }
        }
    }
}

impl MetaClient {
    /// Opens a table, and compares the files in its folder with its commits. It is safe to run
    /// beside a writer.
    pub async fn inspect(context: TableContext) -> Result<(Self, Vec<Fault>)> {
        let version = crate::Properties::require(&context.storage).await?.version();
        version.layout().check_not_moved(&context.storage).await?;
        // List the files first, so that the timeline that is read afterwards has the instant of
        // each one.
        let sizes: BTreeMap<_, _> = own_files(&context.storage)
            .await?
            .into_iter()
            .map(|file| (file.path, file.size))
            .collect();
        let mut meta_client = Self::open(context).await?;
        let mut faults = Vec::new();
        for (path, kind) in meta_client.suspects(&sizes) {
            let size = meta_client.storage().size(&path).await?;
            let kind = match (kind, size) {
                (Kind::Truncated { committed, .. }, Some(size)) if size < committed => {
                    Kind::Truncated { size, committed }
                }
                (kind @ (Kind::Missing(_) | Kind::UnmarkedPartition(_)), None) => kind,
                (kind @ (Kind::Stray | Kind::Unaccounted), Some(_)) => kind,
                _ => continue,
            };
            faults.push(meta_client.fault(path, kind));
        }
        for instant in meta_client.timeline.pending() {
            if !is_readable(meta_client.storage(), instant).await? {
                let path = instant.path(State::Requested);
                faults.push(meta_client.fault(path, Kind::UnreadablePlan(*instant)));
            }
        }
        let lost = meta_client.lost_commit().await?.map(|path| (path, Kind::LostCommit));
        let damaged = meta_client.damaged_history().await?;
        for (path, kind) in damaged.into_iter().map(|it| (it, Kind::DamagedHistory)).chain(lost) {
            faults.push(meta_client.fault(path, kind));
        }
        // Services may have removed a file or a plan since.
        meta_client.refresh().await?;
        faults.retain(|fault| match &fault.kind {
            Kind::Missing(_) => meta_client.view.is_live(&fault.path),
            Kind::UnreadablePlan(plan) => meta_client.timeline.is_pending(plan.time),
            _ => true,
        });
        Ok((meta_client, faults))
    }

    /// How many data files there are that no commit lists, with those that a repair has set aside.
    pub async fn stray_files(&self) -> Result<usize> {
        let paths = own_files(self.storage()).await?.into_iter().map(|it| it.path);
        let unlisted = paths.filter(|path| {
            DataFileName::parse(path).is_some_and(|it| !self.timeline.is_pending(it.instant))
                && !self.view.lists(path)
        });
        Ok(unlisted.count() + self.storage().list_deep(ASIDE_FOLDER).await?.len())
    }

    /// The files of the history that cannot be read.
    async fn damaged_history(&self) -> Result<Vec<String>> {
        let (history, mut damaged) = (self.version().history(self.storage()).await?, Vec::new());
        for file in history.files_between(None, None).await? {
            match history.visit(&file, &mut |_, _| Ok(())).await {
                Ok(true) => {}
                Err(error) if error.kind() != ErrorKind::Corrupt => return Err(error),
                _ => damaged.push(file),
            }
        }
        // An archiver may have merged one meanwhile.
        let listed =
            self.version().history(self.storage()).await?.files_between(None, None).await?;
        Ok(damaged.into_iter().filter(|file| listed.contains(file)).collect())
    }

    fn fault(&self, path: String, kind: Kind) -> Fault {
        Fault { file: self.storage().absolute(&path), path, kind }
    }

    fn suspects(&self, sizes: &BTreeMap<String, u64>) -> BTreeMap<String, Kind> {
        let mut suspects = BTreeMap::new();
        for (partition, _, slice) in self.view.slices() {
            for file in slice.files() {
                let kind = match sizes.get(&file.path) {
                    None => Some(Kind::Missing(file.instant)),
                    Some(&size) => {
                        (size < file.size).then_some(Kind::Truncated { size, committed: file.size })
                    }
                };
                suspects.extend(kind.map(|kind| (file.path.clone(), kind)));
                let marker = file_path(partition, PARTITION_FILE);
                if !sizes.contains_key(&marker) {
                    suspects.entry(marker).or_insert(Kind::UnmarkedPartition(file.instant));
                }
            }
        }
        // Hudi 0.x keeps the logs of a failed write, and adds others that undo them.
        let is_undone = |name: &DataFileName| {
            self.version().layout().names_logs_after_slices() && name.is_foreign_log()
        };
        let is_suspect =
            |it: DataFileName| !self.timeline.is_pending(it.instant) && !is_undone(&it);
        for path in sizes.keys().filter(|path| !self.view.lists(path)) {
            if DataFileName::parse(path).is_some_and(is_suspect) {
                let kind = if self.is_unlisted(path) { Kind::Stray } else { Kind::Unaccounted };
                suspects.insert(path.clone(), kind);
            }
        }
        suspects
    }

    /// Applies a fault's remedy. This never touches a committed row or a pending write.
    pub async fn repair(&self, fault: &Fault, plan_timeout: Duration) -> Result<()> {
        let (storage, path) = (self.storage(), &fault.path);
        match &fault.kind {
            Kind::Stray => {
                storage.publish(path, &format!("{ASIDE_FOLDER}/{path}")).await?;
                storage.delete(std::slice::from_ref(path)).await
            }
            Kind::UnmarkedPartition(commit) => {
                create_partition(storage, crate::partition_of(path), *commit).await
            }
            Kind::UnreadablePlan(plan) => self.remove_plan(plan, plan_timeout).await,
            _ => Ok(()),
        }
    }

    /// Removes a plan from the timeline. No row is lost, since its inputs stay live and its outputs
    /// were never committed.
    async fn remove_plan(&self, plan: &Instant, timeout: Duration) -> Result<()> {
        let storage = self.storage();
        let mut logs = self.view.slices().flat_map(|(_, _, slice)| &slice.logs);
        if let Some(log) = logs.find(|log| log.slice_time() == plan.time) {
            fail!(
                Corrupt,
                "{} is named after plan {}, so Hudi would not read it without that. Restore the plan \
                 from a backup",
                storage.absolute(&log.path),
                plan.time
            );
        }
        if !matches!(plan.action, Action::Clean | Action::Rollback) {
            if self.plan_owner(plan, timeout).await? != PlanOwner::Nobody {
                fail!(
                    Conflict,
                    "{} {} may still be running. Stop it, or wait for compaction.timeout.seconds",
                    plan.action.name(),
                    plan.time
                );
            }
            let written = crate::rollback::files_by_listing(storage, plan.time).await?;
            self.cleanup_after(plan.time, written).await?;
        }
        storage.delete(&[plan.path(State::Inflight)]).await?;
        storage.delete(&[plan.path(State::Requested)]).await
    }
}
