//! Decides, for each sealed buffer, which rows go to files now and which wait on local disk.
//!
//! Writing every group at every flush would make a storm of tiny files, and rewrite a COW group
//! many times in one instant.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::UInt32Type;
use futures::{FutureExt, StreamExt, stream};
use metrics::histogram;
use tokio::sync::mpsc;
use tokio::time::Instant;
use weir_storage::{Error, Result};
use weir_table::{
    GROUP, Grouped, Groups, KEY, Kind, Merge, Origin, Reduce, Run, Scratch, Spills,
    conform_columns, with_column,
};

use super::Context;
use super::buffer::SealedBuffer;
use super::files::Files;
use super::fill::{Fill, FillRequest};
use crate::config::WriteConfig;
use crate::memory::MemoryShares;
use crate::router::GroupKey;

/// A MOR group with this many buffered bytes gets a log file at once, instead of being spilled.
const LOG_WORTH_BYTES: usize = 8 << 20;

/// Spills are written to the table once their groups average this many times the size that is worth
/// a file.
const SPILLED_WORTHS: usize = 4;

/// Larger gathers gain nothing, and a column of one must stay below 2 GiB.
const GATHER_BYTES_MAX: usize = 64 << 20;

pub(super) struct Flusher {
    context: Context,
    reduce: Reduce,
    batch_bytes: usize,
    /// The groups of this checkpoint, by number.
    groups: Vec<GroupKey>,
    /// The numbers of the groups that have partial rows.
    groups_with_partial_rows: HashSet<u32>,
    shares: MemoryShares,
    scratch: Scratch,
    spills: Spills,
    spilled_groups: HashSet<u32>,
    spilled_bytes: usize,
    files: Files,
}

impl Flusher {
    pub(super) fn new(context: &Context, task: usize, shares: &MemoryShares) -> Result<Self> {
        let config = &context.config;
        let reduce = if config.table.is_keyed() { Reduce::ToChanges } else { Reduce::Nothing };
        // A rewrite reads a base file while it merges the spills.
        let scratch = Scratch::new(config.settings.disk(), shares.merge_bytes)
            .share(1 + usize::from(config.table.rewrites()));
        Ok(Self {
            context: context.clone(),
            reduce,
            batch_bytes: scratch.batch_bytes().min(config.least_file_bytes()),
            groups: Vec::new(),
            groups_with_partial_rows: HashSet::new(),
            shares: *shares,
            scratch: scratch.clone(),
            spills: Spills::new(&scratch, &config.layout, reduce),
            spilled_groups: HashSet::new(),
            spilled_bytes: 0,
            files: Files::new(context, task, shares, scratch)?,
        })
    }

