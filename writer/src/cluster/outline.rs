//! What a host must know to lay a job out, before it can reach the table.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use object_store::memory::InMemory;
use weir_storage::Result;
use weir_table::TableConfig;
use weir_table::options::{MemoryType, Options, TASK_BYTES_MIN, WORKER_BYTES_MIN};

use crate::Sink;
use crate::memory::{self};
use crate::plan::Plan;

/// An assigner's least memory, which is about its share of the smallest task.
const INDEX_BYTES_MIN: usize = 12 << 20;

/// The parts of a job.
#[derive(Clone, Debug)]
pub struct Outline {
    /// For assigners, write tasks and workers: how many, and the least and the most memory of one.
    pub parts: [[usize; 3]; 3],
    /// Whether that memory is to come out of the host's.
    pub is_managed: bool,
    /// What the options say of the table.
    pub table: TableConfig,
}

impl Outline {
    /// Refuses the options and the types that no table could take. Reads no storage.
    pub async fn of(options: &Options, schema: SchemaRef) -> Result<Self> {
        let builder =
            Sink::builder("memory:///table").store(Arc::new(InMemory::new())).schema(schema);
        let plan = options
            .iter()
            .fold(builder, |it, (key, value)| it.option(key, value))
            .dry_run()
            .await?
            .plan;
        let Plan { settings, table, tasks, .. } = &*plan;
        let [(_, task_bytes), (workers, worker_bytes)] = memory::size_job(settings, usize::MAX / 2);
        let index_bytes =
            |task| if table.has_state_index() { memory::index_bytes(task) } else { 0 };
        let assigners = plan.assigners();
        Ok(Self {
            parts: [
                [
                    assigners,
                    INDEX_BYTES_MIN,
                    INDEX_BYTES_MIN.max(tasks * index_bytes(task_bytes) / assigners.max(1)),
                ],
                [
                    *tasks,
                    TASK_BYTES_MIN - index_bytes(TASK_BYTES_MIN),
                    task_bytes - index_bytes(task_bytes),
                ],
                match plan.has_workers() {
                    true => [workers, WORKER_BYTES_MIN, worker_bytes],
                    false => [settings.has_services.into(), 0, 0],
                },
            ],
            is_managed: settings.memory_type == MemoryType::Managed,
            table: table.clone(),
        })
    }
}

/// The size of a task, the index's share included, at which one part comes to `own_bytes`.
pub(super) fn task_bytes(plan: &Plan, is_assigner: bool, own_bytes: usize) -> usize {
    match is_assigner {
        true => largest(own_bytes * plan.assigners() / plan.tasks, memory::index_bytes),
        false if plan.table.has_state_index() => largest(own_bytes, beside_index),
        false => own_bytes,
    }
}

fn beside_index(task_bytes: usize) -> usize {
    task_bytes - memory::index_bytes(task_bytes)
}

/// The largest task, in KiB steps, whose `share` fits in `bytes`. A share is over an eighth.
fn largest(bytes: usize, share: fn(usize) -> usize) -> usize {
    let (mut fits, mut too_large) = (0, bytes / 128 + 1);
    while too_large - fits > 1 {
        let middle = usize::midpoint(fits, too_large);
        *if share(middle << 10) <= bytes { &mut fits } else { &mut too_large } = middle;
    }
    fits << 10
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_s_memory_gives_back_its_task() {
        for task_bytes in [64, 100, 256, 300, 1024, 16_384].map(|size| size << 20) {
            for share in [memory::index_bytes, beside_index] {
                assert_eq!(largest(share(task_bytes), share), task_bytes);
            }
        }
    }
}
