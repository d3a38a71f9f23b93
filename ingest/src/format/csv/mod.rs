//! CSV and its relatives.

pub(crate) mod dialect;
pub(crate) mod header;
pub(crate) mod rows;
