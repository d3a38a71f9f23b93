//! Implements `index.state.ttl`. Old entries are replaced by marks in a filter, and are read back
//! from the table when their keys return.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, UInt16Array, UInt32Array};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use weir_storage::{ErrorKind, Result, Stall};
use weir_table::{KEY, Layout, PAYLOAD, Reduce, sort_run};

use super::entry::Entry;
use super::expired::{mark, tag};
use super::folder::failure;
use super::key::Key;
use super::table_keys::{GroupRead, keys_of};
use super::{Index, IndexSetup};

const MARKS_A_BATCH: usize = 8192;
/// After a group has been read this many times, all its keys are restored, so that it is not read
/// again.
const VISITS_MAX: u32 = 3;

impl Index {
    /// Expires the entries that were last touched before `cutoff`, all of which are committed.
    pub(super) async fn sweep(&mut self, cutoff: u32, setup: &IndexSetup) -> Result<()> {
        self.store.flush()?;
        self.store.buffer.forget();
        let _stall = Stall::begin(&self.store.metrics.stalls);
        self.groups.iter_mut().for_each(|(_, group)| group.visits = 0);
        let known: HashSet<_> = self.groups.iter_mut().map(|(number, _)| number).collect();
        let is_known = |entry: &Entry<'_>| known.contains(&entry.group);
        let mut scan = self.store.runs.scan().map_err(|cause| self.store.failure(cause))?;
        let mut next_mark = || {
            while let Some((hash, record)) = scan.next()? {
                if let Some(old) =
                    Entry::decode(record.value).filter(|it| is_known(it) && it.touched < cutoff)
                {
                    return Ok(Some(mark(hash, old.group).to_be_bytes()));
                }
            }
            std::io::Result::Ok(None)
        };
        let folder = self.folder.live();
        let marks =
            std::iter::from_fn(|| next_mark().map_err(|it| failure(&folder, it)).transpose());
        self.add_marks(stream::iter(marks).boxed(), setup).await?;

        let stays = |value: &[u8]| {
            Entry::decode(value).is_some_and(|it| is_known(&it) && it.touched >= cutoff)
        };
        self.store.runs.retain(stays).map_err(|cause| self.store.failure(cause))?;
        self.is_saved = false;
        self.measure()
    }

    /// Puts all keys of some groups straight into the filter of a new index, without creating their
    /// entries.
    pub(super) async fn expire_groups(
        &mut self,
        reads: Vec<GroupRead>,
        setup: &IndexSetup,
    ) -> Result<()> {
        for (number, group) in self.groups.iter_mut() {
            let read = reads.binary_search_by_key(&number, |read| read.group).ok();
            group.keys += read.map_or(0, |at| reads[at].rows());
        }
        let (table, scratch) = (self.table.clone(), setup.scratch());
        let of_group = move |read: GroupRead| {
            let (table, scratch, group) = (table.clone(), scratch.clone(), read.group);
            let marks = move |batch: RecordBatch| {
                let keys = keys_of(&batch).into_iter();
                stream::iter(
                    keys.map(|key| Ok(mark(key.hash, group).to_be_bytes())).collect::<Vec<_>>(),
                )
            };
            stream::once(async move { table.read(read, scratch).await })
                .try_flatten()
                .map_ok(marks)
                .try_flatten()
                .boxed()
        };
        self.add_marks(stream::iter(reads).flat_map(of_group).boxed(), setup).await
    }

    /// Adds marks to the filter, and drops those of groups that no longer exist.
    async fn add_marks(
        &mut self,
        marks: BoxStream<'_, Result<[u8; 8]>>,
        setup: &IndexSetup,
    ) -> Result<()> {
        let layout = Layout::new([], &[]);
        let batches = marks.chunks(MARKS_A_BATCH).map(|marks| {
            let marks = marks.into_iter().collect::<Result<Vec<_>>>()?;
            let own: [ArrayRef; 3] = [
                Arc::new(UInt32Array::from_value(0, marks.len())),
                Arc::new(BinaryArray::from_iter_values(&marks)),
                Arc::new(UInt16Array::from_value(0, marks.len())),
            ];
            layout.batch(own, [])
        });
        let mut sorted = sort_run(batches.boxed(), &setup.scratch(), &layout, Reduce::Nothing);
        let tags: HashSet<_> = self.groups.iter_mut().map(|(number, _)| tag(number)).collect();
        let mut next = self.expired.next(|tag| tags.contains(&tag))?;
        while let Some(batch) = sorted.try_next().await? {
            let keys = batch.column(KEY).as_binary::<i32>().iter().flatten();
            keys.filter_map(|bytes| bytes.try_into().ok())
                .try_for_each(|bytes| next.add(u64::from_be_bytes(bytes)))?;
            self.store.metrics.expiries.increment(batch.num_rows() as u64);
        }
        self.expired = next.finish()?;
        Ok(())
    }

    /// Restores from the table the entries of those fetched `keys` that have expired.
    pub(super) async fn revive(
        &mut self,
        keys: &[Key<'_>],
        now: u32,
        setup: &IndexSetup,
    ) -> Result<()> {
        let mut wanted = BTreeMap::<u16, BTreeSet<Key<'_>>>::new();
        for key in keys.iter().copied().filter(|key| !self.has_entry(*key)) {
            self.expired.find(key.hash, |tag| {
                wanted.entry(tag).or_default().insert(key);
            })?;
        }
        if wanted.is_empty() {
            return Ok(());
        }
        let _stall = Stall::begin(&self.store.metrics.stalls);
        let mut visits = Vec::new();
        for (number, group) in
            self.groups.iter_mut().filter(|(number, _)| wanted.contains_key(&tag(*number)))
        {
            group.visits += 1;
            visits.push((number, group.key.clone(), group.partition, group.visits >= VISITS_MAX));
        }
        visits.sort_unstable_by_key(|(number, ..)| *number);
        for (group, key, partition, takes_all) in visits {
            self.store.metrics.table_reads.increment(1);
            let control = &setup.context.control;
            let wanted = Some(&wanted[&tag(group)]).filter(|_| !takes_all);
            loop {
                let (slice, _) = control.slice(&key).await?;
                let read =
                    GroupRead { group, partition, slice, is_of_changes: false, touched: now };
                match self.revive_from(read.clone(), wanted, setup).await {
                    Err(error) if error.kind() == ErrorKind::Corrupt => {
                        control.refresh().await?;
                        if control.slice(&key).await?.0 == read.slice {
                            return Err(error);
                        }
                    }
                    revived => break revived?,
                }
            }
            if takes_all {
                self.store.fetch(keys, |_, _| false)?;
            }
        }
        Ok(())
    }

    /// Restores the entries of one group's `wanted` keys, or of all its keys.
    async fn revive_from(
        &mut self,
        read: GroupRead,
        wanted: Option<&BTreeSet<Key<'_>>>,
        setup: &IndexSetup,
    ) -> Result<()> {
        let mut batches = self.table.read(read, setup.scratch()).await?;
        while let Some(batch) = batches.try_next().await? {
            let (found, entries) = (keys_of(&batch), batch.column(PAYLOAD).as_binary::<i32>());
            if wanted.is_none() {
                self.store.fetch(&found, |_, _| false)?;
            }
            for (key, entry) in found.into_iter().zip(entries.iter().flatten()) {
                // An existing entry is left alone, because it may reflect changes that are not
                // committed.
                if wanted.is_none_or(|it| it.contains(&key)) && !self.has_entry(key) {
                    self.store.buffer.put(key, entry);
                }
            }
            if wanted.is_none() {
                self.make_room()?;
            }
        }
        Ok(())
    }
}
