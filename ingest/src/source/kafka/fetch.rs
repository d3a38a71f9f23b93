//! Fetches a topic's messages in order, in batches.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Message, Offset};

use crate::cancellation::check_cancelled;
use crate::config::kafka::Offsets;
use crate::format::debezium::gate::Gate;
use crate::source::kafka::client::{Client, known};
use crate::source::kafka::cursor::{Cursor, Cursors};
use crate::source::kafka::data_loss::{Checked, may_be_loss};
use crate::source::kafka::interleave::Interleaver;
use crate::source::kafka::key_order::KeyOrder;
use crate::source::kafka::messages::Messages;
use crate::source::kafka::topic::Topic;
use crate::target::Rules;

/// How long a batch waits for more messages.
const LINGER: Duration = Duration::from_millis(50);
/// How long to wait when a partition ends before its known end offset. Either compaction removed
/// its last records, or a follower or a new leader serves it and will catch up within this time.
const REPLICA_LAG_MAX: Duration = Duration::from_secs(10);

pub(crate) struct Fetcher<'a> {
    topic: &'a Topic,
    /// `None` before the first batch, and whenever the logs have to be checked again.
    reader: Option<Client>,
    is_checked: bool,
    cursors: Cursors,
    assigned: BTreeSet<i32>,
    /// The end offsets from before the reader was assigned, for partitions that have yet to reach
    /// them.
    ends: Offsets,
    /// For each partition at its end, the time at which the broker reported that.
    exhausted: BTreeMap<i32, Instant>,
    is_replaced: bool,
    /// This is set if the order of messages from different partitions can matter.
    interleaver: Option<Interleaver>,
    merging: Merging<'a>,
}

/// When every message waits until no partition can have an earlier one.
enum Merging<'a> {
    Never,
    /// Until each partition has yielded a record, and for as long as a key's messages may be spread
    /// over the partitions. That is looked at only if the table has no ordering field.
    AtFirst(Option<KeyOrder<'a>>),
    Always,
}

impl<'a> Fetcher<'a> {
    pub(crate) fn new(topic: &'a Topic) -> Self {
        Self {
            topic,
            reader: None,
            is_checked: true,
            cursors: topic.cursors.clone(),
            assigned: BTreeSet::new(),
            ends: topic.logs.iter().map(|(partition, log)| (*partition, log.end)).collect(),
            exhausted: BTreeMap::new(),
            is_replaced: false,
            interleaver: None,
            merging: Merging::Never,
        }
    }

    /// Makes the fetcher keep a key's messages in order even if the topic has gained partitions. It
    /// buffers up to about `bytes` of messages for that.
    pub(crate) fn interleaved(self, table: &'a Rules, bytes: usize) -> Self {
        let key_order = table.ordering.is_empty().then(|| KeyOrder::new(&table.key));
        let mut interleaver = Interleaver::new(bytes);
        if key_order.is_some() && !self.is_finite() {
            (interleaver.horizon, interleaver.holds_all) = (Some(self.ends.clone()), true);
        }
        Self { interleaver: Some(interleaver), merging: Merging::AtFirst(key_order), ..self }
    }

    /// Makes the fetcher hold back the change events that concern all partitions. Unless the table
    /// `is_ordered_by_stamps`, it delivers all others in the order of their emit times too. Even with
    /// stamps it does so at first, because an event may take a large value from one that its key had in
    /// another partition before the topic grew.
    pub(crate) fn gated(self, is_ordered_by_stamps: bool, bytes: usize) -> Self {
        let mut interleaver = Interleaver::new(bytes);
        interleaver.horizon = (!self.is_finite()).then(|| self.ends.clone());
        (interleaver.gate, interleaver.holds_all) =
            (Some(Gate::new(self.topic.parts.unpacker.clone())), !is_ordered_by_stamps);
        let merging = if is_ordered_by_stamps { Merging::AtFirst(None) } else { Merging::Always };
        Self { interleaver: Some(interleaver), merging, ..self }
    }

    /// Returns every partition that has a cursor, which includes those of all messages so far.
    pub(crate) fn partitions(&self) -> impl Iterator<Item = i32> {
        self.cursors.keys().copied()
    }

