//! Takes a table over, rolls back failed writes, and releases the table.

use std::collections::BTreeSet;

use weir_storage::{Result, fail, new_uuid};

use super::{Claim, Committer, CommitterSettings, PreparedCommit};
use crate::data_file::{PARTITION_FILE, file_path, partition_of};
use crate::decisions::{Decision, DecisionLog, table_replaced};
use crate::rollback::{self, Rollback};
use crate::{
    ALTERATION_TOKEN, Action, DataFileName, FileSystemView, Instant, InstantTime, MarkerStore,
    MetaClient, Properties, TableContext, Timeline, heartbeat, markers, reservation,
};

/// How many missing files an error names.
const FILES_NAMED: usize = 5;

impl Committer {
    /// Becomes the table's owner, which fences the previous one. Nothing is rolled back.
    ///
    /// `properties` and `view` are as last read from the table. For a table that does not exist
    /// yet, `view` is `None`.
    pub async fn take_over(
        Claim { settings, owner, predecessor, is_predecessor_gone, table, .. }: Claim,
        properties: Properties,
        view: Option<FileSystemView>,
    ) -> Result<Self> {
        let CommitterSettings { context, take_over, .. } = settings;
        let TableContext { storage, clock, ids } = context.clone();
        let last_alteration = view.as_ref().and_then(FileSystemView::last_alteration);
        let meta_client = MetaClient::resume(context, properties, view).await?;
        if table.is_some() && meta_client.log_state().table != table {
            return Err(table_replaced(&storage));
        }
        let mut committer = Self {
            meta_client,
            owner: owner.clone(),
            entry: Default::default(),
            opened: Vec::new(),
        };
        reservation::clear_for(&storage, &*clock, &owner.job, take_over).await?;
        let replaced = loop {
            let log_state = committer.log_state().clone();
            // A run that was slow to start must not abort what a newer one has prepared.
            let is_newer = |other: &&_| predecessor.as_ref() != Some(*other) && **other != owner;
            if log_state
                .owner
                .as_ref()
                .filter(is_newer)
                .is_some_and(|it| it.started >= owner.started)
            {
                return Err(committer.fenced(&log_state));
            }
            let is_vacant = is_predecessor_gone && log_state.owner == predecessor;
            if !take_over && !is_vacant {
                heartbeat::check_vacant(&storage, &*clock, &log_state, &owner.job).await?;
            }
            if committer.meta_client.unfinished_instant().is_some() {
                committer.reload().await?;
            }
            committer.entry = new_uuid(&*ids);
            let decision = Decision::TakeOver { owner: owner.clone() };
            if committer.meta_client.append(committer.entry, decision).await? {
                break log_state.owner.filter(|other| !log_state.is_released && *other != owner);
            }
        };
        heartbeat::renew_owner(&storage, &*clock, &owner).await?;
        if let Some(previous) = replaced {
            tracing::warn!(
                "an earlier run of the job `{}` has not closed. If it is alive, it is now fenced. \
                 Jobs that must not replace each other need their own write.client.id",
                previous.job
            );
            heartbeat::delete_owner(&storage, &previous).await?;
        }
        committer.reload().await?;
        if committer.view().last_alteration() != last_alteration {
            committer.release().await?;
            fail!(Conflict, "{} was altered while this run started. Run again", storage.location());
        }
        Ok(committer)
    }

    /// Refreshes, and detects whether the previous owner has created the table in the meantime.
    async fn reload(&mut self) -> Result<()> {
        let meta_client = &mut self.meta_client;
        meta_client.is_created =
            meta_client.is_created || Properties::load(meta_client.storage()).await?.is_some();
        meta_client.settle().await
    }

    /// Fails unless all files of a restored commit exist and have the right size.
    pub async fn check_files(&self, commit: &PreparedCommit) -> Result<()> {
        let missing = self.missing_files(commit).await?;
        if !missing.is_empty() {
            fail!(
                Corrupt,
                "instant {} cannot be committed{missing}. Write its rows again from the source",
                commit.instant
            );
        }
        Ok(())
    }

