//! The real sink on a store that fails, with time that is simulated, against a plain map.
//!
//! At any moment the table must hold exactly the source up to its stored position, no acknowledged
//! position may be lost, and Hudi's readers, who go by file names, must see no other file. Once the
//! faults stop, a run must finish the load.

mod catalog;
mod iceberg;
mod index;
mod late_rows;
mod services;
mod undo;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use weir_writer::{ErrorKind, Handle, Result, Sink, SinkBuilder};

use crate::support::catalog::unless_catalog_is_down;
use crate::support::model::{Model, OrderBy};
use crate::support::rows::{self, Change, Row};
use crate::support::store::{Call, Fault, Process, Verb};
use crate::support::{KINDS, Kind, Lake, VERSIONS, at, instant_of, offset, seeds};

/// A way to break the protocol on purpose, which the simulation must notice.
type Sabotage = fn(&Call) -> Option<Fault>;

/// What a job keeps outside the table.
#[derive(Default)]
struct Host {
    /// Only the newest run may complete a checkpoint.
    newest_run: usize,
    handle: Option<Vec<u8>>,
    /// The position of the last checkpoint, which the source cannot go back behind.
    checkpointed: usize,
    acknowledged: usize,
}

#[derive(Clone)]
struct Job {
    lake: Lake,
    kind: Kind,
    builder: SinkBuilder,
    source: Arc<[Change]>,
    order_by: OrderBy,
    rows_per_commit: usize,
    is_two_phase: bool,
    has_services: bool,
    has_catalog: bool,
    /// Whether `compaction.target_io` may leave some groups behind the others.
    limits_plans: bool,
    host: Arc<Mutex<Host>>,
}

impl Job {
    fn new(kind: Kind, is_two_phase: bool, rows: i64, random: &mut StdRng) -> Self {
        Self::on(Lake::new(kind), kind, is_two_phase, rows, random)
    }

    fn on(lake: Lake, kind: Kind, is_two_phase: bool, rows: i64, random: &mut StdRng) -> Self {
        let lake = lake.of_version(*VERSIONS.choose(random).unwrap());
        let mut change = |serial| Change {
            is_delete: kind != Kind::Append && random.random_ratio(1, 5),
            ..rows::upsert(random.random_range(0..8), serial, "")
        };
        let source = (0..rows).map(&mut change).collect();
        let builder = lake
            .builder()
            .option("write.tasks", random.random_range(1..3))
            .option("write.batch.size", [256.0, 0.0001].choose(random).unwrap())
            .option("write.buffer.type", ["NONE", "BOUNDED_IN_MEMORY"].choose(random).unwrap())
            .option(
                "hoodie.write.markers.type",
                ["DIRECT", "TIMELINE_SERVER_BASED"].choose(random).unwrap(),
            );
        Self {
            lake,
            kind,
            builder,
            source,
            order_by: OrderBy::Arrival,
            rows_per_commit: 5,
            is_two_phase,
            has_services: false,
            has_catalog: false,
            limits_plans: false,
            host: Arc::default(),
        }
    }

