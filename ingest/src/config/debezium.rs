//! What a user can tell about Debezium's events that they do not tell themselves.

use serde::{Deserialize, Serialize};

/// How a pipeline applies Debezium's events. By default it stops wherever it would have to guess.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DebeziumConfig {
    /// The connector's `decimal.handling.mode`, for events without a schema. The table remembers it.
    pub decimal_handling: Option<DecimalMode>,
    /// Stores the values of events without a schema as they are: a date as its number of days, and
    /// a decimal or bytes as base64.
    pub accept_untyped: bool,
    /// The source sends whole old rows, so a zero or an empty string in one is its true value.
    pub whole_old_rows: bool,
    /// The table's key is unique and never changes, although the messages have another.
    pub trust_key: bool,
    /// Applies events over the stored rows, although those may come from later events. It also holds
    /// for the plain messages of a topic that is read again.
    pub events_win: bool,
    /// Stores `__deleted` of flattened rows as a column, and deletes no row for it.
    pub soft_deletes: bool,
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
