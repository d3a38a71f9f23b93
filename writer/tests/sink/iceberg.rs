//! What Iceberg metadata costs, and how the services keep it current.

use crate::support::rows::{Change, after, in_part, numbered, upsert};
use crate::support::store::{Fault, Verb};
use crate::support::{Kind, Lake, commit_and_rest, rest};

const ICEBERG: (&str, &str) = ("iceberg.enabled", "true");

fn version(number: i64) -> Vec<Change> {
    (0..8).map(|id| upsert(id, number, number)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_commit_costs_what_it_changes() {
    let lake = Lake::new(Kind::Cow);
    let process = lake.process(|_| Fault::None);
    let builder = lake.with_services(&[ICEBERG]).store(process.clone());
    let mut sink = builder.open().await.unwrap();
    let in_own_partition = |it: Change| in_part(&format!("p{}", it.row.id), it);
    let all: Vec<_> = numbered(0..600).into_iter().map(in_own_partition).collect();
    commit_and_rest(&mut sink, &all).await;
    let earlier = process.calls().len();

    commit_and_rest(&mut sink, &all[..1]).await;

    let calls = process.calls().split_off(earlier);
    let reads =
        |part| calls.iter().filter(move |it| it.verb == Verb::Get && it.path.contains(part));
    assert_eq!(reads(".avro").count(), 1);
    assert!(reads(".parquet").all(|call| call.path.contains("p0/")));
    let snapshots = lake.snapshots().await;
    let [.., first, second] = &snapshots[..] else { panic!("a commit has no snapshot") };
    let kept = second.manifests.iter().filter(|it| first.manifests.contains(it));
    assert_eq!((first.manifests.len(), kept.count()), (3, 2));
    assert_eq!(second.rows, after(Kind::Cow, &all));
}

/// Dropping the catalog's entry in Trino deletes the latest version with its manifests and their lists.
#[tokio::test(start_paused = true)]
async fn metadata_that_an_engine_has_deleted_is_written_anew() {
    for is_restarted in [false, true] {
        let lake = Lake::new(Kind::Cow);
        let in_own_partition = |it: Change| in_part(&format!("p{}", it.row.id), it);
        let all: Vec<_> = numbered(0..600).into_iter().map(in_own_partition).collect();
        let mut sink = lake.with_services(&[ICEBERG]).open().await.unwrap();
        commit_and_rest(&mut sink, &all).await;
        commit_and_rest(&mut sink, &all[..1]).await;

        let latest = lake.latest_iceberg_version().await.unwrap();
        lake.delete("metadata/weir-").await;
        lake.delete(&format!("metadata/v{latest}.")).await;
        if is_restarted {
            sink.close().await.unwrap();
            sink = lake.with_services(&[ICEBERG]).open().await.unwrap();
        }
        commit_and_rest(&mut sink, &all[..1]).await;

        assert_eq!(lake.published_rows().await, Some(after(Kind::Cow, &all)));
    }
}

#[tokio::test(start_paused = true)]
async fn the_metadata_does_not_grow_with_the_commits() {
    let lake = Lake::new(Kind::Cow);
    let options = [ICEBERG, ("clean.retain_commits", "2")];
    let mut sink = lake.with_services(&options).open().await.unwrap();
    let mut counts = Vec::new();
    for number in 0..80 {
        commit_and_rest(&mut sink, &version(number)).await;
        counts.push(lake.files("metadata/").await.len());
    }
    assert!(counts[40..].iter().max() <= counts[..40].iter().max(), "{counts:?}");
    assert_eq!(lake.published_rows().await, Some(after(Kind::Cow, &version(79))));
}

#[tokio::test(start_paused = true)]
async fn by_default_a_quiet_stream_is_published_whole_after_ten_minutes() {
    let lake = Lake::new(Kind::Mor);
    let options = [ICEBERG, ("compaction.target_io", "0.001")];
    let mut sink = lake.with_services(&options).open().await.unwrap();
    for number in 0..2 {
        commit_and_rest(&mut sink, &version(number)).await;
    }

    rest(590_000).await;
    assert_eq!(lake.published_rows().await, Some(after(Kind::Mor, &version(0))));
    assert_eq!(lake.status().await.base_file_staleness_seconds, 590);

    rest(20_000).await;
    assert_eq!(lake.published_rows().await, Some(after(Kind::Mor, &version(1))));
    assert_eq!(lake.status().await.base_file_staleness_seconds, 0);
}
