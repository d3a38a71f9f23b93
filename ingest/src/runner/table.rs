//! Decides when one table has its turns, and retries those that fail.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use metrics::{counter, gauge};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use weir_storage::{Storage, fail, log_warning};
use weir_writer::{Error, ErrorKind, Result, SharedThreads, TableReservation};

use super::job::{TableJob, unordered_backfill};
use super::pool::Pool;
use super::turn::{self, Progress};
use crate::config::kafka::Offsets;
use crate::error::into_public;
use crate::health::Health;
use crate::pipeline::error_tolerance::RejectWindow;
use crate::pipeline::event::Summary;
use crate::pipeline::expiry;
use crate::pipeline::reading::{INTERVAL_DEFAULT, Run};
use crate::pipeline::settings::{PipelineSettings, SourceConfig};
use crate::source::files::watch::Watch;
use crate::source::kafka::cluster::Cluster;
use crate::source::kafka::cursor;
use crate::source::kafka::monitor::set_lag;

pub(super) const HEALTH_CHECK: &str = "job";

/// A table is busy if this many messages wait for it.
const BUSY_MESSAGES: i64 = 50_000;
/// A quiet table's turn that takes longer goes on as a busy table's.
const QUIET_TURN_MAX: Duration = Duration::from_secs(10);
/// A busy table keeps its memory at least this long, even if another waits.
const BUSY_TURN_MIN: Duration = Duration::from_secs(30);
/// The least that a backfill reads at a time, and that a turn waits for more messages.
const PATIENCE_MIN: Duration = Duration::from_secs(2);
/// By default a compaction is due 10 minutes after a commit, and the files that it replaces are cleaned 15 minutes
/// after it. So a table has two more turns after its last rows.
const UPKEEP_PAUSE: Duration = Duration::from_secs(16 * 60);
const UPKEEP_TURNS: u8 = 2;
const CLUSTER_PATIENCE: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
/// The backoff grows up to this, or to the commit interval if that is longer.
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A runner that ends at the end of its input tries a table this often.
const ATTEMPTS_MAX: u32 = 3;

/// What all tables of a runner have in common.
pub(super) struct Shared {
    pub(super) pool: Pool,
    pub(super) threads: SharedThreads,
    pub(super) until_caught_up: bool,
    pub(super) stops_at_failure: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    Topic,
    Files,
}

pub(super) struct Table {
    job: TableJob,
    storage: Storage,
    /// The table's topic, and the cluster that watches it.
    topic: Option<(String, Cluster)>,
    shared: Arc<Shared>,
    health: Health,
    stop: CancellationToken,
    /// Is notified when a table that has failed is to be tried again.
    retry: Arc<Notify>,
    watch: Arc<Watch>,
    reject_window: Arc<Mutex<RejectWindow>>,
    reservation: Option<TableReservation>,
    renewed: Instant,
    /// The offsets that the table has reached at least.
    reached: Offsets,
    /// Whether the topic needs a turn even if it has no new messages.
    is_topic_owed: bool,
    /// When each input may have its next turn. The files have none once they are loaded.
    topic_from: Instant,
    files_from: Option<Instant>,
    /// When the services get a turn, and how many more they get after that.
    upkeep: Option<(Instant, u8)>,
    is_busy: bool,
    /// Whether the topic's turns are so long that the next one follows the topic until that is quiet.
    is_streaming: bool,
    total: Summary,
}

impl Table {
    pub(super) fn new(
        (job, storage): (TableJob, Storage),
        topic: Option<(String, Cluster)>,
        shared: Arc<Shared>,
        health: Health,
        (stop, retry): (CancellationToken, Arc<Notify>),
    ) -> Self {
        let now = Instant::now();
        Self {
            is_topic_owed: job.topic.is_some(),
            files_from: job.files.as_ref().map(|_| now),
            job,
            storage,
            topic,
            shared,
            health,
            stop,
            retry,
            watch: Arc::default(),
            reject_window: Arc::default(),
            reservation: None,
            renewed: now,
            reached: Offsets::new(),
            topic_from: now,
            upkeep: None,
            is_busy: false,
            is_streaming: false,
            total: Summary::default(),
        }
    }

