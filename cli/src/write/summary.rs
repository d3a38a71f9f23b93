//! The text that is printed at the start and at the end of a write.

use indicatif::{HumanBytes, HumanCount};
use weir_ingest::Summary;
use weir_writer::{DryRun, type_name};

use crate::report::{counted, say};

/// The widest that the column of names gets. A longer name shifts only its own type to the right.
const NAME_WIDTH_MAX: usize = 60;
const TYPE_WIDTH_MAX: usize = 1000;

/// Describes a table, with its columns and the names that they had in the input.
pub(crate) fn table(heading: &str, table: &DryRun, renamed: &[(String, String)]) -> String {
    let schema = table.schema();
    let lengths = schema.fields().iter().map(|field| field.name().len());
    let width = lengths.max().unwrap_or(0).min(NAME_WIDTH_MAX);
    let mut text = format!("{heading}: {}", table.description());
    for field in schema.fields() {
        let required = if field.is_nullable() { "" } else { ", required" };
        let type_name = type_name(field.data_type());
        let cut = if type_name.len() > TYPE_WIDTH_MAX { " ..." } else { "" };
        text +=
            &format!("\n  {:width$}  {type_name:.TYPE_WIDTH_MAX$}{cut}{required}", field.name());
    }
    for (given, stored) in renamed {
        text += &format!("\n  {given:?} is renamed to {stored}, a name that Avro can hold");
    }
    text
}

pub(crate) fn written(Summary { stats, is_keyed, elapsed, .. }: &Summary) -> String {
    let mut rows =
        format!("{} in: {} written", counted(stats.rows_in, "row"), HumanCount(stats.rows_written));
    if *is_keyed {
        let (deleted, merged) = (HumanCount(stats.rows_deleted), HumanCount(stats.rows_merged));
        rows += &format!(", {deleted} deleted, {merged} merged with another row of the same key");
    }
    if stats.rows_moved > 0 {
        rows += &format!("; {} changed partition", HumanCount(stats.rows_moved));
    }
    let (commits, files, seconds) =
        (counted(stats.commits, "commit"), counted(stats.files, "file"), elapsed.as_secs_f64());
    let rate = HumanCount((stats.rows_in as f64 / seconds) as u64);
    format!(
        "{rows}\n{commits}, {files}, {} in {seconds:.2} s: {rate} rows/s",
        HumanBytes(stats.bytes)
    )
}

pub(super) fn dry_run(Summary { stats, distinct_keys, rejected, .. }: &Summary) -> String {
    let mut outcome = format!("{} would be taken in", counted(stats.rows_in, "row"));
    if let Some(keys) = *distinct_keys {
        let (keys, merged) = (counted(keys, "key"), counted(stats.rows_in - keys, "row"));
        outcome += &format!(", with {keys}: {merged} would merge with another of the same key");
    }
    if *rejected > 0 {
        outcome += &format!("; {} would be rejected", counted(*rejected, "record"));
    }
    outcome + ". Nothing was written."
}

/// Says what a run has written, and what it has put into the folder of `dead_letters`.
pub(super) fn say_outcome(outcome: &Summary, dead_letters: Option<&str>) {
    say_hot_keys(&outcome.hot_keys);
    say(written(outcome));
    if let Some(folder) = dead_letters.filter(|_| outcome.rejected > 0) {
        say(format_args!("{} rejected, and kept in {folder}", counted(outcome.rejected, "record")));
    }
}

pub(super) fn say_hot_keys(keys: &[(String, f64)]) {
    let named = |(key, share): &(String, f64)| {
        format!("{:?} has {:.0} %", key.chars().take(100).collect::<String>(), 100.0 * share)
    };
    if !keys.is_empty() {
        say(format_args!(
            "The rows are skewed. The hottest keys: {}",
            keys.iter().map(named).collect::<Vec<_>>().join(", ")
        ));
    }
}
