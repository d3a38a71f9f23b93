//! Chooses the instant time of a compaction that is planned beside a writer, in a table whose logs
//! are named after their commits.
//!
//! That time must not lie between the start and the end of a write, for two reasons:
//!
//! - Hudi puts a log into the slice in which its commit completed, but looks up a time travel's slice
//!   by the time at which the commit began. So it would read the table as of that commit without it.
//! - A delta commit sometimes writes a new base file, so that a deleted row cannot reappear. Readers
//!   use the base file with the greatest instant time, so the compaction would hide that file.
//!
//! So a write that begins in a *gap*, while no other is open, reserves the time just before its own
//! for a compaction. A busy job's writes overlap, and it leaves a gap once a planner has asked for one.
//!
//! A table that guards its base files is never planned during a write, whatever its version, because the write
//! must know of every earlier plan. There the writer makes the plan itself, in the gap.
//!
//! weir plans at no other time. If another engine plans during a write, and would hide one of its base
//! files, that write is not committed.

use std::time::Duration;

use weir_storage::{Result, fail};

use crate::decisions::{Decision, OpenInstant};
use crate::{
    Action, CommitMetadata, Instant, InstantTime, MetaClient, Properties, RewritePlan, heartbeat,
};

/// The instant time that a new compaction can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanTime {
    /// The next one.
    New,
    /// The one that an open write has reserved.
    Reserved(InstantTime),
    /// None, until the open writes have ended.
    Later,
}

impl MetaClient {
    pub(crate) fn writes_reserve_times(&self) -> bool {
        self.properties.is_merge_on_read() && !self.version().layout().names_logs_after_slices()
    }

    fn writes_replace_base_files(&self) -> bool {
        self.writes_reserve_times()
            && self.properties.get(Properties::MERGE_MODE) != Some("COMMIT_TIME_ORDERING")
    }

    /// The open writes that add to file groups, which an overwrite does not.
    fn open_delta_commits(&self) -> impl Iterator<Item = &OpenInstant> {
        self.log_state().open.iter().filter(|open| {
            self.timeline.get(open.time).is_none_or(|it| it.action != Action::ReplaceCommit)
        })
    }

    /// The instant time that a compaction can take now.
    pub fn plan_time(&self) -> PlanTime {
        if self.guards_base_files() && self.has_open_writes() {
            return PlanTime::Later;
        }
        let Some(first) = self.open_delta_commits().next().filter(|_| self.writes_reserve_times())
        else {
            return PlanTime::New;
        };
        let is_within = |time: InstantTime, write: &Instant| {
            write.action == Action::DeltaCommit
                && write.time < time
                && Some(time) < write.completed()
        };
        let is_free = |time: &InstantTime| {
            self.timeline.get(*time).is_none()
                && !self.timeline.commits().any(|write| is_within(*time, write))
        };
        first.reserved.filter(is_free).map_or(PlanTime::Later, PlanTime::Reserved)
    }

    /// Fails if another engine has a write pending, since that would not leave a gap or learn of a plan.
    pub(crate) async fn check_no_foreign_write(&self) -> Result<()> {
        let log_state = self.log_state();
        let is_foreign = |it: &&Instant| {
            it.action == Action::DeltaCommit
                && !log_state.is_open(it.time)
                && !log_state.aborted.contains(&it.time)
                && !self.is_stopped_by_guard(it)
        };
        // If the log has changed, that write may be weir's, and the plan's decision will be lost anyway.
        if let Some(write) = self.timeline.pending().find(is_foreign)
            && self.log.if_changed().await?.is_none()
        {
            fail!(
                Unavailable,
                "no compaction can be planned while the write {} is unfinished. If its writer is dead, \
                 write to the table once, which rolls it back",
                write.time
            );
        }
        Ok(())
    }

    /// Aborts the open writes if their job seems dead and has prepared none of them. Returns whether it has
    /// tried to, and so refreshed. A job that is only paused then fails, and its next run rolls them back.
    pub async fn abort_abandoned_writes(&mut self) -> Result<bool> {
        let log_state = self.log_state();
        if log_state.open.iter().any(|open| open.is_prepared)
            || self.has_live_owner().await?
            || !heartbeat::stays_silent(self.storage(), log_state).await?
        {
            return Ok(false);
        }
        let instants = log_state.open.iter().map(|open| open.time).collect();
        self.decide(Decision::Abort { instants }).await.map(|_| true)
    }

