//! Prepares a checkpoint once every subtask has reported it, and commits when the committer asks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use tokio::sync::watch;
use weir_storage::{Error, Result, error, fail};
use weir_timeline::{ErrorResponse, Positions, to_versioned};

use super::barriers::{Barriers, CheckpointBoundary, CheckpointEvent};
use super::protocol::{
    BOUNDARIES, COMMIT, JobStatus, REPORT, ReportMessage, SNAPSHOT, STATUS, WorkerStatus,
};
use super::state::{CommitterState, FlinkPosition};
use crate::coordinator::Coordination;
use crate::report::Report;

/// How long one request may wait. The caller then asks again.
const WAIT_MAX: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct CheckpointTracker {
    coordination: Arc<Coordination>,
    submission: String,
    is_restored: bool,
    barriers: Mutex<Barriers>,
    status: Mutex<JobStatus>,
    state: tokio::sync::Mutex<TrackerState>,
    /// The number of checkpoints that are prepared.
    prepared: watch::Sender<u64>,
}

#[derive(Debug)]
struct TrackerState {
    inboxes: Vec<Inbox>,
    /// The state after each number of checkpoints, from the last committed one on.
    snapshots: BTreeMap<u64, CommitterState>,
}

#[derive(Debug, Default)]
struct Inbox {
    reports: VecDeque<(CheckpointBoundary, Report)>,
    has_ended: bool,
}

impl TrackerState {
    fn covering(&self, checkpoints: u64) -> &CommitterState {
        let at_most = self.snapshots.range(..=checkpoints).next_back();
        at_most.or(self.snapshots.first_key_value()).expect("one is always kept").1
    }
}

impl CheckpointTracker {
    pub(super) fn new(
        coordination: Arc<Coordination>,
        first: CommitterState,
        submission: String,
        is_restored: bool,
    ) -> Self {
        let inboxes = (0..coordination.reporters).map(|_| Inbox::default()).collect();
        Self {
            coordination,
            submission,
            is_restored,
            barriers: Mutex::default(),
            status: Mutex::default(),
            state: TrackerState { inboxes, snapshots: BTreeMap::from([(0, first)]) }.into(),
            prepared: watch::Sender::default(),
        }
    }

    fn due(&self, event: CheckpointEvent, ended: u64) -> Result<Vec<CheckpointBoundary>> {
        self.coordination.failure.check()?;
        Ok(match event {
            CheckpointEvent::Barrier(barrier) => self.barriers.lock().at_barrier(barrier, ended),
            CheckpointEvent::Aborted(barrier) => self.barriers.lock().at_abort(barrier, ended),
            CheckpointEvent::End => vec![CheckpointBoundary::End],
        })
    }

    async fn deliver(&self, ReportMessage { boundary, report }: ReportMessage) -> Result<()> {
        let (state, failure) = (&mut *self.state.lock().await, &self.coordination.failure);
        let report = report.map_err(|error| failure.set(error))?;
        let inbox = state.inboxes.get_mut(report.task);
        let inbox = inbox.ok_or_else(|| error!(InvalidOptions, "the job has no such task"))?;
        inbox.reports.push_back((boundary, report));
        inbox.has_ended = boundary == CheckpointBoundary::End;
        self.prepare_all(state).await.map_err(|error| failure.set(error))
    }

    /// Prepares each checkpoint that has all its reports. A subtask whose input has ended counts as
    /// having sent an empty report.
    async fn prepare_all(&self, state: &mut TrackerState) -> Result<()> {
        while state.inboxes.iter().all(|inbox| inbox.has_ended || !inbox.reports.is_empty())
            && state.inboxes.iter().any(|inbox| !inbox.reports.is_empty())
        {
            let checkpoint = *self.prepared.borrow();
            let next = |(task, inbox): (usize, &mut Inbox)| {
                let nothing =
                    || (CheckpointBoundary::End, Report { task, checkpoint, ..Report::default() });
                inbox.reports.pop_front().unwrap_or_else(nothing)
            };
            let (boundaries, reports): (Vec<_>, Vec<_>) =
                state.inboxes.iter_mut().enumerate().map(next).unzip();
            if boundaries
                .iter()
                .any(|boundary| *boundary == CheckpointBoundary::Late || *boundary != boundaries[0])
            {
                self.coordination.note_unaligned(checkpoint + 1);
            }
            let CommitterState { job, sequence, .. } = state.covering(checkpoint);
            let (job, mut sequence, mut positions) = (job.clone(), *sequence, Positions::new());
            if reports.iter().any(|report| report.instant.is_some()) {
                sequence += 1;
                positions =
                    FlinkPosition { sequence, submission: self.submission.clone() }.to_positions();
            }
            let commits = self.coordination.prepare(reports, positions, true).await?.commits;
            state.snapshots.insert(checkpoint + 1, CommitterState { job, sequence, commits });
            self.prepared.send_replace(checkpoint + 1);
        }
        Ok(())
    }

    /// Waits up to [`WAIT_MAX`] for this many checkpoints to be prepared, and says whether they are.
    async fn has_prepared(&self, checkpoints: u64) -> Result<bool> {
        let mut prepared = self.prepared.subscribe();
        let enough = prepared.wait_for(|prepared| *prepared >= checkpoints);
        let in_time = async { Ok(tokio::time::timeout(WAIT_MAX, enough).await.is_ok()) };
        self.coordination.failure.or(in_time).await
    }

