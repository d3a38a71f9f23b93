//! Cleaning and archival on demand.

use weir_storage::Result;

use super::reports::{CleanDryRun, CleanReport, Event};
use super::services::Maintenance;

impl Maintenance {
    /// Deletes the files that the table's retention no longer keeps, and archives its old instants.
    pub async fn clean(&mut self) -> Result<CleanReport> {
        self.refresh().await?;
        let report = self.clean_and_archive().await?;
        self.sync_changes().await.map(|()| report)
    }

    pub(super) async fn clean_and_archive(&mut self) -> Result<CleanReport> {
        let report = CleanReport {
            deleted: self.services.clean().await?,
            archived_instants: self.services.archive().await?,
            retention: self.services.meta_client().retention().to_string(),
        };
        self.notify(Event::Cleaned(&report));
        Ok(report)
    }

    /// What [`Self::clean`] would do.
    pub async fn clean_dry_run(&mut self) -> Result<CleanDryRun> {
        let given = self.new_retention.unwrap_or_default();
        let stored = self.services.meta_client().retention();
        given.check(stored)?;
        let retention = given.or(stored);
        let files = self.services.clean_dry_run(retention).await?;
        let storage = self.services.meta_client().storage();
        Ok(CleanDryRun {
            paths: files.iter().map(|file| storage.absolute(&file.path)).collect(),
            deleted: files.iter().collect(),
            archived_instants: self.services.archival_dry_run(retention).len(),
            retention: retention.to_string(),
        })
    }
}
