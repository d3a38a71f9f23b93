//! `weir cluster`.

use std::io::Write;

use anyhow::Result;
use weir_compaction::{Services, When};
use weir_timeline::Action;
use weir_writer::internal::offline_settings;

use super::{amount, context, fit_memory, run_plan, unless_stopped};
use crate::input::WrongCall;
use crate::options::OptionFlags;
use crate::report::{counted, say, stdout};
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
    let (settings, retention) = offline_settings(&args.options.gather(&[sort_by])?, false)?;
    fit_memory(&settings);
    let stop = stop_signal(|| ())?;
    let mut services = Services::open(context(&args.table)?, settings).await?;
    if services.table()?.is_some_and(|stored| stored.config.is_keyed()) {
        let table = &args.table;
        return Err(WrongCall(format!(
            "{table} has a key, and only an append-only table is clustered. `weir compact --schedule` merges logs"
        )).into());
    }
    if args.dry_run {
        return preview(&mut services).await;
    }
    unless_stopped(&mut services, &stop, async |services| {
        services.look().await?;
        services.retain(retention).await?;
        merge_all(services).await
    })
    .await
}

async fn merge_all(services: &mut Services) -> Result<()> {
    let older = services.pending(Action::Clustering);
    // A plan that fails holds up no other.
    let mut outcome = Ok(());
    for plan in &older {
        outcome = outcome.and(run_plan(services, plan).await.map(drop));
    }
    let (mut files_left, mut has_planned) = (services.preview_clustering().await?.0.files, false);
    // Merged files may be small still. Beside a busy writer, though, there would always be more.
    let start = services.newest_write();
    while (files_left > 0 || services.newest_write() == start)
        && let Some(plan) = services.plan_clustering(When::Now).await?
    {
        has_planned = true;
        if services.meta_client().timeline().is_pending(plan.time) {
            files_left = files_left.saturating_sub(services.input_of(&plan).await?.files);
        }
        run_plan(services, &plan).await?;
    }
    if older.is_empty() && !has_planned {
        say(NOTHING_TO_DO);
    }
    outcome
}

async fn preview(services: &mut Services) -> Result<()> {
    let mut lines = Vec::new();
    for plan in services.pending(Action::Clustering) {
        lines.push(format!(
            "Would run clustering {}: {}",
            plan.time,
            amount(services.input_of(&plan).await?)
        ));
    }
    let (size, outputs) = services.preview_clustering().await?;
    lines.extend(
        (outputs > 0).then(|| {
            format!("Would merge {} into {}", amount(size), counted(outputs as u64, "file"))
        }),
    );
    if lines.is_empty() {
        lines.push(NOTHING_TO_DO.to_owned());
    }
    Ok(writeln!(stdout(), "{}", lines.join("\n"))?)
}
