//! An open table, and the steps that its services share.

use tokio::time::Instant as Moment;
use weir_compaction::Services;
use weir_storage::{ErrorKind, Result};
use weir_table::Access;
use weir_timeline::{Instant, InstantTime, Retention, SyncSettings};

use super::builder::MaintenanceBuilder;
use super::reports::{Event, PendingPlan, PlanReport};
use crate::signals::ServiceSignals;

/// Compacts, clusters and cleans one table, with the code that a [`Sink`](crate::Sink) runs in the
/// background.
///
/// Each of them ends by syncing the table's catalog and Iceberg metadata, if it has any.
///
/// Any call can be cancelled, and the next goes on from there. Dry runs write nothing, and show the
/// table as it was last read.
#[derive(Debug)]
pub struct Maintenance {
    pub(super) builder: MaintenanceBuilder,
    pub(super) services: Services,
    /// The retention that the options set, until it is stored in the table.
    pub(super) new_retention: Option<Retention>,
    /// The sync settings that the options set, until they are stored in the table.
    pub(super) new_sync: SyncSettings,
    pub(super) cleans: bool,
}

impl MaintenanceBuilder {
    /// Reads the table, and writes nothing. Refuses one that weir does not maintain.
    pub async fn open(&self) -> Result<Maintenance> {
        let (options, settings) = self.settings(Access::Write)?;
        Ok(Maintenance {
            builder: self.clone(),
            services: Services::open(self.context()?, settings).await?,
            new_retention: Some(options.retention()),
            new_sync: options.sync(),
            cleans: options.cleans,
        })
    }
}

impl Maintenance {
    /// Names the table at a local path, or an `s3://`, `s3a://`, `gs://`, `az://` or `abfss://` URL.
    pub fn builder(location: impl Into<String>) -> MaintenanceBuilder {
        MaintenanceBuilder::new(location.into())
    }

    /// Reads the table again. The first call also stores the retention and the sync settings that the options set.
    ///
    /// Every operation that writes calls this first.
    pub async fn refresh(&mut self) -> Result<()> {
        self.services.refresh().await?;
        // Settings that the catalog or the folder refuses must not replace ones that work.
        let stored = self.services.meta_client().sync_settings().clone();
        if self.new_sync.over(&stored)? != stored
            && let Err(error) = Box::pin(self.services.sync_dry_run(&self.new_sync)).await
            && matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Unsupported)
        {
            return Err(error);
        }
        if let Some(retention) = self.new_retention {
            self.services.retain(retention).await?;
            self.new_retention = None;
        }
        self.services.set_sync_settings(&self.new_sync).await?;
        self.new_sync = SyncSettings::default();
        Ok(())
    }

    /// Whether the active timeline had this instant when it was last read.
    pub fn has_instant(&self, instant: InstantTime) -> bool {
        self.services.meta_client().timeline().get(instant).is_some()
    }

    /// Reports the progress of the running plan.
    pub fn signals(&self) -> ServiceSignals {
        ServiceSignals(self.services.signals())
    }

    /// After a cancelled call, lets another process run its plan without waiting for the lease to end.
    pub async fn give_up(&mut self) {
        self.services.give_up().await;
    }

    pub(super) fn notify(&self, event: Event<'_>) {
        (self.builder.notify)(event);
    }

    pub(super) async fn run_plan(&mut self, plan: &Instant) -> Result<PlanReport> {
        let (action, instant, started) = (plan.action.name(), plan.time, Moment::now());
        self.notify(Event::PlanStarted { action, instant });
        let outcome = self.services.run(plan, true).await?;
        let report = PlanReport { action, instant, outcome, elapsed: started.elapsed() };
        self.notify(Event::PlanEnded(&report));
        Ok(report)
    }

    pub(super) async fn describe_plans(&mut self, plans: Vec<Instant>) -> Result<Vec<PendingPlan>> {
        let mut pending = Vec::new();
        for plan in plans {
            let input = self.services.input_of(&plan).await?;
            pending.push(PendingPlan { instant: plan.time, input });
        }
        Ok(pending)
    }
}
