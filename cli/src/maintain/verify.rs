//! `weir verify`.

use std::collections::HashSet;
use std::io::Write;

use anyhow::{Result, bail};
use weir_compaction::{check_files, check_rows};
use weir_timeline::MetaClient;
use weir_writer::internal::offline_settings;

use super::{context, fit_memory};
use crate::options::OptionFlags;
use crate::report::{counted, progress_bar, say, spell, stdout};

/// Read a whole table, and name each missing, damaged or stray file and each duplicate key
#[derive(clap::Args)]
pub(crate) struct VerifyArgs {
    /// The table's path or URL
    table: String,

    #[command(flatten)]
    options: OptionFlags,
}

pub(crate) async fn run(args: VerifyArgs) -> Result<()> {
    let (settings, _) = offline_settings(&args.options.gather(&[])?, true)?;
    fit_memory(&settings);
    let (meta_client, faults) = MetaClient::inspect(context(&args.table)?).await?;
    let (view, mut rows) = (meta_client.view(), 0);
    let mut lines: Vec<_> = faults.iter().map(|it| it.message().spelled(spell)).collect();
    let lost: HashSet<_> = faults.iter().filter(|it| it.loses_rows()).map(|it| &*it.file).collect();
    let bar = progress_bar(Some(view.slices().map(|(_, _, slice)| slice.bytes()).sum()));
    bar.set_message("checking");
    let checked =
        check_files(&meta_client, &settings, |file| lost.contains(file), |bytes| bar.inc(bytes))
            .await?;
    lines.extend(checked.damaged.values().cloned());
    if let Some(stored) = weir_table::StoredTable::new(
        meta_client.storage(),
        meta_client.properties(),
        view,
        settings.access,
    )? {
        bar.reset();
        bar.set_message("reading");
        let in_rows;
        (rows, in_rows) = check_rows(
            &meta_client,
            &stored,
            &settings,
            |file| lost.contains(file) || checked.damaged.contains_key(file),
            |bytes| bar.inc(bytes),
        )
        .await?;
        lines.extend(in_rows);
    }
    drop(bar);
    if checked.without_checksums > 0 {
        say(format_args!(
            "There are no checksums in {}, which another engine or an earlier weir wrote. A changed \
             value there would go unnoticed.",
            counted(checked.without_checksums, "file")
        ));
    }
    if lines.is_empty() {
        let files = view.slices().flat_map(|(_, _, slice)| slice.files()).count();
        say(format_args!(
            "No fault in {} and {}.",
            counted(files as u64, "file"),
            counted(rows, "row")
        ));
        return Ok(());
    }
    // A closed pipe must not turn faults into success.
    let _the_status_still_tells = writeln!(stdout(), "{}", lines.join("\n"));
    let mendable = faults.iter().filter(|fault| fault.remedy().is_some()).count();
    let advice = if mendable > 0 {
        format!(", of which `weir repair` can mend {mendable}")
    } else {
        String::new()
    };
    bail!("{} has {}{advice}", args.table, counted(lines.len() as u64, "fault"))
}
