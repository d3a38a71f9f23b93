//! `weir repair`.

use anyhow::{Result, bail};

use super::builder;
use crate::options::OptionFlags;
use crate::report::{counted, say, spell};

/// Mend what can be mended without losing a row: stray files, unreadable plans, unmarked partitions
#[derive(clap::Args)]
pub(crate) struct RepairArgs {
    /// The table's path or URL
    table: String,

    /// Change nothing, and say what would be done
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    options: OptionFlags,
}

pub(crate) async fn run(args: RepairArgs) -> Result<()> {
    let table = builder(&args.table, args.options.gather(&[])?);
    let repairs = if args.dry_run { table.repair_dry_run().await? } else { table.repair().await? };
    for repair in &repairs {
        let outcome = match (&repair.remedy, &repair.error) {
            (None, _) => "Cannot be mended".to_owned(),
            (_, Some(error)) => format!("Cannot be mended: {}", error.message().spelled(spell)),
            (Some(remedy), None) if args.dry_run => format!("Would {remedy}"),
            (Some(remedy), None) => format!("Done: {remedy}"),
        };
        say(format_args!("{}\n  {outcome}", repair.fault.spelled(spell)));
    }
    let left = repairs.iter().filter(|it| it.remedy.is_none() || it.error.is_some()).count();
    if left > 0 {
        bail!("{} cannot be mended", counted(left as u64, "fault"));
    }
    if repairs.is_empty() {
        say("Nothing to repair. `weir verify` also reads the rows.");
    }
    Ok(())
}
