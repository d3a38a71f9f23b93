//! Monitors the topic's end offsets for lag and health, and reports committed offsets to the
//! consumer group.

use std::collections::BTreeMap;
use std::sync::{Arc, Once};
use std::thread;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use metrics::gauge;
use parking_lot::{Mutex, MutexGuard};
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use weir_storage::Storage;
use weir_writer::Positions;

use crate::config::kafka::Offsets;
use crate::source::kafka::client::{ANSWER_TIME, Client, Watermarks};
use crate::source::kafka::connection::unreported;
use crate::source::kafka::cursor;
use crate::source::kafka::cursor::Cursors;
use crate::source::record_source::CheckpointListener;
use crate::threads;

const PAUSE: Duration = Duration::from_secs(1);
/// The pause between two listings while messages wait for the next one.
const SHORT_PAUSE: Duration = Duration::from_millis(200);
/// How often unchanged offsets are reported again. A broker expires offsets that are not refreshed,
/// and a report may have failed.
const REPORT_PAUSE: Duration = Duration::from_secs(30);
/// How long fetches may return nothing from a partition that has records, before health fails.
const STARVING_MAX: Duration = Duration::from_secs(15);
const HEALTH_CHECK: &str = "fetch";

/// The lag state that the reader, the pipeline and the monitor's thread share.
pub(crate) struct LagMonitor {
    client: Arc<Client>,
    state: Mutex<State>,
    started: Once,
}

#[derive(Default)]
struct State {
    logs: Watermarks,
    fetched: Cursors,
    committed: Cursors,
    /// Whether this run owns the table. Only then does it report offsets to the group.
    is_writing: bool,
    /// The total time that the reader has waited for records, not counting waits for the sink.
    waited: Duration,
    /// For each partition that is behind, its offset and the value of `waited` when it reached it.
    behind: BTreeMap<i32, (i64, Duration)>,
    /// Whether the reader holds messages back until the partitions are listed again.
    is_awaited: bool,
}

