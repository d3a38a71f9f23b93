//! What a person sees: logs, notes, reports and the progress bar.
//!
//! All output passes through here, so that no secret and no escape sequence gets out.

mod escape;
mod json;
mod secrets;
mod spelling;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::pin::pin;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use weir_writer::ServiceSignals;

pub(crate) use self::escape::{escaped, rows_stdout, rows_to, stdout};
pub(crate) use self::spelling::{describe, hash_key, spell};

const TICK: Duration = Duration::from_millis(200);

/// The progress bars, which are drawn only on a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Writes to standard error, and hides the progress bar while it does.
struct AboveBar;

impl Write for AboveBar {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Each write is a whole message.
        let message = secrets::redacted(&String::from_utf8_lossy(bytes));
        // A closed standard error must not fail a load.
        let _ = BARS.suspend(|| io::stderr().write_all(escaped(&message).as_bytes()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn start_logging(is_verbose: bool, format: LogFormat) {
    IS_JSON.store(format == LogFormat::Json, Relaxed);
    let ours =
        Targets::new().with_target("weir", if is_verbose { Level::DEBUG } else { Level::INFO });
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| AboveBar)
        .with_target(false)
        .fmt_fields(spelling::SpelledFields);
    let lines = match format {
        LogFormat::Json => json::JsonLines.boxed(),
        LogFormat::Text if io::stderr().is_terminal() => lines.without_time().boxed(),
        LogFormat::Text => lines.boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
}

/// Prints a line to standard error without log formatting.
pub(crate) fn say(line: impl Display) {
    if IS_JSON.load(Relaxed) {
        return json::print(Level::INFO, &line.to_string(), None);
    }
    // If standard error is closed, there is nobody to tell.
    let _ = AboveBar.write_all(format!("{line}\n").as_bytes());
}

/// Prints the error with which the command ends.
pub(crate) fn say_error(error: &anyhow::Error) {
    match IS_JSON.load(Relaxed) {
        true => json::print(Level::ERROR, &describe(error), None),
        false => say(format_args!("error: {}", describe(error))),
    }
}

/// Creates a progress bar over `total_bytes`, or a spinner if that is `None`.
pub(crate) fn progress_bar(total_bytes: Option<u64>) -> ProgressBar {
    let (bar, template) = match total_bytes {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {percent:>3}%  {msg}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {elapsed}  {msg}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    let bar = BARS.add(bar.with_style(style).with_finish(ProgressFinish::AndClear));
    if !bar.is_hidden() {
        bar.enable_steady_tick(TICK);
    }
    bar
}

/// Shows how far the running plan has come, for as long as `work` takes.
pub(crate) async fn with_plan_bar<T>(
    signals: &ServiceSignals,
    label: impl Display,
    work: impl Future<Output = T>,
) -> T {
    let (mut work, mut bar) = (pin!(work), None);
    loop {
        if let Ok(outcome) = tokio::time::timeout(TICK, &mut work).await {
            return outcome;
        }
        match signals.progress() {
            (_, 0) => bar = None,
            (read, total) => {
                let bar = bar.get_or_insert_with(|| progress_bar(Some(total)));
                bar.set_message(label.to_string());
                bar.set_length(total);
                bar.set_position(read);
            }
        }
    }
}

/// Formats a count with its noun, such as `1 row` or `26,115 rows`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}
