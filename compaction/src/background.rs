//! Runs a job's table services in a loop outside the commit path. Commits and a timer wake it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time;
use weir_storage::{Error, ErrorKind, Result, log_warning, message};
use weir_timeline::{Action, Fence, Instant, InstantTime, TableContext};

use crate::strategy::{clustering, compaction};
use crate::{Outcome, Services, Settings, Signals, When};

/// How often an idle job checks for plans from other processes, and for files that have expired.
const QUIET_PAUSE: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// The wait before a failed step is retried. It doubles with each further failure.
const FIRST_BACKOFF: Duration = Duration::from_secs(2);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

/// Runs a table's services until it is finished or dropped.
#[derive(Debug)]
pub struct Background {
    last_pass: Option<oneshot::Sender<()>>,
    task: JoinHandle<Result<()>>,
}

impl Background {
    /// Starts the loop. The table need not exist yet. The loop ends if `fence` shows that the job
    /// was replaced.
    pub fn start(
        context: TableContext,
        settings: Settings,
        signals: Arc<Signals>,
        fence: Option<Fence>,
    ) -> Self {
        let (last_pass, is_last) = oneshot::channel();
        let runtime = context.storage.io().clone();
        let task = runtime.spawn(run_loop(context, Arc::new(settings), signals, fence, is_last));
        Self { last_pass: Some(last_pass), task }
    }

    /// Runs one last full pass, and waits for it. Fails if that pass meets a permanent error.
    pub async fn finish(mut self) -> Result<()> {
        self.last_pass.take().map(|last_pass| last_pass.send(()));
        (&mut self.task).await.map_err(Error::internal)?
    }

