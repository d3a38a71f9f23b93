//! Plans compactions beside a writer, in a table whose logs are named after their slices.
//!
//! A log that is named after the old slice is lost unless the plan lists it. So a plan cannot be made
//! while a write is open, and a busy job always has one open. Such a plan takes two decisions:
//!
//! 1. It gets its instant time and its file groups. Writes that open later name their logs after it.
//! 2. Once the earlier writes have ended, it is put on the timeline with all their logs. Any process may
//!    do that, and the writer does before it commits a later write.
//!
//! Such a plan leaves out the groups that get their first logs from those earlier writes, which a table that
//! guards its base files cannot allow. Such a table is [planned in a gap](crate::plan_time) instead.

use std::collections::btree_map::Entry;

use weir_storage::{Result, error, fail, new_uuid};

use crate::decisions::{Decision, DeferredPlan};
use crate::{
    Action, CommitMetadata, FileId, Instant, InstantTime, LogPlace, MetaClient, RewritePlan, State,
    Timeline, attempt,
};

impl DeferredPlan {
    fn path(self) -> String {
        format!("{}/{}.plan", attempt::folder(self.time), self.file)
    }
}

impl MetaClient {
    fn names_logs_after_slices(&self) -> bool {
        self.version().layout().names_logs_after_slices()
    }

    /// Whether a compaction may be completed without one of its groups. If later logs were named after
    /// it, readers would take them for all that the group has.
    pub fn plans_may_skip_groups(&self) -> bool {
        !self.names_logs_after_slices()
    }

    /// The instant time of the compaction that waits for earlier writes to end, if there is one.
    pub fn deferred_plan(&self) -> Option<InstantTime> {
        self.log_state().deferred.map(|plan| plan.time)
    }

    /// The instant times of the pending compactions, the deferred one included.
    pub fn pending_compactions(&self) -> impl Iterator<Item = InstantTime> {
        let plans = self.timeline.pending().filter(|it| it.action == Action::Compaction);
        plans.map(|plan| plan.time).chain(self.deferred_plan())
    }

    /// Whether the job that owns the table has a recent heartbeat.
    pub async fn has_live_owner(&self) -> Result<bool> {
        let clock = &*self.context.clock;
        Ok(crate::heartbeat::live_owner(self.storage(), clock, self.log_state()).await?.is_some())
    }

    pub(crate) fn must_defer_plans(&self) -> bool {
        self.names_logs_after_slices() && self.has_open_writes()
    }

    /// Returns false if another decision came after the last refresh.
    pub(crate) async fn defer(&mut self, time: InstantTime, draft: Vec<u8>) -> Result<bool> {
        let plan = DeferredPlan { time, file: new_uuid(&*self.context.ids) };
        self.storage().create(&plan.path(), draft).await?;
        self.decide(Decision::Defer { plan: Some(plan) }).await
    }

    /// Returns `None` if the plan has been published and completed since the log was read.
    async fn draft(&self, plan: DeferredPlan) -> Result<Option<RewritePlan>> {
        match self.storage().get(&plan.path()).await? {
            Some(content) => {
                RewritePlan::parse(&content).map(Some).ok_or_else(|| self.lost_draft(plan))
            }
            None if self.log.if_changed().await?.is_some() => Ok(None),
            None => Err(self.lost_draft(plan)),
        }
    }

    fn lost_draft(&self, plan: DeferredPlan) -> weir_storage::Error {
        let file = self.storage().absolute(&plan.path());
        error!(Corrupt, "{file} is missing or damaged. Restore it from a backup")
    }

    /// Puts the deferred compaction on the timeline, if no earlier write is open. Returns it if this call
    /// has done that.
    pub async fn publish_deferred_plan(&mut self) -> Result<Option<Instant>> {
        while let Some(plan) = self.log_state().deferred
            && !self.log_state().open.iter().any(|open| open.time < plan.time)
        {
            let Some(draft) = self.draft(plan).await? else {
                self.catch_up().await?;
                continue;
            };
            let groups = draft.outputs.iter().flatten();
            let slices = groups.filter_map(|it| {
                Some((&*it.partition, &it.file_id, self.view.slice(&it.partition, &it.file_id)?))
            });
            let slices: Vec<_> = slices.collect();
            // Only another engine can have committed since, and it has not known of the plan.
            if slices.is_empty() || self.timeline.commits().any(|commit| commit.time > plan.time) {
                self.decide(Decision::Defer { plan: None }).await?;
                continue;
            }
            let (action, state, version) = (Action::Compaction, State::Requested, self.version());
            let instant = Instant { time: plan.time, action, state, version };
            if self.publish(&instant, RewritePlan::compaction(&slices)).await? {
                return Ok(Some(instant));
            }
        }
        Ok(None)
    }

