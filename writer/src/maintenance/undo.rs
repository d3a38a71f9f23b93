//! Savepoints, restores and purges.

use weir_compaction::{PurgeReport, not_synced};
use weir_storage::{Result, Term};
use weir_timeline::{Committer, InstantTime, Undone};

use super::builder::MaintenanceBuilder;
use super::compact::CompactRequest;
use super::reports::RestoreReport;
use super::services::Maintenance;

impl Maintenance {
    /// Keeps the state of a commit from the cleaner, by default the current one, and returns that commit. It
    /// is safe beside a job. The commits from there on are not archived until the savepoint is deleted.
    pub async fn savepoint(&mut self, commit: Option<InstantTime>) -> Result<InstantTime> {
        self.refresh().await?;
        let commit = self.commit_or_current(commit).await?;
        self.services.meta_client_mut().create_savepoint(commit, "").await.map(|_| commit)
    }

    /// Returns the commit that [`Self::savepoint`] would keep, or fails as that would.
    pub async fn savepoint_dry_run(&mut self, commit: Option<InstantTime>) -> Result<InstantTime> {
        self.services.meta_client_mut().catch_up().await?;
        let commit = self.commit_or_current(commit).await?;
        self.services.meta_client().state_to_save(commit).await.map(|_| commit)
    }

    async fn commit_or_current(&self, commit: Option<InstantTime>) -> Result<InstantTime> {
        match commit {
            Some(commit) => Ok(commit),
            None => self.services.meta_client().current_commit().await,
        }
    }

    /// The commits that had a savepoint when the table was last read, oldest first.
    pub fn savepoints(&self) -> Vec<InstantTime> {
        self.services.meta_client().timeline().savepoints().collect()
    }

    /// Deletes the savepoint of a commit. Returns false if it has none.
    pub async fn delete_savepoint(&mut self, commit: InstantTime) -> Result<bool> {
        self.refresh().await?;
        self.services.meta_client_mut().delete_savepoint(commit).await
    }

    /// Deletes all files that the table's current state does not need, so that removed rows are in none. Earlier
    /// states can no longer be read, and a query that is running may fail or miss rows. The table's retention stays.
    pub async fn purge(&mut self) -> Result<PurgeReport> {
        self.refresh().await?;
        // An Iceberg snapshot of a MOR table has the base files of its last compaction, which may be old ones.
        if self.services.meta_client().sync_settings().has_iceberg() {
            self.compact(&CompactRequest::default().schedule(true)).await?;
        }
        self.services.purge().await
    }
}

impl MaintenanceBuilder {
    /// Returns the table to the state of a commit: its rows, columns, kept deletes and source positions. All later
    /// commits are deleted for good. The commit needs a savepoint only if retention would not have kept its files.
    /// A MOR table that has a catalog or Iceberg metadata is then compacted.
    ///
    /// It owns the table as [`Self::alter`] does. After a crash or an error, nothing can write to the table until
    /// this is called again with the same commit.
    pub async fn restore(&self, commit: InstantTime) -> Result<RestoreReport> {
        // A commit that does not suit is refused before anything waits or is fenced.
        self.restore_dry_run(commit).await?;
        let mut committer = Box::pin(Committer::take_idle(self.owner()?)).await?;
        let fence = committer.fence();
        let outcome = fence.explained(Box::pin(committer.restore(commit))).await;
        let released = fence.explained(committer.release()).await;
        let (instant, undone) = outcome?;
        released?;
        let synced = Box::pin(self.sync_restored()).await;
        let sync_error =
            synced.err().map(|error| not_synced("the table is restored", &error, Term::Restore));
        Ok(RestoreReport { instant, sync_error, ..RestoreReport::of(undone) })
    }

    /// Trino and Iceberg's readers see no logs, so without a compaction they would show an older state than the
    /// restored one.
    async fn sync_restored(&self) -> Result<()> {
        let synced = self.sync().await.map(drop);
        let mut table = Maintenance { cleans: false, ..self.open().await? };
        if table.has_logs() && table.services.meta_client().sync_settings().is_published() {
            return table.compact(&CompactRequest::default().schedule(true)).await.map(drop);
        }
        synced
    }

    /// What [`Self::restore`] would undo. It works beside a job.
    pub async fn restore_dry_run(&self, commit: InstantTime) -> Result<RestoreReport> {
        self.open().await?.services.meta_client().check_restore(commit).await.map(RestoreReport::of)
    }
}

impl RestoreReport {
    fn of(Undone { writes, positions, restored, .. }: Undone) -> Self {
        Self {
            instant: None,
            undone_writes: writes,
            undone_positions: positions,
            restored_positions: restored,
            sync_error: None,
        }
    }
}
