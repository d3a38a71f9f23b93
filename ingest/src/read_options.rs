//! What sources and formats know of a run before its table is known.

use tokio_util::sync::CancellationToken;

use crate::config::debezium::DebeziumConfig;
use crate::config::format::FormatConfig;
use crate::limits::ReadMemory;

#[derive(Clone)]
#[cfg_attr(test, derive(Default))]
pub(crate) struct ReadOptions {
    pub(crate) format: FormatConfig,
    pub(crate) debezium: DebeziumConfig,
    pub(crate) memory: ReadMemory,
    pub(crate) cancellation: CancellationToken,
    /// Nobody has stated the types, so `007` may be a code, and is not taken for the number 7.
    pub(crate) keeps_zeros: bool,
    /// The ordering fields that the options give a new table.
    pub(crate) ordering_fields: Vec<String>,
    /// Its key, ordering and partition fields, which cannot be added later.
    pub(crate) defining_columns: Vec<String>,
    /// No column at all can be added later.
    pub(crate) is_frozen: bool,
    /// A bad record is passed on as such, and does not end the input.
    pub(crate) keeps_rejects: bool,
}

impl ReadOptions {
    /// The same options, for a pass that goes on past bad records.
    pub(crate) fn lenient(&self) -> Self {
        Self { keeps_rejects: true, ..self.clone() }
    }
}
