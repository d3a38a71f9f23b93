//! Consecutive messages of a topic, as records to parse.

mod unpack;

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::Fields;
use rdkafka::Message;
use rdkafka::message::Headers;

use crate::record::location::Location;
use crate::record::record_error::RecordError;
use crate::record::records::{Provenance, Records};
use crate::record::unpacked::{UnpackedRecords, framed};
use crate::source::kafka::cursor::{Cursor, Cursors};
use crate::source::kafka::parts::{MessageParts, OTHER_KEYS};

pub(crate) struct Messages {
    topic: Arc<str>,
    parts: Arc<MessageParts>,
    /// The keys and values of all messages.
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    unpacked: UnpackedRecords,
    /// The index of the first message that stays Avro, and its edited value as JSON.
    first_avro: Option<(usize, Vec<u8>)>,
    /// The columns of each run of messages that have a schema.
    pub(crate) declared: Vec<Fields>,
    /// Extra positions to store with any commit that includes one of these messages.
    pub(crate) notes: Vec<(String, String)>,
    /// Whether the topic was recreated or truncated since the previous messages.
    pub(crate) is_new_log: bool,
}

struct Entry {
    partition: i32,
    /// The partition's cursor after this entry.
    cursor: Cursor,
    key: Range<usize>,
    /// This is empty for a tombstone, and for an entry that only moves the cursor.
    value: Range<usize>,
    /// The other key of a row that changes its key, if the headers have one.
    other_key: Range<usize>,
    /// The headers as JSON, if the table stores them.
    headers: Range<usize>,
    is_tombstone: bool,
}

/// Returns the header in which Debezium gives one half of a key change the other half's key.
pub(crate) fn other_key(message: &impl Message) -> Option<&[u8]> {
    let headers = message.headers()?;
    (0..headers.count())
        .filter_map(|it| headers.try_get(it))
        .find(|it| OTHER_KEYS.contains(&it.key))?
        .value
}

impl Messages {
    pub(crate) fn new(topic: Arc<str>, parts: Arc<MessageParts>) -> Self {
        let (bytes, entries, unpacked, first_avro, declared, notes, is_new_log) =
            Default::default();
        Self { topic, parts, bytes, entries, unpacked, first_avro, declared, notes, is_new_log }
    }

    pub(crate) fn push(&mut self, message: &impl Message, cursor: Cursor) {
        let other_key = self.parts.has_events.then(|| other_key(message)).flatten();
        let other_key = self.keep(other_key.unwrap_or_default());
        let headers = self.keep(self.parts.headers(message).as_bytes());
        let key = self.keep(message.key().unwrap_or_default());
        let value = self.keep(message.payload().unwrap_or_default());
        let (partition, is_tombstone) = (message.partition(), message.payload().is_none());
        self.entries.push(Entry {
            partition,
            cursor,
            key,
            value,
            other_key,
            headers,
            is_tombstone,
        });
    }

    /// Moves a partition's position without a message.
    pub(crate) fn push_cursor(&mut self, partition: i32, cursor: Cursor) {
        let (key, value, other_key, headers, is_tombstone) = Default::default();
        self.entries.push(Entry {
            partition,
            cursor,
            key,
            value,
            other_key,
            headers,
            is_tombstone,
        });
    }

    fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    pub(crate) fn is_tombstone(&self, record: usize) -> bool {
        self.entries[record].is_tombstone
    }

    pub(crate) fn set_value(&mut self, record: usize, value: &[u8]) {
        self.entries[record].value = self.keep(value);
    }

    pub(crate) fn truncate(&mut self, records: usize) {
        self.entries.truncate(records);
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(self.entries.as_slice()) + self.unpacked.memory_bytes()
    }

    /// Returns a message's value as JSON. Of the messages in Avro, only the first has that.
    pub(crate) fn json(&self, record: usize) -> Option<&[u8]> {
        let first = self.first_avro.as_ref().filter(|(first, _)| *first == record);
        first
            .map(|(_, json)| &json[..])
            .or(self.raw(record as u64).filter(|it| framed(it).is_none()))
    }

    /// Returns a message's value as it came.
    pub(crate) fn given(&self, record: usize) -> Option<&[u8]> {
        Some(&self.bytes[self.entries[record].value.clone()]).filter(|value| !value.is_empty())
    }
}

impl Records for Messages {
    fn count(&self) -> usize {
        self.entries.len()
    }

    fn location(&self, record: usize) -> Location {
        let Entry { partition, cursor, .. } = &self.entries[record.min(self.entries.len() - 1)];
        Location {
            input: self.topic.clone(),
            partition: Some(*partition),
            number: (cursor.offset - 1).unsigned_abs(),
        }
    }

    fn is_of_topic(&self) -> bool {
        true
    }

    fn other_key(&self, record: usize) -> Option<&[u8]> {
        Some(&self.bytes[self.entries[record].other_key.clone()]).filter(|key| !key.is_empty())
    }

    fn timestamp_millis(&self, record: usize) -> Option<i64> {
        self.entries[record].cursor.last?.millis
    }
}

impl Provenance for Messages {
    fn origin(&self, record: u64) -> String {
        self.location(record as usize).to_string()
    }

    fn positions(&self, records: u64, _: bool) -> Vec<(String, String)> {
        let mut cursors = Cursors::new();
        for run in self.entries[..records as usize].chunk_by(|a, b| a.partition == b.partition) {
            cursors.extend(run.last().map(|entry| (entry.partition, entry.cursor)));
        }
        let cursors =
            cursors.iter().map(|(partition, cursor)| cursor.position(&self.topic, *partition));
        cursors.chain(self.notes.iter().cloned()).collect()
    }

    fn message_key(&self, record: usize) -> Option<&[u8]> {
        Some(&self.bytes[self.entries[record].key.clone()]).filter(|key| !key.is_empty())
    }

    fn raw(&self, record: u64) -> Option<&[u8]> {
        Some(self.unpacked.raw(record as usize, self.given(record as usize)?))
    }

    fn fault(&self, record: u64) -> Option<&RecordError> {
        self.unpacked.fault(record)
    }

    fn added(&self, record: u64) -> Option<String> {
        let Entry { partition, cursor, headers, .. } = &self.entries[record as usize];
        self.parts.added(
            self.message_key(record as usize),
            *partition,
            cursor,
            &self.bytes[headers.clone()],
        )
    }
}
