//! `weir compact`, with the flags of Hudi's offline compactor.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::ValueEnum;
use futures::FutureExt;
use weir_writer::maintenance::{CompactRequest, Event, InstantTime, Maintenance};
use weir_writer::{Error, ErrorKind};

use super::{amount, builder, clean, fit_memory, print_plans, show, unless_stopped};
use crate::monitor::{HEALTH, MetricsFlag};
use crate::options::{OptionFlags, Options};
use crate::report::{describe, say};
use crate::signal::stop_signal;
use crate::usage::UsageError;

const EXAMPLES: &str = "\
Examples:
  Merge all logs into base files, now:
    weir compact ./lake/readings --schedule

  Run the plans of a job that writes with -o compaction.async.enabled=false:
    weir compact s3://lake/orders --service --min-compaction-interval-seconds 30

It is safe beside a writer, and beside another compactor.";

const CHOOSING: &str = "Choosing plans";
const SHORTHANDS: &str = "Shorthands for options, as `weir options` describes them";
const TRIGGERS: [&str; 3] =
    ["compaction.trigger.strategy", "compaction.delta_commits", "compaction.delta_seconds"];
const HEALTH_CHECK: &str = "compaction";
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Run the pending compaction plans of a MOR table
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct CompactArgs {
    /// The table's path or URL
    #[arg(required_unless_present = "path", conflicts_with = "path")]
    table: Option<String>,

    /// The table, as Hudi's compactor takes it
    #[arg(long, value_name = "TABLE")]
    path: Option<String>,

    /// First plan whatever has logs, or with a trigger's option, whatever is due
    #[arg(long)]
    schedule: bool,

    /// Keep going, until SIGTERM or Ctrl-C
    #[arg(long, conflicts_with_all = ["dry_run", "retry"])]
    service: bool,

    /// The pause between the service's rounds
    #[arg(long, value_name = "N", default_value_t = 600, requires = "service")]
    min_compaction_interval_seconds: u32,

    #[command(flatten)]
    metrics: MetricsFlag,

    /// Change nothing, and say what would be done
    #[arg(long)]
    dry_run: bool,

    /// Try a round that has failed so many more times
    #[arg(long, value_name = "N", default_value_t = 0)]
    retry: u32,

    /// Take over another engine's attempt after this long: compaction.timeout.seconds
    #[arg(long, value_name = "N")]
    job_max_processing_time_ms: Option<u64>,

    #[arg(long, hide = true)]
    retry_last_failed_job: bool,

    /// Oldest or newest plan first
    #[arg(long, value_enum, ignore_case = true, default_value = "fifo", help_heading = CHOOSING)]
    seq: Order,

    /// Which plans run [default: all, or what the next two flags imply]
    #[arg(long, value_enum, ignore_case = true, value_name = "HOW", help_heading = CHOOSING)]
    plan_select_strategy: Option<Selection>,

    /// At most so many in a round; 0 only plans
    #[arg(long, value_name = "N", conflicts_with = "target_instants", help_heading = CHOOSING)]
    max_num_plans: Option<usize>,

    /// Just these
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = super::parse_instant, help_heading = CHOOSING)]
    target_instants: Vec<InstantTime>,

    #[command(flatten, next_help_heading = SHORTHANDS)]
    shorthands: Shorthands,

    #[command(flatten)]
    options: OptionFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Order {
    Fifo,
    Lifo,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Selection {
    All,
    NumInstants,
    Instants,
}

macro_rules! shorthands {
    ($($field:ident $flag:literal => $option:literal,)+) => {
        #[derive(clap::Args)]
        struct Shorthands {
            /// Clean and archive after each round: clean.async.enabled, which is off here by
            /// default
            #[arg(long)]
            clean_async_enabled: bool,

            $(#[arg(long = $flag, value_name = "VALUE", help = $option, allow_negative_numbers = true)]
            $field: Option<String>,)+
        }

        impl Shorthands {
            fn given(&self) -> Vec<(&'static str, &'static str, Option<String>)> {
                vec![$((concat!("--", $flag), $option, self.$field.clone()),)+]
            }
        }
    };
}

shorthands! {
    trigger "compaction-trigger-strategy" => "compaction.trigger.strategy",
    delta_commits "compaction-delta-commits" => "compaction.delta_commits",
    delta_seconds "compaction-delta-seconds" => "compaction.delta_seconds",
    tasks "compaction-tasks" => "compaction.tasks",
    max_memory "compaction-max-memory" => "compaction.max_memory",
    target_io "compaction-target-io" => "compaction.target_io",
    policy "clean-policy" => "clean.policy",
    retain_commits "clean-retain-commits" => "clean.retain_commits",
    retain_hours "clean-retain-hours" => "clean.retain_hours",
    retain_file_versions "clean-retain-file-versions" => "clean.retain_file_versions",
    min_commits "archive-min-commits" => "archive.min_commits",
    max_commits "archive-max-commits" => "archive.max_commits",
    spill_folder "spillable_map_path" => "state.local-dir",
}

impl CompactArgs {
    /// Returns the options, with the defaults of Hudi's compactor, and whether they set a trigger.
    fn options(&self) -> Result<(Options, bool)> {
        let mut given = self.shorthands.given();
        // To Hudi, -1 tasks means as many as there is work for, so the option is left unset.
        given.retain(|(_, option, value)| {
            (*option, value.as_deref()) != ("compaction.tasks", Some("-1"))
        });
        let timeout = self
            .job_max_processing_time_ms
            .filter(|ms| *ms > 0)
            .map(|ms| ms.div_ceil(1000).to_string());
        given.push(("--job-max-processing-time-ms", "compaction.timeout.seconds", timeout));
        let cleans = self.shorthands.clean_async_enabled.then(|| "true".to_owned());
        given.push(("--clean-async-enabled", "clean.async.enabled", cleans));
        let mut options = self.options.gather(&given)?;
        let triggers = Vec::from_iter(TRIGGERS.into_iter().filter(|it| options.contains_key(*it)));
        let has_trigger = !triggers.is_empty();
        // Otherwise the default of one commit would make every plan due.
        if triggers == ["compaction.delta_seconds"] {
            options.insert("compaction.trigger.strategy".to_owned(), "time_elapsed".to_owned());
        }
        for (option, default) in
            [("compaction.delta_commits", "1"), ("clean.async.enabled", "false")]
        {
            options.entry(option.to_owned()).or_insert(default.to_owned());
        }
        Ok((options, has_trigger))
    }

    /// Returns how many plans a round may run, or `None` for no limit.
    fn plans_max(&self) -> Result<Option<usize>> {
        match (self.plan_select_strategy, self.max_num_plans, self.target_instants.is_empty()) {
            (None | Some(Selection::All), None, true)
            | (None | Some(Selection::Instants), None, false) => Ok(None),
            (None | Some(Selection::NumInstants), count, true) => Ok(count.or(Some(1))),
            _ => Err(UsageError(
                "--plan-select-strategy num_instants goes with --max-num-plans, `instants` \
                 needs --target-instants, and `all` takes neither"
                    .to_owned(),
            )
            .into()),
        }
    }
}

pub(crate) async fn run(args: CompactArgs) -> Result<()> {
    let (options, has_trigger) = args.options()?;
    let request = CompactRequest::default()
        .schedule(args.schedule)
        .only_if_due(has_trigger)
        .newest_first(args.seq == Order::Lifo)
        .max_plans(args.plans_max()?)
        .instants(args.target_instants.clone());
    if args.retry_last_failed_job {
        tracing::warn!("--retry-last-failed-job has no effect: weir always finishes a failed plan");
    }
    args.metrics.serve().await?;
    let table = args.table.as_ref().or(args.path.as_ref()).map_or("", String::as_str);
    let (schedules, is_service) = (args.schedule, args.service);
    // A service prints nothing for a round that did nothing.
    let builder = builder(table, options).on_event(move |event| match event {
        Event::NothingToCompact { has_logs } if !is_service => {
            say(nothing_to_do(schedules, has_logs))
        }
        Event::Cleaned(it) if is_service && it.deleted.files == 0 && it.archived_instants == 0 => {}
        other => show(other),
    });
    let (ceiling, stop) = (fit_memory(&builder)?, stop_signal(|| ())?);
    let mut maintenance = builder.open().await?;
    if let Some(time) = args.target_instants.iter().find(|it| !maintenance.has_instant(**it)) {
        bail!(UsageError(format!("there is no plan {time}. `weir timeline` lists the instants")));
    }
    if args.dry_run {
        let dry_run = maintenance.compact_dry_run(&request).await?;
        let new = (dry_run.to_plan.files > 0)
            .then(|| format!("Would plan to compact {}", amount(dry_run.to_plan)));
        print_plans(
            "compaction",
            &dry_run.pending,
            new,
            nothing_to_do(schedules, dry_run.has_logs),
        )?;
        return dry_run.clean.as_ref().map_or(Ok(()), clean::print_dry_run);
    }
    // An error at start-up ends the command, and is not retried.
    maintenance.refresh().await?;
    if args.service {
        tracing::info!("compacting {table} until stopped; memory stays under {ceiling}");
    }
    let mut retries = args.retry;
    loop {
        let work = async |table: &mut Maintenance| table.compact(&request).await.map(drop);
        let outcome = unless_stopped(&mut maintenance, &stop, work).await;
        let is_stopped = stop.clone().now_or_never().is_some();
        let kind = |error: &anyhow::Error| error.downcast_ref::<Error>().map(Error::kind);
        if outcome.as_ref().is_err_and(|error| kind(error) == Some(ErrorKind::Fenced)) {
            return outcome;
        }
        if args.service && is_stopped {
            return Ok(());
        }
        if !args.service && (is_stopped || outcome.is_ok() || retries == 0) {
            return outcome;
        }
        retries = retries.saturating_sub(1);
        let interval = Duration::from_secs(args.min_compaction_interval_seconds.into());
        let pause = if args.service { interval.max(RETRY_PAUSE) } else { RETRY_PAUSE };
        if let Err(error) = outcome.map_err(|error| describe(&error)) {
            tracing::warn!("the round has failed, and is tried again in {pause:?}: {error}");
            HEALTH.fail_after(
                HEALTH_CHECK,
                Duration::ZERO,
                format!("the last round has failed: {error}"),
            );
        } else {
            HEALTH.pass(HEALTH_CHECK);
        }
        // The pause ends early at a signal, which the next pass notices.
        let _ = tokio::time::timeout(pause, stop.clone()).await;
    }
}

fn nothing_to_do(schedules: bool, has_logs: bool) -> &'static str {
    match (has_logs, schedules) {
        (false, _) => "Nothing to compact: the table has no logs.",
        (true, true) => "Nothing to compact: no plan is due.",
        (true, false) => {
            "Nothing to compact: no plan is pending. --schedule plans whatever has logs."
        }
    }
}
