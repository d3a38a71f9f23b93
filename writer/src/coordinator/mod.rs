//! The one part of a sink that opens instants, keeps markers and commits. It never touches rows.

mod checks;
pub(crate) mod clients;
mod metrics;
mod opening;
mod queries;
pub(crate) mod running;

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use self::metrics::CoordinatorMetrics;
use opening::MissedGaps;
use queries::CommitHistory;
use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;
use weir_compaction::Signals;
use weir_storage::rate::RateLimit;
use weir_storage::{ErrorKind, Result, Stall, Storage, error, fail, log_warning};
use weir_table::TableSchema;
use weir_timeline::{
    CommitMetadata, CommitNote, Committer, Fence, InstantTime, MarkerStore, Positions,
    PreparedCommit,
};

use crate::config::WriteConfig;
use crate::failure::Failure;
use crate::report::Report;
use crate::{Handle, Stats};

/// How often the coordinator writes its heartbeat, and checks whether it has been fenced.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// How many checkpoints may wait for their commit. Without a limit, handles could grow without end.
const UNCOMMITTED_MAX: usize = 64;

#[derive(Debug)]
pub(crate) struct Coordination {
    config: Arc<WriteConfig>,
    /// The schema with all columns that rows have added. A commit may have a column before its
    /// first rows.
    schema: parking_lot::Mutex<TableSchema>,
    metrics: CoordinatorMetrics,
    storage: Storage,
    pub(crate) markers: Arc<MarkerStore>,
    pub(crate) signals: Arc<Signals>,
    rate_limit: Option<RateLimit>,
    pub(crate) failure: Failure,
    /// Every error passes through this before the host sees it, so that a fenced run reports the
    /// fencing.
    pub(crate) fence: Fence,
    state: Mutex<CoordinatorState>,
    /// Notified when an instant is opened or committed, or a checkpoint is prepared.
    advanced: Notify,
    stats: parking_lot::Mutex<Stats>,
    progress: parking_lot::Mutex<CommitHistory>,
    /// The number of write tasks and assigners. The assigners are numbered after the tasks.
    pub(crate) reporters: usize,
}

#[derive(Debug)]
struct CoordinatorState {
    committer: Committer,
    checkpoints: Checkpoints,
    missed_gaps: MissedGaps,
    /// The commits that this run has prepared but not completed, oldest first, with their
    /// checkpoints.
    prepared: Vec<(PreparedCommit, Stats, u64)>,
    /// The number of the table's writes that the state index knows of. It is set during recovery.
    writes: Option<u64>,
    /// The source positions as they will be once all prepared checkpoints are committed.
    positions: Positions,
    committed_through: InstantTime,
    registered: BTreeSet<usize>,
    /// Moves that an assigner has reported, but whose deletes a task will report in a later
    /// checkpoint.
    uncounted_moves: u64,
    /// Whether the table had logs when their staleness was last reported, and its last compaction then.
    logs_reported: Option<(bool, Option<InstantTime>)>,
}

impl CoordinatorState {
    /// Sums the reports. The delete that a move makes in the old partition is not counted as an
    /// input row.
    fn count(&mut self, reports: &[Report]) -> Stats {
        let mut stats = Stats::default();
        reports.iter().for_each(|report| stats += report.stats);
        let moves = self.uncounted_moves + stats.rows_moved;
        let deleted = moves.min(stats.rows_deleted);
        let merged = (moves - deleted).min(stats.rows_merged);
        self.uncounted_moves = moves - deleted - merged;
        stats.rows_in -= deleted + merged;
        stats.rows_deleted -= deleted;
        stats.rows_merged -= merged;
        stats
    }
}

/// The checkpoints that tasks are still writing.
#[derive(Debug, Default)]
struct Checkpoints {
    /// The number of the first checkpoint that is not prepared.
    next: u64,
    instants: BTreeMap<u64, InstantTime>,
}

