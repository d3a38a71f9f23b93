//! The simulation of the services, on MOR tables with a catalog whose keys move and return.
//!
//! At any moment, the base files alone must hold no key twice.

use std::panic::catch_unwind;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::services::{with_services, work_beside_offline_services};
use super::{Job, for_each_seed, on_simulated_time};
use crate::support::model::{OrderBy, random_change};
use crate::support::{Kind, Lake, catalog};

fn simulate(seed: u64, registers: bool) {
    on_simulated_time(async {
        let random = &mut StdRng::seed_from_u64(seed);
        let job = Job::on(Lake::with_state_index(Kind::Mor), Kind::Mor, random.random(), 0, random);
        let mut job = with_services(job, random);
        job.source = (0..90).map(|serial| random_change(random, 6, serial / 20)).collect();
        (job.order_by, job.has_catalog) = (OrderBy::Version, true);
        job.builder = (job.builder)
            .option("ordering.fields", job.order_by.fields())
            .option("compaction.delta_commits", random.random_range(1..6))
            .option("compaction.target_io", [512000.0, 0.001].choose(random).unwrap());
        if registers {
            job.builder = catalog::with_catalog(job.builder);
        }

        work_beside_offline_services(&job, random, |_| None).await;
    });
}

#[test]
fn no_key_is_in_two_base_files() {
    for_each_seed(0..12, "no_key_is_in_two", |seed| simulate(seed, true));
}

#[test]
fn a_key_in_two_base_files_is_caught() {
    assert!((0..8).any(|seed| catch_unwind(|| simulate(seed, false)).is_err()));
}
