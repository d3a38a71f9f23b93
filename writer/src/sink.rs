//! The sink of one process: a router, an assigner, write tasks and a coordinator, wired with channels.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use weir_storage::{Error, Result, error};
use weir_timeline::{Positions, ServerClient};

use crate::coordinator::clients::Local;
use crate::coordinator::running::Running;
use crate::environment::Environment;
use crate::index::{Assigner, Progress, Setting};
use crate::intake::Intake;
use crate::partial_update::PartialUpdate;
use crate::router::Router;
use crate::signals::ServiceSignals;
use crate::task::{Context, Resources, Tasks};
use crate::{Handle, Pending, Stats};

/// Writes rows to one Hudi table, each exactly once.
///
/// A host that keeps its source's position in the table calls [`Self::checkpoint`], and after a
/// restart resumes from [`Self::positions`]. One with checkpoints of its own calls
/// [`Self::prepare`], stores the handle with its state, and then calls [`Self::commit`]; after a
/// restart it gives the stored handle to [`SinkBuilder::restore`](crate::SinkBuilder::restore).
///
/// After any error but one about the input, every call fails with that error: [`Self::abort`] the
/// sink and open it again. Dropping a sink is as safe as a crash, and as untidy.
#[derive(Debug)]
pub struct Sink {
    router: Router,
    intake: Intake,
    coordinator: Running,
    rows_since_checkpoint: usize,
}

impl Sink {
    pub(crate) async fn start(
        coordinator: Running,
        environment: &Environment,
        resources: Resources,
        progress: Option<Progress>,
    ) -> Result<Self> {
        let (plan, storage) = (coordinator.plan().clone(), coordinator.storage().clone());
        let parts = async {
            let server = coordinator
                .address()
                .map(|address| ServerClient::new(address.clone(), storage.clone()))
                .transpose()?;
            let control =
                Arc::new(Local { coordination: coordinator.coordination.clone(), server });
            let failure = coordinator.failure().clone();
            let context = Context::new(plan.clone(), storage, control, environment, failure);
            let lent = resources.runtime.clone();
            let tasks = Tasks::start(&context, 0..plan.tasks, resources)?;
            let setting = Setting::local(context.clone(), progress);
            let assigner = match plan.table.has_state_index() {
                true => Some(Assigner::open(setting, lent).await?),
                false => None,
            };
            Ok((Router::new(plan.clone())?, Intake::new(context, assigner, Some(tasks))))
        };
        match parts.await {
            Ok((router, intake)) => {
                Ok(Self { router, intake, coordinator, rows_since_checkpoint: 0 })
            }
            Err(error) => Err(coordinator.give_up(error).await),
        }
    }

    /// The table's columns, with what the rows so far have added.
    pub fn schema(&self) -> SchemaRef {
        self.router.plan().schema.arrow().clone()
    }

    /// Where each source stood when the sink was opened, restored handles included.
    pub fn positions(&self) -> &Positions {
        &self.coordinator.positions
    }

    /// What has been committed so far.
    pub fn stats(&self) -> Stats {
        self.coordinator.stats()
    }

