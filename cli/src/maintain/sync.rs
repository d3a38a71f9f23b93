//! `weir sync`, and the flags that say where a table is published.

use std::io::Write;

use anyhow::{Result, bail};

use super::builder;
use crate::options::{OptionFlags, Shorthand};
use crate::report::{say, stdout};
use crate::usage::UsageError;

const EXAMPLES: &str = "\
Examples:
  Register a table in Glue, with Iceberg metadata. Every later command keeps both current:
    weir sync s3://lake/orders --catalog glue --catalog-table shop.orders --iceberg

  Stop both, and remove the Iceberg metadata:
    weir sync s3://lake/orders -o hive_sync.enabled=false -o iceberg.enabled=false";

const HEADING: &str = "Other engines (stored in the table)";

#[derive(clap::Args)]
pub(crate) struct SyncFlags {
    /// Register the table and its partitions in a Hive metastore, or in AWS Glue
    #[arg(long, value_name = "thrift://HOST:PORT|glue", value_parser = parse_catalog, help_heading = HEADING)]
    catalog: Option<String>,

    /// The table's name in the catalog [default: default.NAME]
    #[arg(long, value_name = "DB.TABLE", value_parser = parse_name, help_heading = HEADING)]
    catalog_table: Option<(String, String)>,

    /// Also publish Iceberg metadata for the base files. Its catalog entry is TABLE_iceberg
    #[arg(long, help_heading = HEADING)]
    iceberg: bool,
}

impl SyncFlags {
    pub(crate) fn shorthands(&self) -> [Shorthand; 5] {
        let is_glue = |catalog: &String| catalog.eq_ignore_ascii_case("glue");
        let mode =
            self.catalog.as_ref().map(|it| if is_glue(it) { "glue" } else { "hms" }.to_owned());
        let (database, table) = self.catalog_table.clone().unzip();
        [
            ("--catalog", "hive_sync.mode", mode),
            (
                "--catalog",
                "hive_sync.metastore.uris",
                self.catalog.clone().filter(|it| !is_glue(it)),
            ),
            ("--catalog-table", "hive_sync.db", database),
            ("--catalog-table", "hive_sync.table", table),
            ("--iceberg", "iceberg.enabled", self.iceberg.then(|| "true".to_owned())),
        ]
    }
}

/// Bring a table's catalog entries and its Iceberg metadata up to date
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct SyncArgs {
    /// The table's path or URL
    table: String,

    /// Change nothing, and list what would change
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    flags: SyncFlags,

    #[command(flatten)]
    options: OptionFlags,
}

pub(crate) async fn run(args: SyncArgs) -> Result<()> {
    let options = args.options.gather(&args.flags.shorthands())?;
    let turns_off =
        ["hive_sync.enabled", "iceberg.enabled"].iter().any(|it| options.contains_key(*it));
    let table = builder(&args.table, options);
    let report = if args.dry_run { table.sync_dry_run().await } else { table.sync().await }?;
    let (name, changes) = (&args.table, report.changes.join("\n  "));
    match (report.changes.is_empty(), report.has_catalog || report.has_iceberg) {
        (false, _) if args.dry_run => writeln!(stdout(), "Would sync {name}:\n  {changes}")?,
        (false, _) => say(format_args!("Synced {name}:\n  {changes}")),
        (true, true) => say(format_args!("Nothing to sync: {name} is up to date.")),
        (true, false) if turns_off => say(format_args!("Nothing to sync: that is off for {name}.")),
        (true, false) => {
            // A mistyped path has nothing to sync either, and needs another remedy.
            table.timeline().await?;
            bail!(UsageError(format!(
                "{name} has nothing to sync. Pass --catalog, --iceberg or both"
            )))
        }
    }
    Ok(())
}

fn parse_catalog(text: &str) -> Result<String, &'static str> {
    let is_known =
        text.eq_ignore_ascii_case("glue") || text.to_ascii_lowercase().starts_with("thrift://");
    is_known.then(|| text.to_owned()).ok_or("give glue, or a Hive metastore as thrift://HOST:PORT")
}

fn parse_name(text: &str) -> Result<(String, String), &'static str> {
    let (database, table) =
        text.split_once('.').ok_or("give the database too, as in shop.orders")?;
    Ok((database.to_owned(), table.to_owned()))
}
