//! Moving the oldest instants from the active timeline into the history.
//!
//! The steps are: delete the leftovers of aborted writes, store the snapshot, add to the history,
//! delete the requested and inflight files, and delete the completed files oldest first. Each step
//! is idempotent.

use weir_storage::Result;

use crate::layout::ArchivedInstant;
use crate::rollback::Rollback;
use crate::{
    Action, FileSystemView, Instant, InstantTime, MetaClient, Retention, State, attempt, markers,
};

/// The most bytes of metadata that go into one new history file.
const BATCH_BYTES: usize = 8 << 20;

/// Log files keep at most this many extra commits on the timeline, in case they are never cleaned.
const HELD_BY_LOGS_MAX: usize = 5000;

/// What keeps instants on the active timeline that would otherwise be archived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchivalBlocker {
    /// An instant that is not completed.
    Pending(Instant),
    /// The first savepoint.
    Savepoint(InstantTime),
    /// A replace commit whose replaced files are not cleaned yet. If it were archived, readers
    /// would see their rows again as duplicates.
    Uncleaned(InstantTime),
    /// A commit that still has a log file in storage. Readers need the completion time of each log
    /// that they list, even an obsolete one, and Trino cannot read that from the history.
    Log(InstantTime),
}

impl MetaClient {
    /// Returns the instants that are due for archival under `retention`, and what blocks any
    /// others. Log files block archival only if the table `is_compacted`, since they would
    /// otherwise block it forever.
    pub fn archivable(
        &self,
        retention: Retention,
        is_compacted: bool,
    ) -> (Vec<Instant>, Option<ArchivalBlocker>) {
        let (min, max) = retention.active_commits();
        let commits: Vec<_> = self.timeline.commits().map(|commit| commit.time).collect();
        if commits.len() <= max {
            return (Vec::new(), None);
        }
        let replaced = self.view.all_old_files();
        let replaced = replaced.filter(|old| old.is_replaced).map(|old| old.by).min();
        let waits_for_logs = is_compacted && commits.len() <= max + HELD_BY_LOGS_MAX;
        let holds = [
            waits_for_logs
                .then(|| self.oldest_active_log())
                .flatten()
                .map(|it| (it, ArchivalBlocker::Log(it))),
            self.timeline.pending().next().map(|it| (it.time, ArchivalBlocker::Pending(*it))),
            self.timeline.savepoints().next().map(|time| (time, ArchivalBlocker::Savepoint(time))),
            replaced.map(|time| (time, ArchivalBlocker::Uncleaned(time))),
        ];
        let due = commits[commits.len() - min];
        let hold = holds.into_iter().flatten().filter(|it| it.0 < due).min_by_key(|it| it.0);
        // Readers treat anything older than the first active commit as committed, so one commit at
        // or before the blocker must stay.
        let first_kept = match hold {
            Some((time, _)) => commits.iter().rfind(|commit| **commit <= time).copied(),
            None => Some(due),
        };
        let instants = self.timeline.instants().filter(|it| Some(it.time) < first_kept);
        (instants.copied().collect(), hold.map(|(_, hold)| hold))
    }

    /// The first commit on the active timeline that has a log file in storage, whether live or
    /// obsolete.
    fn oldest_active_log(&self) -> Option<InstantTime> {
        let live = self.view.slices().flat_map(|(_, _, slice)| &slice.logs);
        let old = self.view.all_old_files().map(|old| &old.file);
        let logs = live.chain(old.filter(|file| file.is_log()));
        logs.map(|log| log.instant).filter(|time| self.timeline.get(*time).is_some()).min()
    }

