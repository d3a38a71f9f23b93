//! `weir compact`, with the flags of Hudi's offline compactor.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use futures::FutureExt;
use weir_compaction::{Services, When};
use weir_storage::{Error, ErrorKind};
use weir_timeline::{Action, Instant, InstantTime};
use weir_writer::internal::offline_settings;

use super::{amount, clean, context, fit_memory, run_plan, unless_stopped};
use crate::input::WrongCall;
use crate::monitor::{MetricsFlag, health};
use crate::options::{OptionFlags, Options};
use crate::report::{describe, say, stdout};
use crate::signal::stop_signal;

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
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = CHOOSING)]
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
            /// Clean and archive after each round: clean.async.enabled, which is off here by default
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
    /// The options, with the defaults of Hudi's compactor, and what a plan waits for.
    fn options(&self) -> Result<(Options, When)> {
        let mut given = self.shorthands.given();
        // To Hudi that means as many as there is work for.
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
        let has_trigger = TRIGGERS.iter().any(|option| options.contains_key(*option));
        for (option, default) in
            [("compaction.delta_commits", "1"), ("clean.async.enabled", "false")]
        {
            options.entry(option.to_owned()).or_insert(default.to_owned());
        }
        Ok((options, if has_trigger { When::Due } else { When::Now }))
    }

    /// How many plans a round may run.
    fn plans_max(&self) -> Result<usize> {
        match (self.plan_select_strategy, self.max_num_plans, self.target_instants.is_empty()) {
            (None | Some(Selection::All), None, true) | (None | Some(Selection::Instants), None, false) => Ok(usize::MAX),
            (None | Some(Selection::NumInstants), count, true) => Ok(count.unwrap_or(1)),
            _ => Err(WrongCall(
                "--plan-select-strategy num_instants goes with --max-num-plans, `instants` needs --target-instants, and `all` takes neither".to_owned(),
            ).into()),
        }
    }

    fn chosen(&self, services: &Services) -> Result<Vec<Instant>> {
        let mut plans = services.pending(Action::Compaction);
        plans.retain(|plan| {
            self.target_instants.is_empty() || self.target_instants.contains(&plan.time)
        });
        if self.seq == Order::Lifo {
            plans.reverse();
        }
        plans.truncate(self.plans_max()?);
        Ok(plans)
    }
}

pub(crate) async fn run(args: CompactArgs) -> Result<()> {
    let (options, when) = args.options()?;
    args.plans_max()?;
    let (settings, retention) = offline_settings(&options, false)?;
    if args.retry_last_failed_job {
        tracing::warn!("--retry-last-failed-job has no effect: weir always finishes a failed plan");
    }
    args.metrics.serve().await?;
    let (ceiling, cleans, stop) = (fit_memory(&settings), settings.cleans, stop_signal(|| ())?);
    let table = args.table.as_ref().or(args.path.as_ref()).map_or("", String::as_str);
    let mut services = Services::open(context(table)?, settings).await?;
    let timeline = services.meta_client().timeline();
    if let Some(time) = args.target_instants.iter().find(|time| timeline.get(**time).is_none()) {
        return Err(WrongCall(format!(
            "there is no plan {time}. `weir timeline` lists the instants"
        ))
        .into());
    }
    if args.dry_run {
        preview(&args, &mut services, when).await?;
        return if cleans { clean::preview(&mut services, retention).await } else { Ok(()) };
    }
    services.look().await?;
    services.retain(retention).await?;
    if args.service {
        tracing::info!("compacting {table} until stopped; memory stays under {ceiling}");
    }
    let mut retries = args.retry;
    loop {
        let work = async |services: &mut Services| round(&args, services, when, cleans).await;
        let outcome = unless_stopped(&mut services, &stop, work).await;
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
            health::fail_after(
                HEALTH_CHECK,
                Duration::ZERO,
                format!("the last round has failed: {error}"),
            );
        } else {
            health::pass(HEALTH_CHECK);
        }
        let _has_passed_or_is_stopped = tokio::time::timeout(pause, stop.clone()).await;
    }
}

/// A plan that fails holds up no other. The first failure is returned.
async fn round(
    args: &CompactArgs,
    services: &mut Services,
    when: When,
    cleans: bool,
) -> Result<()> {
    services.look().await?;
    let (mut outcome, mut tried) = (Ok(()), Vec::new());
    let mut note = |step: Result<()>| match step {
        Err(error) if outcome.is_err() => tracing::warn!("{}", describe(&error)),
        Err(error) => outcome = Err(error),
        Ok(()) => {}
    };
    // A group is in one plan at a time, so the later logs of an older plan's groups need a second turn.
    let has_older = args.schedule && !services.pending(Action::Compaction).is_empty();
    let turns = if has_older && args.plans_max()? == usize::MAX { 2 } else { 1 };
    for _ in 0..turns {
        if args.schedule {
            let planned = services.plan_compaction(when).await;
            planned
                .iter()
                .flatten()
                .for_each(|plan| say(format_args!("Planned compaction {}", plan.time)));
            note(planned.map(drop).map_err(Into::into));
        }
        for plan in args.chosen(services)? {
            if !tried.contains(&plan.time) {
                tried.push(plan.time);
                note(run_plan(services, &plan).await.map(drop));
            }
        }
    }
    if tried.is_empty() && !args.service && services.pending(Action::Compaction).is_empty() {
        say(nothing_to_do(args, services));
    }
    note(services.lift_upsert_guard().await.map_err(Into::into));
    if cleans {
        note(clean::clean_and_archive(services, args.service).await);
    }
    outcome
}

fn nothing_to_do(args: &CompactArgs, services: &Services) -> &'static str {
    match services.meta_client().view().totals().log_bytes {
        0 => "Nothing to compact: the table has no logs.",
        _ if args.schedule => "Nothing to compact: no plan is due.",
        _ => "Nothing to compact: no plan is pending. --schedule plans whatever has logs.",
    }
}

async fn preview(args: &CompactArgs, services: &mut Services, when: When) -> Result<()> {
    let mut lines = Vec::new();
    for plan in args.chosen(services)? {
        lines.push(format!(
            "Would run compaction {}: {}",
            plan.time,
            amount(services.input_of(&plan).await?)
        ));
    }
    if args.schedule {
        let size = services.preview_compaction(when).await?;
        lines.extend((size.files > 0).then(|| format!("Would plan to compact {}", amount(size))));
    }
    if lines.is_empty() {
        lines.push(nothing_to_do(args, services).to_owned());
    }
    Ok(writeln!(stdout(), "{}", lines.join("\n"))?)
}