    /// Takes rows in. Each is an upsert, or a delete if its [`DELETE_FLAG`](crate::DELETE_FLAG)
    /// column is true. None is durable before a checkpoint.
    ///
    /// Columns are matched by name, and converted where no value changes. One that is missing keeps
    /// its stored value, unless `write.missing.columns` is `null`. A new column or a wider number is added to the table with the next checkpoint, unless
    /// `write.schema.evolution.enabled` is false. A batch with a row that cannot be stored is refused whole, and the sink goes on.
    ///
    /// Waits while memory is spent, the rate limit holds rows back, or compaction is too far behind.
    /// Cancelling it fails the sink.
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.write_rows(batch, None).await
    }

    /// As [`Self::write`], for upserts that leave the columns that `partial` names as they are stored.
    pub async fn write_partial(
        &mut self,
        batch: &RecordBatch,
        partial: &PartialUpdate,
    ) -> Result<()> {
        self.write_rows(batch, Some(partial)).await
    }

    async fn write_rows(
        &mut self,
        batch: &RecordBatch,
        partial: Option<&PartialUpdate>,
    ) -> Result<()> {
        let coordination = self.coordinator.coordination.clone();
        let write = async {
            coordination.failure.check()?;
            let routed = self.router.route(batch, partial, &self.intake.context().gaps)?;
            // The host may begin a checkpoint at any time, unless it has promised to settle first.
            let must_settle =
                !partial.is_some_and(PartialUpdate::is_per_row) && routed.has_partial_rows();
            self.intake.write(routed, false).await?;
            self.rows_since_checkpoint += batch.num_rows();
            if must_settle { self.intake.settle_moves().await } else { Ok(()) }
        };
        coordination.fence.explained(write).await
    }

    /// Call this before a checkpoint if rows were written with [`PartialUpdate::per_row`]. A checkpoint
    /// that finds rows still waiting fails the sink.
    ///
    /// A partial row that changes its partition needs the values of its old row. Such rows wait until
    /// this call, so that each file group is read once for many of them. Cancelling it fails the sink.
    pub async fn settle_moves(&mut self) -> Result<()> {
        self.intake.settle_moves().await
    }

    /// The keys that have each had a tenth of the rows or more, with their shares.
    pub fn hot_keys(&self) -> Vec<(String, f64)> {
        self.router.hot_keys()
    }

    /// Commits the rows written so far together with `positions`, which replace the stored ones
    /// of the same names. An empty value removes one. With no new rows and no new positions, nothing
    /// is written.
    ///
    /// Writing can go on at once. When the result is `Ok`, readers see the rows. After an error the
    /// next run's [`Self::positions`] tell whether the commit was made.
    pub fn checkpoint(&mut self, positions: Positions) -> Pending<()> {
        let prepared = self.end_checkpoint(positions, false);
        self.coordinator.commit(prepared)
    }

    /// Makes the rows written so far durable, and keeps them and `positions` out of sight until the
    /// handle is committed.
    ///
    /// Writing can go on at once, and checkpoints become ready in their order. At most 64 with
    /// rows can wait for their commit.
    pub fn prepare(&mut self, positions: Positions) -> Pending<Handle> {
        self.end_checkpoint(positions, true)
    }

    /// Commits a prepared checkpoint, and every earlier one. When the result is `Ok`, readers see
    /// the rows. Safe to repeat at any later time, also from another run.
    pub fn commit(&self, handle: &Handle) -> Pending<()> {
        self.coordinator.commit(std::future::ready(Ok(handle.clone())))
    }

    /// Ignores `write.rate.limit` from now on, so that a host that is stopping can quickly write the rows
    /// that it cannot read again.
    pub fn lift_rate_limit(&mut self) {
        self.intake.obeys_rate_limit = false;
    }

    /// Hands the wait for compaction to the host. [`Self::write`] then no longer waits for it, so the
    /// host awaits [`ServiceSignals::room`] before it reads more rows, and can commit meanwhile.
    pub fn take_signals(&mut self) -> ServiceSignals {
        self.intake.waits_for_compaction = false;
        ServiceSignals(self.coordinator.coordination.signals.clone())
    }

    /// Completes when the sink fails, such as by being fenced while it has nothing to write.
    pub fn failed(&self) -> impl Future<Output = Error> + Send + use<> {
        let failure = self.coordinator.failure().clone();
        let fence = self.coordinator.coordination.fence.clone();
        async move { fence.explain(failure.wait().await).await }
    }

    /// Waits for the checkpoints that have begun, and lets the table go. Those that are prepared
    /// and not committed stay, for a later run to restore.
    ///
    /// Then it makes one full pass of the table services, which may take long; [`Self::abort`]
    /// does not. If that meets a damaged file, the error says so, and the commits stay.
    ///
    /// Rows written since the last checkpoint are dropped, which is an error.
    pub async fn close(self) -> Result<Stats> {
        self.close_until(std::future::pending()).await
    }

    /// As [`Self::close`], but leaves the services' pass once `cut_short` completes.
    pub async fn close_until(self, cut_short: impl Future<Output = ()>) -> Result<Stats> {
        let settled = self.coordinator.settle().await.and(match self.rows_since_checkpoint {
            0 => Ok(()),
            rows => Err(error!(
                InvalidOptions,
                "the sink was closed with {rows} row(s) that no checkpoint holds, which are dropped"
            )),
        });
        let kept = self.intake.close().await;
        match settled {
            Ok(()) => {
                self.coordinator.close(cut_short).await.and_then(|stats| kept.map(|()| stats))
            }
            Err(error) => Err(self.coordinator.give_up(error).await),
        }
    }

    /// Rolls back all that is neither committed nor prepared, and lets the table go. After an
    /// error the next run does that.
    pub async fn abort(self) -> Result<Stats> {
        // If the index cannot be saved, the next run rebuilds it from the table.
        let _ = self.intake.close().await;
        self.coordinator.abort().await
    }

    fn end_checkpoint(&mut self, positions: Positions, is_kept: bool) -> Pending<Handle> {
        self.rows_since_checkpoint = 0;
        self.coordinator.prepare(self.intake.barrier(), positions, is_kept)
    }
}
