//! Compaction on demand, a round at a time, as Hudi's offline compactor does it.

use weir_compaction::{Size, When};
use weir_storage::{Error, Result, log_warning};
use weir_timeline::{Action, Instant, InstantTime};

use super::reports::{CompactDryRun, CompactReport, Event};
use super::services::Maintenance;

/// Which plans a round of compaction makes and runs. By default it makes none, and runs all that
/// are pending, oldest first.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CompactRequest {
    schedules: bool,
    waits_for_trigger: bool,
    is_newest_first: bool,
    plans_max: Option<usize>,
    instants: Vec<InstantTime>,
}

impl CompactRequest {
    /// Whether to first plan the compaction of all file groups that have logs.
    pub fn schedule(self, schedules: bool) -> Self {
        Self { schedules, ..self }
    }

    /// Whether that planning waits until `compaction.trigger.strategy` says that it is due.
    pub fn only_if_due(self, waits_for_trigger: bool) -> Self {
        Self { waits_for_trigger, ..self }
    }

    /// Whether the newest plan runs first.
    pub fn newest_first(self, is_newest_first: bool) -> Self {
        Self { is_newest_first, ..self }
    }

    /// Runs at most this many plans, or all for `None`.
    pub fn max_plans(self, plans_max: Option<usize>) -> Self {
        Self { plans_max, ..self }
    }

    /// Runs only those of these plans that are pending. An empty list stands for all.
    pub fn instants(self, instants: impl IntoIterator<Item = InstantTime>) -> Self {
        Self { instants: instants.into_iter().collect(), ..self }
    }

    fn when(&self) -> When {
        if self.waits_for_trigger { When::Due } else { When::Now }
    }

    fn choose(&self, mut plans: Vec<Instant>) -> Vec<Instant> {
        plans.retain(|plan| self.instants.is_empty() || self.instants.contains(&plan.time));
        if self.is_newest_first {
            plans.reverse();
        }
        plans.truncate(self.plans_max.unwrap_or(usize::MAX));
        plans
    }
}

/// Keeps the first error of a round, and logs the others.
#[derive(Default)]
struct FirstError(Option<Error>);

impl FirstError {
    fn note<T>(&mut self, step: Result<T>) -> Option<T> {
        match (step, &self.0) {
            (Ok(value), _) => return Some(value),
            (Err(error), Some(_)) => log_warning![error.message()],
            (Err(error), None) => self.0 = Some(error),
        }
        None
    }
}

impl Maintenance {
    /// Merges the logs of a MOR table into base files. Then it cleans and archives, unless
    /// `clean.async.enabled` is false.
    ///
    /// Beside a busy job, planning may wait until that job has committed the writes that it has begun, and
    /// fails after 15 minutes without a commit. So if this program is that job, commit its handles first.
    ///
    /// If a step fails, the others still run. The first error is returned, and later ones are
    /// logged.
    pub async fn compact(&mut self, request: &CompactRequest) -> Result<CompactReport> {
        self.refresh().await?;
        let (mut errors, mut tried, mut plans) = (FirstError::default(), Vec::new(), Vec::new());
        // A file group can be in only one plan at a time, so logs that came after an older plan need a
        // second turn. So does a plan that waits for the table's job, since the others run first.
        let has_older = request.schedules && !self.pending_compactions().is_empty();
        let mut when = request.when();
        if self.is_planning_blocked(request) {
            tracing::warn!(
                "no compaction is planned, since this table's pending plan must be run first"
            );
        }
        for waits in [false, true] {
            if request.schedules {
                let planned = match waits {
                    false => self.services.plan_compaction(when).await,
                    true => self.services.plan_compaction_and_wait(when).await,
                };
                for plan in errors.note(planned).into_iter().flatten() {
                    self.notify(Event::CompactionPlanned(plan.time));
                }
            }
            let is_put_off = request.schedules && self.services.waits_for_job();
            for plan in request.choose(self.pending_compactions()) {
                if !tried.contains(&plan.time) {
                    tried.push(plan.time);
                    plans.extend(errors.note(self.run_plan(&plan).await));
                }
            }
            let may_run_more = request.plans_max.is_none();
            if is_put_off && (may_run_more || tried.is_empty()) {
                // It was due, and the plans that have just been run must not change that.
                when = When::Now;
            } else if !(has_older && may_run_more) {
                break;
            }
        }
        if tried.is_empty() && errors.0.is_none() && self.pending_compactions().is_empty() {
            self.notify(Event::NothingToCompact { has_logs: self.has_logs() });
        }
        errors.note(self.services.lift_upsert_guard().await);
        let clean = if self.cleans { errors.note(self.clean_and_archive().await) } else { None };
        errors.note(self.sync_changes().await);
        errors.0.map_or(Ok(CompactReport { plans, clean }), Err)
    }

    /// What [`Self::compact`] would do.
    pub async fn compact_dry_run(&mut self, request: &CompactRequest) -> Result<CompactDryRun> {
        Ok(CompactDryRun {
            pending: self.describe_plans(request.choose(self.pending_compactions())).await?,
            to_plan: match request.schedules && !self.is_planning_blocked(request) {
                true => self.services.compaction_dry_run(request.when()).await?,
                false => Size::default(),
            },
            has_logs: self.has_logs(),
            clean: if self.cleans { Some(self.clean_dry_run().await?) } else { None },
        })
    }

    /// A request with a limit on its plans gets no second turn, in which it could plan after the pending one.
    fn is_planning_blocked(&self, request: &CompactRequest) -> bool {
        request.schedules
            && !request.waits_for_trigger
            && request.plans_max.is_some()
            && self.services.waits_for_pending_plan(When::Now)
    }

    fn pending_compactions(&self) -> Vec<Instant> {
        self.services.pending(Action::Compaction)
    }

    pub(super) fn has_logs(&self) -> bool {
        self.services.meta_client().view().totals().log_bytes > 0
    }
}
