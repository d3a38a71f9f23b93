//! Parquet, for base files and log blocks alike.

pub(crate) mod calendar;
mod chunk;
mod column;
mod constant;
pub(crate) mod dictionary;
mod disk_copy;
pub(crate) mod encoding;
mod fetch;
mod flat;
mod footer;
mod long_row_group;
pub(crate) mod metadata;
pub(crate) mod outbox;
mod pages;
pub(crate) mod reader;
pub(crate) mod row_group;
mod sources;
mod value;
pub(crate) mod writer;
