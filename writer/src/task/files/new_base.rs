//! Writes a new base file for a MOR group, where logs alone would give a wrong row.

use std::time::Duration;

use arrow::array::{RecordBatch, UInt16Array};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::time::sleep;
use weir_storage::{Result, Term, fail, log_warning};
use weir_table::{KIND, Kind, Merge, MergeStats, Run, SliceReader, with_column};
use weir_timeline::{DataFileName, FileSlice, InstantTime};

use super::{Files, OwnGroup};
use crate::control::{Control, PendingCompaction};
use crate::router::GroupKey;

/// How often a task asks whether a pending compaction is completed.
const PLAN_POLL: Duration = Duration::from_secs(1);
/// How long it waits in all while no process runs that compaction. This is less than Flink's default
/// timeout for a checkpoint, so that the error names the cause.
const IDLE_PLAN_WAIT_MAX: Duration = Duration::from_secs(5 * 60);

/// The part of a marked compaction that has the keys of the old base file. A key that has left its group
/// keeps its old row.
fn with_stored_keys(marked: &RecordBatch) -> Result<RecordBatch> {
    let rows = Kind::filter(marked, |kind| kind != Kind::UPSERT)?;
    let as_row = |kind| if kind == Kind::UNORDERED_DELETE { Kind::UPSERT } else { kind };
    let kinds = UInt16Array::from_iter_values(Kind::of(&rows).map(|kind| as_row(kind).0));
    with_column(rows, KIND, kinds)
}

impl Files {
    /// Gives a group a base file with all its changes so far, at the end of a checkpoint.
    ///
    /// Readers apply the logs that complete later on top of it, including this instant's. Those
    /// hold the last changes of their keys, so applying them again changes nothing.
    ///
    /// If the table guards its base files, this one must have the same keys as the last, except those
    /// that are surely deleted. So the keys that have joined or left the group are logged again.
    pub(super) async fn replace_base(&mut self, group: &GroupKey) -> Result<()> {
        let Some(mut own) = self.own_groups.remove(group) else { return Ok(()) };
        let slice = self.slice_with(group, Some(&own)).await?;
        // A group can have only one base file per instant, so one that this instant wrote earlier
        // is deleted.
        let superseded = slice.base.clone().filter(|base| base.instant == own.instant);
        let replaced = slice.base.as_ref().filter(|_| superseded.is_none());
        let write_token = format!("{}-0-1", self.report.task);
        let name = DataFileName { write_token, ..self.name(&own, None) };
        let mut file = self.start_named_base(group, name, replaced)?;
        let mut rows = self.compact(&slice);
        while let Some(batch) = rows.try_next().await? {
            file.write(if self.guards_base_files { with_stored_keys(&batch)? } else { batch })
                .await?;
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
            self.log_changed_keys(group, &mut own, &slice).await?;
        }
        if let Some(superseded) = superseded {
            self.context.storage.delete(&[superseded.path]).await?;
        }
        self.own_groups.insert(group.clone(), own);
        Ok(())
    }

    /// Logs a delete for each key that has left `slice`, and the row of each that has joined it, with the
    /// commit time that it has there.
    async fn log_changed_keys(
        &mut self,
        group: &GroupKey,
        own: &mut OwnGroup,
        slice: &FileSlice,
    ) -> Result<()> {
        let (mut rows, mut log) = (self.compact(slice), None);
        while let Some(batch) = rows.try_next().await? {
            let is_changed = |kind| [Kind::UPSERT, Kind::UNORDERED_DELETE].contains(&kind);
            self.log(group, own, &mut log, Kind::filter(&batch, is_changed)?).await?;
        }
        self.finish_log(group, own, log).await
    }

    /// What a compaction of `slice` would store. It is marked if the table guards its base files.
    fn compact(&self, slice: &FileSlice) -> Run<'static> {
        let (storage, scratch) = (self.context.storage.clone(), self.scratch.clone());
        let reader = SliceReader::new(storage, self.stamped.clone(), scratch, 0);
        let merge = match self.guards_base_files {
            true => reader.compact_marked(slice.clone()).left_future(),
            false => reader.compact(slice.clone()).right_future(),
        };
        stream::once(merge).map_ok(Merge::into_run).try_flatten().boxed()
    }
}

/// Waits until no compaction from before `instant` is pending. No other is planned while that is open.
///
/// A new base file hides what that compaction writes for its group. The keys that it moves from or to
/// other groups would then be in two base files, or in none.
pub(super) async fn wait_for_earlier_plans(
    control: &dyn Control,
    instant: InstantTime,
) -> Result<()> {
    let (mut idle, mut has_warned) = (Duration::ZERO, false);
    while let Some(PendingCompaction { time, is_running }) =
        control.pending_compaction(instant).await?
    {
        let cause = format!(
            "a deleted key has returned with an older row, which cannot be committed until the \
             compaction {time} is completed"
        );
        if idle > IDLE_PLAN_WAIT_MAX {
            let minutes = IDLE_PLAN_WAIT_MAX.as_secs() / 60;
            fail!(
                Unavailable,
                [
                    format!("{cause}. That has not been running for {minutes} minutes. Run "),
                    Term::ScheduleCompaction,
                    ", and start this job again"
                ]
            );
        }
        if !std::mem::replace(&mut has_warned, true) {
            log_warning!["{cause}. Unless a process runs it, run ", Term::ScheduleCompaction];
        }
        sleep(PLAN_POLL).await;
        // The pauses between failing attempts add up, or such a plan would hold the job up for good.
        idle += if is_running { Duration::ZERO } else { PLAN_POLL };
    }
    Ok(())
}
