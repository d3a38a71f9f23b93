//! Clustering on demand.

use std::time::Duration;

use weir_compaction::{Outcome, When};
use weir_storage::{Result, Term, fail, log_warning};
use weir_timeline::Action;

use super::reports::{ClusterDryRun, PlanReport};
use super::services::Maintenance;

/// How often a plan that another process is running is polled.
const PLAN_POLL: Duration = Duration::from_millis(500);

impl Maintenance {
    /// Runs the pending clusterings of an append-only table, and then merges all its small files.
    ///
    /// If a pending plan fails, the others still run, and its error is returned at the end.
    pub async fn cluster(&mut self) -> Result<Vec<PlanReport>> {
        self.check_append_only()?;
        self.refresh().await?;
        let mut reports = Vec::new();
        for plan in self.services.pending(Action::Clustering) {
            reports.push(self.run_plan(&plan).await);
        }
        let mut files_left = self.services.clustering_dry_run().await?.0.files;
        // Merged files may still be small, so this repeats. Beside a busy writer, which keeps
        // adding small files, it stops once as many files are merged as there were at the start.
        let start = self.services.newest_write();
        while (files_left > 0 || self.services.newest_write() == start)
            && let Some(plan) = self.services.plan_clustering(When::Now).await?
        {
            if self.services.meta_client().timeline().is_pending(plan.time) {
                files_left = files_left.saturating_sub(self.services.input_of(&plan).await?.files);
            }
            reports.push(Ok(self.run_plan(&plan).await?));
        }
        let synced = self.sync_changes().await;
        reports.into_iter().collect::<Result<_>>().and_then(|reports| synced.map(|()| reports))
    }

    /// What [`Self::cluster`] would do.
    pub async fn cluster_dry_run(&mut self) -> Result<ClusterDryRun> {
        self.check_append_only()?;
        let pending = self.describe_plans(self.services.pending(Action::Clustering)).await?;
        let (to_plan, merged_files) = self.services.clustering_dry_run().await?;
        Ok(ClusterDryRun { pending, to_plan, merged_files })
    }

    /// Removes one row from an append-only table, by its `_hoodie_partition_path` and its
    /// `_hoodie_record_key`. It is safe to repeat.
    ///
    /// A clustering rewrites the row's file without it, so a follower is told nothing. Earlier
    /// snapshots have the row until they are cleaned.
    pub async fn remove_row(&mut self, partition: &str, record_key: &str) -> Result<()> {
        self.check_append_only()?;
        loop {
            self.refresh().await?;
            // A pending plan may be about to copy the row into another file.
            for plan in self.services.pending(Action::Clustering) {
                while self.services.run(&plan, true).await? == Outcome::RunsElsewhere {
                    tokio::time::sleep(PLAN_POLL).await;
                    self.refresh().await?;
                }
            }
            if !self.services.plan_removal(partition, record_key).await? {
                if let Err(error) = self.sync_changes().await {
                    log_warning![error.message()];
                }
                return Ok(());
            }
        }
    }

    fn check_append_only(&self) -> Result<()> {
        if self.services.table()?.is_some_and(|table| table.config.is_keyed()) {
            let table = &self.builder.location;
            fail!(
                InvalidOptions,
                [
                    "{table} has a key, and only an append-only table is clustered. ",
                    Term::ScheduleCompaction,
                    " merges logs"
                ]
            );
        }
        Ok(())
    }
}
