//! `weir clean`.

use std::io::{self, Write};

use anyhow::Result;
use weir_writer::maintenance::CleanDryRun;

use super::{amount, builder};
use crate::options::OptionFlags;
use crate::report::{counted, say, stdout};

const EXAMPLES: &str = "\
Examples:
  See what the table's retention no longer keeps:
    weir clean ./lake/readings --dry-run

  Keep a week from now on, in every command:
    weir clean ./lake/readings -o clean.policy=KEEP_LATEST_BY_HOURS -o clean.retain_hours=168";

/// Delete the files that a table's retention no longer keeps, and then archive its old instants
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct CleanArgs {
    /// The table's path or URL
    table: String,

    /// Change nothing, and list the files that would be deleted
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    options: OptionFlags,
}

pub(crate) async fn run(args: CleanArgs) -> Result<()> {
    let mut table = builder(&args.table, args.options.gather(&[])?).open().await?;
    if args.dry_run {
        return print_dry_run(&table.clean_dry_run().await?);
    }
    Ok(table.clean().await.map(drop)?)
}

pub(super) fn print_dry_run(clean: &CleanDryRun) -> Result<()> {
    let mut out = io::BufWriter::new(stdout());
    clean.paths.iter().try_for_each(|path| writeln!(out, "{path}"))?;
    out.flush()?;
    say(format_args!(
        "Would delete {}, and archive at least {}, to keep {}.",
        amount(clean.deleted),
        counted(clean.archived_instants as u64, "instant"),
        clean.retention
    ));
    Ok(())
}
