//! Debezium's change events.

pub(crate) mod avro_schema;
pub(crate) mod encoding;
pub(crate) mod envelope;
pub(crate) mod json;
pub(crate) mod key;
pub(crate) mod sampler;
pub(crate) mod skim;
pub(crate) mod stamper;
pub(crate) mod translator;
pub(crate) mod types;
