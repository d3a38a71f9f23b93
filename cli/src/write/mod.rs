//! `weir write`: runs a pipeline, and shows what it does.

mod args;
mod flags;
mod progress;
pub(crate) mod summary;

use anyhow::{Result, bail};
use weir_ingest::{CancellationToken, Runner};
use weir_writer::Budget;

pub(crate) use self::args::WriteArgs;
use self::progress::Progress;
use crate::monitor::HEALTH;
use crate::report::spell;
use crate::signal::stop_signal;
use crate::usage::UsageError;

pub(crate) async fn run(args: WriteArgs) -> Result<()> {
    let (pipeline, budget) = args.pipeline(args.take_over)?;
    crate::allocator::fit(budget.task_bytes);
    if args.backfill().is_some() {
        return run_with_backfill(&args, budget).await;
    }
    let (token, progress) = (CancellationToken::new(), Progress::new(&args, budget));
    let pipeline = pipeline
        .cancellation(token.clone())
        .health(HEALTH.clone())
        .spelling(spell)
        .on_event(move |event| progress.show(event));
    if !args.dry_run {
        drop(stop_signal(move || token.cancel())?);
    }
    args.metrics.serve().await?;
    if args.dry_run {
        pipeline.dry_run().await?
    } else {
        pipeline.run().await?
    };
    Ok(())
}

/// The topic and the files take turns, as the tables of `weir run` do.
async fn run_with_backfill(args: &WriteArgs, budget: Budget) -> Result<()> {
    if args.dry_run {
        bail!(UsageError("--dry-run checks a topic or files. Run it once for each".to_owned()));
    }
    let (token, ceiling) = (CancellationToken::new(), Runner::ceiling_for(budget));
    let runner = Runner::new([args.job(|pipeline| pipeline)?])
        .memory(ceiling)
        .until_caught_up(args.topic()?.is_some_and(|it| it.until_caught_up))
        .stop_at_failure()
        .cancellation(token.clone())
        .health(HEALTH.clone());
    drop(stop_signal(move || token.cancel())?);
    args.metrics.serve().await?;
    crate::monitor::show_ceiling(ceiling);
    for outcome in runner.run().await?.into_values() {
        summary::say_outcome(&outcome.summary, args.dead_letters.as_deref());
        outcome.error.map_or(Ok(()), Err)?;
    }
    Ok(())
}