    /// Whether a compaction would wait for a write that only a restart of the table's job can end.
    pub async fn is_blocked_by_stopped_job(&self) -> Result<bool> {
        let is_blocked =
            self.deferred_plan().is_some() || self.open_delta_commits().any(|it| it.is_prepared);
        Ok(is_blocked && !self.has_live_owner().await?)
    }

    /// Asks the table's job to leave a gap before each write, until a compaction is planned. Returns
    /// false if another decision came after the last refresh.
    pub async fn ask_for_gap(&mut self) -> Result<bool> {
        if self.guards_base_files() {
            self.check_no_foreign_write().await?;
        }
        let at = self.time_before(Duration::ZERO);
        Ok(self.is_gap_asked_for() || self.decide(Decision::AskForGap { at }).await?)
    }

    /// Plans to compact all groups that have logs, if a planner waits for the job to do that and no write is
    /// open. Returns whether it has tried to, and so refreshed.
    pub(crate) async fn plan_in_gap(&mut self) -> Result<bool> {
        let is_wanted = self.guards_base_files()
            && self.is_gap_asked_for()
            && !self.has_open_writes()
            && self.pending_compactions().next().is_none()
            // The planner reports a write of another engine, which must not fail the job.
            && self.check_no_foreign_write().await.is_ok();
        if !is_wanted {
            return Ok(false);
        }
        let mut clustered = Vec::new();
        for plan in self.timeline.pending().filter(|it| it.action == Action::Clustering) {
            clustered.extend(RewritePlan::read(self.storage(), plan).await?.outputs.concat());
        }
        let slices = Vec::from_iter(self.view.slices().filter(|(partition, id, slice)| {
            !slice.logs.is_empty()
                && !clustered.iter().any(|it| it.file_id == **id && it.partition == *partition)
        }));
        if slices.is_empty() {
            return Ok(false);
        }
        let plan = RewritePlan::compaction(&slices);
        self.request(Action::Compaction, plan, None).await.map(|_| true)
    }

    /// Whether a planner waits for a gap.
    pub fn is_gap_asked_for(&self) -> bool {
        self.log_state().gap_asked.is_some()
    }

    /// Whether a planner waits for a gap, and a write that began now would leave none.
    pub fn owes_gap(&self) -> bool {
        self.is_gap_asked_for() && self.has_open_writes()
    }

    /// Whether the table's job has a write that is neither committed nor aborted.
    pub fn has_open_writes(&self) -> bool {
        !self.log_state().open.is_empty()
    }

    /// Fails if a compaction with a later time than the commit's would hide one of its base files.
    pub(crate) async fn check_base_files(
        &self,
        instant: InstantTime,
        metadata: &CommitMetadata,
    ) -> Result<()> {
        if !self.writes_replace_base_files() {
            return Ok(());
        }
        let mut groups = Vec::new();
        for file in metadata.files().filter(|file| file.log_version.is_none()) {
            let id = file.file_id.as_str().into();
            let slice = self.view.slice(&file.partition_path, &id);
            groups.extend(slice.map(|slice| (file, id, slice)));
        }
        let mut planned = Vec::new();
        for plan in self.timeline.pending().filter(|_| !groups.is_empty()) {
            if plan.action == Action::Compaction && plan.time > instant {
                planned.extend(RewritePlan::read(self.storage(), plan).await?.outputs.concat());
            }
        }
        for (file, id, slice) in groups {
            if slice.base.as_ref().is_some_and(|base| base.instant > instant)
                || planned.iter().any(|it| it.file_id == id && it.partition == file.partition_path)
            {
                fail!(
                    Conflict,
                    "a compaction was planned for the file group of {} while instant {} was \
                     rewriting it, so that instant cannot be committed. Run again",
                    file.path,
                    instant
                );
            }
        }
        Ok(())
    }
}
