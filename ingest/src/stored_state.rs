//! What a table's positions say of its inputs and its columns, for the commands that change it.

use std::collections::BTreeMap;

use weir_writer::maintenance::RestoreReport;
use weir_writer::{Positions, Result};

use crate::config::columns::ColumnConfig;
use crate::config::kafka::listed;
use crate::error::into_public;
use crate::source::files::position::{FILE, Position};
use crate::source::kafka::cursor::{self, Cursor};
use crate::stored;
use crate::transform::remembered::Transforms;

/// The inputs that some positions are of.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Inputs {
    /// Each topic's next offsets, in the form that [`StartingOffsets`](crate::StartingOffsets) parses.
    pub topics: BTreeMap<String, String>,
    /// The path or URL of each file.
    pub files: Vec<String>,
}

impl Inputs {
    /// Returns the inputs that a restore gives back to be read again.
    pub fn undone_by(restore: &RestoreReport) -> Self {
        // A file's position also changes when a run only learns more about the same content.
        let loaded = |key: &str, json: &str| {
            Position::parse(key, json).ok().map(|it| (it.rows, it.xxh3, it.deletes))
        };
        let mut positions = restore.undone_positions.clone();
        positions.retain(|key, json| {
            let restored = restore.restored_positions.get(key).and_then(|it| loaded(key, it));
            restored.is_none() || restored != loaded(key, json)
        });
        Self::of(&positions)
    }

    /// Returns the topics and the files that have any of these positions.
    pub fn of(positions: &Positions) -> Self {
        let topics = cursor::topics(positions);
        let offsets = |topic: &str| {
            let cursors = cursor::of_topic(topic, positions).unwrap_or_default();
            let offsets = cursors.iter().map(|(partition, it)| (*partition, it.offset)).collect();
            (topic.to_owned(), listed(&offsets))
        };
        let files = positions
            .iter()
            .filter(|(_, it)| !it.is_empty())
            .filter_map(|(key, _)| key.strip_prefix(FILE));
        Self { topics: topics.map(offsets).collect(), files: files.map(str::to_owned).collect() }
    }
}

/// How far one input is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputPosition {
    /// A partition of a topic.
    Partition {
        /// The offset of the next record to read.
        offset: i64,
        /// The timestamp of the record before it, in milliseconds since 1970, if that is known.
        last_millis: Option<i64>,
    },
    /// A file.
    File {
        /// The rows loaded, counted from its start.
        rows: u64,
        /// Whether it had no more rows.
        is_whole: bool,
    },
}

impl InputPosition {
    /// Reads one of a table's positions. Returns `None` unless it is of a partition or a file, in a form
    /// that this version knows.
    pub fn of(key: &str, value: &str) -> Option<Self> {
        if key.starts_with(FILE) {
            let Position { rows, whole, .. } = Position::parse(key, value).ok()?;
            return Some(Self::File { rows, is_whole: whole });
        }
        key.strip_prefix(cursor::PREFIX)?;
        let Cursor { offset, last, .. } = stored::parse(key, value, cursor::VERSION).ok()?;
        Some(Self::Partition { offset, last_millis: last.and_then(|record| record.millis) })
    }
}

/// Returns the text that a table with these positions stores for a value of `column`. That is its hash if the
/// table hashes the column, for which `config` must have the key. A hash is returned as it is.
pub fn stored_text(
    positions: &Positions,
    config: &ColumnConfig,
    column: &str,
    text: &str,
) -> Result<String> {
    let is_hash = text.len() == 64 && text.bytes().all(|it| it.is_ascii_hexdigit());
    let stored = || {
        if is_hash || !Transforms::of_table(positions)?.hashes(column) {
            return Ok(text.to_owned());
        }
        let editor = Transforms::new(positions, config)?.editor(&Default::default());
        Ok(editor.map_or(text.to_owned(), |it| it.hash(text)))
    };
    stored().map_err(into_public)
}
