//! The one part of a sink that opens instants, keeps markers and commits. It never touches rows.

mod answers;
mod checks;
pub(crate) mod clients;
mod figures;
pub(crate) mod running;

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use answers::Progress;
use figures::Figures;
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::Instant;
use weir_compaction::Signals;
use weir_storage::{Error, ErrorKind, Result, Stall, Storage, error, fail, log_warning};
use weir_table::TableSchema;
use weir_timeline::{
    CommitMetadata, CommitNote, Committer, Fence, InstantTime, MarkerStore, Positions,
    PreparedCommit,
};

use crate::control::Grant;
use crate::failure::Failure;
use crate::plan::Plan;
use crate::rate::RateLimit;
use crate::report::Report;
use crate::{Handle, Stats};

/// How often the owner shows that it is alive, and looks whether it is fenced.
const PULSE: Duration = Duration::from_secs(5);

/// A host that never commits would otherwise make ever larger handles.
const UNCOMMITTED_MAX: usize = 64;

#[derive(Debug)]
pub(crate) struct Coordination {
    plan: Arc<Plan>,
    /// The plan's, with what rows have added since. A commit may so have columns before their rows.
    schema: parking_lot::Mutex<TableSchema>,
    figures: Figures,
    storage: Storage,
    pub(crate) markers: Arc<MarkerStore>,
    pub(crate) signals: Arc<Signals>,
    rate_limit: Option<RateLimit>,
    pub(crate) failure: Failure,
    /// Every error passes this on its way to the host.
    pub(crate) fence: Fence,
    books: Mutex<Books>,
    /// Tells that an instant was opened or prepared.
    advanced: Notify,
    stats: watch::Sender<Stats>,
    progress: watch::Sender<Progress>,
    /// Tasks, and then assigners.
    pub(crate) reporters: usize,
}

#[derive(Debug)]
struct Books {
    committer: Committer,
    checkpoints: Checkpoints,
    /// Prepared by this run and not yet committed, oldest first, each with its checkpoint.
    prepared: Vec<(PreparedCommit, Stats, u64)>,
    /// The table's writes that the state index knows of, once it is recovered.
    writes: Option<u64>,
    /// As they will be once all that is prepared is committed.
    positions: Positions,
    committed_through: InstantTime,
    enlisted: BTreeSet<usize>,
    /// Moves that an assigner has reported, and whose deletes a task has in a later checkpoint.
    uncounted_moves: u64,
}

impl Books {
    /// The delete that a move leaves behind was no row of the input.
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
    /// The number of the first that is not prepared.
    next: u64,
    instants: BTreeMap<u64, InstantTime>,
}

impl Checkpoints {
    /// Instants are opened in the order of their checkpoints, and two at most are written at once.
    fn may_open(&self, checkpoint: u64) -> bool {
        checkpoint <= self.next
            || checkpoint == self.next + 1 && self.instants.contains_key(&self.next)
    }
}

impl Coordination {
    fn new(
        plan: Arc<Plan>,
        storage: Storage,
        markers: MarkerStore,
        committer: Committer,
        signals: Arc<Signals>,
        assigners: usize,
    ) -> Self {
        let fence = committer.fence();
        let books = Books {
            committer,
            checkpoints: Checkpoints::default(),
            prepared: Vec::new(),
            writes: None,
            positions: Positions::new(),
            committed_through: InstantTime::default(),
            enlisted: BTreeSet::new(),
            uncounted_moves: 0,
        };
        Self {
            rate_limit: RateLimit::new(plan.settings.rate_limit),
            schema: plan.schema.clone().into(),
            figures: Figures::new(&storage),
            progress: watch::Sender::default(),
            reporters: plan.tasks + assigners,
            plan,
            storage,
            markers: Arc::new(markers),
            signals,
            failure: Failure::default(),
            fence,
            books: Mutex::new(books),
            advanced: Notify::new(),
            stats: watch::Sender::default(),
        }
    }

    /// Commits the host's restored handles, and only then aborts the other pending writes.
    async fn recover(&self, restored: Vec<Handle>) -> Result<Positions> {
        let books = &mut *self.books.lock().await;
        self.check_table(books)?;
        let commits = restored.into_iter().flat_map(|handle| handle.commits);
        for commit in
            commits.map(|commit| (commit.instant, commit)).collect::<BTreeMap<_, _>>().values()
        {
            self.commit_one(books, commit).await?;
        }
        books.committer.abort_pending().await?;
        books.committer.retain(self.plan.settings.retention()).await?;
        self.figures.last_commit.set(books.committer.last_commit_age());
        let view = books.committer.view();
        if self.plan.table.has_state_index() {
            let last = view.commits().iter().max_by_key(|(_, completed)| **completed);
            self.progress.send_modify(|it| it.note(0, last.map(|(instant, _)| *instant), view));
            books.writes = Some(view.totals().writes);
        }
        books.positions = view.positions().clone();
        Ok(books.positions.clone())
    }

