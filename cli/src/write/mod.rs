//! `weir write`: runs a pipeline, and shows what it does.

mod args;
mod flags;
mod progress;
mod summary;

use anyhow::Result;
use weir_ingest::CancellationToken;

pub(crate) use self::args::WriteArgs;
use self::progress::Progress;
use crate::monitor::HEALTH;
use crate::report::spell;
use crate::signal::stop_signal;

pub(crate) async fn run(args: WriteArgs) -> Result<()> {
    let (pipeline, budget) = args.pipeline()?;
    crate::allocator::fit(budget.task_bytes);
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
