//! `weir files`.

use std::io::{self, Write};

use anyhow::Result;
use weir_writer::Table;

use crate::report::stdout;

/// List a table's live base files, one a line, for an engine that takes a list of Parquet files
#[derive(clap::Args)]
pub(crate) struct FilesArgs {
    /// The table's path or URL
    table: String,

    /// List them even if a MOR table's logs have changes that they lack
    #[arg(long)]
    read_optimized: bool,

    /// The files after this instant, or at this time in the timeline's zone
    #[arg(long, value_name = "INSTANT")]
    as_of: Option<String>,
}

pub(crate) async fn run(args: FilesArgs) -> Result<()> {
    let table = args.as_of.into_iter().fold(Table::builder(args.table), |it, time| it.as_of(time));
    let table = table.open().await?;
    let mut out = io::BufWriter::new(stdout());
    for file in if args.read_optimized { table.base_files() } else { table.files()? } {
        writeln!(out, "{file}")?;
    }
    Ok(out.flush()?)
}
