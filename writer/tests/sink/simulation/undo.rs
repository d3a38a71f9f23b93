//! Restores and deletes that crash and are run again, between the runs of a job.
//!
//! A restore may only show states that the table has had. Afterwards the job reads other input from the restored
//! position on, so a row, a kept delete or an index entry that outlives the restore gives wrong rows.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use weir_writer::maintenance::{AlterRequest, MaintenanceBuilder};
use weir_writer::{ErrorKind, Result};

use super::services::with_services;
use super::{Job, for_each_seed, on_simulated_time, overlap_runs};
use crate::support::model::{OrderBy, random_change};
use crate::support::rows::Change;
use crate::support::store::{Call, Fault};
use crate::support::{KINDS, Kind, Lake};

const ROWS: usize = 30;

fn changes(kind: Kind, random: &mut StdRng) -> Vec<Change> {
    let mut change = || random_change(random, 4, 0);
    let all = std::iter::repeat_with(&mut change);
    all.filter(|it| kind != Kind::Append || !it.is_delete).take(ROWS).collect()
}

/// A job with late rows, deletes, moves and eager services, which has loaded its source.
async fn loaded_job(random: &mut StdRng) -> Job {
    let kind = *KINDS.choose(random).unwrap();
    let has_index = kind != Kind::Append && random.random();
    let lake = if has_index { Lake::with_state_index(kind) } else { Lake::new(kind) };
    let mut job = with_services(Job::on(lake, kind, false, 0, random), random);
    if kind != Kind::Append {
        job.order_by = OrderBy::Version;
        job.builder = job.builder.option("ordering.fields", job.order_by.fields());
    }
    job.builder = job.builder.option("iceberg.enabled", random.random_ratio(1, 3));
    job.source = changes(kind, random).into();
    job.finish(|_| None).await;
    job
}

/// Runs a command until it succeeds. Each attempt crashes a little later, and is followed by `check`.
async fn through_crashes(
    job: &Job,
    random: &mut StdRng,
    command: impl AsyncFn(MaintenanceBuilder) -> Result<()>,
    check: impl AsyncFn(),
) {
    let mut last_call = 0;
    for crashes in 0.. {
        last_call += random.random_range(1..25);
        let fault = *[Fault::CrashBefore, Fault::CrashAfter].choose(random).unwrap();
        let process = (job.lake)
            .process(move |it: &Call| if it.number == last_call { fault } else { Fault::None });
        let outcome = command(job.builder.clone().store(process.clone()).maintenance()).await;
        check().await;
        if !process.is_dead() {
            outcome.unwrap();
            assert!(crashes > 0);
            return;
        }
        assert!(outcome.err().is_none_or(|it| it.kind() == ErrorKind::Unavailable));
        // The dead process's claims run out.
        tokio::time::sleep(Duration::from_secs(3600)).await;
    }
}

#[test]
fn a_restore_returns_to_its_commit_whenever_it_crashes() {
    for_each_seed(0..6, "a_restore_returns", |seed| {
        on_simulated_time(async {
            let random = &mut StdRng::seed_from_u64(seed);
            let mut job = loaded_job(random).await;
            let mut table = job.builder.maintenance().open().await.unwrap();
            let (saved, good) = (table.savepoint(None).await.unwrap(), job.source.to_vec());
            job.source = [good.clone(), changes(job.kind, random)].concat().into();
            overlap_runs(&job, random, |_| None).await;
            // The claims of the dead runs run out.
            tokio::time::sleep(Duration::from_secs(3600)).await;

            job.host.lock().unwrap().acknowledged = ROWS;
            let restore = async |table: MaintenanceBuilder| {
                table.restore(saved).await?.sync_error.map_or(Ok(()), Err)
            };
            let is_an_earlier_state = async || {
                let (rows, position) = job.lake.frozen().state().await;
                assert!(position >= ROWS);
                assert_eq!(rows, job.rows_at(position), "at position {position}");
            };
            through_crashes(&job, random, restore, is_an_earlier_state).await;
            assert_eq!(job.check().await, ROWS);

            job.source = [good, changes(job.kind, random)].concat().into();
            job.finish(|_| None).await;
            assert_eq!(job.builder.maintenance().verify().await.unwrap().faults, []);
        })
    });
}

#[test]
fn a_delete_is_whole_and_its_purge_ends_whenever_they_crash() {
    for_each_seed(0..6, "a_delete_is_whole", |seed| {
        on_simulated_time(async {
            let random = &mut StdRng::seed_from_u64(seed);
            let job = loaded_job(random).await;
            let (lake, before) = (&job.lake, job.rows_at(ROWS));
            let id = before.choose(random).unwrap().id;
            let after = Vec::from_iter(before.iter().filter(|it| it.id != id).cloned());
            let request = AlterRequest::default().remove_rows_where("id", id.to_string());
            let request = request.with_old_versions(true);

            let delete = async |table: MaintenanceBuilder| {
                table.alter(&request).await?;
                table.open().await?.purge().await.map(drop)
            };
            let is_whole = async || {
                let (rows, position) = lake.frozen().state().await;
                assert!(rows == before || rows == after, "{rows:?}");
                assert_eq!(position, ROWS);
                lake.assert_hudi_sees_the_live_files().await;
            };
            through_crashes(&job, random, delete, is_whole).await;

            assert_eq!(lake.rows().await, after);
            let status = lake.status().await;
            let live = status.base_files.files + status.log_files.files;
            assert_eq!(lake.data_files().await.len() as u64, live, "{status:#?}");
            for snapshot in lake.snapshots().await {
                assert_eq!(snapshot.rows, after);
            }
        })
    });
}
