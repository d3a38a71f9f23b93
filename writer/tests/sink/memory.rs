//! Memory accounting, and the files that a full buffer produces. `benches/` measures the rest.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use weir_writer::{ErrorKind, MemoryPool, Positions};

use crate::support::rows::{self, Change, Row, after, batch, upsert};
use crate::support::store::Fault;
use crate::support::{KINDS, Kind, Lake, assert_fails};

const MIB: usize = 1 << 20;
const PAGE: usize = 4096;

#[derive(Debug, Default)]
struct Pool {
    capacity: usize,
    reserved: AtomicUsize,
    peak: AtomicUsize,
}

impl MemoryPool for Pool {
    fn capacity_bytes(&self) -> usize {
        self.capacity
    }

    fn try_reserve(&self, bytes: usize) -> bool {
        assert_eq!(bytes % PAGE, 0);
        let before = self.reserved.fetch_update(SeqCst, SeqCst, |held| {
            Some(held + bytes).filter(|total| *total <= self.capacity)
        });
        before.map(|before| self.peak.fetch_max(before + bytes, SeqCst)).is_ok()
    }

    fn release(&self, bytes: usize) {
        self.reserved.fetch_sub(bytes, SeqCst);
    }
}

/// A MiB of rows.
fn heavy(first_id: i64, part: impl Fn(i64) -> String) -> Vec<Change> {
    let change = |id| Change {
        row: Row { part: part(id), ..upsert(id, 1, format!("{id:16}").repeat(1024)).row },
        is_delete: false,
    };
    (first_id..first_id + 64).map(change).collect()
}

#[tokio::test(start_paused = true)]
async fn a_hot_task_uses_what_idle_ones_leave_and_a_slow_store_pushes_back() {
    let lake = Lake::new(Kind::Mor);
    let pool = Arc::new(Pool { capacity: 256 * MIB, ..Pool::default() });
    let builder = lake
        .builder()
        .store(lake.process(|call| {
            if call.writes("MARKERS") { Fault::Delay(Duration::from_secs(60)) } else { Fault::None }
        }))
        .option("hoodie.bucket.index.num.buckets", 1)
        .option("hoodie.parquet.compression.codec", "uncompressed")
        .option("write.tasks", 4)
        .option("write.buffer.memory.type", "MANAGED")
        .option("write.memory.segment.page.size", PAGE)
        .memory_pool(pool.clone());
    let mut sink = builder.open().await.unwrap();
    let idle = pool.reserved.load(SeqCst);
    let start = tokio::time::Instant::now();
    for step in 0..130 {
        sink.write(&batch(&heavy(step * 64, |_| "hot".into()))).await.unwrap();
    }
    assert!(start.elapsed() >= Duration::from_secs(60), "intake waited for the store");
    sink.checkpoint(Positions::new()).await.unwrap();
    assert_eq!(sink.close().await.unwrap().rows_written, 130 * 64);

    assert!(pool.peak.load(SeqCst) - idle > 64 * MIB, "one task held more than its own size");
    assert!(pool.peak.load(SeqCst) <= 256 * MIB / 16 * 13, "the sources' share was left");
    assert_eq!(pool.reserved.load(SeqCst), 0);
}

#[tokio::test(start_paused = true)]
async fn rows_pass_when_others_have_drained_the_pool() {
    let lake = Lake::new(Kind::Append);
    let pool = Arc::new(Pool { capacity: 128 * MIB, ..Pool::default() });
    let builder =
        lake.builder().option("write.buffer.memory.type", "MANAGED").memory_pool(pool.clone());
    let mut sink = builder.open().await.unwrap();
    assert!(pool.try_reserve(pool.capacity - pool.reserved.load(SeqCst)));
    let changes: Vec<_> = (0..10).flat_map(|step| heavy(step * 64, |_| "one".into())).collect();
    tokio::time::timeout(Duration::from_secs(60), sink.write(&batch(&changes)))
        .await
        .unwrap()
        .unwrap();
    sink.checkpoint(Positions::new()).await.unwrap();
    assert_eq!(lake.rows().await.len(), 640);
}

