//! `weir savepoint`.

use std::io::Write;

use anyhow::{Result, bail};
use weir_writer::maintenance::InstantTime;

use super::builder;
use crate::options::OptionFlags;
use crate::report::{say, stdout};

const EXAMPLES: &str = "\
Examples:
  weir savepoint ./lake/orders
  weir savepoint ./lake/orders --list
  weir savepoint ./lake/orders --delete 20310304050607089

It prints the commit that `weir restore` then takes. Until a savepoint is deleted, its files are not
cleaned and later commits are not archived.";

/// Keep the state of a commit, so that the table can be restored to it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct SavepointArgs {
    /// The table's path or URL
    table: String,

    /// A commit that `weir timeline` lists [default: the current state]
    #[arg(group = "what")]
    instant: Option<InstantTime>,

    /// List the commits that have a savepoint
    #[arg(long, group = "what")]
    list: bool,

    /// Delete the savepoint of this commit
    #[arg(long, value_name = "INSTANT", group = "what")]
    delete: Option<InstantTime>,

    #[command(flatten)]
    options: OptionFlags,
}

pub(crate) async fn run(args: SavepointArgs) -> Result<()> {
    let mut table = builder(&args.table, args.options.gather(&[])?).open().await?;
    if let Some(commit) = args.delete {
        if !table.delete_savepoint(commit).await? {
            bail!("commit {commit} has no savepoint. --list shows those that have one");
        }
        say(format_args!("Deleted the savepoint of commit {commit}."));
        return Ok(());
    }
    let commits =
        if args.list { table.savepoints() } else { vec![table.savepoint(args.instant).await?] };
    commits.iter().try_for_each(|commit| Ok(writeln!(stdout(), "{commit}")?))
}
