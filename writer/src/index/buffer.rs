//! Recent entries in memory: those that were looked up, and those that are not on disk yet.
//!
//! The buffer knows a key only by its hash. Some bits select a segment of a few thousand entries,
//! and 72 more identify the key there, so a look-up finds another key's entry once in 10^18 times.
//! Only changed keys are held in full, since they must be written. A full segment evicts unchanged
//! entries.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_128;

use super::slots::{Hash, Slots, Value};

const SEGMENT_BYTES: usize = 64 << 10;
const SEGMENTS_MIN: usize = 64;
/// How many keys are prefetched together. Their slots fit in the processor's cache.
pub(super) const KEYS_AT_ONCE: usize = 128;
/// The memory that listing and sorting a changed key takes, beyond its bytes and its value.
const CHANGE_BYTES: usize = 16;
/// Flushing more than this at once would stall the input for seconds.
const CHANGED_BYTES_MAX: usize = 32 << 20;

pub(super) struct Buffer {
    segments: Vec<Slots>,
    /// The segments that have to evict entries.
    crowded: BTreeSet<usize>,
    /// Whether the buffer holds every entry of the index.
    has_all: bool,
    changed_keys: Vec<u8>,
    /// The start and the end of each key in `changed_keys`.
    changed: Vec<(u32, u32)>,
    changed_bytes: usize,
    changed_bytes_max: usize,
}

impl Buffer {
    /// `has_all` is true if the tree is empty.
    pub(super) fn new(bytes_max: usize, has_all: bool) -> Self {
        let changed_bytes_max = CHANGED_BYTES_MAX.min(bytes_max / 8);
        let slot_bytes = bytes_max - changed_bytes_max;
        let segments = slot_bytes.div_ceil(SEGMENT_BYTES).max(SEGMENTS_MIN);
        Self {
            segments: (0..segments).map(|_| Slots::new(slot_bytes / segments, has_all)).collect(),
            crowded: BTreeSet::new(),
            has_all,
            changed_keys: Vec::new(),
            changed: Vec::new(),
            changed_bytes: 0,
            changed_bytes_max,
        }
    }

    /// Returns a key's segment, and its hash within that.
    fn locate(&self, key: &[u8]) -> (usize, Hash) {
        let hash = xxh3_128(key);
        let segment = ((hash >> 96) as u64 * self.segments.len() as u64) >> 32;
        (segment as usize, Hash::new(hash as u64, (hash >> 64) as u8))
    }

