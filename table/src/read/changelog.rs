//! The changelog that leads from one slice of a file group to a later one.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, make_comparator};
use arrow::compute::{SortOptions, filter_record_batch};
use arrow::error::ArrowError;
use futures::{StreamExt, TryStreamExt, stream};
use weir_storage::{Error, Result, fail};
use weir_timeline::{FileSlice, LiveFile};

use super::SliceReader;
use crate::merge::difference::{Difference, NewRuns, RowKind};
use crate::{COMMIT_TIME, Kind, META_COLUMNS, Merge, PAYLOAD, Reduce, Run};

impl SliceReader {
    /// The rows that differ between two slices, in the order of their keys, and with the kinds that
    /// [`Difference`] describes. The layout must have the commit time, and all logs must be weir's.
    ///
    /// With `old_columns`, which must include that time and the ordering columns, the other columns
    /// of the rows that are replaced or deleted may be null.
    pub(crate) fn changelog(
        &self,
        before: FileSlice,
        after: FileSlice,
        old_columns: Option<Arc<HashSet<String>>>,
    ) -> Run<'static> {
        let (new, old) = (self.share(2), Self { only: old_columns, ..self.share(2) });
        let commit_time = self.layout.schema().index_of(COMMIT_TIME).ok();
        let rows = async move {
            match appended_logs(&before, &after) {
                Some(logs) => old.with_appended(before, new, logs.to_vec()).await,
                None => old.with_whole(before, new, after, commit_time).await,
            }
        };
        stream::once(rows).try_flatten().boxed()
    }

    /// Like [`Self::changelog`], for slices in which a row may change and yet keep its commit time.
    pub(crate) fn changelog_by_values(&self, before: FileSlice, after: FileSlice) -> Run<'static> {
        let rows = stream::once(self.share(2).with_whole(before, self.share(2), after, None));
        rows.try_flatten().map(|rows| without_equal_pairs(&rows?).map_err(Error::internal)).boxed()
    }

    /// Reads the old files once, and merges the logs on top of them.
    async fn with_appended(
        mut self,
        FileSlice { base, logs, .. }: FileSlice,
        mut new: Self,
        appended: Vec<LiveFile>,
    ) -> Result<Run<'static>> {
        let last = appended.last().map(|log| self.storage.absolute(&log.path)).unwrap_or_default();
        let (mut runs, logs) = self.runs(Vec::from_iter(base), logs, Reduce::ToChanges).await?;
        runs.extend(logs);
        let difference = Difference { old_runs: runs.len(), new_runs: NewRuns::Appended };
        runs.extend(new.runs(Vec::new(), appended, Reduce::ToChanges).await?.1);
        let is_narrow = self.only.is_some();
        let check = move |rows| {
            // Only format 1 logged a row after a delete in a way that brings the stored row back.
            if is_narrow && Kind::of(&rows).any(|kind| kind.is(Kind::STORED)) {
                fail!(
                    Unsupported,
                    "{last} brings a deleted row back, which cannot be followed. Begin again with \
                     read.start-commit=earliest"
                );
            }
            Ok(rows)
        };
        Ok(self.compared(difference, runs).map(move |rows| check(rows?)).boxed())
    }

    /// Reads both slices, and compares their rows by the column with the `commit_time`, if that is given.
    async fn with_whole(
        self,
        before: FileSlice,
        new: Self,
        after: FileSlice,
        commit_time: Option<usize>,
    ) -> Result<Run<'static>> {
        let runs = vec![self.clone().sorted_rows(before).await?, new.sorted_rows(after).await?];
        Ok(self
            .compared(Difference { old_runs: 1, new_runs: NewRuns::Whole { commit_time } }, runs))
    }

    async fn sorted_rows(self, slice: FileSlice) -> Result<Run<'static>> {
        match slice {
            FileSlice { base: Some(base), logs, .. } if logs.is_empty() => {
                Ok(self.sorted_base(base))
            }
            _ => self.merge(slice).await.map(Merge::into_run),
        }
    }

    fn compared(&self, difference: Difference, runs: Vec<Run<'static>>) -> Run<'static> {
        self.merged(Reduce::ToReadRows, runs).with_difference(difference).into_run()
    }
}

/// The logs that `after` adds, if that is all that it does.
pub(crate) fn appended_logs<'a>(
    before: &FileSlice,
    after: &'a FileSlice,
) -> Option<&'a [LiveFile]> {
    let appended = after.logs.strip_prefix(&before.logs[..])?;
    (before.base == after.base).then_some(appended)
}

/// Drops the updates that change no value, other than the name of the row's file.
fn without_equal_pairs(rows: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let columns = rows.schema_ref().fields().iter().zip(rows.columns()).skip(PAYLOAD);
    let comparators = columns
        .filter(|(field, _)| Some(&field.name().as_str()) != META_COLUMNS.last())
        .map(|(_, values)| make_comparator(values, values, SortOptions::default()))
        .collect::<Result<Vec<_>, _>>()?;
    let mut is_kept = vec![true; rows.num_rows()];
    for (row, kind) in Kind::of(rows).enumerate() {
        if kind.0 == RowKind::UpdateBefore as u16
            && comparators.iter().all(|compare| compare(row, row + 1).is_eq())
        {
            is_kept[row..=row + 1].fill(false);
        }
    }
    filter_record_batch(rows, &BooleanArray::from(is_kept))
}
