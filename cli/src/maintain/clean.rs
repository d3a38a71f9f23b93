//! `weir clean`.

use std::io::{self, Write};

use anyhow::Result;
use weir_compaction::Services;
use weir_timeline::Retention;
use weir_writer::internal::offline_settings;

use super::{amount, context};
use crate::input::WrongCall;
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
    let (settings, retention) = offline_settings(&args.options.gather(&[])?, false)?;
    let mut services = Services::open(context(&args.table)?, settings).await?;
    if args.dry_run {
        return preview(&mut services, retention).await;
    }
    services.look().await?;
    services.retain(retention).await?;
    clean_and_archive(&mut services, false).await
}

/// If `is_quiet`, it says nothing of having done nothing.
pub(super) async fn clean_and_archive(services: &mut Services, is_quiet: bool) -> Result<()> {
    let (cleaned, archived) = (services.clean().await?, services.archive().await?);
    if !is_quiet || cleaned.files > 0 || archived > 0 {
        say(format_args!(
            "Deleted {}, and archived {}. The table keeps {}.",
            amount(cleaned),
            counted(archived as u64, "instant"),
            services.meta_client().retention()
        ));
    }
    Ok(())
}

pub(super) async fn preview(services: &mut Services, given: Retention) -> Result<()> {
    if let Some(idle) = given.idle_limit(services.meta_client().retention()) {
        return Err(WrongCall(idle).into());
    }
    let retention = given.or(services.meta_client().retention());
    let files = services.preview_clean(retention).await?;
    let (meta_client, mut out) = (services.meta_client(), io::BufWriter::new(stdout()));
    for file in &files {
        writeln!(out, "{}", meta_client.storage().absolute(&file.path))?;
    }
    out.flush()?;
    say(format_args!(
        "Would delete {}, and archive at least {}, to keep {retention}.",
        amount(files.iter().collect()),
        counted(services.preview_archival(retention).len() as u64, "instant")
    ));
    Ok(())
}
