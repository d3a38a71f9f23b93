//! `weir run`: many tables in one process.

mod entry;
mod file;

use std::path::PathBuf;

use anyhow::{Result, bail};
use futures::{Stream, StreamExt, stream};
use indicatif::HumanBytes;
use tokio::signal::unix::{SignalKind, signal};
use weir_ingest::{CancellationToken, Job, Runner};

use crate::monitor::{HEALTH, MetricsFlag};
use crate::report::{counted, describe, say};
use crate::signal::stop_signal;
use crate::write::summary;

const EXAMPLES: &str = r#"A job's keys are the flags of `weir write`, and ${NAME} is taken from the environment:

    memory = "1GiB"                      # the ceiling of the whole process

    [defaults]
    type = "mor"
    options = { "properties.sasl.password" = "${KAFKA_PASSWORD}" }

    [[job]]
    table = "s3://lake/clicks"
    inputs = ["kafka://broker:9092/clicks"]
    partition-by = "day(at)"

    [[job]]                              # one table for each topic, new ones too
    table = "s3://lake/shop/{1}"
    inputs = ["kafka://broker:9092/shop.public.*"]
    format = "debezium-json"

SIGHUP reads the file again, and retries the tables that have failed. `enabled = false` stops one."#;

/// A turn that is not a busy table's has one task of this size.
const TASK_BYTES: usize = 64 << 20;

/// Run the jobs of a TOML file in one process, under one memory ceiling
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct RunArgs {
    /// The file of jobs
    file: PathBuf,

    /// End once every table has read the input that there is
    #[arg(long)]
    until_caught_up: bool,

    /// Check the file, and run nothing
    #[arg(long, conflicts_with = "until_caught_up")]
    dry_run: bool,

    #[command(flatten)]
    metrics: MetricsFlag,
}

pub(crate) async fn run(args: RunArgs) -> Result<()> {
    let (ceiling, jobs) = file::read(&args.file, None)?;
    if args.dry_run {
        say(format_args!(
            "{} is valid, and has {}.",
            args.file.display(),
            counted(jobs.len() as u64, "job")
        ));
        return Ok(());
    }
    crate::allocator::fit(TASK_BYTES);
    let token = CancellationToken::new();
    let runner = Runner::new(jobs)
        .memory(ceiling)
        .until_caught_up(args.until_caught_up)
        .updates(reloads(args.file, ceiling)?)
        .cancellation(token.clone())
        .health(HEALTH.clone());
    drop(stop_signal(move || token.cancel())?);
    args.metrics.serve().await?;
    crate::monitor::show_ceiling(ceiling);
    tracing::info!("memory stays under {}", HumanBytes(ceiling as u64));
    let mut failed = 0;
    for (table, outcome) in runner.run().await? {
        failed += u64::from(outcome.error.is_some());
        say(match outcome.error {
            Some(error) => format!("{table} has failed: {}", describe(&error.into())),
            None => format!("{table}: {}", summary::written(&outcome.summary).replace('\n', "; ")),
        });
    }
    if failed > 0 {
        bail!("{} failed", counted(failed, "table"));
    }
    Ok(())
}

/// The file's jobs at each SIGHUP, unless it has a fault.
fn reloads(file: PathBuf, ceiling: usize) -> Result<impl Stream<Item = Vec<Job>>> {
    let mut hangups = signal(SignalKind::hangup())?;
    Ok(stream::poll_fn(move |context| hangups.poll_recv(context)).filter_map(move |()| {
        let jobs = file::read(&file, Some(ceiling)).map(|(_, jobs)| jobs);
        match &jobs {
            Ok(jobs) => tracing::info!(
                "{} is read again, and has {}",
                file.display(),
                counted(jobs.len() as u64, "job")
            ),
            Err(error) => tracing::error!("the jobs stay as they are: {}", describe(error)),
        }
        std::future::ready(jobs.ok())
    }))
}