    /// Returns the messages that arrive within [`LINGER`], up to about `bytes`. Returns `None` once
    /// a bounded run has caught up.
    pub(crate) fn next(&mut self, bytes: usize) -> Result<Option<Messages>> {
        check_cancelled(&self.topic.cancellation)?;
        let mut messages = Messages::new(self.topic.name.clone(), self.topic.parts.clone());
        // An event in Avro grows many times as it becomes JSON.
        let is_expanded =
            self.topic.parts.has_events && self.topic.parts.unpacker.registry.is_some();
        let bytes = if is_expanded { bytes / 16 } else { bytes };
        self.ends.retain(|partition, end| {
            self.cursors.get(partition).is_some_and(|it| it.offset < *end)
        });
        if self.is_finite() && self.ends.is_empty() {
            return Ok(None);
        }
        // The horizon is updated first, so that the reader is assigned every partition in it.
        if let Some(horizon) = self.interleaver.as_mut().and_then(|it| it.horizon.as_mut()) {
            *horizon = self.topic.monitor.ends();
        }
        let reader = self.reader(&mut messages)?;
        let began = Instant::now();
        let is_strict = self.assigned.len() > 1
            && match &self.merging {
                Merging::Never => false,
                Merging::AtFirst(key_order) => {
                    self.cursors.values().any(|cursor| cursor.last.is_none())
                        || key_order.as_ref().is_some_and(KeyOrder::may_be_spread)
                }
                Merging::Always => true,
            };
        let mut may_wait = self.interleaver.is_some();
        while messages.memory_bytes() < bytes && self.is_checked {
            let timeout = LINGER.saturating_sub(began.elapsed());
            may_wait &= is_strict || self.interleaver.as_ref().is_some_and(|it| !it.is_idle());
            if let Some(interleaver) = self.interleaver.as_mut().filter(|_| may_wait) {
                let event = interleaver.poll(&reader, timeout, is_strict)?;
                let Some(event) = event.filter(|_| !reader.has_other_topic()) else { break };
                self.handle(event, &reader, &mut messages)?;
            } else {
                let event = reader.poll(timeout);
                let Some(event) = event.filter(|_| !reader.has_other_topic()) else { break };
                if let Some(interleaver) = &mut self.interleaver {
                    if !interleaver.lets_pass(&event) {
                        continue;
                    }
                    if let Ok(message) = &event
                        && interleaver.holds_back(message, &reader)?
                    {
                        may_wait = true;
                        continue;
                    }
                }
                self.handle(event, &reader, &mut messages)?;
            }
        }
        self.is_replaced = reader.has_other_topic();
        self.is_checked &= !self.is_replaced;
        if self.is_checked {
            self.pass_over_holes(&reader, &mut messages)?;
            self.reader = Some(reader);
        }
        let is_idle = messages.memory_bytes() < bytes;
        let waited = if is_idle { began.elapsed() } else { Duration::ZERO };
        let awaits_listing = self.interleaver.as_ref().is_some_and(Interleaver::awaits_horizon);
        self.topic.monitor.fetched(&self.cursors, waited, awaits_listing);
        messages.unpack()?;
        if let Merging::AtFirst(Some(key_order)) = &mut self.merging {
            key_order.sample(&messages);
        }
        Ok(Some(messages))
    }

    fn handle(
        &mut self,
        event: KafkaResult<impl Message>,
        reader: &Client,
        messages: &mut Messages,
    ) -> Result<()> {
        match event {
            Ok(message) if self.is_past_end(message.partition(), message.offset()) => {
                self.reach_end(message.partition(), reader, messages)?;
            }
            Ok(message) => self.take(&message, messages),
            Err(KafkaError::PartitionEOF(partition)) => {
                self.exhausted.insert(partition, Instant::now());
            }
            Err(error) => self.is_checked = !may_be_loss(reader, &error)?,
        }
        Ok(())
    }

    /// Returns whether messages of the partition have been fetched, and wait for their turn.
    fn is_waiting(&self, partition: i32) -> bool {
        self.interleaver.as_ref().is_some_and(|it| it.holds(partition))
    }

