//! The coordinator's answers to the questions that tasks and assigners have about the table.

use std::collections::VecDeque;
use std::time::Duration;

use weir_storage::Result;
use weir_timeline::{FileSlice, FileSystemView, InstantTime, PlanOwner};

use super::Coordination;
use crate::control::{CommitProgress, FileGroupListing, Lookup, PendingCompaction, TableStamp};
use crate::router::GroupKey;

/// How many past states of the table are remembered. This exceeds the number of checkpoints that
/// can wait for their commit.
const STAMPS_KEPT: usize = 256;
/// A file with fewer rows is not used to estimate a row's size, because its footer would distort
/// that.
const SAMPLED_ROWS_MIN: u64 = 1000;
const FILES_SAMPLED: usize = 1000;

/// The commits of this run. They have their own lock, because a commit holds the main one for long.
#[derive(Debug, Default)]
pub(super) struct CommitHistory {
    pub(super) committed: u64,
    /// The table's state after each number of checkpoints, for the checkpoints that changed it.
    stamps: VecDeque<(u64, TableStamp)>,
    row_bytes: Option<f64>,
    /// Up to this number of checkpoints, an index and the table may have seen different rows.
    unaligned_through: u64,
}

impl CommitHistory {
    /// Records the table's state after this many `checkpoints`, whose last commit is `instant`.
    pub(super) fn note(
        &mut self,
        checkpoints: u64,
        instant: Option<InstantTime>,
        view: &FileSystemView,
    ) {
        let completed = instant.and_then(|instant| view.commits().get(&instant).copied());
        let stamp = instant.zip(completed).map(|(instant, completed)| TableStamp {
            instant,
            completed,
            writes: view.totals().writes,
        });
        self.stamps.push_back((checkpoints, stamp.unwrap_or_default()));
        if self.stamps.len() > STAMPS_KEPT {
            self.stamps.pop_front();
        }
        let bases =
            view.slices().take(FILES_SAMPLED).filter_map(|(_, _, slice)| slice.base.as_ref());
        let sampled = bases.filter(|base| base.rows >= SAMPLED_ROWS_MIN);
        let (bytes, rows) = sampled.fold((0, 0), |(bytes, rows), base| {
            let of_deletes = base.kept_deletes.map_or(0, |deletes| deletes.bytes);
            (bytes + base.size.saturating_sub(of_deletes), rows + base.rows)
        });
        self.row_bytes = (rows > 0).then(|| bytes as f64 / rows as f64);
    }
}

impl Coordination {
    pub(crate) async fn look_up(&self, group: &GroupKey, instant: InstantTime) -> Lookup {
        let state = self.state.lock().await;
        let view = state.committer.view();
        let found = group.find(view);
        Lookup {
            last_log: state
                .committer
                .meta_client()
                .last_log(found.map(|(id, _)| (&*group.partition, id)), instant),
            has_partition: view.has_partition(&group.partition),
            file_id: found.map(|(id, _)| id.clone()),
            base: found.and_then(|(_, slice)| slice.base.clone()),
            has_deletes: found.is_some_and(|(_, slice)| {
                slice.kept_deletes().keys > 0 || slice.logs_with_deletes().next().is_some()
            }),
        }
    }

    pub(crate) async fn slice(&self, group: &GroupKey) -> (FileSlice, InstantTime) {
        let state = self.state.lock().await;
        let found = group.find(state.committer.view());
        (found.map(|(_, slice)| slice.clone()).unwrap_or_default(), state.committed_through)
    }

    pub(crate) async fn refresh(&self) -> Result<()> {
        let state = &mut *self.state.lock().await;
        state.committer.refresh().await?;
        self.check_table(state)
    }

    pub(crate) async fn pending_compaction(
        &self,
        instant: InstantTime,
    ) -> Result<Option<PendingCompaction>> {
        self.refresh().await?;
        let state = self.state.lock().await;
        let client = state.committer.meta_client();
        let earlier = client.pending_compactions().find(|time| *time < instant);
        self.signals.set_awaited(earlier.is_some());
        let Some(time) = earlier else { return Ok(None) };
        let owner = match client.timeline().get(time) {
            // Another engine's attempt counts only while it has a heartbeat.
            Some(plan) => client.plan_owner(plan, Duration::ZERO).await?,
            None => PlanOwner::Nobody,
        };
        Ok(Some(PendingCompaction { time, is_running: !matches!(owner, PlanOwner::Nobody) }))
    }

    pub(crate) async fn groups(&self) -> FileGroupListing {
        let state = self.state.lock().await;
        let CommitProgress { stamp, row_bytes, .. } = self.commit_progress(0);
        let slices = state.committer.view().slices();
        let groups = slices
            .map(|(partition, id, slice)| (partition.into(), id.clone(), slice.clone()))
            .collect();
        FileGroupListing {
            stamp: stamp.unwrap_or_default(),
            now: state.committer.now(),
            row_bytes,
            groups,
        }
    }

    /// Comparing the counts of writes also finds a commit that another engine's clock has dated
    /// earlier.
    pub(crate) async fn descends_from(&self, stamp: TableStamp) -> Result<bool> {
        let committer = &self.state.lock().await.committer;
        let view = committer.view();
        let adds_up = view
            .writes_after(stamp.completed)
            .is_none_or(|later| stamp.writes + later == view.totals().writes);
        Ok(adds_up && committer.is_committed(stamp.instant).await?)
    }

    /// How many commits this run has made, and the bytes of the table's logs.
    pub(crate) async fn backlog(&self) -> (u64, u64) {
        let log_bytes = self.state.lock().await.committer.view().totals().log_bytes;
        (self.stats.lock().commits, log_bytes)
    }

    /// Records that the subtasks ended the last of this many checkpoints at different points of the
    /// input.
    pub(crate) fn note_unaligned(&self, checkpoints: u64) {
        self.progress.lock().unaligned_through = checkpoints;
    }

    pub(crate) fn commit_progress(&self, checkpoints: u64) -> CommitProgress {
        let progress = self.progress.lock();
        let stamp = progress
            .stamps
            .iter()
            .rfind(|(after, _)| *after <= checkpoints)
            .filter(|_| checkpoints == 0 || checkpoints > progress.unaligned_through)
            .map(|(_, stamp)| *stamp);
        CommitProgress { committed: progress.committed, stamp, row_bytes: progress.row_bytes }
    }
}
