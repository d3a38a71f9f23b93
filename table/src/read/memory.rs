//! Divides a merge's memory among its inputs, and decides which inputs are spilled first.

use crate::merge::spill::FAN_IN_MAX;
use crate::{Layout, Scratch};

/// A merge always accepts this many inputs, whatever memory they need: a base file and two logs.
pub(super) const FAN_IN_MIN: usize = 3;

/// An open file's pages, decoders and footer take at least as much as this many of the least batches.
const OPEN_FILE_BATCHES: usize = 5;

/// The memory that an input needs to be read efficiently.
#[derive(Clone, Copy)]
pub(super) struct MemoryNeed {
    /// The memory that it uses in any case, such as one page of each column.
    pub(super) fixed: usize,
    /// The memory for its batches, or for sorting it.
    pub(super) working: usize,
}

impl MemoryNeed {
    /// The need that is assumed for an input of unknown size.
    pub(super) const MOST: Self = Self { fixed: 0, working: usize::MAX };
}

/// The memory for a merge's inputs.
pub(super) struct MergeMemory {
    scratch: Scratch,
    bytes: usize,
}

impl MergeMemory {
    /// An eighth of the memory is set aside for the merge's output batch and for consumed input
    /// batches.
    pub(super) fn new(scratch: &Scratch) -> Self {
        Self { scratch: scratch.clone(), bytes: (scratch.memory_bytes() / 8 * 7).max(FAN_IN_MAX) }
    }

    /// The memory that the inputs take when as many as possible are open. With thousands of
    /// columns, the fewest inputs already take more than the merge has.
    pub(super) fn of_open_files(&self, layout: &Layout) -> usize {
        self.bytes.max(FAN_IN_MIN * OPEN_FILE_BATCHES * layout.least_batch_bytes())
    }

    fn cost(&self, need: MemoryNeed) -> usize {
        let (least, most) = (self.bytes.div_ceil(FAN_IN_MAX), self.bytes / FAN_IN_MIN);
        need.fixed.saturating_add(need.working).clamp(least, most)
    }

    fn total(&self, needs: &[MemoryNeed]) -> usize {
        needs.iter().map(|need| self.cost(*need)).sum()
    }

    /// How many of the oldest `logs` to merge into the next spill. It is the fewest that let the
    /// others fit beside the `bases` and the spills, but no more than one merge can hold. Reading
    /// the existing spills takes `spills_bytes`, and reading the new one will take `spill_bytes`.
    pub(super) fn to_spill(
        &self,
        bases: &[MemoryNeed],
        logs: &[MemoryNeed],
        spills_bytes: usize,
        spill_bytes: usize,
    ) -> usize {
        let all = self.total(bases) + self.total(logs) + spills_bytes;
        if all <= self.bytes {
            return 0;
        }
        let (excess, mut taken) = (all + spill_bytes - self.bytes, 0);
        let is_taken = |need: &&MemoryNeed| {
            let is_short = taken < excess;
            taken += self.cost(**need);
            is_short && taken <= self.bytes
        };
        logs.iter().take_while(is_taken).count()
    }

    /// Each input's working memory. Any spare memory is divided equally among them.
    pub(super) fn shares(&self, needs: &[MemoryNeed], spills_bytes: usize) -> Vec<Scratch> {
        let spare = self.bytes.saturating_sub(self.total(needs) + spills_bytes);
        let share = |need: &MemoryNeed| {
            let bytes = self.cost(*need) + spare / needs.len();
            // Even if the pages exceed the share, leave some room so that batches do not shrink to
            // a few rows.
            let working = bytes.saturating_sub(need.fixed).max(bytes / 8);
            self.scratch.for_one_run(working, need.fixed == 0)
        };
        needs.iter().map(share).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Disk;

    const MIB: usize = 1 << 20;

    fn room_of_42_mib() -> MergeMemory {
        MergeMemory::new(&Scratch::new(Disk::new("unused".into(), None), 48 * MIB))
    }

    fn needs(count: usize, mib: usize) -> Vec<MemoryNeed> {
        vec![MemoryNeed { fixed: (mib - 1) * MIB, working: MIB }; count]
    }

    #[test]
    fn no_more_is_spilled_than_makes_the_rest_fit() {
        let (memory, base) = (room_of_42_mib(), needs(1, 2));
        let spilled =
            |logs, spills_bytes| memory.to_spill(&base, &needs(logs, 2), spills_bytes, MIB);
        assert_eq!([spilled(20, 0), spilled(21, 0), spilled(30, 0)], [0, 2, 11]);
        assert_eq!([spilled(19, MIB), spilled(20, MIB)], [0, 1]);
        assert_eq!(spilled(2000, 0), 21);
    }

    #[test]
    fn a_merge_has_neither_too_many_small_inputs_nor_too_few_large_ones() {
        let memory = room_of_42_mib();
        assert_eq!(
            memory.to_spill(&[], &[MemoryNeed { fixed: 0, working: 1 }; 100], 0, 0),
            FAN_IN_MAX
        );
        assert_eq!(memory.to_spill(&[], &[MemoryNeed::MOST; 100], 0, 0), FAN_IN_MIN);
        assert_eq!(memory.to_spill(&[MemoryNeed::MOST], &needs(2, 500), 0, MIB), 0);
    }

    #[test]
    fn the_shares_and_the_pages_fill_the_room() {
        let needs = [needs(2, 5), vec![MemoryNeed::MOST]].concat();
        let shares = room_of_42_mib().shares(&needs, 3 * MIB);
        let working: Vec<_> = shares.iter().map(Scratch::memory_bytes).collect();
        assert_eq!(working, [6 * MIB, 6 * MIB, 19 * MIB]);
        // The last input's pages are unknown, so its row group must leave room for them.
        assert_eq!(shares[2].stored_bytes_max(), 19 * MIB / 2);
    }
}