    fn pass_over_holes(&mut self, reader: &Client, messages: &mut Messages) -> Result<()> {
        // Transaction markers and aborted records advance the client's position without yielding
        // messages.
        for (partition, offset) in known(&reader.position()?)? {
            if self.is_waiting(partition) {
                continue;
            } else if !self.is_past_end(partition, offset - 1) {
                self.pass_over(partition, offset, messages);
            } else if self.ends.contains_key(&partition) {
                self.reach_end(partition, reader, messages)?;
            }
        }
        for (partition, since) in std::mem::take(&mut self.exhausted) {
            if since.elapsed() >= REPLICA_LAG_MAX && !self.is_waiting(partition) {
                self.reach_end(partition, reader, messages)?;
            } else {
                self.exhausted.insert(partition, since);
            }
        }
        Ok(())
    }

    fn is_finite(&self) -> bool {
        self.topic.config.until_caught_up
    }

    fn is_past_end(&self, partition: i32, offset: i64) -> bool {
        self.is_finite() && self.ends.get(&partition).is_none_or(|end| offset >= *end)
    }

    /// Returns the client, with every partition to be read assigned. If the logs may have changed,
    /// it first checks them for lost records.
    fn reader(&mut self, messages: &mut Messages) -> Result<Client> {
        if !self.is_checked {
            let before = self.cursors.clone();
            let doubted =
                if self.is_replaced { before.keys().copied().collect() } else { BTreeSet::new() };
            let Checked { logs, is_new_log, .. } =
                self.topic.check_for_loss(&mut self.cursors, &doubted)?;
            if is_new_log {
                messages.is_new_log = true;
                messages.notes.extend(self.topic.id()?.map(|id| id.position(&self.topic.name)));
            }
            self.exhausted.clear();
            self.interleaver.iter_mut().for_each(Interleaver::clear);
            self.ends
                .retain(|partition, end| logs.get(partition).is_some_and(|log| *end <= log.end));
            for (partition, cursor) in self
                .cursors
                .iter()
                .filter(|(it, cursor)| is_new_log || before.get(it) != Some(cursor))
            {
                messages.push_cursor(*partition, *cursor);
            }
            (self.is_checked, self.assigned) = (true, BTreeSet::new());
        }
        let reader =
            self.reader.take().map_or_else(|| Client::reader(&self.topic.client.settings), Ok)?;
        let wanted = if self.is_finite() {
            self.ends.keys().copied().collect()
        } else {
            self.topic.monitor.partitions()
        };
        let mut new = Vec::new();
        for partition in wanted.into_iter().filter(|partition| self.assigned.insert(*partition)) {
            let cursor = self.cursors.entry(partition).or_insert_with(|| {
                tracing::info!(
                    "partition {partition} of topic {} is new, and is read from its start",
                    self.topic.name
                );
                Cursor::at(0)
            });
            self.interleaver.iter_mut().for_each(|it| it.add(partition, cursor.offset));
            new.push((partition, Offset::Offset(cursor.offset)));
        }
        if !new.is_empty() {
            reader.fetch_from(new)?;
        }
        Ok(reader)
    }

    fn take(&mut self, message: &impl Message, messages: &mut Messages) {
        let cursor = Cursor::after(message);
        self.cursors.insert(message.partition(), cursor);
        self.exhausted.remove(&message.partition());
        messages.push(message, cursor);
    }

    fn reach_end(
        &mut self,
        partition: i32,
        reader: &Client,
        messages: &mut Messages,
    ) -> Result<()> {
        if let Some(end) = self.ends.remove(&partition) {
            self.pass_over(partition, end, messages);
        }
        if self.is_finite() {
            self.interleaver.iter_mut().for_each(|it| it.remove(partition));
            reader.pause(&reader.list([(partition, Offset::Invalid)])?)?;
        }
        Ok(())
    }

    fn pass_over(&mut self, partition: i32, offset: i64, messages: &mut Messages) {
        if let Some(cursor) =
            self.cursors.get_mut(&partition).filter(|cursor| cursor.offset < offset)
        {
            *cursor = cursor.moved_to(offset);
            messages.push_cursor(partition, *cursor);
        }
    }
}
