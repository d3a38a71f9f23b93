//! A MOR table with the state index and a catalog, whose base files must never hold a key twice.

use weir_compaction::When;
use weir_timeline::Action;
use weir_writer::maintenance::{AlterRequest, CompactRequest};
use weir_writer::{ErrorKind, Positions, Sink, SinkBuilder};

use crate::support::catalog::{unless_catalog_is_down, with_catalog};
use crate::support::rows::{Change, Row, after_global, batch, collect, in_part, upsert};
use crate::support::{Kind, Lake, VERSIONS, assert_fails, commit_and_rest, rest};

fn row(part: &str, id: i64, version: i64) -> Change {
    in_part(part, upsert(id, version, version))
}

fn delete_without_version(part: &str, id: i64) -> Change {
    Change { row: Row { version: None, ..row(part, id, 0).row }, is_delete: true }
}

fn builder(lake: &Lake) -> SinkBuilder {
    with_catalog(lake.builder().option("ordering.fields", "version"))
}

async fn commit(builder: SinkBuilder, changes: &[Change]) {
    let mut sink = builder.open().await.unwrap();
    commit_and_rest(&mut sink, changes).await;
    close(sink).await;
}

async fn close(sink: Sink) {
    unless_catalog_is_down(sink.close().await).unwrap();
}

async fn compact(lake: &Lake, options: &[(&str, &str)], request: CompactRequest) {
    let builder =
        options.iter().fold(lake.maintenance(), |it, (key, value)| it.option(*key, value));
    let mut table = builder.open().await.unwrap();
    unless_catalog_is_down(table.compact(&request).await).unwrap();
}

fn schedule() -> CompactRequest {
    CompactRequest::default().schedule(true)
}

fn first_rows() -> [Change; 3] {
    [row("a", 0, 5), row("b", 1, 5), row("b", 2, 5)]
}

async fn compacted_lake(version: weir_timeline::TableVersion) -> Lake {
    let lake = Lake::with_state_index(Kind::Mor).of_version(version);
    commit(builder(&lake), &first_rows()).await;
    compact(&lake, &[], schedule()).await;
    lake
}

/// The key 0 is in the base file of `a`, and has moved to the log of `b`.
async fn lake_with_a_move() -> Lake {
    let lake = compacted_lake(VERSIONS[0]).await;
    commit(builder(&lake), &[row("b", 0, 6)]).await;
    lake
}

fn moved_rows() -> Vec<Row> {
    after_global(&[row("b", 0, 6), row("b", 1, 5), row("b", 2, 5)])
}

#[tokio::test(start_paused = true)]
async fn target_io_limits_a_plan_only_while_no_key_has_moved() {
    let little = [("compaction.target_io", "0.001")];
    let lake = lake_with_a_move().await;

    compact(&lake, &little, schedule()).await;
    assert_eq!(lake.base_rows().await, moved_rows());

    commit(builder(&lake), &[row("b", 1, 6), row("c", 3, 6)]).await;
    compact(&lake, &little, schedule()).await;
    assert_eq!(lake.status().await.log_files.files, 1);
}

