//! What failed writes and other engines leave behind.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use weir_timeline::DataFileName;
use weir_writer::{ErrorKind, Positions};

use crate::support::rows::{Change, after, batch, numbered, upsert};
use crate::support::{Kind, Lake, assert_fails};

/// Writes the files of a checkpoint, and dies before its commit.
async fn fail_a_write(lake: &Lake, markers: &str, changes: &[Change]) {
    let mut sink =
        lake.builder().option("hoodie.write.markers.type", markers).open().await.unwrap();
    sink.write(&batch(changes)).await.unwrap();
    sink.prepare(Positions::new()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn rollback_finds_its_files_from_any_form_of_markers() {
    let batched = "TIMELINE_SERVER_BASED";
    for (markers, lost) in [
        ("DIRECT", None),
        (batched, None),
        (batched, Some("MARKERS.type")),
        (batched, Some("/.temp/")),
    ] {
        for kind in [Kind::Cow, Kind::Mor] {
            let lake = Lake::new(kind);
            lake.commit(&numbered(0..1)).await;
            let committed = lake.data_files().await;
            fail_a_write(&lake, markers, &numbered(0..20)).await;
            assert_eq!(lake.strays().await.len(), 4);
            assert_eq!(lake.files("MARKERS").await.is_empty(), markers == "DIRECT");
            if let Some(lost) = lost {
                lake.delete(lost).await;
            }

            lake.builder().open().await.unwrap().close().await.unwrap();

            assert_eq!(lake.data_files().await, committed, "{markers}, without {lost:?}");
            assert_eq!(lake.files(".rollback").await.len(), 3);
            assert_eq!(
                [lake.files("/.temp/").await, lake.files("/.heartbeat/").await].concat(),
                [""; 0]
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn twenty_failed_first_writes_leave_one_file_group_for_a_bucket() {
    let lake = Lake::new(Kind::Mor);
    for _ in 0..20 {
        fail_a_write(&lake, "DIRECT", &[upsert(0, 1, "x")]).await;
    }
    lake.commit(&[upsert(0, 1, "y")]).await;
    lake.commit(&[upsert(0, 1, "z")]).await;
    let groups: BTreeSet<_> = lake
        .data_files()
        .await
        .iter()
        .map(|path| DataFileName::parse(path).unwrap().file_id)
        .collect();
    assert_eq!(groups.len(), 1);
    assert_eq!(lake.rows().await, [upsert(0, 1, "z").row]);
}

#[tokio::test(start_paused = true)]
async fn an_empty_plan_is_named_and_can_be_repaired() {
    for action in ["compaction", "clean", "rollback", "clustering"] {
        let kind = if action == "clustering" { Kind::Append } else { Kind::Mor };
        let lake = Lake::new(kind);
        lake.commit(&numbered(0..if action == "rollback" { 4 } else { 2 })).await;
        let plan = format!(".hoodie/timeline/20210101000000000.{action}.requested");
        lake.put(&plan, "").await;
        let outcome = match lake.with_services(&[]).open().await {
            Ok(mut sink) => {
                sink.write(&batch(&numbered(2..4))).await.unwrap();
                sink.checkpoint(Positions::new()).await.unwrap();
                sink.close().await.map(drop)
            }
            Err(error) => Err(error),
        };
        assert_fails(outcome, ErrorKind::Corrupt, &[&plan, "repair_dry_run"]);

        lake.repair().await;

        assert_eq!(lake.files(&plan).await.len(), 0);
        lake.commit(&numbered(4..6)).await;
        assert_eq!(lake.rows().await, after(kind, &numbered(0..6)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_java_write_is_rolled_back_only_without_a_fresh_heartbeat() {
    let lake = Lake::new(Kind::Mor);
    lake.commit(&numbered(0..4)).await;
    for time in ["20210101000000001", "20210101000000002"] {
        lake.put(&format!(".hoodie/timeline/{time}.deltacommit.requested"), "").await;
    }
    lake.put(".hoodie/.heartbeat/20210101000000002", "").await;
    lake.commit(&numbered(4..6)).await;
    assert_eq!(lake.files("/20210101000000001.").await.len(), 0);
    assert_eq!(lake.files("/20210101000000002.").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_metadata_table_that_appears_stops_the_next_commit() {
    let lake = Lake::new(Kind::Cow);
    let mut sink = lake.builder().open().await.unwrap();
    sink.write(&batch(&numbered(0..4))).await.unwrap();
    let handle = sink.prepare(Positions::new()).await.unwrap();
    let properties = lake.get(".hoodie/hoodie.properties").await;
    lake.put(
        ".hoodie/hoodie.properties",
        [&properties[..], b"hoodie.table.metadata.partitions=files\n"].concat(),
    )
    .await;

    assert_fails(
        sink.commit(&handle).await,
        ErrorKind::Unsupported,
        &["metadata table", "hoodie.metadata.enable=false"],
    );
    assert!(lake.commits().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_missing_truncated_or_damaged_file_is_named() {
    for part in [".parquet", ".log."] {
        for damage in [None, Some(0), Some(1)] {
            let lake = Lake::new(Kind::Mor);
            lake.commit(&[upsert(0, 1, "x")]).await;
            lake.commit(&[upsert(0, 1, "y")]).await;
            let file = lake.files(part).await.remove(0);
            let content = lake.get(&file).await;
            match damage {
                None => lake.delete(&file).await,
                Some(padding) => {
                    lake.put(&file, [&content[..content.len() - 1], &[0xAA][..padding]].concat())
                        .await
                }
            }
            let rows = lake.table().open().await.unwrap().scan().rows().unwrap();
            assert_fails(rows.try_collect::<Vec<_>>().await, ErrorKind::Corrupt, &[&file]);
        }
    }
}
