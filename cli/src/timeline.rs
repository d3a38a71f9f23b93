//! `weir timeline`.

use std::io::{self, Write};

use anyhow::Result;

use crate::maintain::builder;
use crate::options::OptionFlags;
use crate::report::stdout;

/// List the instants of a table's active timeline, oldest first
#[derive(clap::Args)]
pub(crate) struct TimelineArgs {
    /// The table's path or URL
    table: String,

    /// Print a JSON array
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    options: OptionFlags,
}

pub(crate) async fn run(args: TimelineArgs) -> Result<()> {
    let timeline = builder(&args.table, args.options.gather(&[])?).timeline().await?;
    let mut out = io::BufWriter::new(stdout());
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&timeline)?)?;
    } else {
        writeln!(out, "{:17}  {:13}  {:9}  completed", "instant", "action", "state")?;
        for entry in timeline {
            let completed = entry.completed.map_or("-".to_owned(), String::from);
            writeln!(
                out,
                "{}  {:13}  {:9}  {completed}",
                entry.instant, entry.action, entry.state
            )?;
        }
    }
    Ok(out.flush()?)
}
