//! The position in a partition, in the form that a table stores.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use rdkafka::Message;
use serde::{Deserialize, Serialize};
use weir_writer::Positions;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::stored;

pub(crate) const VERSION: u32 = 1;
pub(crate) const PREFIX: &str = "kafka:";
pub(crate) const ID_PREFIX: &str = "kafka-id:";

pub(crate) type Cursors = BTreeMap<i32, Cursor>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    v: u32,
    /// The offset of the next record to read.
    pub(crate) offset: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last: Option<LastRecord>,
}

/// Identifies the record that was read last. A different record at its offset shows that the topic
/// was recreated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LastRecord {
    pub(crate) offset: i64,
    pub(crate) millis: Option<i64>,
    hash: u64,
}

impl LastRecord {
    pub(crate) fn of(message: &impl Message) -> Self {
        let seed = xxh3_64(message.key().unwrap_or_default());
        Self {
            offset: message.offset(),
            millis: message.timestamp().to_millis(),
            hash: xxh3_64_with_seed(message.payload().unwrap_or_default(), seed),
        }
    }
}

impl Cursor {
    pub(crate) fn at(offset: i64) -> Self {
        Self { v: VERSION, offset, last: None }
    }

    pub(crate) fn after(message: &impl Message) -> Self {
        Self { last: Some(LastRecord::of(message)), ..Self::at(message.offset() + 1) }
    }

    pub(crate) fn moved_to(self, offset: i64) -> Self {
        Self { offset, ..self }
    }

    pub(crate) fn position(&self, topic: &str, partition: i32) -> (String, String) {
        stored::entry(&format!("{PREFIX}{topic}:{partition}"), self)
    }
}

/// The id of the topic that the cursors belong to, which changes if the topic is recreated.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TopicId {
    v: u32,
    id: String,
}

impl TopicId {
    pub(crate) fn new(id: String) -> Self {
        Self { v: VERSION, id }
    }

    pub(crate) fn of_table(topic: &str, positions: &Positions) -> Result<Option<Self>> {
        stored::get(positions, &format!("{ID_PREFIX}{topic}"), VERSION)
    }

    pub(crate) fn position(&self, topic: &str) -> (String, String) {
        stored::entry(&format!("{ID_PREFIX}{topic}"), self)
    }
}

/// Returns the cursors of `topic` from a table's positions.
pub(crate) fn of_topic(topic: &str, positions: &Positions) -> Result<Cursors> {
    let prefix = format!("{PREFIX}{topic}:");
    let cursor = |partition: &str, value: &str| {
        let key = format!("{prefix}{partition}");
        let partition = partition
            .parse()
            .with_context(|| format!("the table's position `{key}` is damaged"))?;
        Ok((partition, stored::parse(&key, value, VERSION)?))
    };
    let of_topic =
        positions.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value)));
    of_topic.map(|(partition, value)| cursor(partition, value)).collect()
}

/// Returns the name of each topic that the table has read, once for each of its partitions.
pub(crate) fn topics(positions: &Positions) -> impl Iterator<Item = &str> {
    positions.keys().filter_map(|key| Some(key.strip_prefix(PREFIX)?.split_once(':')?.0))
}
