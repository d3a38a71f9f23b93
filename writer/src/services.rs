//! What the table services are told, from the options.

use std::time::Duration;

use tokio::runtime::Handle;
use weir_compaction::{Clustering, Compaction, MEMORY_BYTES_MIN, Shape};
use weir_storage::{Result, Storage};
use weir_timeline::{Properties, Retention, View};

use crate::memory;
use crate::options::values::TableType;
use crate::options::{Options, Settings};
use crate::table::definition::check_ordering;
use crate::table::{features, properties, stored_schema};

impl Settings {
    /// What the options set of a table's retention.
    pub(crate) fn retention(&self) -> Retention {
        Retention {
            policy: self.clean_policy,
            retain_commits: self.retain_commits.map(u32::from),
            retain_hours: self.retain_hours.map(u32::from),
            retain_file_versions: self.retain_file_versions.map(u32::from),
            min_commits: self.min_commits.map(u32::from),
            max_commits: self.max_commits.map(u32::from),
        }
    }

    /// How long a base file keeps a delete, if not for good.
    pub(crate) fn delete_retention(&self) -> Option<Duration> {
        self.delete_days.map(|days| days.0)
    }

    /// Whether a job may start workers, on some kind of table.
    pub(crate) fn has_workers(&self) -> bool {
        self.has_services && (self.runs_compaction || self.runs_clustering)
    }

    pub(crate) fn for_services(
        &self,
        (workers, memory_bytes): (usize, usize),
        runtime: Option<Handle>,
    ) -> weir_compaction::Settings {
        let target_bytes = self.cluster_bytes.map_or(self.base_file.bytes as u64, u64::from);
        let fitting = workers * memory_bytes / MEMORY_BYTES_MIN;
        weir_compaction::Settings {
            compaction: Compaction {
                is_planned: self.plans_compaction,
                is_run: self.runs_compaction,
                trigger: self.trigger,
                delta_commits: self.delta_commits.get().into(),
                delta_time: Duration::from_secs(self.delta_seconds.into()),
                target_io_bytes: self.target_io.bytes as u64,
                backlog_bytes: self.backlog.bytes as u64,
                tasks: workers,
            },
            clustering: Clustering {
                is_planned: self.plans_clustering.unwrap_or(self.runs_clustering),
                is_run: self.runs_clustering,
                delta_commits: self.clustering_commits.get().into(),
                target_bytes,
                small_bytes: self.small_file.map_or(target_bytes / 2, |size| size.bytes as u64),
                groups_max: self.cluster_groups.get(),
                sort_by: self
                    .cluster_sort_keys
                    .clone()
                    .or(self.sort_keys.clone())
                    .unwrap_or_default(),
                tasks: self.clustering_workers.map_or(workers, usize::from).min(fitting),
            },
            share: (0, 1),
            cleans: self.cleans,
            memory_bytes,
            bytes_per_second: self.worker_rate.map_or(0, |rate| rate.bytes as u64),
            timeout: Duration::from_secs(self.plan_timeout.into()),
            delete_retention: self.delete_retention(),
            codec: self.codec,
            disk: self.disk(),
            runtime,
            describe,
        }
    }
}

/// For a command that runs services and nothing else: their settings, and the retention given.
/// One that only reads takes any table that weir can read.
pub fn offline_settings(
    given: &Options,
    only_reads: bool,
) -> Result<(weir_compaction::Settings, Retention)> {
    let settings = Settings::new(given)?;
    let mut services =
        settings.for_services(memory::size_workers(&settings, memory::available_bytes()), None);
    if only_reads {
        services.describe = describe_readable;
    }
    crate::options::warn_of_ignored(given);
    Ok((services, settings.retention()))
}

fn describe(storage: &Storage, stored: &Properties, view: &View) -> Result<Option<Shape>> {
    features::check_writable(storage, stored, view)?;
    describe_readable(storage, stored, view)
}

fn describe_readable(storage: &Storage, stored: &Properties, view: &View) -> Result<Option<Shape>> {
    features::check_readable(storage, stored, view)?;
    let Some(schema) = stored_schema(storage, stored, view)? else { return Ok(None) };
    let has_logs = properties::table_type(stored) == TableType::MergeOnRead;
    let ordering = if has_logs { properties::ordering(stored) } else { Vec::new() };
    check_ordering(schema.arrow(), &ordering)?;
    let is_keyed = !stored.list(properties::KEY).is_empty();
    Ok(Some(Shape {
        schema,
        ordering,
        is_keyed,
        is_global: properties::is_global(stored),
        has_logs,
    }))
}
