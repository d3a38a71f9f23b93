//! Checks the changes for a MOR group against its deletes, in the cases that Hudi's readers get
//! wrong.
//!
//! Those readers merge a key's log records, and compare the winner with the base file's row. That
//! gives the right row except in three cases, which a task therefore handles before it logs a
//! change:
//!
//! - They forget a delete once it is compacted. So a change that loses to a delete is not logged.
//! - After a delete without an ordering value, a change that is older than the deleted row loses to
//!   that row, which shows again. So the group then gets a new base file, without the row.
//! - They take the int 0 for no ordering value. So a delete with it is only logged if it wins.
//!
//! Hudi 0.x applies every logged delete. So in its table version, any delete is only logged if it wins.
//! One that is newer than all changes of its group needs no look at the rows for that.

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use futures::TryStreamExt;
use weir_storage::{Error, Result};
use weir_table::{
    KEY, KeyHistory, Kind, Layout, Orderings, SliceReader, Version, is_ordered_by_zero,
};
use weir_timeline::FileSlice;

use super::RowCounts;
use super::delete_filter::{DeleteFilter, DeleteFilters};
use crate::router::GroupKey;

/// Checks the changes of one flush for one group. They must come in key order.
pub(super) struct Admission {
    group: GroupKey,
    slice: FileSlice,
    kept_deletes: KeyHistory,
    logged_deletes: KeyHistory,
    all_changes: KeyHistory,
    /// Whether a change was admitted that would make readers show a deleted row again.
    pub(super) needs_base_file: bool,
    pub(super) dropped: RowCounts,
}

/// The result of the changes of one key that have been seen so far.
#[derive(Default)]
struct KeyState {
    winner: Option<(Kind, Vec<u8>)>,
    has_unordered_delete: bool,
    /// The greatest ordering value that a row has had.
    newest_row: Vec<u8>,
}

impl KeyState {
    fn add(&mut self, change: Version<'_>) {
        self.has_unordered_delete |= change.kind.is(Kind::UNORDERED_DELETE);
        if !change.kind.is(Kind::DELETE) && change.ordering > &self.newest_row[..] {
            change.ordering.clone_into(&mut self.newest_row);
        }
        if self.yields_to(change) {
            self.winner = Some((change.kind, change.ordering.to_vec()));
        }
    }

    fn yields_to(&self, change: Version<'_>) -> bool {
        let winner = self.winner.as_ref();
        winner.is_none_or(|(kind, ordering)| change.supersedes(Version { kind: *kind, ordering }))
    }
}

/// A batch of changes for one group.
#[derive(Clone, Copy)]
pub(super) struct Changes<'a> {
    pub(super) rows: &'a RecordBatch,
    pub(super) layout: &'a Layout,
    /// The greatest ordering value in the group, if a delete below it must be checked.
    pub(super) newest: Option<&'a [u8]>,
}

impl Changes<'_> {
    /// Whether any of them must be checked even in a group without deletes.
    pub(super) fn need_rows(self) -> Result<bool> {
        if Kind::of(self.rows).all(|kind| kind == Kind::UPSERT) {
            return Ok(false);
        }
        let (orderings, mut kinds) =
            (Orderings::of(self.rows, self.layout)?, Kind::of(self.rows).enumerate());
        Ok(kinds.any(|(row, kind)| self.needs_rows(row, orderings.version(row, kind))))
    }

    /// Whether a change must be compared with the group's rows, even if the group has no deletes.
    fn needs_rows(self, row: usize, Version { kind, ordering }: Version<'_>) -> bool {
        kind != Kind::UPSERT
            && !kind.is(Kind::UNORDERED_DELETE)
            && (kind.is(Kind::FORCED)
                || is_ordered_by_zero(self.rows, self.layout, row)
                || self.newest.is_some_and(|newest| ordering < newest))
    }
}

