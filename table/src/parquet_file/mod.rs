//! Parquet, for base files and log blocks alike.

pub(crate) mod calendar;
mod chunk;
mod column;
mod constant;
pub(crate) mod encoding;
mod fetch;
mod flat;
mod footer;
pub(crate) mod metadata;
mod pages;
pub(crate) mod reader;
pub(crate) mod row_group;
mod value;
pub(crate) mod writer;
