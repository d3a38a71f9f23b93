//! The sink of one process: a router, an assigner, write tasks and a coordinator, wired with channels.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, SchemaRef};
use futures::{FutureExt, TryStreamExt};
use weir_storage::{Clock, Error, Ids, Result, error};
use weir_timeline::{Positions, ServerClient};

use crate::coordinator::running::Running;
use crate::gaps::Gaps;
use crate::index::{Assigner, Progress, Setting};
use crate::partial_update::{ColumnMask, PartialUpdate};
use crate::router::{Routed, Router};
use crate::signals::ServiceSignals;
use crate::task::{Context, Resources, Tasks};
use crate::{Handle, Pending, SinkBuilder, Stats, control, rate};

/// Writes rows to one Hudi table, each exactly once.
///
/// A host that keeps its source's position in the table calls [`Self::checkpoint`], and after a
/// restart resumes from [`Self::positions`]. One with checkpoints of its own calls
/// [`Self::prepare`], stores the handle with its state, and then calls [`Self::commit`]; after a
/// restart it gives the stored handle to [`SinkBuilder::restore`].
///
/// After any error but one about the input, every call fails with that error: [`Self::abort`] the
/// sink and open it again. Dropping a sink is as safe as a crash, and as untidy.
#[derive(Debug)]
pub struct Sink {
    router: Router,
    /// The columns of the last batch, which add nothing to the schema.
    last_columns: Fields,
    gaps: Arc<Gaps>,
    assigner: Option<Assigner>,
    tasks: Tasks,
    coordinator: Running,
    rows_since_checkpoint: usize,
    is_throttled: bool,
    waits_for_compaction: bool,
}

impl Sink {
    /// Begins to open the table at a local path, or an `s3://`, `s3a://`, `gs://` or `az://` URL.
    pub fn builder(location: impl Into<String>) -> SinkBuilder {
        SinkBuilder::new(location.into())
    }

