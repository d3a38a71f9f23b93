//! `weir repair`.

use anyhow::{Result, bail};
use weir_timeline::MetaClient;
use weir_writer::internal::offline_settings;

use super::context;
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
    let (settings, _) = offline_settings(&args.options.gather(&[])?, true)?;
    let (meta_client, faults) = MetaClient::inspect(context(&args.table)?).await?;
    let mut left = 0;
    for fault in &faults {
        let outcome = match fault.remedy() {
            None => Err(String::new()),
            Some(remedy) if args.dry_run => Ok(format!("Would {remedy}")),
            Some(remedy) => match meta_client.mend(fault, settings.timeout).await {
                Ok(()) => Ok(format!("Done: {remedy}")),
                Err(error) => Err(format!(": {}", error.message().spelled(spell))),
            },
        };
        left += u64::from(outcome.is_err());
        say(format_args!(
            "{}\n  {}",
            fault.message().spelled(spell),
            outcome.unwrap_or_else(|cause| format!("Cannot be mended{cause}"))
        ));
    }
    if left > 0 {
        bail!("{} cannot be mended", counted(left, "fault"));
    }
    if faults.is_empty() {
        say("Nothing to repair. `weir verify` also reads the rows.");
    }
    Ok(())
}
