//! `weir status`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use chrono::DateTime;
use indicatif::{HumanBytes, HumanCount, HumanDuration};
use weir_ingest::{InputPosition, dropped_columns, is_bookkeeping};
use weir_writer::maintenance::{Skew, Status, SyncStatus, TableType};

use super::{amount, builder};
use crate::options::OptionFlags;
use crate::report::{counted, spell, stdout};

/// A long list shows this many entries on a terminal.
const ENTRIES_SHOWN: usize = 5;

/// Show a table's size, backlog, pending plans, positions and skew, with advice
#[derive(clap::Args)]
pub(crate) struct StatusArgs {
    /// The table's path or URL
    table: String,

    /// Print a JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    options: OptionFlags,
}

pub(crate) async fn run(args: StatusArgs) -> Result<()> {
    let status = builder(&args.table, args.options.gather(&[])?).status().await?;
    let mut out = io::BufWriter::new(stdout());
    if args.json {
        let mut json = serde_json::to_value(&status)?;
        json["dropped_columns"] = dropped_columns(&status.positions).into();
        for (key, synced) in [("catalog", &status.catalog), ("iceberg", &status.iceberg)] {
            if let Some(error) = synced.as_ref().and_then(|it| it.error.as_ref()) {
                json[key]["error"] = error.spelled(spell).into();
            }
        }
        json["advice"] = advice(&status).into();
        writeln!(out, "{json:#}")?;
    } else {
        for (label, lines) in sections(&args.table, &status) {
            for (index, line) in lines.iter().enumerate() {
                writeln!(out, "{:15}{line}", if index == 0 { label } else { "" })?;
            }
        }
    }
    Ok(out.flush()?)
}

fn advice(status: &Status) -> Vec<String> {
    status.advice.iter().map(|it| it.spelled(spell)).collect()
}

fn sections(table: &str, status: &Status) -> Vec<(&'static str, Vec<String>)> {
    let kind = match status.table_type {
        None => "no commit yet",
        Some(_) if !status.is_keyed => "append-only",
        Some(TableType::MergeOnRead) => "MOR",
        Some(TableType::CopyOnWrite) => "COW",
    };
    let age = |seconds| HumanDuration(Duration::from_secs(seconds));
    let groups = format!(
        "{} in {}",
        counted(status.file_groups as u64, "file group"),
        counted(status.partitions as u64, "partition")
    );
    let logs =
        format!("{}; at most {} in a group", amount(status.log_files), status.most_logs_in_a_group);
    let last_commit = status.last_commit.zip(status.last_commit_age_seconds);
    let pending = status.pending.iter().map(|it| {
        format!("{} {}, {} for {}", it.action, it.instant, it.state, age(it.age_seconds))
    });
    let positions = status.positions.iter().filter(|(source, it)| !is_bookkeeping(source, it));
    let positions = positions.map(|(source, position)| {
        format!("{source}: {}", in_words(source, position)).replace(char::is_control, " ")
    });
    let skew = |part: &str, skew: &Option<Skew>| {
        let Skew { largest, bytes, times_the_mean, .. } = skew.as_ref()?;
        Some(format!(
            "{part} {largest} has {}, {times_the_mean:.1} times the mean",
            HumanBytes(*bytes)
        ))
    };
    let kept = status.kept_deletes;
    let deletes =
        format!("{}, in {} of the base files", counted(kept.keys, "key"), HumanBytes(kept.bytes));
    let dropped = dropped_columns(&status.positions).into_iter().map(|name| {
        format!("the source no longer has `{name}`, which `weir alter --drop` removes here too")
    });
    let has_logs = status.table_type == Some(TableType::MergeOnRead);
    let staleness = match status.log_files.files {
        0 => "none: the base files have every change".to_owned(),
        _ => format!(
            "the base files lack changes from up to {} ago",
            age(status.base_file_staleness_seconds)
        ),
    };
    let synced = |status: &Option<SyncStatus>| {
        let Some(SyncStatus { target, delay_seconds, error, .. }) = status else {
            return Vec::new();
        };
        let delay =
            delay_seconds.map_or("synced".to_owned(), |it| format!("behind for {}", age(it)));
        [format!("{target}: {delay}")]
            .into_iter()
            .chain(error.as_ref().map(|it| it.spelled(spell)))
            .collect()
    };
    vec![
        ("Table", vec![format!("{table}: {kind}, {groups}")]),
        (
            "Base files",
            vec![format!("{}, {}", amount(status.base_files), counted(status.base_rows, "row"))],
        ),
        ("Kept deletes", Vec::from_iter((kept.keys > 0).then_some(deletes))),
        ("Dropped", dropped.collect()),
        ("Log backlog", Vec::from_iter(has_logs.then_some(logs))),
        ("Staleness", Vec::from_iter(has_logs.then_some(staleness))),
        ("Catalog", synced(&status.catalog)),
        ("Iceberg", synced(&status.iceberg)),
        ("Old files", vec![format!("{}, for {}", amount(status.old_files), status.retention)]),
        ("Readable from", Vec::from_iter(status.readable_from.map(String::from))),
        (
            "Last commit",
            Vec::from_iter(
                last_commit.map(|(time, seconds)| format!("{time}, {} ago", age(seconds))),
            ),
        ),
        ("Timeline", vec![counted(status.active_instants as u64, "active instant")]),
        ("Pending", shortened(pending.collect())),
        ("Positions", shortened(positions.collect())),
        (
            "Skew",
            [skew("bucket", &status.bucket_skew), skew("partition", &status.partition_skew)]
                .into_iter()
                .flatten()
                .collect(),
        ),
        (
            "Amplification",
            Vec::from_iter(
                status
                    .write_amplification
                    .map(|it| format!("{it:.1} rows written for each that changed")),
            ),
        ),
        ("Advice", if status.advice.is_empty() { vec!["none".to_owned()] } else { advice(status) }),
    ]
}

/// Summarises a position of weir's own sources for display. Any other position is returned
/// unchanged.
fn in_words(source: &str, position: &str) -> String {
    match InputPosition::of(source, position) {
        Some(InputPosition::Partition { offset, last_millis }) => {
            match last_millis.and_then(DateTime::from_timestamp_millis) {
                Some(time) => format!("offset {offset}, after a record of {time}"),
                None => format!("offset {offset}"),
            }
        }
        Some(InputPosition::File { rows, is_whole: true }) => counted(rows, "row"),
        Some(InputPosition::File { rows, .. }) => format!("the first {}", counted(rows, "row")),
        _ => position.to_owned(),
    }
}

fn shortened(mut entries: Vec<String>) -> Vec<String> {
    if entries.is_empty() {
        entries.push("none".to_owned());
    } else if entries.len() > ENTRIES_SHOWN + 1 {
        let more = entries.drain(ENTRIES_SHOWN..).count();
        entries.push(format!("and {} more, which --json lists", HumanCount(more as u64)));
    }
    entries
}
