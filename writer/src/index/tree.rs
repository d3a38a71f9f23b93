//! The entries on local disk: an LSM tree.
//!
//! It has no write-ahead log, because the index is rebuilt from the table after a crash. Entries
//! are added as whole sorted runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lsm_tree::compaction::Leveled;
use lsm_tree::config::{BlockSizePolicy, CompressionPolicy, PinningPolicy, RestartIntervalPolicy};
use lsm_tree::{
    AbstractTree, AnyIngestion, AnyTree, Cache, Config, DescriptorTable, Guard, SeqNo,
    SequenceNumberCounter, Slice,
};
use parking_lot::{Mutex, MutexGuard};
use weir_storage::{Error, Result, error};

use super::search::{Found, search};

const BLOCK_BYTES: u32 = 1024;
/// A read decodes at most this many entries of a block.
const RESTART_ENTRIES: u8 = 8;
const TABLE_BYTES: u64 = 32 << 20;
const OPEN_FILES_MAX: usize = 256;

/// What a step of compaction optimises for.
#[derive(Clone, Copy)]
pub(super) enum CompactionGoal {
    FewWrites,
    FewRuns,
}

/// The LSM tree, which any thread can read and write.
pub(super) struct Tree {
    tree: AnyTree,
    seqno: SequenceNumberCounter,
    folder: PathBuf,
    /// Locked while compaction changes the files. It holds the error if a compaction has failed.
    files: Mutex<Option<Error>>,
}

pub(super) fn failure(folder: &Path, cause: impl std::error::Error) -> Error {
    error!(
        Unavailable,
        "the index cannot use {}: {cause}. Free some space, or set state.local-dir to another folder, \
         and run again. The table has lost nothing",
        folder.display()
    ).with_source(&cause)
}

impl Tree {
    pub(super) fn open(folder: PathBuf, seqno: SeqNo, cache_bytes: usize) -> Result<Self> {
        let seqno = SequenceNumberCounter::new(seqno);
        // Filters and block indexes go through the cache in small parts, so that no more stays in memory.
        let tree = Config::new(&folder, seqno.clone(), SequenceNumberCounter::default())
            .use_cache(Arc::new(Cache::with_capacity_bytes(cache_bytes as u64)))
            .use_descriptor_table(Some(Arc::new(DescriptorTable::new(OPEN_FILES_MAX))))
            .data_block_size_policy(BlockSizePolicy::all(BLOCK_BYTES))
            .data_block_restart_interval_policy(RestartIntervalPolicy::all(RESTART_ENTRIES))
            .data_block_compression_policy(CompressionPolicy::disabled())
            .filter_block_partitioning_policy(PinningPolicy::all(true))
            .index_block_partitioning_policy(PinningPolicy::all(true))
            .filter_block_pinning_policy(PinningPolicy::disabled())
            .index_block_pinning_policy(PinningPolicy::disabled())
            .open()
            .map_err(|cause| failure(&folder, cause))?;
        Ok(Self { tree, seqno, folder, files: Mutex::default() })
    }

    fn failure(&self, cause: lsm_tree::Error) -> Error {
        match cause {
            lsm_tree::Error::Io(cause) => failure(&self.folder, cause),
            other => failure(&self.folder, other),
        }
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        self.tree.get(key, SeqNo::MAX).map_err(|cause| self.failure(cause))
    }

