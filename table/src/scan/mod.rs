//! Reading a whole table: a snapshot of its rows, or the stream of its changes.

mod changed_rows;
pub(crate) mod follow;
pub(crate) mod rows;
pub(crate) mod table;
