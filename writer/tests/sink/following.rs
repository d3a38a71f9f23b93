//! A follower's changes, applied to a map, give the table.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::TryStreamExt;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;
use weir_compaction::When;
use weir_timeline::TableVersion;
use weir_writer::arrow::array::AsArray;
use weir_writer::arrow::datatypes::Int64Type;
use weir_writer::{Changes, ErrorKind, Positions};

use crate::support::model::{Model, OrderBy, random_change};
use crate::support::rows::{Change, Row, batch, numbered, of_batches, upsert};
use crate::support::store::Fault;
use crate::support::{KINDS, Kind, Lake, assert_fails, commit_and_rest, rest, seeds};

const QUIET: Duration = Duration::from_secs(5);

/// The ids and texts of each commit until the table is quiet. A delete has no text.
async fn commits(changes: &mut Changes) -> weir_writer::Result<Vec<Vec<(i64, Option<String>)>>> {
    let (mut commits, mut rows) = (Vec::new(), Vec::new());
    while let Ok(change) = tokio::time::timeout(QUIET, changes.try_next()).await {
        let change = change?.unwrap();
        let (ids, texts) = (
            change.rows.column(1).as_primitive::<Int64Type>(),
            change.rows.column(3).as_string::<i32>(),
        );
        for (row, is_delete) in change.rows.column(4).as_boolean().values().iter().enumerate() {
            rows.push((ids.value(row), (!is_delete).then(|| texts.value(row).to_owned())));
        }
        if change.is_last {
            rows.sort();
            commits.push(std::mem::take(&mut rows));
        }
    }
    Ok(commits)
}

