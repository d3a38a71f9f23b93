//! What a host can see of the table services while they run.

use std::sync::Arc;

use weir_compaction::Signals;

/// The backlog and the progress of a table's services, for a host's backpressure, health checks and
/// progress bars.
#[derive(Clone, Debug)]
pub struct ServiceSignals(pub(crate) Arc<Signals>);

impl ServiceSignals {
    /// Whether rows should wait, because the logs exceed `compaction.backlog.max_size` and a
    /// compaction is working on them.
    pub fn pushes_back(&self) -> bool {
        self.0.pushes_back()
    }

    /// Waits until [`Self::pushes_back`] is false. Cancelling it loses nothing.
    pub async fn room(&self) {
        self.0.room().await;
    }

    /// The bytes that the running plan has read, and has to read in all. Both are 0 while none runs.
    pub fn progress(&self) -> (u64, u64) {
        self.0.progress()
    }
}
