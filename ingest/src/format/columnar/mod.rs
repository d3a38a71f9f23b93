//! Parquet and Arrow IPC, whose batches are passed on in their own types.

mod band_file;
mod bands;
mod batches;
mod oversized;
pub(crate) mod parquet;
mod provenance;
pub(crate) mod reader;
pub(crate) mod schema;
mod split;