    /// One process, from its start to its end or its first error.
    async fn run(self, process: Arc<Process>) -> Result<()> {
        let (run, handle) = {
            let mut host = self.host.lock().unwrap();
            host.newest_run += 1;
            (
                host.newest_run,
                host.handle.as_deref().map(|bytes| Handle::from_bytes(bytes).unwrap()),
            )
        };
        let outcome = async {
            let mut sink =
                self.builder.clone().store(process.clone()).restore(handle).open().await?;
            match self.load(&mut sink, run, &process).await {
                Ok(()) => unless_catalog_is_down(sink.close().await),
                Err(error) => Err(sink.abort().await.map_or(error.clone(), |_| error)),
            }
        };
        let outcome = outcome.await;
        if let Err(error) = &outcome {
            let is_expected = matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Fenced);
            assert!(
                is_expected || self.host.lock().unwrap().newest_run != run,
                "run {run} failed for good: {error}"
            );
        }
        outcome
    }

    async fn load(&self, sink: &mut Sink, run: usize, process: &Process) -> Result<()> {
        let start = offset(sink.positions());
        if self.is_two_phase {
            let host = self.host.lock().unwrap();
            assert!(
                host.newest_run != run || start == host.checkpointed,
                "the table is at {start}, the host at {}",
                host.checkpointed
            );
        }
        let mut earlier = None;
        for (index, changes) in self.source[start..].chunks(self.rows_per_commit).enumerate() {
            for changes in changes.chunks(2) {
                sink.write(&rows::batch(changes)).await?;
            }
            let end = start + index * self.rows_per_commit + changes.len();
            let commit = if self.is_two_phase {
                let handle = sink.prepare(at(end)).await?;
                let mut host = self.host.lock().unwrap();
                if host.newest_run != run || process.is_dead() {
                    break;
                }
                (host.handle, host.checkpointed) = (Some(handle.to_bytes()), end);
                // Every third notice of a completed checkpoint is lost.
                if end.is_multiple_of(3) && end < self.source.len() {
                    continue;
                }
                sink.commit(&handle)
            } else {
                sink.checkpoint(at(end))
            };
            // The next rows are written while this commit is under way.
            self.acknowledge(earlier.replace((commit, end))).await?;
        }
        self.acknowledge(earlier).await
    }

    async fn acknowledge(&self, commit: Option<(weir_writer::Pending<()>, usize)>) -> Result<()> {
        if let Some((commit, end)) = commit {
            commit.await?;
            // A compaction soon mends the base files, so a fault in them may last for only one commit.
            if self.has_catalog {
                self.check().await;
            }
            let mut host = self.host.lock().unwrap();
            host.acknowledged = host.acknowledged.max(end);
        }
        Ok(())
    }

    fn rows_at(&self, position: usize) -> Vec<Row> {
        let source = &self.source[..position];
        let mut model = Model::new(self.order_by, self.lake.has_state_index());
        model.apply(source);
        if self.kind == Kind::Append { rows::after(self.kind, source) } else { model.rows() }
    }

    /// Returns the table's position.
    async fn check(&self) -> usize {
        let acknowledged = self.host.lock().unwrap().acknowledged;
        let lake = self.lake.frozen();
        let (rows, position) = lake.state().await;
        assert!(
            position >= acknowledged,
            "{acknowledged} was acknowledged, and the table is at {position}"
        );
        assert_eq!(rows, self.rows_at(position), "at position {position}");
        self.check_snapshots(&lake, position).await;
        if self.has_catalog {
            self.check_base_rows(&lake.base_rows().await, position);
        }
        lake.assert_hudi_sees_the_live_files().await;
        if self.has_services {
            return position;
        }
        let (strays, commits) = (lake.strays().await, lake.commits().await);
        let passes_for_archived =
            |path: &&String| commits.first().is_some_and(|first| instant_of(path) < *first);
        assert_eq!(
            strays.iter().find(passes_for_archived),
            None,
            "Hudi would read a file that was never committed"
        );
        for commit in commits {
            let files = lake.timeline(&commit).await;
            assert_eq!(
                files.len(),
                3,
                "an instant is completed once, and never also rolled back: {files:?}"
            );
        }
        position
    }

    /// A run without faults, which must finish the load and leave nothing pending.
    async fn finish(&self, sabotage: Sabotage) {
        let process = self.lake.process(move |call| sabotage(call).unwrap_or(Fault::None));
        // With a catalog, a run retries its last sync, and may wait for a gap that a lost notice denies it.
        let patience = Duration::from_secs(if self.has_catalog { 60 } else { 10 });
        let run = tokio::time::timeout(patience, self.clone().run(process)).await;
        run.expect("the last run is stuck").expect("the last run has failed");
        assert_eq!(self.check().await, self.source.len());
        let timeline = self.lake.timeline("").await;
        let is_completed = |path: &String| {
            let is_pending =
                |name: &String| name.ends_with("requested") || name.ends_with("inflight");
            timeline.iter().any(|other| other.starts_with(&path[..17]) && !is_pending(other))
        };
        assert_eq!(
            timeline.iter().find(|path| !is_completed(path)),
            None,
            "an instant is still pending"
        );
    }
}

fn on_simulated_time<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(work)
}

fn random_faults(seed: u64, sabotage: Sabotage) -> impl FnMut(&Call) -> Fault + Send + 'static {
    let mut random = StdRng::seed_from_u64(seed);
    let throttled_percent = *[0, 0, 5, 30].choose(&mut random).unwrap();
    move |call| {
        let time = Duration::from_millis(1 << random.random_range(0..16));
        let fault = match random.random_range(0..1000) {
            0..3 => Fault::CrashBefore,
            3..6 => Fault::CrashAfter,
            6..8 => Fault::Deny,
            // A host does not start a second run before the first has read the table.
            8..18 if call.number > 2 => Fault::PauseBefore(time),
            18..28 if call.number > 2 => Fault::PauseAfter(time),
            28..48 => Fault::LoseReply,
            48..68 => Fault::Late(time),
            68..88 => Fault::Conflict,
            88..200 => Fault::Delay(time / 256),
            _ if random.random_ratio(throttled_percent, 100) => Fault::Throttle,
            _ => Fault::None,
        };
        sabotage(call).unwrap_or(fault)
    }
}