    /// Runs until the table is stopped or has no more input. Returns the sum of its turns, and the last error
    /// if it has ended without recovering from that.
    pub(super) async fn run(mut self) -> (Summary, Option<Error>) {
        let (failed, mut failures) = (gauge!("weir_job_failed", self.storage.labels(None)), 0);
        let errors = counter!("weir_job_failures_total", self.storage.labels(None));
        failed.set(0.0);
        errors.increment(0);
        let (started, mut is_checked) = (Instant::now(), false);
        let last_error = loop {
            let step = async {
                if !is_checked {
                    self.load_offsets().await?;
                    is_checked = true;
                }
                let Some(input) = self.next_input().await? else { return Ok(false) };
                self.take_turn(input).await.map(|()| true)
            };
            let error: Error = match step.await {
                Ok(false) => break None,
                Ok(true) => {
                    if std::mem::take(&mut failures) > 0 {
                        tracing::info!("the table goes on");
                    }
                    self.health.pass(HEALTH_CHECK);
                    failed.set(0.0);
                    continue;
                }
                Err(error) => error,
            };
            failures += 1;
            failed.set(1.0);
            errors.increment(1);
            let reason = error.message().spelled(self.job.settings().spelling);
            self.health.fail_after(HEALTH_CHECK, Duration::ZERO, reason.replace('\n', " "));
            if !self.wait_after(&error, failures).await {
                break Some(error);
            }
        };
        self.release().await;
        failed.set(f64::from(u8::from(last_error.is_some() && !self.stop.is_cancelled())));
        (
            Summary {
                elapsed: started.elapsed(),
                is_cancelled: self.stop.is_cancelled(),
                ..self.total
            },
            last_error,
        )
    }

