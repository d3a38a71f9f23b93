//! Registers a table in a Hive metastore or in AWS Glue, as Hudi's `HiveSyncTool` does.
//!
//! Both clients are small and written here. Each needs about ten calls, while the generated crates
//! for them have hundreds of thousands of lines, and AWS's needs a newer Rust.

mod client;
mod glue;
mod metastore;
mod registrar;
mod registration;
mod status;
mod thrift;
mod types;

pub(crate) use registrar::Registrar;
pub(crate) use status::status;