    fn check_table(&self, books: &Books) -> Result<()> {
        checks::check_table(&self.plan, &self.schema.lock(), &self.storage, &books.committer)?;
        books.writes.map_or(Ok(()), |known| {
            checks::check_writes(known, &self.storage, books.committer.view())
        })
    }

    fn count_committed(&self, books: &Books) {
        let committed =
            books.prepared.first().map_or(books.checkpoints.next, |(.., checkpoint)| *checkpoint);
        self.progress.send_modify(|progress| progress.committed = committed);
    }

    /// Merges `wanted` into the schema of the next commit, and returns the result.
    pub(crate) fn evolve_schema(&self, wanted: &TableSchema) -> Result<TableSchema> {
        let (mut schema, fixed) = (self.schema.lock(), self.plan.table.fixed_columns());
        if let Some((merged, changes)) = schema.widened(wanted.arrow().fields(), &fixed)? {
            tracing::info!("the schema changes: {}", changes.join(", "));
            *schema = merged;
        }
        Ok(schema.clone())
    }

    pub(crate) async fn enlist(&self, task: usize) -> Result<()> {
        self.failure.check()?;
        if !self.books.lock().await.enlisted.insert(task) {
            // The rows that its first attempt held are gone, so no checkpoint could be whole.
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
                let _stall = Stall::begin(&self.figures.rate_stalls);
                limit.admit(rows).await;
                Ok(())
            })
            .await
    }

    pub(crate) async fn instant(self: Arc<Self>, checkpoint: u64) -> Result<Grant> {
        let turn = async {
            loop {
                let advanced = self.advanced.notified();
                if self.books.lock().await.checkpoints.may_open(checkpoint) {
                    return Ok(());
                }
                advanced.await;
            }
        };
        self.failure.or(turn).await?;
        // On its own task, so that no cancelled caller leaves a decision half made.
        let opening = self.storage.io().clone().spawn(async move {
            let books = &mut *self.books.lock().await;
            let instant =
                self.open(books, checkpoint).await.map_err(|error| self.failure.set(error))?;
            Ok(Grant { instant, committed_through: books.committed_through })
        });
        opening.await.map_err(Error::internal)?
    }

    async fn open(&self, books: &mut Books, checkpoint: u64) -> Result<InstantTime> {
        self.failure.check()?;
        if let Some(instant) = books.checkpoints.instants.get(&checkpoint) {
            return Ok(*instant);
        }
        if checkpoint < books.checkpoints.next {
            fail!(
                InvalidOptions,
                "a task wrote to checkpoint {checkpoint}, which is already prepared"
            );
        }
        books.committer.refresh().await?;
        self.check_table(books)?;
        let instant = books.committer.open_instant(self.plan.overwrites()).await?;
        books.checkpoints.instants.insert(checkpoint, instant);
        self.advanced.notify_waiters();
        Ok(instant)
    }

    /// Gathers the tasks' files of the next checkpoint. If `is_kept`, the host may restore it.
    pub(crate) async fn prepare(
        &self,
        reports: Vec<Report>,
        mut positions: Positions,
        is_kept: bool,
    ) -> Result<Handle> {
        let books = &mut *self.books.lock().await;
        self.failure.check()?;
        let checkpoint = books.checkpoints.next;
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
        checks::check_replaced(&self.plan, &reports)?;
        let stats = books.count(&reports);
        let stored = |source: &str| books.positions.get(source).map_or("", String::as_str);
        positions.retain(|source, position| stored(source) != position);
        if !positions.is_empty() || books.checkpoints.instants.contains_key(&checkpoint) {
            if books.prepared.len() >= UNCOMMITTED_MAX {
                fail!(
                    InvalidOptions,
                    "{UNCOMMITTED_MAX} checkpoints are prepared, and none was committed. Commit them"
                );
            }
            let instant = self.open(books, checkpoint).await?;
            if reports.iter().any(|report| report.instant.is_some_and(|written| written != instant))
            {
                fail!(
                    InvalidOptions,
                    "a report of checkpoint {checkpoint} comes from a task of another coordinator"
                );
            }
            if is_kept {
                books.committer.prepare(instant).await?;
            }
            books.positions.extend(positions.clone());
            books.positions.retain(|_, position| !position.is_empty());
            let first_commit = books.committer.view().first_commit();
            let (buckets, is_sorted) = (self.plan.table.buckets, self.plan.table.has_state_index());
            let note =
                CommitNote { positions, buckets, first_commit, is_sorted, ..CommitNote::default() };
            let files = reports.into_iter().flat_map(|report| report.files).collect();
            let schema = self.schema.lock().clone();
            let mut metadata =
                CommitMetadata::new(self.plan.operation(), &schema.avro(), &note, files);
            metadata.set_field_ids(schema.field_ids());
            let commit = PreparedCommit { instant, metadata };
            // A host must not get a handle that can never be committed.
            books.committer.check_base_files(&commit).await?;
            books.prepared.push((commit, Stats { commits: 1, ..stats }, checkpoint));
        } else {
            // Rows that an assigner has dropped, and that so make no commit.
            self.stats.send_modify(|total| *total += stats);
        }
        books.checkpoints.instants.remove(&checkpoint);
        books.checkpoints.next += 1;
        self.count_committed(books);
        self.advanced.notify_waiters();
        Ok(Handle { commits: books.prepared.iter().map(|(commit, ..)| commit.clone()).collect() })
    }

    pub(crate) async fn commit(&self, handle: Handle) -> Result<()> {
        let books = &mut *self.books.lock().await;
        self.failure.check()?;
        for commit in &handle.commits {
            let is_own = books.prepared.iter().any(|(own, ..)| own.instant == commit.instant);
            match self.commit_one(books, commit).await {
                Ok(()) => {}
                // A stale handle is the caller's mistake, and harms nothing that this run wrote.
                Err(error) if !is_own && error.kind() == ErrorKind::Conflict => return Err(error),
                Err(error) => return Err(self.failure.set(error)),
            }
        }
        Ok(())
    }

    async fn commit_one(&self, books: &mut Books, commit: &PreparedCommit) -> Result<()> {
        let (committer, started) = (&mut books.committer, Instant::now());
        let own = books.prepared.iter().position(|(own, ..)| own.instant == commit.instant);
        if !committer.is_committed(commit.instant).await? {
            committer.refresh().await?;
        }
        if !committer.is_committed(commit.instant).await? {
            committer.check_pending(commit).await?;
            if own.is_none() {
                committer.check_files(commit).await?;
            }
            let checked = self
                .check_table(books)
                .and_then(|()| checks::check_files(&self.plan, books.committer.view(), commit));
            let committer = &mut books.committer;
            if let Err(conflict) = checked {
                committer.check_not_fenced().await?;
                return Err(conflict);
            }
            let mut commit = commit.clone();
            let schema = self.schema.lock().clone();
            commit.metadata.set_schema(schema.avro());
            commit.metadata.set_field_ids(schema.field_ids());
            // A table that Java or an earlier weir made may lack some.
            let mut properties = committer.properties().clone();
            self.plan.table.record_index(&mut properties);
            committer.set_properties(properties).await?;
            committer.commit(&commit).await?;
            tracing::debug!("committed {}", commit.instant);
            self.signals.committed(committer.view().totals().log_bytes);
        }
        if let Some(own) = own {
            let (_, stats, checkpoint) = books.prepared.remove(own);
            if let Some(writes) = &mut books.writes {
                *writes += 1;
                let view = books.committer.view();
                // Another writer's commit may have come in between, which the index lacks.
                let instant = Some(commit.instant).filter(|_| view.totals().writes == *writes);
                self.progress.send_modify(|it| it.note(checkpoint + 1, instant, view));
            }
            self.count_committed(books);
            books.committed_through = commit.instant;
            self.markers.forget(commit.instant);
            self.figures.committed(&stats, started.elapsed());
            self.stats.send_modify(|total| *total += stats);
        }
        Ok(())
    }

    /// Runs until the sink stops. Safety does not depend on it, so a failed pulse is only logged.
    async fn keep_alive(self: Arc<Self>) {
        let pause = || async {
            tokio::time::sleep(PULSE).await;
            Ok(())
        };
        while self.failure.or(pause()).await.is_ok() {
            let books = self.books.lock().await;
            let outcome = match books.committer.check_not_fenced().await {
                Ok(()) if self.failure.check().is_ok() => books.committer.pulse().await,
                other => other,
            };
            match self.fence.explained(ready(outcome)).await {
                Err(error) if error.kind() == ErrorKind::Fenced => drop(self.failure.set(error)),
                Err(error) => log_warning![error.message()],
                Ok(()) => {}
            }
        }
    }

    /// Rolls back what is not prepared, and lets the table go. The tasks have stopped.
    pub(crate) async fn release(&self, creates_table: bool) -> Result<()> {
        let committer = &mut self.books.lock().await.committer;
        let mut outcome = if creates_table { committer.create_table().await } else { Ok(()) };
        outcome = outcome.and(committer.release().await);
        outcome = self.fence.explained(ready(outcome)).await;
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Fenced) {
            committer.sweep_after_fencing(&self.markers).await?;
        }
        outcome
    }
}
