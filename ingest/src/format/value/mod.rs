//! Parses single values into Arrow arrays.

pub(crate) mod column;
pub(crate) mod json_parser;
pub(crate) mod number;
pub(crate) mod scalar;
pub(crate) mod temporal;
pub(crate) mod values;
