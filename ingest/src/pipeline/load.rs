//! Moves chunks into the sink, and commits by time, by rows and at the end.

use std::num::NonZeroUsize;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use arrow::datatypes::Schema;
use futures::future::BoxFuture;
use futures::future::OptionFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt, TryFutureExt};
use metrics::{Counter, Histogram, counter};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use weir_storage::Stall;
use weir_writer::{DryRun, ErrorKind, Positions, Sink, SinkBuilder, Stats};

use crate::cancellation::is_cancellation;
use crate::cdc::step::TableStep;
use crate::error::{Halt, bail_input};
use crate::pipeline::changed_keys::ChangedKeys;
use crate::pipeline::dead_letters::DeadLetters;
use crate::pipeline::error_tolerance::ErrorTolerance;
use crate::pipeline::event::{Event, Summary};
use crate::pipeline::expiry::Expiry;
use crate::pipeline::job::Job;
use crate::pipeline::reading::Run;
use crate::pipeline::rejected_keys::RejectedKeys;
use crate::pipeline::settings::PipelineSettings;
use crate::pipeline::steps::Outcome;
use crate::pipeline::{retraction, steps, write};
use crate::record::chunk::Chunk;
use crate::retype;
use crate::source::record_source::{Deferred, Resumed, SourceKind};
use crate::target::Rules;
use crate::transform::remembered::Transforms;
use crate::workers::Chunks;

/// How often the host is told the progress of the table services' last pass.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// The health check fails if commits are in flight and none completes for this long.
const COMMIT_TIME_MAX: Duration = Duration::from_secs(600);
const HEALTH_CHECK: &str = "commit";

/// With this many commits in flight, the next checkpoint waits, and so stops the intake of rows.
const COMMITS_IN_FLIGHT_MAX: usize = 2;

/// Under a rate limit, chunks are written in parts small enough that this many fit in a second.
const PARTS_PER_SECOND: u32 = 20;

/// The positions to report and the dead letters to publish once a commit is complete.
struct Committed {
    positions: Positions,
    letter_files: Vec<String>,
}

struct Load<'a> {
    settings: &'a PipelineSettings,
    builder: SinkBuilder,
    rules: Rules,
    /// `None` while the table is being rewritten.
    sink: Option<Sink>,
    /// Whether the sink has been opened again since the pump last looked.
    is_reopened: bool,
    /// What the sinks before this one have committed.
    earlier_stats: Stats,
    kind: SourceKind,
    resumed: Resumed,
    interval: Duration,
    commit_rows: usize,
    part_rows: usize,
    /// Whether the input must be committed completely or not at all, as for an overwrite.
    is_all_or_nothing: bool,
    rejected_keys: RejectedKeys,
    changed_keys: ChangedKeys,
    tolerance: ErrorTolerance,
    letters: Option<DeadLetters>,
    records: Counter,
    rejects: Counter,
    commit_stalls: Histogram,
    bytes_in: u64,
    rows_in: u64,
    /// The number of rows written since the last checkpoint.
    rows: usize,
    positions: Positions,
    /// Positions that are stored only once the table gets rows.
    with_first_rows: Positions,
    expiry: Option<Expiry>,
    /// The table's transforms, as they were last stored.
    transforms: Transforms,
    due: Instant,
    commits: FuturesOrdered<BoxFuture<'static, weir_writer::Result<Committed>>>,
}

