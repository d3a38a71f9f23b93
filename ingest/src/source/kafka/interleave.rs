//! Merges the messages of different partitions by timestamp, where their order matters.
//!
//! When a topic gains partitions, keys move between all of them, so a key's later messages can be
//! fetched before its earlier ones. The last such move happened before the newest partition got its
//! first record. So if producers partition by key, the order matters only until every partition has
//! yielded a record.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset};

use crate::config::kafka::Offsets;
use crate::source::kafka::client::Client;

/// How long drained partitions are suspended while others have a backlog. A fetch of only drained
/// partitions waits at the broker, and would delay any partition that is resumed meanwhile.
const REST_TIME: Duration = Duration::from_secs(1);

/// The partitions of one reader, with the messages that wait for those of other partitions.
pub(crate) struct Interleaver {
    partitions: BTreeMap<i32, Partition>,
    /// The memory limit for all waiting messages, not counting one for each partition.
    bytes_max: usize,
    bytes: usize,
    /// The time at which the drained partitions were suspended.
    resting_since: Option<Instant>,
    /// The end offsets when the partitions were last listed. If this is set and there are several
    /// partitions, a message at or past its partition's end offset waits.
    pub(crate) horizon: Option<Offsets>,
}

#[derive(Default)]
struct Partition {
    /// The fetched messages that wait for their turn. `None` marks the end of the partition.
    waiting: VecDeque<Option<OwnedMessage>>,
    bytes: usize,
    /// The offset after the last message received.
    next: i64,
    /// Whether the broker has reported its end, so that no other partition waits for this one.
    is_drained: bool,
    /// The horizon when the partition was last assigned. Once it is drained, it has been fetched at
    /// least that far.
    assigned_below: i64,
    /// Whether it is unassigned until its waiting messages have been delivered.
    is_suspended: bool,
}

impl Partition {
    /// Stops fetching the partition by unassigning it. Unlike a paused partition, a reassigned one
    /// reports its end again.
    fn suspend(&mut self, number: i32, reader: &Client) -> Result<()> {
        self.is_suspended = true;
        Ok(reader.incremental_unassign(&reader.list([(number, Offset::Invalid)])?)?)
    }

    fn resume_if_empty(&mut self, number: i32, reader: &Client) -> Result<()> {
        if self.is_suspended && self.waiting.is_empty() {
            (self.is_suspended, self.is_drained) = (false, false);
            reader.incremental_assign(&reader.list([(number, Offset::Offset(self.next))])?)?;
        }
        Ok(())
    }
}

fn size(message: &OwnedMessage) -> usize {
    let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    size_of::<OwnedMessage>() + length(message.key()) + length(message.payload())
}

impl Interleaver {
    pub(crate) fn new(bytes_max: usize) -> Self {
        Self {
            partitions: BTreeMap::new(),
            bytes_max,
            bytes: 0,
            resting_since: None,
            horizon: None,
        }
    }

    /// Forgets everything but the horizon, for use with a new reader.
    pub(crate) fn clear(&mut self) {
        *self = Self { horizon: self.horizon.take(), ..Self::new(self.bytes_max) };
    }

    pub(crate) fn add(&mut self, partition: i32, offset: i64) {
        self.partitions.insert(partition, Partition { next: offset, ..Partition::default() });
    }

    /// Drops a partition that is read no further.
    pub(crate) fn remove(&mut self, partition: i32) {
        self.bytes -= self.partitions.remove(&partition).map_or(0, |it| it.bytes);
    }

    /// Returns whether the partition has fetched messages that have not been delivered yet.
    pub(crate) fn holds(&self, partition: i32) -> bool {
        self.partitions.get(&partition).is_some_and(|it| !it.waiting.is_empty())
    }

    /// Returns whether nothing is being held back, so that the reader can be polled directly.
    pub(crate) fn is_idle(&self) -> bool {
        self.horizon().is_none()
            && self.partitions.values().all(|it| it.waiting.is_empty() && !it.is_suspended)
    }

    fn horizon(&self) -> Option<&Offsets> {
        self.horizon.as_ref().filter(|_| self.partitions.len() > 1)
    }

    /// Records an event from the reader, and returns whether it is new. Messages that were in
    /// flight when a partition was suspended may arrive twice.
    pub(crate) fn lets_pass(&mut self, event: &KafkaResult<impl Message>) -> bool {
        match event {
            Ok(message) => {
                let partition = self.partitions.get_mut(&message.partition());
                let Some(partition) = partition.filter(|it| message.offset() >= it.next) else {
                    return false;
                };
                (partition.next, partition.is_drained) = (message.offset() + 1, false);
            }
            Err(KafkaError::PartitionEOF(number)) => {
                self.partitions.entry(*number).and_modify(|it| it.is_drained = true);
            }
            Err(_) => {}
        }
        true
    }

