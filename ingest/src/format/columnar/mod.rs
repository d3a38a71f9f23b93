//! Parquet and Arrow IPC, whose batches are passed on in their own types.

pub(crate) mod ipc;
pub(crate) mod parquet;
pub(crate) mod provenance;
pub(crate) mod reader;
pub(crate) mod schema;
pub(crate) mod split;
