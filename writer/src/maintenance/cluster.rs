//! Clustering on demand.

use weir_compaction::When;
use weir_storage::{Result, Term, fail};
use weir_timeline::Action;

use super::reports::{ClusterDryRun, PlanReport};
use super::services::Maintenance;

impl Maintenance {
    /// Runs the pending clusterings of an append-only table, and then merges all its small files.
    ///
    /// A pending plan that fails holds up no other, and its error is returned at the end.
    pub async fn cluster(&mut self) -> Result<Vec<PlanReport>> {
        self.check_append_only()?;
        self.refresh().await?;
        let mut reports = Vec::new();
        for plan in self.services.pending(Action::Clustering) {
            reports.push(self.run_plan(&plan).await);
        }
        let mut files_left = self.services.preview_clustering().await?.0.files;
        // Merged files may be small still. Beside a busy writer, though, there would always be more.
        let start = self.services.newest_write();
        while (files_left > 0 || self.services.newest_write() == start)
            && let Some(plan) = self.services.plan_clustering(When::Now).await?
        {
            if self.services.meta_client().timeline().is_pending(plan.time) {
                files_left = files_left.saturating_sub(self.services.input_of(&plan).await?.files);
            }
            reports.push(Ok(self.run_plan(&plan).await?));
        }
        reports.into_iter().collect()
    }

    /// What [`Self::cluster`] would do.
    pub async fn cluster_dry_run(&mut self) -> Result<ClusterDryRun> {
        self.check_append_only()?;
        let pending = self.describe_plans(self.services.pending(Action::Clustering)).await?;
        let (to_plan, merged_files) = self.services.preview_clustering().await?;
        Ok(ClusterDryRun { pending, to_plan, merged_files })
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
