//! Parquet, for base files and log blocks alike.

pub(crate) mod calendar;
mod chunk;
mod column;
mod constant;
mod fetch;
mod flat;
mod footer;
mod pages;
pub(crate) mod reader;
pub(crate) mod row_group;
mod value;
pub(crate) mod writer;