impl LagMonitor {
    pub(crate) fn new(client: Arc<Client>) -> Arc<Self> {
        Arc::new(Self { client, state: Mutex::default(), started: Once::new() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(crate) fn begin(&self, cursors: &Cursors, logs: &Watermarks) {
        let (fetched, committed) = (cursors.clone(), cursors.clone());
        *self.state() = State { logs: logs.clone(), fetched, committed, ..State::default() };
    }

    pub(crate) fn partitions(&self) -> Vec<i32> {
        self.state().logs.keys().copied().collect()
    }

    /// Returns each partition's end offset, as of the last listing.
    pub(crate) fn ends(&self) -> Offsets {
        self.state().logs.iter().map(|(partition, log)| (*partition, log.end)).collect()
    }

    pub(crate) fn fetched(&self, cursors: &Cursors, waited: Duration, awaits_listing: bool) {
        let mut state = self.state();
        state.fetched.clone_from(cursors);
        state.waited += waited;
        state.is_awaited = awaits_listing;
    }

    /// Starts the monitor's thread, unless it is running. It ends when the monitor is dropped.
    pub(crate) fn start(self: &Arc<Self>, table: &Storage) {
        let (weak, table) = (Arc::downgrade(self), table.clone());
        let (mut reported, mut reported_at) = (Cursors::new(), Instant::now());
        let keep_watching = move || {
            let is_awaited = || weak.upgrade().is_some_and(|it| it.state().is_awaited);
            while let Some(monitor) = weak.upgrade() {
                let state = monitor.state();
                let committed = Some(state.committed.clone()).filter(|_| state.is_writing);
                drop(state);
                let due =
                    committed.filter(|it| *it != reported || reported_at.elapsed() >= REPORT_PAUSE);
                if monitor.refresh()
                    && let Some(committed) = due
                    && monitor.report(CommitMode::Async).is_ok()
                {
                    (reported, reported_at) = (committed, Instant::now());
                }
                monitor.show_lag(&table);
                drop(monitor);
                for _ in 0..PAUSE.as_millis() / SHORT_PAUSE.as_millis() {
                    thread::sleep(SHORT_PAUSE);
                    if is_awaited() {
                        break;
                    }
                }
            }
        };
        self.started.call_once(|| {
            if let Err(error) = threads::spawn(keep_watching) {
                tracing::warn!("the topic's lag is not watched: {error}");
            }
        });
    }

    fn report(&self, mode: CommitMode) -> KafkaResult<()> {
        let state = self.state();
        let known =
            state.committed.iter().filter(|(partition, _)| state.logs.contains_key(partition));
        let list = self
            .client
            .list(known.map(|(partition, cursor)| (*partition, Offset::Offset(cursor.offset))))?;
        drop(state);
        self.client.commit(&list, mode)
    }

    /// Refreshes the end offsets and the health checks. Returns whether the cluster answered.
    fn refresh(&self) -> bool {
        self.client.serve_events();
        let logs = match self.client.logs() {
            Ok(logs) => logs,
            Err(error) => {
                self.client.note_silence(&self.client.cause_of(&error).1);
                self.state().behind.clear();
                return false;
            }
        };
        self.client.note_answer();
        let mut state = self.state();
        let mut behind = BTreeMap::new();
        for (partition, log) in &logs {
            let offset = state.fetched.get(partition).map_or(0, |cursor| cursor.offset);
            if offset < log.end {
                let since = state.behind.get(partition).filter(|since| since.0 == offset);
                behind.insert(*partition, since.copied().unwrap_or((offset, state.waited)));
            }
        }
        let starving = behind.iter().filter(|(_, since)| state.waited - since.1 >= STARVING_MAX);
        self.note_starving(starving.map(|(partition, _)| *partition));
        (state.logs, state.behind) = (logs, behind);
        true
    }

    pub(crate) fn note_starving(&self, mut partitions: impl Iterator<Item = i32>) {
        let Some(partition) = partitions.next() else {
            self.client.settings.health.pass(HEALTH_CHECK);
            return;
        };
        let topic = &self.client.settings.topic;
        let problem = format!(
            "partition {partition} of topic {topic} has more records, but fetches return none"
        );
        if self.client.settings.health.fail_after(HEALTH_CHECK, Duration::ZERO, problem.clone()) {
            tracing::warn!("{problem}");
        }
    }

    fn show_lag(&self, table: &Storage) {
        let state = self.state();
        let (mut of_behind, mut of_all) = (Vec::new(), Vec::new());
        for (partition, log) in &state.logs {
            let cursor = state.committed.get(partition);
            let lag = (log.end - cursor.map_or(0, |cursor| cursor.offset)).max(0);
            set_lag(table, *partition, lag);
            let millis = cursor.and_then(|cursor| cursor.last?.millis);
            of_behind.extend(millis.filter(|_| lag > 0));
            of_all.extend(millis);
        }
        // A partition that has caught up does not hold the watermark back.
        if let Some(millis) = of_behind.into_iter().min().or(of_all.into_iter().max()) {
            gauge!("weir_source_watermark_timestamp_seconds", table.labels(None))
                .set(millis as f64 / 1e3);
        }
    }
}

pub(crate) fn set_lag(table: &Storage, partition: i32, offsets: i64) {
    gauge!("weir_source_lag_offsets", table.labels(Some(("partition", partition.to_string()))))
        .set(offsets as f64);
}

#[async_trait(?Send)]
impl CheckpointListener for Arc<LagMonitor> {
    fn committed(&mut self, positions: &Positions) {
        let cursors = cursor::of_topic(&self.client.settings.topic, positions);
        let mut state = self.state();
        state.committed.extend(cursors.unwrap_or_default());
        state.is_writing = true;
    }

    /// Reports the final offsets to the group, without waiting long for a cluster that is down.
    async fn close(&mut self) {
        let monitor = self.clone();
        let (done, outcome) = tokio::sync::oneshot::channel();
        // If no thread starts, the warning below says that the offsets are not reported.
        let _ = threads::spawn(move || done.send(monitor.report(CommitMode::Sync)));
        match tokio::time::timeout(ANSWER_TIME, outcome).await {
            Ok(Ok(Ok(()))) => {}
            Ok(Ok(Err(error))) => tracing::warn!("{}", unreported(&error)),
            _ => tracing::warn!("{}", unreported(&"Kafka does not answer")),
        }
    }
}
