//! Writes a new base file for a MOR group, where logs alone would give a wrong row.

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt16Array};
use arrow::compute::filter_record_batch;
use futures::{StreamExt, TryStreamExt, stream};
use weir_storage::{Error, Result};
use weir_table::{KEY, KIND, KeyHistory, Kind, Merge, MergeStats, Run, SliceReader, with_column};
use weir_timeline::{DataFileName, FileSlice};

use super::{Files, OwnGroup};
use crate::router::GroupKey;

/// Finds a group's *arrivals*: the rows whose keys have not been in its base file all along.
struct Arrivals {
    stored: KeyHistory,
    deleted: KeyHistory,
}

impl Arrivals {
    /// Keeps either the arrivals among a compaction's `rows`, or all the others.
    async fn filter(&mut self, rows: &RecordBatch, keeps_arrivals: bool) -> Result<RecordBatch> {
        let keys = rows.column(KEY).as_binary::<i32>();
        let mut is_kept = Vec::with_capacity(rows.num_rows());
        for (row, kind) in Kind::of(rows).enumerate() {
            let (mut was_stored, mut was_deleted) = (false, false);
            self.stored.of(keys.value(row), |_| was_stored = true).await?;
            self.deleted.of(keys.value(row), |_| was_deleted = true).await?;
            let is_arrival = !kind.is(Kind::DELETE) && (was_deleted || !was_stored);
            is_kept.push(is_arrival == keeps_arrivals);
        }
        filter_record_batch(rows, &BooleanArray::from(is_kept)).map_err(Error::internal)
    }
}

impl Files {
    /// Gives a group a base file with all its changes so far, at the end of a checkpoint.
    ///
    /// Readers apply the logs that complete later on top of it, including this instant's. Those
    /// hold the last changes of their keys, so applying them again changes nothing.
    ///
    /// If the table guards its base files, this one must gain no key. So the arrivals are logged again.
    pub(super) async fn replace_base(&mut self, group: &GroupKey) -> Result<()> {
        let Some(mut own) = self.own_groups.remove(group) else { return Ok(()) };
        let slice = self.slice_with(group, Some(&own)).await?;
        // A group can have only one base file per instant, so one that this instant wrote earlier
        // is deleted.
        let superseded = slice.base.clone().filter(|base| base.instant == own.instant);
        let replaced = slice.base.as_ref().filter(|_| superseded.is_none());
        let write_token = format!("{}{}", self.report.task, DataFileName::NEW_BASE_TOKEN_END);
        let name = DataFileName { write_token, ..self.name(&own, None) };
        let mut file = self.start_named_base(group, name, replaced)?;
        let mut rows = match self.guards_base_files {
            true => self.compact_part(&slice, false),
            false => self.compact(&slice, 1),
        };
        while let Some(batch) = rows.try_next().await? {
            file.write(batch).await?;
            self.uploads.check()?;
        }
        drop(rows);
        // The commit's statistics for the logs already count these changes.
        file.set_tally(MergeStats::default());
        own.set_base(self.finish(file).await?);
        if let Some(superseded) = &superseded {
            // The new file takes its place in the report, ahead of the group's logs.
            let at = self.report.files.iter().position(|file| file.path == superseded.path);
            at.map(|at| self.report.files.swap_remove(at));
            self.report.stats.files -= 1;
            self.report.stats.bytes -= superseded.size;
        }
        if self.guards_base_files {
            self.log_arrivals(group, &mut own, &slice).await?;
        }
        if let Some(superseded) = superseded {
            self.context.storage.delete(&[superseded.path]).await?;
        }
        self.own_groups.insert(group.clone(), own);
        Ok(())
    }

    /// Logs the arrivals of `slice`, each with the commit time that it has there.
    async fn log_arrivals(
        &mut self,
        group: &GroupKey,
        own: &mut OwnGroup,
        slice: &FileSlice,
    ) -> Result<()> {
        let (mut rows, mut log) = (self.compact_part(slice, true), None);
        while let Some(batch) = rows.try_next().await? {
            let upserts = UInt16Array::from_value(Kind::UPSERT.0, batch.num_rows());
            self.log(group, own, &mut log, with_column(batch, KIND, upserts)?).await?;
        }
        self.finish_log(group, own, log).await
    }

    /// What a compaction of `slice` would store. It is merged in one of so many `parts` of the memory.
    fn compact(&self, slice: &FileSlice, parts: usize) -> Run<'static> {
        let (storage, scratch) = (self.context.storage.clone(), self.scratch.share(parts));
        let merge =
            SliceReader::new(storage, self.stamped.clone(), scratch, 0).compact(slice.clone());
        stream::once(merge).map_ok(Merge::into_run).try_flatten().boxed()
    }

    /// Either the arrivals among the rows of [`Self::compact`], or all the others.
    fn compact_part(&self, slice: &FileSlice, keeps_arrivals: bool) -> Run<'static> {
        let reader = self.ordering_reader();
        let stored = slice.base.clone().map(|base| reader.sorted_base(base));
        let deleted = reader.logged_deletes(slice.logs_with_deletes().cloned().collect());
        let arrivals = Arrivals {
            stored: KeyHistory::new(stream::iter(stored).flatten().boxed(), reader.layout()),
            deleted: KeyHistory::new(deleted, reader.layout()),
        };
        let next = move |(mut rows, mut arrivals): (Run<'static>, Arrivals)| async move {
            let Some(batch) = rows.try_next().await? else { return Ok(None) };
            Ok(Some((arrivals.filter(&batch, keeps_arrivals).await?, (rows, arrivals))))
        };
        stream::try_unfold((self.compact(slice, 2), arrivals), next).boxed()
    }
}
