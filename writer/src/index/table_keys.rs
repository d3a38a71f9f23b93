//! Reads a file group's keys from the table, as the index's keys and entries.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryBuilder, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field};
use futures::{StreamExt, TryStreamExt, future, stream};
use weir_storage::{Error, Result, Storage, error};
use weir_table::{
    GROUP, KEY, KIND, Kind, Layout, Orderings, Reduce, Run, Scratch, SliceReader, sort_run,
};
use weir_timeline::FileSlice;

use super::Shard;
use super::entry::Entry;
use super::groups::keys_at_most;
use super::keys::{KeyForm, has_long};
use crate::config::WriteConfig;
use crate::router::shard_of;

/// What is to be read of one group.
#[derive(Clone)]
pub(super) struct GroupRead {
    pub(super) group: u32,
    pub(super) partition: u32,
    pub(super) slice: FileSlice,
    /// Whether the slice has only the logs that are new to the index.
    pub(super) is_of_changes: bool,
    pub(super) touched: u32,
}

impl GroupRead {
    /// An upper bound of the number of its keys.
    pub(super) fn rows(&self) -> u64 {
        keys_at_most(&self.slice)
    }
}

#[derive(Clone)]
pub(super) struct TableKeys {
    config: Arc<WriteConfig>,
    storage: Storage,
    shard: Shard,
    /// The layout of the result, whose only payload column holds entries.
    pub(super) layout: Layout,
    pub(super) form: KeyForm,
}

impl TableKeys {
    pub(super) fn new(config: &Arc<WriteConfig>, storage: &Storage, shard: Shard) -> Self {
        let layout = Layout::new([Arc::new(Field::new("entry", DataType::Binary, true))], &[]);
        let form = KeyForm::of(&config.table);
        Self { config: config.clone(), storage: storage.clone(), shard, layout, form }
    }

    /// Returns the group's keys and entries, in key order.
    pub(super) async fn read(&self, mut read: GroupRead, scratch: Scratch) -> Result<Run<'static>> {
        let layout = self.config.layout.only_ordering();
        let reader = SliceReader::new(self.storage.clone(), layout.clone(), scratch.clone(), 0);
        let rows = match std::mem::take(&mut read.slice) {
            slice if read.is_of_changes => reader.logged_changes(slice.logs).await?,
            FileSlice { base: Some(base), logs, .. }
                if logs.is_empty() && base.is_sorted && base.kept_deletes.is_none() =>
            {
                reader.sorted_base(base)
            }
            slice => reader.compact(slice).await?.into_run(),
        };
        let own = self.clone();
        let entries = rows.map(move |rows| own.entries(own.of_shard(rows?)?, &layout, &read));
        Ok(self.in_order(entries.boxed(), scratch.share(2)))
    }

    /// Sorts the entries from the first batch with a truncated key on. Truncated keys may be out of
    /// order among themselves, but never sort before an earlier batch.
    fn in_order(&self, entries: Run<'static>, scratch: Scratch) -> Run<'static> {
        let start = Some((entries, scratch, self.layout.clone()));
        let next = |state: Option<(Run<'static>, Scratch, Layout)>| async move {
            let Some((mut rest, scratch, layout)) = state else { return Ok(None) };
            let Some(batch) = rest.try_next().await? else { return Ok(None) };
            let is_cut = has_long(batch.column(KEY).as_binary());
            let first = stream::once(future::ok(batch));
            Result::Ok(Some(if is_cut {
                (sort_run(first.chain(rest).boxed(), &scratch, &layout, Reduce::Nothing), None)
            } else {
                (first.boxed(), Some((rest, scratch, layout)))
            }))
        };
        stream::try_unfold(start, next).try_flatten().boxed()
    }

    fn of_shard(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let Shard { number, count } = self.shard;
        if count == 1 {
            return Ok(rows);
        }
        let is_own = BooleanArray::from_unary(rows.column(KEY).as_binary::<i32>(), |key| {
            shard_of(key, count) == number
        });
        filter_record_batch(&rows, &is_own).map_err(Error::internal)
    }

    fn entries(&self, rows: RecordBatch, layout: &Layout, read: &GroupRead) -> Result<RecordBatch> {
        let keys = rows.column(KEY).as_binary::<i32>();
        if keys.offsets().lengths().any(|bytes| bytes == 0) {
            return Err(error!(
                Unsupported,
                "{} has an empty key, which the state index cannot hold",
                self.storage.location()
            ));
        }
        let keys = self.form.shorten(keys, std::iter::repeat(read.partition));
        let orderings = if self.config.table.keys_can_move() {
            Orderings::of(&rows, layout)?
        } else {
            Orderings::NONE
        };
        let mut entries = BinaryBuilder::with_capacity(rows.num_rows(), 4 * rows.num_rows());
        let mut bytes = Vec::new();
        for (row, kind) in Kind::of(&rows).enumerate() {
            let ordering = orderings.version(row, kind).ordering;
            bytes.clear();
            Entry {
                group: read.group,
                may_be_deleted: kind.is(Kind::DELETE),
                touched: read.touched,
                ordering,
            }
            .encode(&mut bytes);
            entries.append_value(&bytes);
        }
        let own: [ArrayRef; 3] =
            [rows.column(GROUP).clone(), Arc::new(keys), rows.column(KIND).clone()];
        self.layout.batch(own, [Arc::new(entries.finish()) as ArrayRef])
    }
}
