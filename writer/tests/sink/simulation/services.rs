//! The same simulation with compaction, clustering, cleaning and archival, in the job and in
//! processes beside it, all of which fail and crash.

use std::panic::catch_unwind;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use weir_compaction::{Services, When};
use weir_timeline::Action;
use weir_timeline::TableVersion::{Nine, Six};
use weir_writer::{ErrorKind, Result};

use super::{
    Job, Sabotage, finish_after_late_writes, for_each_seed, on_simulated_time, overlap_runs,
    random_faults,
};
use crate::support::catalog::unless_catalog_is_down;
use crate::support::instant_of;
use crate::support::store::{Call, Fault, Verb};
use crate::support::{KINDS, Kind};

fn job(kind: Kind, rows: i64, random: &mut StdRng) -> Job {
    with_services(Job::new(kind, random.random(), rows, random), random)
}

pub(super) fn with_services(job: Job, random: &mut StdRng) -> Job {
    let mut job = Job { has_services: true, rows_per_commit: 3, ..job };
    let policies = ["KEEP_LATEST_COMMITS", "KEEP_LATEST_FILE_VERSIONS"];
    job.builder = job
        .builder
        .option("hoodie.table.services.enabled", true)
        .option("compaction.tasks", 2)
        .option("compaction.delta_commits", random.random_range(1..4))
        .option("clustering.delta_commits", random.random_range(1..4))
        .option("clean.policy", policies.choose(random).unwrap())
        .option("clean.retain_commits", 1)
        .option("clean.retain_file_versions", 1)
        .option("archive.min_commits", 2)
        .option("archive.max_commits", 3);
    job
}

/// What `weir compact --schedule`, `weir cluster` and `weir clean` do.
async fn tend(services: &mut Services) -> Result<()> {
    services.plan_compaction(When::Now).await?;
    services.plan_clustering(When::Now).await?;
    for plan in
        [services.pending(Action::Compaction), services.pending(Action::Clustering)].concat()
    {
        services.run(&plan, true).await?;
    }
    services.clean().await?;
    services.archive().await?;
    unless_catalog_is_down(services.sync().await)
}

async fn offline(job: &Job, script: impl FnMut(&Call) -> Fault + Send + 'static) -> bool {
    let process = job.lake.process(script);
    let outcome = async {
        tend(&mut job.lake.offline(process.clone(), &[("compaction.tasks", "2")]).await?).await
    };
    if let Err(error) = outcome.await {
        let is_expected = matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::NotFound);
        assert!(is_expected, "an offline service failed for good: {error}");
    }
    job.check().await;
    process.is_dead()
}

/// Once the faults have stopped, one more round must leave no stray files or pending plans.
async fn assert_tidy(job: &Job) {
    offline(job, |_| Fault::None).await;
    offline(job, |_| Fault::None).await;
    let status = job.lake.status().await;
    assert_eq!((status.pending.len(), status.log_files.files), (0, 0), "{status:#?}");
    assert!(status.file_groups <= if job.kind == Kind::Append { 2 } else { 4 }, "{status:#?}");
    // A commit stays on the timeline for as long as one of its logs is retained, and so do later ones.
    let first_log = job.lake.files(".log.").await.iter().map(|it| instant_of(it)).min();
    let mut commits = job.lake.commits().await;
    commits.retain(|it| first_log.as_ref().is_none_or(|first| it < first));
    assert!(commits.len() <= 6, "{status:#?}");
    job.lake.repair().await;
    assert_eq!(job.lake.faults().await, [""; 0]);
    assert_eq!(job.check().await, job.source.len());
}

fn simulate(seed: u64, sabotage: Sabotage) -> Vec<Vec<Call>> {
    on_simulated_time(async {
        let random = &mut StdRng::seed_from_u64(seed);
        let job = job(
            *[Kind::Mor, Kind::Mor, Kind::Append, Kind::Cow].choose(random).unwrap(),
            60,
            random,
        );
        run_beside_offline_services(&job, random, sabotage).await
    })
}

pub(super) async fn run_beside_offline_services(
    job: &Job,
    random: &mut StdRng,
    sabotage: Sabotage,
) -> Vec<Vec<Call>> {
    let calls = work_beside_offline_services(job, random, sabotage).await;
    assert_tidy(job).await;
    calls
}

pub(super) async fn work_beside_offline_services(
    job: &Job,
    random: &mut StdRng,
    sabotage: Sabotage,
) -> Vec<Vec<Call>> {
    let start_beside = |_| {
        let (job, mut random) = (job.clone(), StdRng::seed_from_u64(random.random()));
        tokio::spawn(async move {
            for _ in 0..5 {
                tokio::time::sleep(Duration::from_millis(1 << random.random_range(3..15))).await;
                offline(&job, random_faults(random.random(), sabotage)).await;
            }
        })
    };
    let beside: Vec<_> = (0..2).map(start_beside).collect();
    let calls = overlap_runs(job, random, sabotage).await;
    for process in beside {
        process.await.unwrap();
    }
    finish_after_late_writes(job, sabotage).await;
    calls
}

#[test]
fn services_that_fail_lose_and_duplicate_nothing() {
    for_each_seed(0..24, "services_that_fail", |seed| drop(simulate(seed, |_| None)));
}

#[test]
fn a_seed_replays_the_services_too() {
    for seed in 0..4 {
        assert_eq!(simulate(seed, |_| None), simulate(seed, |_| None), "seed {seed}");
    }
}

#[test]
fn broken_services_are_caught() {
    let sabotages: [(&str, Sabotage); 2] = [
        ("the cleaner records files that it has not deleted", |call| {
            (call.verb == Verb::Delete && !call.path.contains(".hoodie")).then_some(Fault::Swallow)
        }),
        ("archival deletes instants that it has not stored", |call| {
            (["/snapshots/", "_0.parquet", "/archived/"].iter().any(|it| call.writes(it)))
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

#[test]
fn a_crash_before_and_after_every_write_of_the_services_loses_nothing() {
    for (kind, version) in KINDS.into_iter().zip([Six, Nine, Nine]).chain([(Kind::Mor, Six)]) {
        let untended = on_simulated_time(async {
            let mut job = job(kind, 15, &mut StdRng::seed_from_u64(1));
            job.lake.version = version;
            job.builder = job.builder.option("hoodie.write.table.version", version);
            let builder = job.builder.clone().option("hoodie.table.services.enabled", false);
            Job { builder, ..job.clone() }.finish(|_| None).await;
            job
        });
        for fault in [Fault::CrashBefore, Fault::CrashAfter] {
            let crashes_at = |write: &usize| {
                on_simulated_time(async {
                    let (job, mut left) =
                        (Job { lake: untended.lake.restarted(), ..untended.clone() }, *write + 1);
                    let script = move |call: &Call| {
                        left -= usize::from(!matches!(call.verb, Verb::Get | Verb::List));
                        if left == 0 { fault } else { Fault::None }
                    };
                    let has_crashed = offline(&job, script).await;
                    assert_tidy(&job).await;
                    has_crashed
                })
            };
            assert!((0..).take_while(crashes_at).count() > 20, "{kind:?}");
        }
    }
}
