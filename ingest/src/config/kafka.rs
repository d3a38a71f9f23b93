//! The configuration of a Kafka source.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use weir_storage::time_text;

pub(crate) type Offsets = BTreeMap<i32, i64>;

/// Returns the text that [`PartitionOffsets`] parses.
pub(crate) fn listed(offsets: &Offsets) -> String {
    let pairs = offsets.iter().map(|(partition, offset)| format!("{partition}:{offset}"));
    Vec::from_iter(pairs).join(",")
}

/// A Kafka topic as a pipeline's source.
///
/// Each commit stores the offsets with the rows, so after a crash every record lands once.
#[derive(Clone)]
#[non_exhaustive]
pub struct KafkaConfig {
    /// `kafka://HOST:PORT/TOPIC`, with commas between several brokers.
    pub url: String,
    /// Settings of librdkafka, such as `security.protocol`.
    pub properties: BTreeMap<String, String>,
    /// Where to start if the table has never read the topic. The default is the oldest record.
    pub start: Option<StartingOffsets>,
    /// Moves the table's stored offsets. The move is applied once, even if a restart repeats it.
    pub move_to: Option<StartingOffsets>,
    /// Continues although the topic has lost the records after these stored offsets. It applies
    /// only while the table is at exactly these offsets.
    pub accept_loss: Option<PartitionOffsets>,
    /// How to handle a tombstone for a keyed table, if weir cannot tell that the message key is the
    /// table's key. By default, such a tombstone stops the run.
    pub tombstones: Option<OnTombstone>,
    /// Stops at the end offsets that the topic had when the run began.
    pub until_caught_up: bool,
    /// The parts of each message that are stored as columns. Once a table has such a column, it is
    /// always filled.
    pub kafka_columns: Vec<KafkaColumn>,
    /// Whether this process has made the same run before, and has logged what it had to say about it.
    pub(crate) is_repeated: bool,
}

impl KafkaConfig {
    /// How the URL of a topic begins.
    pub const SCHEME: &str = "kafka://";

    /// Splits a topic's URL into its brokers and its topic, and checks neither. Returns `None` for any
    /// other text.
    pub fn split_url(url: &str) -> Option<(&str, &str)> {
        url.strip_prefix(Self::SCHEME)?.trim_end_matches('/').split_once('/')
    }

    /// Creates a configuration that reads the topic at a URL such as `kafka://broker:9092/orders`.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            properties: BTreeMap::new(),
            start: None,
            move_to: None,
            accept_loss: None,
            tombstones: None,
            until_caught_up: false,
            kafka_columns: Vec::new(),
            is_repeated: false,
        }
    }
}

/// Leaves out the URL and the properties, which may hold passwords.
impl fmt::Debug for KafkaConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaConfig").finish_non_exhaustive()
    }
}

/// A part of a message other than its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum KafkaColumn {
    /// `_kafka_key`, a string.
    Key,
    /// `_kafka_partition`, an int.
    Partition,
    /// `_kafka_offset`, a long.
    Offset,
    /// `_kafka_timestamp`, a timestamp.
    Timestamp,
    /// `_kafka_headers`, a list of records with a `key` and the bytes of a `value`.
    Headers,
}

impl KafkaColumn {
    pub(crate) const ALL: [Self; 5] =
        [Self::Key, Self::Partition, Self::Offset, Self::Timestamp, Self::Headers];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Key => "_kafka_key",
            Self::Partition => "_kafka_partition",
            Self::Offset => "_kafka_offset",
            Self::Timestamp => "_kafka_timestamp",
            Self::Headers => "_kafka_headers",
        }
    }
}

/// How to handle a tombstone, which is a message with no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum OnTombstone {
    /// Pass over every tombstone.
    Skip,
    /// Take a key with no field name, such as `17`, for the table's key.
    Delete,
}

/// An offset for each of some partitions, parsed from text such as `0:120,1:87`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionOffsets(pub(crate) Offsets);

/// A position in a topic, parsed from `earliest`, `latest`, a time such as `2031-03-04T05:06Z`,
/// offsets such as `0:120,1:87`, or `group:NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StartingOffsets {
    /// The text that this was parsed from.
    pub(crate) text: String,
    pub(crate) point: Point,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Point {
    Earliest,
    Latest,
    Millis(i64),
    Offsets(Offsets),
    Group(String),
}

impl FromStr for StartingOffsets {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let point = match (text.to_ascii_lowercase().as_str(), text.strip_prefix("group:")) {
            ("earliest", _) => Some(Point::Earliest),
            ("latest", _) => Some(Point::Latest),
            (_, Some(group)) => (!group.is_empty()).then(|| Point::Group(group.to_owned())),
            _ => (text.parse().ok().map(|PartitionOffsets(offsets)| Point::Offsets(offsets)))
                .or_else(|| {
                    time_text::parse(text, None)
                        .ok()
                        .map(|it| Point::Millis(it.micros().div_euclid(1000).max(0)))
                }),
        };
        let point = point.ok_or(
            "give earliest, latest, a time such as 2031-03-04T05:06Z, offsets such as \
             0:120,1:87, or group:NAME",
        )?;
        Ok(Self { text: text.to_owned(), point })
    }
}

impl FromStr for PartitionOffsets {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pair = |text: &str| {
            let (partition, offset) = text.split_once(':')?;
            let pair = (partition.trim().parse().ok()?, offset.trim().parse().ok()?);
            (pair.0 >= 0 && pair.1 >= 0).then_some(pair)
        };
        let offsets: Option<Offsets> = text.split(',').map(pair).collect();
        offsets
            .filter(|offsets| offsets.len() == text.split(',').count())
            .map(Self)
            .ok_or("give each partition once with its offset, such as 0:120,1:87")
    }
}
