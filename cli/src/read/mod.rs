//! `weir read`.

mod csv;
pub(crate) mod files;
mod follow;
mod output;
mod printer;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use futures::TryStreamExt;
use weir_writer::{Rows, Scan, Table};

use crate::monitor::MetricsFlag;
use crate::options::OptionFlags;
use crate::report::{rows_stdout, rows_to};
use crate::usage::UsageError;
use printer::{Format, Printer};

const EXAMPLES: &str = "\
Examples:
  weir read ./lake/readings --columns station,celsius --limit 10
  weir read ./lake/readings --as-of '2031-03-04 05:06' --output then.parquet
  weir read ./lake/readings --since 20310304050607089 --format jsonl
  weir read ./lake/readings --follow --format jsonl -o read.start-commit=earliest";

/// Print a table's rows
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct ReadArgs {
    /// The table's path or URL
    table: String,

    /// [default: from the name of --output, a table on a terminal, else CSV]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,

    /// Write to this file rather than to standard output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Only these columns, in this order
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,

    /// At most this many rows
    #[arg(long, value_name = "N")]
    limit: Option<usize>,

    /// Hudi's five meta columns too
    #[arg(long)]
    meta: bool,

    /// Base files only, without the changes in a MOR table's logs
    #[arg(long)]
    read_optimized: bool,

    /// The table as it was after this instant, or at this time in the timeline's zone
    #[arg(long, value_name = "INSTANT")]
    as_of: Option<String>,

    /// Only the current rows that a commit completed after this instant has changed
    #[arg(long, value_name = "INSTANT")]
    since: Option<String>,

    /// Keep printing changes as they are committed, with _hoodie_is_deleted last. They begin with
    /// the next commit, after --since, or at -o read.start-commit=earliest|INSTANT
    #[arg(long, conflicts_with_all = ["as_of", "read_optimized"])]
    follow: bool,

    #[command(flatten)]
    metrics: MetricsFlag,

    #[command(flatten)]
    options: OptionFlags,
}

pub(crate) async fn run(args: ReadArgs) -> Result<()> {
    let is_terminal = args.output.is_none() && rows_stdout().is_terminal();
    let default_format = if is_terminal { Format::Table } else { Format::Csv };
    let format = match (args.format, &args.output) {
        (None, Some(path)) => output::format_of(path)?,
        (given, _) => given,
    };
    let format = format.unwrap_or(default_format);
    if format == Format::Parquet && is_terminal {
        return Err(
            UsageError("Parquet is not for a terminal. Give --output FILE".to_owned()).into()
        );
    }
    if format == Format::Parquet && args.follow {
        return Err(UsageError(
            "a Parquet file has to end, and --follow does not. Use csv or jsonl".to_owned(),
        )
        .into());
    }
    args.metrics.serve().await?;
    let (table, limit) = (open(&args).await?, args.limit.unwrap_or(usize::MAX));
    let path = args.output.as_deref().filter(|path| *path != Path::new("-"));
    if args.follow {
        return follow::print(scan(&table, &args).follow()?, format, limit, path).await;
    }
    let rows = scan(&table, &args).rows()?;
    match path {
        None => print(rows, format, limit, rows_stdout()).await,
        Some(path) => {
            output::write(path, async |file| {
                print(rows, format, limit, rows_to(file.try_clone()?)).await
            })
            .await
        }
    }
}

async fn open(args: &ReadArgs) -> Result<Table> {
    let options = args.options.gather(&[])?;
    let mut table = options
        .into_iter()
        .fold(Table::builder(&args.table), |table, (key, value)| table.option(key, value));
    if let Some(instant) = &args.as_of {
        table = table.as_of(instant);
    }
    Ok(table.open().await?)
}

fn scan<'a>(table: &'a Table, args: &ReadArgs) -> Scan<'a> {
    let mut scan = table.scan();
    if let Some(columns) = &args.columns {
        scan = scan.columns(columns.iter().map(|name| name.trim()));
    }
    if let Some(instant) = &args.since {
        scan = scan.since(instant);
    }
    if args.meta {
        scan = scan.with_meta_columns();
    }
    if args.read_optimized { scan.read_optimized() } else { scan }
}

async fn print(
    mut rows: Rows,
    format: Format,
    mut limit: usize,
    mut out: impl Write,
) -> Result<()> {
    let mut printer = Printer::new(format, rows.schema())?;
    while limit > 0
        && let Some(batch) = rows.try_next().await?
    {
        let batch = batch.slice(0, limit.min(batch.num_rows()));
        limit -= batch.num_rows();
        out.write_all(&printer.write(&batch)?)?;
    }
    out.write_all(&printer.finish()?)?;
    Ok(out.flush()?)
}
