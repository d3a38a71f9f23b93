//! Merging the small files of an append-only table.

use weir_compaction::When;
use weir_writer::ErrorKind;

use crate::support::rows::{self, Change, after, upsert};
use crate::support::{Kind, Lake, assert_fails, commit_and_rest};

/// Rows of one partition, whose ids are in no order.
fn scattered(rows: std::ops::Range<i64>) -> Vec<Change> {
    rows.map(|row| upsert(row * 7919 % 1009 * 2, row, "")).collect()
}

/// Merges all small files, and returns the number of plans that took.
async fn cluster(lake: &Lake, options: &[(&str, &str)]) -> usize {
    let (mut services, mut plans) = (lake.services(options).await, 0);
    while let Some(plan) = services.plan_clustering(When::Now).await.unwrap() {
        services.run(&plan, false).await.unwrap();
        plans += 1;
    }
    plans
}

#[tokio::test(start_paused = true)]
async fn file_count_follows_data_size_and_a_row_is_rewritten_a_few_times() {
    let lake = Lake::new(Kind::Append);
    let target = [("write.parquet.max.file.size", "1")];
    let mut sink = lake.with_services(&target).open().await.unwrap();
    for commit in 0..200 {
        commit_and_rest(&mut sink, &scattered(commit * 5..commit * 5 + 5)).await;
    }
    sink.close().await.unwrap();
    let status = lake.status().await;
    // 200 is 3020 in base 4.
    assert_eq!(status.file_groups, 5);
    assert!(status.write_amplification.unwrap() <= 4.0, "{status:#?}");

    assert_eq!((cluster(&lake, &target).await, lake.status().await.file_groups), (1, 1));
    let files = lake.files("").await;
    assert_eq!((cluster(&lake, &target).await, lake.files("").await), (0, files));
    assert_eq!(lake.rows().await, after(Kind::Append, &scattered(0..1000)));
}

#[tokio::test(start_paused = true)]
async fn merged_files_are_sorted_on_request_and_keep_their_commit_times() {
    let lake = Lake::new(Kind::Append);
    for commit in 0..3 {
        lake.commit(&scattered(commit * 100..commit * 100 + 100)).await;
    }
    let first = lake.commits().await.pop_first().unwrap();
    let sort_by = |columns| [("clustering.plan.strategy.sort.columns", columns)];
    let misspelt = lake.services(&sort_by("idd")).await.plan_clustering(When::Now).await;
    assert_fails(misspelt, ErrorKind::InvalidOptions, &["`idd`"]);

    cluster(&lake, &sort_by("ID")).await;

    let table = lake.table().open().await.unwrap();
    assert_eq!(rows::in_order(table.scan()).await, after(Kind::Append, &scattered(0..300)));
    assert_eq!(
        rows::collect(table.scan().since(first)).await,
        after(Kind::Append, &scattered(100..300))
    );
}

#[tokio::test(start_paused = true)]
async fn the_limits_bound_each_file_and_each_plan() {
    let lake = Lake::new(Kind::Append);
    for commit in 0..6 {
        lake.commit(&scattered(commit..commit + 1)).await;
    }
    let file_bytes = lake.status().await.base_files.bytes / 6;
    assert_eq!(cluster(&lake, &[("clustering.plan.strategy.small.file.limit", "0.0001")]).await, 0);

    let target = (file_bytes * 5 / 2).to_string();
    let options = [
        ("clustering.plan.strategy.target.file.max.bytes", &*target),
        ("clustering.plan.strategy.max.num.groups", "2"),
    ];
    let mut services = lake.services(&options).await;
    let plan = services.plan_clustering(When::Now).await.unwrap().unwrap();
    services.run(&plan, false).await.unwrap();
    assert_eq!(lake.status().await.file_groups, 4);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_runs_no_plans_makes_none_unless_it_is_told_to() {
    let off = ("clustering.async.enabled", "false");
    for (options, plans) in [(&[off][..], 0), (&[off, ("clustering.schedule.enabled", "true")], 1)]
    {
        let lake = Lake::new(Kind::Append);
        let mut sink = lake.with_services(options).open().await.unwrap();
        for commit in 0..5 {
            commit_and_rest(&mut sink, &scattered(commit..commit + 1)).await;
        }
        sink.close().await.unwrap();
        let status = lake.status().await;
        assert_eq!((status.pending.len(), status.file_groups), (plans, 5));
    }
}
