//! The thread that compacts the tree, and yields to checkpoints.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use weir_storage::{Result, error};

use super::tree::{CompactionGoal, Tree};
use crate::flushes::Flushes;

const YIELD_POLL: Duration = Duration::from_millis(20);

/// The thread ends when this is dropped.
pub(super) struct Compactor(SyncSender<()>);

impl Compactor {
    /// Each step first waits up to `wait_max` for the running flushes to end.
    pub(super) fn start(tree: &Arc<Tree>, flushes: Flushes, wait_max: Duration) -> Result<Self> {
        let ((wake, wanted), tree) = (sync_channel(1), Arc::downgrade(tree));
        let compact = move || {
            weir_compaction::lower_priority();
            let step = || {
                let began = Instant::now();
                while flushes.are_running() && began.elapsed() < wait_max {
                    thread::sleep(YIELD_POLL);
                }
                tree.upgrade()
                    .is_some_and(|it| it.compact_once(CompactionGoal::FewWrites).unwrap_or(false))
            };
            wanted.iter().for_each(|()| while step() {});
        };
        let started = thread::Builder::new().name("weir-index".to_owned()).spawn(compact);
        started.map_err(|cause| {
            error!(Unavailable, "cannot start the index's thread: {cause}").with_source(&cause)
        })?;
        Ok(Self(wake))
    }

    pub(super) fn wake(&self) {
        // If the channel is full, a wake-up is already pending.
        let _ = self.0.try_send(());
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const RUNS: usize = 6;

    /// A tree whose runs all wait for compaction.
    fn piled_up(folder: &TempDir) -> Arc<Tree> {
        let tree = Tree::open(folder.path().join("tree"), 0, 1 << 20).unwrap();
        for _ in 0..RUNS {
            let mut run = tree.run().unwrap();
            run.put(b"key", b"value").unwrap();
            run.finish().unwrap();
        }
        Arc::new(tree)
    }

    fn is_compacted_within(tree: &Tree, patience: Duration) -> bool {
        let began = Instant::now();
        while tree.waiting_runs() == RUNS && began.elapsed() < patience {
            thread::sleep(YIELD_POLL);
        }
        tree.waiting_runs() < RUNS
    }

    #[test]
    fn compaction_waits_for_a_flush() {
        let (folder, flushes) = (TempDir::new().unwrap(), Flushes::default());
        let (tree, flush) = (piled_up(&folder), flushes.begin());
        let compactor = Compactor::start(&tree, flushes, Duration::MAX).unwrap();
        compactor.wake();
        assert!(!is_compacted_within(&tree, Duration::from_millis(500)));
        drop(flush);
        assert!(is_compacted_within(&tree, Duration::from_secs(120)));
    }

    #[test]
    fn flushes_that_never_end_do_not_starve_it() {
        let (folder, flushes) = (TempDir::new().unwrap(), Flushes::default());
        let (tree, _flush) = (piled_up(&folder), flushes.begin());
        let compactor = Compactor::start(&tree, flushes, YIELD_POLL).unwrap();
        compactor.wake();
        assert!(is_compacted_within(&tree, Duration::from_secs(120)));
    }
}
