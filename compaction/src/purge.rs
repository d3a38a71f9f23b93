//! Deletes every file that the table's current state does not need, whatever its retention.

use weir_storage::Result;
use weir_timeline::{Action, CleanPolicy, InstantTime, Retention};

use crate::iceberg::Publisher;
use crate::strategy::cleaning;
use crate::sync::require_snapshot;
use crate::{Services, Size};

/// What a purge has deleted, and what it has had to leave.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PurgeReport {
    /// The old data files that were deleted.
    pub deleted: Size,
    /// The old data files that savepoints, pending plans or a running write still need.
    pub kept: Size,
    /// The commits that have a savepoint.
    pub savepoints: Vec<InstantTime>,
    /// The number of data files that no commit lists.
    pub stray_files: usize,
}

impl Services {
    /// Deletes the old data files, and the Iceberg snapshots and manifests that describe them.
    pub async fn purge(&mut self) -> Result<PurgeReport> {
        let mut deleted = self.clean().await?;
        let mut oldest_snapshot = None;
        if self.meta_client.sync_settings().has_iceberg() {
            let publication = Publisher::without_history().publish(&mut self.meta_client).await?;
            oldest_snapshot = publication.oldest;
            require_snapshot(Some(publication))?;
            // The manifests that the catalog's entry leads to are spared, so that entry moves on first.
            self.sync().await?;
            Publisher::sweep(&self.meta_client).await?;
        }
        let only_current = Retention {
            policy: Some(CleanPolicy::FileVersions),
            retain_file_versions: Some(1),
            ..Retention::default()
        };
        loop {
            let busy = self.busy().await?;
            let (files, _) = cleaning::outdated(&self.meta_client, only_current, &busy);
            // With this, Hudi refuses to read an earlier state, in which it would miss rows.
            let mut outdated = (files, self.meta_client.timeline().commits().next_back().copied());
            if oldest_snapshot.is_some() {
                outdated = cleaning::superseded_by(oldest_snapshot, outdated);
            }
            if outdated.0.is_empty() {
                break;
            }
            let content = cleaning::plan(&self.meta_client, &outdated.0, outdated.1)
                .to_plan(self.meta_client.storage());
            if let Some(plan) = self.request(Action::Clean, content, None).await? {
                deleted = deleted + self.run_clean(&plan).await?;
            }
        }
        let client = &self.meta_client;
        Ok(PurgeReport {
            deleted,
            kept: client.view().all_old_files().map(|old| &old.file).collect(),
            savepoints: client.timeline().savepoints().collect(),
            stray_files: client.stray_files().await?,
        })
    }
}
