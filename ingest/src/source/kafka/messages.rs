//! Consecutive messages of a topic, as records to parse.

use std::ops::Range;
use std::sync::Arc;

use rdkafka::Message;
use rdkafka::message::Headers;

use crate::record::location::Location;
use crate::record::records::{Provenance, Records};
use crate::source::kafka::cursor::{Cursor, Cursors};

pub(crate) struct Messages {
    topic: Arc<str>,
    /// The keys and values of all messages.
    bytes: Vec<u8>,
    entries: Vec<Entry>,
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
    is_tombstone: bool,
}

/// Returns the header in which Debezium gives one half of a key change the other half's key.
pub(crate) fn other_key(message: &impl Message) -> Option<&[u8]> {
    let is_it = |name: &str| matches!(name, "__debezium.oldkey" | "__debezium.newkey");
    let headers = message.headers()?;
    (0..headers.count()).filter_map(|it| headers.try_get(it)).find(|it| is_it(it.key))?.value
}

impl Messages {
    pub(crate) fn new(topic: Arc<str>) -> Self {
        Self { topic, bytes: Vec::new(), entries: Vec::new(), notes: Vec::new(), is_new_log: false }
    }

    /// Adds a message. Its headers are looked at only if it `is_event`.
    pub(crate) fn push(&mut self, message: &impl Message, cursor: Cursor, is_event: bool) {
        let other_key = is_event.then(|| other_key(message)).flatten();
        let other_key = self.keep(other_key.unwrap_or_default());
        let key = self.keep(message.key().unwrap_or_default());
        let value = self.keep(message.payload().unwrap_or_default());
        let (partition, is_tombstone) = (message.partition(), message.payload().is_none());
        self.entries.push(Entry { partition, cursor, key, value, other_key, is_tombstone });
    }

    /// Moves a partition's position without a message.
    pub(crate) fn push_cursor(&mut self, partition: i32, cursor: Cursor) {
        let (key, value, other_key, is_tombstone) = Default::default();
        self.entries.push(Entry { partition, cursor, key, value, other_key, is_tombstone });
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
        self.bytes.len() + size_of_val(self.entries.as_slice())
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
        Some(&self.bytes[self.entries[record as usize].value.clone()])
            .filter(|value| !value.is_empty())
    }
}
