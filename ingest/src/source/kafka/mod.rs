//! A Kafka topic.

mod client;
pub(crate) mod client_pool;
pub(crate) mod client_settings;
pub(crate) mod cluster;
mod connection;
pub(crate) mod cursor;
mod data_loss;
mod fetch;
mod interleave;
mod key_order;
mod messages;
pub(crate) mod monitor;
mod oauth;
mod parts;
mod sample;
pub(crate) mod source;
mod start;
mod streamer;
pub(crate) mod tombstone;
mod topic;
mod topic_id;
