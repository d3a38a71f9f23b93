//! Running a compaction or clustering plan, from its lease to its commit.

use std::collections::BTreeMap;
use std::time::Duration;

use metrics::{counter, histogram};
use weir_storage::{Error, Result, Term, error, fail};
use weir_table::{StoredTable, count_leaves};
use weir_timeline::{
    Action, Attempt, CommitMetadata, CommitNote, FileId, FileSlice, FileSystemView, Instant,
    LEASE_RENEWAL, PlanOwner, PlannedSlice, RewritePlan, State, WriteStat,
};

use crate::rewrite::{Job, Rewriter};
use crate::workers::{self, Written};
use crate::{Services, Settings, Size};

const LEASE_POLL: Duration = Duration::from_millis(500);

/// The result of running a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// This process has completed it.
    Done {
        /// The files that it read.
        read: Size,
        /// The files that it wrote.
        written: Size,
    },
    /// Another process has completed it.
    DoneElsewhere,
    /// Another process is running it.
    RunsElsewhere,
}

impl Services {
    /// Runs a pending plan, unless another process is running it. With `waits`, it watches another
    /// weir process's lease until that is renewed or expires, and it does not wait for assistants.
    pub async fn run(&mut self, plan: &Instant, waits: bool) -> Result<Outcome> {
        let mut first_heartbeat = None;
        let plan = loop {
            let pending =
                self.meta_client.timeline().get(plan.time).filter(|it| it.completed().is_none());
            let Some(&plan) = pending else { return Ok(Outcome::DoneElsewhere) };
            match self.meta_client.plan_owner(&plan, self.settings.timeout).await? {
                PlanOwner::Nobody => break plan,
                PlanOwner::Weir(heartbeat)
                    if waits && *first_heartbeat.get_or_insert(heartbeat) == heartbeat => {}
                _ => return Ok(Outcome::RunsElsewhere),
            }
            tokio::time::sleep(LEASE_POLL).await;
            self.refresh().await?;
        };
        let (content, read) = (self.read_plan(&plan).await?, self.input_of(&plan).await?);
        let attempt = self.attempt.insert(self.meta_client.attempt(&plan).await?).clone();
        self.signals.set_backlog(self.meta_client.view().totals().log_bytes);
        let running = self.signals.running(plan.action == Action::Compaction, read.bytes);
        let (mut left_out, started) = (None, tokio::time::Instant::now());
        let outcome = tokio::select! {
            biased;
            outcome = self.write_and_complete(&plan, &content, &attempt, !waits, &mut left_out) => outcome,
            never = keep_lease(&attempt) => never,
        };
        self.signals.set_backlog(self.meta_client.view().totals().log_bytes);
        drop(running);
        self.signals.wake_sync();
        self.report();
        let labels =
            self.meta_client.storage().labels(Some(("action", plan.action.name().to_owned())));
        // Register the counter even on success, so that the first failure shows as an increase.
        let failures = counter!("weir_plan_failures_total", labels.clone());
        match &outcome {
            Ok(Some(_)) if left_out.is_none() => {
                histogram!("weir_plan_seconds", labels).record(started.elapsed())
            }
            Ok(None) => {}
            _ => failures.increment(1),
        }

        // If another attempt has completed the plan, its cleaner may have deleted this attempt's
        // inputs. So an error counts only if the plan is still pending.
        if outcome.is_err()
            && (self.refresh().await.is_err() || self.meta_client.timeline().is_pending(plan.time))
        {
            self.give_up().await;
            return outcome.map(|_| Outcome::DoneElsewhere);
        }
        self.attempt = None;
        self.cleanup_after(&plan, &content, &attempt).await?;
        let written = outcome.unwrap_or_default();
        if let Some(damage) = left_out.filter(|_| written.is_some()) {
            fail!(
                Corrupt,
                "plan {} is completed without a damaged file group: {damage}",
                plan.time
            );
        }
        Ok(written.map_or(Outcome::DoneElsewhere, |written| Outcome::Done { read, written }))
    }

