//! The state index: one row for each key, whatever becomes of its cache.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;
use weir_compaction::When;
use weir_writer::parts::{Assigner, Keyed, Router, Task};
use weir_writer::{ErrorKind, Positions, SinkBuilder, Stats};

use crate::support::rows::{Change, Row, after, after_global, batch, in_part, numbered, upsert};
use crate::support::store::{Fault, Process, Verb, once};
use crate::support::{Kind, Lake, assert_fails, commit_and_rest, instant_of, rest};

const KEYED: [Kind; 2] = [Kind::Cow, Kind::Mor];
const ORDERED: (&str, &str) = ("ordering.fields", "version");
const DAY_MILLISECONDS: u64 = 86_400_000;

fn with(lake: &Lake, options: &[(&str, &str)]) -> SinkBuilder {
    options.iter().fold(lake.builder(), |builder, (key, value)| builder.option(*key, value))
}

async fn run(builder: SinkBuilder, changes: &[Change]) -> weir_writer::Result<Stats> {
    let mut sink = builder.open().await?;
    sink.write(&batch(changes)).await?;
    sink.checkpoint(Positions::new()).await?;
    sink.close().await
}

/// The instants whose data files were read.
fn instants_read(process: &Arc<Process>) -> BTreeSet<String> {
    let reads = process
        .calls()
        .into_iter()
        .filter(|it| it.verb == Verb::Get && !it.path.contains(".hoodie"));
    reads.map(|call| instant_of(&call.path)).collect()
}

async fn reads_of_run(
    lake: &Lake,
    options: &[(&str, &str)],
    changes: &[Change],
) -> BTreeSet<String> {
    let process = lake.process(|_| Fault::None);
    run(with(lake, options).store(process.clone()), changes).await.unwrap();
    instants_read(&process)
}

