//! Damage to a table never makes rows disappear silently, and never stops its maintenance for good.

mod checksums;

use weir_compaction::When;
use weir_writer::ErrorKind;

use crate::support::rows::{Change, after, upsert};
use crate::support::store::{Call, Fault, once};
use crate::support::{KINDS, Kind, Lake, assert_fails, commit_and_rest, rest};

const SHORT: [(&str, &str); 3] =
    [("clean.retain_commits", "1"), ("archive.min_commits", "2"), ("archive.max_commits", "3")];

fn version(number: i64) -> Vec<Change> {
    (0..8).map(|id| upsert(id, number, number)).collect()
}

async fn tend_commits(lake: &Lake, numbers: std::ops::Range<i64>) {
    let mut sink = lake.with_services(&SHORT).open().await.unwrap();
    for number in numbers {
        commit_and_rest(&mut sink, &version(number)).await;
    }
    sink.close().await.unwrap();
}

async fn with_plan() -> (Lake, weir_timeline::Instant) {
    let lake = Lake::new(Kind::Mor);
    lake.commit(&version(0)).await;
    lake.commit(&version(1)).await;
    let plan = lake.services(&[]).await.plan_compaction(When::Now).await.unwrap()[0];
    (lake, plan)
}

#[tokio::test(start_paused = true)]
async fn a_damaged_file_of_an_earlier_attempt_is_written_again() {
    for is_empty in [true, false] {
        let (lake, plan) = with_plan().await;
        let killed = lake.process(once(Fault::CrashAfter, Call::writes_data));
        lake.offline(killed, &[]).await.unwrap().run(&plan, false).await.unwrap_err();
        let file = lake.strays().await.remove(0);
        let mut content = lake.get(&file).await.to_vec();
        content[4..40].fill(0);
        content.retain(|_| !is_empty);
        lake.put(&file, content).await;

        lake.services(&[]).await.run(&plan, true).await.unwrap();

        assert_eq!(lake.status().await.log_files.files, 0);
        assert_eq!(lake.rows().await, after(Kind::Mor, &version(1)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_plan_is_completed_without_a_group_that_stays_damaged() {
    let (lake, plan) = with_plan().await;
    let log = lake.files(".log.").await.remove(0);
    let content = lake.get(&log).await;
    lake.put(&log, "").await;
    rest(1_200_000).await;

    let outcome = lake.services(&[]).await.run(&plan, false).await;

    assert_fails(outcome, ErrorKind::Corrupt, &["completed without", &log]);
    let status = lake.status().await;
    assert_eq!((status.pending.len(), status.log_files.files), (0, 1));
    lake.put(&log, content).await;
    lake.assert_hudi_sees_the_live_files().await;
    assert_eq!(lake.rows().await, after(Kind::Mor, &version(1)));
}

#[tokio::test(start_paused = true)]
async fn a_commit_whose_file_is_lost_is_not_rolled_back() {
    let lake = Lake::new(Kind::Mor);
    for number in 0..3 {
        lake.commit(&version(number)).await;
    }
    let lost = lake.commits().await.into_iter().nth(1).unwrap();
    lake.delete(&format!("/timeline/{lost}_")).await;
    let files = lake.data_files().await;

    assert_fails(lake.builder().open().await, ErrorKind::Corrupt, &[&lost, "was committed"]);
    assert_fails(lake.offline(lake.store.clone(), &[]).await, ErrorKind::Corrupt, &[&lost]);
    assert!(lake.faults().await.concat().contains("was committed"));
    assert_eq!(lake.data_files().await, files);
}

#[tokio::test(start_paused = true)]
async fn a_table_that_has_lost_its_history_is_refused() {
    for kind in KINDS {
        let lake = Lake::new(kind);
        tend_commits(&lake, 0..8).await;
        lake.delete("/history/").await;
        lake.delete("/snapshots/").await;
        assert_fails(lake.table().open().await, ErrorKind::Corrupt, &["timeline/history"]);
        assert_fails(lake.builder().open().await, ErrorKind::Corrupt, &["timeline/history"]);
    }
}

#[tokio::test(start_paused = true)]
async fn archival_goes_on_past_a_damaged_file_of_the_history() {
    let lake = Lake::new(Kind::Cow);
    tend_commits(&lake, 0..6).await;
    let file = lake.files("_0.parquet").await.remove(0);
    lake.put(&file, "").await;
    tend_commits(&lake, 6..40).await;
    assert!(lake.commits().await.len() <= 3);
    assert!(lake.faults().await.concat().contains(&file));
}

#[tokio::test(start_paused = true)]
async fn the_files_of_a_table_within_the_folder_are_no_strays() {
    let lake = Lake::new(Kind::Append);
    lake.commit(&version(0)).await;
    lake.put("inner/p/f-0_0-0-0_20310101000000000.parquet", "rows").await;
    assert_eq!(lake.faults().await.len(), 1);
    lake.put("inner/.hoodie/hoodie.properties", "").await;
    assert_eq!(lake.faults().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_another_policy_deletes_nothing() {
    let lake = Lake::new(Kind::Cow);
    lake.commit(&version(0)).await;
    let outcome = lake.offline(lake.store.clone(), &[("clean.retain_hours", "168")]).await;
    assert_fails(outcome, ErrorKind::InvalidOptions, &["clean.policy=KEEP_LATEST_BY_HOURS"]);
}