impl Coordination {
    fn new(
        config: Arc<WriteConfig>,
        storage: Storage,
        markers: MarkerStore,
        committer: Committer,
        signals: Arc<Signals>,
        assigners: usize,
    ) -> Self {
        let fence = committer.fence();
        let state = CoordinatorState {
            committer,
            checkpoints: Checkpoints::default(),
            missed_gaps: MissedGaps::default(),
            prepared: Vec::new(),
            writes: None,
            positions: Positions::new(),
            committed_through: InstantTime::default(),
            registered: BTreeSet::new(),
            uncounted_moves: 0,
            logs_reported: None,
        };
        Self {
            rate_limit: RateLimit::new(config.settings.rate_limit),
            schema: config.schema.clone().into(),
            metrics: CoordinatorMetrics::new(&storage),
            progress: parking_lot::Mutex::default(),
            reporters: config.tasks + assigners,
            config,
            storage,
            markers: Arc::new(markers),
            signals,
            failure: Failure::default(),
            fence,
            state: Mutex::new(state),
            advanced: Notify::new(),
            stats: parking_lot::Mutex::default(),
        }
    }

    /// Commits the host's restored handles, and only then aborts the other pending writes.
    async fn recover(&self, restored: Vec<Handle>) -> Result<Positions> {
        let state = &mut *self.state.lock().await;
        self.check_table(state)?;
        let commits = restored.into_iter().flat_map(|handle| handle.commits);
        for commit in
            commits.map(|commit| (commit.instant, commit)).collect::<BTreeMap<_, _>>().values()
        {
            self.commit_one(state, commit).await?;
            state.committer.unmark(commit.instant).await;
        }
        state.committer.abort_pending().await?;
        state.committer.retain(self.config.settings.retention()).await?;
        state.committer.set_sync_settings(&self.config.settings.sync()).await?;
        checks::check_overwrite(&self.config, state.committer.meta_client())?;
        self.report_table(state);
        self.metrics.last_commit.set(state.committer.last_commit_age());
        let view = state.committer.view();
        if self.config.table.has_state_index() {
            let last = view.commits().iter().max_by_key(|(_, completed)| **completed);
            self.progress.lock().note(0, last.map(|(instant, _)| *instant), view);
            state.writes = Some(view.totals().writes);
        }
        state.positions = view.positions().clone();
        Ok(state.positions.clone())
    }

    /// Tells the services what the owner knows of the table.
    fn report_table(&self, state: &mut CoordinatorState) {
        let (client, view) = (state.committer.meta_client(), state.committer.view());
        self.signals.set_sync_settings(client.sync_settings());
        // Running services report the staleness. Finding it takes a pass over all file groups, so it is
        // found again only if the oldest log may be another one.
        let logs = (view.totals().log_bytes > 0, view.last_service());
        let may_differ =
            state.logs_reported.replace(logs) != Some(logs) || self.config.overwrites();
        if may_differ && !self.config.settings.has_services {
            self.signals.set_staleness(client);
        }
    }

    fn check_table(&self, state: &CoordinatorState) -> Result<()> {
        checks::check_table(&self.config, &self.schema.lock(), &self.storage, &state.committer)?;
        state.writes.map_or(Ok(()), |known| {
            checks::check_writes(known, &self.storage, state.committer.view())
        })
    }

    fn count_committed(&self, state: &CoordinatorState) {
        let committed =
            state.prepared.first().map_or(state.checkpoints.next, |(.., checkpoint)| *checkpoint);
        self.progress.lock().committed = committed;
    }

    /// Merges `wanted` into the schema of the next commit, and returns the result.
    pub(crate) fn evolve_schema(&self, wanted: &TableSchema) -> Result<TableSchema> {
        let (mut schema, fixed) = (self.schema.lock(), self.config.table.fixed_columns());
        if let Some((merged, changes)) = schema.widened(wanted.arrow().fields(), &fixed)? {
            tracing::info!("the schema changes: {}", changes.join(", "));
            *schema = merged;
        }
        Ok(schema.clone())
    }

