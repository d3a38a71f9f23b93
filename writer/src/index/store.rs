//! The entries: the tree on local disk, behind the buffer in memory.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use arrow::array::{Array, BinaryArray};
use weir_storage::{Error, Result, Stall};

use super::buffer::Buffer;
use super::compactor::Compactor;
use super::metrics::IndexMetrics;
use super::tree::{CompactionGoal, Tree};
use crate::flushes::Flushes;

/// With more runs than this waiting for compaction, intake waits for it.
const RUNS_MAX: usize = 12;
/// After this many missed reads, the assigner runs a step of compaction itself, which takes about
/// as long.
const MISSED_READS_MAX: usize = 2 << 20;
const KEYS_FOR_A_THREAD: usize = 512;
const YIELD_MAX: Duration = Duration::from_secs(5);

pub(super) struct Store {
    pub(super) tree: Arc<Tree>,
    pub(super) buffer: Buffer,
    pub(super) metrics: IndexMetrics,
    pub(super) compactor: Compactor,
    threads: usize,
    flushes: Flushes,
    missed_reads: usize,
}

impl Store {
    /// `stays_empty` is true if the tree is empty and gets all its entries through the buffer.
    pub(super) fn open(
        (folder, seqno, stays_empty): (PathBuf, u64, bool),
        (memory_bytes, threads): (usize, usize),
        flushes: Flushes,
        metrics: IndexMetrics,
    ) -> Result<Self> {
        // Memory saves more reads in the buffer than in the block cache, so the cache is small.
        let cache_bytes = memory_bytes / 16;
        let tree = Arc::new(Tree::open(folder, seqno, cache_bytes)?);
        Ok(Self {
            buffer: Buffer::new(memory_bytes - cache_bytes, stays_empty),
            compactor: Compactor::start(&tree, flushes.clone(), YIELD_MAX)?,
            tree,
            metrics,
            threads,
            flushes,
            missed_reads: 0,
        })
    }

    /// Brings the entries of those keys that have one into the buffer.
    pub(super) fn fetch(&mut self, keys: &BinaryArray) -> Result<()> {
        let mut missing = self.buffer.missing(keys.iter().flatten());
        missing.sort_unstable();
        missing.dedup();
        self.metrics.count_lookups(keys.len(), missing.len());
        let tree = &*self.tree;
        let mut shares =
            missing.chunks(missing.len().div_ceil(self.threads).max(KEYS_FOR_A_THREAD));
        let Some(own) = shares.next() else { return Ok(()) };
        let found = thread::scope(|scope| {
            let others: Vec<_> = shares.map(|keys| scope.spawn(|| tree.get_all(keys))).collect();
            let others = others.into_iter().map(|other| {
                other.join().unwrap_or_else(|_| Err(Error::internal("a look-up panicked")))
            });
            std::iter::once(tree.get_all(own)).chain(others).collect::<Result<Vec<_>>>()
        })?;
        for found in found {
            self.missed_reads += found.missed_reads;
            found.iter().for_each(|(key, value)| self.buffer.put(key, value, false));
        }
        Ok(())
    }

    /// Flushes and evicts as needed, and says whether it wrote to disk. Call it only between
    /// batches, because it may evict fetched entries.
    pub(super) fn make_room(&mut self) -> Result<bool> {
        let writes = self.buffer.has_many_changes();
        if writes {
            self.flush()?;
        }
        self.buffer.shrink();
        // On a busy machine the low-priority compactor gets no time, although its work would pay
        // off.
        let compacts = self.missed_reads >= MISSED_READS_MAX && !self.flushes.are_running();
        if compacts {
            let _stall = Stall::begin(&self.metrics.stalls);
            self.missed_reads = 0;
            self.tree.compact_once(CompactionGoal::FewRuns)?;
        }
        Ok(writes || compacts)
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        if self.buffer.changes() == 0 {
            return Ok(());
        }
        let _stall = Stall::begin(&self.metrics.stalls);
        let mut run = self.tree.run()?;
        self.buffer.take_changes(|key, value| run.put(key, value))?;
        run.finish()?;
        while self.tree.waiting_runs() > RUNS_MAX
            && self.tree.compact_once(CompactionGoal::FewWrites)?
        {}
        self.compactor.wake();
        Ok(())
    }
}