    /// Completes the pending plans whose inputs have all been replaced. They write nothing, and
    /// would hold archival back.
    pub(crate) async fn complete_void_plans(&mut self) -> Result<()> {
        self.refresh().await?;
        for plan in self.pending_rewrites() {
            let content = self.read_plan(&plan).await?;
            if self.jobs(&plan, &content)?.is_empty() {
                self.run(&plan, false).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn cleanup_after(
        &self,
        plan: &Instant,
        content: &RewritePlan,
        attempt: &Attempt,
    ) -> Result<()> {
        let outputs = (0..).zip(&content.outputs).map(|(number, inputs)| {
            attempt.output(&inputs[0].partition, &output_id(plan, number, inputs))
        });
        self.meta_client.cleanup_after(plan.time, outputs.collect()).await
    }

    /// Releases the lease after a failed or cancelled run, so that another process can continue at
    /// once.
    pub async fn give_up(&mut self) {
        if let Some(attempt) = self.attempt.take() {
            // If this fails, the lease expires by itself.
            let _ = attempt.give_up().await;
        }
    }

    fn writable_table(&self) -> Result<StoredTable> {
        let table =
            self.table()?.ok_or_else(|| error!(Corrupt, "the table has a plan, and no schema"))?;
        table.schema.check_writable().map(|()| table)
    }

    /// The jobs that write a plan's files, the largest first.
    pub(crate) fn jobs(&self, plan: &Instant, content: &RewritePlan) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for (number, inputs) in content.outputs.iter().enumerate() {
            jobs.extend(self.job(plan, number, inputs)?);
        }
        jobs.sort_by_key(|job| std::cmp::Reverse(job.input_bytes()));
        Ok(jobs)
    }

    pub(crate) async fn write(
        &self,
        plan: &Instant,
        content: &RewritePlan,
        attempt: &Attempt,
        jobs: Vec<Job>,
    ) -> Result<Written> {
        // A plan whose inputs were replaced may name columns that the table no longer has.
        if jobs.is_empty() {
            return Ok(Written::default());
        }
        let (settings, storage) = (&self.settings, self.meta_client.storage());
        let tasks = match plan.action {
            Action::Compaction => settings.compaction.tasks,
            _ => settings.clustering.tasks,
        };
        let memory_bytes =
            settings.memory_bytes.min(settings.memory_bytes * settings.compaction.tasks / tasks);
        let (table, mut written) = (self.writable_table()?, Written::default());
        let leaves = count_leaves(table.schema.arrow().fields());
        settings.check_room_for(leaves)?;
        for round in workers::rounds(jobs, memory_bytes, leaves) {
            let memory_bytes = round.job_memory_bytes;
            let settings = Settings { memory_bytes, ..Settings::clone(settings) };
            let rewriter =
                Rewriter::new(storage, attempt, &table, content, &settings, &self.signals)?;
            written.add(workers::run(rewriter, round, tasks, settings.runtime).await?);
        }
        Ok(written)
    }

    /// Returns the size of the new files, unless another attempt has completed the plan.
    async fn write_and_complete(
        &mut self,
        plan: &Instant,
        content: &RewritePlan,
        attempt: &Attempt,
        is_assisted: bool,
        left_out: &mut Option<Error>,
    ) -> Result<Option<Size>> {
        let Written { files, damage } = if is_assisted && self.settings.share.1 > 1 {
            self.write_assisted(plan, content, attempt).await?
        } else {
            self.write(plan, content, attempt, self.jobs(plan, content)?).await?
        };
        // A damaged file group fails the plan until the timeout. After that it is left out, so that
        // it does not block the other groups and archival forever.
        let is_compaction = plan.action == Action::Compaction;
        let may_skip = !is_compaction || self.meta_client.plans_may_skip_groups();
        match damage {
            Some(damage)
                if self.meta_client.age(plan.time) < self.settings.timeout || !may_skip =>
            {
                return Err(damage);
            }
            Some(damage) if is_compaction && self.meta_client.has_unmerged_moves() => fail!(
                Corrupt,
                [
                    damage.message(),
                    ". Without that file group, the compaction could show a key twice to the catalog's \
                     readers. If the file is lost, drop the table's entries in the catalog, and compact with ",
                    Term::option("hive_sync.enabled"),
                    " set to false"
                ]
            ),
            damage => *left_out = damage,
        }

        self.refresh().await?;
        while let Some(now) =
            self.meta_client.timeline().get(plan.time).filter(|it| it.completed().is_none())
        {
            if now.state != State::Inflight {
                fail!(Unavailable, "another engine has rolled back this attempt at {}", plan.time);
            }
            let metadata = self.commit_of(plan, content, &files)?;
            if self.meta_client.complete(plan, self.meta_client.commit_file(&metadata)).await? {
                tracing::debug!("completed {} {}", plan.action.name(), plan.time);
                return Ok(Some(Size::of_written(metadata.files())));
            }
        }
        Ok(None)
    }

    /// The job for one new file, or `None` if a write has replaced its inputs.
    fn job(&self, plan: &Instant, number: usize, planned: &[PlannedSlice]) -> Result<Option<Job>> {
        let Some(inputs) = current_inputs(self.meta_client.view(), plan, planned) else {
            return Ok(None);
        };
        let (partition, storage) = (&planned[0].partition, self.meta_client.storage());
        for (planned, input) in planned.iter().zip(&inputs) {
            let known: std::collections::HashSet<_> =
                input.files().map(|file| &file.path).collect();
            if let Some(path) = planned.paths().find(|path| !known.contains(path)) {
                let (action, time, file) = (plan.action.name(), plan.time, storage.absolute(&path));
                fail!(Corrupt, "the plan of {action} {time} is damaged: no commit lists {file}");
            }
            if planned.partition != *partition {
                fail!(Unsupported, "clustering {} merges partitions. Run it with Hudi", plan.time);
            }
        }
        let (file_id, is_compaction) =
            (output_id(plan, number, planned), plan.action == Action::Compaction);
        Ok(Some(Job { number, partition: partition.clone(), file_id, inputs, is_compaction }))
    }

    /// Builds the plan's commit metadata. An output whose inputs were overwritten in the meantime
    /// is left out, and deleted later. A clustering also lists it as replaced, so that no reader
    /// sees it before then.
    fn commit_of(
        &self,
        plan: &Instant,
        content: &RewritePlan,
        files: &BTreeMap<usize, WriteStat>,
    ) -> Result<CommitMetadata> {
        let view = self.meta_client.view();
        let is_current = |number: usize| {
            files.contains_key(&number)
                && current_inputs(view, plan, &content.outputs[number]).is_some()
        };
        let kept =
            files.iter().filter(|(number, _)| is_current(**number)).map(|(_, file)| file.clone());
        let (is_compaction, schema) =
            (plan.action == Action::Compaction, self.writable_table()?.schema);
        let note = CommitNote {
            buckets: view.buckets().filter(|_| is_compaction),
            is_sorted: is_compaction
                && view.buckets().is_none()
                && self.writable_table()?.config.is_keyed(),
            ..CommitNote::default()
        };
        let operation = if is_compaction { "COMPACT" } else { "CLUSTER" };
        let mut metadata = CommitMetadata::new(operation, &schema.avro(), &note, kept.collect());
        metadata.set_field_ids(schema.field_ids());
        for (number, inputs) in content.outputs.iter().enumerate().filter(|_| !is_compaction) {
            if is_current(number) {
                inputs.iter().for_each(|input| metadata.replace(&input.partition, &input.file_id));
            } else {
                metadata.replace(&inputs[0].partition, &output_id(plan, number, inputs));
            }
        }
        Ok(metadata)
    }
}

fn output_id(plan: &Instant, number: usize, inputs: &[PlannedSlice]) -> FileId {
    match plan.action {
        Action::Compaction => inputs[0].file_id.clone(),
        _ => FileId::of_output(plan.time, number),
    }
}

/// Returns the files that the groups had when they were planned, or `None` if a write has replaced
/// them. They come from the commits and not from the plan, so a plan that omits a log loses no row.
fn current_inputs(
    view: &FileSystemView,
    plan: &Instant,
    planned: &[PlannedSlice],
) -> Option<Vec<FileSlice>> {
    let current = |planned: &PlannedSlice| {
        let slice = view.slice(&planned.partition, &planned.file_id)?;
        let (logs, later): (Vec<_>, Vec<_>) =
            slice.logs.iter().cloned().partition(|log| log.slice_time() < plan.time);
        let is_rewritten = slice.base.as_ref().is_some_and(|base| base.slice_time() > plan.time);
        // Later logs still apply on top of a compacted file, but would be lost when clustering
        // replaces the group.
        let is_current = !is_rewritten && (later.is_empty() || plan.action == Action::Compaction);
        is_current.then(|| FileSlice {
            base: slice.base.clone(),
            logs,
            base_as_of: slice.base_as_of,
        })
    };
    planned.iter().map(current).collect()
}

async fn keep_lease<T>(attempt: &Attempt) -> T {
    loop {
        tokio::time::sleep(LEASE_RENEWAL).await;
        if let Err(error) = attempt.renew().await {
            tracing::debug!(
                "cannot renew the lease, so another process may repeat this work: {error}"
            );
        }
    }
}
