//! Decides how carefully partitions must be merged, for a table in which the later message wins.
//!
//! If producers partition by the table's key, one partition has all of a key's messages in order,
//! until the topic gains partitions. So a message is given out only once the topic's partitions
//! have been listed after it was sent. If producers partition in any other way, only timestamps
//! order a key's messages, and the partitions are merged by them throughout.

use std::time::{Duration, Instant};

use crate::config::kafka::Offsets;
use crate::format::debezium::key::MessageKey;
use crate::record::records::{Provenance, Records};
use crate::source::kafka::messages::Messages;
use crate::source::kafka::monitor::LagMonitor;
use crate::source::kafka::tombstone::{is_column, is_value_of};

/// Within this time a reader that has caught up has fetched all that the logs had at its start.
const FETCH_TIME: Duration = Duration::from_millis(300);

pub(crate) struct KeyOrder<'a> {
    key: &'a [String],
    /// Whether every message key that was sampled follows from the table's key. Unknown at first.
    is_partitioned_by_key: Option<bool>,
    /// The ends of the logs that become the next horizon, and when they were noted.
    next_horizon: (Offsets, Instant),
}

impl<'a> KeyOrder<'a> {
    /// `ends` are those of the logs at the start of the run.
    pub(crate) fn new(key: &'a [String], ends: Offsets) -> Self {
        Self { key, is_partitioned_by_key: None, next_horizon: (ends, Instant::now()) }
    }

    /// Whether a key's messages may be spread over the partitions.
    pub(crate) fn may_be_spread(&self) -> bool {
        self.is_partitioned_by_key != Some(true)
    }

    /// The offsets below which messages may be given out, if it is time for new ones.
    pub(crate) fn new_horizon(&mut self, monitor: &LagMonitor) -> Option<Offsets> {
        (self.next_horizon.1.elapsed() >= FETCH_TIME)
            .then(|| std::mem::replace(&mut self.next_horizon, (monitor.ends(), Instant::now())).0)
    }

    /// Compares the key of the first of these messages that has a value with the table's key.
    pub(crate) fn sample(&mut self, messages: &Messages) {
        let with_value = |record| Some((record, messages.raw(record as u64)?));
        let Some((record, value)) = (0..messages.count()).find_map(with_value) else { return };
        let fits = match messages.message_key(record).and_then(MessageKey::parse) {
            Some(MessageKey::Fields(fields)) => {
                (fields.iter()).all(|(name, _)| self.key.iter().any(|it| is_column(name, it)))
            }
            Some(MessageKey::Plain(text)) => {
                self.key.iter().any(|column| is_value_of(&text, column, value) == Some(true))
            }
            None => false,
        };
        self.is_partitioned_by_key = Some(fits && self.is_partitioned_by_key != Some(false));
    }
}