/// Loads the job's source, commits at this `interval`, and closes the sink. After an error, no row
/// of the open commit is visible.
pub(crate) async fn load(
    mut job: Job<'_>,
    sink: Sink,
    table: &DryRun,
    letters: Option<DeadLetters>,
    interval: Duration,
) -> Result<Summary> {
    let (tolerance, settings, builder) = (job.error_tolerance(), job.settings, job.builder.clone());
    let mut resumed = std::mem::take(&mut job.resumed);
    resumed.listener.iter_mut().for_each(|it| it.committed(&Positions::new()));
    settings.tell(Event::Started {
        total_bytes: job.info.total_bytes.filter(|_| job.run.watch.is_none()),
    });
    let rate_limit = builder.budget()?.rate_limit;
    let mut load = Load {
        settings,
        builder,
        rules: job.rules.clone(),
        rejected_keys: RejectedKeys::of_table(sink.positions())?,
        // An overwrite keeps none of the rows that earlier events have made.
        changed_keys: match table.overwrites() {
            true => ChangedKeys::default(),
            false => ChangedKeys::of_table(sink.positions())?,
        },
        sink: Some(sink),
        is_reopened: false,
        earlier_stats: Stats::default(),
        kind: job.info.kind,
        interval,
        commit_rows: settings.commit_rows.map_or(usize::MAX, NonZeroUsize::get),
        part_rows: if rate_limit > 0 {
            rate_limit.div_ceil(PARTS_PER_SECOND) as usize
        } else {
            usize::MAX
        },
        is_all_or_nothing: table.overwrites(),
        tolerance,
        letters,
        records: counter!("weir_source_records_total", job.storage.labels(None)),
        rejects: counter!("weir_rejected_records_total", job.storage.labels(None)),
        commit_stalls: Stall::of(&job.storage, "commits"),
        bytes_in: 0,
        rows_in: 0,
        rows: 0,
        positions: std::mem::take(&mut resumed.first),
        with_first_rows: std::mem::take(&mut job.with_first_rows),
        expiry: settings.partition_ttl.map(|ttl| Expiry::new(ttl, interval)),
        transforms: job.rules.unpacker.transforms().clone(),
        due: Instant::now() + if resumed.is_urgent { Duration::ZERO } else { interval },
        resumed,
        commits: FuturesOrdered::new(),
    };
    let mut outcome = load.read(&mut job).await;
    if outcome.as_ref().is_err_and(|error| error.is::<Halt>()) && !load.is_all_or_nothing {
        outcome = load.checkpoint().await.and(outcome);
    }
    // Commits in flight are completed even after a later error.
    let outcome = outcome.and(load.finish_commits().await);
    let (listener, rejected) = (load.resumed.listener.take(), load.tolerance.rejects);
    let (sink, mut stats) = (load.sink.take(), load.earlier_stats);
    drop(load);
    let mut sink = match (sink, outcome) {
        (Some(sink), Ok(())) => sink,
        (Some(sink), Err(error)) => return Err(give_up(sink, stats, error, settings).await),
        (None, Err(error)) if is_cancellation(&*error) => {
            return Ok(Summary {
                stats,
                rejected,
                is_keyed: table.is_keyed(),
                ..Summary::default()
            });
        }
        (None, outcome) => {
            settings.tell(Event::Aborted(&stats));
            return Err(outcome.expect_err("only a failed rewrite leaves no sink"));
        }
    };
    if let Some(mut listener) = listener {
        listener.close().await;
    }
    let (hot_keys, signals) = (sink.hot_keys(), sink.take_signals());
    let mut closed = pin!(sink.close_until(settings.cancellation.cancelled()));
    stats += loop {
        match tokio::time::timeout(PROGRESS_INTERVAL, &mut closed).await {
            Ok(stats) => break stats?,
            Err(_) => {
                let (bytes, total) = signals.progress();
                settings.tell(Event::Maintaining { bytes, total });
            }
        }
    };
    Ok(Summary { stats, rejected, is_keyed: table.is_keyed(), hot_keys, ..Summary::default() })
}

/// Rolls back the open commit after `error`. Returns the error to report, which is `error` unless
/// the run has been fenced. `kept` is what the run has committed before it opened this sink.
pub(crate) async fn give_up(
    sink: Sink,
    mut kept: Stats,
    error: anyhow::Error,
    settings: &PipelineSettings,
) -> anyhow::Error {
    kept += sink.stats();
    match sink.abort().await {
        Err(fenced) if fenced.kind() == ErrorKind::Fenced => return fenced.into(),
        Err(also) => tracing::debug!("the next run rolls the open commit back: {also}"),
        Ok(_) => {}
    }
    settings.tell(Event::Aborted(&kept));
    error
}

