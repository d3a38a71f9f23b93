//! `weir adopt`.

use std::io::Write;
use std::num::NonZeroU32;

use anyhow::Result;
use weir_timeline::MetaClient;
use weir_writer::internal::Adoption;

use super::context;
use crate::options::OptionFlags;
use crate::report::{progress_bar, say, stdout};

const EXAMPLES: &str = "\
Examples:
  weir adopt s3://lake/trips --dry-run
  weir adopt s3://lake/trips --buckets 256

Stop the table's writers first. After a crash, run the same command again.";

/// Make a table that Java Hudi wrote ready for weir
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct AdoptArgs {
    /// The table's path or URL
    table: String,

    /// The count that it was written with, if it has the bucket index
    #[arg(long, value_name = "N")]
    buckets: Option<NonZeroU32>,

    /// Change nothing, and say what would be done
    #[arg(long)]
    dry_run: bool,

    /// The writer of a recent, unfinished write is dead
    #[arg(long)]
    take_over: bool,

    #[command(flatten)]
    options: OptionFlags,
}

pub(crate) async fn run(args: AdoptArgs) -> Result<()> {
    let buckets = args.buckets.map(|count| count.to_string());
    let options =
        args.options.gather(&[("--buckets", "hoodie.bucket.index.num.buckets", buckets)])?;
    let (meta_client, _) = MetaClient::inspect(context(&args.table)?).await?;
    if !args.dry_run {
        meta_client.check_no_writer(args.take_over).await?;
    }
    let bar =
        progress_bar(Some(meta_client.view().slices().map(|(_, _, slice)| slice.bytes()).sum()));
    bar.set_message("checking the keys");
    let adoption = Adoption::plan(&meta_client, &options, |bytes| bar.inc(bytes)).await?;
    drop(bar);
    let Adoption { description, properties, changes } = &adoption;
    if changes.is_empty() {
        say(format_args!("Nothing to do: {} is ready. It is {description}.", args.table));
        return Ok(());
    }
    let verb = if args.dry_run { "would" } else { "will" };
    writeln!(
        stdout(),
        "{} is {description}. weir {verb}:\n  {}",
        args.table,
        changes.join("\n  ")
    )?;
    if !args.dry_run {
        // Checking the keys may have taken long.
        let (now, _) = MetaClient::inspect(context(&args.table)?).await?;
        now.check_no_writer(args.take_over).await?;
        let is_same = now.properties() == meta_client.properties()
            && now.view().totals().writes == meta_client.view().totals().writes;
        anyhow::ensure!(
            is_same,
            "another writer has changed {} meanwhile. Stop it, and run again",
            args.table
        );
        now.adopt(properties).await?;
        say("Adopted. Java writers must not ask for a metadata table or another index.");
    }
    Ok(())
}
