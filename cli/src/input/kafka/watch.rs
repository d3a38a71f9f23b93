//! Watches the topic's ends for lag and health, and tells the consumer group what is committed.

use std::collections::BTreeMap;
use std::sync::{Arc, Once};
use std::thread;
use std::time::{Duration, Instant};

use metrics::gauge;
use parking_lot::{Mutex, MutexGuard};
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use weir_writer::Positions;

use super::client::{ANSWER_TIME, Client, Logs, unreported};
use super::flags::Offsets;
use super::mark::{self, Marks};
use crate::monitor::health;

const PAUSE: Duration = Duration::from_secs(1);
/// A broker forgets offsets that are not told again, and a report may have failed.
const REPORT_PAUSE: Duration = Duration::from_secs(30);
/// How long the reader may ask in vain for records that the log has.
const STARVING_MAX: Duration = Duration::from_secs(15);
const HEALTH_CHECK: &str = "fetch";

/// Shared by the reader, the writer and the watching thread.
pub(crate) struct Watch {
    client: Arc<Client>,
    state: Mutex<State>,
    started: Once,
}

#[derive(Default)]
struct State {
    logs: Logs,
    fetched: Marks,
    committed: Marks,
    /// Only the run that has the table tells the group anything.
    is_writing: bool,
    /// All the time that the reader has waited for records, as opposed to for the sink.
    waited: Duration,
    /// For each partition that is behind, its offset and `waited` when it came to that.
    behind: BTreeMap<i32, (i64, Duration)>,
}

impl Watch {
    pub(super) fn new(client: Arc<Client>) -> Arc<Self> {
        Arc::new(Self { client, state: Mutex::default(), started: Once::new() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn begin(&self, marks: &Marks, logs: &Logs) {
        let (fetched, committed) = (marks.clone(), marks.clone());
        *self.state() = State { logs: logs.clone(), fetched, committed, ..State::default() };
    }

    pub(super) fn partitions(&self) -> Vec<i32> {
        self.state().logs.keys().copied().collect()
    }

    /// Where each partition's log ended when the partitions were last listed.
    pub(super) fn ends(&self) -> Offsets {
        self.state().logs.iter().map(|(partition, log)| (*partition, log.end)).collect()
    }

    pub(super) fn fetched(&self, marks: &Marks, waited: Duration) {
        let mut state = self.state();
        state.fetched.clone_from(marks);
        state.waited += waited;
    }

    /// Notes positions that the table has stored, once this run writes it.
    pub(crate) fn committed(&self, positions: &Positions) {
        let marks = mark::of_topic(&self.client.settings.topic, positions);
        let mut state = self.state();
        state.committed.extend(marks.unwrap_or_default());
        state.is_writing = true;
    }

    /// Watches until the last other owner is gone, unless that has begun.
    pub(crate) fn start(self: &Arc<Self>, table: &str) {
        let (watch, table) = (Arc::downgrade(self), table.to_owned());
        let (mut reported, mut reported_at) = (Marks::new(), Instant::now());
        let keep_watching = move || {
            while let Some(watch) = watch.upgrade() {
                let state = watch.state();
                let committed = Some(state.committed.clone()).filter(|_| state.is_writing);
                drop(state);
                let due =
                    committed.filter(|it| *it != reported || reported_at.elapsed() >= REPORT_PAUSE);
                if watch.look()
                    && let Some(committed) = due
                    && watch.report(CommitMode::Async).is_ok()
                {
                    (reported, reported_at) = (committed, Instant::now());
                }
                watch.show_lag(&table);
                thread::sleep(PAUSE);
            }
        };
        self.started.call_once(|| drop(thread::spawn(keep_watching)));
    }

    /// Tells the group the last offsets, without waiting long for a cluster that is down.
    pub(crate) async fn finish(self: Arc<Self>) {
        let (done, outcome) = tokio::sync::oneshot::channel();
        thread::spawn(move || done.send(self.report(CommitMode::Sync)));
        match tokio::time::timeout(ANSWER_TIME, outcome).await {
            Ok(Ok(Ok(()))) => {}
            Ok(Ok(Err(error))) => tracing::warn!("{}", unreported(&error)),
            _ => tracing::warn!("{}", unreported(&"Kafka does not answer")),
        }
    }

    fn report(&self, mode: CommitMode) -> KafkaResult<()> {
        let state = self.state();
        let known =
            state.committed.iter().filter(|(partition, _)| state.logs.contains_key(partition));
        let list = self
            .client
            .list(known.map(|(partition, mark)| (*partition, Offset::Offset(mark.offset))))?;
        drop(state);
        self.client.commit(&list, mode)
    }

    /// Says whether the cluster has answered.
    fn look(&self) -> bool {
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
            let offset = state.fetched.get(partition).map_or(0, |mark| mark.offset);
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

    pub(super) fn note_starving(&self, mut partitions: impl Iterator<Item = i32>) {
        let Some(partition) = partitions.next() else {
            health::pass(HEALTH_CHECK);
            return;
        };
        let topic = &self.client.settings.topic;
        let problem = format!(
            "partition {partition} of topic {topic} has more records, but fetches return none"
        );
        if health::fail_after(HEALTH_CHECK, Duration::ZERO, problem.clone()) {
            tracing::warn!("{problem}");
        }
    }

    fn show_lag(&self, table: &str) {
        let state = self.state();
        let (mut of_behind, mut of_all) = (Vec::new(), Vec::new());
        for (partition, log) in &state.logs {
            let mark = state.committed.get(partition);
            let lag = (log.end - mark.map_or(0, |mark| mark.offset)).max(0);
            let labels = [("table", table.to_owned()), ("partition", partition.to_string())];
            gauge!("weir_source_lag_offsets", &labels).set(lag as f64);
            let millis = mark.and_then(|mark| mark.last?.millis);
            of_behind.extend(millis.filter(|_| lag > 0));
            of_all.extend(millis);
        }
        // A partition that has nothing more to give does not hold the watermark back.
        if let Some(millis) = of_behind.into_iter().min().or(of_all.into_iter().max()) {
            gauge!("weir_source_watermark_timestamp_seconds", "table" => table.to_owned())
                .set(millis as f64 / 1e3);
        }
    }
}
