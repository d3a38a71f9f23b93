//! A sink in one process: a router, an intake with its assigner and write tasks, and a coordinator.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use weir_storage::{Error, Result, error};
use weir_timeline::{Positions, ServerClient};

use crate::coordinator::clients::Local;
use crate::coordinator::running::RunningCoordinator;
use crate::copy::Copies;
use crate::environment::Environment;
use crate::index::{Assigner, BootstrapProgress, IndexSetup};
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
/// An error about the input refuses only that batch. After any other error, every call fails with
/// that error, so [`Self::abort`] the sink and open it again. Dropping a sink has the same effect
/// as a crash: nothing committed is lost, and the next run cleans up.
#[derive(Debug)]
pub struct Sink {
    router: Router,
    intake: Intake,
    coordinator: RunningCoordinator,
    rows_since_checkpoint: usize,
}

impl Sink {
    pub(crate) async fn start(
        coordinator: RunningCoordinator,
        environment: &Environment,
        resources: Resources,
        progress: Option<BootstrapProgress>,
    ) -> Result<Self> {
        let (config, storage) = (coordinator.config().clone(), coordinator.storage().clone());
        let parts = async {
            let server = coordinator
                .address()
                .map(|address| ServerClient::new(address.clone(), storage.clone()))
                .transpose()?;
            let control =
                Arc::new(Local { coordination: coordinator.coordination.clone(), server });
            let failure = coordinator.failure().clone();
            let context = Context::new(config.clone(), storage, control, environment, failure);
            let runtime = resources.runtime.clone();
            let resources = Resources { has_busy_caller: config.assigners() > 0, ..resources };
            let tasks = Tasks::start(&context, 0..config.tasks, resources)?;
            let setup = IndexSetup::local(context.clone(), progress);
            let assigner = match config.table.has_state_index() {
                true => Some(Assigner::open(setup, runtime).await?),
                false => None,
            };
            Ok((Router::new(config.clone())?, Intake::new(context, assigner, Some(tasks))))
        };
        match parts.await {
            Ok((router, intake)) => {
                Ok(Self { router, intake, coordinator, rows_since_checkpoint: 0 })
            }
            Err(error) => Err(coordinator.abort_because(error).await),
        }
    }

    /// The table's columns, including those that the rows so far have added.
    pub fn schema(&self) -> SchemaRef {
        self.router.config().schema.arrow().clone()
    }

    /// The name of each of those columns, by its field id. A column keeps its id when it is renamed.
    pub fn column_ids(&self) -> BTreeMap<i32, String> {
        self.router.config().schema.column_ids()
    }

    /// The position of each source when the sink was opened, after any restored handles were
    /// committed.
    pub fn positions(&self) -> &Positions {
        &self.coordinator.positions
    }

    /// What has been committed so far.
    pub fn stats(&self) -> Stats {
        self.coordinator.stats()
    }

