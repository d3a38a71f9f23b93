//! Merges the messages of different partitions by timestamp, where their order matters.
//!
//! When a topic gains partitions, keys move between all of them, so a key's later messages can be
//! fetched before its earlier ones. The last such move happened before the newest partition got its
//! first record. So if producers partition by key, the order matters only until every partition has
//! yielded a record.
//!
//! Change events are merged by their emit times. Stamps keep most of them in order however they are
//! read, and the [`Gate`] names the few that must wait for every partition.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{BorrowedMessage, OwnedMessage};
use rdkafka::{Message, Offset};

use crate::config::kafka::Offsets;
use crate::format::debezium::gate::{Gate, Turn};
use crate::source::kafka::client::Client;
use crate::source::kafka::messages::other_key;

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
    /// partitions, a gated message at or past its partition's end offset waits.
    pub(crate) horizon: Option<Offsets>,
    /// Whether all other messages wait for the horizon too.
    pub(crate) holds_all: bool,
    /// This is set if the messages are change events.
    pub(crate) gate: Option<Gate>,
    /// The shape of the event that was delivered last.
    shape: Option<u64>,
}

struct Waiting {
    message: OwnedMessage,
    /// The time by which it is merged. A message without one goes first.
    time: Option<i128>,
    turn: Option<Turn>,
}

#[derive(Default)]
struct Partition {
    /// The fetched messages that wait for their turn. `None` marks the end of the partition.
    waiting: VecDeque<Option<Waiting>>,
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
    size_of::<Waiting>() + length(message.key()) + length(message.payload())
}

impl Interleaver {
    pub(crate) fn new(bytes_max: usize) -> Self {
        Self {
            partitions: BTreeMap::new(),
            bytes_max,
            bytes: 0,
            resting_since: None,
            horizon: None,
            holds_all: false,
            gate: None,
            shape: None,
        }
    }

    /// Forgets all partitions, for use with a new reader.
    pub(crate) fn clear(&mut self) {
        (self.partitions, self.bytes, self.resting_since) = Default::default();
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
        (self.horizon().is_none() || !self.holds_all)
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

    fn turn(&mut self, message: &impl Message) -> Option<Turn> {
        let (parts, sent) = ((message.key(), message.payload()), message.timestamp().to_millis());
        self.gate.as_mut()?.turn(parts, sent, other_key(message).is_some())
    }

    /// Returns whether an event must wait until every partition has passed it, or is at its end.
    fn is_gated(&self, turn: Option<Turn>) -> bool {
        turn.is_some_and(|turn| turn.is_step || Some(turn.shape) != self.shape)
    }

    /// Keeps a message from the reader if it is gated, and returns whether it is.
    pub(crate) fn holds_back(
        &mut self,
        message: &BorrowedMessage<'_>,
        reader: &Client,
    ) -> Result<bool> {
        let turn = if self.partitions.len() > 1 { self.turn(message) } else { None };
        let is_gated = self.is_gated(turn);
        if is_gated {
            self.keep(message.detach(), turn, reader)?;
        }
        Ok(is_gated)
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
        let is_waiting = is_strict || self.first().is_some_and(|(_, is_gated)| is_gated);
        if self.resting_since.take_if(|it| !is_waiting || it.elapsed() >= REST_TIME).is_some() {
            for (number, partition) in &mut self.partitions {
                partition.resume_if_empty(*number, reader)?;
            }
        }
        let began = Instant::now();
        loop {
            let first = self.first();
            let is_strict = is_strict || first.is_some_and(|(_, is_gated)| is_gated);
            if let Some(number) = self.whose_turn(first, is_strict) {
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
                Some(Ok(message)) => {
                    let turn = self.turn(&message);
                    self.keep(message.detach(), turn, reader)?
                }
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

    /// Returns whether a message waits that is newer than the last listing.
    pub(crate) fn awaits_horizon(&self) -> bool {
        let mut heads = self.partitions.values().filter_map(|it| it.waiting.front()?.as_ref());
        heads.any(|head| self.is_past_horizon(&head.message))
    }

    fn is_past_horizon(&self, message: &OwnedMessage) -> bool {
        let end = |horizon: &Offsets| horizon.get(&message.partition()).copied();
        self.horizon().is_some_and(|it| end(it).is_none_or(|end| message.offset() >= end))
    }

    /// Returns the partition with the earliest of the waiting messages, and whether that is gated. On
    /// a tie a gated one goes last, and otherwise the lower number goes first, since new partitions
    /// have the highest numbers.
    fn first(&self) -> Option<(i32, bool)> {
        let heads = self.partitions.iter().filter_map(|(number, it)| match it.waiting.front()? {
            Some(head) if self.holds_all && self.is_past_horizon(&head.message) => None,
            Some(head) => Some((head.time, self.is_gated(head.turn), *number)),
            None => Some((None, false, *number)),
        });
        heads.min().map(|(_, is_gated, number)| (number, is_gated))
    }

    /// Returns the partition to deliver from next, or `None` if all must wait.
    fn whose_turn(&self, first: Option<(i32, bool)>, is_strict: bool) -> Option<i32> {
        let (number, is_gated) = first?;
        let Some(Some(head)) = self.partitions[&number].waiting.front() else {
            return Some(number);
        };
        let may_have_earlier = |(number, it): (&i32, &Partition)| {
            it.waiting.is_empty() && (!it.is_drained || self.may_be_behind(*number, it))
        };
        let must_wait = is_gated && self.is_past_horizon(&head.message)
            || is_strict && self.partitions.iter().any(may_have_earlier);
        (!must_wait).then_some(number)
    }

    fn keep(&mut self, message: OwnedMessage, turn: Option<Turn>, reader: &Client) -> Result<()> {
        let (number, share) = (message.partition(), self.bytes_max / self.partitions.len());
        let partition = self.partitions.get_mut(&number).expect("the message was let pass");
        (partition.bytes, self.bytes) =
            (partition.bytes + size(&message), self.bytes + size(&message));
        let time = match self.gate {
            Some(_) => turn.and_then(|turn| turn.emitted).map(i128::from),
            None => message.timestamp().to_millis().map(i128::from),
        };
        partition.waiting.push_back(Some(Waiting { message, time, turn }));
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
        let waiting = partition.waiting.pop_front().flatten();
        self.shape = waiting.as_ref().and_then(|it| it.turn).map(|it| it.shape).or(self.shape);
        let message = waiting.map(|it| it.message);
        let bytes = message.as_ref().map_or(0, size);
        (partition.bytes, self.bytes) = (partition.bytes - bytes, self.bytes - bytes);
        partition.resume_if_empty(number, reader)?;
        Ok(message.ok_or(KafkaError::PartitionEOF(number)))
    }
}
