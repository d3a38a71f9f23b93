//! Reading a whole table: a snapshot of its rows, or the stream of its changes.

pub(crate) mod first_commit;
pub(crate) mod follow;
pub(crate) mod rounds;
pub(crate) mod rows;
pub(crate) mod split;
pub(crate) mod split_reader;
pub(crate) mod table;
