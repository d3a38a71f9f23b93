//! The simulation of the services, on tables that publish Iceberg metadata.
//!
//! At any moment, every snapshot must hold the rows of one commit in files that exist and are
//! committed. Once the faults stop, the newest must hold the table's rows.

use std::panic::catch_unwind;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::services::{run_beside_offline_services, with_services};
use super::{Job, Sabotage, for_each_seed, on_simulated_time};
use crate::support::rows::{Change, in_part};
use crate::support::store::Fault;
use crate::support::{Kind, Lake, instant_of};

impl Job {
    pub(super) async fn check_snapshots(&self, lake: &Lake, position: usize) {
        let (snapshots, commits) = (lake.snapshots().await, lake.commits().await);
        let is_committed = |file: &String| {
            commits.contains(&instant_of(file)) || Some(&instant_of(file)) < commits.first()
        };
        let mut earliest = 0;
        for snapshot in snapshots {
            assert!(snapshot.files.iter().all(is_committed), "{:?}", snapshot.files);
            let mut positions = (earliest..=position).step_by(self.rows_per_commit);
            let found = positions.find(|it| self.rows_at(*it) == snapshot.rows);
            earliest = found.unwrap_or_else(|| {
                panic!("no commit from {earliest} to {position} has {:?}", snapshot.rows)
            });
        }
    }
}

fn simulate(seed: u64, sabotage: Sabotage) {
    on_simulated_time(async {
        let random = &mut StdRng::seed_from_u64(seed);
        let kind = *[Kind::Mor, Kind::Mor, Kind::Append, Kind::Cow].choose(random).unwrap();
        let has_moves = kind != Kind::Append && random.random();
        let lake = if has_moves { Lake::with_state_index(kind) } else { Lake::new(kind) };
        let mut job = with_services(Job::on(lake, kind, random.random(), 60, random), random);
        job.builder = job.builder.option("iceberg.enabled", true);
        if has_moves {
            let mut moved = |it: &Change| in_part(["p0", "p1"].choose(random).unwrap(), it.clone());
            job.source = job.source.iter().map(&mut moved).collect();
        }

        run_beside_offline_services(&job, random, sabotage).await;

        assert_eq!(job.lake.published_rows().await, Some(job.rows_at(job.source.len())));
        let version = job.lake.latest_iceberg_version().await.unwrap();
        assert_eq!(job.lake.get("metadata/version-hint.text").await, version.to_string());
    });
}

#[test]
fn every_snapshot_is_a_committed_state() {
    for_each_seed(0..16, "every_snapshot_is", |seed| simulate(seed, |_| None));
}

#[test]
fn a_snapshot_without_its_manifest_is_caught() {
    let sabotage: Sabotage = |call| call.writes("-m0.avro").then_some(Fault::Swallow);
    assert!(catch_unwind(|| simulate(0, sabotage)).is_err());
}