    /// Prefetches the slots of the first keys into the processor's cache, and returns their
    /// locations. Hashing all keys first lets the memory reads overlap.
    pub(super) fn warm<'a>(
        &self,
        keys: impl Iterator<Item = &'a [u8]>,
    ) -> [(usize, Hash); KEYS_AT_ONCE] {
        let mut places = [(0, Hash::new(0, 0)); KEYS_AT_ONCE];
        places.iter_mut().zip(keys).for_each(|(place, key)| *place = self.locate(key));
        let touched = places.iter().map(|(segment, hash)| self.segments[*segment].touch(*hash));
        std::hint::black_box(touched.fold(0, |all, one| all ^ one));
        places
    }

    /// The value is empty for a key that is known to have no entry.
    pub(super) fn get(&self, key: &[u8]) -> Option<Value<'_>> {
        let (segment, hash) = self.locate(key);
        self.segments[segment].get(hash)
    }

    /// Returns those of `keys` that must be looked up in the tree.
    pub(super) fn missing<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Vec<&'a [u8]> {
        let mut missing = Vec::new();
        if self.has_all {
            return missing;
        }
        for keys in keys.collect::<Vec<_>>().chunks(KEYS_AT_ONCE) {
            for (key, (segment, hash)) in keys.iter().zip(&self.warm(keys.iter().copied())) {
                missing.extend(self.segments[*segment].lacks(*hash).then_some(key));
            }
        }
        missing
    }

    pub(super) fn put(&mut self, key: &[u8], value: &[u8], is_change: bool) {
        let (segment, hash) = self.locate(key);
        let was_changed = self.segments[segment].put(hash, value, is_change);
        self.crowded.extend(self.segments[segment].is_crowded().then_some(segment));
        if is_change && !was_changed {
            let start = self.changed_keys.len() as u32;
            self.changed_keys.extend_from_slice(key);
            self.changed.push((start, self.changed_keys.len() as u32));
            self.changed_bytes += key.len() + value.len() + CHANGE_BYTES;
        }
    }

    pub(super) fn changes(&self) -> usize {
        self.changed.len()
    }

    /// Whether the changed keys have used up their share of the memory.
    pub(super) fn has_many_changes(&self) -> bool {
        self.changed_bytes >= self.changed_bytes_max
    }

    /// Drops unchanged entries until the rest fits.
    pub(super) fn shrink(&mut self) {
        self.has_all &= self.crowded.is_empty();
        std::mem::take(&mut self.crowded)
            .into_iter()
            .for_each(|segment| self.segments[segment].evict());
    }

    /// Drops all unchanged entries.
    pub(super) fn forget(&mut self) {
        self.has_all = false;
        self.crowded.clear();
        self.segments.iter_mut().for_each(Slots::forget);
    }

    /// Calls `take` with each changed key and its value, in key order. They then count as
    /// unchanged.
    pub(super) fn take_changes<E>(
        &mut self,
        mut take: impl FnMut(&[u8], &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (keys, mut changed) =
            (std::mem::take(&mut self.changed_keys), std::mem::take(&mut self.changed));
        self.changed_bytes = 0;
        let key = |(start, end): &(u32, u32)| &keys[*start as usize..*end as usize];
        // This sort is fast for keys that arrive nearly in order.
        changed.sort_by(|a, b| key(a).cmp(key(b)));
        for changed in changed.chunks(KEYS_AT_ONCE) {
            let places = self.warm(changed.iter().map(key));
            for (key, (segment, hash)) in changed.iter().map(key).zip(&places) {
                let value = self.segments[*segment].take_change(*hash);
                take(key, &value.expect("a changed key has a slot"))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn values_of_every_length_come_back_and_changes_come_once_in_order() {
        let (mut dice, mut buffer) = (StdRng::seed_from_u64(1), Buffer::new(1 << 20, false));
        let (mut all, mut changed) = (BTreeMap::new(), BTreeMap::new());
        for round in 1..=50_000 {
            let key = dice.random_range(0..3000).to_string().into_bytes();
            let value: Vec<u8> = match dice.random_range(0..5) {
                0 => dice.random_range(0..1u32 << 23).to_le_bytes().into(),
                other => (0..[0, 4, 9, 12][other - 1]).map(|_| dice.random()).collect(),
            };
            let is_change = dice.random();
            buffer.put(&key, &value, is_change);
            if is_change || changed.contains_key(&key) {
                changed.insert(key.clone(), value.clone());
            }
            all.insert(key, value);
            if round % 5000 == 0 {
                let mut taken = Vec::new();
                let take = |key: &[u8], value: &[u8]| {
                    taken.push((key.to_vec(), value.to_vec()));
                    Ok::<_, ()>(())
                };
                buffer.take_changes(take).unwrap();
                assert_eq!(taken, Vec::from_iter(std::mem::take(&mut changed)));
                assert!(all.iter().all(|(key, value)| buffer.get(key).as_deref() == Some(value)));
            }
        }
    }

    #[test]
    fn a_full_buffer_keeps_its_changes_and_owns_up_to_what_it_has_dropped() {
        let (keys, bytes_max) = (Vec::from_iter((0..100_000u32).map(u32::to_be_bytes)), 1 << 20);
        for (value, kept_min) in [(&[4, 0, 0, 0][..], 55_000), (&[9; 13], 21_000)] {
            let mut buffer = Buffer::new(bytes_max, true);
            for batch in keys.chunks(1000) {
                batch.iter().for_each(|key| buffer.put(key, value, key[3] == 0));
                assert!(batch.iter().all(|key| buffer.get(key).as_deref() == Some(value)));
                buffer.shrink();
                assert!(buffer.segments.iter().map(Slots::bytes).sum::<usize>() <= bytes_max);
            }
            assert!(keys.iter().step_by(256).all(|key| buffer.get(key).is_some()));
            let all = || keys.iter().map(|key| &key[..]);
            let dropped: Vec<_> = all().filter(|key| buffer.get(key).is_none()).collect();
            let kept = keys.len() - dropped.len();
            assert!((kept_min..keys.len()).contains(&kept), "{kept} are kept");
            assert_eq!(buffer.missing(all()), dropped);
        }
    }
}
