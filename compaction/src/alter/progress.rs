//! How far an alteration has come.

use std::sync::Arc;

use async_trait::async_trait;
use weir_storage::Meter;

use crate::Signals;

/// A step of an alteration. Each amount is in bytes of the stored files.
#[derive(Clone, Copy, Debug)]
pub enum AlterProgress {
    /// The check of the rows begins to read this much.
    CheckingRows(u64),
    /// The check of the new keys begins to read this much.
    CheckingKeys(u64),
    /// The running check has read this much more.
    Checked(u64),
    /// The rewrite begins to read this much.
    Rewriting(u64),
    /// The rewrite has read this much more.
    Rewritten(u64),
}

/// Is called at each step, from any thread.
pub type ShowProgress = Arc<dyn Fn(AlterProgress) + Send + Sync>;

/// Limits the rate of the rewrite's reads, and reports them.
pub(super) struct RewriteMeter {
    pub(super) signals: Arc<Signals>,
    pub(super) show: ShowProgress,
}

#[async_trait]
impl Meter for RewriteMeter {
    async fn read(&self, bytes: u64) {
        self.signals.throttle_io(bytes).await;
        (self.show)(AlterProgress::Rewritten(bytes));
    }
}

impl std::fmt::Debug for RewriteMeter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RewriteMeter").finish_non_exhaustive()
    }
}
