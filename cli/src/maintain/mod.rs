//! The commands that look after a table. All are safe beside a writer, and beside each other.

pub(crate) mod adopt;
pub(crate) mod clean;
pub(crate) mod cluster;
pub(crate) mod compact;
pub(crate) mod repair;
pub(crate) mod status;
pub(crate) mod verify;

use std::sync::Arc;
use std::time::Instant as Moment;

use anyhow::{Result, bail};
use indicatif::HumanBytes;
use weir_compaction::{Outcome, Services, Settings, Size};
use weir_storage::{RandomIds, SystemClock};
use weir_timeline::{Instant, TableContext};
use weir_writer::internal::PROCESS_BYTES;

use crate::report::{counted, say, with_plan_bar};
use crate::signal::Stop;

fn context(table: &str) -> Result<TableContext> {
    Ok(TableContext {
        storage: weir_timeline::open_storage(table, None)?,
        clock: Arc::new(SystemClock),
        ids: Arc::new(RandomIds),
    })
}

/// Fits the allocator to the workers, and returns what the whole process stays under.
fn fit_memory(settings: &Settings) -> HumanBytes {
    crate::allocator::fit(settings.memory_bytes);
    let ceiling = settings.compaction.tasks * settings.memory_bytes + PROCESS_BYTES;
    crate::monitor::show_ceiling(ceiling);
    HumanBytes(ceiling as u64)
}

/// `3 files, 1.20 MiB`.
fn amount(size: Size) -> String {
    format!("{}, {}", counted(size.files, "file"), HumanBytes(size.bytes))
}

/// Runs a plan under a progress bar, and says whether it is done.
async fn run_plan(services: &mut Services, plan: &Instant) -> Result<bool> {
    let (name, started) = (format!("{} {}", plan.action.name(), plan.time), Moment::now());
    let outcome = with_plan_bar(&services.signals(), &name, services.run(plan, true)).await?;
    say(match outcome {
        Outcome::Done { read, written } => {
            let seconds = started.elapsed().as_secs_f64();
            format!(
                "Completed {name}: {} became {} in {seconds:.2} s",
                amount(read),
                amount(written)
            )
        }
        Outcome::DoneElsewhere => format!("Another process has completed {name}"),
        Outcome::RunsElsewhere => format!("Another process is running {name}"),
    });
    Ok(outcome != Outcome::RunsElsewhere)
}

/// Does `work` on the services, unless a signal comes first. Its plan then stays pending.
async fn unless_stopped(
    services: &mut Services,
    stop: &Stop,
    work: impl AsyncFnOnce(&mut Services) -> Result<()>,
) -> Result<()> {
    tokio::select! {
        biased;
        () = stop.clone() => {}
        outcome = work(services) => return outcome,
    }
    services.give_up().await;
    bail!("stopped before the end. The same command goes on from here")
}
