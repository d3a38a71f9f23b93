//! `weir read --follow`.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use arrow::datatypes::SchemaRef;
use futures::{FutureExt, StreamExt, TryStreamExt};
use weir_writer::{Changes, Error, ErrorKind};

use super::printer::{Format, Printer};
use crate::report::{rows_stdout, rows_to, say};

/// How long the current commit may take to finish printing after a signal. If it does not finish,
/// the next run repeats its rows.
const ENDING_TIME: Duration = Duration::from_secs(2);

/// How far the output has got.
struct Progress {
    /// The completion time of the last commit that was printed whole.
    printed: Option<String>,
    is_in_commit: bool,
}

/// Prints changes until a signal, the limit or an error, and then says how to resume.
pub(super) async fn print(
    changes: Changes,
    format: Format,
    limit: usize,
    path: Option<&Path>,
) -> Result<()> {
    let mut progress = Progress { printed: changes.start(), is_in_commit: false };
    let outcome = print_changes(changes, format, limit, path, &mut progress).await;
    let error = outcome.as_ref().err().and_then(|error| error.downcast_ref::<Error>());
    let again = if progress.is_in_commit { " It prints the unfinished commit again." } else { "" };
    match progress.printed {
        // The table that this time refers to is gone, and the error says what to do.
        _ if error.is_some_and(|error| error.kind() == ErrorKind::Fenced) => {}
        Some(time) => say(format_args!("--since {time} goes on from here.{again}")),
        None => say("The snapshot is unfinished. -o read.start-commit=earliest begins again."),
    }
    outcome
}

/// Prints the changes, and flushes the output at the end of each commit.
async fn print_changes(
    changes: Changes,
    format: Format,
    mut limit: usize,
    path: Option<&Path>,
    Progress { printed, is_in_commit }: &mut Progress,
) -> Result<()> {
    let mut out: Box<dyn Write> = match path {
        Some(path) => Box::new(rows_to(
            File::create(path).with_context(|| format!("cannot write {}", path.display()))?,
        )),
        None => Box::new(rows_stdout()),
    };
    let mut printing = None::<(SchemaRef, Printer)>;
    let stop = crate::signal::stop_signal(|| ())?;
    let mut changes =
        pin!(changes.take_until(stop.clone().then(|_| tokio::time::sleep(ENDING_TIME))));

    while limit > 0
        && let Some(change) = tokio::select! {
            biased;
            _ = stop.clone(), if !*is_in_commit => None,
            change = changes.try_next() => change?,
        }
    {
        let rows = change.rows.slice(0, limit.min(change.rows.num_rows()));
        limit -= rows.num_rows();
        if let Some((schema, _)) = &printing
            && *schema != rows.schema()
        {
            if format == Format::Csv && schema.fields().len() != rows.num_columns() {
                bail!(
                    "the table has new columns, which the CSV header lacks. Use --format jsonl \
                     or --columns to follow such changes"
                );
            }
            printing = printing.filter(|_| format != Format::Table);
        }
        let (_, printer) = match &mut printing {
            Some(printing) => printing,
            none => none.insert((rows.schema(), Printer::new(format, rows.schema())?)),
        };
        *is_in_commit = true;
        out.write_all(&printer.write(&rows)?)?;
        if change.is_last || limit == 0 {
            out.write_all(&printer.flush()?)?;
            out.flush()?;
        }
        if change.is_last {
            (*printed, *is_in_commit) = (Some(change.completed), false);
        }
    }
    Ok(out.flush()?)
}
