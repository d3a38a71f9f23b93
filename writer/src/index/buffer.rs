//! Recent entries in memory: those that were looked up, and those that are not on disk yet.
//!
//! The buffer consists of segments of a few thousand entries, each for a range of hashes. A segment
//! grows and evicts on its own, so neither needs much time or spare memory.

use std::collections::BTreeSet;

use super::key_hash::{KeyHash, part_of};
use super::slots::{Slots, Value};

const SEGMENT_BYTES: usize = 128 << 10;
const SEGMENTS_MIN: usize = 64;
/// How many keys are prefetched together. Their slots fit in the processor's cache.
pub(super) const KEYS_AT_ONCE: usize = 64;

pub(super) struct Buffer {
    segments: Vec<Slots>,
    /// The segments that have to evict entries.
    crowded: BTreeSet<usize>,
    bytes_max: usize,
}

impl Buffer {
    pub(super) fn new(bytes_max: usize) -> Self {
        let count = bytes_max.div_ceil(SEGMENT_BYTES).max(SEGMENTS_MIN);
        let segments = (0..count).map(|_| Slots::new(bytes_max / count, count)).collect();
        Self { segments, crowded: BTreeSet::new(), bytes_max }
    }

    /// Gives up memory at the next eviction. The limit never rises again, because tables of many
    /// sizes would fragment the heap.
    pub(super) fn lower_limit(&mut self, bytes_max: usize) {
        if bytes_max >= self.bytes_max {
            return;
        }
        self.bytes_max = bytes_max;
        let segment_bytes = bytes_max / self.segments.len();
        for (number, segment) in self.segments.iter_mut().enumerate() {
            segment.bytes_max = segment_bytes;
            self.crowded.extend(segment.is_crowded().then_some(number));
        }
    }

    fn segment(&self, hash: KeyHash) -> usize {
        part_of(hash.high, self.segments.len())
    }

    /// Prefetches the slots of the first hashes into the processor's cache. The memory reads
    /// overlap, because nothing waits for their results. Prefetching one key at a time is three times
    /// slower, since the processor then looks up one page's address at a time.
    pub(super) fn warm(&self, hashes: &[KeyHash]) {
        let touch = |hash: &KeyHash| self.segments[self.segment(*hash)].touch(*hash);
        let touched = hashes.iter().take(KEYS_AT_ONCE).map(touch);
        std::hint::black_box(touched.fold(0, |all, one| all ^ one));
    }

