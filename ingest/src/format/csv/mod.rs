//! CSV, and its variants with other delimiters.

pub(crate) mod dialect;
pub(crate) mod header;
pub(crate) mod rows;
