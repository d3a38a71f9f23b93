//! `weir cluster`.

use anyhow::Result;

use super::{amount, builder, fit_memory, print_plans, unless_stopped};
use crate::options::OptionFlags;
use crate::report::{counted, say};
use crate::signal::stop_signal;

const NOTHING_TO_DO: &str = "Nothing to cluster: no partition has two small files.";

/// Merge the small files of an append-only table
#[derive(clap::Args)]
pub(crate) struct ClusterArgs {
    /// The table's path or URL
    table: String,

    /// Sort each merged file by these columns
    #[arg(long, value_name = "A,B")]
    sort_by: Option<String>,

    /// Change nothing, and say what would be done
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    options: OptionFlags,
}

pub(crate) async fn run(args: ClusterArgs) -> Result<()> {
    let sort_by = ("--sort-by", "clustering.plan.strategy.sort.columns", args.sort_by.clone());
    let builder = builder(&args.table, args.options.gather(&[sort_by])?);
    fit_memory(&builder)?;
    let stop = stop_signal(|| ())?;
    let mut table = builder.open().await?;
    if args.dry_run {
        let dry_run = table.cluster_dry_run().await?;
        let merged = counted(dry_run.merged_files as u64, "file");
        let new = (dry_run.merged_files > 0)
            .then(|| format!("Would merge {} into {merged}", amount(dry_run.to_plan)));
        return print_plans("clustering", &dry_run.pending, new, NOTHING_TO_DO);
    }
    if unless_stopped(&mut table, &stop, async |table| table.cluster().await).await?.is_empty() {
        say(NOTHING_TO_DO);
    }
    Ok(())
}