    /// The value is empty for a key whose entry was removed.
    pub(super) fn get(&self, hash: KeyHash) -> Option<Value<'_>> {
        self.segments[self.segment(hash)].get(hash)
    }

    /// Returns those of `hashes` that the buffer lacks.
    pub(super) fn missing(&self, hashes: &[KeyHash]) -> Vec<KeyHash> {
        let mut missing = Vec::new();
        for hashes in hashes.chunks(KEYS_AT_ONCE) {
            self.warm(hashes);
            missing.extend(hashes.iter().filter(|hash| self.get(**hash).is_none()));
        }
        missing
    }

    /// Adds entries that are on disk.
    pub(super) fn fill<'a>(&mut self, hashes: &[KeyHash], values: impl Iterator<Item = &'a [u8]>) {
        for (at, value) in values.enumerate() {
            if at.is_multiple_of(KEYS_AT_ONCE) {
                self.warm(&hashes[at..]);
            }
            self.store(hashes[at], value, false);
        }
    }

    /// Changes an entry. An empty value removes it.
    pub(super) fn put(&mut self, hash: KeyHash, value: &[u8]) {
        self.store(hash, value, true);
    }

    fn store(&mut self, hash: KeyHash, value: &[u8], is_change: bool) {
        let segment = self.segment(hash);
        self.segments[segment].put(hash, value, is_change);
        if self.segments[segment].is_crowded() {
            self.crowded.insert(segment);
        }
    }

    pub(super) fn changes(&self) -> usize {
        self.segments.iter().map(|segment| segment.changes).sum()
    }

    /// Whether changes must be written before enough entries can be evicted.
    pub(super) fn has_many_changes(&self) -> bool {
        self.crowded.iter().any(|segment| self.segments[*segment].has_many_changes())
    }

    /// Drops unchanged entries until the rest fits.
    pub(super) fn evict(&mut self) {
        for segment in std::mem::take(&mut self.crowded) {
            self.segments[segment].evict();
        }
    }

    /// Drops all unchanged entries.
    pub(super) fn forget(&mut self) {
        self.crowded.clear();
        self.segments.iter_mut().for_each(Slots::forget);
    }

    /// Calls `take` with each changed entry, in the order of the hashes. They then count as
    /// unchanged.
    pub(super) fn take_changes<E>(
        &mut self,
        mut take: impl FnMut(KeyHash, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.segments.iter_mut().try_for_each(|segment| segment.take_changes(&mut take))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn some_hashes(count: usize) -> Vec<KeyHash> {
        let mut dice = StdRng::seed_from_u64(1);
        (0..count).map(|_| KeyHash::from_bytes(dice.random())).collect()
    }

    #[test]
    fn values_of_every_length_come_back_and_changes_come_once_in_order() {
        let (mut dice, mut buffer) = (StdRng::seed_from_u64(2), Buffer::new(1 << 20));
        let (hashes, mut all, mut changed) = (some_hashes(3000), BTreeMap::new(), BTreeMap::new());
        for round in 1..=50_000 {
            let hash = hashes[dice.random_range(0..hashes.len())];
            let value: Vec<u8> = match dice.random_range(0..5) {
                0 => dice.random_range(0..1u32 << 23).to_le_bytes().into(),
                other => (0..[0, 4, 9, 12][other - 1]).map(|_| dice.random()).collect(),
            };
            let is_change = dice.random();
            buffer.store(hash, &value, is_change);
            if is_change || changed.contains_key(&hash) {
                changed.insert(hash, value.clone());
            }
            all.insert(hash, value);
            if round % 5000 == 0 {
                assert_eq!(buffer.changes(), changed.len());
                let mut taken = Vec::new();
                let take = |hash, value: &[u8]| {
                    taken.push((hash, value.to_vec()));
                    Ok::<_, ()>(())
                };
                buffer.take_changes(take).unwrap();
                assert_eq!(taken, Vec::from_iter(std::mem::take(&mut changed)));
                assert!(all.iter().all(|(key, value)| buffer.get(*key).as_deref() == Some(value)));
            }
        }
    }

    #[test]
    fn a_full_buffer_keeps_its_changes_and_its_limit() {
        let (hashes, bytes_max) = (some_hashes(100_000), 1 << 20);
        for (value, kept_min) in [(&[4, 0, 0, 0][..], 34_000), (&[9; 13], 17_000)] {
            let mut buffer = Buffer::new(2 * bytes_max);
            buffer.lower_limit(bytes_max);
            for batch in hashes.chunks(1000) {
                buffer.put(batch[0], value);
                buffer.fill(&batch[1..], std::iter::repeat_n(value, 999));
                assert!(batch.iter().all(|hash| buffer.get(*hash).as_deref() == Some(value)));
                assert!(!buffer.has_many_changes());
                buffer.evict();
                assert!(buffer.segments.iter().map(Slots::bytes).sum::<usize>() <= bytes_max);
            }
            assert!(hashes.iter().step_by(1000).all(|hash| buffer.get(*hash).is_some()));
            let kept = hashes.len() - buffer.missing(&hashes).len();
            assert!((kept_min..hashes.len()).contains(&kept), "{kept} are kept");

            hashes.iter().for_each(|hash| buffer.put(*hash, value));
            assert!(buffer.has_many_changes());
        }
    }
}