    /// Writes rows. Each is an upsert, or a delete if its [`DELETE_FLAG`](crate::DELETE_FLAG)
    /// column is true. No row is durable before a checkpoint.
    ///
    /// Columns are matched by name, and converted to the table's types if that changes no value. A
    /// missing column keeps its stored value, unless `write.missing.columns` is `null`. A new
    /// column or a wider number type is added to the table with the next checkpoint, unless
    /// `write.schema.evolution.enabled` is false. If a row cannot be stored, the whole batch is
    /// refused and the sink stays usable.
    ///
    /// It waits while memory is full, the rate limit is reached, or compaction is too far behind.
    /// Cancelling the call fails the sink.
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.write_rows(batch, None).await
    }

    /// Like [`Self::write`], for upserts that leave the columns in `partial` unchanged.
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
            let routed = self.router.route(batch, partial, &self.intake.context().masks)?;
            // The host may begin a checkpoint at any time, unless it has promised to settle first.
            let must_settle =
                !partial.is_some_and(PartialUpdate::is_per_row) && routed.has_partial_rows();
            self.intake.write(routed, false).await?;
            self.rows_since_checkpoint += batch.num_rows();
            if must_settle { self.intake.settle_moves().await } else { Ok(()) }
        };
        coordination.fence.explained(write).await
    }

    /// Upserts a copy of the current row of each key in `from`, in which the columns of the same row
    /// of `to` replace its own. Use it when a row changes its key, so that partial updates of the new
    /// key find their values.
    ///
    /// `from` needs the key fields, and the partition fields unless keys are global. `to` usually has
    /// the new key and an ordering value. A key that has no row is skipped, and the old rows stay.
    ///
    /// All rows are read as they are when the call begins, including uncommitted ones, and the copies
    /// are written in order. Each file group is read once, so give many keys to one call. If a copy
    /// cannot be stored, none is written and the sink stays usable. Cancelling the call fails the sink.
    pub async fn copy_rows(&mut self, from: &RecordBatch, to: &RecordBatch) -> Result<()> {
        let coordination = self.coordinator.coordination.clone();
        coordination.fence.explained(async { coordination.failure.check() }).await?;
        let (copies, mut refusal) = (Copies::new(self.router.config(), from, to)?, Ok(()));
        // The future is large, and is boxed to keep it off the caller's stack.
        let copy = Box::pin(async {
            match copies.read(&mut self.intake).await? {
                Ok(mut rows) => {
                    while let Some(batch) = rows.try_next().await? {
                        self.write_rows(&batch, Some(&PartialUpdate::none())).await?;
                    }
                }
                Err(error) => refusal = Err(error),
            }
            Ok(())
        });
        coordination.fence.explained(coordination.failure.unless_finished(copy)).await.and(refusal)
    }

    /// Call this before a checkpoint if rows were written with [`PartialUpdate::per_row`]. A checkpoint
    /// that finds rows still waiting fails the sink.
    ///
    /// A partial row that changes its partition needs the values of its old row. Such rows wait until
    /// this call, so that each file group is read once for many of them. Cancelling it fails the sink.
    pub async fn settle_moves(&mut self) -> Result<()> {
        self.coordinator.coordination.fence.explained(self.intake.settle_moves()).await
    }

    /// The keys that each account for a tenth of the rows or more, with their shares of the rows.
    pub fn hot_keys(&self) -> Vec<(String, f64)> {
        self.router.hot_keys()
    }

    /// Commits the rows written so far together with `positions`, which replace the stored ones
    /// of the same names. An empty value removes one. With no new rows and no new positions, nothing
    /// is written.
    ///
    /// Writing can continue at once. When the result is `Ok`, readers see the rows. After an error,
    /// the next run's [`Self::positions`] show whether the commit was made.
    pub fn checkpoint(&mut self, positions: Positions) -> Pending<()> {
        let prepared = self.end_checkpoint(positions, false);
        self.coordinator.commit(prepared)
    }

    /// Makes the rows written so far durable. Readers see neither them nor `positions` until the
    /// handle is committed.
    ///
    /// Writing can continue at once, and checkpoints become ready in order. At most 64 checkpoints
    /// with rows can wait for their commit. Commit a handle without waiting for the next one, since
    /// before a compaction, the next checkpoint waits for that commit.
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

    /// Completes when the sink fails. An idle sink can fail too, for example when a newer run
    /// fences it.
    pub fn failed(&self) -> impl Future<Output = Error> + Send + use<> {
        let failure = self.coordinator.failure().clone();
        let fence = self.coordinator.coordination.fence.clone();
        async move { fence.explain(failure.wait().await).await }
    }

    /// Waits for the checkpoints that have begun, and releases the table. Checkpoints that are
    /// prepared but not committed remain, so that a later run can restore them.
    ///
    /// It then makes one full pass of the table services, which may take long. [`Self::abort`]
    /// skips that pass. If the pass finds a damaged file, or the table's catalog or Iceberg metadata
    /// cannot be brought up to date, this returns an error, but the commits remain.
    ///
    /// Rows written since the last checkpoint are dropped, which is an error.
    pub async fn close(self) -> Result<Stats> {
        self.close_until(std::future::pending()).await
    }

    /// Like [`Self::close`], but stops the pass of the table services once `cut_short` completes.
    pub async fn close_until(mut self, cut_short: impl Future<Output = ()>) -> Result<Stats> {
        let settled = self.coordinator.settle().await.and(match self.rows_since_checkpoint {
            0 => Ok(()),
            rows => Err(error!(
                InvalidOptions,
                "the sink was closed with {rows} row(s) that no checkpoint holds, which are dropped"
            )),
        });
        if let Err(error) = settled {
            // If the index cannot be saved, the next run rebuilds it from the table.
            let _ = self.intake.close().await;
            return Err(self.coordinator.abort_because(error).await);
        }
        self.intake.stop_tasks().await;
        if let Err(error) = self.coordinator.release().await {
            let _ = self.intake.close().await;
            return Err(error);
        }
        // The services begin their pass first, so that they work while the index is being saved.
        let (stats, kept) = futures::join!(self.coordinator.finish(cut_short), self.intake.close());
        stats.and_then(|stats| kept.map(|()| stats))
    }

    /// Rolls back everything that is neither committed nor prepared, and releases the table. If
    /// this fails, the next run does the rollback.
    pub async fn abort(self) -> Result<Stats> {
        // If the index cannot be saved, the next run rebuilds it from the table.
        let _ = self.intake.close().await;
        self.coordinator.abort().await
    }

    fn end_checkpoint(&mut self, positions: Positions, is_restorable: bool) -> Pending<Handle> {
        self.rows_since_checkpoint = 0;
        self.coordinator.prepare(self.intake.barrier(), positions, is_restorable)
    }
}
