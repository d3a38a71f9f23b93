//! The index's metrics.

use metrics::{Counter, Gauge, Histogram, counter, gauge};
use weir_storage::{Stall, Storage};

#[derive(Clone)]
pub(super) struct IndexMetrics {
    pub(super) keys: Gauge,
    pub(super) live_bytes: Gauge,
    pub(super) disk_bytes: Gauge,
    pub(super) waiting_runs: Gauge,
    pub(super) stalls: Histogram,
    pub(super) expiries: Counter,
    pub(super) table_reads: Counter,
    pub(super) loaded_keys: Counter,
    hits: Counter,
    misses: Counter,
}

impl IndexMetrics {
    pub(super) fn new(storage: &Storage) -> Self {
        let gauge = |name: &'static str| gauge!(name, storage.labels(None));
        let counter = |name: &'static str| counter!(name, storage.labels(None));
        let lookups = |from: &str| {
            counter!("weir_index_lookups_total", storage.labels(Some(("from", from.to_owned()))))
        };
        Self {
            keys: gauge("weir_index_keys"),
            live_bytes: gauge("weir_index_live_bytes"),
            disk_bytes: gauge("weir_index_disk_bytes"),
            waiting_runs: gauge("weir_index_pending_compaction_runs"),
            stalls: Stall::of(storage, "index"),
            expiries: counter("weir_index_expired_keys_total"),
            table_reads: counter("weir_index_table_reads_total"),
            loaded_keys: counter("weir_index_loaded_keys_total"),
            hits: lookups("memory"),
            misses: lookups("disk"),
        }
    }

    pub(super) fn count_lookups(&self, all: usize, misses: usize) {
        self.hits.increment((all - misses) as u64);
        self.misses.increment(misses as u64);
    }
}
