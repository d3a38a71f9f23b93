//! One segment of the buffer: a hash table with 20 bytes per entry, which fills the memory that it
//! is given.
//!
//! It is written by hand because a library's table grows by doubling, and so leaves up to half of
//! the memory unused. Here the slots are sorted by hash, each at its home position or soon after.
//! So a rebuild is one quick pass, and the changes can be written to a run without sorting.

use std::ops::Range;

use super::key_hash::{KeyHash, part_of};

const VACANT: Slot = Slot { hash: KeyHash::END, rest: 0 };
/// Room for slots that are pushed past the last home.
const TAIL_SLOTS: usize = 16;

/// Load factors in percent: when a small table doubles, when a full one must evict, what eviction
/// aims for, and when a table has to grow in the middle of a batch.
const LOAD_TO_DOUBLE: usize = 75;
const LOAD_CROWDED: usize = 85;
const LOAD_THINNED: usize = 70;
const LOAD_MAX: usize = 95;
/// Hashes fall into this many classes, and entries are evicted one class at a time, in turn.
const CLASSES: usize = 16;

const IS_CHANGED: u32 = 1 << 31;
/// Set if the slot holds the number of a long value instead of the value itself.
const IS_APART: u32 = 1 << 30;
const CONTENT: u32 = IS_APART - 1;
const NO_VALUE: u32 = IS_APART | CONTENT;

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Slot {
    hash: KeyHash,
    /// The flags and the content.
    rest: u32,
}

impl Slot {
    fn hash(self) -> KeyHash {
        self.hash
    }

    fn is_vacant(self) -> bool {
        self.hash().high == KeyHash::END.high
    }

    /// The index of its value in [`LongValues`], if it is stored there.
    fn apart(self) -> Option<usize> {
        let is_stored = self.rest & IS_APART != 0 && self.rest & NO_VALUE != NO_VALUE;
        is_stored.then_some((self.rest & CONTENT) as usize)
    }

    fn is_changed(self) -> bool {
        self.rest & IS_CHANGED != 0
    }

    fn class(self) -> usize {
        (self.hash().low >> 60) as usize % CLASSES
    }

    fn set_content(&mut self, content: u32) {
        self.rest = self.rest & !NO_VALUE | content;
    }
}

/// A value from the table. A short one is copied out of its slot.
pub(super) enum Value<'a> {
    Short([u8; 4]),
    Long(&'a [u8]),
}

impl std::ops::Deref for Value<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Short(bytes) => bytes,
            Self::Long(bytes) => bytes,
        }
    }
}

/// The values that no slot can hold.
#[derive(Default)]
struct LongValues {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl LongValues {
    fn range(&self, number: usize) -> Range<usize> {
        number.checked_sub(1).map_or(0, |it| self.ends[it] as usize)..self.ends[number] as usize
    }

    /// Stores a value, and returns the content of a slot that refers to it.
    fn push(&mut self, value: &[u8]) -> u32 {
        fn reserve<T>(items: &mut Vec<T>, more: usize) {
            if items.capacity() - items.len() < more {
                items.reserve_exact(items.len() / 4 + 4 * more);
            }
        }
        let number = self.ends.len() as u32;
        assert!(number < CONTENT, "a segment of the buffer has thousands of values, not millions");
        reserve(&mut self.bytes, value.len());
        reserve(&mut self.ends, 1);
        self.bytes.extend_from_slice(value);
        self.ends.push(self.bytes.len() as u32);
        IS_APART | number
    }
}

#[derive(Default)]
pub(super) struct Slots {
    slots: Vec<Slot>,
    homes: usize,
    len: usize,
    long: LongValues,
    pub(super) bytes_max: usize,
    /// The number of entries that are not on disk yet.
    pub(super) changes: usize,
    /// The number of segments in the buffer.
    segments: u64,
    next_class: usize,
}

impl Slots {
    pub(super) fn new(bytes_max: usize, segments: usize) -> Self {
        Self { bytes_max, segments: segments as u64, ..Self::default() }
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Slot>() * self.slots.capacity()
            + self.long.bytes.capacity()
            + size_of::<u32>() * self.long.ends.capacity()
    }

    fn home(&self, hash: KeyHash) -> usize {
        // The product stretches this segment's range of hashes over all numbers.
        part_of(hash.high.wrapping_mul(self.segments), self.homes)
    }

