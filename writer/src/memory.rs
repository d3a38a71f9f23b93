//! How a task's memory is divided.

use serde::{Deserialize, Serialize};
use weir_storage::PART_BYTES;
use weir_table::options::{
    BufferType, Mebibytes, Settings, TASK_BYTES_MIN, WORKER_BYTES_DEFAULT, WORKER_BYTES_MIN,
};

const MIB: usize = 1 << 20;

const TASK_BYTES_DEFAULT: usize = 1024 * MIB;
const SMALL_TASK_BYTES: usize = 256 * MIB;
const TASKS_DEFAULT_MAX: usize = 8;

/// The memory that the process needs beside its tasks, for code, threads and the table's metadata.
pub(crate) const PROCESS_BYTES: usize = 64 * MIB;

/// The size of a slot in the disruptor ring, without its batch.
const RING_SLOT_BYTES: usize = 16;

/// The memory and the rate limit that a set of options allows.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Budget {
    /// The number of write tasks.
    pub tasks: usize,
    /// The size of one write task.
    pub task_bytes: usize,
    /// The memory that the host's sources and decoders may use.
    pub source_bytes: usize,
    /// The memory limit of the whole process, not counting the service workers.
    pub ceiling_bytes: usize,
    /// The number of service workers, if the table needs compaction or clustering.
    pub workers: usize,
    /// The memory of one service worker.
    pub worker_bytes: usize,
    /// The rows per second that the sink admits, or 0 for no limit.
    pub rate_limit: u32,
}

impl Budget {
    /// The memory limit of the whole process, if it runs the service workers too.
    pub fn ceiling_with_workers(&self) -> usize {
        self.ceiling_bytes + self.workers * self.worker_bytes
    }
}

/// How many write tasks or service workers there are, and the memory of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sizing {
    pub(crate) count: usize,
    pub(crate) bytes: usize,
}

impl From<Sizing> for (usize, usize) {
    fn from(Sizing { count, bytes }: Sizing) -> Self {
        (count, bytes)
    }
}

pub(crate) struct JobSizing {
    pub(crate) tasks: Sizing,
    pub(crate) workers: Sizing,
}

/// Sizes the write tasks. A count or size that no option sets shrinks to fit `available_bytes`.
pub(crate) fn size_tasks(settings: &Settings, available_bytes: usize) -> Sizing {
    let set_bytes = settings.task_size.map(|size| size.bytes);

    let fitting = available_bytes / set_bytes.unwrap_or(TASK_BYTES_MIN);
    let tasks = settings.tasks.map_or(fitting.clamp(1, default_tasks()), usize::from);
    let shared_bytes =
        (available_bytes / tasks / MIB * MIB).clamp(TASK_BYTES_MIN, TASK_BYTES_DEFAULT);
    Sizing { count: tasks, bytes: set_bytes.unwrap_or(shared_bytes) }
}

/// Like [`size_tasks`], for the workers of compaction and clustering.
pub(crate) fn size_workers(settings: &Settings, available_bytes: usize) -> Sizing {
    size_workers_up_to(settings, available_bytes, WORKER_BYTES_DEFAULT)
}

fn size_workers_up_to(settings: &Settings, available_bytes: usize, bytes_max: usize) -> Sizing {
    let set_bytes = settings.worker_memory.map(|size| size.bytes);
    let fitting = available_bytes / set_bytes.unwrap_or(WORKER_BYTES_DEFAULT);
    let wanted = settings.tasks.map_or(default_tasks(), usize::from);
    let workers = settings.workers.map_or(fitting.clamp(1, wanted), usize::from);
    let shared_bytes = (available_bytes / workers / MIB * MIB).clamp(WORKER_BYTES_MIN, bytes_max);
    Sizing { count: workers, bytes: set_bytes.unwrap_or(shared_bytes) }
}

fn default_tasks() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(TASKS_DEFAULT_MAX)
}

/// Divides a job's memory between its write tasks and its service workers.
pub(crate) fn size_job(settings: &Settings, available_bytes: usize) -> JobSizing {
    // Large tasks write logs with large row groups, which a small worker would have to copy to disk.
    let tasks = size_tasks(settings, available_bytes / 4 * 3);
    let spare_bytes = available_bytes.saturating_sub(tasks.count * tasks.bytes)
        / settings.workers.map_or(tasks.count, usize::from);
    let wanted_bytes = tasks.bytes.min(TASK_BYTES_DEFAULT) / 2;
    let worker_bytes_max = WORKER_BYTES_DEFAULT.max(wanted_bytes.min(spare_bytes) / MIB * MIB);
    let workers = size_workers_up_to(settings, available_bytes / 4, worker_bytes_max);
    let taken = if settings.has_workers() { workers.count * workers.bytes } else { 0 };
    JobSizing { tasks: size_tasks(settings, available_bytes.saturating_sub(taken)), workers }
}

/// The memory that the machine or the container has for write tasks and workers.
pub(crate) fn available_bytes() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let limit = system
        .cgroup_limits()
        .map_or(u64::MAX, |limits| limits.total_memory)
        .min(system.total_memory());
    // A container is also charged for the spill files in the page cache.
    (limit as usize / 4 * 3).saturating_sub(PROCESS_BYTES)
}

/// How one task's memory is divided. An eighth is left to the host's sources and decoders, and a
/// sixteenth to the allocator.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryShares {
    /// For the rows that are buffered or being flushed.
    pub(crate) buffer_bytes: usize,
    pub(crate) merge_bytes: usize,
    /// The size of a row group, which is in memory twice: as rows and encoded.
    pub(crate) row_group_bytes: usize,
    pub(crate) page_bytes: usize,
    pub(crate) log_block_bytes: usize,
    pub(crate) upload_bytes: usize,
    /// The sum of all shares except the buffer.
    pub(crate) working_bytes: usize,
}

