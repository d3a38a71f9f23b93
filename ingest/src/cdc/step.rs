//! A step for the whole table, which the pipeline takes once all rows before it are committed.

use weir_writer::Message;
use weir_writer::maintenance::AlterRequest;

use crate::cdc::order::Stamp;

#[derive(Clone, Debug)]
pub(crate) enum TableStep {
    /// Rewrites the table. `reason` is a clause that says what the source has done.
    Alter { request: Box<AlterRequest>, reason: String },
    /// Stops the run with `refusal` if any row has no value in `column`.
    RequireValues { column: String, refusal: Message },
    /// Notes which commits precede a later snapshot, in a table whose rows have no stamps.
    BeginSnapshot,
    /// Deals with the stored rows that a later snapshot lacks, which are those from before `start`.
    EndSnapshot { start: Stamp, may_be_cut_short: bool },
}

impl TableStep {
    pub(crate) fn alter(request: AlterRequest, reason: impl Into<String>) -> Self {
        Self::Alter { request: request.into(), reason: reason.into() }
    }
}
