//! Cleaning and archival.

use std::time::Duration;

use weir_writer::{ErrorKind, Positions};

use crate::support::rows::{self, after, batch, upsert};
use crate::support::store::{Call, Fault, once};
use crate::support::{KINDS, Kind, Lake, assert_fails, at, commit_and_rest, instant_of, rest};

const SHORT: [(&str, &str); 3] =
    [("clean.retain_commits", "2"), ("archive.min_commits", "5"), ("archive.max_commits", "6")];

/// A COW table with six versions of one row, an hour apart, and their commits.
async fn six_versions() -> (Lake, Vec<String>) {
    let lake = Lake::new(Kind::Cow);
    for version in 0..6 {
        rest(3_600_000).await;
        lake.commit(&[upsert(0, version, "")]).await;
    }
    rest(60_000).await;
    let commits = lake.commits().await.into_iter().collect();
    (lake, commits)
}

async fn versions_left(lake: &Lake, commits: &[String]) -> Vec<usize> {
    let files = lake.data_files().await.concat();
    (0..commits.len()).filter(|version| files.contains(&commits[*version])).collect()
}

#[tokio::test(start_paused = true)]
async fn each_policy_keeps_what_hudi_keeps() {
    for (policy, limit, expected) in [
        ("KEEP_LATEST_COMMITS", "clean.retain_commits", vec![3, 4, 5]),
        ("KEEP_LATEST_BY_HOURS", "clean.retain_hours", vec![3, 4, 5]),
        ("KEEP_LATEST_FILE_VERSIONS", "clean.retain_file_versions", vec![4, 5]),
    ] {
        let (lake, commits) = six_versions().await;
        lake.services(&[("clean.policy", policy), (limit, "2")]).await.clean().await.unwrap();
        assert_eq!(versions_left(&lake, &commits).await, expected, "{policy}");

        let readable_from = lake.status().await.readable_from.unwrap().to_string();
        assert_eq!(readable_from, commits[expected[0]]);
        let table = lake.table().as_of(readable_from).open().await.unwrap();
        assert_eq!(rows::collect(table.scan()).await, [upsert(0, expected[0] as i64, "").row]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_savepoint_keeps_its_files_and_holds_archival_back() {
    let (lake, commits) = six_versions().await;
    lake.put(&format!(".hoodie/timeline/{}.savepoint.inflight", commits[1]), "").await;
    let options =
        [("clean.retain_commits", "1"), ("archive.min_commits", "2"), ("archive.max_commits", "3")];
    let mut services = lake.services(&options).await;
    services.clean().await.unwrap();
    services.archive().await.unwrap();
    assert_eq!(versions_left(&lake, &commits).await, [1, 4, 5]);
    assert_eq!(lake.commits().await.first(), Some(&commits[1]));
    assert!(lake.status().await.advice.iter().any(|it| it.to_string().contains("savepoint")));

    lake.delete("savepoint").await;
    services.refresh().await.unwrap();
    services.clean().await.unwrap();
    assert_eq!(versions_left(&lake, &commits).await, [4, 5]);
}

#[tokio::test(start_paused = true)]
async fn retention_is_stored_and_every_later_command_obeys_it() {
    let (lake, commits) = six_versions().await;
    lake.builder().option("clean.retain_commits", 4).open().await.unwrap().close().await.unwrap();
    assert_eq!(versions_left(&lake, &commits).await.len(), 6);
    lake.services(&[("archive.min_commits", "50")]).await.clean().await.unwrap();
    assert_eq!(versions_left(&lake, &commits).await, [1, 2, 3, 4, 5]);

    lake.services(&[("clean.retain_commits", "3")]).await;
    lake.with_services(&[("clean.async.enabled", "false")])
        .open()
        .await
        .unwrap()
        .close()
        .await
        .unwrap();
    assert_eq!(versions_left(&lake, &commits).await.len(), 5);
    lake.with_services(&[]).open().await.unwrap().close().await.unwrap();
    assert_eq!(versions_left(&lake, &commits).await, [2, 3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_write_never_turns_live_and_the_timeline_stays_bounded() {
    for (kind, lands_late) in
        [(Kind::Append, false), (Kind::Append, true), (Kind::Mor, true), (Kind::Cow, false)]
    {
        let lake = Lake::new(kind);
        let mut changes = vec![upsert(0, 0, "")];
        lake.commit(&changes).await;
        let mut ghost = lake.builder().open().await.unwrap();
        ghost.write(&batch(&[upsert(1, 1, "ghost")])).await.unwrap();
        ghost.prepare(Positions::new()).await.unwrap();
        drop(ghost);
        let file = lake.strays().await.remove(0);
        let content = lake.get(&file).await;

        let mut sink = lake.with_services(&SHORT).open().await.unwrap();
        if lands_late {
            lake.put(&file, content).await;
        }
        for version in 1..200 {
            changes.push(upsert(0, version, ""));
            commit_and_rest(&mut sink, &changes[version as usize..]).await;
            assert!(lake.commits().await.len() <= 7);
            if version < 20 {
                lake.assert_hudi_sees_the_live_files().await;
            }
        }
        sink.close().await.unwrap();
        assert_eq!((lake.rows().await, lake.faults().await), (after(kind, &changes), vec![]));
        let history = lake.files("/history/").await;
        assert!(history.iter().any(|path| path.ends_with("_1.parquet")), "{history:#?}");
        assert!(lake.files(".hoodie/").await.len() < 100, "{:#?}", lake.files(".hoodie/").await);
    }
}

#[tokio::test(start_paused = true)]
async fn archived_commits_keep_their_positions_their_handles_and_their_changes() {
    for kind in KINDS {
        let lake = Lake::new(kind);
        let mut sink = lake
            .with_services(&SHORT)
            .option("clean.async.enabled", kind == Kind::Append)
            .open()
            .await
            .unwrap();
        let changes: Vec<_> = (0..30).map(|id| upsert(id, 1, "")).collect();
        sink.write(&batch(&changes[..1])).await.unwrap();
        let first = sink.prepare(at(1)).await.unwrap();
        sink.commit(&first).await.unwrap();
        commit_and_rest(&mut sink, &changes[1..2]).await;
        let second = lake.commits().await.pop_last().unwrap();
        for id in 2..30 {
            commit_and_rest(&mut sink, &changes[id..=id]).await;
        }
        sink.close().await.unwrap();
        assert!(!lake.commits().await.contains(&second));

        let sink = lake.builder().restore([first]).open().await.unwrap();
        assert_eq!(sink.positions(), &at(1));
        let table = lake.table().open().await.unwrap();
        assert_eq!(
            rows::collect(table.scan().since(&second)).await,
            after(kind, &changes[2..]),
            "{kind:?}"
        );
        if kind != Kind::Append {
            let table = lake.table().as_of(&second).open().await.unwrap();
            assert_eq!(rows::collect(table.scan()).await, after(kind, &changes[..2]));
        }

        lake.delete("/snapshots/").await;
        assert_eq!(lake.state().await, (after(kind, &changes), 1));
        let file = lake.files("/history/2").await.remove(0);
        lake.delete("/history/2").await;
        assert_fails(lake.table().open().await, ErrorKind::Corrupt, &[&file[..30]]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_of_an_old_table_makes_no_more_requests_than_one_of_a_young() {
    let lake = Lake::new(Kind::Mor);
    let store = lake.process(|_| Fault::None);
    let mut sink = lake.with_services(&SHORT).store(store.clone()).open().await.unwrap();
    let mut counts = Vec::new();
    for round in 0..6 {
        for version in 0..60 {
            commit_and_rest(&mut sink, &[upsert(0, round * 60 + version, "")]).await;
        }
        counts.push(store.calls().len() - counts.iter().sum::<usize>());
    }
    assert!(counts[5] * 10 <= counts[1] * 11, "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_paused_archiver_takes_nothing_back() {
    for step in ["/snapshots/", "_0.parquet", "manifest_", "_version_"] {
        let (lake, _) = six_versions().await;
        let pause =
            once(Fault::PauseBefore(Duration::from_secs(60)), move |call: &Call| call.writes(step));
        let options = [
            ("clean.retain_commits", "1"),
            ("archive.min_commits", "2"),
            ("archive.max_commits", "3"),
        ];
        let mut paused = lake.offline(lake.process(pause), &options).await.unwrap();
        let paused = tokio::spawn(async move { paused.archive().await });
        rest(10).await;
        let mut sink = lake.with_services(&[]).open().await.unwrap();
        for version in 6..36 {
            commit_and_rest(&mut sink, &[upsert(0, version, "")]).await;
        }
        sink.close().await.unwrap();
        paused.await.unwrap().unwrap();

        let newest = lake
            .files("manifest_")
            .await
            .iter()
            .map(|path| path.rsplit('_').next().unwrap().parse::<u32>().unwrap())
            .max();
        assert_eq!(
            lake.get(".hoodie/timeline/history/_version_").await,
            newest.unwrap().to_string()
        );
        lake.delete("/snapshots/").await;
        assert_eq!((lake.rows().await, lake.faults().await), (vec![upsert(0, 35, "").row], vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn replaced_files_stay_for_fifteen_minutes_unless_retention_is_set() {
    for (options, stay) in [(&[][..], true), (&[("clean.retain_commits", "30")], false)] {
        let lake = Lake::new(Kind::Cow);
        let mut sink = lake.with_services(options).open().await.unwrap();
        for round in 0..60 {
            commit_and_rest(&mut sink, &[upsert(0, round, round)]).await;
        }
        rest(14 * 60_000).await;
        assert_eq!(lake.data_files().await.len(), if stay { 60 } else { 31 });
        rest(2 * 60_000).await;
        assert_eq!(lake.data_files().await.len(), 31);
    }
}

/// Trino looks up the commit of every log that it lists, and cannot read the history.
#[tokio::test(start_paused = true)]
async fn no_commit_is_archived_while_a_log_of_it_is_in_storage() {
    for delta_commits in ["25", "70"] {
        let lake = Lake::new(Kind::Mor);
        let options = [("compaction.delta_commits", delta_commits)];
        let mut sink = lake.with_services(&options).open().await.unwrap();
        for round in 0..130 {
            commit_and_rest(&mut sink, &[upsert(0, round, round)]).await;
            rest(30_000).await;
            let (logs, active) = (lake.files(".log.").await, lake.commits().await);
            let archived = logs.iter().find(|log| !active.contains(&instant_of(log)));
            assert_eq!(archived, None, "round {round}");
        }
        assert!(lake.commits().await.len() <= 100, "archival goes on");
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_is_never_compacted_is_archived_all_the_same() {
    let lake = Lake::new(Kind::Mor);
    let mut sink =
        lake.with_services(&[("compaction.schedule.enabled", "false")]).open().await.unwrap();
    for round in 0..70 {
        commit_and_rest(&mut sink, &[upsert(0, round, round)]).await;
    }
    rest(2000).await;
    assert!(lake.commits().await.len() <= 50);
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_would_not_count_is_refused() {
    let lake = Lake::new(Kind::Cow);
    let outcome = lake.builder().option("clean.retain_hours", 168).open().await;
    assert_fails(outcome, ErrorKind::InvalidOptions, &["clean.policy=KEEP_LATEST_BY_HOURS"]);
    assert_eq!(lake.files("").await, [""; 0]);
}