    /// Reads the groups of the compactions that are new since the last call.
    pub(crate) async fn read_planned_groups(&mut self) -> Result<()> {
        if !self.names_logs_after_slices() {
            return Ok(());
        }
        while !self.try_read_planned_groups().await? {
            self.catch_up().await?;
        }
        let (deferred, timeline) = (self.deferred_plan(), &self.timeline);
        self.planned_groups.retain(|time, _| timeline.is_pending(*time) || deferred == Some(*time));
        Ok(())
    }

    /// Returns false if one of them has been completed since the last refresh, and its plan is gone.
    async fn try_read_planned_groups(&mut self) -> Result<bool> {
        let groups = |plan: RewritePlan| {
            plan.outputs.into_iter().flatten().map(|it| (it.partition, it.file_id)).collect()
        };
        let (storage, version) = (&self.context.storage, self.version());
        for plan in self.timeline.pending().filter(|it| it.action == Action::Compaction) {
            if let Entry::Vacant(entry) = self.planned_groups.entry(plan.time) {
                let read = RewritePlan::read(storage, plan).await;
                if read.is_err() && !Timeline::load(storage, version).await?.is_pending(plan.time) {
                    return Ok(false);
                }
                entry.insert(groups(read?));
            }
        }
        if let Some(plan) =
            self.log_state().deferred.filter(|it| !self.planned_groups.contains_key(&it.time))
        {
            let Some(draft) = self.draft(plan).await? else { return Ok(false) };
            self.planned_groups.insert(plan.time, groups(draft));
        }
        Ok(true)
    }

    /// The place after which the open `write` adds its logs to a group, as far as commits and plans tell.
    /// It is `None` if logs are named after their commits.
    pub fn last_log(&self, group: Option<(&str, &FileId)>, write: InstantTime) -> Option<LogPlace> {
        if !self.names_logs_after_slices() {
            return None;
        }
        let start = LogPlace::start_of(InstantTime::default());
        let Some((partition, id)) = group else { return Some(start) };
        let files = self.view.slice(partition, id).into_iter().flat_map(|slice| slice.files());
        let group = (partition.to_owned(), id.clone());
        let plans = self.planned_groups.range(..write).filter(|(_, it)| it.contains(&group));
        let plans = plans.map(|(time, _)| LogPlace::start_of(*time));
        Some(files.filter_map(|file| LogPlace::of(&file.path)).chain(plans).fold(start, Ord::max))
    }

    /// Fails unless each log of a commit is named after its group's last slice. That slice can only have
    /// changed if another engine has written or planned since the write began.
    pub(crate) async fn check_log_names(
        &mut self,
        instant: InstantTime,
        commit: &CommitMetadata,
    ) -> Result<()> {
        if !self.names_logs_after_slices() {
            return Ok(());
        }
        self.read_planned_groups().await?;
        let own = instant.to_string();
        for file in commit.files().filter(|file| file.log_version.is_some()) {
            let (partition, id) = (&*file.partition_path, FileId::from(&*file.file_id));
            let group = (partition.to_owned(), id.clone());
            let mut later =
                self.planned_groups.range(instant..).filter(|it| self.timeline.is_pending(*it.0));
            let last = self.last_log(Some((partition, &id)), instant).map(|it| it.slice);
            let named = LogPlace::of(&file.path).map(|it| it.slice);
            if named != last && named.as_ref() != Some(&own)
                || later.any(|it| it.1.contains(&group))
            {
                fail!(
                    Conflict,
                    "another engine has changed the file group of {} since instant {instant} began, \
                     which cannot be committed. Let one engine write at a time, and run again",
                    file.path
                );
            }
        }
        Ok(())
    }
}
