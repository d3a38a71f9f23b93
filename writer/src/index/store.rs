//! The entries: the sorted runs on local disk, behind the buffer in memory.

use std::io;
use std::path::PathBuf;
use std::thread;

use weir_storage::{Error, Result, Stall};

use super::buffer::Buffer;
use super::folder::failure;
use super::key_hash::{GreatestKey, KeyHash, KeyHasher};
use super::metrics::IndexMetrics;
use super::run_file::{Lookup, RunWriter};
use super::runs::{Runs, StoredRuns};

/// With more runs than this due to be merged, intake waits for the merge.
const DUE_RUNS_MAX: usize = 12;
/// A merge advances by this many entries for each key that is fetched, and so never stalls intake
/// for long. Each batch counts as having some more keys, so that small ones make progress too.
const MERGED_A_KEY: usize = 16;
const KEYS_A_BATCH: usize = 4096;
/// Starting a thread does not pay for fewer reads than this.
const READS_FOR_A_THREAD: usize = 512;

pub(super) struct Store {
    pub(super) runs: Runs,
    pub(super) buffer: Buffer,
    pub(super) hasher: KeyHasher,
    /// No run has a greater key than this.
    pub(super) greatest_on_disk: GreatestKey,
    pub(super) metrics: IndexMetrics,
    folder: PathBuf,
    memory_bytes: usize,
    threads: usize,
    /// The number of keys since the merge last advanced.
    fetched: usize,
}

impl Store {
    pub(super) fn open(
        (folder, stored): (PathBuf, &StoredRuns),
        (memory_bytes, threads): (usize, usize),
        hasher: KeyHasher,
        metrics: IndexMetrics,
    ) -> Result<Self> {
        // Older runs keep their larger summaries, and a merge has a summary too. So all of them
        // together take up to three times the limit.
        let runs = Runs::open(folder.clone(), stored, memory_bytes / 4);
        let runs = runs.map_err(|cause| failure(&folder, cause))?;
        Ok(Self {
            buffer: Buffer::new(memory_bytes),
            greatest_on_disk: hasher.greatest(),
            runs,
            hasher,
            metrics,
            folder,
            memory_bytes,
            threads,
            fetched: 0,
        })
    }

    pub(super) fn failure(&self, cause: io::Error) -> Error {
        failure(&self.folder, cause)
    }

    /// Brings the entries of those hashes that have one into the buffer. `is_new` is true at the
    /// position of a hash that is known not to be on disk.
    pub(super) fn fetch(
        &mut self,
        hashes: &[KeyHash],
        is_new: impl Fn(&GreatestKey, usize) -> bool,
    ) -> Result<()> {
        let mut wanted = Vec::new();
        if !self.runs.is_empty() {
            let old = (0..hashes.len()).filter(|at| !is_new(&self.greatest_on_disk, *at));
            wanted = self.buffer.missing(&Vec::from_iter(old.map(|at| hashes[at])));
        }
        self.runs.filter(&mut wanted);
        wanted.sort_unstable();
        wanted.dedup();
        self.fetched += hashes.len();
        self.metrics.count_lookups(hashes.len(), wanted.len());
        for found in self.read(&wanted).map_err(|cause| self.failure(cause))? {
            self.buffer.fill(&found.hashes, found.values());
        }
        Ok(())
    }

    fn read(&self, hashes: &[KeyHash]) -> io::Result<Vec<Found>> {
        let runs = &self.runs;
        let mut shares = hashes.chunks(hashes.len().div_ceil(self.threads).max(READS_FOR_A_THREAD));
        let Some(own) = shares.next() else { return Ok(Vec::new()) };
        thread::scope(|scope| {
            let others: Vec<_> = shares.map(|it| scope.spawn(|| Found::read(runs, it))).collect();
            let others = others
                .into_iter()
                .map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            std::iter::once(Found::read(runs, own)).chain(others).collect()
        })
    }

    /// Flushes, merges and evicts as needed, and says whether the files have changed. Call it only
    /// between batches, because it may evict fetched entries.
    pub(super) fn make_room(&mut self) -> Result<bool> {
        let has_merged = self.merge().map_err(|cause| self.failure(cause))?;
        let summary_bytes = self.runs.summary_bytes().min(self.memory_bytes / 4 * 3);
        self.buffer.lower_limit(self.memory_bytes - summary_bytes);
        let flushes = self.buffer.has_many_changes();
        if flushes {
            self.flush()?;
        }
        self.buffer.evict();
        Ok(flushes || has_merged)
    }

