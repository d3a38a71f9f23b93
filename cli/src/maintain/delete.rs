//! `weir delete`.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use clap::ArgGroup;
use weir_ingest::{ColumnConfig, stored_text};
use weir_writer::maintenance::{AlterReport, AlterRequest, MaintenanceBuilder, PurgeReport};

use super::alter::parse_pair;
use super::{OwnerFlags, amount, clear_check_bar, fit_memory, unless_stopped};
use crate::report::{counted, hash_key, say, stdout};
use crate::signal::stop_signal;

const EXAMPLES: &str = "\
Examples:
  weir delete ./lake/orders --where customer=4711 --dry-run
  weir delete ./lake/orders --where user.email=ann@example.org --purge
  weir delete ./lake/clicks --partitions-older-than 90d

Stop the table's job first. After a crash, run the same command again.";

const OUT_OF_REACH: &str = "\
weir cannot reach these, which may still have the values:
  the topic or the files that the rows came from, and their dead letters
  the keys of rows that were deleted before, unless all conditions are on key fields: purge by the key alone
  backups, and earlier versions of objects in a bucket that keeps them
  the names of partition folders, which also stay in the timeline
  the state index's cache in state.local-dir, which has keys and can be deleted";

/// Delete the rows that have given values, or the partitions of old dates
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("rows").required(true)))]
pub(crate) struct DeleteArgs {
    /// The table's path or URL
    table: String,

    /// Delete the rows whose column has this value. If it is repeated, all must hold
    #[arg(long = "where", value_name = "COLUMN=VALUE", value_parser = parse_pair, group = "rows")]
    conditions: Vec<(String, String)>,

    /// Delete the partitions whose dates have ended longer ago than this, such as 90d
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration, group = "rows")]
    partitions_older_than: Option<Duration>,

    /// Also delete all older files, so that the values are in none. Earlier states can then not be read
    #[arg(long)]
    purge: bool,

    /// Change nothing, and say what would be deleted
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    owner: OwnerFlags,
}

impl DeleteArgs {
    async fn request(&self, table: &MaintenanceBuilder) -> Result<AlterRequest> {
        let mut request = AlterRequest::default().with_old_versions(self.purge);
        let (positions, mut columns) = (table.status().await?.positions, ColumnConfig::default());
        columns.hash_key = hash_key();
        for (column, text) in &self.conditions {
            request =
                request.remove_rows_where(column, stored_text(&positions, &columns, column, text)?);
        }
        Ok(self
            .partitions_older_than
            .into_iter()
            .fold(request, AlterRequest::remove_partitions_older_than))
    }
}

pub(crate) async fn run(args: DeleteArgs) -> Result<()> {
    let table = args.owner.builder(&args.table, args.owner.options.gather(&[])?);
    fit_memory(&table)?;
    let request = args.request(&table).await?;
    if args.dry_run {
        let report = table.alter_dry_run(&request).await;
        clear_check_bar();
        return Ok(writeln!(stdout(), "Would delete {}.", work(&report?))?);
    }
    let stop = stop_signal(|| ())?;
    let report = table.alter_until(&request, stop.clone()).await;
    clear_check_bar();
    let report = report?;
    say(match report.instant {
        Some(instant) => format!("Deleted {}, in commit {instant}.", work(&report)),
        None => "Nothing to delete: no row matches.".to_owned(),
    });
    if args.purge {
        let purged =
            unless_stopped(&mut table.open().await?, &stop, async |it| it.purge().await).await?;
        print_purge(&purged)?;
        // The purge may have given Iceberg the snapshot that the first sync lacked.
        if report.sync_error.is_some() && table.sync().await.is_ok() {
            return Ok(());
        }
    }
    report.sync_error.map_or(Ok(()), |error| Err(error.into()))
}

fn work(report: &AlterReport) -> String {
    match &report.removed_partitions[..] {
        [] => format!("{} from {}", counted(report.removed_rows, "row"), amount(report.replaced)),
        [first, ..] => {
            let partitions = counted(report.removed_partitions.len() as u64, "partition");
            format!("{partitions}, the first of which is {first}, with {}", amount(report.replaced))
        }
    }
}

fn print_purge(purged: &PurgeReport) -> Result<()> {
    let mut out = stdout();
    writeln!(out, "Purged {}. {OUT_OF_REACH}", amount(purged.deleted))?;
    for commit in &purged.savepoints {
        writeln!(
            out,
            "  savepoint {commit}: delete it with `weir savepoint --delete`, and run this again"
        )?;
    }
    if purged.kept.files > 0 {
        writeln!(
            out,
            "  {}, which a savepoint or a running plan still needs",
            amount(purged.kept)
        )?;
    }
    if purged.stray_files > 0 {
        let strays = counted(purged.stray_files as u64, "stray file");
        writeln!(out, "  {strays}: run `weir repair`, and delete .hoodie/.weir/strays")?;
    }
    Ok(())
}