    /// `keys` must ascend.
    pub(super) fn get_all<'a>(&self, keys: &[&'a [u8]]) -> Result<Found<'a>> {
        search(&self.tree, keys).map_err(|cause| self.failure(cause))
    }

    /// All keys and values, in order.
    pub(super) fn scan(
        self: &Arc<Self>,
    ) -> impl Iterator<Item = Result<(Slice, Slice)>> + Send + use<> {
        let tree = self.clone();
        self.tree
            .iter(SeqNo::MAX, None)
            .map(move |pair| pair.into_inner().map_err(|cause| tree.failure(cause)))
    }

    pub(super) fn run(&self) -> Result<NewRun<'_>> {
        Ok(NewRun(self, self.tree.ingestion().map_err(|cause| self.failure(cause))?))
    }

    /// Keeps compaction from changing the files while the result is held.
    pub(super) fn hold_files(&self) -> Result<MutexGuard<'_, Option<Error>>> {
        let held = self.files.lock();
        held.clone().map_or(Ok(held), Err)
    }

    /// Runs one step of compaction, and says whether there was anything to do.
    pub(super) fn compact_once(&self, goal: CompactionGoal) -> Result<bool> {
        let (mut held, before) = (self.hold_files()?, self.seqno.get());
        let leveled = Leveled::default().with_table_target_size(TABLE_BYTES);
        let strategy = Arc::new(match goal {
            CompactionGoal::FewWrites => leveled,
            CompactionGoal::FewRuns => leveled.with_l0_threshold(1),
        });
        let outcome = self.tree.compact(strategy, before).map_err(|cause| self.failure(cause));
        *held = outcome.clone().err();
        outcome.map(|()| self.seqno.get() != before && self.drop_old_files())
    }

    pub(super) fn compact_all(&self) -> Result<()> {
        let _held = self.hold_files()?;
        self.tree
            .major_compact(TABLE_BYTES, self.seqno.get())
            .map_err(|cause| self.failure(cause))?;
        self.drop_old_files();
        Ok(())
    }

    /// Deletes the files that the tree keeps for snapshot reads, which the index never makes.
    fn drop_old_files(&self) -> bool {
        self.tree.get_version_history_lock().maintenance(&self.folder, SeqNo::MAX).is_ok()
    }

    pub(super) fn seqno(&self) -> SeqNo {
        self.seqno.get()
    }

    /// Estimates the disk space that this many keys would take without their older versions.
    pub(super) fn live_bytes(&self, keys: u64) -> f64 {
        self.tree.disk_space() as f64
            * (keys as f64 / self.tree.approximate_len().max(1) as f64).min(1.0)
    }

    pub(super) fn waiting_runs(&self) -> usize {
        self.tree.l0_run_count()
    }
}

/// Entries that become part of the tree at once.
pub(super) struct NewRun<'a>(&'a Tree, AnyIngestion<'a>);

impl NewRun<'_> {
    /// Keys must ascend. An empty value removes its key.
    pub(super) fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let outcome =
            if value.is_empty() { self.1.write_tombstone(key) } else { self.1.write(key, value) };
        outcome.map_err(|cause| self.0.failure(cause))
    }

    pub(super) fn finish(self) -> Result<()> {
        self.1.finish().map_err(|cause| self.0.failure(cause))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn keys_near_and_far_apart_get_their_newest_values() {
        let (mut dice, folder) = (StdRng::seed_from_u64(1), tempfile::tempdir().unwrap());
        let tree = Tree::open(folder.path().join("tree"), 0, 1 << 20).unwrap();
        let mut some_keys = |count, spread: u32| -> BTreeSet<_> {
            let least = dice.random_range(0..=30_000 - spread);
            (0..count).map(|_| (least + dice.random_range(0..spread)).to_be_bytes()).collect()
        };
        let mut model = BTreeMap::new();
        for round in 0..12u8 {
            let mut run = tree.run().unwrap();
            for key in some_keys(8000, [30_000, 5000, 5000][usize::from(round % 3)]) {
                let value = vec![round; usize::from(key[3].wrapping_add(round) % 4)];
                run.put(&key, &value).unwrap();
                model.insert(key, value);
            }
            run.finish().unwrap();
            if round % 4 == 3 {
                assert!(tree.compact_once(CompactionGoal::FewRuns).unwrap());
            }
            for (count, spread) in [(10, 30_000), (700, 30_000), (2000, 3000)] {
                let keys = &some_keys(count, spread) | &some_keys(500, 600);
                let found = tree.get_all(&Vec::from_iter(keys.iter().map(|it| &it[..]))).unwrap();
                let stored = keys.iter().filter_map(|key| Some((&key[..], &model.get(key)?[..])));
                let live: BTreeMap<_, _> = stored.filter(|(_, value)| !value.is_empty()).collect();
                assert_eq!(BTreeMap::from_iter(found.iter()), live);
            }
        }
    }
}
