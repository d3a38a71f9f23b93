//! A Kafka topic.

pub(crate) mod client;
pub(crate) mod client_settings;
pub(crate) mod cursor;
pub(crate) mod data_loss;
pub(crate) mod fetch;
pub(crate) mod interleave;
pub(crate) mod key_order;
pub(crate) mod messages;
pub(crate) mod monitor;
pub(crate) mod source;
pub(crate) mod start;
pub(crate) mod tombstone;
pub(crate) mod topic;
