//! Schemas that come with their records or from a registry, and the decoding of those records.

pub(crate) mod avro;
mod client;
mod json_schema;
pub(crate) mod protobuf;
mod protobuf_imports;
mod protobuf_wire;
pub(crate) mod schemas;