    fn merge(&mut self) -> io::Result<bool> {
        let steps = MERGED_A_KEY * (std::mem::take(&mut self.fetched) + KEYS_A_BATCH);
        let mut has_merged = self.runs.merge_some(steps)?;
        while self.runs.due().len() > DUE_RUNS_MAX {
            let _stall = Stall::begin(&self.metrics.stalls);
            has_merged |= self.runs.merge_some(usize::MAX)?;
        }
        Ok(has_merged)
    }

    /// Writes the buffer's changes to disk.
    pub(super) fn flush(&mut self) -> Result<()> {
        let changes = self.buffer.changes();
        if changes == 0 {
            return Ok(());
        }
        let _stall = Stall::begin(&self.metrics.stalls);
        let written = self.runs.create(changes as u64).and_then(|mut run| {
            self.buffer.take_changes(|hash, value| run.put(hash, value)).map(|()| run)
        });
        self.push(written.map_err(|cause| self.failure(cause))?)
    }

    /// Adds the newest run.
    pub(super) fn push(&mut self, run: RunWriter) -> Result<()> {
        self.greatest_on_disk = self.hasher.greatest();
        self.runs.push(run).map_err(|cause| self.failure(cause))
    }
}

/// The entries that were read from disk.
#[derive(Default)]
struct Found {
    hashes: Vec<KeyHash>,
    bytes: Vec<u8>,
    /// Where each value ends in `bytes`.
    ends: Vec<usize>,
}

impl Found {
    fn read(runs: &Runs, hashes: &[KeyHash]) -> io::Result<Self> {
        let (mut found, mut lookup) = (Self::default(), Lookup::default());
        for hash in hashes {
            let value = runs.get(*hash, &mut lookup)?;
            if !value.is_empty() {
                found.hashes.push(*hash);
                found.bytes.extend_from_slice(value);
                found.ends.push(found.bytes.len());
            }
        }
        Ok(found)
    }

    fn values(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        self.ends.iter().map(move |end| &self.bytes[std::mem::replace(&mut start, *end)..*end])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use arrow::array::BinaryArray;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};
    use weir_storage::Storage;

    use super::*;

    #[tokio::test]
    async fn many_more_keys_than_memory_holds_keep_their_entries() {
        let (mut dice, root) = (StdRng::seed_from_u64(1), tempfile::tempdir().unwrap());
        let folder = root.path().join("live");
        std::fs::create_dir(&folder).unwrap();
        let metrics = IndexMetrics::new(&Storage::open(root.path().to_str().unwrap()).unwrap());
        let open = |runs: &StoredRuns, greatest| {
            let hasher = KeyHasher::new((1, 2), false, greatest);
            Store::open((folder.clone(), runs), (256 << 10, 2), hasher, metrics.clone()).unwrap()
        };
        let (mut store, mut model) = (open(&Vec::new(), GreatestKey::default()), HashMap::new());
        for round in 1..=60u32 {
            // Most new keys are greater than all stored ones, as a counter's are.
            let keys =
                Vec::from_iter((0..2000).map(|_| dice.random_range(0..1000 * round).to_string()));
            let hashes = store.hasher.hash(&BinaryArray::from_iter_values(&keys), 0..);
            store.fetch(&hashes, |greatest, at| greatest.is_below(keys[at].as_bytes())).unwrap();
            for (key, hash) in keys.into_iter().zip(hashes) {
                let expected: &mut Vec<u8> = model.entry(key).or_default();
                assert_eq!(store.buffer.get(hash).as_deref().unwrap_or_default(), expected);
                *expected = [&round.to_le_bytes()[..], &[7; 9]].concat();
                expected.truncate([0, 4, 4, 13][dice.random_range(0..4)]);
                store.buffer.put(hash, expected);
            }
            store.make_room().unwrap();
            if round % 25 == 0 {
                store.flush().unwrap();
                store = open(&store.runs.stored(), store.greatest_on_disk.clone());
            }
        }
        assert!((1..DUE_RUNS_MAX).contains(&store.runs.stored().len()));
    }
}
