//! The help text of each metric. `docs/monitoring.md` lists them too, with Hudi's names.

use metrics::{describe_counter, describe_gauge, describe_histogram};

const COUNTERS: [(&str, &str); 18] = [
    ("weir_job_failures_total", "Turns of a table under `weir run` that failed."),
    ("weir_moved_rows_total", "Committed rows that changed their key's partition."),
    ("weir_index_lookups_total", "Keys looked up in the state index, by where it had to look."),
    (
        "weir_index_loaded_keys_total",
        "Keys that the state index has read from the table at its start.",
    ),
    ("weir_index_expired_keys_total", "Entries that have left the state index for its filter."),
    ("weir_index_table_reads_total", "File groups read to find expired keys."),
    ("weir_task_rows_total", "Rows that a write task has taken in."),
    ("weir_commits_total", "Commits completed."),
    ("weir_committed_rows_total", "Rows in completed commits, by what became of them."),
    ("weir_committed_files_total", "Data files in completed commits."),
    ("weir_committed_bytes_total", "Bytes of the data files in completed commits."),
    ("weir_unfilled_rows_total", "Rows with an unchanged large value that no older row had."),
    ("weir_source_records_total", "Records read, with tombstones and rejects."),
    ("weir_rejected_records_total", "Records that went to the dead letters."),
    ("weir_plan_failures_total", "Runs of a compaction or clustering plan that failed."),
    (
        "weir_sync_failures_total",
        "Attempts to sync the catalog or the Iceberg metadata that failed.",
    ),
    ("weir_store_requests_total", "Operations on the table's store."),
    ("weir_store_retries_total", "Requests to the store that failed in a way that is retried."),
];

const GAUGES: [(&str, &str); 23] = [
    ("weir_job_failed", "1 if the last turn of a table under `weir run` failed."),
    ("weir_index_keys", "Keys that the state index knows."),
    ("weir_index_live_bytes", "Local disk that the state index's current entries take."),
    ("weir_index_disk_bytes", "Local disk that the state index takes in all."),
    (
        "weir_index_pending_compaction_runs",
        "Sorted runs of the state index that wait to be merged.",
    ),
    ("weir_failing_checks", "Health checks that fail."),
    ("process_resident_memory_bytes", "Resident memory of the process."),
    ("weir_memory_ceiling_bytes", "What resident memory stays under."),
    ("weir_buffer_bytes", "Memory that a write task's rows take."),
    ("weir_buffer_limit_bytes", "Memory that a write task's rows may take."),
    ("weir_last_commit_age_seconds", "Time since the table's last commit."),
    ("weir_source_lag_offsets", "Offsets between the table's position and the partition's end."),
    ("weir_source_watermark_timestamp_seconds", "Message time up to which the topic is committed."),
    ("weir_log_bytes", "Bytes of logs that wait for compaction."),
    (
        "weir_base_file_staleness_seconds",
        "Age of the oldest log, which readers of base files lack.",
    ),
    (
        "weir_sync_delay_seconds",
        "Time for which the catalog or the Iceberg metadata has been behind.",
    ),
    ("weir_pending_plans", "Compaction and clustering plans that are not finished."),
    ("weir_pending_plan_age_seconds", "Age of the oldest plan that is not finished."),
    ("weir_read_issued_instant_timestamp_seconds", "Completion time of the commit being read."),
    ("weir_read_issued_instant_delay_seconds", "Time since the commit being read completed."),
    ("weir_read_latest_commit_timestamp_seconds", "Completion time of the last commit read whole."),
    ("weir_read_latest_commit_delay_seconds", "Time since the last commit read whole completed."),
    ("weir_read_pending_commits", "Completed commits that are not yet read whole."),
];

const HISTOGRAMS: [(&str, &str); 4] = [
    ("weir_stall_seconds", "Times in which no rows were taken in, by reason."),
    ("weir_flush_seconds", "Time that a write task takes to write its rows out."),
    ("weir_commit_seconds", "Time that the timeline takes to complete a commit."),
    ("weir_plan_seconds", "Time that a compaction or clustering plan takes to run."),
];

pub(super) fn describe() {
    COUNTERS.into_iter().for_each(|(name, help)| describe_counter!(name, help));
    GAUGES.into_iter().for_each(|(name, help)| describe_gauge!(name, help));
    HISTOGRAMS.into_iter().for_each(|(name, help)| describe_histogram!(name, help));
}
