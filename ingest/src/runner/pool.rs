//! Shares one memory ceiling among the turns of all tables.
//!
//! A quiet table's turn gets the least that a sink needs. Busy tables divide the pool among them, except for a part
//! that always stays for the quiet ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use weir_table::options::{TASK_BYTES_MIN, WORKER_BYTES_MIN};
use weir_writer::{Budget, Result, SinkBuilder};

pub(super) const MIB: usize = 1 << 20;
/// One write task and one service worker.
const TURN_BYTES_MIN: usize = TASK_BYTES_MIN + WORKER_BYTES_MIN;
/// Each task has working memory of its own, so two tasks below this size are slower than one with the memory of both.
const ROOMY_TASK_BYTES: usize = 112 * MIB;
/// What the process needs beside the turns: its code, its metrics, and a client for each cluster.
pub(super) const PROCESS_BYTES: usize = 96 * MIB;

/// The tables that wait for memory or hold some, of one kind.
#[derive(Default)]
struct Queue {
    waiting: AtomicUsize,
    present: AtomicUsize,
}

/// Counts one table in a number of a [`Queue`] for as long as it lives.
struct Counted(Arc<Queue>, fn(&Queue) -> &AtomicUsize);

impl Counted {
    fn new(queue: &Arc<Queue>, number: fn(&Queue) -> &AtomicUsize) -> Self {
        number(queue).fetch_add(1, Relaxed);
        Self(queue.clone(), number)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1(&self.0).fetch_sub(1, Relaxed);
    }
}

pub(super) struct Pool {
    bytes: usize,
    /// The part that busy tables may have together.
    busy_bytes: usize,
    /// The permits of both are mebibytes.
    all: Arc<Semaphore>,
    for_busy: Arc<Semaphore>,
    quiet: Arc<Queue>,
    busy: Arc<Queue>,
}

/// The memory of one turn.
pub(super) struct Grant {
    /// The limit for the turn's sink.
    pub(super) bytes: usize,
    present: Counted,
    _permits: Vec<OwnedSemaphorePermit>,
}

impl Grant {
    /// Whether another table of the same kind waits for memory.
    pub(super) fn is_wanted(&self) -> bool {
        self.present.0.waiting.load(Relaxed) > 0
    }
}

/// Sizes a table's sink for a turn with `bytes` of memory.
pub(super) fn sized(table: &SinkBuilder, bytes: usize) -> Result<SinkBuilder> {
    let table = table.clone().memory_limit(bytes);
    if ["write.tasks", "write.task.max.size"].iter().any(|name| table.option_value(name).is_some())
    {
        return Ok(table);
    }
    let Budget { tasks, task_bytes, .. } = table.budget()?;
    Ok(table.option("write.tasks", (tasks * task_bytes / ROOMY_TASK_BYTES).clamp(1, tasks)))
}

/// The memory that a table's options make it take if it is given `bytes`.
fn need(table: &SinkBuilder, bytes: usize) -> Result<usize> {
    sized(table, bytes)?.budget().map(turn_bytes)
}

pub(super) fn turn_bytes(Budget { tasks, task_bytes, workers, worker_bytes, .. }: Budget) -> usize {
    tasks * task_bytes + workers * worker_bytes
}

/// The lowest ceiling of a process under which a table can have a turn.
pub(super) fn least_ceiling(table: &SinkBuilder) -> Result<usize> {
    Ok(need(table, TURN_BYTES_MIN)? + PROCESS_BYTES)
}

impl Pool {
    /// With `is_shared`, the pool may have more than one table.
    pub(super) fn new(ceiling_bytes: usize, is_shared: bool) -> Self {
        let bytes = ceiling_bytes.saturating_sub(PROCESS_BYTES);
        let for_quiet = if is_shared { (bytes / 4).max(2 * TURN_BYTES_MIN) } else { 0 };
        let busy_bytes = bytes.saturating_sub(for_quiet).max(TURN_BYTES_MIN).min(bytes);
        let permits = |bytes: usize| Arc::new(Semaphore::new(bytes / MIB));
        Self {
            bytes,
            busy_bytes,
            all: permits(bytes),
            for_busy: permits(busy_bytes),
            quiet: Arc::default(),
            busy: Arc::default(),
        }
    }

    /// Waits for the memory of one turn. Tables get it in the order in which they ask.
    pub(super) async fn grant(&self, table: &SinkBuilder, is_busy: bool) -> Result<Grant> {
        let queue = if is_busy { &self.busy } else { &self.quiet };
        let (present, _waiting) =
            (Counted::new(queue, |it| &it.present), Counted::new(queue, |it| &it.waiting));
        let share = if is_busy { self.busy_bytes / queue.present.load(Relaxed) } else { 0 };
        let mut bytes = share.max(TURN_BYTES_MIN);
        if need(table, bytes)? > self.bytes {
            bytes = TURN_BYTES_MIN;
        }
        let needed = need(table, bytes)?;
        let take = async |from: &Arc<Semaphore>, capacity: usize| {
            let count = needed.div_ceil(MIB).min(capacity / MIB);
            from.clone().acquire_many_owned(count as u32).await.expect("the pool is never closed")
        };
        let mut permits = Vec::new();
        if is_busy {
            permits.push(take(&self.for_busy, self.busy_bytes).await);
        }
        permits.push(take(&self.all, self.bytes).await);
        Ok(Grant { bytes, present, _permits: permits })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use weir_writer::Sink;

    use super::*;

    #[test]
    fn busy_tables_leave_room_for_quiet_ones_and_take_turns() {
        let (pool, table) = (Pool::new(512 * MIB, true), Sink::builder("t"));
        let grant = |is_busy| pool.grant(&table, is_busy).now_or_never().map(Result::unwrap);
        let busy = grant(true).unwrap();
        let quiet = [grant(false), grant(false)].map(Option::unwrap);
        assert_eq!([busy.bytes, quiet[0].bytes], [224 * MIB, 96 * MIB]);
        assert!(grant(false).is_none());
        let Budget { tasks, task_bytes, .. } = sized(&table, busy.bytes).unwrap().budget().unwrap();
        assert_eq!((tasks, task_bytes), (1, 168 * MIB));

        let mut second = pool.grant(&table, true).boxed();
        assert!((&mut second).now_or_never().is_none());
        assert!(busy.is_wanted() && !quiet[0].is_wanted());
        drop(busy);
        assert_eq!(second.now_or_never().unwrap().unwrap().bytes, 112 * MIB);
    }
}