    /// Archives what is due, and finishes an interrupted archival. Returns the number of newly
    /// archived instants.
    pub async fn archive(&mut self, is_compacted: bool) -> Result<usize> {
        let (due, _) = self.archivable(self.retention(), is_compacted);
        if let Some(last) = due.last() {
            self.sweep_before_archival(last.time).await?;
            FileSystemView::store_snapshot(self.storage(), self.version(), last.time).await?;
        }
        let through = due.last().map(|last| last.time).or(self.view.archived_through());
        let files: Vec<_> =
            self.timeline.all_files().filter(|it| Some(it.0.time) <= through).collect();
        if files.is_empty() {
            return Ok(0);
        }
        let (completed, pending): (Vec<_>, Vec<_>) =
            files.iter().copied().partition(|(instant, _)| instant.completed().is_some());
        self.add_to_history(&completed, &pending).await?;
        let storage = self.storage();
        storage.delete(&pending.iter().map(|(_, path)| path.clone()).collect::<Vec<_>>()).await?;
        for (_, path) in completed {
            storage.delete(std::slice::from_ref(path)).await?;
        }
        let companions = self.timeline.companions.iter().filter(|(time, _)| Some(*time) <= through);
        storage.delete(&companions.map(|(_, path)| path.clone()).collect::<Vec<_>>()).await?;
        self.refresh().await.map(|()| due.len())
    }

    async fn add_to_history(
        &self,
        completed: &[&(Instant, String)],
        pending: &[&(Instant, String)],
    ) -> Result<()> {
        use Action::{Clean, Clustering, Compaction, LogCompaction, ReplaceCommit};
        let storage = self.storage();
        let plans = pending.iter().filter(|(instant, _)| {
            instant.state == State::Requested
                && matches!(
                    instant.action,
                    Clean | Compaction | LogCompaction | Clustering | ReplaceCommit
                )
        });
        let plans: std::collections::HashMap<_, _> =
            plans.map(|(instant, path)| (instant.time, path)).collect();
        let mut seen = Vec::new();
        loop {
            let history = self.version().history(storage).await?;
            let (mut rows, mut bytes, newest) = (Vec::new(), 0, history.newest().await?);
            // Another archiver can win one round without adding these instants, but not two.
            if seen.ends_with(&[newest, newest]) {
                let folder = storage.absolute(".hoodie");
                weir_storage::fail!(Unavailable, "the history in {folder} does not grow");
            }
            seen.push(newest);
            for (instant, path) in completed.iter().filter(|it| Some(it.0.time) > newest) {
                let plan = match plans.get(&instant.time) {
                    Some(plan) => storage.get(plan).await?,
                    None => None,
                };
                // If the file is gone, another archiver has taken it and will finish the work.
                let Some(metadata) = storage.get(path).await? else {
                    weir_storage::fail!(
                        Unavailable,
                        "{} was archived meanwhile",
                        storage.absolute(path)
                    );
                };
                bytes += metadata.len() + plan.as_ref().map_or(0, |plan| plan.len());
                rows.push(ArchivedInstant { instant: *instant, metadata, plan });
                if bytes >= BATCH_BYTES {
                    break;
                }
            }
            if rows.is_empty() {
                return history.publish().await;
            }
            history.append(rows).await?;
        }
    }

    /// Deletes files that were uploaded after their write was rolled back. Readers would treat them
    /// as committed once archival has passed their instant.
    async fn sweep_before_archival(&self, through: InstantTime) -> Result<()> {
        let storage = self.storage();
        let first_kept = self.timeline.commits().map(|it| it.time).find(|time| *time > through);
        let is_passed = |time: InstantTime| Some(time) < first_kept;
        for instant in self.timeline.instants().filter(|it| it.action == Action::Rollback) {
            if let Some(rollback) = Rollback::load(storage, instant).await?
                && rollback.target_write().is_some_and(|write| is_passed(write.time))
            {
                self.delete_unlisted(rollback.paths().map(|(_, path)| path).collect()).await?;
            }
        }
        let mut left = markers::instants(storage).await?;
        left.extend(attempt::instants(storage).await?);
        for time in left.into_iter().filter(|time| is_passed(*time)) {
            self.cleanup_after(time, Vec::new()).await?;
        }
        Ok(())
    }
}
