//! Debezium's change events.

pub(crate) mod avro_schema;
mod encoding;
mod envelope;
pub(crate) mod json;
pub(crate) mod key;
mod sampler;
mod skim;
pub(crate) mod stamper;
mod times;
mod translator;
#[cfg(test)]
mod type_tests;
mod types;
