//! Brings the index up to the table: from nothing, or from a state that was kept.

use arrow::array::AsArray;
use futures::TryStreamExt;
use weir_storage::{Error, ErrorKind, Result};
use weir_table::{KEY, Kind, PAYLOAD, Run};
use weir_timeline::FileSlice;

use super::changes::Changes;
use super::entry::Entry;
use super::expired::Expired;
use super::figures::Figures;
use super::folder::{Folder, Manifest};
use super::groups::{Groups, keys_at_most};
use super::run_writer::RunWriter;
use super::sorted_keys::read_sorted;
use super::store::Store;
use super::table_keys::{Read, TableKeys};
use super::{Index, Setting};
use crate::control::Listing;

/// How often the limit of the disk is checked while keys are loaded.
const KEYS_BETWEEN_MEASURES: u64 = 1 << 18;
/// Fewer entries of keys that the table has forgotten are not worth building the index anew.
const DELETED_KEYS_KEPT: u64 = 50_000;

impl Index {
    /// Whatever is wrong with a kept state, the table can still tell all.
    pub(super) async fn load(setting: &Setting, listing: &Listing) -> Result<Self> {
        let Setting { context, shard, .. } = setting;
        let open_folder =
            || Folder::open(&context.plan.settings.disk(), context.storage.location(), *shard);
        let mut folder = open_folder()?;
        let fault = match folder.restore() {
            Ok(None) => None,
            Err(cause) => Some(cause.to_string()),
            Ok(Some(kept))
                if kept.rules != setting.rules()
                    || !context.control.follows(kept.stamp).await? =>
            {
                Some("it is of another table, or of commits that were undone".to_owned())
            }
            Ok(Some(kept)) => match Self::catch_up(setting, listing, folder, Some(kept)).await {
                Ok(Some(index)) => return Ok(index),
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                outcome => {
                    folder = open_folder()?;
                    outcome.err().map(|error| error.to_string())
                }
            },
        };
        fault.inspect(|fault| {
            tracing::warn!("the index's cache is not used, and is built anew: {fault}")
        });
        folder.erase()?;
        Self::catch_up(setting, listing, folder, None)
            .await?
            .ok_or_else(|| Error::internal("no index was built"))
    }

    /// Nothing if so little of `kept` still counts that starting anew takes less disk.
    async fn catch_up(
        setting: &Setting,
        listing: &Listing,
        folder: Folder,
        kept: Option<Manifest>,
    ) -> Result<Option<Self>> {
        let Setting { context, shard, .. } = setting;
        let (plan, is_new, kept) = (&context.plan, kept.is_none(), kept.unwrap_or_default());
        let (expired, known) = (Expired::open(folder.live())?, kept.groups.by_name());
        let mut groups = Groups::new(&kept.groups, context.ids.clone(), plan.tasks, *shard);
        // A change cannot be held against an entry that has expired.
        let takes_changes = expired.is_empty() || !plan.table.judges_moves();
        let (since, mut reads) = (kept.stamp.completed, Vec::new());
        for (index, (partition, id, slice)) in
            listing.groups.iter().enumerate().filter(|_| !plan.ignores_stored_keys())
        {
            let logs: Vec<_> =
                slice.logs.iter().filter(|log| log.completed > since).cloned().collect();
            let is_current = slice.base_as_of <= since && (takes_changes || logs.is_empty());
            let known = known.get(&(&**partition, id)).copied().filter(|_| is_current);
            let is_own = index % shard.count == shard.number && !plan.overwrites();
            let group = groups.add_stored((index, partition, id), slice, known, is_own)?;
            let age = listing
                .now
                .since(slice.logs.iter().map(|log| log.completed).fold(slice.base_as_of, Ord::max));
            let touched =
                setting.seconds().saturating_sub(age.as_secs().try_into().unwrap_or(u32::MAX));
            let slice = if known.is_some() {
                FileSlice { logs, ..FileSlice::default() }
            } else {
                slice.clone()
            };
            let read = Read {
                group,
                partition: groups.partition_number(partition),
                slice,
                is_of_changes: known.is_some(),
                touched,
            };
            reads.extend(Some(read).filter(|read| read.slice.files().next().is_some()));
        }
        let kept_keys: u64 = known.values().map(|(_, keys)| keys).sum();
        let rows: u64 = listing.groups.iter().map(|(.., slice)| keys_at_most(slice)).sum();
        let is_mostly_void =
            2 * groups.keys() < kept_keys || kept_keys > 2 * rows + DELETED_KEYS_KEPT;
        if !is_new && (is_mostly_void || kept.groups.is_nearly_spent()) {
            return Ok(None);
        }
        let sizes =
            (plan.index_bytes() / shard.count, if shard.count == 1 { plan.assigners() } else { 1 });
        let store = Store::open(
            (folder.live().join("tree"), kept.seqno, is_new && reads.is_empty()),
            sizes,
            setting.flushes.clone(),
            Figures::new(&context.storage),
        )?;
        let table = TableKeys::new(plan, &context.storage, *shard);
        let mut index = Self {
            store,
            expired,
            groups,
            table,
            swept: kept.swept,
            is_kept: !is_new && kept.stamp == listing.stamp,
            folder,
        };
        if !reads.is_empty() {
            let files = reads.iter().flat_map(|read| read.slice.files()).count();
            let what =
                if is_new { "builds the index from" } else { "brings the index up to date with" };
            tracing::info!("weir {what} the keys of {files} file(s)");
            let cutoff =
                if is_new { setting.seconds().saturating_sub(setting.lifetime()) } else { 0 };
            let old: Vec<_> = reads.extract_if(.., |read| read.touched < cutoff).collect();
            if !old.is_empty() {
                index.expire_groups(old, setting).await?;
            }
            let sorted = read_sorted(&index.table, setting, reads);
            index.take_in(sorted, is_new, setting).await?;
        }
        if shard.count == 1 {
            index.groups.count_rows_by_keys();
        }
        Ok(Some(index))
    }

    async fn take_in(
        &mut self,
        mut sorted: Run<'static>,
        is_new: bool,
        setting: &Setting,
    ) -> Result<()> {
        let tree = self.store.tree.clone();
        let (mut run, mut count) = (RunWriter::start(tree.clone())?, 0);
        let mut changes = Changes::new(self.table.form.clone());
        let mut settle = |index: &mut Self, changes: &mut Changes| -> Result<()> {
            let stored = if is_new { None } else { tree.get(&changes.key)? };
            let stored =
                stored.as_deref().and_then(Entry::decode).filter(|it| index.groups.knows(it.group));
            if changes.settle(
                stored,
                &mut index.groups,
                index.expired.is_empty() && !setting.expires(),
            )? {
                run.put(&changes.key, &changes.entry)?;
            }
            count += 1;
            if count % KEYS_BETWEEN_MEASURES == 0 { index.measure() } else { Ok(()) }
        };
        while let Some(batch) = sorted.try_next().await? {
            self.store.figures.loaded_keys.increment(batch.num_rows() as u64);
            let (keys, entries) =
                (batch.column(KEY).as_binary::<i32>(), batch.column(PAYLOAD).as_binary::<i32>());
            for (row, kind) in Kind::of(&batch).enumerate() {
                if keys.value(row) != changes.key {
                    if !changes.key.is_empty() {
                        settle(self, &mut changes)?;
                    }
                    changes.begin(keys.value(row));
                }
                changes.add(kind, entries.value(row), &self.groups)?;
            }
        }
        if !changes.key.is_empty() {
            settle(self, &mut changes)?;
        }
        run.finish()?;
        self.store.compactor.wake();
        Ok(())
    }
}