    /// Reads the memory that a search for `hash` begins with.
    pub(super) fn touch(&self, hash: KeyHash) -> u32 {
        let home = self.home(hash);
        let read = |at: usize| self.slots.get(at).map_or(0, |slot| slot.hash().high as u32);
        read(home) ^ read(home + 3) ^ read(home + 6)
    }

    /// Returns the position of the hash's slot, or as an error the position where it belongs.
    fn find(&self, hash: KeyHash) -> Result<usize, usize> {
        let mut at = self.home(hash);
        while self.slots.get(at).is_some_and(|slot| slot.hash() < hash) {
            at += 1;
        }
        if self.slots.get(at).is_some_and(|slot| slot.hash() == hash) { Ok(at) } else { Err(at) }
    }

    fn value(&self, slot: Slot) -> Value<'_> {
        match slot.apart() {
            Some(number) => Value::Long(&self.long.bytes[self.long.range(number)]),
            None if slot.rest & IS_APART != 0 => Value::Long(&[]),
            None => Value::Short((slot.rest & CONTENT).to_le_bytes()),
        }
    }

    pub(super) fn get(&self, hash: KeyHash) -> Option<Value<'_>> {
        Some(self.value(self.slots[self.find(hash).ok()?]))
    }

    /// Calls `take` with each changed entry in order, and marks it as unchanged.
    pub(super) fn take_changes<E>(
        &mut self,
        mut take: impl FnMut(KeyHash, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut at = 0;
        while self.changes > 0 {
            let slot = self.slots[at];
            if slot.is_changed() {
                take(slot.hash(), &self.value(slot))?;
                self.slots[at].rest &= !IS_CHANGED;
                self.changes -= 1;
            }
            at += 1;
        }
        Ok(())
    }

    /// Stores a value. It never evicts.
    pub(super) fn put(&mut self, hash: KeyHash, value: &[u8], is_change: bool) {
        let is_small = self.bytes() < self.bytes_max / 2;
        if 100 * self.len >= self.homes * if is_small { LOAD_TO_DOUBLE } else { LOAD_MAX } {
            let (doubled, full) = (2 * self.homes + TAIL_SLOTS, self.full_homes());
            self.rebuild(
                if doubled <= full / 2 { doubled } else { full.max(homes_for(self.len)) },
                0,
            );
        } else if self.long.ends.len() > 2 * self.len {
            self.rebuild(self.homes, 0);
        }
        let at = self.find(hash).unwrap_or_else(|at| self.insert(at, hash));
        let slot = &mut self.slots[at];
        let short = value.try_into().map(u32::from_le_bytes).ok().filter(|it| *it <= CONTENT);
        match (short, slot.apart().map(|number| self.long.range(number))) {
            (Some(short), _) => slot.set_content(short),
            _ if value.is_empty() => slot.set_content(NO_VALUE),
            (_, Some(range)) if range.len() == value.len() => {
                self.long.bytes[range].copy_from_slice(value)
            }
            _ => slot.set_content(self.long.push(value)),
        }
        self.changes += usize::from(is_change && !slot.is_changed());
        slot.rest |= u32::from(is_change) * IS_CHANGED;
    }

    fn insert(&mut self, at: usize, hash: KeyHash) -> usize {
        let vacant = self.slots[at..].iter().position(|slot| slot.is_vacant());
        let vacant = vacant.map_or_else(|| self.lengthen(), |distance| at + distance);
        self.slots.copy_within(at..vacant, at + 1);
        self.slots[at] = Slot { hash, rest: 0 };
        self.len += 1;
        at
    }

    /// Appends vacant slots, and returns the position of the first.
    fn lengthen(&mut self) -> usize {
        let end = self.slots.len();
        self.slots.reserve_exact(TAIL_SLOTS);
        self.slots.resize(end + TAIL_SLOTS, VACANT);
        end
    }

    pub(super) fn is_crowded(&self) -> bool {
        100 * self.len > LOAD_CROWDED * self.homes || self.bytes() > self.bytes_max / 8 * 9
    }

    /// Whether evicting all unchanged entries would not make enough room.
    pub(super) fn has_many_changes(&self) -> bool {
        100 * self.changes > LOAD_THINNED * self.full_homes()
    }

    /// Evicts unchanged entries until the table is no longer crowded.
    pub(super) fn evict(&mut self) {
        let (homes, unchanged) = (self.full_homes(), self.unchanged());
        let (mut left, mut classes) = (self.len, 0);
        while 100 * left > LOAD_THINNED * homes && classes != u16::MAX {
            self.next_class = (self.next_class + 1) % CLASSES;
            (left, classes) = (left - unchanged[self.next_class], classes | 1 << self.next_class);
        }
        self.rebuild(
            if 100 * left < LOAD_CROWDED * homes { homes } else { homes_for(left) },
            classes,
        );
    }

    /// Evicts all unchanged entries.
    pub(super) fn forget(&mut self) {
        self.rebuild(homes_for(self.changes), u16::MAX);
    }

    /// Counts the unchanged entries of each class.
    fn unchanged(&self) -> [usize; CLASSES] {
        let mut counts = [0; CLASSES];
        for slot in &self.slots {
            counts[slot.class()] += usize::from(!slot.is_vacant() & !slot.is_changed());
        }
        counts
    }

    /// Estimates the bytes and the number of long values in a table with this many homes.
    fn long_values_for(&self, homes: usize) -> (usize, usize) {
        if self.long.ends.is_empty() {
            return (0, 0);
        }
        let ranges = self.slots.iter().filter_map(|slot| Some(self.long.range(slot.apart()?)));
        let (bytes, count) =
            ranges.fold((0, 0), |(bytes, count), it| (bytes + it.len(), count + 1));
        let scaled = |now: usize| now * homes / self.len * LOAD_MAX / 100;
        (scaled(bytes), scaled(count))
    }

    /// The number of homes that fit in the table's memory.
    fn full_homes(&self) -> usize {
        let (bytes, count) = self.long_values_for(1000);
        let of_a_thousand = 1000 * size_of::<Slot>() + bytes + count * size_of::<u32>();
        (1000 * self.bytes_max / of_a_thousand).saturating_sub(2 * TAIL_SLOTS)
    }

    /// Rebuilds the table with this many homes, without the unchanged entries of `classes`.
    fn rebuild(&mut self, homes: usize, classes: u16) {
        let (bytes, count) = self.long_values_for(homes.min(self.full_homes()));
        let long = LongValues { bytes: Vec::with_capacity(bytes), ends: Vec::with_capacity(count) };
        let mut slots = Vec::with_capacity(homes + 2 * TAIL_SLOTS);
        slots.resize(homes + TAIL_SLOTS, VACANT);
        let new = Self { slots, homes, len: 0, long, ..*self };
        let old = std::mem::replace(self, new);
        let is_wanted = |slot: &Slot| slot.is_changed() || classes >> slot.class() & 1 == 0;
        let mut next = 0;
        for mut slot in old.slots.into_iter().filter(|it| !it.is_vacant() && is_wanted(it)) {
            if let Some(number) = slot.apart() {
                slot.set_content(self.long.push(&old.long.bytes[old.long.range(number)]));
            }
            next = next.max(self.home(slot.hash()));
            if next == self.slots.len() {
                self.lengthen();
            }
            self.slots[next] = slot;
            (next, self.len) = (next + 1, self.len + 1);
        }
    }
}

fn homes_for(entries: usize) -> usize {
    entries / 2 * 3 + TAIL_SLOTS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_that_crowd_at_either_end_or_differ_in_one_half_alone_are_told_apart() {
        let highs = (0..100).chain(u64::MAX - 100..u64::MAX);
        let hashes = highs.flat_map(|high| [u64::MAX, 0].map(|low| KeyHash { high, low }));
        let (hashes, mut slots) = (Vec::from_iter(hashes), Slots::new(1 << 10, 1));
        for (hash, number) in hashes.iter().zip(0u32..) {
            assert!(slots.get(*hash).is_none());
            slots.put(*hash, &number.to_le_bytes(), false);
        }
        for (hash, number) in hashes.iter().zip(0u32..) {
            assert_eq!(*slots.get(*hash).unwrap(), number.to_le_bytes());
        }
    }

    #[test]
    fn replaced_values_do_not_pile_up() {
        let mut slots = Slots::new(64 << 10, 1);
        for round in 0..10_000 {
            slots.put(KeyHash { high: 7, low: 7 }, &[1; 40][round % 2..], true);
        }
        assert!(slots.bytes() < 2000, "{} bytes", slots.bytes());
    }
}
