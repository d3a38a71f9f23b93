//! Looks sorted keys up in the tree's files, one file after another.
//!
//! Keys that lie close together, as those of a counter or a clock do, are served by one scan.

use lsm_tree::table::filter::standard_bloom::Builder as Filter;
use lsm_tree::{AbstractTree, AnyTree, InternalValue, Result, SeqNo, Slice, Table};

/// For fewer keys than this, starting a scan costs more than it saves.
const SCAN_KEYS_MIN: usize = 128;
/// A scan passes this many entries in the time of one point read.
const STEPS_A_KEY: usize = 8;
const STEPS_AHEAD_MAX: usize = 256;
/// After a scan has given up, this many point reads are made before the next scan.
const POINT_READS: usize = 512;
const LEAD_MAX: i32 = 8;

/// The values of those keys that have one.
#[derive(Default)]
pub(super) struct Found<'a> {
    /// Each key that was found, with the end of its value in `values`.
    keys: Vec<(&'a [u8], usize)>,
    /// The values are copied, because a reference would keep its whole block in memory.
    values: Vec<u8>,
    /// The number of point reads in files that lacked the key. Compaction would avoid those.
    pub(super) missed_reads: usize,
}

impl<'a> Found<'a> {
    pub(super) fn iter(&self) -> impl Iterator<Item = (&'a [u8], &[u8])> {
        let mut start = 0;
        self.keys
            .iter()
            .map(move |(key, end)| (*key, &self.values[std::mem::replace(&mut start, *end)..*end]))
    }
}

#[derive(Default)]
struct Search<'a> {
    found: Found<'a>,
    /// The keys that are not found yet, and must be looked up in older runs.
    left: Vec<&'a [u8]>,
    /// How many more hits than misses the latest point reads have had.
    lead_of_hits: i32,
}

/// `keys` must ascend.
pub(super) fn search<'a>(tree: &AnyTree, keys: &[&'a [u8]]) -> Result<Found<'a>> {
    let (version, mut search) = (tree.current_version(), Search::default());
    search.left.extend(keys);
    // The newest run comes first, and the tree has nothing in memory.
    for run in version.iter_levels().flat_map(|level| level.iter()) {
        let keys = std::mem::take(&mut search.left);
        let mut rest = &keys[..];
        for table in run.iter() {
            let range = &table.metadata.key_range;
            let start = rest.partition_point(|key| *key < &range.min()[..]);
            let end = rest.partition_point(|key| *key <= &range.max()[..]);
            search.left.extend(&rest[..start]);
            search.in_table(table, &rest[start..end])?;
            rest = &rest[end..];
        }
        search.left.extend(rest);
    }
    Ok(search.found)
}

impl<'a> Search<'a> {
    fn in_table(&mut self, table: &Table, mut keys: &[&'a [u8]]) -> Result<()> {
        while !keys.is_empty() {
            if keys.len() >= SCAN_KEYS_MIN {
                keys = &keys[self.scan(table, keys)?..];
            }
            let (far_apart, later) = keys.split_at(keys.len().min(POINT_READS));
            for key in far_apart {
                let item = self.read(table, key)?;
                self.found.missed_reads += usize::from(item.is_none());
                self.settle(key, item.as_ref());
            }
            keys = later;
        }
        Ok(())
    }

    fn read(&mut self, table: &Table, key: &[u8]) -> Result<Option<InternalValue>> {
        // While most keys are found, the Bloom filter is skipped. It costs nearly half as much as
        // reading the block.
        let item = if self.lead_of_hits > 0 {
            let next = table.range(Slice::new(key)..).next().transpose()?;
            next.filter(|item| &item.key.user_key[..] == key)
        } else {
            table.get(key, SeqNo::MAX, Filter::get_hash(key))?
        };
        let lead = self.lead_of_hits + if item.is_some() { 1 } else { -1 };
        self.lead_of_hits = lead.clamp(-LEAD_MAX, LEAD_MAX);
        Ok(item)
    }

    /// Scans for as long as that is faster than point reads. Returns how many keys it has handled.
    fn scan(&mut self, table: &Table, keys: &[&'a [u8]]) -> Result<usize> {
        let mut items = table.range(Slice::new(keys[0])..);
        let (mut item, mut steps_left) = (items.next().transpose()?, 2 * STEPS_A_KEY);
        for (settled, key) in keys.iter().enumerate() {
            while item.as_ref().is_some_and(|item| &item.key.user_key[..] < *key) {
                if steps_left == 0 {
                    return Ok(settled);
                }
                (item, steps_left) = (items.next().transpose()?, steps_left - 1);
            }
            self.settle(key, item.as_ref().filter(|item| &item.key.user_key[..] == *key));
            steps_left = STEPS_AHEAD_MAX.min(steps_left + STEPS_A_KEY);
        }
        Ok(keys.len())
    }

    fn settle(&mut self, key: &'a [u8], item: Option<&InternalValue>) {
        match item {
            None => self.left.push(key),
            Some(item) if item.is_tombstone() => {}
            Some(item) => {
                self.found.values.extend_from_slice(&item.value);
                self.found.keys.push((key, self.found.values.len()));
            }
        }
    }
}
