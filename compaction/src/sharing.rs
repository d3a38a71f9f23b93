//! Runs one plan on several machines. Each assistant writes its share of the files, and the leader
//! reuses them as it would the files of another attempt. The leader writes any that are missing, so
//! a plan never depends on an assistant.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time;
use weir_storage::Result;
use weir_timeline::{Attempt, Instant, InstantTime, PlanOwner, RewritePlan};

use crate::Services;
use crate::rewrite::Job;
use crate::workers::Written;

/// The leader waits for an assistant's next file for this long, plus the time that its own share
/// took.
const ASSISTANT_WAIT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(250);

impl Services {
    fn is_own(&self, job: &Job) -> bool {
        let (number, count) = self.settings.share;
        job.number % count == number
    }

    pub(crate) async fn write_assisted(
        &self,
        plan: &Instant,
        content: &RewritePlan,
        attempt: &Attempt,
    ) -> Result<Written> {
        let (own, others): (Vec<_>, Vec<_>) =
            self.jobs(plan, content)?.into_iter().partition(|job| self.is_own(job));
        let started = time::Instant::now();
        let mut written = self.write(plan, content, attempt, own).await?;
        let wait_max = ASSISTANT_WAIT + started.elapsed();
        'waiting: for job in &others {
            let (path, deadline) =
                (attempt.output(&job.partition, &job.file_id), time::Instant::now() + wait_max);
            while self.meta_client.storage().size(&path).await?.is_none() {
                if time::Instant::now() >= deadline {
                    break 'waiting;
                }
                time::sleep(POLL).await;
            }
        }
        written.add(self.write(plan, content, attempt, others).await?);
        Ok(written)
    }

    /// Writes this process's share of each plan that a weir process is running. It skips the plans
    /// in `assisted`, and adds the new ones to it.
    pub async fn assist(&mut self, assisted: &mut BTreeSet<InstantTime>) -> Result<()> {
        self.refresh().await?;
        assisted.retain(|time| self.meta_client.timeline().is_pending(*time));
        for plan in self.pending_rewrites() {
            let owner = self.meta_client.plan_owner(&plan, self.settings.timeout).await?;
            if !matches!(owner, PlanOwner::Weir(_)) || !assisted.insert(plan.time) {
                continue;
            }
            let (content, attempt) = (self.read_plan(&plan).await?, self.meta_client.join(&plan));
            let mut jobs = self.jobs(&plan, &content)?;
            jobs.retain(|job| self.is_own(job));
            let written = self.write(&plan, &content, &attempt, jobs).await;
            self.refresh().await?;
            if !self.meta_client.timeline().is_pending(plan.time) {
                return self.cleanup_after(&plan, &content, &attempt).await;
            }
            let files = written?.files.len();
            let labels = self.meta_client.storage().labels(None);
            metrics::counter!("weir_assisted_files_total", labels).increment(files as u64);
        }
        Ok(())
    }
}