    pub(crate) async fn start(
        coordinator: Running,
        (ids, clock): (Arc<dyn Ids>, Arc<dyn Clock>),
        resources: Resources,
        progress: Option<Progress>,
    ) -> Result<Self> {
        let (plan, storage) = (coordinator.plan().clone(), coordinator.storage().clone());
        let gaps = Arc::<Gaps>::default();
        let parts = async {
            let server = coordinator
                .address()
                .map(|address| ServerClient::new(address.clone(), storage.clone()))
                .transpose()?;
            let control =
                Arc::new(control::Local { coordination: coordinator.coordination.clone(), server });
            let context = Context {
                plan: plan.clone(),
                storage,
                control,
                ids,
                failure: coordinator.failure().clone(),
                gaps: gaps.clone(),
            };
            let lent = resources.runtime.clone();
            let tasks = Tasks::start(&context, 0..plan.tasks, resources)?;
            let setting =
                Setting { context, clock, shard: (0, 1), progress, flushes: Arc::default() };
            let assigner = if plan.table.has_state_index() {
                Some(Assigner::open(setting, lent).await?)
            } else {
                None
            };
            Ok((Router::new(plan.clone())?, assigner, tasks))
        };
        match parts.await {
            Ok((router, assigner, tasks)) => Ok(Self {
                router,
                assigner,
                last_columns: Fields::empty(),
                gaps,
                tasks,
                coordinator,
                rows_since_checkpoint: 0,
                is_throttled: true,
                waits_for_compaction: true,
            }),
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
        let coordination = self.coordinator.coordination.clone();
        coordination.fence.explained(self.take_in(batch, None)).await
    }

    /// As [`Self::write`], for upserts that leave the columns that `partial` names as they are stored.
    pub async fn write_partial(
        &mut self,
        batch: &RecordBatch,
        partial: &PartialUpdate,
    ) -> Result<()> {
        partial.check(batch, self.router.plan())?;
        let coordination = self.coordinator.coordination.clone();
        coordination.fence.explained(self.take_in(batch, Some(partial))).await
    }

    async fn take_in(
        &mut self,
        batch: &RecordBatch,
        partial: Option<&PartialUpdate>,
    ) -> Result<()> {
        self.coordinator.failure().check()?;
        let (routed, lacks_columns) = self.check(batch, partial).await?;
        if self.waits_for_compaction {
            let room = self.coordinator.coordination.signals.room().map(Ok);
            self.coordinator.failure().or(room).await?;
        }
        let step_rows = rate::step_rows(self.coordinator.plan().settings.rate_limit)
            .filter(|_| self.is_throttled);
        let unfinished = self.coordinator.failure().unless_finished();
        let routed = self.router.combine(routed)?;
        for piece in routed.pieces(step_rows.unwrap_or(usize::MAX), self.tasks.piece_bytes()) {
            if step_rows.is_some() {
                self.coordinator.coordination.admit(piece.rows.num_rows()).await?;
            }
            self.send(piece).await?;
            if self.assigner.as_ref().is_some_and(Assigner::holds_enough) {
                self.settle_moves().await?;
            }
        }
        // No row may be held when a checkpoint begins, which it can do at any time.
        if lacks_columns {
            self.settle_moves().await?;
        }
        unfinished.finish();
        self.rows_since_checkpoint += batch.num_rows();
        Ok(())
    }

    async fn send(&mut self, mut routed: Routed) -> Result<()> {
        if let Some(assigner) = &mut self.assigner {
            routed = assigner
                .assign(routed)
                .await
                .map_err(|error| self.coordinator.failure().set(error))?;
        }
        for (task, rows) in self.router.split(&routed)? {
            self.tasks.write(task, rows).await?;
        }
        Ok(())
    }

    /// Call this before a checkpoint if rows were written with [`PartialUpdate::per_row`]. A checkpoint
    /// that finds rows still waiting fails the sink.
    ///
    /// A partial row that changes its partition needs the values of its old row. Such rows wait until
    /// this call, so that each file group is read once for many of them. Cancelling it fails the sink.
    pub async fn settle_moves(&mut self) -> Result<()> {
        let (failure, unfinished) =
            (self.coordinator.failure().clone(), self.coordinator.failure().unless_finished());
        while let Some((moving, later)) =
            self.assigner.as_mut().filter(|it| it.holds_rows()).map(Assigner::take_held)
        {
            let fill = |(group, rows): (_, Vec<Routed>)| {
                self.tasks.fill(group, rows.into_iter().map(|it| it.rows).collect())
            };
            for filling in moving.into_iter().map(fill).collect::<Vec<_>>() {
                let (mut filled, unfilled) = filling.await?;
                self.assigner.iter_mut().for_each(|assigner| assigner.count_unfilled(unfilled));
                while let Some(rows) =
                    filled.try_next().await.map_err(|error| failure.set(error))?
                {
                    self.send(self.router.by_partition(rows)?).await?;
                }
            }
            for routed in later {
                self.send(routed).await?;
            }
        }
        unfinished.finish();
        Ok(())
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
        self.is_throttled = false;
    }

    /// Hands the wait for compaction to the host. [`Self::write`] then no longer waits for it, so the
    /// host awaits [`ServiceSignals::room`] before it reads more rows, and can commit meanwhile.
    pub fn take_signals(&mut self) -> ServiceSignals {
        self.waits_for_compaction = false;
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
        self.tasks.stop().await;
        let kept = keep_index(self.assigner).await;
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
        self.tasks.stop().await;
        let _the_next_run_reads_the_table = keep_index(self.assigner).await;
        self.coordinator.abort().await
    }

    /// Refuses the batch, or takes up what it adds to the schema. Also says whether its upserts
    /// keep the stored values of columns that it lacks.
    async fn check(
        &mut self,
        batch: &RecordBatch,
        partial: Option<&PartialUpdate>,
    ) -> Result<(Routed, bool)> {
        let (plan, columns) = (self.router.plan(), batch.schema_ref().fields());
        let may_grow = plan.settings.evolves && *columns != self.last_columns;
        let mut routed = match may_grow.then(|| plan.widened(columns)).transpose()?.flatten() {
            None => self.router.check(batch)?,
            Some((plan, changes)) => {
                let router = Router::new(plan.clone())?;
                let routed = router.check(batch)?;
                self.settle_moves().await?;
                self.assigner.iter_mut().for_each(|assigner| assigner.take_up(&plan));
                tracing::info!("the schema changes: {}", changes.join(", "));
                self.coordinator.coordination.take_up(plan.schema.clone());
                self.tasks.take_up(&plan);
                self.router = router;
                routed
            }
        };
        self.last_columns = columns.clone();
        let missing = match partial.map(|partial| &partial.0) {
            _ if !self.router.plan().table.is_keyed() => None,
            None => self.router.missing_columns(batch),
            Some(ColumnMask::None) => None,
            Some(ColumnMask::AllRows(columns)) => Some(columns.clone()),
            Some(ColumnMask::PerRow(rows)) => {
                routed.rows = self.gaps.mark(routed.rows, rows)?;
                None
            }
        };
        if let Some(missing) = &missing {
            routed.rows = self.gaps.mark_all(routed.rows, missing)?;
        }
        Ok((routed, missing.is_some()))
    }

    fn end_checkpoint(&mut self, positions: Positions, is_kept: bool) -> Pending<Handle> {
        self.rows_since_checkpoint = 0;
        if self.assigner.as_ref().is_some_and(Assigner::holds_rows) {
            self.coordinator.failure().set(error!(
                InvalidOptions,
                "a checkpoint began while partial rows waited. Call `Sink::settle_moves` first"
            ));
        }
        let (counted, flushing) =
            self.assigner.as_mut().map(|it| (it.barrier(), it.flushing())).unzip();
        let reports = self.tasks.barrier().map(move |reports| {
            drop(flushing);
            reports.map(|reports| reports.into_iter().chain(counted).collect())
        });
        self.coordinator.prepare(reports, positions, is_kept)
    }
}

async fn keep_index(assigner: Option<Assigner>) -> Result<()> {
    match assigner {
        Some(assigner) => assigner.close().await,
        None => Ok(()),
    }
}
