//! A loser tree, which finds the run with the smallest next row.
//!
//! It compares fixed-size ranks and seldom whole keys, once on each level. A `BinaryHeap` would need
//! up to twice the comparisons, and could not borrow the batches that hold the keys.

use std::cmp::Ordering;
use std::hint::select_unpredictable;

const KEY_BYTES: usize = 24;
const RUN_BITS: u32 = 24;
/// The length that a rank records for a key that is too long to fit into it.
const CUT: u8 = KEY_BYTES as u8 + 1;

/// For each length, the bits of a rank that a key fills.
const MASKS: [(u128, u128); KEY_BYTES + 1] = {
    let (mut masks, mut length) = ([(0, 0); KEY_BYTES + 1], 1);
    while length <= KEY_BYTES {
        let (high, low) = masks[length - 1];
        masks[length] = match length {
            ..=12 => (high | 0xFF << (8 * (12 - length)), low),
            _ => (high, low | 0xFF << (8 * (28 - length))),
        };
        length += 1;
    }
    masks
};

/// A fixed-size sort key: the row's group, the start of its key, the key's length and the row's
/// run, in this order.
#[derive(Clone, Copy)]
pub(super) struct Rank(u128, u128);

impl Rank {
    /// The rank of a run that has no rows left.
    pub(super) const END: Self = Self(u128::MAX, u128::MAX);

    /// The key is the first `length` of `bytes`. Reading past its end and masking is faster than
    /// copying it.
    #[inline(always)]
    pub(super) fn new(group: u32, bytes: &[u8], length: usize, run: usize) -> Self {
        let (first, second) =
            match (bytes.first_chunk(), bytes.get(12..).and_then(<[u8]>::first_chunk)) {
                (Some(first), Some(second)) => (*first, *second),
                _ => padded(bytes),
            };
        let (first, second) = (u128::from_be_bytes(first), u128::from_be_bytes(second));
        let (high, low) = MASKS[length.min(KEY_BYTES)];
        let tail = (length.min(CUT.into()) as u128) << RUN_BITS | run as u128;
        Self(u128::from(group) << 96 | first >> 32 & high, second & low | tail)
    }

    /// Whether the keys are the same, if the ranks can tell.
    #[inline]
    pub(super) fn has_key_of(self, other: Self) -> Option<bool> {
        let is_alike = (self.0 == other.0) & (self.1 >> RUN_BITS == other.1 >> RUN_BITS);
        (!(is_alike & ((self.1 >> RUN_BITS) as u8 == CUT))).then_some(is_alike)
    }
}

/// Reads the two overlapping words of a key that is near the end of its buffer, and pads them with
/// zeros.
#[cold]
fn padded(bytes: &[u8]) -> ([u8; 16], [u8; 16]) {
    let word = |start: usize| std::array::from_fn(|at| bytes.get(start + at).copied().unwrap_or(0));
    (word(0), word(12))
}

/// A tree of losers: a new row plays one match on each level.
#[derive(Default)]
pub(super) struct Tournament {
    /// The rank of each run's next row.
    pub(super) ranks: Vec<Rank>,
    /// The winner, and then each match's loser.
    runs: Vec<usize>,
}

impl Tournament {
    /// Plays all matches. `compare` orders the whole keys of two runs.
    pub(super) fn start(&mut self, compare: impl Fn(usize, usize) -> Ordering) {
        let count = self.ranks.len();
        assert!(count < 1 << RUN_BITS, "a merge has few runs");
        let mut winners: Vec<_> = (0..count).chain(0..count).collect();
        self.runs = vec![0; count];
        for node in (1..count).rev() {
            let (a, b) = (winners[2 * node], winners[2 * node + 1]);
            (winners[node], self.runs[node]) =
                if self.beats(a, b, &compare) { (a, b) } else { (b, a) };
        }
        if count > 1 {
            self.runs[0] = winners[1];
        }
    }

    /// The run with the least row, unless all have ended.
    #[inline]
    pub(super) fn winner(&self) -> Option<usize> {
        self.runs.first().copied().filter(|run| self.ranks[*run].1 != Rank::END.1)
    }

    /// Advances the winning run to its next row, and replays its matches.
    #[inline]
    pub(super) fn replay(&mut self, next: Rank, compare: impl Fn(usize, usize) -> Ordering) {
        let mut winner = self.runs[0];
        self.ranks[winner] = next;
        let mut node = (self.ranks.len() + winner) / 2;
        while node > 0 {
            let other = self.runs[node];
            let is_beaten = self.beats(other, winner, &compare);
            self.runs[node] = select_unpredictable(is_beaten, winner, other);
            winner = select_unpredictable(is_beaten, other, winner);
            node /= 2;
        }
        self.runs[0] = winner;
    }

    #[inline(always)]
    fn beats(&self, a: usize, b: usize, compare: &impl Fn(usize, usize) -> Ordering) -> bool {
        let (x, y) = (self.ranks[a], self.ranks[b]);
        match x.has_key_of(y) {
            None => compare(a, b).then(a.cmp(&b)).is_lt(),
            Some(_) => (x.0 < y.0) | (x.0 == y.0) & (x.1 < y.1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_order_keys_of_every_length_as_their_bytes_do() {
        let with_end = |length, end: &[u8]| [&vec![b'k'; length], end].concat();
        let ends: [&[u8]; 5] = [b"", b"\0", b"\0\0", b"z", b"\xff"];
        let keys: Vec<_> = (0..30).flat_map(|it| ends.map(|end| with_end(it, end))).collect();
        // What follows a key in its buffer must not count.
        let rank = |key: &[u8], run: usize| {
            Rank::new(u32::MAX, &[key, &vec![0xAA; 30 * run]].concat(), key.len(), run)
        };
        for pair in keys.iter().flat_map(|a| keys.iter().map(move |b| [a, b])) {
            let ranks = vec![rank(pair[0], 0), rank(pair[1], 1), Rank::END];
            assert_ne!(ranks[0].has_key_of(ranks[1]), Some(pair[0] != pair[1]));
            let mut tournament = Tournament { ranks, ..Tournament::default() };
            let compare = |a: usize, b: usize| pair[a].cmp(pair[b]);
            tournament.start(compare);
            let first = usize::from(pair[1] < pair[0]);
            for expected in [first, 1 - first] {
                assert_eq!(tournament.winner(), Some(expected), "{pair:?}");
                tournament.replay(Rank::END, compare);
            }
            assert_eq!(tournament.winner(), None);
        }
    }
}