#[tokio::test(start_paused = true)]
async fn a_plan_on_demand_waits_for_the_pending_one() {
    let lake = compacted_lake(VERSIONS[0]).await;
    commit(builder(&lake), &[row("a", 0, 5)]).await;
    compact(&lake, &[], schedule().max_plans(Some(0))).await;
    commit(builder(&lake), &[row("b", 0, 6)]).await;

    compact(&lake, &[], schedule().newest_first(true).max_plans(Some(1))).await;
    assert_eq!(lake.base_rows().await, after_global(&first_rows()));

    compact(&lake, &[], schedule().max_plans(Some(0))).await;
    commit(builder(&lake), &[row("a", 1, 7)]).await;
    compact(&lake, &[], schedule()).await;
    assert_eq!(
        lake.base_rows().await,
        after_global(&[row("b", 0, 6), row("a", 1, 7), row("b", 2, 5)])
    );
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_is_asked_for_during_a_write_leaves_none_of_its_groups_out() {
    for version in VERSIONS {
        let lake = compacted_lake(version).await;
        let mut sink = builder(&lake).open().await.unwrap();
        commit_and_rest(&mut sink, &[row("b", 1, 5)]).await;
        sink.write(&batch(&[row("b", 0, 6)])).await.unwrap();
        let handle = sink.prepare(Positions::new()).await.unwrap();
        let mut services = lake.services(&[]).await;

        services.plan_compaction(When::Now).await.unwrap();
        sink.commit(&handle).await.unwrap();
        commit_and_rest(&mut sink, &[row("b", 2, 7)]).await;
        services.refresh().await.unwrap();
        services.run(&services.pending(Action::Compaction)[0], true).await.unwrap();

        let states = [after_global(&first_rows()), moved_rows()];
        assert!(states.contains(&lake.base_rows().await), "{version:?}");
        assert!(lake.rows().await.contains(&row("b", 2, 7).row));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_base_file_for_a_returning_key_gains_no_other_key() {
    for format in ["parquet", "avro"] {
        let lake = lake_with_a_move().await;
        let builder = builder(&lake).option("hoodie.logfile.data.block.format", format);
        commit(builder.clone(), &[delete_without_version("b", 1)]).await;
        let before = lake.commits().await.pop_last().unwrap();

        commit(builder, &[row("b", 1, 1)]).await;

        let current = after_global(&[row("b", 0, 6), row("b", 1, 1), row("b", 2, 5)]);
        assert_eq!(lake.rows().await, current);
        assert_eq!(
            lake.base_rows().await,
            after_global(&[row("a", 0, 5), row("b", 1, 1), row("b", 2, 5)])
        );
        let table = lake.table().open().await.unwrap();
        assert_eq!(collect(table.scan().since(&before)).await, [row("b", 1, 1).row], "{format}");

        compact(&lake, &[], schedule().only_if_due(true)).await;
        assert_eq!(lake.base_rows().await, current);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_base_file_keeps_a_key_that_has_moved_away() {
    for version in VERSIONS {
        let lake = compacted_lake(version).await;
        commit(builder(&lake), &[row("a", 2, 6), delete_without_version("b", 1)]).await;

        commit(builder(&lake), &[row("b", 1, 1)]).await;

        let current = after_global(&[row("a", 0, 5), row("b", 1, 1), row("a", 2, 6)]);
        assert_eq!(lake.rows().await, current);
        assert_eq!(
            lake.base_rows().await,
            after_global(&[row("a", 0, 5), row("b", 1, 1), row("b", 2, 5)])
        );
        compact(&lake, &[], schedule()).await;
        assert_eq!(lake.base_rows().await, current);
    }
}

/// A pending plan moves the key 0 to `b` and the key 2 from it. The sink has a row that needs a new base file there.
async fn sink_behind_a_plan(lake: &Lake) -> Sink {
    let changes = [row("b", 0, 6), row("a", 2, 6), delete_without_version("b", 1)];
    commit(builder(lake), &changes).await;
    compact(lake, &[], schedule().max_plans(Some(0))).await;
    let mut sink = builder(lake).open().await.unwrap();
    sink.write(&batch(&[row("b", 1, 1)])).await.unwrap();
    sink
}

#[tokio::test(start_paused = true)]
async fn a_new_base_file_waits_for_the_pending_plan() {
    for version in VERSIONS {
        let lake = compacted_lake(version).await;
        let mut sink = sink_behind_a_plan(&lake).await;

        let commit = sink.checkpoint(Positions::new());
        rest(60_000).await;
        assert_eq!(lake.base_rows().await, after_global(&first_rows()));
        let mut services = lake.services(&[]).await;
        services.run(&services.pending(Action::Compaction)[0], true).await.unwrap();
        commit.await.unwrap();

        assert_eq!(lake.base_rows().await, after_global(&[row("b", 0, 6), row("a", 2, 6)]));
        let current = after_global(&[row("b", 0, 6), row("b", 1, 1), row("a", 2, 6)]);
        assert_eq!(lake.rows().await, current, "{version:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_stops_if_nobody_runs_the_plan_that_it_waits_for() {
    let lake = compacted_lake(VERSIONS[0]).await;
    let mut sink = sink_behind_a_plan(&lake).await;

    let refused = sink.checkpoint(Positions::new()).await;

    assert_fails(refused, ErrorKind::Unavailable, &["an older row", "5 minutes"]);
    assert_eq!(lake.base_rows().await, after_global(&first_rows()));
}

#[tokio::test(start_paused = true)]
async fn a_key_may_return_with_an_older_row_in_the_commit_that_begins_its_group() {
    for version in VERSIONS {
        let lake = Lake::with_state_index(Kind::Mor).of_version(version);
        let mut sink = builder(&lake).option("write.batch.size", 0.0001).open().await.unwrap();
        let steps = [
            vec![row("a", 0, 10), row("a", 1, 10)],
            vec![delete_without_version("a", 0)],
            vec![row("a", 0, 5)],
        ];
        for changes in steps {
            sink.write(&batch(&changes)).await.unwrap();
            rest(100).await;
        }
        sink.checkpoint(Positions::new()).await.unwrap();

        assert_eq!(lake.rows().await, after_global(&[row("a", 0, 5), row("a", 1, 10)]));
        assert_eq!(lake.faults().await, [""; 0], "{version:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_erasure_also_merges_the_logs_of_the_other_groups() {
    let lake = lake_with_a_move().await;

    lake.maintenance().alter(&AlterRequest::default().remove_rows_where("id", "2")).await.unwrap();

    assert_eq!(lake.base_rows().await, after_global(&[row("b", 0, 6), row("b", 1, 5)]));
}

#[tokio::test(start_paused = true)]
async fn an_overwrite_of_partitions_waits_for_the_moves_to_be_compacted() {
    let lake = lake_with_a_move().await;
    let overwrite = builder(&lake).option("write.operation", "insert_overwrite");

    assert_fails(overwrite.clone().open().await, ErrorKind::Conflict, &["a key twice"]);

    compact(&lake, &[], schedule()).await;
    commit(overwrite, &[row("b", 0, 7)]).await;
    assert_eq!(lake.base_rows().await, [row("b", 0, 7).row]);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_group_is_not_left_out_while_a_key_has_moved() {
    let lake = lake_with_a_move().await;
    for log in lake.files(".log.").await.iter().filter(|it| it.starts_with("a/")) {
        lake.put(log, "damaged").await;
    }
    let mut services = lake.services(&[("compaction.timeout.seconds", "1")]).await;
    let plans = services.plan_compaction(When::Now).await.unwrap();
    rest(5000).await;

    let refused = services.run(&plans[0], true).await;

    assert_fails(refused, ErrorKind::Corrupt, &["a key twice", "hive_sync.enabled"]);
    assert_eq!(lake.base_rows().await, after_global(&first_rows()));
}

#[tokio::test(start_paused = true)]
async fn a_table_enters_its_catalog_only_once_its_base_files_agree() {
    let lake = Lake::with_state_index(Kind::Mor);
    lake.commit(&[row("a", 0, 5)]).await;
    let mut sink = lake.builder().open().await.unwrap();
    sink.write(&batch(&[row("b", 0, 6)])).await.unwrap();
    let handle = sink.prepare(Positions::new()).await.unwrap();
    let table = lake.maintenance_with_catalog();

    assert_fails(table.sync_dry_run().await, ErrorKind::Unavailable, &["not in its catalog"]);
    assert_fails(table.sync().await, ErrorKind::Unavailable, &["a write that began earlier"]);
    sink.commit(&handle).await.unwrap();
    assert_fails(table.sync().await, ErrorKind::Unavailable, &["until it is compacted"]);

    compact(&lake, &[], schedule().only_if_due(true)).await;
    assert_eq!(lake.base_rows().await, [row("b", 0, 6).row]);
    assert_fails(table.sync().await, ErrorKind::Unavailable, &["metastore"]);
}