/// Raises `newest` to the greatest ordering value of these rows.
pub(super) fn raise(newest: &mut Vec<u8>, rows: &RecordBatch, layout: &Layout) -> Result<()> {
    let orderings = Orderings::of(rows, layout)?;
    let values =
        Kind::of(rows).enumerate().map(|(row, kind)| orderings.version(row, kind).ordering);
    if let Some(greatest) = values.max().filter(|it| *it > &newest[..]) {
        greatest.clone_into(newest);
    }
    Ok(())
}

impl Admission {
    /// Reads the deletes of those files of `slice` that `filters` does not know yet. `reader` reads
    /// the ordering columns.
    pub(super) async fn open(
        group: &GroupKey,
        slice: FileSlice,
        reader: &SliceReader,
        filters: &mut DeleteFilters,
    ) -> Result<Self> {
        filters.retain(group, &slice);
        let base = slice.base.clone().filter(|base| base.kept_deletes.is_some());
        let logs: Vec<_> = slice.logs_with_deletes().cloned().collect();
        for file in base.iter().chain(&logs) {
            if filters.get(group, &file.path).is_some() {
                continue;
            }
            let mut deletes = match file.kept_deletes {
                Some(_) => reader.kept_deletes(Some(file.clone())),
                None => reader.logged_deletes(vec![file.clone()]),
            };
            let mut filter = filters.begin();
            while let Some(batch) = deletes.try_next().await? {
                filter.add(&batch, reader.layout())?;
            }
            filters.insert(group, &file.path, filter);
        }
        let history = |run| KeyHistory::new(run, reader.layout());
        Ok(Self {
            group: group.clone(),
            kept_deletes: history(reader.kept_deletes(base)),
            logged_deletes: history(reader.logged_deletes(logs)),
            all_changes: history(reader.all_changes(slice.clone())),
            slice,
            needs_base_file: false,
            dropped: RowCounts::default(),
        })
    }

    /// Returns the changes that may be logged.
    pub(super) async fn admit(
        &mut self,
        given: Changes<'_>,
        filters: &DeleteFilters,
    ) -> Result<RecordBatch> {
        let filter = |file: &weir_timeline::LiveFile| filters.get(&self.group, &file.path);
        let of_base = self.slice.base.as_ref().and_then(filter);
        let of_logs: Vec<&DeleteFilter> = self.slice.logs.iter().filter_map(filter).collect();
        let changes = given.rows;
        let keys = changes.column(KEY).as_binary::<i32>();
        let orderings = Orderings::of(changes, given.layout)?;
        let mut is_admitted = vec![true; changes.num_rows()];
        for (row, kind) in Kind::of(changes).enumerate() {
            if kind.is(Kind::UNORDERED_DELETE) {
                continue;
            }
            let (key, change) = (keys.value(row), orderings.version(row, kind));
            let mut state = KeyState::default();
            let needs_rows = given.needs_rows(row, change);
            if !needs_rows && of_base.is_some_and(|filter| filter.may_concern(key, change)) {
                self.kept_deletes.of(key, |delete| state.add(delete)).await?;
            }
            if !needs_rows && of_logs.iter().any(|filter| filter.may_concern(key, change)) {
                self.logged_deletes.of(key, |delete| state.add(delete)).await?;
            }
            if needs_rows || state.has_unordered_delete && state.yields_to(change) {
                state = KeyState::default();
                self.all_changes.of(key, |earlier| state.add(earlier)).await?;
            }
            is_admitted[row] = state.yields_to(change);
            // Rows in logs count too, because a later compaction may move them into the base file.
            self.needs_base_file |= is_admitted[row] && change.ordering < &state.newest_row[..];
        }
        if !is_admitted.contains(&false) {
            return Ok(changes.clone());
        }
        let take = |admitted: bool| {
            let mask: BooleanArray = is_admitted.iter().map(|it| Some(*it == admitted)).collect();
            filter_record_batch(changes, &mask).map_err(Error::internal)
        };
        self.dropped.add(&take(false)?);
        take(true)
    }
}
