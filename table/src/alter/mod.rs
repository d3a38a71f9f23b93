//! What an alteration does to a table's definition and to its rows. It reads and writes no file.

mod columns;
mod expiry;
mod filter;
pub(crate) mod mapping;
pub(crate) mod placement;
pub(crate) mod plan;
pub(crate) mod request;
pub(crate) mod selection;
