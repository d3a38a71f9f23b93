//! `weir verify`.

use std::io::Write;

use anyhow::{Result, bail};

use super::{builder, clear_check_bar, fit_memory};
use crate::options::OptionFlags;
use crate::report::{counted, say, spell, stdout};

/// Read a whole table, and name each missing, damaged or stray file and each duplicate key
#[derive(clap::Args)]
pub(crate) struct VerifyArgs {
    /// The table's path or URL
    table: String,

    #[command(flatten)]
    options: OptionFlags,
}

pub(crate) async fn run(args: VerifyArgs) -> Result<()> {
    let table = builder(&args.table, args.options.gather(&[])?);
    fit_memory(&table)?;
    let report = table.verify().await;
    clear_check_bar();
    let report = report?;
    if report.files_without_checksums > 0 {
        say(format_args!(
            "There are no checksums in {}, which another engine or an earlier weir wrote. A \
             changed value there would go unnoticed.",
            counted(report.files_without_checksums, "file")
        ));
    }
    if report.faults.is_empty() {
        let (files, rows) = (counted(report.files, "file"), counted(report.rows, "row"));
        say(format_args!("No fault in {files} and {rows}."));
        return Ok(());
    }
    let lines: Vec<_> = report.faults.iter().map(|fault| fault.spelled(spell)).collect();
    // If nobody reads the output, the exit status still tells the result.
    let _ = writeln!(stdout(), "{}", lines.join("\n"));
    let advice = match report.repairable {
        0 => String::new(),
        count => format!(", of which `weir repair` can mend {count}"),
    };
    bail!("{} has {}{advice}", args.table, counted(lines.len() as u64, "fault"))
}
