//! What a host gives to each part of a job.

use std::sync::Arc;

use object_store::ObjectStore;
use weir_storage::{Clock, Ids, Result, Storage};

use crate::environment::Environment;
use crate::parts::Ticket;

/// Fails unless weir can make a store for this path or URL from the environment variables. It makes
/// no request. Call it within a tokio runtime.
pub fn check_location(location: &str) -> Result<()> {
    Storage::open(location).map(drop)
}

/// What the host gives to one part of a job: memory, a store, local disk, a clock and ids.
#[derive(Clone, Debug)]
#[must_use]
pub struct Host {
    pub(super) environment: Environment,
    pub(super) memory_bytes: usize,
    local_dir: Option<String>,
}

impl Host {
    /// Lets the part use this much memory in all.
    pub fn new(memory_bytes: usize) -> Self {
        Self { environment: Environment::default(), memory_bytes, local_dir: None }
    }

    /// See [`SinkBuilder::store`](crate::SinkBuilder::store).
    pub fn store(mut self, store: Arc<dyn ObjectStore>) -> Self {
        self.environment.store = Some(store);
        self
    }

    /// Sets the clock for the instant times of table services and the expiry of index entries.
    pub fn clock(mut self, clock: Arc<dyn Clock>) -> Self {
        self.environment.clock = clock;
        self
    }

    /// Sets the source of ids. No two parts may produce the same id.
    pub fn ids(mut self, ids: Arc<dyn Ids>) -> Self {
        self.environment.ids = ids;
        self
    }

    /// Sets the folder for spills and the index, unless the option `state.local-dir` names one.
    pub fn local_dir(self, folder: impl Into<String>) -> Self {
        Self { local_dir: Some(folder.into()), ..self }
    }

    /// Labels the part's metrics with this number under [`SCOPE_LABEL`](super::SCOPE_LABEL), to
    /// tell them from those of other parts.
    pub fn metrics_scope(mut self, scope: u64) -> Self {
        self.environment.metrics_scope = Some(scope);
        self
    }

    /// Returns the ticket with this host's folder for local files.
    pub(super) fn adapt(&self, ticket: &Ticket) -> Ticket {
        let mut ticket = ticket.clone();
        if let Some(folder) = &self.local_dir {
            ticket.0.options.entry("state.local-dir".to_owned()).or_insert(folder.clone());
        }
        ticket
    }
}