    /// Returns the state to store for a boundary, or `None` if its files are still being written.
    async fn snapshot(&self, boundary: CheckpointBoundary) -> Result<Option<String>> {
        let CheckpointBoundary::Barrier(barrier) = boundary else {
            return Ok(Some(to_versioned(self.end().await?.covering(u64::MAX))));
        };
        let checkpoints = self.barriers.lock().ended_by(barrier);
        if !self.has_prepared(checkpoints).await? {
            return Ok(None);
        }
        Ok(Some(to_versioned(self.state.lock().await.covering(checkpoints))))
    }

    /// Prepares the rest once the input has ended. After a restore, the host does not run subtasks
    /// that had already finished, so their reports are not required.
    async fn end(&self) -> Result<tokio::sync::MutexGuard<'_, TrackerState>> {
        let mut state = self.state.lock().await;
        if !self.is_restored && state.inboxes.iter().any(|inbox| !inbox.has_ended) {
            fail!(Unavailable, "the input has ended, but not every task has reported. Run again");
        }
        state.inboxes.iter_mut().for_each(|inbox| inbox.has_ended = true);
        self.prepare_all(&mut state).await.map(|()| state)
    }

    /// Commits all rows before a boundary. At the end of the input it also releases the table.
    async fn commit(&self, boundary: CheckpointBoundary) -> Result<()> {
        let barrier =
            if let CheckpointBoundary::Barrier(barrier) = boundary { Some(barrier) } else { None };
        let checkpoints = barrier.map_or(u64::MAX, |it| self.barriers.lock().ended_by(it));
        let handle = self.state.lock().await.covering(checkpoints).handle();
        if self.has_ended() {
            return Ok(());
        }
        self.coordination.fence.explained(self.coordination.commit(handle)).await?;
        let (commits, log_bytes) = self.coordination.backlog().await;
        if let Some(barrier) = barrier {
            self.barriers.lock().complete(barrier);
            let snapshots = &mut self.state.lock().await.snapshots;
            while snapshots.len() > 1
                && snapshots.first_key_value().is_some_and(|it| *it.0 < checkpoints)
            {
                snapshots.pop_first();
            }
        } else {
            self.coordination.failure.stop();
            self.coordination.release(true).await?;
        }
        let status = &mut *self.status.lock();
        let has_ended = status.has_ended || barrier.is_none();
        *status = JobStatus { commits, log_bytes, has_ended, ..*status };
        Ok(())
    }

    /// Commits the rows before a barrier, if a compaction waits for that.
    pub(super) async fn commit_for_gap(&self, barrier: u64) -> Result<()> {
        match self.coordination.owes_gap().await {
            true => self.commit(CheckpointBoundary::Barrier(barrier)).await,
            false => Ok(()),
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.status.lock().has_ended
    }

    fn status(&self, first_worker: Option<WorkerStatus>) -> JobStatus {
        let status = &mut *self.status.lock();
        if let Some(WorkerStatus { runs_plan, is_compacting }) = first_worker {
            status.runs_plan = runs_plan;
            self.coordination.signals.set_compacting(is_compacting);
        }
        let has_checkpoint = self.barriers.lock().begun() > *self.prepared.borrow();
        let is_flushing = has_checkpoint && !self.coordination.signals.is_awaited();
        JobStatus { is_flushing, ..*status }
    }
}

/// Runs a step on its own task, so that it completes even if the caller disconnects.
async fn run_detached<T: Send + 'static>(
    step: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<Json<T>, ErrorResponse> {
    tokio::spawn(step).await.map_err(Error::internal)?.map(Json).map_err(ErrorResponse)
}

pub(super) fn routes(tracker: Arc<CheckpointTracker>) -> Router {
    type Shared = State<Arc<CheckpointTracker>>;
    let due = async |State(shared): Shared, Json((event, ended)): Json<(CheckpointEvent, u64)>| {
        shared.due(event, ended).map(Json).map_err(ErrorResponse)
    };
    let deliver = async |State(shared): Shared, Json(message): Json<ReportMessage>| {
        run_detached(async move { shared.deliver(message).await }).await
    };
    let snapshot = async |State(shared): Shared, Json(boundary): Json<CheckpointBoundary>| {
        run_detached(async move { shared.snapshot(boundary).await }).await
    };
    let commit = async |State(shared): Shared, Json(boundary): Json<CheckpointBoundary>| {
        run_detached(async move { shared.commit(boundary).await }).await
    };
    let work = async |State(shared): Shared, Json(work): Json<Option<WorkerStatus>>| {
        Json(shared.status(work))
    };
    Router::new()
        .route(BOUNDARIES, post(due))
        // A report can list any number of files. No limit is needed, since callers must have the token.
        .route(REPORT, post(deliver).layer(DefaultBodyLimit::disable()))
        .route(SNAPSHOT, post(snapshot))
        .route(COMMIT, post(commit))
        .route(STATUS, post(work))
        .with_state(tracker)
}