    /// Runs until the sink stops, and leaves no upload under way.
    pub(super) async fn run(mut self, mut queue: mpsc::UnboundedReceiver<SealedBuffer>) {
        let failure = self.context.failure.clone();
        // This is declared outside `work`, so that a failure is recorded before a waiting
        // checkpoint is woken.
        let mut reply = None;
        let flush_seconds = histogram!("weir_flush_seconds", self.context.storage.labels(None));
        let work = failure.or(async {
            while let Some(mut sealed) = queue.recv().await {
                reply = sealed.reply.take();
                let (wider, started) = (sealed.wider.take(), Instant::now());
                let (fill, has_rows) = (sealed.fill.take(), !sealed.batches.is_empty());
                // If the request has failed, for example by timing out behind a long flush, the
                // first file repeats it.
                if let Some(request) = sealed.grant.take()
                    && let Ok(Ok(grant)) = request.await
                {
                    self.files.set_instant(grant);
                }
                self.flush(sealed, reply.is_some()).await?;
                if let Some(fill) = fill {
                    self.fill(fill).await?;
                }
                if let Some(config) = wider {
                    self.evolve_schema(config).await?;
                }
                if reply.is_some() {
                    let report = self.files.end_checkpoint().await?;
                    self.groups.clear();
                    self.groups_with_partial_rows.clear();
                    reply.take().map(|reply| reply.send(report).is_ok());
                }
                if has_rows {
                    flush_seconds.record(started.elapsed());
                }
            }
            Ok(())
        });
        match AssertUnwindSafe(work).catch_unwind().await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => drop(failure.set(error)),
            Err(_) => drop(failure.set(Error::internal("a write task panicked"))),
        }
        drop(queue);
        self.files.abandon().await;
    }

    /// Switches to an evolved schema, and converts the spilled rows to it.
    async fn evolve_schema(&mut self, config: Arc<WriteConfig>) -> Result<()> {
        let mut spills = Spills::new(&self.scratch, &config.layout, self.reduce);
        if !self.spills.is_empty() {
            let widened = |batch: Result<RecordBatch>| {
                let (schema, batch) = (config.layout.schema(), batch?);
                let columns = conform_columns(&batch, schema.fields(), Origin::Stored)?;
                RecordBatch::try_new(schema.clone(), columns).map_err(Error::internal)
            };
            spills.push(self.spills.drain(None).await?.map(widened).boxed()).await?;
        }
        self.files.evolve_schema(config.clone(), &self.shares).await?;
        (self.spills, self.context.config) = (spills, config);
        Ok(())
    }

    /// Fills partial rows from their keys' latest rows, which are in their groups' files or in the
    /// spills. The spills are read once for all requests.
    async fn fill(&mut self, Fill { requests, reply }: Fill) -> Result<()> {
        let layout = &self.context.config.layout;
        let spilled: HashMap<_, _> =
            self.spilled_groups.iter().map(|it| (&self.groups[*it as usize], *it)).collect();
        let mut requests: Vec<_> =
            requests.into_iter().map(|it| (spilled.get(&it.1.group).copied(), it)).collect();
        requests.sort_by_key(|(spilled, _)| *spilled);
        let spills = match requests.last() {
            Some((Some(_), _)) => self.spills.read().await?,
            _ => stream::empty().boxed(),
        };
        let mut spills = Groups::new(spills);
        let mut filled = Spills::new(&self.scratch.share(4), layout, Reduce::Nothing);
        for (spilled, (number, FillRequest { group, keys, rows })) in requests {
            let keys: HashSet<_> = keys.iter().flatten().collect();
            let mut runs: Vec<Run<'_>> = vec![rows];
            if let Some(spilled) = spilled {
                spills.skip_to(spilled).await?;
                let of_keys = spills.rows(spilled).map(|batch| {
                    let batch = batch?;
                    let all = batch.column(KEY).as_binary::<i32>();
                    let is_wanted = BooleanArray::from_unary(all, |key| keys.contains(key));
                    filter_record_batch(&batch, &is_wanted).map_err(Error::internal)
                });
                runs.insert(0, of_keys.boxed());
            }
            let runs = runs.into_iter().map(|run| in_group(run, number)).collect();
            let changes = Merge::new(layout, Reduce::Nothing, self.batch_bytes, runs).into_run();
            self.files.fill_into(&mut filled, &group, number, changes).await?;
        }
        // Nobody waits for the reply if the sink has stopped.
        let _ = reply.send(filled.drain(None).await?);
        Ok(())
    }

    async fn flush(&mut self, sealed: SealedBuffer, ends_checkpoint: bool) -> Result<()> {
        let SealedBuffer { batches, new_groups, combined, memory: _memory, .. } = sealed;
        self.groups.extend(new_groups);
        self.files.count_rows_in(
            batches.iter().map(RecordBatch::num_rows).sum::<usize>() + combined as usize,
        );
        for batch in &batches {
            let groups = batch.column(GROUP).as_primitive::<UInt32Type>().values();
            let partial =
                Kind::of(batch).zip(groups).filter(|(kind, _)| kind.column_mask().is_some());
            self.groups_with_partial_rows.extend(partial.map(|(_, group)| group));
        }
        let mut grouped = Grouped::new(batches).with_gathers_of(self.gather_bytes());
        let sizes: Vec<_> = grouped.groups().collect();
        let ready = self.ready_groups(&sizes, ends_checkpoint);
        let waiting: Vec<_> =
            sizes.iter().filter(|(group, _)| ready.binary_search(group).is_err()).collect();
        self.spilled_groups.extend(waiting.iter().map(|(group, _)| group));
        self.spilled_bytes += waiting.iter().map(|(_, bytes)| bytes).sum::<usize>();
        let waiting: Vec<_> = waiting.iter().map(|(group, _)| *group).collect();

        let mut take = |groups: &[u32]| {
            grouped.take(groups, &self.context.config.layout, self.reduce, self.batch_bytes)
        };
        let (ready, waiting_rows) = (take(&ready), take(&waiting));
        drop(grouped);
        self.write(ready, !ends_checkpoint).await?;
        if ends_checkpoint || self.are_spills_worth_writing() {
            (self.spilled_bytes, self.spilled_groups) = Default::default();
            let all = self.spills.drain(Some(waiting_rows)).await?;
            self.write(all, false).await
        } else if waiting.is_empty() {
            Ok(())
        } else {
            self.spills.push(waiting_rows).await
        }
    }

    /// Gathering uses the merge's memory while no rows are merged. Two gathers can be alive at a
    /// time, and the checks of late rows need the other half.
    fn gather_bytes(&self) -> usize {
        let merges = !self.context.config.table.has_logs()
            || !self.spills.is_empty()
            || !self.groups_with_partial_rows.is_empty();
        if merges { 0 } else { (self.shares.merge_bytes / 4).min(GATHER_BYTES_MAX) }
    }

    /// Chooses the groups whose buffered rows are written now. The other groups' rows are spilled.
    fn ready_groups(&self, sizes: &[(u32, usize)], ends_checkpoint: bool) -> Vec<u32> {
        let config = &self.context.config;
        if ends_checkpoint || config.writes_groups_once() {
            Vec::new()
        } else if config.streams_rows() {
            // One file stays open across flushes, for a partition that has most of the rows.
            let total: usize = sizes.iter().map(|(_, bytes)| bytes).sum();
            let is_open = |group: u32| self.files.is_open(&self.groups[group as usize]);
            let open = sizes.iter().find(|(group, _)| is_open(*group));
            open.or(sizes.iter().find(|(_, bytes)| *bytes > total / 2))
                .map(|(group, _)| *group)
                .into_iter()
                .collect()
        } else {
            // A group's later rows must not overtake those that it has spilled.
            let is_ready = |(group, bytes): &&(u32, usize)| {
                *bytes >= self.worth_bytes() && !self.spilled_groups.contains(group)
            };
            sizes.iter().filter(is_ready).map(|(group, _)| *group).collect()
        }
    }

    fn worth_bytes(&self) -> usize {
        let config = &self.context.config;
        if config.table.is_keyed() {
            LOG_WORTH_BYTES.min(config.settings.batch_size.bytes)
        } else {
            config.settings.base_file.bytes
        }
    }

    fn are_spills_worth_writing(&self) -> bool {
        !self.context.config.writes_groups_once()
            && self.spilled_bytes > self.spilled_groups.len() * SPILLED_WORTHS * self.worth_bytes()
    }

    async fn write(&mut self, rows: Run<'static>, may_stay_open: bool) -> Result<()> {
        let mut rows = Groups::new(rows);
        while let Some(group) = rows.peek().await? {
            let may_stay_open = may_stay_open && self.context.config.streams_rows();
            let (key, rows) = (&self.groups[group as usize], rows.rows(group));
            if self.groups_with_partial_rows.contains(&group) {
                self.files.write_filled(key, group, rows).await?;
            } else {
                self.files.write(key, group, rows, may_stay_open).await?;
            }
        }
        Ok(())
    }
}

/// The same rows, with `number` as their group.
fn in_group(rows: Run<'_>, number: u32) -> Run<'_> {
    let renumber = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let groups = UInt32Array::from_value(number, batch.num_rows());
        with_column(batch, GROUP, groups)
    };
    rows.map(renumber).boxed()
}
