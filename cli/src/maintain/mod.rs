//! The commands that look after a table. All but `adopt`, `alter`, `delete` and `restore` can run beside a writer.

pub(crate) mod adopt;
pub(crate) mod alter;
pub(crate) mod clean;
pub(crate) mod cluster;
pub(crate) mod compact;
pub(crate) mod delete;
pub(crate) mod repair;
pub(crate) mod restore;
pub(crate) mod savepoint;
pub(crate) mod status;
pub(crate) mod sync;
pub(crate) mod verify;

use std::fmt;
use std::io::Write;

use anyhow::{Result, bail};
use indicatif::{HumanBytes, ProgressBar};
use parking_lot::Mutex;
use weir_writer::maintenance::{
    Check, Event, Maintenance, MaintenanceBuilder, Outcome, PendingPlan, Size,
};

use crate::options::{OptionFlags, Options};
use crate::report::{counted, progress_bar, say, stdout, with_plan_bar};
use crate::signal::Stop;

/// The name of the plan that is running.
static RUNNING_PLAN: Mutex<String> = Mutex::new(String::new());

/// The progress bar of the check or the alteration that is running.
static CHECK_BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Displays [`RUNNING_PLAN`] as it is at that moment.
struct RunningPlan;

impl fmt::Display for RunningPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&RUNNING_PLAN.lock())
    }
}

/// Returns a maintenance builder for `table` that prints its events.
pub(crate) fn builder(table: &str, options: Options) -> MaintenanceBuilder {
    let builder = Maintenance::builder(table).on_event(show);
    options.into_iter().fold(builder, |builder, (key, value)| builder.option(key, value))
}

fn show(event: Event<'_>) {
    match event {
        Event::CompactionPlanned(instant) => say(format_args!("Planned compaction {instant}")),
        Event::PlanStarted { action, instant } => {
            *RUNNING_PLAN.lock() = format!("{action} {instant}")
        }
        Event::PlanEnded(plan) => say(match plan.outcome {
            Outcome::Done { read, written } => {
                let (read, written, seconds) =
                    (amount(read), amount(written), plan.elapsed.as_secs_f64());
                format!("Completed {RunningPlan}: {read} became {written} in {seconds:.2} s")
            }
            Outcome::DoneElsewhere => format!("Another process has completed {RunningPlan}"),
            _ => format!("Another process is running {RunningPlan}"),
        }),
        Event::Cleaned(clean) => say(format_args!(
            "Deleted {}, and archived {}. The table keeps {}.",
            amount(clean.deleted),
            counted(clean.archived_instants as u64, "instant"),
            clean.retention
        )),
        Event::CheckStarted(check, bytes) => {
            let label = match check {
                Check::Rows => "reading",
                Check::Keys => "checking the keys",
                _ => "checking",
            };
            *CHECK_BAR.lock() = Some(progress_bar(Some(bytes)).with_message(label));
        }
        Event::RewriteStarted(bytes) => {
            *CHECK_BAR.lock() = Some(progress_bar(Some(bytes)).with_message("rewriting"));
        }
        Event::Checked(bytes) | Event::Rewritten(bytes) => {
            CHECK_BAR.lock().iter().for_each(|bar| bar.inc(bytes))
        }
        _ => {}
    }
}

fn clear_check_bar() {
    CHECK_BAR.lock().take();
}

/// Tunes the allocator for the workers, and returns the memory ceiling of the whole process.
fn fit_memory(builder: &MaintenanceBuilder) -> Result<HumanBytes> {
    let budget = builder.budget()?;
    crate::allocator::fit(budget.worker_bytes);
    let ceiling = budget.ceiling_with_workers();
    crate::monitor::show_ceiling(ceiling);
    Ok(HumanBytes(ceiling as u64))
}

/// Formats a size, such as `3 files, 1.20 MiB`.
fn amount(size: Size) -> String {
    format!("{}, {}", counted(size.files, "file"), HumanBytes(size.bytes))
}

/// Prints the plans that a dry run would run and the one that it would make, or else `nothing`.
fn print_plans(
    action: &str,
    pending: &[PendingPlan],
    new: Option<String>,
    nothing: &str,
) -> Result<()> {
    let line =
        |it: &PendingPlan| format!("Would run {action} {}: {}", it.instant, amount(it.input));
    let lines: Vec<_> = pending.iter().map(line).chain(new).collect();
    let text = if lines.is_empty() { nothing } else { &lines.join("\n") };
    Ok(writeln!(stdout(), "{text}")?)
}

/// Runs `work` under a progress bar. If a signal comes first, it fails and the plan stays pending.
async fn unless_stopped<T>(
    table: &mut Maintenance,
    stop: &Stop,
    work: impl AsyncFnOnce(&mut Maintenance) -> weir_writer::Result<T>,
) -> Result<T> {
    let signals = table.signals();
    tokio::select! {
        biased;
        () = stop.clone() => {}
        outcome = with_plan_bar(&signals, RunningPlan, work(table)) => return Ok(outcome?),
    }
    table.give_up().await;
    bail!("stopped before the end. The same command goes on from here")
}

/// The flags of a command that must own its table.
#[derive(clap::Args)]
struct OwnerFlags {
    /// Fence the job that owns the table, and drop its prepared checkpoints
    #[arg(long, conflicts_with = "dry_run")]
    take_over: bool,

    #[command(flatten)]
    options: OptionFlags,
}

impl OwnerFlags {
    fn builder(&self, table: &str, options: Options) -> MaintenanceBuilder {
        let table = builder(table, options);
        if self.take_over { table.take_over() } else { table }
    }
}

fn parse_instant(text: &str) -> Result<weir_writer::maintenance::InstantTime, String> {
    text.parse().map_err(|error: weir_writer::Error| error.message().spelled(crate::report::spell))
}
