//! The store, the clock and the source of ids that a host passes in.

use std::sync::Arc;

use object_store::ObjectStore;
use weir_storage::{Clock, Ids, RandomIds, Result, Storage, SystemClock};
use weir_timeline::{TableContext, open_storage};

use crate::memory;

#[derive(Clone, Debug)]
pub(crate) struct Environment {
    /// If this is `None`, the table's location and the environment variables describe the store.
    pub(crate) store: Option<Arc<dyn ObjectStore>>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) ids: Arc<dyn Ids>,
    /// A label that tells this part's metrics from those of other parts in the same process.
    pub(crate) metrics_scope: Option<u64>,
    /// The memory for write tasks and workers, if that is not what the machine has.
    pub(crate) memory_bytes: Option<usize>,
}

impl Default for Environment {
    fn default() -> Self {
        let (clock, ids) = (Arc::new(SystemClock), Arc::new(RandomIds));
        Self { store: None, clock, ids, metrics_scope: None, memory_bytes: None }
    }
}

impl Environment {
    pub(crate) fn storage(&self, location: &str) -> Result<Storage> {
        Ok(open_storage(location, self.store.clone())?.scoped(self.metrics_scope))
    }

    pub(crate) fn available_bytes(&self) -> usize {
        self.memory_bytes.unwrap_or_else(memory::available_bytes)
    }

    pub(crate) fn table_context(&self, storage: Storage) -> TableContext {
        TableContext { storage, clock: self.clock.clone(), ids: self.ids.clone() }
    }
}