    /// The part of an error message that lists the missing files. It is empty if none is missing.
    pub(super) async fn missing_files(&self, commit: &PreparedCommit) -> Result<String> {
        let mut missing = Vec::new();
        for file in commit.metadata.files() {
            if missing.len() == FILES_NAMED {
                missing.push("...");
                break;
            }
            if self.storage().size(&file.path).await? != Some(file.file_size_in_bytes) {
                missing.push(&file.path);
            }
        }
        Ok(if missing.is_empty() {
            String::new()
        } else {
            format!("; missing or truncated: {}", missing.join(", "))
        })
    }

    /// Aborts and rolls back every pending write, except those of a live Java writer.
    pub async fn abort_pending(&mut self) -> Result<()> {
        let open: Vec<_> = self.log_state().open.iter().map(|open| open.time).collect();
        self.abort(open.clone()).await?;
        self.storage().delete_unfinished();
        self.refresh().await?;
        // Hudi 0.x rolls a write back without deleting its logs.
        for time in open {
            if self.meta_client.timeline.get(time).is_none() && !self.is_committed(time).await? {
                self.storage()
                    .delete(&rollback::files_by_listing(self.storage(), time).await?)
                    .await?;
            }
        }
        for rollback in self.meta_client.pending_rollbacks().await? {
            if let Some(failed) = rollback.target_write()
                && !self.is_committed(failed.time).await?
            {
                self.delete_foreign_logs(&failed).await?;
                let completed = self.meta_client.next_time().await;
                rollback.run(self.storage(), &failed, completed).await?;
                self.refresh().await?;
            }
        }
        let silent = self.without_heartbeat(self.pending_writes(|_| true)).await?;
        let marked = markers::instants(self.storage()).await?;
        // A successor's instants would look like failed writes. So list the timeline first, and
        // then check that there is no successor.
        self.refresh().await?;
        self.check_not_fenced().await?;
        let aborted = self.log_state().aborted.clone();
        let failed = self.pending_writes(|time| aborted.contains(&time) || silent.contains(&time));
        self.roll_back(failed).await?;
        for time in marked {
            if self.view().commits().contains_key(&time) {
                markers::delete(self.storage(), time).await?;
                heartbeat::delete_instant(self.storage(), time).await?;
            } else if aborted.contains(&time) || self.is_of_earlier_table(time) {
                rollback::sweep(self.storage(), time).await?;
            }
        }
        Ok(())
    }

    /// Whether an instant is older than the table, which means that its markers were left by an
    /// earlier table at this path. Hudi's readers would treat the marked files as committed.
    fn is_of_earlier_table(&self, time: InstantTime) -> bool {
        // If the first commit is older than weir's first write, another engine began the table, and
        // its true start is unknown.
        let first = self
            .log_state()
            .earliest_time
            .filter(|earliest| self.view().first_commit().is_none_or(|first| first >= *earliest));
        first.is_some_and(|first| time < first) && self.meta_client.timeline.get(time).is_none()
    }

    /// Rolls back any aborted instant that a paused writer put on the timeline after the abort.
    pub(super) async fn undo_late_instants(&mut self) -> Result<()> {
        let late = self.pending_writes(|time| self.log_state().aborted.contains(&time));
        self.roll_back(late).await
    }

    /// Rolls back Java writes whose heartbeat has expired since this run began. They would block
    /// archival.
    pub(super) async fn undo_abandoned_writes(&mut self) -> Result<()> {
        let recent = self.meta_client.time_before(heartbeat::HEARTBEAT_LIFETIME);
        let foreign = self.pending_writes(|time| {
            time < recent
                && !self.log_state().is_open(time)
                && !self.log_state().aborted.contains(&time)
                && !self.view().commits().contains_key(&time)
        });
        let silent = self.without_heartbeat(foreign).await?;
        if !silent.is_empty() {
            self.refresh().await?;
        }
        self.roll_back(self.pending_writes(|time| silent.contains(&time))).await
    }

    /// The times of those `writes` that have no live heartbeat. A write also loses its heartbeat when it
    /// completes, so it has failed only if a later refresh still shows it as pending.
    async fn without_heartbeat(&self, writes: Vec<Instant>) -> Result<Vec<InstantTime>> {
        if writes.is_empty() {
            return Ok(Vec::new());
        }
        let alive =
            heartbeat::live_instants(self.storage(), &*self.meta_client.context.clock).await?;
        Ok(writes.iter().map(|write| write.time).filter(|time| !alive.contains(time)).collect())
    }

