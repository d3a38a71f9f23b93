//! Debezium's change events.

pub(crate) mod avro_schema;
mod binding;
pub(crate) mod encoding;
mod envelope;
pub(crate) mod gate;
pub(crate) mod json;
pub(crate) mod key_change;
pub(crate) mod keyless;
mod migration;
mod sampler;
pub(crate) mod sequencer;
pub(crate) mod skim;
mod slice;
pub(crate) mod source_key;
pub(crate) mod stamper;
pub(crate) mod translator;
#[cfg(test)]
mod type_tests;
mod types;
