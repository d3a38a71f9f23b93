//! `weir timeline`.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::json;
use weir_storage::Storage;
use weir_timeline::{Instant, Properties, Timeline};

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
    args.options.gather(&[])?;
    let storage = Storage::open(&args.table)?;
    Properties::require(&storage).await?;
    let timeline = Timeline::load(&storage).await?;
    let mut out = io::BufWriter::new(stdout());
    if args.json {
        let entry = |it: &Instant| json!({"instant": it.time, "completed": it.completed(), "action": it.action.name(), "state": it.state.name()});
        writeln!(out, "{:#}", timeline.instants().map(entry).collect::<serde_json::Value>())?;
    } else {
        writeln!(out, "{:17}  {:13}  {:9}  completed", "instant", "action", "state")?;
        for instant in timeline.instants() {
            let completed = instant.completed().map_or("-".to_owned(), String::from);
            writeln!(
                out,
                "{}  {:13}  {:9}  {completed}",
                instant.time,
                instant.action.name(),
                instant.state.name()
            )?;
        }
    }
    Ok(out.flush()?)
}