    fn pending_writes(&self, is_wanted: impl Fn(InstantTime) -> bool) -> Vec<Instant> {
        let writes =
            self.meta_client.timeline.pending().filter(|instant| instant.action.is_commit());
        writes.filter(|instant| is_wanted(instant.time)).copied().collect()
    }

    async fn abort(&mut self, instants: Vec<InstantTime>) -> Result<()> {
        if instants.is_empty() { Ok(()) } else { self.decide(Decision::Abort { instants }).await }
    }

    async fn roll_back(&mut self, failed: Vec<Instant>) -> Result<()> {
        for failed in failed.iter().rev() {
            // The rollback's instant time goes through the decision log, so that no successor
            // reuses it for a write.
            let mut time = self.meta_client.next_time().await;
            while !self.try_decide(Decision::RollBack { instant: time }).await? {
                time = self.meta_client.next_time().await;
            }
            self.unmark_folders_of(failed).await?;
            self.delete_foreign_logs(failed).await?;
            let rollback = Rollback::plan(self.storage(), time, failed).await?;
            let completed = self.meta_client.next_time().await;
            rollback.run(self.storage(), failed, completed).await?;
            tracing::info!("rolled back the unfinished write {}", failed.time);
        }
        Ok(())
    }

    async fn delete_foreign_logs(&self, failed: &Instant) -> Result<()> {
        if failed.action != Action::DeltaCommit || self.log_state().aborted.contains(&failed.time) {
            return Ok(());
        }
        let logs = self.view().slices().flat_map(|(_, _, slice)| &slice.logs);
        let live = logs.map(|log| (&*log.path, log.size)).collect();
        failed.version.layout().delete_foreign_logs(self.storage(), &live, failed.time).await
    }

    /// Deletes the partition files that a failed alteration has created. Spark would go on parsing
    /// the names of their folders, which may not fit the table's columns.
    async fn unmark_folders_of(&self, failed: &Instant) -> Result<()> {
        if failed.action != Action::ReplaceCommit || !self.log_state().open.is_empty() {
            return Ok(());
        }
        let marked = markers::marked_files(self.storage(), failed.time).await?;
        let is_altered = |path: &&String| {
            DataFileName::parse(path).is_some_and(|name| name.write_token == ALTERATION_TOKEN)
        };
        let folders: BTreeSet<_> =
            marked.iter().filter(is_altered).map(|it| partition_of(it)).collect();
        let unused = folders.into_iter().filter(|folder| !self.view().has_partition(folder));
        let files: Vec<_> = unused.map(|folder| file_path(folder, PARTITION_FILE)).collect();
        self.storage().delete(&files).await
    }

    /// Rolls back the instants that no host has a handle to, and releases the table.
    pub async fn release(&mut self) -> Result<()> {
        let open = self.log_state().open.iter();
        let unprepared: Vec<_> =
            open.filter(|open| !open.is_prepared).map(|open| open.time).collect();
        if !unprepared.is_empty() {
            self.abort(unprepared).await?;
            // Only the timeline is reloaded. `refresh` would fail if the run is stopping because of
            // unsupported properties.
            self.meta_client.timeline =
                Timeline::load(self.storage(), self.meta_client.version()).await?;
            self.undo_late_instants().await?;
        }
        self.decide(Decision::Release).await?;
        heartbeat::delete_owner(self.storage(), &self.owner).await
    }

    /// After this writer was fenced, deletes the files that it went on writing to aborted instants,
    /// or into a table that replaced its own. Hudi's readers could treat such files as committed.
    pub async fn sweep_after_fencing(&self, markers: &MarkerStore) -> Result<()> {
        let log = DecisionLog::load(self.storage()).await?;
        let is_other_table = log.log_state().table != self.log_state().table;
        for time in
            self.opened.iter().filter(|it| is_other_table || log.log_state().aborted.contains(it))
        {
            // The rollback has deleted the stored markers, so use the ones in memory.
            self.storage().delete(&markers.files_of(*time)).await?;
            rollback::sweep(self.storage(), *time).await?;
        }
        heartbeat::delete_owner(self.storage(), &self.owner).await
    }
}
