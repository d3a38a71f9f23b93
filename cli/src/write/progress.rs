//! Shows a pipeline's events as lines and progress bars.

use std::io::Write;

use indicatif::{HumanBytes, ProgressBar};
use parking_lot::Mutex;
use weir_ingest::{Event, Summary};
use weir_writer::Budget;

use super::args::WriteArgs;
use super::summary;
use crate::report::{counted, progress_bar, say, stdout};

/// A run logs its memory ceiling if its input is at least this large.
const LONG_RUN_BYTES: u64 = 256 << 20;

pub(super) struct Progress {
    table: String,
    dead_letters: Option<String>,
    is_dry_run: bool,
    budget: Budget,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The visible bar, with the name of its phase.
    bar: Option<(&'static str, ProgressBar)>,
    ceiling_bytes: usize,
}

impl State {
    /// Returns the bar for `phase`, which replaces any other.
    fn bar(&mut self, phase: &'static str, total: Option<u64>) -> &ProgressBar {
        self.bar.take_if(|(shown, _)| *shown != phase);
        &self.bar.get_or_insert_with(|| (phase, progress_bar(total).with_message(phase))).1
    }
}

impl Progress {
    pub(super) fn new(args: &WriteArgs, budget: Budget) -> Self {
        let (table, dead_letters) = (args.table.clone(), args.dead_letters.clone());
        Self { table, dead_letters, is_dry_run: args.dry_run, budget, state: Mutex::default() }
    }

    pub(super) fn show(&self, event: Event<'_>) {
        let mut state = self.state.lock();
        match event {
            Event::NoRecords => say("No record has come, so no table was made."),
            Event::Cancelled => say("Stopped before any record was read."),
            Event::AlreadyLoaded { files } => say(format_args!(
                "Nothing to do: {} already loaded and unchanged. --replay loads files again.",
                counted(files as u64, "file")
            )),
            Event::Planned { table, renamed } => {
                state.ceiling_bytes = match table.has_workers() {
                    true => self.budget.ceiling_with_workers(),
                    false => self.budget.ceiling_bytes,
                };
                let describe =
                    |verb| summary::table(&format!("{verb} {}", self.table), table, renamed);
                match (self.is_dry_run, table.positions().is_some()) {
                    (true, true) => print(&describe("Would write to")),
                    (true, false) => print(&describe("Would create")),
                    (false, false) => say(describe("Creating")),
                    (false, true) => {}
                }
            }
            Event::KeysRead { keys, total } => {
                state.bar("reading the table's keys", Some(total)).set_position(keys)
            }
            Event::Started { total_bytes } => {
                self.show_ceiling(state.ceiling_bytes, total_bytes);
                state.bar("", total_bytes);
            }
            Event::Progress { bytes, rows, commits } => {
                let (bar, rows) = (state.bar("", None), counted(rows, "row"));
                bar.set_position(bytes);
                bar.set_message(if self.is_dry_run {
                    rows
                } else {
                    format!("{rows}, {}", counted(commits, "commit"))
                });
            }
            Event::Maintaining { total: 0, .. } => state.bar = None,
            Event::Maintaining { bytes, total } => {
                let bar = state.bar("running the table services", Some(total));
                bar.set_length(total);
                bar.set_position(bytes);
            }
            Event::Aborted(kept) if kept.commits > 0 => {
                let (rows, commits) =
                    (counted(kept.rows_in, "row"), counted(kept.commits, "commit"));
                tracing::info!("the table keeps the {commits} of this run, with {rows}");
            }
            Event::Finished(outcome) => {
                state.bar = None;
                self.show_outcome(outcome);
            }
            _ => {}
        }
    }

    fn show_ceiling(&self, bytes: usize, input_bytes: Option<u64>) {
        crate::monitor::show_ceiling(bytes);
        let is_long =
            self.budget.rate_limit > 0 || input_bytes.is_none_or(|it| it >= LONG_RUN_BYTES);
        if is_long && !self.is_dry_run {
            tracing::info!("memory stays under {}", HumanBytes(bytes as u64));
        }
    }

    fn show_outcome(&self, outcome: &Summary) {
        if self.is_dry_run {
            return print(&summary::dry_run(outcome));
        }
        summary::say_outcome(outcome, self.dead_letters.as_deref());
    }
}

/// Prints a dry run's findings, which go to standard output.
fn print(text: &str) {
    // The reader of the output may have closed the pipe, as `head` does.
    let _ = writeln!(stdout(), "{text}");
}
