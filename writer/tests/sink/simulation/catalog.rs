//! The simulation of the services, on MOR tables with a catalog whose keys move and return.
//!
//! At any moment, the base files alone must hold no key twice, and must not lack a key that has only moved.

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::services::{with_services, work_beside_offline_services};
use super::{Job, for_each_seed, on_simulated_time};
use crate::support::model::{OrderBy, random_change};
use crate::support::rows::Row;
use crate::support::{Kind, Lake, catalog};

impl Job {
    /// The base files must have the keys of one earlier state, each in its partition of that time. They may
    /// lack only keys that were deleted since.
    pub(super) fn check_base_rows(&self, rows: &[Row], position: usize) {
        let ids = |rows: &[Row]| BTreeSet::from_iter(rows.iter().map(|row| row.id));
        assert_eq!(ids(rows).len(), rows.len(), "a key is in two base files: {rows:?}");
        if self.limits_plans {
            return;
        }
        let mut lasting = ids(&self.rows_at(position));
        let is_of_a_state =
            (0..=position).rev().map(|earlier| self.rows_at(earlier)).any(|state| {
                lasting = &lasting & &ids(&state);
                let is_in_state =
                    |row: &Row| state.iter().any(|it| (it.id, &it.part) == (row.id, &row.part));
                rows.iter().all(is_in_state) && lasting.is_subset(&ids(rows))
            });
        assert!(is_of_a_state, "the base files lack a key at position {position}: {rows:?}");
    }
}

fn simulate(seed: u64, registers: bool) {
    on_simulated_time(async {
        let random = &mut StdRng::seed_from_u64(seed);
        let job = Job::on(Lake::with_state_index(Kind::Mor), Kind::Mor, random.random(), 0, random);
        let mut job = with_services(job, random);
        job.source = (0..90).map(|serial| random_change(random, 6, serial / 20)).collect();
        (job.order_by, job.has_catalog) = (OrderBy::Version, true);
        job.limits_plans = random.random_ratio(1, 3);
        job.builder = (job.builder)
            .option("ordering.fields", job.order_by.fields())
            .option("compaction.delta_commits", random.random_range(1..6))
            .option("compaction.target_io", if job.limits_plans { 0.001 } else { 512000.0 });
        if registers {
            job.builder = catalog::with_catalog(job.builder);
        }

        work_beside_offline_services(&job, random, |_| None).await;
    });
}

#[test]
fn every_key_is_in_one_base_file() {
    for_each_seed(0..12, "every_key_is_in_one", |seed| simulate(seed, true));
}

#[test]
fn a_key_in_two_base_files_is_caught() {
    assert!((0..8).any(|seed| catch_unwind(|| simulate(seed, false)).is_err()));
}
