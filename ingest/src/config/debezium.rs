//! Settings for what Debezium's events do not say about themselves.

use serde::{Deserialize, Serialize};

/// How a pipeline applies Debezium's events. By default it stops wherever it would have to guess.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DebeziumConfig {
    /// The connector's `decimal.handling.mode`, for events without a schema. The table remembers
    /// it. With flattened rows, `String` says that no text is a decimal in base64.
    pub decimal_handling: Option<DecimalMode>,
    /// Stores the values of events without a schema as they are: a date as its number of days, and
    /// a decimal or bytes as base64.
    pub accept_untyped: bool,
    /// Declares that the source sends complete old rows, so that a zero or an empty string in one
    /// is taken as its real value.
    pub whole_old_rows: bool,
    /// Declares that the table's key is unique and never changes, although it differs from the
    /// message key. For files, it declares that this is the source's primary key.
    pub trust_key: bool,
    /// Lets events replace stored rows, even rows that may come from later events. This also
    /// applies to plain messages when a topic is read again.
    pub events_win: bool,
    /// Stores the `__deleted` field of flattened events as an ordinary column, instead of deleting
    /// the row.
    pub soft_deletes: bool,
    /// What happens to the stored rows that a later snapshot lacks. By default they stop the run.
    pub on_snapshot: Option<OnSnapshot>,
    /// What happens to an event that the table may already have, if the table has no key or has got
    /// another key since. By default that stops the run.
    pub on_repeat: Option<OnRepeat>,
}

/// What a later snapshot does to the stored rows that it lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum OnSnapshot {
    /// It deletes them, because the snapshot has the whole table.
    Replace,
    /// It keeps them, because the snapshot is filtered.
    Merge,
    /// Like `Replace`, even for a snapshot of one row that may have been interrupted.
    Force,
}

impl OnSnapshot {
    /// Returns whether a snapshot deletes the rows that it lacks.
    pub(crate) fn replaces(self, is_surely_whole: bool) -> bool {
        self == Self::Force || self == Self::Replace && is_surely_whole
    }
}

/// What a table without a key does with an insert that may have been delivered before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum OnRepeat {
    /// It leaves the insert out.
    Skip,
    /// It adds the row.
    Keep,
}

/// How the connector writes a decimal into a string.
// Tables store these names.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum DecimalMode {
    /// As its unscaled digits in base64.
    Precise,
    /// As its digits.
    String,
}
