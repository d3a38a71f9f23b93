//! Pre-combines a batch. It drops the upserts that lose to another of the same key, so that a hot
//! key does not overload its task.

use std::collections::BTreeMap;

use arrow::array::{Array, AsArray, BinaryArray, BooleanArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::UInt32Type;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use weir_storage::{Error, Result};
use weir_table::{GROUP, KEY, Kind, Layout, Orderings};
use xxhash_rust::xxh3::xxh3_64;

use super::Routed;

/// A key counts as hot in a batch if it has more than one in this many of the rows.
const BATCH_SHARE: usize = 64;
/// In a batch without a hot key, rows are only dropped if at least one in this many can go.
/// Otherwise copying the rest costs more than it saves.
const DROPPED_SHARE: u64 = 4;
/// After a batch of this many rows that has nothing to drop, some batches pass unchecked, unless a
/// sample of their keys has a repeat.
const TELLING_ROWS_MIN: usize = 1024;
const UNCHECKED_BATCHES: u8 = 4;
const SAMPLE_KEYS: usize = 128;
const KEYS_COUNTED: usize = 256;
/// Skew is only reported after this many rows.
const SKEWED_ROWS_MIN: u64 = 10_000;

#[derive(Debug, Default)]
pub(super) struct Combiner {
    /// For each key of the batch, its last row that is kept, and how many rows it has.
    last: HashTable<(u32, u32)>,
    rows: u64,
    /// How many of the next batches pass unchecked.
    unchecked: u8,
    /// For each hot key, a lower bound of its number of rows.
    hot: BTreeMap<Vec<u8>, u64>,
}

fn sample_has_repeats(keys: &BinaryArray) -> bool {
    // The sample is uneven, so that it does not miss a key that comes at regular intervals.
    let step = keys.len().div_ceil(SAMPLE_KEYS).max(1);
    let rows = (0..keys.len() / step).map(|at| at * step + at % step);
    let mut hashes: Vec<_> = rows.map(|row| xxh3_64(keys.value(row))).collect();
    hashes.sort_unstable();
    hashes.windows(2).any(|pair| pair[0] == pair[1])
}

impl Combiner {
    /// Only consecutive upserts of a key in the same group are combined. The effect of any other
    /// sequence depends on the rows before the batch.
    pub(super) fn combine(&mut self, routed: Routed, layout: &Layout) -> Result<Routed> {
        let rows = &routed.rows;
        self.rows += rows.num_rows() as u64;
        if self.unchecked > 0 && !sample_has_repeats(rows.column(KEY).as_binary()) {
            self.unchecked -= 1;
            return Ok(routed);
        }
        let (keys, groups) =
            (rows.column(KEY).as_binary::<i32>(), rows.column(GROUP).as_primitive::<UInt32Type>());
        let (kinds, hash) =
            (Kind::of(rows).collect::<Vec<_>>(), |row: usize| xxh3_64(keys.value(row)));
        let (mut is_kept, mut orderings, mut combined) = (vec![true; keys.len()], None, 0);
        self.last.clear();
        for row in 0..keys.len() {
            let is_key = |other: &(u32, u32)| keys.value(other.0 as usize) == keys.value(row);
            let (last, count) =
                match self.last.entry(hash(row), is_key, |other| hash(other.0 as usize)) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => {
                        entry.insert((row as u32, 1));
                        continue;
                    }
                };
            let earlier = std::mem::replace(last, row as u32) as usize;
            *count += 1;
            if [kinds[earlier], kinds[row]] == [Kind::UPSERT; 2]
                && groups.value(earlier) == groups.value(row)
            {
                let orderings = match &orderings {
                    Some(orderings) => orderings,
                    None => orderings.insert(Orderings::of(rows, layout)?),
                };
                let version = |row| orderings.version(row, Kind::UPSERT);
                let (winner, loser) = if version(row).supersedes(version(earlier)) {
                    (row, earlier)
                } else {
                    (earlier, row)
                };
                (*last, is_kept[loser], combined) = (winner as u32, false, combined + 1);
            }
        }
        let often = self
            .last
            .iter()
            .filter(|(_, count)| *count as usize > (keys.len() / BATCH_SHARE).max(1));
        let mut often = often.peekable();
        if often.peek().is_none() && DROPPED_SHARE * combined < keys.len().max(1) as u64 {
            self.unchecked = if keys.len() >= TELLING_ROWS_MIN { UNCHECKED_BATCHES } else { 0 };
            return Ok(routed);
        }
        for (row, count) in often {
            *self.hot.entry(keys.value(*row as usize).to_vec()).or_default() += u64::from(*count);
        }
        if self.hot.len() > KEYS_COUNTED {
            let mut counts: Vec<_> = self.hot.values().copied().collect();
            let median = *counts.select_nth_unstable(self.hot.len() / 2).1;
            self.hot.retain(|_, count| *count > median);
        }
        let rows =
            filter_record_batch(rows, &BooleanArray::from(is_kept)).map_err(Error::internal)?;
        Ok(Routed { rows, combined, ..routed })
    }

    /// The keys that have a tenth of the rows or more, each with its share, the hottest first.
    pub(super) fn hot_keys(&self) -> Vec<(String, f64)> {
        let hot = self
            .hot
            .iter()
            .filter(|(_, count)| self.rows >= SKEWED_ROWS_MIN && 10 * **count >= self.rows);
        let mut hot: Vec<_> = hot
            .map(|(key, count)| {
                (String::from_utf8_lossy(key).into_owned(), *count as f64 / self.rows as f64)
            })
            .collect();
        hot.sort_by(|a, b| b.1.total_cmp(&a.1));
        hot
    }
}
