//! One run of a pipeline: finds out what is left to load and into what, and then loads it.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use weir_writer::{DryRun, Stats};

use crate::cancellation::is_cancellation;
use crate::config::format::FormatKind;
use crate::error::bail_usage;
use crate::pipeline::dead_letters::DeadLetters;
use crate::pipeline::dry_run::check_rows;
use crate::pipeline::event::{Event, Summary};
use crate::pipeline::expiry::Expiry;
use crate::pipeline::job::Job;
use crate::pipeline::load::{give_up, load};
use crate::pipeline::reading::Run;
use crate::pipeline::retraction;
use crate::pipeline::settings::{PipelineSettings, SourceConfig};
use crate::registry::schemas::Registry;
use crate::source::kafka::source::SampledLogs;
use crate::source::record_source::{Deferred, SourceKind};

pub(crate) async fn run_pipeline(mut settings: PipelineSettings) -> Result<Summary> {
    settings.partition_ttl = settings.table.take_partition_ttl()?;
    let connect =
        |config| Registry::new(config, &settings.health, &settings.cancellation).map(Arc::new);
    let registry = settings.registry.as_ref().map(connect).transpose()?;
    let sampled = SampledLogs::default();
    let first_look = Run {
        settings: &settings,
        registry: registry.clone(),
        watch: None,
        sampled: sampled.clone(),
    };
    match first_look.has_avro_events().await {
        Ok(true) => settings.format.format = Some(FormatKind::DebeziumAvro),
        Err(error) if !is_cancellation(&*error) => return Err(error),
        _ => {}
    }
    let watches = matches!(&settings.source, SourceConfig::Files(files) if files.watch)
        && !settings.is_dry_run;
    let summary = run_passes(&Run {
        settings: &settings,
        registry,
        watch: watches.then(|| settings.turns.clone().unwrap_or_default()),
        sampled,
    })
    .await?;
    Ok(Summary { is_cancelled: settings.cancellation.is_cancelled(), ..summary })
}

/// Makes passes over the source until none defers any input.
async fn run_passes(run: &Run<'_>) -> Result<Summary> {
    let (settings, mut is_first) = (run.settings, true);
    let (started, mut total) = (Instant::now(), Summary::default());
    loop {
        let Pass { summary, deferred, overwrites } = match pass(run).await {
            // At first, a missing input is more likely misspelt.
            Err(error) if !is_first && run.can_refresh_files(&error) => Pass::default(),
            Err(error) if is_cancellation(&*error) => {
                settings.tell(Event::Cancelled);
                return Ok(total);
            }
            pass => pass?,
        };
        if let Some(mut summary) = summary {
            summary.elapsed = started.elapsed() - total.elapsed;
            summary.is_cancelled = settings.cancellation.is_cancelled();
            settings.tell(Event::Finished(&summary));
            summary.stats += total.stats;
            total = Summary {
                rejected: total.rejected + summary.rejected,
                elapsed: started.elapsed(),
                ..summary
            };
        }
        is_first = false;
        let Some(Deferred { ready, .. }) = deferred else {
            // A watched folder may have nothing yet to make a table of.
            if run.wait_for_files().await? { continue } else { return Ok(total) }
        };
        let Some(can_go_on) = settings.cancellation.run_until_cancelled(ready).await else {
            ensure!(!overwrites, "stopped before the input was read, so nothing was overwritten");
            return Ok(total);
        };
        if !can_go_on? {
            return Ok(total);
        }
    }
}

#[derive(Default)]
struct Pass {
    /// `None` if there was nothing to load.
    summary: Option<Summary>,
    deferred: Option<Deferred>,
    overwrites: bool,
}

async fn pass<'a>(run: &'a Run<'a>) -> Result<Pass> {
    // Until the sink is opened nothing is written, and a job that owns the table is not disturbed.
    let (settings, mut job) = (run.settings, Job::open(run)?);
    let Some(table) = job.resolve_table().await? else {
        if run.watch.is_none() {
            settings.tell(Event::NoRecords);
        }
        return Ok(Pass::default());
    };
    let (interval, overwrites) = (job.commit_interval(&table)?, table.overwrites());
    if settings.partition_ttl.is_some() && table.partition().is_empty() {
        bail_usage!("partition.ttl goes with a table that is partitioned by date");
    }
    let seen = table.positions().cloned().unwrap_or_default();
    job.resume(&seen, &table).await?;
    let resumed = &mut job.resumed;
    if let Some(files) = resumed.all_loaded.filter(|_| run.watch.is_none()) {
        settings.tell(Event::AlreadyLoaded { files });
    }
    let is_blocked = resumed.deferred.as_ref().is_some_and(|it| it.blocks_all);
    let is_pending = retraction::is_pending(&seen) || job.due_step.is_some();
    let is_idle =
        resumed.is_exhausted && resumed.last.is_empty() && !is_pending && run.watch.is_none();
    if is_blocked || is_idle {
        if !is_blocked && !settings.is_dry_run {
            DeadLetters::recover(None, &seen).await?;
            if let Some(ttl) = settings.partition_ttl {
                Expiry::new(ttl, interval).apply(&job.builder).await?;
            }
            if table.positions().is_some() {
                job.builder.maintenance().catch_up().await?;
            }
        }
        return Ok(Pass { summary: None, deferred: resumed.deferred.take(), overwrites });
    }
    if settings.is_dry_run {
        settings.tell(Event::Planned { table: &table, renamed: &job.renamed });
        let deferred = job.resumed.deferred.take();
        return Ok(Pass { summary: Some(check_rows(job, table).await?), deferred, overwrites });
    }

    let letters = match &settings.dead_letters {
        Some(folder) => {
            Some(DeadLetters::open(folder, &job.storage, job.builder.given_clock()).await?)
        }
        None => None,
    };
    settings.tell(Event::Planned { table: &table, renamed: &job.renamed });
    if table.positions().is_none() && job.info.kind == (SourceKind::Log { is_bounded: false }) {
        let interval = humantime::format_duration(interval);
        tracing::info!("the table shows with its first commit, within {interval}");
    }
    let sink = open_sink(&mut job, &table, letters.as_ref()).await?;
    let deferred = job.resumed.deferred.take_if(|_| run.watch.is_none());
    let summary = load(job, sink, &table, letters, interval).await?;
    if overwrites && summary.stats.commits == 0 {
        tracing::warn!("no record has come, so nothing was overwritten");
    }
    Ok(Pass { summary: Some(summary), deferred, overwrites })
}

/// Takes over the table, and completes any retraction or dead letters that the previous run left.
async fn open_sink(
    job: &mut Job<'_>,
    table: &DryRun,
    letters: Option<&DeadLetters>,
) -> Result<weir_writer::Sink> {
    let (settings, on_event) = (job.settings, job.settings.on_event.clone());
    let on_keys_read = move |keys, total| on_event(Event::KeysRead { keys, total });
    let sink = job.builder.clone().on_keys_read(on_keys_read).open().await?;
    let recovered = async {
        // The run that was just replaced may have committed more since the table was first read.
        let seen = table.positions().cloned().unwrap_or_default();
        if seen != *sink.positions() {
            if !seen.is_empty() {
                job.reopen_source()?;
            }
            job.resume(sink.positions(), table).await?;
        }
        job.resumed.first.extend(retraction::finish(&job.builder, sink.positions()).await?);
        DeadLetters::recover(letters, sink.positions()).await
    };
    match recovered.await {
        Ok(()) => Ok(sink),
        Err(error) => Err(give_up(sink, Stats::default(), error, settings).await),
    }
}
