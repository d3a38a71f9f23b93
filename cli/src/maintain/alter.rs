//! `weir alter`.

use std::io::Write;
use std::num::NonZeroU32;

use anyhow::{Result, bail};
use clap::ArgGroup;
use indicatif::HumanCount;
use tokio::time::Instant;
use weir_writer::arrow::datatypes::{DataType, Field};
use weir_writer::maintenance::{AlterReport, AlterRequest};
use weir_writer::parse_type;

use super::{OwnerFlags, amount, clear_check_bar, fit_memory};
use crate::report::{counted, say, stdout};
use crate::signal::stop_signal;
use crate::usage::UsageError;

const EXAMPLES: &str = "\
Examples:
  weir alter ./lake/orders --rename zip=postcode --type postcode=string --drop fax
  weir alter ./lake/orders --type 'price=decimal(12,4)' --dry-run
  weir alter ./lake/orders --type status=string --fill status=new
  weir alter ./lake/orders --key tenant,id --buckets 16

Stop the table's job first. All changes take effect in one commit, and the job then goes on from its
positions. A change that would lose a value or merge two rows is refused.";

const CHANGES: &str = "changes";

/// Add, rename, drop, retype or fill columns, or change the key or the bucket count
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new(CHANGES).required(true).multiple(true)))]
pub(crate) struct AlterArgs {
    /// The table's path or URL
    table: String,

    /// Give the column A the name B
    #[arg(long, value_name = "A=B", value_parser = parse_pair, group = CHANGES)]
    rename: Vec<(String, String)>,

    /// Remove a column and its values
    #[arg(long, value_name = "A", group = CHANGES)]
    drop: Vec<String>,

    /// Add a column, which is null in the stored rows
    #[arg(long, value_name = "A=TYPE", value_parser = parse_typed, group = CHANGES)]
    add: Vec<(String, DataType)>,

    /// Give a column another type, such as long, decimal(12,2) or array<string>
    #[arg(long = "type", value_name = "A=TYPE", value_parser = parse_typed, group = CHANGES)]
    types: Vec<(String, DataType)>,

    /// Replace a column's nulls. Together with --type, it adds a column that is missing
    #[arg(long, value_name = "A=VALUE", value_parser = parse_pair, group = CHANGES)]
    fill: Vec<(String, String)>,

    /// Make these columns the key
    #[arg(long, value_name = "A,B", value_delimiter = ',', group = CHANGES)]
    key: Option<Vec<String>>,

    /// The ordering fields of an append-only table that gets a key
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "key")]
    order_by: Option<Vec<String>>,

    /// Spread the keys over this many buckets
    #[arg(long, value_name = "N", group = CHANGES)]
    buckets: Option<NonZeroU32>,

    /// Write every file anew, in the current stored format
    #[arg(long, group = CHANGES)]
    rewrite: bool,

    /// Check every row, change nothing, and say what would be done
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    owner: OwnerFlags,
}

impl AlterArgs {
    fn request(&self) -> AlterRequest {
        let mut request = AlterRequest::default().rewrite(self.rewrite);
        request = self.rename.iter().fold(request, |it, (from, to)| it.rename(from, to));
        request = self.drop.iter().fold(request, AlterRequest::drop_column);
        let added = self.add.iter().map(|(name, of)| Field::new(name, of.clone(), true));
        request = added.fold(request, AlterRequest::add_column);
        request = self.types.iter().fold(request, |it, (name, to)| it.retype(name, to.clone()));
        request = self.fill.iter().fold(request, |it, (name, text)| it.fill(name, text));
        request = self.key.iter().fold(request, |it, key| it.key(key.iter().map(|it| it.trim())));
        request = self.order_by.iter().fold(request, AlterRequest::order_by);
        self.buckets.iter().fold(request, |it, count| it.buckets(count.get()))
    }
}

pub(crate) async fn run(args: AlterArgs) -> Result<()> {
    let options = args.owner.options.gather(&[])?;
    for (option, flag) in [
        ("hoodie.datasource.write.recordkey.field", "--key"),
        ("hoodie.bucket.index.num.buckets", "--buckets"),
    ] {
        if options.contains_key(option) {
            bail!(UsageError(format!("{option} does not alter a table. Use {flag}")));
        }
    }
    let table = args.owner.builder(&args.table, options);
    fit_memory(&table)?;
    let (request, started) = (args.request(), Instant::now());
    let report = if args.dry_run {
        table.alter_dry_run(&request).await
    } else {
        table.alter_until(&request, stop_signal(|| ())?).await
    };
    clear_check_bar();
    let report = report?;
    let (table, changes) = (&args.table, report.changes.join("\n  "));
    if report.changes.is_empty() || !args.dry_run && report.instant.is_none() {
        say(format_args!("Nothing to alter: {table} is already as asked."));
    } else if let Some(instant) = report.instant {
        say(format_args!("Altered {table} in commit {instant}:\n  {changes}"));
        let seconds = started.elapsed().as_secs_f64();
        say(match work(&report) {
            Some(work) => {
                format!("Rewrote {work}, as {} in {seconds:.2} s.", amount(report.written))
            }
            None => "No file needed to change.".to_owned(),
        });
    } else {
        let work = work(&report).unwrap_or_else(|| "no file".to_owned());
        writeln!(stdout(), "Would alter {table}:\n  {changes}\nWould rewrite {work}.")?;
    }
    report.sync_error.map_or(Ok(()), |error| Err(error.into()))
}

/// The files that are replaced, if there are any, and the table's rows.
fn work(report: &AlterReport) -> Option<String> {
    let (files, rows) = (amount(report.replaced), counted(report.rows, "row"));
    (report.replaced.files > 0).then(|| match report.changed_rows {
        0 => format!("{files}, with {rows}"),
        filled => format!("{files}, to fill {} of {rows}", HumanCount(filled)),
    })
}

pub(super) fn parse_pair(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("it needs a column, then `=` and a value")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn parse_typed(text: &str) -> Result<(String, DataType), String> {
    let (name, data_type) = parse_pair(text)?;
    Ok((name, parse_type(&data_type).map_err(|error| error.to_string())?))
}
