//! What the Flink connector uses beyond the public API. It changes without notice.

pub use weir_table::TableConfig;

pub use crate::cluster::{Event, Host, Keeper, Leader, Member, Outline, Start, Worker};
use crate::parts::Ticket;

/// The configuration of a ticket's table, which may have more than the options repeat.
pub fn table_config(ticket: &Ticket) -> &TableConfig {
    &ticket.0.table
}
