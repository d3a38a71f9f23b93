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

pub use self::keeper::Keeper;
pub use self::leader::{Leader, Start};
pub use self::member::{Event, Member};
pub use self::outline::Outline;
pub use self::worker::Worker;
use crate::parts::Ticket;

/// What the host gives one part.
#[derive(Clone, Debug, Default)]
pub struct Host {
    /// The table's store, unless the environment describes it.
    pub store: Option<Arc<dyn ObjectStore>>,
    /// All that the part may use.
    pub memory_bytes: usize,
    /// For local files, unless the options name a folder.
    pub folder: Option<String>,
    /// The label of the part's metrics.
    pub scope: u64,
}

impl Host {
    fn adapt(&self, ticket: &Ticket) -> Ticket {
        let mut ticket = ticket.clone();
        ticket.0.scope = Some(self.scope);
        if let Some(folder) = &self.folder {
            ticket.0.options.entry("state.local-dir".to_owned()).or_insert(folder.clone());
        }
        ticket
    }
}
