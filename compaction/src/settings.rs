//! The settings of the table services.

use std::time::Duration;

use tokio::runtime::Handle;
use weir_storage::{Result, fail};
use weir_table::options::{self, Trigger, WORKER_BYTES_MIN};
use weir_table::{Access, Codec, Disk};

/// Each write task and each worker needs this much more memory for each leaf column, for its
/// encoders and decoders.
const LEAF_BYTES: usize = 12 << 10;

/// The smallest task and the smallest worker have room for this many leaves.
const FITTING_LEAVES: usize = 1024;

/// The `compaction.*` options.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the options describe them")]
pub struct Compaction {
    pub is_planned: bool,
    pub is_run: bool,
    pub trigger: Trigger,
    pub delta_commits: Option<u64>,
    pub delta_time: Duration,
    pub target_io_bytes: u64,
    pub backlog_bytes: u64,
    pub tasks: usize,
}

/// The `clustering.*` options.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the options describe them")]
pub struct Clustering {
    pub is_planned: bool,
    pub is_run: bool,
    pub delta_commits: u64,
    pub target_bytes: u64,
    pub small_bytes: u64,
    pub groups_max: usize,
    pub sort_by: Vec<String>,
    pub tasks: usize,
}

/// The settings of all table services. Retention is not among them, since the table stores it.
#[derive(Clone, Debug)]
pub struct Settings {
    /// This process's index among the processes that share each plan's work, and their number. The
    /// first one commits the plan, and the others only assist.
    pub share: (usize, usize),
    /// For MOR tables.
    pub compaction: Compaction,
    /// For append-only tables.
    pub clustering: Clustering,
    /// Whether a pass cleans.
    pub cleans: bool,
    /// The memory for one worker.
    pub memory_bytes: usize,
    /// The number and the size of the write tasks that share the process with the workers, if any do.
    pub write_tasks: Option<(usize, usize)>,
    /// The limit on the bytes that all workers together read and write in a second, or 0 for no
    /// limit.
    pub bytes_per_second: u64,
    /// How long another engine's attempt at a plan is left alone.
    pub timeout: Duration,
    /// How long a base file keeps a delete, or `None` for forever.
    pub delete_retention: Option<Duration>,
    /// How new files are compressed.
    pub codec: Codec,
    /// Where merges spill.
    pub disk: Disk,
    /// The runtime for the workers. Without one, they get their own threads.
    pub runtime: Option<Handle>,
    /// Whether the table is only read. Some tables can be read but not written.
    pub access: Access,
}

impl Settings {
    /// Derives the settings from the options, for a number of workers and the memory of each.
    pub fn new(
        options: &options::Settings,
        (workers, memory_bytes): (usize, usize),
        runtime: Option<Handle>,
    ) -> Self {
        let target_bytes = options.cluster_bytes.map_or(options.base_file.bytes as u64, u64::from);
        let fitting = workers * memory_bytes / WORKER_BYTES_MIN;
        Self {
            compaction: Compaction {
                is_planned: options.plans_compaction,
                is_run: options.runs_compaction,
                trigger: options.trigger,
                delta_commits: options.delta_commits.map(|it| it.get().into()),
                delta_time: Duration::from_secs(options.delta_seconds.into()),
                target_io_bytes: options.target_io.bytes as u64,
                backlog_bytes: options.backlog.bytes as u64,
                tasks: workers,
            },
            clustering: Clustering {
                is_planned: options.plans_clustering.unwrap_or(options.runs_clustering),
                is_run: options.runs_clustering,
                delta_commits: options.clustering_commits.get().into(),
                target_bytes,
                small_bytes: options.small_file.map_or(target_bytes / 2, |size| size.bytes as u64),
                groups_max: options.cluster_groups.get(),
                sort_by: options
                    .cluster_sort_keys
                    .clone()
                    .or(options.sort_keys.clone())
                    .unwrap_or_default(),
                tasks: options.clustering_workers.map_or(workers, usize::from).min(fitting),
            },
            share: (0, 1),
            cleans: options.cleans,
            memory_bytes,
            write_tasks: None,
            bytes_per_second: options.worker_rate.map_or(0, |rate| rate.bytes as u64),
            timeout: Duration::from_secs(options.plan_timeout.into()),
            delete_retention: options.delete_retention(),
            codec: options.codec,
            disk: options.disk(),
            runtime,
            access: Access::Write,
        }
    }

    /// Fails if a rewrite of so many leaf columns would take the process over its memory ceiling
    /// while the write tasks run.
    pub(crate) fn check_room_for(&self, leaves: usize) -> Result<()> {
        let Some((tasks, task_bytes)) = self.write_tasks.filter(|_| leaves > FITTING_LEAVES) else {
            return Ok(());
        };
        let workers = self.compaction.tasks;
        let all_bytes = (tasks + workers) * (WORKER_BYTES_MIN + leaves * LEAF_BYTES);
        let needed_bytes = all_bytes.saturating_sub(tasks * task_bytes).div_ceil(workers);
        if self.memory_bytes < needed_bytes {
            fail!(
                InvalidOptions,
                "a worker of {} MiB cannot rewrite {leaves} columns beside the write tasks. Raise \
                 compaction.max_memory to {}, or run the table services in a process of their own",
                self.memory_bytes >> 20,
                needed_bytes.div_ceil(1 << 20)
            );
        }
        Ok(())
    }
}
