//! CSV, and its variants with other delimiters.

pub(crate) mod dialect;
mod edit;
pub(crate) mod header;
pub(crate) mod rows;
