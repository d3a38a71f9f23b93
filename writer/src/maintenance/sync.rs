//! Syncs a table's catalog and its Iceberg metadata on demand.

use weir_compaction::{When, not_synced};
use weir_storage::{Result, Term};
use weir_table::Access;
use weir_timeline::{MetaClient, SyncSettings};

use super::builder::MaintenanceBuilder;
use super::compact::CompactRequest;
use super::reports::SyncReport;
use super::services::Maintenance;

impl MaintenanceBuilder {
    /// Stores the `hive_sync.*` and `iceberg.*` options, and brings the table's Iceberg metadata and its
    /// catalog entries up to date. It is safe beside a job, and safe to repeat.
    pub async fn sync(&self) -> Result<SyncReport> {
        let Some(mut table) = self.open_to_sync().await? else { return Ok(SyncReport::default()) };
        table.refresh().await?;
        let changes = table.services.sync().await?;
        Ok(SyncReport::new(table.services.meta_client().sync_settings(), changes))
    }

    /// What [`Self::sync`] would do. It reads the catalog, and changes nothing.
    pub async fn sync_dry_run(&self) -> Result<SyncReport> {
        let Some(mut table) = self.open_to_sync().await? else { return Ok(SyncReport::default()) };
        let changes = table.services.sync_dry_run(&table.new_sync).await?;
        Ok(SyncReport::new(
            &table.new_sync.over(table.services.meta_client().sync_settings())?,
            changes,
        ))
    }

    /// Does for other engines what a sink with these options would do as it closes: it runs a compaction
    /// that is due, and syncs. It is for a scheduled job that finds nothing to write.
    pub async fn catch_up(&self) -> Result<()> {
        let (options, _) = self.settings(Access::Write)?;
        if options.has_services && options.plans_compaction && options.runs_compaction {
            let mut table = self.open().await?;
            if table.services.compaction_dry_run(When::Due).await?.files > 0 {
                let request = CompactRequest::default().schedule(true).only_if_due(true);
                return table.compact(&request).await.map(drop);
            }
        }
        self.sync().await.map(drop)
    }

    /// Returns `None` without reading the timeline if the table has never had anything to sync.
    async fn open_to_sync(&self) -> Result<Option<Maintenance>> {
        let stored = MetaClient::load_sync_settings(&self.context()?.storage).await?;
        if self.sync_settings()?.over(&stored)? == SyncSettings::default() {
            return Ok(None);
        }
        self.open().await.map(Some)
    }
}

impl Maintenance {
    /// Syncs after a service has changed the table.
    pub(super) async fn sync_changes(&mut self) -> Result<()> {
        self.services
            .sync()
            .await
            .map(drop)
            .map_err(|error| not_synced("the table is maintained", &error, Term::Sync))
    }
}

impl SyncReport {
    fn new(settings: &SyncSettings, changes: Vec<String>) -> Self {
        Self {
            has_catalog: settings.catalog().is_some(),
            has_iceberg: settings.has_iceberg(),
            changes,
        }
    }
}