    pub(crate) async fn register(&self, task: usize) -> Result<()> {
        self.failure.check()?;
        if !self.state.lock().await.registered.insert(task) {
            // The rows that the first attempt had buffered are lost, so no later checkpoint could
            // be complete.
            let error = error!(
                InvalidOptions,
                "write task {task} was opened twice. After a task fails, open the coordinator again"
            );
            return Err(self.failure.set(error));
        }
        Ok(())
    }

    /// Waits until the rate limit lets `rows` more pass.
    pub(crate) async fn admit(&self, rows: usize) -> Result<()> {
        let Some(limit) = &self.rate_limit else { return self.failure.check() };
        self.failure
            .or(async {
                let _stall = Stall::begin(&self.metrics.rate_stalls);
                limit.admit(rows).await;
                Ok(())
            })
            .await
    }

    /// Prepares the next checkpoint from its reports. If `is_restorable`, the decision log records
    /// that, so that a later run can commit the handle.
    pub(crate) async fn prepare(
        &self,
        reports: Vec<Report>,
        mut positions: Positions,
        is_restorable: bool,
    ) -> Result<Handle> {
        let checkpoint = {
            let state = self.state.lock().await;
            let stored = |source: &str| state.positions.get(source).map_or("", String::as_str);
            positions.retain(|source, position| stored(source) != position);
            state.checkpoints.next
        };
        // New positions need an instant even if no task has asked for one.
        let state = &mut *match positions.is_empty() {
            true => self.state.lock().await,
            false => self.open_and_lock(checkpoint).await?,
        };
        self.failure.check()?;
        let mut tasks: Vec<_> =
            reports.iter().map(|report| (report.checkpoint, report.task)).collect();
        tasks.sort_unstable();
        if !tasks.into_iter().eq((0..self.reporters).map(|task| (checkpoint, task))) {
            fail!(
                InvalidOptions,
                "checkpoint {checkpoint} needs one report from each of the {} tasks and assigners",
                self.reporters
            );
        }
        checks::check_replaced(&self.config, &reports)?;
        let stats = state.count(&reports);
        if let Some(&instant) = state.checkpoints.instants.get(&checkpoint) {
            if state.prepared.len() >= UNCOMMITTED_MAX {
                fail!(
                    InvalidOptions,
                    "{UNCOMMITTED_MAX} checkpoints are prepared, and none was committed. Commit them"
                );
            }
            if reports.iter().any(|report| report.instant.is_some_and(|written| written != instant))
            {
                fail!(
                    InvalidOptions,
                    "a report of checkpoint {checkpoint} comes from a task of another coordinator"
                );
            }
            if is_restorable {
                state.committer.prepare(instant).await?;
            }
            state.positions.extend(positions.clone());
            state.positions.retain(|_, position| !position.is_empty());
            let first_commit = state.committer.view().first_commit();
            let (buckets, is_sorted) =
                (self.config.table.buckets, self.config.table.has_state_index());
            let note =
                CommitNote { positions, buckets, first_commit, is_sorted, ..CommitNote::default() };
            let files = reports.into_iter().flat_map(|report| report.files).collect();
            let schema = self.schema.lock().clone();
            let mut metadata =
                CommitMetadata::new(self.config.operation(), &schema.avro(), &note, files);
            metadata.set_field_ids(schema.field_ids());
            let commit = PreparedCommit { instant, metadata };
            // A host must not get a handle that can never be committed.
            state.committer.check_base_files(&commit).await?;
            state.prepared.push((commit, Stats { commits: 1, ..stats }, checkpoint));
        } else {
            // No commit is made, but the rows that an assigner has dropped still count.
            *self.stats.lock() += stats;
        }
        state.checkpoints.instants.remove(&checkpoint);
        state.checkpoints.next += 1;
        self.count_committed(state);
        self.advanced.notify_waiters();
        Ok(Handle { commits: state.prepared.iter().map(|(commit, ..)| commit.clone()).collect() })
    }

