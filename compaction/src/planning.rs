//! Plans compactions, at times that suit the job beside them.

use std::time::Duration;

use tokio::time;
use weir_storage::{Result, Term, fail};
use weir_timeline::{Action, Instant, PlanOwner, PlanTime, RewritePlan};

use crate::strategy::compaction;
use crate::{Services, Size, When};

/// How often, and for how long, a planner checks whether the job beside it has committed.
const JOB_POLL: Duration = Duration::from_millis(250);
const JOB_WAIT_MAX: Duration = Duration::from_secs(15 * 60);

/// A wait for the job's next commit.
struct Wait {
    /// How many writes the table had when the wait began.
    writes: u64,
    since: time::Instant,
}

impl Services {
    /// Whether a compaction is one plan for all groups, so that their base files change at once.
    fn compacts_at_once(&self) -> bool {
        self.meta_client.guards_base_files() || self.meta_client.sync_settings().has_iceberg()
    }

    fn is_compaction_due(&self, when: When) -> bool {
        when == When::Now
            || !self.waits_for_pending_plan(when)
                && compaction::due_in(&self.meta_client, &self.settings.compaction)
                    .is_some_and(|it| it.is_zero())
    }

    /// Whether no plan can be made until the pending one is completed. A plan beside it would leave its groups
    /// out, which would give Iceberg no snapshot, and could show a moved key twice to a catalog's readers.
    pub fn waits_for_pending_plan(&self, when: When) -> bool {
        let must_wait = match when {
            When::Now => self.meta_client.guards_base_files(),
            When::Due => self.compacts_at_once(),
        };
        must_wait && !self.pending(Action::Compaction).is_empty()
    }

    /// What [`Self::plan_compaction`] would plan.
    pub async fn compaction_dry_run(&mut self, when: When) -> Result<Size> {
        let io_bytes = compaction::io_bytes_max(&self.meta_client, &self.settings.compaction)
            * u64::from(self.is_compaction_due(when));
        let busy = self.busy().await?;
        let slices = compaction::slices(self.meta_client.view(), &busy, io_bytes, None);
        Ok(slices.iter().flat_map(|(_, _, slice)| slice.files()).collect())
    }

    /// Plans to compact the groups that have logs and are not in a pending plan. A large table gets
    /// several plans, unless its base files must change all at once.
    ///
    /// Beside a busy job, a plan may have to wait for the open writes. It is then left to a later call.
    pub async fn plan_compaction(&mut self, when: When) -> Result<Vec<Instant>> {
        self.make_compaction_plans(when, false).await
    }

    /// Like [`Self::plan_compaction`], but waits until the job has committed those writes. If the job
    /// seems dead and has not prepared them, it aborts them. It also waits for another process to finish a
    /// plan that must come first.
    pub async fn plan_compaction_and_wait(&mut self, when: When) -> Result<Vec<Instant>> {
        if when == When::Now && self.waits_for_pending_plan(when) {
            self.wait_for_running_plans().await?;
        }
        let plans = self.make_compaction_plans(when, true).await?;
        let mut wait = None;
        while self.meta_client.deferred_plan().is_some() {
            self.wait_for_job(&mut wait).await?;
        }
        Ok(plans)
    }

    /// Whether a compaction waits until the table's job has committed its open writes.
    pub fn waits_for_job(&self) -> bool {
        self.meta_client.is_gap_asked_for() || self.meta_client.deferred_plan().is_some()
    }

    async fn make_compaction_plans(&mut self, when: When, waits: bool) -> Result<Vec<Instant>> {
        let (mut plans, mut spent, mut wait) = (Vec::new(), 0, None);
        while self.meta_client.deferred_plan().is_none()
            && (!plans.is_empty() || self.is_compaction_due(when))
            && !self.waits_for_pending_plan(When::Now)
        {
            let busy = self.busy().await?;
            let io_bytes = compaction::io_bytes_max(&self.meta_client, &self.settings.compaction)
                .saturating_sub(spent);
            let has_work =
                |before| !compaction::slices(self.meta_client.view(), &busy, 1, before).is_empty();
            if io_bytes == 0 || !has_work(None) {
                break;
            }
            let suits = |time| {
                has_work(Some(time))
                    && !(self.compacts_at_once()
                        && compaction::leaves_a_group_out(self.meta_client.view(), time))
            };
            let reserved = match self.meta_client.plan_time() {
                PlanTime::New => None,
                PlanTime::Reserved(time) if suits(time) => Some(time),
                _ if waits && self.meta_client.abort_abandoned_writes().await? => continue,
                _ if !self.meta_client.ask_for_gap().await? => continue,
                _ if waits => {
                    self.wait_for_job(&mut wait).await?;
                    continue;
                }
                _ => break,
            };
            let slices = compaction::slices(self.meta_client.view(), &busy, io_bytes, reserved);
            let (planned, left) = slices.split_at(match self.compacts_at_once() {
                true => slices.len(),
                false => compaction::plan_length(&slices),
            });
            if planned.is_empty() {
                break;
            }
            let (is_all, planned_bytes): (_, u64) =
                (left.is_empty(), planned.iter().map(|it| compaction::io_of(&it.2)).sum());
            let planned: Vec<_> = planned.iter().map(|(part, id, it)| (*part, *id, it)).collect();
            let content = RewritePlan::compaction(&planned);
            if let Some(plan) = self.request(Action::Compaction, content, reserved).await? {
                plans.push(plan);
                spent += planned_bytes;
                if is_all {
                    break;
                }
            }
        }
        Ok(plans)
    }

    /// Waits until no other process runs one of the compactions that are pending now.
    async fn wait_for_running_plans(&mut self) -> Result<()> {
        for time in self.pending(Action::Compaction).into_iter().map(|plan| plan.time) {
            while let Some(plan) =
                self.pending(Action::Compaction).iter().find(|it| it.time == time)
            {
                let owner = self.meta_client.plan_owner(plan, self.settings.timeout).await?;
                if matches!(owner, PlanOwner::Nobody) {
                    tracing::warn!("no further compaction is planned until plan {time} is run");
                    return Ok(());
                }
                time::sleep(JOB_POLL).await;
                self.refresh().await?;
            }
        }
        Ok(())
    }

    /// Gives the job beside this process a moment to commit its open writes, and then refreshes.
    async fn wait_for_job(&mut self, wait: &mut Option<Wait>) -> Result<()> {
        if !self.meta_client.has_live_owner().await? {
            // The job may have committed its writes and ended since the last refresh.
            self.refresh().await?;
            if self.meta_client.is_blocked_by_stopped_job().await? {
                fail!(
                    Unavailable,
                    [
                        "the compaction waits for an earlier write, whose job has stopped. Start that \
                         job again, which commits the write or rolls it back. If it is gone for good, \
                         write to the table once and ",
                        Term::TakeOver
                    ]
                );
            }
            return Ok(());
        }
        if wait.is_none() {
            tracing::info!("the compaction waits until the table's job has committed its writes");
        }
        let writes = self.meta_client.view().totals().writes;
        wait.take_if(|wait| wait.writes != writes);
        if wait.get_or_insert(Wait { writes, since: time::Instant::now() }).since.elapsed()
            > JOB_WAIT_MAX
        {
            fail!(
                Unavailable,
                "the compaction has waited {} minutes for the table's job to commit a write. Run \
                 again once it has",
                JOB_WAIT_MAX.as_secs() / 60
            );
        }
        time::sleep(JOB_POLL).await;
        self.refresh().await
    }
}
