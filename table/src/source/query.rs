//! The options that choose a source's rows.

use std::num::NonZeroUsize;

use weir_storage::{Message, Result, error};

use crate::options::{Options, Settings, Value};
use crate::scan::first_commit::FirstCommit;

const STREAMING: &str = "read.streaming.enabled";
const END: &str = "read.end-commit";
const COMMITS_MAX: &str = "read.commits.limit";
const SKIP_OVERWRITES: &str = "read.streaming.skip_insertoverwrite";
const QUERY_TYPE: &str = "hoodie.datasource.query.type";

/// Whether only a [`Source`](super::Source) takes the option.
pub fn is_source_option(name: &str) -> bool {
    [STREAMING, END, COMMITS_MAX, SKIP_OVERWRITES, QUERY_TYPE].contains(&name)
}

#[derive(Clone, Debug)]
pub(super) struct Query {
    pub(super) is_streaming: bool,
    pub(super) is_read_optimized: bool,
    pub(super) start: FirstCommit,
    pub(super) end: Option<String>,
    /// The most commits whose changes are merged into one round.
    pub(super) commits_max: usize,
    pub(super) skips_overwrites: bool,
}

impl Query {
    pub(super) fn new(given: &Options, settings: &Settings) -> Result<Self> {
        let mut faults = Vec::new();
        let is_streaming = value(given, STREAMING, &mut faults).unwrap_or(false);
        let query_type = given.get(QUERY_TYPE).map(|it| it.trim().to_ascii_lowercase());
        let is_incremental = query_type.as_deref() == Some("incremental");
        let usual = if is_streaming || is_incremental {
            FirstCommit::Latest
        } else {
            FirstCommit::Earliest
        };
        let start = FirstCommit::given(settings).unwrap_or(usual);
        let query = Self {
            is_streaming,
            is_read_optimized: query_type.as_deref() == Some("read_optimized"),
            start,
            end: value(given, END, &mut faults),
            commits_max: value(given, COMMITS_MAX, &mut faults)
                .map_or(usize::MAX, NonZeroUsize::get),
            skips_overwrites: value(given, SKIP_OVERWRITES, &mut faults).unwrap_or(false),
        };
        if !matches!(
            query_type.as_deref(),
            None | Some("snapshot" | "read_optimized" | "incremental")
        ) {
            faults.push(
                format!("{QUERY_TYPE} must be snapshot, read_optimized or incremental").into(),
            );
        }
        if is_streaming && query.is_read_optimized {
            let cause = "changes are in logs too, so they cannot be read optimized";
            faults.push(format!("{cause}. Remove {QUERY_TYPE} or {STREAMING}").into());
        }
        if is_streaming && query.end.is_some() {
            faults.push(format!("a stream has no end. Remove {END} or {STREAMING}").into());
        }
        match faults.is_empty() {
            true => Ok(query),
            false => Err(error!(InvalidOptions, [Message::lines(faults)])),
        }
    }
}

fn value<T: Value>(given: &Options, name: &str, faults: &mut Vec<Message>) -> Option<T> {
    let text = given.get(name)?.trim();
    let value = T::parse(text);
    if value.is_none() {
        faults.push(format!("{name} cannot be `{text}`. Give {}", T::expected()).into());
    }
    value
}