    /// Returns the next event, like the reader's own `poll`. With `is_strict`, a message is
    /// delivered only once no partition can have an earlier one. Without it, messages do not wait
    /// for other partitions.
    pub(crate) fn poll(
        &mut self,
        reader: &Client,
        timeout: Duration,
        is_strict: bool,
    ) -> Result<Option<KafkaResult<OwnedMessage>>> {
        if self.resting_since.take_if(|it| !is_strict || it.elapsed() >= REST_TIME).is_some() {
            for (number, partition) in &mut self.partitions {
                partition.resume_if_empty(*number, reader)?;
            }
        }
        let began = Instant::now();
        loop {
            if let Some(number) = self.whose_turn(is_strict) {
                return self.give(number, reader).map(Some);
            }
            if is_strict {
                self.refetch_up_to_horizon(reader)?;
            }
            match reader.poll(timeout.saturating_sub(began.elapsed())) {
                None => return Ok(None),
                // The topic was recreated, so return at once and let the fetcher check the log.
                Some(event) if reader.has_other_topic() => {
                    return Ok(Some(event.map(|message| message.detach())));
                }
                Some(event) if !self.lets_pass(&event) => {}
                Some(Ok(message)) => self.keep(message.detach(), reader)?,
                Some(Err(KafkaError::PartitionEOF(number))) => {
                    self.partitions.entry(number).and_modify(|it| it.waiting.push_back(None));
                }
                Some(Err(error)) => return Ok(Some(Err(error))),
            }
        }
    }

    /// Returns whether the partition reported its end, but may have received messages below the
    /// horizon since.
    fn may_be_behind(&self, number: i32, partition: &Partition) -> bool {
        let end = self.horizon().and_then(|horizon| horizon.get(&number));
        partition.is_drained
            && end.is_some_and(|end| partition.next.max(partition.assigned_below) < *end)
    }

    /// Reassigns the partitions that may be behind, so that each delivers its messages below the
    /// horizon or reports its end again. Those offsets may hold no message, as with a transaction
    /// marker.
    fn refetch_up_to_horizon(&mut self, reader: &Client) -> Result<()> {
        let is_behind = |(number, it): &(&i32, &Partition)| {
            it.waiting.is_empty() && self.may_be_behind(**number, it)
        };
        let behind: Vec<_> =
            self.partitions.iter().filter(is_behind).map(|(number, _)| *number).collect();
        for number in behind {
            let end = self.horizon().map_or(0, |horizon| horizon[&number]);
            let partition = self.partitions.get_mut(&number).expect("it was just found");
            if !partition.is_suspended {
                partition.suspend(number, reader)?;
            }
            partition.assigned_below = end;
            partition.resume_if_empty(number, reader)?;
        }
        Ok(())
    }

    /// Returns the partition to deliver from next, or `None` if all must wait. The earliest
    /// timestamp goes first, and on a tie the lower number, since new partitions have the highest
    /// numbers.
    fn whose_turn(&self, is_strict: bool) -> Option<i32> {
        let mut first = None;
        for (number, partition) in &self.partitions {
            let is_past_horizon = |message: &OwnedMessage| {
                self.horizon()
                    .is_some_and(|it| it.get(number).is_none_or(|end| message.offset() >= *end))
            };
            match partition.waiting.front() {
                Some(Some(message)) if is_past_horizon(message) => {}
                Some(Some(message)) => {
                    let turn = (message.timestamp().to_millis(), *number);
                    first = Some(first.map_or(turn, |first| turn.min(first)));
                }
                Some(None) => return Some(*number),
                None if is_strict
                    && (!partition.is_drained || self.may_be_behind(*number, partition)) =>
                {
                    return None;
                }
                None => {}
            }
        }
        first.map(|(_, number)| number)
    }

    fn keep(&mut self, message: OwnedMessage, reader: &Client) -> Result<()> {
        let (number, share) = (message.partition(), self.bytes_max / self.partitions.len());
        let partition = self.partitions.get_mut(&number).expect("the message was let pass");
        (partition.bytes, self.bytes) =
            (partition.bytes + size(&message), self.bytes + size(&message));
        partition.waiting.push_back(Some(message));
        if !partition.is_suspended && partition.bytes > share && self.bytes > self.bytes_max {
            partition.suspend(number, reader)?;
            for (number, partition) in &mut self.partitions {
                if partition.is_drained && !partition.is_suspended {
                    partition.suspend(*number, reader)?;
                    self.resting_since.get_or_insert_with(Instant::now);
                }
            }
        }
        Ok(())
    }

    fn give(&mut self, number: i32, reader: &Client) -> Result<KafkaResult<OwnedMessage>> {
        let partition = self.partitions.get_mut(&number).expect("it is this partition's turn");
        let message = partition.waiting.pop_front().flatten();
        let bytes = message.as_ref().map_or(0, size);
        (partition.bytes, self.bytes) = (partition.bytes - bytes, self.bytes - bytes);
        partition.resume_if_empty(number, reader)?;
        Ok(message.ok_or(KafkaError::PartitionEOF(number)))
    }
}