impl Load<'_> {
    fn sink(&mut self) -> &mut Sink {
        self.sink.as_mut().expect("a failed rewrite ends the run")
    }

    /// Reads the source to its end. Watched files are read again and again, into the same sink.
    async fn read(&mut self, job: &mut Job<'_>) -> Result<()> {
        loop {
            let schema = self.sink().schema();
            if let Some((step, positions)) = job.due_step.take() {
                self.take_step(step, "the last run", positions, &schema).await?;
            }
            self.pump(job.read(schema)?, job.run).await?;
            if job.run.watch.is_none() && !self.settings.cancellation.is_cancelled() {
                return self.expire().await;
            }
            if job.run.watch.is_none() || !self.refresh_files(job).await? {
                return Ok(());
            }
        }
    }

    /// When old partitions are looked for next. An overwrite is one commit, and cannot be interrupted for that.
    fn expiry_due(&self) -> Option<Instant> {
        self.expiry.as_ref().filter(|_| !self.is_all_or_nothing).map(|it| it.due)
    }

    async fn expire(&mut self) -> Result<()> {
        if self.expiry.is_none() {
            return Ok(());
        }
        self.finish_commits().await?;
        let step = self.expiry.as_mut().map(|it| it.step(&self.builder));
        if let Some(step) = OptionFuture::from(step).await.transpose()?.flatten() {
            // All the input is committed by now if it is an overwrite.
            let (schema, was_whole) =
                (self.sink().schema(), std::mem::take(&mut self.is_all_or_nothing));
            self.take_step(step, "partition.ttl", Positions::new(), &schema).await?;
            self.is_all_or_nothing = was_whole;
        }
        Ok(())
    }

    /// Waits until files have arrived, and resumes the job with them. Returns false if the run is cancelled.
    async fn refresh_files(&mut self, job: &mut Job<'_>) -> Result<bool> {
        self.finish_commits().await?;
        let mut deferred = self.resumed.deferred.take();
        loop {
            let (run, failed) = (job.run, self.sink().failed());
            let expiry = OptionFuture::from(self.expiry_due().map(sleep_until));
            let arrived = async {
                if let Some(Deferred { ready, .. }) = deferred.take() {
                    run.settings.cancellation.run_until_cancelled(ready).await.transpose()?;
                }
                run.wait_for_files().await
            };
            tokio::select! {
                error = failed => return Err(error.into()),
                Some(()) = expiry => self.expire().await?,
                arrived = arrived => if !arrived? { return Ok(false) },
            }
            match job.refresh_files(self.sink().schema()).await {
                Err(error) if run.can_refresh_files(&error) => continue,
                outcome => outcome?,
            }
            deferred = job.resumed.deferred.take_if(|it| it.blocks_all);
            if deferred.is_none() {
                break;
            }
        }
        (self.rules, self.resumed) = (job.rules.clone(), std::mem::take(&mut job.resumed));
        self.positions.append(&mut self.resumed.first);
        self.with_first_rows = std::mem::take(&mut job.with_first_rows);
        self.due = Instant::now() + self.interval;
        Ok(true)
    }

    async fn pump(&mut self, mut chunks: Chunks, run: &Run<'_>) -> Result<()> {
        let (mut failed, mut signals) = (pin!(self.sink().failed()), self.sink().take_signals());
        let mut is_stopping = false;
        loop {
            if std::mem::take(&mut self.is_reopened) {
                failed.set(self.sink().failed());
                signals = self.sink().take_signals();
            }
            let expiry =
                OptionFuture::from(self.expiry_due().filter(|_| !is_stopping).map(sleep_until));
            let (tolerance, chunks, signals) = (&mut self.tolerance, &mut chunks, &signals);
            let next = async move {
                if !is_stopping {
                    signals.room().await;
                }
                tolerance.next(chunks).await
            };
            tokio::select! {
                biased;
                error = &mut failed => return Err(error.into()),
                Some(commit) = self.commits.next() => self.finish(commit?).await?,
                () = self.settings.cancellation.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    self.sink().lift_rate_limit();
                    self.part_rows = usize::MAX;
                }
                () = sleep_until(self.due) => self.checkpoint().await?,
                Some(()) = expiry => self.expire().await?,
                chunk = next => match chunk {
                    Some(Err(error)) if run.can_refresh_files(&error) => break,
                    Some(chunk) => self.take(chunk?).await?,
                    None => {
                        self.positions.append(&mut self.resumed.last);
                        break;
                    }
                },
            }
            if is_stopping && self.is_all_or_nothing {
                bail!("stopped before the end of the input, so nothing was overwritten");
            }
            if is_stopping && self.kind != SourceKind::Pipe {
                if self.kind == SourceKind::Files && self.settings.turns.is_none() {
                    tracing::warn!(
                        "stopped before the end of the input. The same command goes on from here"
                    );
                }
                break;
            }
        }
        self.checkpoint().await
    }

    /// Writes as much of a chunk as the rate limit and `commit_rows` allow, and holds the rest.
    async fn take(&mut self, mut chunk: Chunk) -> Result<()> {
        if chunk.is_retracted() {
            return self.retract(&chunk).await;
        }
        if let (Some(_), Some(letters)) = (&chunk.rejection, &mut self.letters) {
            letters.keep(&chunk, &self.rules, self.settings.spelling).await?;
            self.rejects.increment(1);
            self.rejected_keys.note_letter(&chunk, &self.rules);
            return self.pass(&chunk);
        }
        if let Some(step) = chunk.step.take() {
            let (positions, columns) =
                (chunk.positions().into_iter().collect(), chunk.batch.schema());
            self.take_step(step, &chunk.origin(0), positions, &columns).await?;
        }
        // For files, the commit waits for the next row, so that it can also record that a file has
        // ended.
        if self.rows >= self.commit_rows && chunk.batch.num_rows() > 0 {
            self.tolerance.hold(chunk);
            return self.checkpoint().await;
        }
        let rows = self.part_rows.min(self.commit_rows.saturating_sub(self.rows));
        let before_skipped = self.changed_keys.rows_to_write(&chunk);
        if before_skipped == 0 {
            self.tolerance.hold(chunk.split_off(1));
            return self.pass(&chunk);
        }
        let rows = rows.min(before_skipped).min(write::independent_rows(&chunk));
        if chunk.batch.num_rows() > rows {
            self.tolerance.hold(chunk.split_off(rows));
        }
        if self.letters.is_some() {
            chunk.drop_idle_columns(&self.sink().schema());
        }
        if let Some(editor) =
            self.rules.unpacker.editor.as_ref().filter(|_| chunk.batch.num_rows() > 0)
            && self.transforms.check_seen(editor, chunk.batch.schema().fields())?
        {
            self.positions.extend(self.transforms.position(&Positions::new()));
        }
        self.retype_for(&chunk).await?;
        let written = match self.rejected_keys.check(&chunk) {
            Ok(()) => write::write(&chunk, self.sink()).await,
            stale => stale,
        };
        if let Err(error) = written {
            return self.tolerance.isolate(chunk, error);
        }
        self.rejected_keys.pass(&chunk);
        self.changed_keys.pass(&chunk);
        if chunk.batch.num_rows() > 0 {
            self.positions.append(&mut self.with_first_rows);
        }
        self.rows += chunk.batch.num_rows();
        self.rows_in += chunk.batch.num_rows() as u64;
        self.pass(&chunk)?;
        if self.rows >= self.commit_rows && self.kind != SourceKind::Files {
            self.checkpoint().await?;
        }
        Ok(())
    }

    /// Rewrites the table if some of its columns need wider types for the rows of `chunk`.
    async fn retype_for(&mut self, chunk: &Chunk) -> Result<()> {
        if !self.rules.evolves || self.rules.deletes_all || chunk.batch.num_rows() == 0 {
            return Ok(());
        }
        let schema = self.sink().schema();
        match steps::retyping(retype::wanted_for_rows(schema.fields(), &chunk.batch, &self.rules)) {
            Some(step) => self.take_step(step, &chunk.origin(0), Positions::new(), &schema).await,
            None => Ok(()),
        }
    }

    /// Commits the rows so far, and takes a step for the whole table, together with which it stores
    /// `positions`. A rewrite also adds those of the `columns` that the table lacks.
    async fn take_step(
        &mut self,
        step: TableStep,
        origin: &str,
        positions: Positions,
        columns: &Schema,
    ) -> Result<()> {
        if let TableStep::EndSnapshot { start, .. } = step {
            self.rejected_keys.forget_before(start);
        }
        if self.is_all_or_nothing {
            match step {
                TableStep::Alter { reason, .. } if self.rows > 0 => bail_input!(
                    "{origin}: {reason}, for which the table must be rewritten. An overwrite is one \
                     commit, so write to a new table instead"
                ),
                TableStep::Alter { .. } => self.with_first_rows.append(&mut self.positions),
                // The overwrite replaces the rows that the other steps are about.
                _ => {
                    self.positions.extend(positions);
                    return Ok(());
                }
            }
        } else {
            // A new table needs a commit before it can be looked at.
            self.positions.append(&mut self.with_first_rows);
            self.checkpoint().await?;
            self.finish_commits().await?;
        }
        match steps::prepare(step, origin, &self.builder, &self.rules).await? {
            Outcome::Store(more) => self.positions.extend(positions.into_iter().chain(more)),
            Outcome::Alter(request, reason) => {
                tracing::info!("{origin}: {reason}. The input waits while the table is rewritten");
                let sink = self.sink.take().expect("a failed rewrite ends the run");
                self.earlier_stats += sink.stats();
                // What a pipe has delivered cannot be read again, so it is written after all. A rewrite
                // outlasts a turn, or one that takes longer would begin again and again.
                let PipelineSettings { table_stop, cancellation, .. } = self.settings;
                let stop = match self.kind {
                    SourceKind::Pipe => CancellationToken::new(),
                    _ => table_stop.as_ref().unwrap_or(cancellation).clone(),
                };
                let sink =
                    steps::rewrite(sink, &self.builder, *request, columns, positions, &stop).await;
                self.sink = Some(sink.with_context(|| format!("{origin}: {reason}"))?);
                self.is_reopened = true;
            }
        }
        Ok(())
    }

    /// Removes the row that was loaded from an unfinished line, before the complete line is loaded.
    async fn retract(&mut self, chunk: &Chunk) -> Result<()> {
        let note = retraction::plan(&self.builder, chunk).await?;
        self.positions.extend(chunk.positions().into_iter().chain(note.clone()));
        self.checkpoint().await?;
        self.finish_commits().await?;
        self.positions.extend(retraction::finish(&self.builder, &note).await?);
        Ok(())
    }

    /// Advances the positions and the counters past a chunk.
    fn pass(&mut self, chunk: &Chunk) -> Result<()> {
        self.positions.extend(chunk.positions());
        self.records.increment(chunk.records());
        self.bytes_in += chunk.input_bytes;
        let commits = self.earlier_stats.commits + self.sink().stats().commits;
        let (bytes, rows) = (self.bytes_in, self.rows_in);
        self.settings.tell(Event::Progress { bytes, rows, commits });
        self.tolerance.count(chunk)
    }

    async fn checkpoint(&mut self) -> Result<()> {
        if self.commits.len() >= COMMITS_IN_FLIGHT_MAX {
            let _stall = Stall::begin(&self.commit_stalls);
            if let Some(commit) = self.commits.next().await {
                self.finish(commit?).await?;
            }
        }
        self.due = Instant::now() + self.interval;
        self.sink().settle_moves().await?;
        let mut positions = std::mem::take(&mut self.positions);
        positions.extend(self.rejected_keys.take_position());
        positions.extend(self.changed_keys.take_position());
        if self.rows > 0 && self.rules.unpacker.hides() {
            // The rows may have added a column that is hashed.
            let (before, columns) = (self.transforms.clone(), self.sink().column_ids());
            self.transforms.follow_renames(columns);
            let entry = self.transforms.position(&Positions::new());
            positions.extend(entry.filter(|_| self.transforms != before));
        }
        if let Some(listener) = &mut self.resumed.listener {
            listener.before_checkpoint(&mut positions).await?;
        }
        let letter_files = match &mut self.letters {
            Some(letters) => letters.checkpoint(&mut positions).await?,
            None => Vec::new(),
        };
        if std::mem::take(&mut self.rows) > 0 || !positions.is_empty() {
            let commit = self.sink().checkpoint(positions.clone());
            self.commits
                .push_back(commit.map_ok(|()| Committed { positions, letter_files }).boxed());
            self.expect_commit();
        }
        Ok(())
    }

    fn expect_commit(&self) {
        let reason = "a commit has been under way for 10 minutes".to_owned();
        self.settings.health.fail_after(HEALTH_CHECK, COMMIT_TIME_MAX, reason);
    }

    /// Waits for all commits that have begun, and returns the first error among them.
    async fn finish_commits(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        while let Some(commit) = self.commits.next().await {
            if outcome.is_ok() {
                outcome = async { self.finish(commit?).await }.await;
            }
        }
        outcome
    }

    async fn finish(&mut self, commit: Committed) -> Result<()> {
        self.settings.health.pass(HEALTH_CHECK);
        if !self.commits.is_empty() {
            self.expect_commit();
        }
        self.resumed.listener.iter_mut().for_each(|it| it.committed(&commit.positions));
        match &mut self.letters {
            Some(letters) => letters.publish(&commit.letter_files).await,
            None => Ok(()),
        }
    }
}
