//! A Kafka topic.

mod client;
mod client_settings;
mod cursor;
mod data_loss;
mod fetch;
mod interleave;
mod key_order;
mod messages;
mod monitor;
pub(crate) mod source;
mod start;
mod tombstone;
mod topic;
