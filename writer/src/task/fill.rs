//! Requests to fill partial rows from a file group that they are not written to.

use std::fmt;

use arrow::array::BinaryArray;
use tokio::sync::oneshot;
use weir_table::Run;

use crate::router::GroupKey;

/// Partial rows that need the current values of their keys in one file group.
pub(crate) struct FillRequest {
    pub(crate) group: GroupKey,
    /// The keys of the rows.
    pub(crate) keys: BinaryArray,
    /// The rows, sorted by key. No key may occur twice, and their group column is ignored.
    pub(crate) rows: Run<'static>,
}

/// The requests for one task, each with the number that its filled rows get as their group.
pub(super) struct Fill {
    pub(super) requests: Vec<(u32, FillRequest)>,
    pub(super) reply: oneshot::Sender<Run<'static>>,
}

impl fmt::Debug for Fill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fill").field("requests", &self.requests.len()).finish_non_exhaustive()
    }
}