/// Returns every call of every run.
fn simulate(seed: u64, sabotage: Sabotage) -> Vec<Vec<Call>> {
    on_simulated_time(async {
        let random = &mut StdRng::seed_from_u64(seed);
        let job = Job::new(*KINDS.choose(random).unwrap(), random.random(), 40, random);
        let calls = overlap_runs(&job, random, sabotage).await;
        finish_after_late_writes(&job, sabotage).await;
        calls
    })
}

async fn overlap_runs(job: &Job, random: &mut StdRng, sabotage: Sabotage) -> Vec<Vec<Call>> {
    let mut runs = Vec::new();
    for _ in 0..random.random_range(2..7) {
        let process = job.lake.process(random_faults(random.random(), sabotage));
        let job =
            if job.lake.has_state_index() { index::unsettled(job, random) } else { job.clone() };
        let run = tokio::spawn(job.clone().run(process.clone()));
        // The next run starts whether or not this one has ended.
        let longest = if job.has_services { 17 } else { 12 };
        tokio::time::sleep(Duration::from_millis(1 << random.random_range(3..longest))).await;
        while !run.is_finished()
            && !process.calls().iter().any(|call| call.path.ends_with(".properties"))
        {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        job.check().await;
        runs.push((process, run));
    }
    let mut calls = Vec::new();
    for (process, run) in runs {
        // The injected faults may make the run fail.
        let _ = tokio::time::timeout(Duration::from_secs(3600), run)
            .await
            .expect("a run is stuck")
            .unwrap();
        job.check().await;
        calls.push(process.calls());
    }
    calls
}

async fn finish_after_late_writes(job: &Job, sabotage: Sabotage) {
    tokio::time::sleep(Duration::from_secs(60)).await;
    job.check().await;
    job.finish(sabotage).await;
}

fn for_each_seed(usual: std::ops::Range<u64>, test: &str, simulate: fn(u64)) {
    for seed in seeds(usual) {
        assert!(
            catch_unwind(|| simulate(seed)).is_ok(),
            "replay with: WEIR_SEEDS={seed}..{} cargo test --workspace --test sink {test}",
            seed + 1
        );
    }
}

#[test]
fn random_faults_lose_and_duplicate_nothing() {
    for_each_seed(0..60, "random_faults", |seed| drop(simulate(seed, |_| None)));
}

#[test]
fn a_seed_replays_every_call() {
    for seed in 0..10 {
        assert_eq!(simulate(seed, |_| None), simulate(seed, |_| None), "seed {seed}");
    }
}

#[test]
fn a_broken_protocol_is_caught() {
    let sabotages: [(&str, Sabotage); 3] = [
        ("a commit is acknowledged without its completed file", |call| {
            call.completes_a_commit().then_some(Fault::Swallow)
        }),
        ("a data file is not durable at its commit", |call| {
            (call.writes_data() && call.number % 7 == 0).then_some(Fault::Swallow)
        }),
        ("recovery does not see the timeline", |call| {
            (call.verb == Verb::List
                && ["/timeline", "/.hoodie"].iter().any(|it| call.path.ends_with(it)))
            .then_some(Fault::Swallow)
        }),
    ];
    for (what, sabotage) in sabotages {
        assert!(
            (0..20).any(|seed| catch_unwind(|| simulate(seed, sabotage)).is_err()),
            "not caught: {what}"
        );
    }
}

/// Crashes a run at its call `first`, and the recovery at its call `second`. Says whether the run got so far.
fn crash_twice(
    kind: Kind,
    is_two_phase: bool,
    (first, fault): (usize, Fault),
    second: usize,
) -> bool {
    on_simulated_time(async {
        let job = Job::new(
            kind,
            is_two_phase,
            10,
            &mut StdRng::seed_from_u64(kind as u64 + 3 * u64::from(is_two_phase)),
        );
        let mut has_crashed = Vec::new();
        for number in [first, second] {
            let process = job
                .lake
                .process(move |call| if call.number == number { fault } else { Fault::None });
            // The injected crash may make the run fail.
            let _ = job.clone().run(process.clone()).await;
            has_crashed.push(process.is_dead());
            job.check().await;
        }
        job.finish(|_| None).await;
        assert_eq!(job.lake.strays().await, [""; 0]);
        has_crashed[0]
    })
}

#[test]
fn a_crash_before_and_after_every_call_and_again_in_recovery_loses_nothing() {
    for (kind, is_two_phase) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        for fault in [Fault::CrashBefore, Fault::CrashAfter] {
            let crashes = (0..).take_while(|first| {
                let second = 10 + first * 7 % 50;
                catch_unwind(AssertUnwindSafe(|| {
                    crash_twice(kind, is_two_phase, (*first, fault), second)
                }))
                .unwrap_or_else(|_| {
                    panic!(
                        "{kind:?}, two-phase {is_two_phase}: {fault:?} call {first}, then {second}"
                    )
                })
            });
            assert!(crashes.count() > 40);
        }
    }
}