    /// Waits until the table is tried again after an error. Returns false if it is not.
    async fn wait_after(&mut self, error: &Error, failures: u32) -> bool {
        let may_pass =
            matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Owned | ErrorKind::Conflict);
        let Shared { until_caught_up, stops_at_failure, .. } = *self.shared;
        if stops_at_failure || until_caught_up && (!may_pass || failures >= ATTEMPTS_MAX) {
            return false;
        }
        let backoff = (FIRST_BACKOFF * 2_u32.pow(failures.min(12) - 1))
            .min(LONGEST_BACKOFF.max(self.interval()));
        if may_pass {
            log_warning![
                "the table has failed, and is tried again in {backoff:?}: ",
                error.message()
            ];
        } else {
            weir_storage::log_error!["the table has stopped: ", error.message()];
            // The remedy may be a command that needs the table.
            self.release().await;
        }
        let (stop, retry, due) =
            (self.stop.clone(), self.retry.clone(), may_pass.then(|| Instant::now() + backoff));
        loop {
            tokio::select! {
                () = stop.cancelled() => return false,
                () = retry.notified() => break,
                Some(()) = OptionFuture::from(due.map(sleep_until)) => break,
                () = self.topic_changed() => drop(self.lag()),
            }
        }
        self.start_over();
        true
    }

    /// Makes each input due, so that it is read from the table's stored position.
    fn start_over(&mut self) {
        (self.is_topic_owed, self.topic_from) = (self.job.topic.is_some(), Instant::now());
        self.files_from = self.job.files.as_ref().map(|_| Instant::now());
        self.reject_window = Arc::default();
        self.watch.refresh_files();
    }

    fn interval(&self) -> Duration {
        self.job
            .settings()
            .commit_every
            .unwrap_or(INTERVAL_DEFAULT)
            .min(Duration::from_secs(1 << 32))
    }

    /// Reads where the table is in its topic, and checks that it can take a backfill.
    async fn load_offsets(&mut self) -> Result<()> {
        let Some((topic, cluster)) = &mut self.topic else { return Ok(()) };
        let mut builder = self.job.settings().table.clone();
        builder.take_partition_ttl()?;
        match builder.table().open().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            table => {
                let cursors = cursor::of_topic(topic, table?.positions()).map_err(into_public)?;
                self.reached =
                    cursors.into_iter().map(|(partition, it)| (partition, it.offset)).collect();
                if self.job.has_backfill() {
                    let table = builder.dry_run().await?;
                    if table.is_keyed() && table.ordering().is_empty() {
                        return Err(into_public(unordered_backfill()));
                    }
                }
            }
        }
        // The first turn should know its backlog, but need not.
        let is_known =
            cluster.topics.wait_for(|it| it.ends.contains_key(topic) || it.fault.is_some());
        let _ = timeout(PATIENCE_MIN, is_known).await;
        Ok(())
    }

    async fn topic_changed(&mut self) {
        let changed = OptionFuture::from(self.topic.as_mut().map(|(_, it)| it.topics.changed()));
        if !matches!(changed.await, Some(Ok(()))) {
            pending().await
        }
    }

    fn ends(&self) -> Offsets {
        let ends =
            self.topic.as_ref().and_then(|(topic, it)| it.topics.borrow().ends.get(topic).cloned());
        ends.unwrap_or_default()
    }

    /// Shows and returns how many messages wait. An end that has gone back counts too, so that a turn finds out why.
    fn lag(&self) -> i64 {
        let lag = |(partition, end): (i32, i64)| {
            let lag = end - self.reached.get(&partition).unwrap_or(&0);
            set_lag(&self.storage, partition, lag.max(0));
            lag.abs()
        };
        self.ends().into_iter().map(lag).sum()
    }

    fn is_topic_missing(&self) -> bool {
        self.topic.as_ref().is_some_and(|(topic, cluster)| {
            cluster.topics.borrow().names.as_ref().is_some_and(|names| !names.contains(topic))
        })
    }

    /// When the topic is to have its next turn, as far as is known now.
    fn topic_due(&self) -> Option<Instant> {
        // The turn of a topic that has been deleted fails, and says so.
        let is_gone = !self.reached.is_empty() && self.is_topic_missing();
        let has_news = !self.shared.until_caught_up && (self.lag() > 0 || is_gone);
        (self.is_topic_owed || has_news).then_some(self.topic_from)
    }

    /// Waits until an input is due. Returns `None` if none ever will be.
    async fn next_input(&mut self) -> Result<Option<Input>> {
        let (stop, retry) = (self.stop.clone(), self.retry.clone());
        while !stop.is_cancelled() {
            let (now, topic_due) = (Instant::now(), self.topic_due());
            let is_due = |time: Option<Instant>| time.is_some_and(|it| it <= now);
            let upkeep_due =
                self.upkeep.map(|(time, _)| time).filter(|_| !self.shared.until_caught_up);
            if is_due(topic_due) || is_due(upkeep_due) {
                return Ok(Some(if self.job.topic.is_some() {
                    Input::Topic
                } else {
                    Input::Files
                }));
            } else if is_due(self.files_from) {
                if self.has_new_files().await? {
                    return Ok(Some(Input::Files));
                }
                self.files_from = Some(Instant::now() + self.interval());
            }
            let follows_topic = self.job.topic.is_some() && !self.shared.until_caught_up;
            if !follows_topic && topic_due.is_none() && self.files_from.is_none() {
                break;
            }
            let renewal = self.renewed + TableReservation::RENEWAL;
            let next = [topic_due, self.files_from, upkeep_due]
                .into_iter()
                .flatten()
                .fold(renewal, Ord::min);
            tokio::select! {
                () = stop.cancelled() => {}
                () = self.topic_changed() => {}
                // An idle table may have been fenced without having noticed yet.
                () = retry.notified() => match self.renew().await {
                    Err(error) if error.kind() == ErrorKind::Fenced => {
                        self.reservation = None;
                        self.start_over();
                    }
                    renewed => renewed?,
                },
                () = sleep_until(next) => if next == renewal { self.renew().await? },
            }
        }
        Ok(None)
    }

    async fn has_new_files(&self) -> Result<bool> {
        let Some(settings) = self.job.files.clone().filter(|_| self.watches_files()) else {
            return Ok(true);
        };
        let (storage, watch) = (self.storage.clone(), Some(self.watch.clone()));
        let list = move || {
            Run { settings: &settings, registry: None, watch, sampled: Arc::default() }
                .has_new_files(&storage)
        };
        tokio::task::spawn_blocking(list).await.map_err(Error::internal)?.map_err(into_public)
    }

    fn watches_files(&self) -> bool {
        self.job.file_config().is_some_and(|it| it.watch) && !self.shared.until_caught_up
    }

    async fn renew(&mut self) -> Result<()> {
        self.renewed = Instant::now();
        OptionFuture::from(self.reservation.as_mut().map(TableReservation::renew))
            .await
            .unwrap_or(Ok(()))
    }

    async fn release(&mut self) {
        if let Some(Err(error)) =
            OptionFuture::from(self.reservation.take().map(TableReservation::release)).await
        {
            log_warning!["the table stays reserved for a few minutes: ", error.message()];
        }
    }

    fn settings_for(&self, input: Input, is_streaming: bool) -> PipelineSettings {
        let given = if input == Input::Topic { &self.job.topic } else { &self.job.files };
        let mut settings = given.clone().expect("only an input that the job has is due");
        (settings.health, settings.turns) = (self.health.clone(), Some(self.watch.clone()));
        settings.reject_window = Some(self.reject_window.clone());
        if let SourceConfig::Kafka(topic) = &mut settings.source {
            (topic.until_caught_up, topic.is_repeated) =
                (!is_streaming, self.reservation.is_some());
        }
        settings.kafka_clients = self.topic.as_ref().map(|(_, cluster)| cluster.clients.clone());
        settings.table = settings.table.shared_threads(&self.shared.threads);
        if self.job.take_over {
            settings.table = settings.table.take_over();
        }
        settings
    }

    fn is_cluster_silent(&self) -> bool {
        self.topic.as_ref().is_some_and(|(_, cluster)| cluster.topics.borrow().is_silent())
    }

    /// A table waits for its cluster before it takes memory, so that those of other clusters go on.
    async fn wait_for_cluster(&mut self) -> Result<()> {
        let Some((_, cluster)) = &mut self.topic else { return Ok(()) };
        let answer = timeout(CLUSTER_PATIENCE, cluster.topics.wait_for(|it| !it.is_silent()));
        if self.stop.run_until_cancelled(answer).await.is_some_and(|it| it.is_err()) {
            let fault = cluster.topics.borrow().fault.clone().unwrap_or_default();
            fail!(
                Unavailable,
                "Kafka does not answer: {fault}. Check the address, and properties.security.protocol"
            );
        }
        Ok(())
    }

    async fn take_turn(&mut self, input: Input) -> Result<()> {
        if input == Input::Topic {
            self.wait_for_cluster().await?;
        }
        let is_long =
            if input == Input::Topic { self.lag() >= BUSY_MESSAGES } else { !self.watches_files() };
        let (is_busy, shared, interval) =
            (self.is_busy || is_long, self.shared.clone(), self.interval());
        let grant = shared.pool.grant(&self.job.settings().table, is_busy);
        let Some(grant) = self.stop.run_until_cancelled(grant).await.transpose()? else {
            return Ok(());
        };
        self.renew().await?;
        // Files would get no turn beside a stream that never pauses.
        let is_streaming =
            input == Input::Topic && self.is_streaming && is_busy && self.files_from.is_none();
        let (started, ends) = (Instant::now(), self.ends());
        let must_yield = |progress: Progress| {
            let (length, patience) = (progress.length(), interval.max(PATIENCE_MIN));
            let is_over = match is_busy {
                true => {
                    grant.is_wanted()
                        && length >= interval.max(BUSY_TURN_MIN)
                        && !progress.is_maintaining
                }
                false => length >= QUIET_TURN_MAX,
            };
            let is_topic_waiting = || self.topic_due().is_some_and(|due| due <= Instant::now());
            is_over
                || input == Input::Topic && !progress.has_started() && self.is_cluster_silent()
                || is_streaming && progress.silence() >= patience
                || input == Input::Files && length >= patience / 2 && is_topic_waiting()
        };
        let outcome =
            turn::run(self.settings_for(input, is_streaming), &grant, &self.stop, must_yield).await;
        drop(grant);
        self.health.pass_all_but(HEALTH_CHECK);
        let summary = outcome?;
        self.job.take_over = false;

        let (length, is_cut_short) = (started.elapsed(), summary.is_cancelled);
        let has_rows = summary.stats.rows_in > 0;
        match input {
            Input::Topic if is_cut_short => {
                // The next turn begins at once. After a stream, it is one that ends with the table services.
                (self.is_topic_owed, self.is_streaming) = (true, false);
                self.is_busy = !is_streaming;
            }
            Input::Topic => {
                let is_hot = has_rows && !shared.until_caught_up && length >= interval / 2;
                let is_full = summary.stats.rows_in >= BUSY_MESSAGES as u64;
                self.is_streaming = is_hot && (is_busy || is_full);
                (self.is_topic_owed, self.is_busy) = (false, self.is_streaming);
                (self.reached, self.topic_from) = (ends, started + interval);
            }
            Input::Files if is_cut_short => {
                self.is_busy = self.job.topic.is_none();
                self.watch.refresh_files();
            }
            Input::Files => {
                (self.files_from, self.is_busy) =
                    (self.watches_files().then_some(started + interval), false)
            }
        }
        self.plan_upkeep(has_rows, started);
        tracing::debug!("a turn has written {} row(s) in {length:.2?}", summary.stats.rows_in);
        self.total.stats += summary.stats;
        self.total.rejected += summary.rejected;
        self.total.is_keyed |= summary.is_keyed;
        if self.reservation.is_none() && !self.stop.is_cancelled() {
            self.reservation = self.job.settings().table.reserve().await?;
        }
        Ok(())
    }

    fn plan_upkeep(&mut self, has_rows: bool, started: Instant) {
        let left = match self.upkeep {
            _ if has_rows => UPKEEP_TURNS,
            Some((due, left)) if due <= started => left.saturating_sub(1),
            Some(_) => return,
            // An earlier process may have left work.
            None => 1,
        };
        let has_ttl = self.job.settings().table.option_value("partition.ttl").is_some();
        let pause =
            if left > 0 { Some(UPKEEP_PAUSE) } else { has_ttl.then_some(expiry::PAUSE_MAX) };
        self.upkeep = pause.map(|pause| (Instant::now() + pause, left));
    }
}
