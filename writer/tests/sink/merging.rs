//! What a merge of many logs takes of the local disk.

use std::sync::Arc;

use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use weir_compaction::When;
use weir_writer::arrow::array::{Int64Array, RecordBatch};
use weir_writer::{ErrorKind, Positions};

use crate::support::rows::{self, Change, Row, after, batch, in_part, upsert, with_column};
use crate::support::{Kind, Lake, assert_fails};

const DISK_MIB: &str = "state.local-dir.max-size";
const NO_DISK: f64 = 0.001;

/// One file group, in which every tenth change is a delete. Also returns the rows that it has.
async fn lake_with(kind: Kind, commits: i64, rows: i64) -> (Lake, Vec<Row>) {
    let lake = Lake::new(kind);
    let builder = lake.builder().option("hoodie.bucket.index.num.buckets", 1);
    let mut sink = builder.option("write.parquet.block.size", 0.2).open().await.unwrap();
    let (mut random, mut all) = (StdRng::seed_from_u64(7), Vec::new());
    for commit in 0..commits {
        let change = |_| {
            let text = Alphanumeric.sample_string(&mut random, 200);
            let row = in_part("one", upsert(random.random_range(0..4 * rows), commit, text)).row;
            Change { row, is_delete: random.random_ratio(1, 10) }
        };
        let changes: Vec<_> = (0..rows).map(change).collect();
        sink.write(&batch(&changes)).await.unwrap();
        sink.checkpoint(Positions::new()).await.unwrap();
        all.extend(changes);
    }
    sink.close().await.unwrap();
    (lake, after(kind, &all))
}

async fn read(lake: &Lake, memory_mib: f64, disk_mib: f64) -> weir_writer::Result<Vec<Row>> {
    // All users of a folder share its quota, and so would the tests.
    let folder = tempfile::tempdir().unwrap();
    let table = lake.table().option("state.local-dir", folder.path().display());
    let table = table.option("write.merge.max_memory", memory_mib);
    let table = table.option(DISK_MIB, disk_mib).open().await?;
    futures::TryStreamExt::try_collect::<Vec<_>>(table.scan().rows()?).await?;
    Ok(rows::collect(table.scan()).await)
}

#[tokio::test(start_paused = true)]
async fn a_worker_compacts_a_dozen_logs_without_the_disk() {
    let (lake, expected) = lake_with(Kind::Mor, 13, 300).await;
    let limits = [("compaction.max_memory", "100"), (DISK_MIB, &NO_DISK.to_string())];
    let mut services = lake.services(&limits).await;
    let plans = services.plan_compaction(When::Now).await.unwrap();
    services.run(&plans[0], false).await.unwrap();
    let table = lake.table().open().await.unwrap();
    assert!(rows::collect(table.scan().read_optimized()).await == expected);
}

#[tokio::test(start_paused = true)]
async fn logs_keep_their_order_however_many_of_them_are_spilled() {
    let (lake, expected) = lake_with(Kind::Mor, 18, 300).await;
    for memory_mib in [0.01, 0.5, 2.0, 6.0, 12.0] {
        assert!(read(&lake, memory_mib, 100.0).await.unwrap() == expected, "{memory_mib}");
    }
    // Of 1.3 MiB of rows, only the oldest are too many for this memory.
    assert!(read(&lake, 100.0, 0.5).await.unwrap() == expected);
    assert_fails(read(&lake, 100.0, NO_DISK).await, ErrorKind::Unavailable, &[DISK_MIB]);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_memory_cannot_hold_is_copied_one_row_group_at_a_time() {
    let (lake, expected) = lake_with(Kind::Cow, 1, 30_000).await;
    assert!(lake.get(&lake.data_files().await[0]).await.len() > 3 << 20);
    assert!(read(&lake, 0.1, 1.5).await.unwrap() == expected);
    assert_fails(read(&lake, 0.1, NO_DISK).await, ErrorKind::Unavailable, &[DISK_MIB]);
}

/// Whether a merge in 40 MiB of eight commits of these rows goes through the disk.
async fn is_spilled(format: &str, rows: &RecordBatch) -> bool {
    let lake = Lake::new(Kind::Mor);
    let builder = (lake.builder().option("hoodie.bucket.index.num.buckets", 1))
        .option("hoodie.logfile.data.block.format", format)
        .option("write.parquet.page.size", 0.001);
    let mut sink = builder.open().await.unwrap();
    for _ in 0..8 {
        sink.write(rows).await.unwrap();
        sink.checkpoint(Positions::new()).await.unwrap();
    }
    sink.close().await.unwrap();
    assert_eq!(read(&lake, 40.0, 100.0).await.unwrap().len(), rows.num_rows());
    read(&lake, 40.0, NO_DISK).await.is_err()
}

#[tokio::test(start_paused = true)]
async fn one_large_row_in_each_log_leaves_room_for_fewer_logs() {
    let small: Vec<_> =
        (0..500).map(|id| in_part("one", upsert(id, 1, format!("{id:200}")))).collect();
    let large = [small.clone(), vec![in_part("one", upsert(999, 1, "x".repeat(4 << 20)))]].concat();
    for format in ["parquet", "avro"] {
        assert!(!is_spilled(format, &batch(&small)).await, "{format}");
        assert!(is_spilled(format, &batch(&large)).await, "{format}");
    }
}

#[tokio::test(start_paused = true)]
async fn many_columns_leave_room_for_fewer_logs() {
    let wide = (0..400).fold(batch(&[upsert(0, 1, "")]), |rows, number| {
        with_column(rows, &format!("c{number}"), Arc::new(Int64Array::from(vec![number])))
    });
    for format in ["parquet", "avro"] {
        assert!(is_spilled(format, &wide).await, "{format}");
    }
}
