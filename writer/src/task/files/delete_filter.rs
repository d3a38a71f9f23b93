//! What a task remembers of the deletes in a group's files, so that it rarely has to read them.

use std::collections::HashMap;

use arrow::array::{AsArray, RecordBatch};
use weir_storage::Result;
use weir_table::{KEY, Kind, Layout, Orderings, Version};
use weir_timeline::FileSlice;
use xxhash_rust::xxh3::xxh3_64;

use crate::router::GroupKey;

/// Summarises one file's deletes, to rule out quickly that they affect a change.
#[derive(Debug)]
pub(super) struct DeleteFilter {
    /// The greatest ordering value of a delete.
    newest: Vec<u8>,
    /// Whether a delete has no ordering value.
    has_unordered: bool,
    /// The hashes of the keys, unless there are too many.
    hashes: Option<Vec<u64>>,
    hashes_max: usize,
}

impl DeleteFilter {
    /// Adds the deletes of a batch, including those that its `FORCED` rows imply.
    pub(super) fn add(&mut self, batch: &RecordBatch, layout: &Layout) -> Result<()> {
        let is_noted = |kind: Kind| kind.is(Kind::DELETE) || kind.is(Kind::FORCED);
        if !Kind::of(batch).any(is_noted) {
            return Ok(());
        }
        let (keys, orderings) =
            (batch.column(KEY).as_binary::<i32>(), Orderings::of(batch, layout)?);
        for (row, kind) in Kind::of(batch).enumerate().filter(|(_, kind)| is_noted(*kind)) {
            let ordering = orderings.version(row, kind).ordering;
            if kind.is(Kind::DELETE) && ordering > &self.newest[..] {
                ordering.clone_into(&mut self.newest);
            }
            self.has_unordered |= kind.is(Kind::FORCED);
            self.hashes.iter_mut().for_each(|hashes| hashes.push(xxh3_64(keys.value(row))));
        }
        self.hashes.take_if(|hashes| hashes.len() > self.hashes_max);
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.newest.is_empty() && !self.has_unordered
    }

    /// Whether the file may have a delete that beats this change, or one without an ordering value.
    pub(super) fn may_concern(&self, key: &[u8], change: Version<'_>) -> bool {
        let newest = Version { kind: Kind::DELETE, ordering: &self.newest };
        (self.has_unordered || !change.supersedes(newest))
            && self.hashes.as_ref().is_none_or(|it| it.binary_search(&xxh3_64(key)).is_ok())
    }

    fn hash_count(&self) -> usize {
        self.hashes.as_ref().map_or(0, Vec::len)
    }
}

/// The filters of the files that a task has read or written, by group and path.
pub(super) struct DeleteFilters {
    groups: HashMap<GroupKey, HashMap<String, DeleteFilter>>,
    hash_count: usize,
    hashes_max: usize,
}

impl DeleteFilters {
    /// The hashes of all filters take at most `memory_bytes`.
    pub(super) fn new(memory_bytes: usize) -> Self {
        Self { groups: HashMap::new(), hash_count: 0, hashes_max: memory_bytes / size_of::<u64>() }
    }

    /// Returns an empty filter.
    pub(super) fn begin(&self) -> DeleteFilter {
        DeleteFilter {
            newest: Vec::new(),
            has_unordered: false,
            hashes: Some(Vec::new()),
            hashes_max: self.hashes_max / 2,
        }
    }

    pub(super) fn insert(&mut self, group: &GroupKey, path: &str, mut filter: DeleteFilter) {
        if let Some(hashes) = &mut filter.hashes {
            hashes.sort_unstable();
            hashes.shrink_to_fit();
        }
        // A filter without hashes is slower but still correct. The older filters lose theirs,
        // because compaction replaces their files first.
        if self.hash_count + filter.hash_count() > self.hashes_max {
            let all = self.groups.values_mut().flat_map(HashMap::values_mut);
            all.for_each(|filter| filter.hashes = None);
            self.hash_count = 0;
        }
        self.hash_count += filter.hash_count();
        self.groups.entry(group.clone()).or_default().insert(path.to_owned(), filter);
    }

    pub(super) fn get(&self, group: &GroupKey, path: &str) -> Option<&DeleteFilter> {
        self.groups.get(group)?.get(path)
    }

    /// Forgets the group's files that are no longer in its `slice`.
    pub(super) fn retain(&mut self, group: &GroupKey, slice: &FileSlice) {
        let Some(filters) = self.groups.get_mut(group) else { return };
        let live: std::collections::HashSet<_> = slice.files().map(|file| &file.path).collect();
        for (_, filter) in filters.extract_if(|path, _| !live.contains(path)) {
            self.hash_count -= filter.hash_count();
        }
    }
}