#[tokio::test(start_paused = true)]
async fn small_limits_end_files_early() {
    for (kind, option) in
        [(Kind::Append, "write.parquet.max.file.size"), (Kind::Mor, "write.log.max.size")]
    {
        let lake = Lake::new(kind);
        lake.commit(&rows::numbered(0..8)).await;
        let before = lake.data_files().await.len();
        let mut sink = lake.builder().option(option, 0.005).open().await.unwrap();
        sink.write(&batch(&rows::numbered(8..4000))).await.unwrap();
        sink.checkpoint(Positions::new()).await.unwrap();
        assert!(lake.data_files().await.len() >= 3 * before, "{option}");
        assert!(lake.rows().await == after(kind, &rows::numbered(0..4000)), "{option}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_is_unused_or_too_small_is_refused() {
    let builder = Lake::new(Kind::Append)
        .builder()
        .memory_pool(Arc::new(Pool { capacity: 100 * MIB, ..Pool::default() }));
    assert_fails(builder.clone().open().await, ErrorKind::InvalidOptions, &["MANAGED"]);
    assert_fails(
        builder.option("write.buffer.memory.type", "MANAGED").open().await,
        ErrorKind::InvalidOptions,
        &["64 MiB"],
    );
}

#[tokio::test(start_paused = true)]
async fn a_scattered_backlog_makes_one_file_for_each_group_and_keeps_a_huge_row() {
    for kind in KINDS {
        let lake = Lake::new(kind);
        let builder = lake.builder().option("write.tasks", 1);
        let builder = if kind == Kind::Append {
            builder
        } else {
            builder.option("hoodie.bucket.index.num.buckets", 1)
        };
        let mut sink = builder.open().await.unwrap();
        let mut all = Vec::new();
        for step in 0..60 {
            // The last third replaces the first, after that has been spilled.
            let mut changes = heavy(step % 40 * 64, |id| format!("p{}", id % 200));
            changes.iter_mut().for_each(|change| change.row.version = Some(step));
            if step == 30 {
                changes[0].row.text = "0123456789abcdef".repeat(MIB / 2);
            }
            sink.write(&batch(&changes)).await.unwrap();
            all.extend(changes);
        }
        sink.checkpoint(Positions::new()).await.unwrap();
        assert_eq!(lake.data_files().await.len(), 200, "{kind:?}");
        assert!(lake.rows().await == after(kind, &all), "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn appended_files_end_at_their_size_and_not_at_each_flush() {
    let lake = Lake::new(Kind::Append);
    let builder = lake
        .builder()
        .option("write.tasks", 1)
        .option("hoodie.parquet.compression.codec", "uncompressed");
    let mut sink = builder.option("write.parquet.max.file.size", 24).open().await.unwrap();
    for step in 0..60 {
        sink.write(&batch(&heavy(step * 64, |_| "one".into()))).await.unwrap();
    }
    sink.checkpoint(Positions::new()).await.unwrap();
    assert_eq!(lake.data_files().await.len(), 3);
    assert_eq!(
        lake.rows().await.iter().map(|row| row.id).collect::<Vec<_>>(),
        (0..60 * 64).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn every_buffer_type_and_wait_strategy_sorts_the_same_rows() {
    let strategies = ["BLOCKING_WAIT", "SLEEPING_WAIT", "YIELDING_WAIT", "BUSY_SPIN_WAIT"]
        .map(|strategy| ("DISRUPTOR", strategy));
    for (buffer, strategy) in [("NONE", "BLOCKING_WAIT"), ("BOUNDED_IN_MEMORY", "BLOCKING_WAIT")]
        .into_iter()
        .chain(strategies)
    {
        let lake = Lake::new(Kind::Append);
        let builder = lake
            .builder()
            .option("write.tasks", 1)
            .option("write.buffer.type", buffer)
            .option("write.buffer.disruptor.wait.strategy", strategy)
            .option("write.buffer.disruptor.ring.size", 2)
            .option("write.batch.size", 0.002)
            .option("write.buffer.sort.keys", "version,id");
        let mut sink = builder.open().await.unwrap();
        let changes: Vec<_> = (0..300).map(|n| upsert(2 * n, n * 37 % 50 - 25, "")).collect();
        for changes in changes.chunks(3) {
            sink.write(&batch(changes)).await.unwrap();
        }
        sink.checkpoint(Positions::new()).await.unwrap();
        sink.close().await.unwrap();

        let sorted: BTreeSet<_> =
            changes.iter().map(|change| (change.row.version, change.row.id)).collect();
        let stored = rows::in_order(lake.table().open().await.unwrap().scan()).await;
        assert!(stored.iter().map(|row| (row.version, row.id)).eq(sorted), "{buffer}, {strategy}");
    }
}