    pub(crate) async fn commit(&self, handle: Handle) -> Result<()> {
        self.failure.check()?;
        for commit in &handle.commits {
            let mut state = self.state.lock().await;
            self.failure.check()?;
            let is_own = state.prepared.iter().any(|(own, ..)| own.instant == commit.instant);
            match self.commit_one(&mut state, commit).await {
                Ok(()) if is_own => {
                    let unmarking = state.committer.unmark(commit.instant);
                    drop(state);
                    unmarking.await;
                }
                Ok(()) => {}
                // A stale handle is the caller's mistake. It does not affect this run's writes, so
                // the sink goes on.
                Err(error) if !is_own && error.kind() == ErrorKind::Conflict => return Err(error),
                Err(error) => return Err(self.failure.set(error)),
            }
        }
        Ok(())
    }

    async fn commit_one(
        &self,
        state: &mut CoordinatorState,
        commit: &PreparedCommit,
    ) -> Result<()> {
        let (committer, started) = (&mut state.committer, Instant::now());
        let own = state.prepared.iter().position(|(own, ..)| own.instant == commit.instant);
        if !committer.is_committed(commit.instant).await? {
            committer.refresh_for_decision().await?;
        }
        if !committer.is_committed(commit.instant).await? {
            committer.check_pending(commit).await?;
            if own.is_none() {
                committer.check_files(commit).await?;
            }
            let checked = self
                .check_table(state)
                .and_then(|()| checks::check_files(&self.config, state.committer.view(), commit));
            let committer = &mut state.committer;
            if let Err(conflict) = checked {
                committer.check_not_fenced().await?;
                return Err(conflict);
            }
            let mut commit = commit.clone();
            let schema = self.schema.lock().clone();
            commit.metadata.set_schema(schema.avro());
            commit.metadata.set_field_ids(schema.field_ids());
            // A table that Java Hudi created, or one of format 1, may lack some of the index's
            // properties.
            let mut properties = committer.properties().clone();
            self.config.table.record_index(&mut properties);
            committer.set_properties(properties).await?;
            committer.commit(&commit).await?;
            tracing::debug!("committed {}", commit.instant);
            self.signals.committed(committer.view().totals().log_bytes);
            self.report_table(state);
        }
        if let Some(own) = own {
            let (_, stats, checkpoint) = state.prepared.remove(own);
            if let Some(writes) = &mut state.writes {
                *writes += 1;
                let view = state.committer.view();
                // If another writer has committed in between, the index lacks its keys and must not
                // be saved.
                let instant = Some(commit.instant).filter(|_| view.totals().writes == *writes);
                self.progress.lock().note(checkpoint + 1, instant, view);
            }
            self.count_committed(state);
            state.committed_through = commit.instant;
            self.markers.forget(commit.instant);
            self.metrics.committed(&stats, started.elapsed());
            *self.stats.lock() += stats;
            self.advanced.notify_waiters();
        }
        Ok(())
    }

    /// Writes heartbeats until the sink stops. Safety does not depend on them, so a failure is only
    /// logged.
    async fn keep_alive(self: Arc<Self>) {
        let pause = || async {
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
            Ok(())
        };
        while self.failure.or(pause()).await.is_ok() {
            let state = self.state.lock().await;
            let outcome = match state.committer.check_not_fenced().await {
                Ok(()) if self.failure.check().is_ok() => state.committer.heartbeat().await,
                other => other,
            };
            match self.fence.explained(ready(outcome)).await {
                Err(error) if error.kind() == ErrorKind::Fenced => drop(self.failure.set(error)),
                Err(error) => log_warning![error.message()],
                Ok(()) => {}
            }
        }
    }

    /// Rolls back what is not prepared, and releases the table. The tasks must have stopped.
    pub(crate) async fn release(&self, creates_table: bool) -> Result<()> {
        let committer = &mut self.state.lock().await.committer;
        let mut outcome = if creates_table { committer.create_table().await } else { Ok(()) };
        outcome = outcome.and(committer.release().await);
        outcome = self.fence.explained(ready(outcome)).await;
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Fenced) {
            committer.sweep_after_fencing(&self.markers).await?;
        }
        outcome
    }
}
