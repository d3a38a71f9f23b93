//! The parts of a sink, for a host such as Flink, whose numbered barriers flow with the rows.
//!
//! The [`Leader`] is the coordinator. Each [`Member`], a write task or an assigner, ends a
//! checkpoint at a barrier and reports to it. The [`Keeper`] comes behind them all: it fetches what
//! the host must store for a barrier, and commits once that is stored. [`Worker`]s run the services.

mod cuts;
mod gatherer;
mod keeper;
mod leader;
mod member;
mod outline;
mod protocol;
mod saved;
mod worker;

use std::sync::Arc;

use object_store::ObjectStore;
use weir_storage::{Clock, Ids};

pub use self::keeper::Keeper;
pub use self::leader::{Leader, Start};
pub use self::member::{Event, Member};
pub use self::outline::Outline;
pub use self::worker::Worker;
use crate::environment::Environment;
use crate::parts::Ticket;

/// What the host gives to one part of a job: memory, a store, local disk, a clock and ids.
#[derive(Clone, Debug)]
#[must_use]
pub struct Host {
    environment: Environment,
    memory_bytes: usize,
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

    /// Labels the part's metrics with this number, to tell them from those of other parts.
    pub fn metrics_scope(mut self, scope: u64) -> Self {
        self.environment.metrics_scope = Some(scope);
        self
    }

    /// Returns the ticket with this host's folder for local files.
    fn adapt(&self, ticket: &Ticket) -> Ticket {
        let mut ticket = ticket.clone();
        if let Some(folder) = &self.local_dir {
            ticket.0.options.entry("state.local-dir".to_owned()).or_insert(folder.clone());
        }
        ticket
    }
}