async fn follow(lake: &Lake, start: &str) -> Changes {
    lake.table().option("read.start-commit", start).open().await.unwrap().scan().follow().unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_write_comes_once_beside_the_services() {
    for (seed, kind) in KINDS.into_iter().enumerate() {
        let (mut dice, lake) =
            (StdRng::seed_from_u64(seed as u64), Lake::new(kind).of_version_for(seed as u64));
        lake.commit(&numbered(0..4)).await;
        let mut changes = follow(&lake, "earliest").await;
        let mut mirror: BTreeMap<_, _> =
            commits(&mut changes).await.unwrap().concat().into_iter().collect();
        let mut sink =
            lake.with_services(&[("compaction.delta_commits", "2")]).open().await.unwrap();
        for round in 0..60 {
            let id = if kind == Kind::Append { 100 + round } else { dice.random_range(0..6) };
            let is_delete = mirror.get(&id).is_some_and(Option::is_some) && dice.random_ratio(1, 3);
            commit_and_rest(&mut sink, &[Change { is_delete, ..upsert(id, 1, round) }]).await;
            let expected = (id, (!is_delete).then(|| round.to_string()));
            assert_eq!(
                commits(&mut changes).await.unwrap(),
                [[expected.clone()]],
                "{kind:?}, round {round}"
            );
            mirror.extend([expected]);
        }
        mirror.retain(|_, text| text.is_some());
        let table = lake.rows().await.into_iter().map(|row| (row.id, Some(row.text)));
        assert_eq!(mirror, table.collect(), "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn applying_the_changes_by_key_gives_the_rows() {
    for seed in seeds(0..12) {
        let random = &mut StdRng::seed_from_u64(seed);
        let lake = Lake::with_state_index(KINDS[1 + seed as usize % 2]).of_version_for(seed);
        let order_by = if seed % 3 == 0 { OrderBy::Arrival } else { OrderBy::Version };
        let options = [("ordering.fields", order_by.fields()), ("compaction.delta_commits", "3")];
        let mut sink = lake.with_services(&options).open().await.unwrap();
        let (mut model, mut mirror) = (Model::new(order_by, true), BTreeMap::new());
        model.apply(&numbered(0..3));
        commit_and_rest(&mut sink, &numbered(0..3)).await;
        let mut changes = follow(&lake, "earliest").await;
        for round in 0..15 {
            let written: Vec<_> = (0..8).map(|_| random_change(random, 10, round / 4)).collect();
            model.apply(&written);
            commit_and_rest(&mut sink, &written).await;

            while let Ok(change) = tokio::time::timeout(QUIET, changes.try_next()).await {
                let rows = change.unwrap().unwrap().rows;
                let deletes = rows.column(4).as_boolean().values().clone();
                for (row, is_delete) in of_batches(vec![rows]).into_iter().zip(&deletes) {
                    match is_delete {
                        true => assert_eq!(
                            mirror.remove(&row.id).map(|it: Row| it.part),
                            Some(row.part)
                        ),
                        false => drop(mirror.insert(row.id, row)),
                    }
                }
            }
            let mut rows: Vec<_> = mirror.values().cloned().collect();
            rows.sort();
            assert_eq!(rows, model.rows(), "seed {seed}, round {round}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn upserts_without_ordering_fields_are_followed_without_the_earlier_files() {
    let lake = Lake::new(Kind::Mor);
    lake.commit(&numbered(0..9)).await;
    lake.commit(&numbered(0..9)).await;
    let earlier = lake.data_files().await;
    let store =
        lake.process(move |call| match earlier.iter().any(|path| call.path.ends_with(path)) {
            true => Fault::Deny,
            false => Fault::None,
        });
    let mut changes = lake.table().store(store).open().await.unwrap().scan().follow().unwrap();

    lake.commit(&[upsert(1, 1, "new")]).await;

    assert_eq!(commits(&mut changes).await.unwrap(), [[(1, Some("new".to_owned()))]]);
}

#[tokio::test(start_paused = true)]
async fn a_start_commit_is_included_and_the_default_is_the_next() {
    let lake = Lake::new(Kind::Mor);
    for id in 0..3 {
        lake.commit(&numbered(id..id + 1)).await;
        rest(10).await;
    }
    let second = lake.commits().await.into_iter().nth(1).unwrap();
    let mut from_second = follow(&lake, &second).await;
    let mut from_now = lake.table().open().await.unwrap().scan().follow().unwrap();
    lake.commit(&numbered(3..4)).await;

    let of = |ids: std::ops::Range<i64>| {
        ids.map(|id| vec![(id, Some(id.to_string()))]).collect::<Vec<_>>()
    };
    assert_eq!(commits(&mut from_second).await.unwrap(), of(1..4));
    assert_eq!(commits(&mut from_now).await.unwrap(), of(3..4));
}

#[tokio::test(start_paused = true)]
async fn the_check_interval_may_be_part_of_a_second() {
    let lake = Lake::new(Kind::Mor);
    lake.commit(&numbered(0..1)).await;
    let open = |seconds| lake.table().option("read.streaming.check-interval", seconds).open();
    for (seconds, wait_ms, is_seen) in [("0.1", 150, true), ("60", 50_000, false)] {
        let mut changes = open(seconds).await.unwrap().scan().follow().unwrap();
        rest(1).await;
        lake.commit(&numbered(1..2)).await;
        let next = tokio::time::timeout(Duration::from_millis(wait_ms), changes.try_next()).await;
        assert_eq!(matches!(next, Ok(Ok(Some(_)))), is_seen, "{seconds}");
    }
    for seconds in ["0", "0.001", "-1", "NaN", "1e30", "1s"] {
        assert_fails(open(seconds).await, ErrorKind::InvalidOptions, &["a number from 0.01"]);
    }
}

#[tokio::test(start_paused = true)]
async fn archived_commits_are_read_unless_their_files_are_cleaned() {
    let few = [
        ("clean.retain_commits", "1"),
        ("archive.min_commits", "2"),
        ("archive.max_commits", "3"),
        ("clustering.schedule.enabled", "false"),
    ];
    for kind in [Kind::Append, Kind::Cow] {
        let lake = Lake::new(kind);
        lake.commit(&numbered(0..1)).await;
        let first = lake.commits().await.pop_first().unwrap();
        let mut sink = lake.with_services(&few).open().await.unwrap();
        for round in 1..12 {
            commit_and_rest(&mut sink, &[upsert(0, 1, round)]).await;
        }
        sink.close().await.unwrap();
        assert!(!lake.commits().await.contains(&first));

        let outcome = commits(&mut follow(&lake, &first).await).await;
        if kind == Kind::Cow {
            assert_fails(outcome, ErrorKind::NotFound, &["overtaken", "missed"]);
        } else {
            let expected: Vec<_> =
                (0..12).map(|round| vec![(0, Some(round.to_string()))]).collect();
            assert_eq!(outcome.unwrap(), expected);
            let mut after =
                lake.table().open().await.unwrap().scan().since(first).follow().unwrap();
            assert_eq!(commits(&mut after).await.unwrap(), expected[1..]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_waits_out_an_outage_at_any_request() {
    let lake = Lake::new(Kind::Mor);
    lake.commit(&numbered(0..2)).await;
    lake.commit(&[upsert(0, 2, "new")]).await;
    for failing in 0..12 {
        let (sender, is_following) = tokio::sync::watch::channel(false);
        let (mut calls, mut outage_ends) = (0, None);
        let store = lake.process(move |_| {
            calls += usize::from(*is_following.borrow());
            if calls > failing {
                outage_ends.get_or_insert(Instant::now() + Duration::from_secs(600));
            }
            if Some(Instant::now()) < outage_ends { Fault::Throttle } else { Fault::None }
        });
        let table = lake.table().store(store).open().await.unwrap();
        sender.send_replace(true);
        let mut changes = table.scan().since("20200101000000000").follow().unwrap();
        let mut seen = Vec::new();
        while seen.len() < 3 {
            let rows = changes.try_next().await.unwrap().unwrap().rows;
            let texts = rows.column(3).as_string::<i32>().iter().flatten();
            seen.extend(texts.map(str::to_owned));
        }
        seen.sort();
        assert_eq!(seen, ["0", "1", "new"], "an outage from request {failing} on");
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_does_not_go_on_with_another_table() {
    let lake = Lake::new(Kind::Append);
    lake.commit(&numbered(0..2)).await;
    let mut changes = follow(&lake, "latest").await;
    rest(100).await;

    lake.delete("").await;
    lake.commit(&numbered(0..2)).await;

    assert_fails(commits(&mut changes).await, ErrorKind::Fenced, &["deleted, replaced"]);
}

#[tokio::test(start_paused = true)]
async fn on_version_6_a_follower_starts_before_the_pending_write_of_another_engine() {
    let lake = Lake::new(Kind::Cow).of_version(TableVersion::Six);
    lake.commit(&[upsert(1, 1, "before")]).await;
    let pending = lake.services(&[]).await.meta_client().time_before(Duration::ZERO);
    rest(1000).await;
    lake.commit(&[upsert(2, 1, "after")]).await;
    lake.put(&format!(".hoodie/{pending}.commit.requested"), "").await;

    let mut changes = follow(&lake, "latest").await;

    assert!(commits(&mut changes).await.unwrap().is_empty());
    lake.delete(&format!("{pending}.commit.requested")).await;
    assert_eq!(commits(&mut changes).await.unwrap(), [[(2, Some("after".to_owned()))]]);
}

#[tokio::test(start_paused = true)]
async fn a_follower_resumes_before_a_write_whose_reserved_time_a_compaction_took() {
    let lake = Lake::new(Kind::Mor);
    let mut sink = lake.builder().open().await.unwrap();
    commit_and_rest(&mut sink, &numbered(0..1)).await;
    commit_and_rest(&mut sink, &numbered(0..1)).await;
    sink.write(&batch(&numbered(1..2))).await.unwrap();
    let handle = sink.prepare(Positions::new()).await.unwrap();
    let mut services = lake.services(&[]).await;
    let plans = services.plan_compaction(When::Now).await.unwrap();
    sink.commit(&handle).await.unwrap();
    services.run(&plans[0], true).await.unwrap();
    let write = lake.commits().await.pop_last().unwrap();

    let start = follow(&lake, &write).await.start().unwrap();

    let mut resumed = lake.table().open().await.unwrap().scan().since(start).follow().unwrap();
    assert_eq!(commits(&mut resumed).await.unwrap(), [[(1, Some("1".to_owned()))]]);
}
