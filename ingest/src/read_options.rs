//! What sources and formats know of a run before its table is known.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::config::debezium::DebeziumConfig;
use crate::config::format::FormatConfig;
use crate::limits::ReadMemory;
use crate::syntax::scalar::TextStyle;
use crate::unpacker::Unpacker;

#[derive(Clone)]
#[cfg_attr(test, derive(Default))]
pub(crate) struct ReadOptions {
    pub(crate) format: FormatConfig,
    pub(crate) debezium: DebeziumConfig,
    /// This has the run's own transforms, and once the source has resumed, those of the table too.
    pub(crate) unpacker: Arc<Unpacker>,
    pub(crate) memory: ReadMemory,
    pub(crate) cancellation: CancellationToken,
    /// Whether a value such as `007` is rejected for a numeric column. It may be a code, unless the
    /// user has given a schema.
    pub(crate) keeps_zeros: bool,
    /// The ordering fields that the options give a new table.
    pub(crate) ordering_fields: Vec<String>,
    /// A new table's key, ordering and partition fields, which cannot be added later.
    pub(crate) defining_columns: Vec<String>,
    /// Whether the options give a new table no key.
    pub(crate) lacks_key: bool,
    /// Whether schema evolution is off, so that no column can be added later.
    pub(crate) is_frozen: bool,
    /// Whether a bad record is passed on as a reject, instead of ending the input.
    pub(crate) keeps_rejects: bool,
}

impl ReadOptions {
    pub(crate) fn text_style(&self, is_sampled: bool) -> TextStyle {
        let FormatConfig { decimal_comma, date_order, .. } = self.format;
        TextStyle { decimal_comma, date_order, is_sampled, keeps_zeros: self.keeps_zeros }
    }

    /// Returns the same options for a pass that continues past bad records.
    pub(crate) fn lenient(&self) -> Self {
        Self { keeps_rejects: true, ..self.clone() }
    }
}
