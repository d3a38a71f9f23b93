//! Format 1 of what weir stores, written out, so that no later release reads it otherwise.

use weir_writer::distributed::{CheckpointCoordinator, JobStart};
use weir_writer::{ErrorKind, Handle};

use crate::support::{Kind, Lake, assert_fails, at, offset};

const DECISION: &str = r#"{"version":1,"id":"00000000-0000-0000-0000-000000000001",
    "decision":{"kind":"prepare","instant":"20200101000000005"},
    "standing":{"owner":{"job":"old","run":"00000000-0000-0000-0000-000000000002","started":"20200101000000000"},
    "is_released":false,"open":[{"time":"20200101000000005","is_prepared":true}],"aborted":[],
    "earliest_time":"20200101000000005","latest_time":"20200101000000005"}}"#;

const HANDLE: &str = r#"{"version":1,"commits":[{"instant":"20200101000000005","metadata":{
    "partitionToWriteStats":{},"compacted":false,"operationType":"INSERT","extraMetadata":{
    "weir":"{\"version\":1,\"positions\":{\"offset\":\"7\"},\"buckets\":null}"}}}]}"#;

#[tokio::test(start_paused = true)]
async fn a_decision_a_handle_and_a_position_of_format_1_are_read() {
    let lake = Lake::new(Kind::Append);
    lake.builder().open().await.unwrap().close().await.unwrap();
    lake.put(".hoodie/.weir/log/00000000000000000003.json", DECISION).await;
    lake.put(".hoodie/timeline/20200101000000005.commit.requested", "").await;
    lake.put(".hoodie/timeline/20200101000000005.inflight", "").await;
    assert_fails(lake.builder().open().await, ErrorKind::Owned, &["`old`"]);

    let handle = Handle::from_bytes(HANDLE.as_bytes()).unwrap();
    let sink = lake.builder().option("write.client.id", "old").restore([handle]).open().await;

    assert_eq!(sink.unwrap().positions(), &at(7));
}

const SNAPSHOT: &str = r#"{"version":1,"partitions":{"p0":{"g-0":{"base":{
    "path":"p0/g-0_0-0-0_20200101000000003.parquet","size":900,"rows":7,"instant":"20200101000000003",
    "completed":"20200101000000004","is_sorted":false},"logs":[]}}},
    "old_files":{"p0":{"f-0":[{"file":{"path":"p0/f-0_0-0-0_20200101000000001.parquet","size":800,
    "rows":7,"instant":"20200101000000001","completed":"20200101000000002","is_sorted":false},
    "by":"20200101000000003","at":"20200101000000004","is_replaced":true}]}},
    "schema":null,"positions":{"offset":"7"},"buckets":null,"has_column_ids":false,
    "totals":{"rows_changed":7,"rows_stored":14,"log_bytes":0,"readable_from":"20200101000000001"},
    "archived":{"through":"20200101000000003","first":"20200101000000001",
    "last_completed":"20200101000000004","last_service":"20200101000000003","writes_since_service":0}}"#;

fn service_decision(decision: &str) -> String {
    format!(
        r#"{{"version":1,"id":"00000000-0000-0000-0000-000000000001","decision":{decision},
        "standing":{{"owner":null,"is_released":true,"open":[],"aborted":[],"earliest_time":null,
        "latest_time":"20210101000000005","owner_entry":"00000000-0000-0000-0000-000000000002",
        "retention":{{"policy":"KEEP_LATEST_BY_HOURS","retain_commits":null,"retain_hours":3,
        "retain_file_versions":null,"min_commits":null,"max_commits":null}}}}}}"#
    )
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_and_the_decisions_of_services_of_format_1_are_read() {
    let lake = Lake::new(Kind::Append);
    let mut sink = lake.builder().open().await.unwrap();
    sink.checkpoint([("other".to_owned(), "1".to_owned())].into()).await.unwrap();
    sink.close().await.unwrap();
    lake.put(".hoodie/.weir/snapshots/20200101000000003.json", SNAPSHOT).await;
    let retain = service_decision(r#"{"kind":"retain","retention":{"retain_hours":3}}"#);
    lake.put(".hoodie/.weir/log/00000000000000000010.json", retain).await;

    let status = lake.status().await;
    assert_eq!((status.base_files.bytes, status.base_rows, status.old_files.bytes), (900, 7, 800));
    assert_eq!((offset(&status.positions), status.write_amplification), (7, Some(2.0)));
    assert_eq!(status.retention, "the last 3 hour(s)");

    let name = "20210101000000005.clean.requested";
    let publish = format!(r#"{{"kind":"publish","name":"{name}","content":"cGxhbg=="}}"#);
    lake.put(".hoodie/.weir/log/00000000000000000011.json", service_decision(&publish)).await;
    lake.services(&[]).await;
    assert_eq!(lake.get(&format!(".hoodie/timeline/{name}")).await, "plan");
}

const FLINK_STATE: &str = r#"{"version":1,"job":"flink:a","sequence":3,"commits":[]}"#;
const FLINK_POSITION: &str = r#"{"version":1,"sequence":3,"submission":"a"}"#;

#[tokio::test]
async fn flinks_state_and_position_of_format_1_are_read() {
    let lake = Lake::new(Kind::Append);
    let mut sink = lake.builder().open().await.unwrap();
    sink.checkpoint([("flink".to_owned(), FLINK_POSITION.to_owned())].into()).await.unwrap();
    sink.close().await.unwrap();
    let restore = |state: String| {
        CheckpointCoordinator::open(lake.builder(), JobStart::new("").restore(Some(state.into())))
    };

    assert_fails(
        restore(FLINK_STATE.replace('3', "2")).await,
        ErrorKind::InvalidOptions,
        &["older"],
    );
    assert_fails(restore(FLINK_STATE.replace('1', "99")).await, ErrorKind::Unsupported, &["newer"]);
    let _coordinator = restore(FLINK_STATE.to_owned()).await.unwrap();
    assert_fails(lake.builder().open().await, ErrorKind::Owned, &["`flink:a`"]);
}