#[tokio::test(start_paused = true)]
async fn rows_out_of_order_and_across_partitions_match_a_map() {
    for seed in 0..24 {
        let (mut dice, lake) = (
            StdRng::seed_from_u64(seed),
            Lake::with_state_index(KEYED[seed as usize % 2]).of_version_for(seed),
        );
        let (is_global, mut model) = (seed % 6 < 4, BTreeMap::<_, Row>::new());
        for _ in 0..6 {
            let mut changes = Vec::new();
            for _ in 0..30 {
                let row = upsert(
                    dice.random_range(0..12),
                    dice.random_range(0..20),
                    dice.random::<u16>(),
                );
                changes.push(in_part(["a", "b", "c"].choose(&mut dice).unwrap(), row));
            }
            let builder = (lake.with_services(&[ORDERED, ("compaction.delta_commits", "2")]))
                .option("index.global.enabled", is_global)
                .option("index.state.ttl", dice.random_range(0..2))
                .option("write.tasks", dice.random_range(1..4))
                .option("write.parquet.max.file.size", 0.00005);
            let stats = run(builder, &changes).await.unwrap();
            assert_eq!(
                (stats.rows_in, stats.rows_written + stats.rows_deleted + stats.rows_merged),
                (30, 30)
            );
            for Change { row, .. } in changes {
                let key = (row.id, if is_global { String::new() } else { row.part.clone() });
                if model.get(&key).is_none_or(|old| old.version <= row.version) {
                    model.insert(key, row);
                }
            }
            let expected: BTreeSet<_> = model.values().cloned().collect();
            assert_eq!(lake.rows().await, Vec::from_iter(expected), "seed {seed}");
            match dice.random_range(0..3) {
                0 => lake.erase_caches(),
                1 => rest(2 * DAY_MILLISECONDS).await,
                _ => {}
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_needs_only_its_key() {
    for kind in KEYED {
        let lake = Lake::with_state_index(kind);
        run(with(&lake, &[ORDERED]), &numbered(0..3)).await.unwrap();
        let keys = batch(&[upsert(1, 0, ""), upsert(9, 0, "")]).project(&[1]).unwrap();
        let mut sink = with(&lake, &[("write.operation", "delete")]).open().await.unwrap();
        sink.write(&keys).await.unwrap();
        sink.checkpoint(Positions::new()).await.unwrap();
        assert_eq!(sink.close().await.unwrap().rows_deleted, 2);
        assert_eq!(Vec::from_iter(lake.rows().await.iter().map(|row| row.id)), [0, 2]);
        assert_eq!(lake.files("DEFAULT").await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn new_keys_fill_small_groups_up_to_the_target() {
    for kind in KEYED {
        let lake = Lake::with_state_index(kind);
        let changes: Vec<_> = numbered(0..12_000).into_iter().map(|it| in_part("a", it)).collect();
        for part in changes.chunks(1000) {
            run(with(&lake, &[("write.parquet.max.file.size", "0.015")]), part).await.unwrap();
        }
        let groups = lake.status().await.file_groups;
        assert!((2..=5).contains(&groups), "{kind:?}: {groups} groups");
        assert_eq!(lake.rows().await.len(), changes.len());
    }
}

#[tokio::test(start_paused = true)]
async fn a_cache_reads_only_the_commits_that_it_lacks() {
    let (lake, elsewhere) = (Lake::with_state_index(Kind::Mor), TempDir::new().unwrap());
    run(with(&lake, &[ORDERED]), &numbered(0..6)).await.unwrap();
    let compacting = lake.with_services(&[("compaction.delta_commits", "1"), ("write.tasks", "3")]);
    run(compacting, &[upsert(0, 2, "x"), upsert(1, 2, "x")]).await.unwrap();
    assert_eq!(reads_of_run(&lake, &[], &[upsert(2, 2, "x")]).await, [].into());

    let moved = [in_part("p1", upsert(0, 5, "moved")), upsert(6, 5, "new")];
    run(with(&lake, &[("state.local-dir", elsewhere.path().to_str().unwrap())]), &moved)
        .await
        .unwrap();
    let foreign = lake.commits().await.pop_last().unwrap();
    let late = [upsert(0, 4, "late"), in_part("p1", upsert(6, 6, "newer"))];
    assert_eq!(reads_of_run(&lake, &[], &late).await, [foreign].into());
    let rows = lake.rows().await;
    assert_eq!(rows.len(), 7);
    assert!(rows.contains(&moved[0].row) && rows.contains(&late[1].row));
}

#[tokio::test(start_paused = true)]
async fn a_stale_cache_learns_of_keys_that_came_and_were_deleted() {
    let (lake, elsewhere) = (Lake::with_state_index(Kind::Mor), TempDir::new().unwrap());
    run(with(&lake, &[ORDERED]), &numbered(0..2)).await.unwrap();
    let (new, moved) = (upsert(3, 12, "new"), in_part("p1", upsert(0, 12, "moved")));
    for is_delete in [false, true] {
        let changes = [&new, &moved].map(|it| Change { is_delete, ..it.clone() });
        let other = with(&lake, &[("state.local-dir", elsewhere.path().to_str().unwrap())]);
        run(other, &changes).await.unwrap();
    }
    let late = [0, 3].map(|id| in_part("p0", upsert(id, 5, "late")));
    run(lake.builder(), &late).await.unwrap();
    assert_eq!(lake.rows().await, [upsert(1, 1, 1).row]);
}

#[tokio::test(start_paused = true)]
async fn long_keys_that_differ_only_at_their_ends_stay_apart() {
    for ttl in ["0", "1"] {
        let lake = Lake::with_state_index(Kind::Mor);
        let by_text =
            [("hoodie.datasource.write.recordkey.field", "text"), ("index.state.ttl", ttl)];
        let text = |id: i64| format!("{}{id}", "k".repeat([1, 127, 200, 70_000][id as usize % 4]));
        for (version, part) in ["a", "b", "c", "d"].into_iter().enumerate() {
            let row = |id| in_part(part, upsert(id, version as i64, text(id)));
            let changes = Vec::from_iter((0..100).map(row));
            run(with(&lake, &by_text), &changes).await.unwrap();
            assert!(lake.rows().await == after_global(&changes), "in {part}");
            match version {
                1 => lake.erase_caches(),
                2 => rest(2 * DAY_MILLISECONDS).await,
                _ => {}
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_entries_of_an_aborted_instant_are_undone_without_a_rebuild() {
    let lake = Lake::with_state_index(Kind::Mor);
    let mut sink = with(&lake, &[ORDERED]).open().await.unwrap();
    commit_and_rest(&mut sink, &numbered(0..4)).await;
    for _ in 0..2 {
        rest(40_000).await;
        sink.write(&batch(&[in_part("p1", upsert(0, 9, "aborted"))])).await.unwrap();
        sink.prepare(Positions::new()).await.unwrap();
    }
    drop(sink);

    let update = [upsert(0, 2, "kept")];
    assert_eq!(reads_of_run(&lake, &[], &update).await, [].into());
    assert_eq!(lake.rows().await, after_global(&[&numbered(0..4)[..], &update].concat()));
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_is_damaged_or_of_another_table_is_built_anew() {
    let lake = Lake::with_state_index(Kind::Mor);
    lake.commit(&numbered(0..4)).await;
    let files = || {
        let all =
            walkdir::WalkDir::new(&lake.kept_caches()[0]).sort_by_file_name().into_iter().flatten();
        all.filter(|it| it.file_type().is_file()).map(|it| it.into_path()).collect::<Vec<_>>()
    };
    for number in 0..2 {
        let file = &files()[number];
        let mut bytes = fs::read(file).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(file, bytes).unwrap();
        assert_ne!(reads_of_run(&lake, &[], &numbered(0..4)).await, [].into(), "{file:?}");
        assert_eq!(lake.rows().await.len(), 4);
    }

    let other = Lake::with_state_index(Kind::Mor);
    let changes: Vec<_> = numbered(0..4).into_iter().map(|it| in_part("z", it)).collect();
    other.commit(&changes).await;

    let kept = other.kept_caches().remove(0);
    fs::remove_dir_all(&kept).unwrap();
    fs::rename(&lake.kept_caches()[0], kept).unwrap();
    other.commit(&numbered(0..4)).await;
    assert_eq!(other.rows().await, after_global(&numbered(0..4)));
}

#[tokio::test(start_paused = true)]
async fn an_expired_key_is_found_again_and_a_new_one_costs_no_read() {
    let (lake, ttl) = (Lake::with_state_index(Kind::Mor), [ORDERED, ("index.state.ttl", "1")]);
    let size = || {
        walkdir::WalkDir::new(&lake.kept_caches()[0])
            .into_iter()
            .flatten()
            .filter(|it| it.file_type().is_file())
            .map(|it| it.metadata().unwrap().len())
            .sum::<u64>()
    };
    run(with(&lake, &ttl), &numbered(0..20_000)).await.unwrap();
    let before = size();
    rest(30 * DAY_MILLISECONDS).await;
    assert_eq!(reads_of_run(&lake, &ttl, &numbered(20_000..21_000)).await, [].into());
    assert!(size() < before / 2, "{} of {before} bytes are left", size());

    let mut sink = with(&lake, &ttl).open().await.unwrap();
    let moves: Vec<_> = (0..8).map(|id| in_part("moved", upsert(id, 2, "y"))).collect();
    for change in &moves {
        sink.write(&batch(&[in_part("older", upsert(change.row.id, 0, "n")), change.clone()]))
            .await
            .unwrap();
    }
    sink.checkpoint(Positions::new()).await.unwrap();
    assert_eq!(lake.rows().await, after_global(&[numbered(0..21_000), moves].concat()));
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_not_committed_never_expires() {
    let lake = Lake::with_state_index(Kind::Cow);
    let mut sink = with(&lake, &[("index.state.ttl", "0.00001")]).open().await.unwrap();
    let changes = ["a", "b", "c"].map(|part| in_part(part, upsert(1, 1, part)));
    for change in changes.chunks(1) {
        sink.write(&batch(change)).await.unwrap();
        sink.prepare(Positions::new()).await.unwrap();
        rest(10_000).await;
    }
    sink.checkpoint(Positions::new()).await.unwrap();
    assert_eq!(lake.rows().await, after_global(&changes));
}

#[tokio::test(start_paused = true)]
async fn the_limit_of_the_disk_is_an_error_that_loses_nothing() {
    let lake = Lake::with_state_index(Kind::Mor);
    lake.commit(&numbered(0..5000)).await;
    let limited = || with(&lake, &[("state.local-dir.max-size", "0.01")]);
    assert_fails(
        run(limited(), &numbered(0..1)).await,
        ErrorKind::Unavailable,
        &["state.local-dir.max-size", "Raise"],
    );
    lake.erase_caches();
    assert_fails(
        run(limited(), &numbered(0..1)).await,
        ErrorKind::Unavailable,
        &["state.local-dir.max-size"],
    );
    lake.commit(&numbered(4000..6000)).await;
    assert_eq!(lake.rows().await.len(), 6000);
}

#[tokio::test(start_paused = true)]
async fn an_overwrite_leaves_no_key_twice() {
    for kind in KEYED {
        let lake = Lake::with_state_index(kind);
        let overwriting = |operation| with(&lake, &[("write.operation", operation)]);
        lake.commit(&numbered(0..4)).await;
        let clash = run(overwriting("insert_overwrite"), &[in_part("p0", upsert(1, 2, ""))]).await;
        assert_fails(clash, ErrorKind::Conflict, &["\"1\"", "`p1`"]);
        run(overwriting("insert_overwrite"), &[upsert(2, 2, "a"), upsert(2, 3, "b")])
            .await
            .unwrap();
        lake.commit(&[in_part("p1", upsert(2, 4, "c")), upsert(0, 4, "d")]).await;
        assert_eq!(Vec::from_iter(lake.rows().await.iter().map(|row| row.id)), [0, 1, 2, 3]);

        run(overwriting("insert_overwrite_table"), &[in_part("z", upsert(1, 1, ""))])
            .await
            .unwrap();
        lake.commit(&numbered(0..2)).await;
        assert_eq!(lake.rows().await, after_global(&numbered(0..2)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_hot_only_after_a_batch_of_distinct_keys_is_named() {
    let changes: Vec<_> =
        (0..10_000).map(|n| upsert(if n < 2000 { n + 10 } else { 7 }, n, n)).collect();
    let lake = Lake::new(Kind::Mor);
    let mut sink = lake.builder().open().await.unwrap();
    for part in changes.chunks(2000) {
        sink.write(&batch(part)).await.unwrap();
    }
    assert_eq!(sink.hot_keys(), [("7".to_owned(), 0.8)]);
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_is_combined_and_named() {
    for lake in [Lake::new(Kind::Mor), Lake::with_state_index(Kind::Mor)] {
        let changes: Vec<_> =
            (0..20_000).map(|n| upsert(if n % 5 < 2 { 7 } else { n + 10 }, n, n)).collect();
        let mut sink = lake.builder().open().await.unwrap();
        for part in changes.chunks(2000) {
            sink.write(&batch(part)).await.unwrap();
        }
        sink.checkpoint(Positions::new()).await.unwrap();
        assert_eq!(sink.hot_keys(), [("7".to_owned(), 0.4)]);
        let stats = sink.close().await.unwrap();
        assert_eq!((stats.rows_in, stats.rows_merged), (20_000, 7999));
        assert_eq!(lake.rows().await, after(Kind::Mor, &changes));
    }
}

#[tokio::test]
async fn assigners_in_other_processes_agree_whatever_their_number() {
    let (lake, mut dice, mut all) =
        (Lake::with_state_index(Kind::Mor), StdRng::seed_from_u64(7), Vec::new());
    for (tasks, assigners) in [(2, 2), (3, 2), (1, 3)] {
        let builder = lake
            .builder()
            .option("write.tasks", tasks)
            .option("write.bucket_assign.tasks", assigners);
        let mut coordinator = builder.open_coordinator().await.unwrap();
        let ticket = coordinator.ticket().clone();
        let (mut router, mut tasks, mut assigners) =
            (Router::new(&ticket).unwrap(), Vec::new(), Vec::new());
        for number in 0..ticket.tasks() {
            tasks.push(
                Task::builder(&ticket, number).store(lake.store.clone()).open().await.unwrap(),
            );
        }
        for number in 0..ticket.assigners() {
            assigners.push(
                Assigner::builder(&ticket, number).store(lake.store.clone()).open().await.unwrap(),
            );
        }
        let changes: Vec<_> = (0..60)
            .map(|n| {
                in_part(
                    ["a", "b"].choose(&mut dice).unwrap(),
                    upsert(dice.random_range(0..30), 1, n),
                )
            })
            .collect();
        let sent = |rows: Keyed| Keyed::from_bytes(&rows.to_bytes().unwrap()).unwrap();
        for rows in router.route(&batch(&changes)).unwrap() {
            assert_fails(
                tasks[0].write(rows.clone()).await,
                ErrorKind::InvalidOptions,
                &["for assigner"],
            );
            for rows in assigners[rows.task()].assign(sent(rows)).await.unwrap() {
                tasks[rows.task()].write(sent(rows)).await.unwrap();
            }
        }
        let mut reports: Vec<_> = assigners.iter_mut().map(|it| it.flush().unwrap()).collect();
        for task in &mut tasks {
            reports.push(task.flush().await.unwrap());
        }
        let handle = coordinator.prepare(reports, Positions::new()).await.unwrap();
        coordinator.commit(&handle).await.unwrap();
        futures::future::try_join_all(assigners.into_iter().map(Assigner::close)).await.unwrap();
        futures::future::join_all(tasks.into_iter().map(Task::close)).await;
        assert_eq!(coordinator.close().await.unwrap().rows_in, 60);
        all.extend(changes);
        assert_eq!(
            (lake.rows().await, lake.kept_caches().len()),
            (after_global(&all), ticket.assigners())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_that_has_returned_after_its_delete_can_be_updated() {
    let (lake, elsewhere) = (Lake::with_state_index(Kind::Mor), TempDir::new().unwrap());
    run(with(&lake, &[ORDERED]), &numbered(0..4)).await.unwrap();
    let compacting = lake.with_services(&[("compaction.delta_commits", "1")]);
    run(compacting, &[Change { is_delete: true, ..upsert(0, 10, "") }]).await.unwrap();
    run(
        with(&lake, &[("state.local-dir", elsewhere.path().to_str().unwrap())]),
        &[
            Change { row: Row { version: None, ..upsert(0, 0, "").row }, is_delete: true },
            upsert(0, 5, ""),
        ],
    )
    .await
    .unwrap();
    lake.commit(&[upsert(0, 7, "")]).await;
    assert_eq!(lake.rows().await[0], upsert(0, 7, "").row);
}

#[tokio::test(start_paused = true)]
async fn an_earlier_delete_holds_no_row_of_an_overwrite_back() {
    let lake = Lake::with_state_index(Kind::Cow);
    run(
        with(&lake, &[ORDERED]),
        &[upsert(0, 1, ""), Change { is_delete: true, ..upsert(2, 10, "") }],
    )
    .await
    .unwrap();
    run(with(&lake, &[("write.operation", "insert_overwrite")]), &[upsert(2, 3, "")])
        .await
        .unwrap();
    assert_eq!(lake.rows().await, [upsert(2, 3, "").row]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_suits_the_lifetime_holds_without_a_cache() {
    let lake = Lake::with_state_index(Kind::Mor);
    run(with(&lake, &[ORDERED]), &numbered(0..20_000)).await.unwrap();
    rest(2 * DAY_MILLISECONDS).await;
    let limited =
        |ttl| with(&lake, &[("state.local-dir.max-size", "0.3"), ("index.state.ttl", ttl)]);
    assert_fails(limited("0").open().await, ErrorKind::Unavailable, &["index.state.ttl"]);
    lake.erase_caches();
    run(limited("1"), &[in_part("moved", upsert(5, 2, ""))]).await.unwrap();
    assert_eq!(lake.rows().await.len(), 20_000);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_cannot_be_read_fails_the_bootstrap_and_leaves_no_cache() {
    let lake = Lake::with_state_index(Kind::Mor);
    lake.commit(&numbered(0..100)).await;
    lake.erase_caches();
    let process = lake.process(|call| {
        if call.verb == Verb::Get && call.path.contains("p1/") { Fault::Deny } else { Fault::None }
    });
    assert!(with(&lake, &[]).store(process).open().await.is_err());
    assert_eq!(lake.kept_caches().len(), 0);
    lake.commit(&numbered(0..100)).await;
    assert_eq!(lake.rows().await.len(), 100);
}

/// Compacts the table, and deletes every file that this has replaced.
async fn compact_and_purge(lake: &Lake) {
    let mut services = lake.services(&[]).await;
    let plans = services.plan_compaction(When::Now).await.unwrap();
    services.run(&plans[0], true).await.unwrap();
    assert!(services.purge().await.unwrap().deleted.files > 0);
}

#[tokio::test(start_paused = true)]
async fn the_index_is_built_although_the_cleaner_takes_the_files_that_it_has_listed() {
    let lake = Lake::with_state_index(Kind::Mor);
    lake.commit(&numbered(0..4)).await;
    lake.commit(&numbered(0..4)).await;
    lake.erase_caches();
    let delay = Fault::Delay(std::time::Duration::from_secs(60));
    let slow =
        lake.process(once(delay, |call| call.verb == Verb::Get && call.path.contains(".log.")));
    let (builder, rows) = (lake.builder().store(slow), numbered(0..4));
    let services = async {
        rest(1000).await;
        compact_and_purge(&lake).await;
    };

    let (written, ()) = tokio::join!(run(builder, &rows), services);

    written.unwrap();
    assert_eq!(lake.rows().await, after_global(&numbered(0..4)));
}

#[tokio::test(start_paused = true)]
async fn an_expired_key_is_found_although_the_cleaner_has_taken_the_files_of_the_last_commit() {
    let lake = Lake::with_state_index(Kind::Mor);
    lake.commit(&numbered(0..4)).await;
    lake.commit(&numbered(0..4)).await;
    lake.erase_caches();
    rest(2 * DAY_MILLISECONDS).await;
    let mut sink = with(&lake, &[("index.state.ttl", "1")]).open().await.unwrap();
    compact_and_purge(&lake).await;

    let moved = [in_part("other", upsert(1, 9, "moved"))];
    commit_and_rest(&mut sink, &moved).await;

    assert_eq!(lake.rows().await, after_global(&[&numbered(0..4)[..], &moved].concat()));
}