pub(crate) fn source_bytes(task_bytes: usize) -> usize {
    task_bytes / 8
}

/// The state index's share of a task. A large task can spare more, because its working memory grows
/// more slowly than its size.
pub(crate) fn index_bytes(task_bytes: usize) -> usize {
    task_bytes / 16 * 3 + task_bytes.saturating_sub(SMALL_TASK_BYTES) / 8
}

impl MemoryShares {
    /// Takes `bytes` out of the buffer, for use by the state index.
    pub(crate) fn without(self, bytes: usize) -> Self {
        let bytes = bytes.min(self.buffer_bytes / 8 * 5);
        Self {
            buffer_bytes: self.buffer_bytes - bytes,
            working_bytes: self.working_bytes + bytes,
            ..self
        }
    }
    pub(crate) fn new(settings: &Settings, task_bytes: usize) -> Self {
        let shares = Self::divide(settings, task_bytes, usize::MAX);
        if shares.buffer_bytes >= task_bytes / 8 {
            return shares;
        }
        tracing::warn!(
            "write.merge.max_memory, write.parquet.block.size and write.log_block.size do not fit \
             write.task.max.size, and are lowered to their defaults"
        );
        Self::divide(settings, task_bytes, 1)
    }

    /// A size that an option sets is capped at `excess` times its default share.
    fn divide(settings: &Settings, task_bytes: usize, excess: usize) -> Self {
        let share = |set: Option<Mebibytes>, parts: usize, default_max: usize| match set {
            Some(set) => set.bytes.min((task_bytes / parts).saturating_mul(excess)),
            None => (task_bytes / parts).min(default_max),
        };
        let merge_bytes = share(settings.merge_memory, 8, 100 * MIB);
        let row_group_bytes = share(settings.row_group, 16, 120 * MIB);
        let log_block_bytes = share(settings.log_block, 32, 128 * MIB);
        let upload_bytes = (task_bytes / 16).clamp(PART_BYTES, 256 * MIB);
        let has_ring = settings.buffer_type == BufferType::Disruptor;
        let ring_bytes = if has_ring { settings.ring_size.get() * RING_SLOT_BYTES } else { 0 };
        let working_bytes = merge_bytes
            + 2 * row_group_bytes
            + log_block_bytes
            + upload_bytes
            + PART_BYTES
            + ring_bytes;
        Self {
            buffer_bytes: (task_bytes - source_bytes(task_bytes) - task_bytes / 16)
                .saturating_sub(working_bytes),
            merge_bytes,
            row_group_bytes,
            page_bytes: share(settings.page, 1024, MIB),
            log_block_bytes,
            upload_bytes,
            working_bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizing(count: usize, bytes: usize) -> Sizing {
        Sizing { count, bytes }
    }

    fn settings(given: &[(&str, &str)]) -> Settings {
        Settings::new(
            &given.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        )
        .unwrap()
    }

    #[test]
    fn unset_budgets_shrink_to_the_container() {
        assert_eq!(size_tasks(&settings(&[("write.tasks", "4")]), 400 * MIB), sizing(4, 100 * MIB));
        assert_eq!(size_tasks(&settings(&[]), 100 * MIB), sizing(1, 100 * MIB));
        assert_eq!(
            size_tasks(&settings(&[("write.task.max.size", "300")]), 400 * MIB),
            sizing(1, 300 * MIB)
        );
    }

    #[test]
    fn a_job_leaves_its_workers_their_part() {
        let job = |services| {
            let given = [("write.tasks", "2"), ("hoodie.table.services.enabled", services)];
            size_job(&settings(&given), 320 * MIB)
        };
        assert_eq!(
            [job("true").tasks, job("true").workers],
            [sizing(2, 120 * MIB), sizing(1, 80 * MIB)]
        );
        assert_eq!(job("false").tasks, sizing(2, 160 * MIB));
    }

    #[test]
    fn a_jobs_workers_grow_with_its_tasks_where_there_is_room() {
        let workers = |task_mib, available_mib: usize| {
            let given = [("write.tasks", "2"), ("write.task.max.size", task_mib)];
            size_job(&settings(&given), available_mib * MIB).workers.bytes / MIB
        };
        assert_eq!([workers("128", 8192), workers("1024", 8192)], [100, 512]);
        assert_eq!([workers("4096", 65_536), workers("1024", 2400)], [512, 176]);
    }

    #[test]
    fn the_index_s_memory_comes_out_of_the_buffer_and_leaves_it_enough() {
        for task_bytes in [64, 256, 512, 1024, 16_384].map(|size| size * MIB) {
            let shares = MemoryShares::new(&settings(&[]), task_bytes);
            let left = shares.without(index_bytes(task_bytes)).buffer_bytes;
            assert_eq!(left + index_bytes(task_bytes), shares.buffer_bytes);
            assert!(left >= task_bytes / 6, "{left} of {task_bytes}");
        }
    }

    #[test]
    fn a_size_that_is_set_counts_only_if_it_fits() {
        let large_merge = settings(&[("write.merge.max_memory", "1024")]);
        assert_eq!(MemoryShares::new(&large_merge, 4096 * MIB).merge_bytes, 1024 * MIB);
        let shrunk = MemoryShares::new(&large_merge, 64 * MIB);
        assert_eq!(
            (shrunk.merge_bytes, shrunk.buffer_bytes + shrunk.working_bytes),
            (8 * MIB, 52 * MIB)
        );
    }
}