    /// Ends the loop at once, and waits until it has ended. A loop that is only dropped may go on for a
    /// moment, and report the end of its runtime as a failure.
    pub async fn stop(mut self) {
        self.task.abort();
        let _ = (&mut self.task).await;
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn run_loop(
    context: TableContext,
    settings: Arc<Settings>,
    signals: Arc<Signals>,
    fence: Option<Fence>,
    mut last_pass: oneshot::Receiver<()>,
) -> Result<()> {
    let (mut services, mut retries) = (None, StepRetries { fence, ..StepRetries::default() });
    let mut rows_before = None;
    loop {
        if services.is_none() && retries.may(Step::Refresh) {
            match Services::open_with(context.clone(), settings.clone(), signals.clone()).await {
                Err(error) if error.kind() == ErrorKind::NotFound => rows_before = Some(0),
                opened => services = retries.note(Step::Refresh, opened).await,
            }
        }
        let mut pause = QUIET_PAUSE;
        if let Some(services) = &mut services {
            let rows_before =
                *rows_before.get_or_insert(services.meta_client.view().totals().rows_changed);
            pause = pause.min(pass(services, &mut retries, rows_before).await.unwrap_or(pause));
        }
        if retries.is_last || retries.is_fenced {
            return retries.permanent_error.map_or(Ok(()), Err);
        }
        let pause = pause.min(retries.next_retry().unwrap_or(pause)).max(SHORTEST_PAUSE);
        tokio::select! {
            biased;
            _ = &mut last_pass => retries = StepRetries { is_last: true, fence: retries.fence, ..StepRetries::default() },
            () = signals.woken.notified() => {}
            () = time::sleep(pause) => {}
        }
    }
}

/// Plans what is due, runs the pending plans, cleans and archives. Returns the time until the next
/// compaction is due. `rows_before` is how many rows the table had changed when the run began.
async fn pass(
    services: &mut Services,
    retries: &mut StepRetries,
    rows_before: u64,
) -> Option<Duration> {
    retries.step(Step::Refresh, services.refresh()).await?;
    let (settings, table) = (services.settings.clone(), services.table().ok()??);
    compact(services, retries, When::Due).await;
    if retries.is_last {
        let view = services.meta_client.view();
        let rows = view.totals().rows_changed.saturating_sub(rows_before);
        if compaction::ends_large_load(view, &settings.compaction, rows) {
            compact(services, retries, When::Now).await;
        }
        retries.step(Step::LiftGuard, services.lift_upsert_guard()).await;
    }
    if !table.config.is_keyed() {
        cluster(services, retries).await;
    }
    if settings.cleans {
        retries.step(Step::Clean, services.clean()).await;
    }
    retries.step(Step::Archive, services.archive()).await;
    let timeline = services.meta_client.timeline();
    retries
        .failed
        .retain(|step, _| !matches!(step, Step::Run(plan) if !timeline.is_pending(*plan)));
    let due_in = compaction::due_in(&services.meta_client, &settings.compaction);
    // If a compaction is due and has to wait for a pending plan or for a commit, do not wake up early
    // for it.
    let must_wait = !services.pending(Action::Compaction).is_empty() || services.waits_for_job();
    due_in.filter(|wait| settings.compaction.is_planned && !(wait.is_zero() && must_wait))
}

async fn compact(services: &mut Services, retries: &mut StepRetries, when: When) {
    let settings = services.settings.clone();
    let has_logs = services.table().is_ok_and(|table| table.is_some_and(|it| it.config.has_logs()));
    if has_logs && settings.compaction.is_planned {
        retries.step(Step::PlanCompaction, services.plan_compaction(when)).await;
    }
    if settings.compaction.is_run {
        for plan in services.pending(Action::Compaction) {
            run(services, retries, &plan).await;
        }
    }
}

async fn cluster(services: &mut Services, retries: &mut StepRetries) {
    let settings = services.settings.clustering.clone();
    let is_due = settings.is_planned && clustering::is_due(&services.meta_client, &settings);
    retries.failed.retain(|step, _| is_due || *step != Step::PlanClustering);
    if settings.is_run {
        for plan in services.pending(Action::Clustering) {
            run(services, retries, &plan).await;
        }
    }
    // One clustering can fill the next tier, so keep planning. Stop when a new commit arrives, or
    // the loop might never end.
    let start = services.newest_write();
    while is_due
        && let Some(Some(plan)) =
            retries.step(Step::PlanClustering, services.plan_clustering(When::Due)).await
        && (!settings.is_run || run(services, retries, &plan).await)
        && services.newest_write() == start
    {}
}

/// Runs a plan, and returns whether it is completed.
async fn run(services: &mut Services, retries: &mut StepRetries, plan: &Instant) -> bool {
    let waits = retries.is_last;
    let outcome = retries.step(Step::Run(plan.time), services.run(plan, waits)).await;
    outcome.is_some_and(|outcome| outcome != Outcome::RunsElsewhere)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Refresh,
    PlanCompaction,
    PlanClustering,
    Run(InstantTime),
    LiftGuard,
    Clean,
    Archive,
}

impl Step {
    fn name(self) -> String {
        match self {
            Self::Refresh => "reading the table for its services".to_owned(),
            Self::PlanCompaction => "planning a compaction".to_owned(),
            Self::PlanClustering => "planning a clustering".to_owned(),
            Self::Run(plan) => format!("running plan {plan}"),
            Self::LiftGuard => "letting Spark upsert again".to_owned(),
            Self::Clean => "cleaning".to_owned(),
            Self::Archive => "archival".to_owned(),
        }
    }
}

/// Tracks the failed steps. Each has its own backoff, and does not delay the others.
#[derive(Default)]
struct StepRetries {
    /// For each step, when it may be retried, and the length of its current backoff.
    failed: BTreeMap<Step, (time::Instant, Duration)>,
    is_last: bool,
    permanent_error: Option<Error>,
    fence: Option<Fence>,
    /// Whether another run has taken over the table and its services.
    is_fenced: bool,
}

impl StepRetries {
    fn may(&self, step: Step) -> bool {
        !self.is_fenced
            && self.failed.get(&step).is_none_or(|(retry, _)| *retry <= time::Instant::now())
    }

    async fn step<T>(&mut self, step: Step, work: impl Future<Output = Result<T>>) -> Option<T> {
        if self.may(step) { self.note(step, work.await).await } else { None }
    }

    async fn note<T>(&mut self, step: Step, outcome: Result<T>) -> Option<T> {
        let waited = self.failed.remove(&step).map(|(_, waited)| waited);
        let error = match outcome {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        let error = match &self.fence {
            Some(fence) => fence.explain(error).await,
            None => error,
        };
        if error.kind() == ErrorKind::Fenced {
            log_warning!["the table's services have stopped: ", error.message()];
            self.is_fenced = true;
            return None;
        }
        let backoff = waited.map_or(FIRST_BACKOFF, |waited| LONGEST_BACKOFF.min(waited * 2));
        self.failed.insert(step, (time::Instant::now() + backoff, backoff));
        if self.is_last && error.kind() != ErrorKind::Unavailable {
            let message = message![
                "all rows are committed, but ",
                step.name(),
                " has failed: ",
                error.message()
            ];
            self.permanent_error
                .get_or_insert(Error::new(error.kind(), message).with_source(&error));
        } else {
            let again =
                if self.is_last { "by the next run".to_owned() } else { format!("in {backoff:?}") };
            log_warning![step.name(), " has failed, and is tried again {again}: ", error.message()];
        }
        None
    }

    fn next_retry(&self) -> Option<Duration> {
        self.failed
            .values()
            .map(|(retry, _)| retry.saturating_duration_since(time::Instant::now()))
            .min()
    }
}
