//! The coordinator's metrics.

use std::time::Duration;

use metrics::{Histogram, counter, gauge, histogram};
use weir_storage::{Age, Stall, Storage};

use crate::Stats;

#[derive(Debug)]
pub(super) struct CoordinatorMetrics {
    storage: Storage,
    pub(super) rate_stalls: Histogram,
    pub(super) last_commit: Age,
}

impl CoordinatorMetrics {
    pub(super) fn new(storage: &Storage) -> Self {
        let age = gauge!("weir_last_commit_age_seconds", storage.labels(None));
        let metrics = Self {
            storage: storage.clone(),
            rate_stalls: Stall::of(storage, "rate_limit"),
            last_commit: Age::new(storage.io(), age),
        };
        // Counters are registered at zero, or a monitoring system would miss their first increase.
        metrics.count(&Stats::default());
        metrics
    }

    pub(super) fn committed(&self, stats: &Stats, took: Duration) {
        self.count(stats);
        histogram!("weir_commit_seconds", self.storage.labels(None)).record(took);
        self.last_commit.set(Some(Duration::ZERO));
        if stats.rows_unfilled > 0 {
            tracing::warn!(
                "{} row(s) leave a large value unchanged, and there is no older row to take it from. \
                 It is stored as null",
                stats.rows_unfilled
            );
        }
    }

    fn count(&self, stats: &Stats) {
        let Stats { rows_written, rows_deleted, rows_merged, .. } = *stats;
        for (outcome, rows) in
            [("written", rows_written), ("deleted", rows_deleted), ("merged", rows_merged)]
        {
            let labels = self.storage.labels(Some(("outcome", outcome.to_owned())));
            counter!("weir_committed_rows_total", labels).increment(rows);
        }
        for (name, amount) in [
            ("weir_commits_total", stats.commits),
            ("weir_committed_files_total", stats.files),
            ("weir_committed_bytes_total", stats.bytes),
            ("weir_moved_rows_total", stats.rows_moved),
            ("weir_unfilled_rows_total", stats.rows_unfilled),
        ] {
            counter!(name, self.storage.labels(None)).increment(amount);
        }
    }
}
