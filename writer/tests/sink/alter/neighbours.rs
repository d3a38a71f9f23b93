//! Alterations beside jobs, plans and followers.

use std::time::Duration;

use weir_compaction::When;
use weir_timeline::Action;
use weir_writer::Changes;
use weir_writer::ErrorKind::{Conflict, Fenced, Owned, Unavailable};

use super::*;
use crate::support::store::{Call, Fault, once};
use crate::support::{assert_fails, at};

const JOB: &str = "write.client.id";
const PAUSE: Duration = Duration::from_secs(100);

fn renaming() -> AlterRequest {
    request().rename("text", "note")
}

#[tokio::test(start_paused = true)]
async fn a_live_job_is_named_and_a_killed_one_is_waited_out() {
    let lake = Lake::new(Kind::Mor);
    create_with_delete(&lake, &[]).await;
    let store = lake.process(|_| Fault::None);
    let job = plain_builder(&lake).option(JOB, "orders");
    let mut sink = job.clone().store(store.clone()).open().await.unwrap();

    for table in [lake.maintenance(), job.maintenance()] {
        assert_fails(table.alter(&renaming()).await, Owned, &["the job `orders` is writing"]);
    }
    assert_eq!(maintenance(&lake).alter_dry_run(&renaming()).await.unwrap().rows, 4);
    sink.checkpoint(at(1)).await.unwrap();

    store.kill();
    let killed = tokio::time::Instant::now();
    maintenance(&lake).alter(&renaming()).await.unwrap();
    assert!(killed.elapsed() < Duration::from_secs(16));
    assert_eq!(column(&lake, "note").await, ["-", "x", "y", "z"]);
    job.open().await.unwrap().close().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn prepared_checkpoints_are_not_dropped_and_committed_ones_bring_no_column_back() {
    let lake = Lake::new(Kind::Cow);
    create_with_delete(&lake, &[]).await;
    let mut sink = plain_builder(&lake).open().await.unwrap();
    sink.write(&batch(HEADER, &["a|6|1|w"])).await.unwrap();
    let handle = sink.prepare(at(1)).await.unwrap();
    sink.abort().await.unwrap();
    assert_fails(maintenance(&lake).alter(&renaming()).await, Owned, &["prepared checkpoints"]);

    let restoring = plain_builder(&lake).restore([handle]);
    restoring.clone().open().await.unwrap().close().await.unwrap();
    alter(&lake, renaming()).await.unwrap();

    commit(restoring, "part:string|id:long|version:long|note:string", &["a|7|1|v"]).await;
    assert_eq!(dump(&lake).await[0], "part:string|id:long|version:long|note:string");
    assert_eq!(column(&lake, "note").await, ["-", "v", "w", "x", "y", "z"]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_starts_meanwhile_is_refused_or_fences_the_alteration() {
    let lake = Lake::new(Kind::Mor);
    create_with_delete(&lake, &[]).await;
    let store = lake.process(once(Fault::Delay(PAUSE), Call::writes_data));
    let altering = maintenance(&lake).option(JOB, "alter").store(store);
    let altered = tokio::spawn(async move { altering.alter(&renaming()).await });
    rest(60_000).await;

    assert_fails(plain_builder(&lake).open().await, Owned, &["the job `alter`"]);
    commit(plain_builder(&lake).take_over(), HEADER, &["a|6|1|w"]).await;

    assert_fails(altered.await.unwrap(), Fenced, &["the job `library`"]);
    rest(100_000).await;
    assert_eq!(column(&lake, "text").await, ["-", "w", "x", "y", "z"]);
    assert_eq!(lake.strays().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_read_the_table_before_the_commit_does_not_undo_it() {
    let lake = Lake::new(Kind::Cow);
    create_with_delete(&lake, &[]).await;
    let store = lake.process(once(Fault::Delay(PAUSE / 2), Call::writes_data));
    let altering = maintenance(&lake).store(store);
    let altered = tokio::spawn(async move { altering.alter(&request().drop_column("text")).await });
    rest(1000).await;

    let slow = lake.process(once(Fault::PauseBefore(PAUSE), |call| call.writes("/.weir/log/")));
    assert_fails(plain_builder(&lake).store(slow).open().await, Conflict, &["was altered"]);

    altered.await.unwrap().unwrap();
    write(&lake, "part:string|id:long|version:long", &["a|6|1"]).await;
    assert_eq!(dump(&lake).await[0], "part:string|id:long|version:long");
}

#[tokio::test(start_paused = true)]
async fn a_stopped_alteration_leaves_nothing_behind() {
    let lake = Lake::new(Kind::Mor);
    create_with_delete(&lake, &[]).await;
    let slow = |call: &Call| call.writes_data() && call.path.starts_with("t/b/");
    let altering = maintenance(&lake)
        .option(JOB, "alter")
        .store(lake.process(once(Fault::Delay(PAUSE), slow)));

    assert_fails(altering.alter_until(&renaming(), rest(1000)).await, Unavailable, &["stopped"]);

    assert_eq!((lake.strays().await.len(), lake.status().await.pending.len()), (0, 0));
    write(&lake, HEADER, &[]).await;
    assert_eq!(dump(&lake).await, table(HEADER, &ROWS));
}

#[tokio::test(start_paused = true)]
async fn pending_plans_for_the_replaced_files_are_completed() {
    for lake in [Lake::new(Kind::Mor), Lake::new(Kind::Append)] {
        create(&lake, &[], HEADER, &["a|1|1|x"]).await;
        write(&lake, HEADER, &["a|3|1|y"]).await;
        let mut services =
            lake.services(&[("clustering.plan.strategy.sort.columns", "text")]).await;
        services.plan_compaction(When::Now).await.unwrap();
        services.plan_clustering(When::Now).await.unwrap();
        assert_eq!(lake.status().await.pending.len(), 1);

        alter(&lake, renaming()).await.unwrap();

        assert_eq!(lake.status().await.pending.len(), 0);
        assert_eq!(column(&lake, "note").await, ["x", "y"]);
        let policy = [("clean.policy", "KEEP_LATEST_FILE_VERSIONS")];
        lake.services(&policy).await.clean().await.unwrap();
        assert_eq!(lake.data_files().await.len(), lake.status().await.file_groups);
    }
}

#[tokio::test(start_paused = true)]
async fn a_compaction_meanwhile_is_harmless_and_a_clustering_is_a_conflict() {
    for kind in [Kind::Mor, Kind::Append] {
        let lake = Lake::new(kind);
        create(&lake, &[], HEADER, &["a|1|1|x"]).await;
        write(&lake, HEADER, &["a|3|1|y"]).await;
        let store = lake.process(once(Fault::Delay(PAUSE), Call::writes_data));
        let (altering, changes) = (maintenance(&lake).store(store), request().rename("text", "t"));
        let altered = tokio::spawn(async move { altering.alter(&changes).await });
        rest(1000).await;

        let mut services = lake.services(&[]).await;
        services.plan_compaction(When::Now).await.unwrap();
        services.plan_clustering(When::Now).await.unwrap();
        let plans = [Action::Compaction, Action::Clustering].map(|it| services.pending(it));
        services.run(&plans.concat()[0], true).await.unwrap();

        if kind == Kind::Mor {
            altered.await.unwrap().unwrap();
            assert_eq!(column(&lake, "t").await, ["x", "y"]);
        } else {
            assert_fails(altered.await.unwrap(), Conflict, &["clustering", "Run again"]);
            assert_eq!(column(&lake, "text").await, ["x", "y"]);
        }
        assert_sound(&lake).await;
    }
}

/// Applies the changes to `rows` until the table is quiet, and returns how many there were.
async fn apply(changes: &mut Changes, rows: &mut Vec<String>) -> Result<usize> {
    let mut count = 0;
    while let Ok(change) = tokio::time::timeout(Duration::from_secs(5), changes.try_next()).await {
        for line in lines_of(&change?.unwrap().rows) {
            let (row, is_delete) = line.rsplit_once('|').unwrap();
            rows.retain(|stored| stored[..3] != row[..3]);
            rows.extend((is_delete == "false").then(|| row.to_owned()));
            count += 1;
        }
    }
    rows.sort();
    Ok(count)
}

#[tokio::test(start_paused = true)]
async fn a_follower_keeps_up_with_the_rows_and_stops_at_other_columns() {
    for lake in keyed_lakes() {
        create_with_delete(&lake, &[]).await;
        let start = lake.commits().await.pop_last().unwrap();
        let mut changes = lake.table().open().await.unwrap().scan().follow().unwrap();
        let mut rows = ROWS.map(str::to_owned).to_vec();

        alter(&lake, request().rewrite(true)).await.unwrap();
        assert_eq!(apply(&mut changes, &mut rows).await.unwrap(), 0);
        alter(&lake, request().remove_rows_before("text", "y")).await.unwrap();
        alter(&lake, request().retype("n", typed("int")).fill("n", "7")).await.unwrap();
        apply(&mut changes, &mut rows).await.unwrap();
        assert_eq!(rows, ["a|2|2|y|7", "b|3|1|z|7"]);

        let renamed = alter(&lake, renaming()).await.unwrap().instant.unwrap().to_string();
        assert_fails(apply(&mut changes, &mut rows).await, Conflict, &["were altered", "earliest"]);
        let table = lake.table().open().await.unwrap();
        assert_fails(table.scan().since(start).follow(), Conflict, &["were altered"]);
        let mut changes = table.scan().since(renamed).follow().unwrap();
        write(&lake, "part:string|id:long|version:long|note:string|n:int", &["a|2|3|w|8"]).await;
        apply(&mut changes, &mut rows).await.unwrap();
        assert_eq!(rows, dump(&lake).await[1..]);
    }
}
