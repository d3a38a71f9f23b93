//! Gives each change event a stamp, which is the ordering value that lets a key's later event win.
//!
//! A stamp is based on the time at which the connector emitted the event, which orders events from
//! different partitions and files. Within one partition or file, that time is never allowed to
//! decrease, and a counter breaks ties, so stamps there rise in the order of arrival.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use weir_writer::Positions;

use crate::cdc::log_position::LogPosition;
use crate::stored;

pub(crate) const STORED: &str = "debezium-order";
const VERSION: u32 = 1;
/// How many backward steps of the connector's clock are remembered. The shortest is dropped first.
const STEPS_BACK_MAX: usize = 8;

/// Nanoseconds since 1970.
pub(crate) type Nanos = u64;

/// An event's value for the ordering column. Its text sorts in the same order as its fields, and
/// after the values of stored format 1, which start with a digit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Stamp {
    epoch: u32,
    time: Nanos,
    count: u64,
}

impl Stamp {
    pub(crate) fn not_before(self, time: Nanos) -> Self {
        Self { time: self.time.max(time), ..self }
    }

    /// Compares two stamps without their counts, so that an event that is read again equals itself.
    pub(crate) fn compare_times(self, other: Self) -> Ordering {
        (self.epoch, self.time).cmp(&(other.epoch, other.time))
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s{:08}-{:019}-{:015}", self.epoch, self.time, self.count)
    }
}

impl From<Stamp> for String {
    fn from(stamp: Stamp) -> Self {
        stamp.to_string()
    }
}

impl TryFrom<String> for Stamp {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        fn number<T: FromStr>(part: Option<&str>) -> Result<T, &'static str> {
            part.and_then(|part| part.parse().ok()).ok_or("its `position` is damaged")
        }
        let mut parts = text.strip_prefix('s').unwrap_or_default().splitn(3, '-');
        Ok(Self {
            epoch: number(parts.next())?,
            time: number(parts.next())?,
            count: number(parts.next())?,
        })
    }
}

/// The progress of emit times within one partition or file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct StreamClock {
    /// The greatest emit time so far, which is the time in the last stamp.
    time: Nanos,
    /// The emit time of the last event. It is below `time` after the connector's clock stepped
    /// back.
    last: Nanos,
}

impl StreamClock {
    fn is_ahead(self) -> bool {
        self.time > self.last
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Partition {
    clock: StreamClock,
    /// The offset after the last event.
    next: u64,
    /// While events are being read again, this holds the highest `next` so far and the clock's time
    /// at that offset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    furthest: Option<(u64, Nanos)>,
}

impl Partition {
    /// Moves to the event at `offset`, and resets the clock if that is a rewind. Otherwise replayed
    /// events would be stamped as new, and beat later events for their keys in other partitions.
    fn seek(&mut self, offset: u64) {
        if offset < self.next {
            self.furthest = self.furthest.max(Some((self.next, self.clock.time)));
            self.clock = StreamClock::default();
        } else if let Some((_, time)) = self.furthest.take_if(|(next, _)| offset >= *next) {
            self.clock.time = self.clock.time.max(time);
        }
        self.next = offset + 1;
    }
}

/// The state needed to stamp the next event. It is committed together with the last stamped event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EventOrder {
    v: u32,
    /// Incremented when all future events are known to follow all earlier ones, whatever their
    /// times.
    epoch: u32,
    /// The number of records stamped so far.
    count: u64,
    /// The greatest time of this epoch's stamps.
    latest: Nanos,
    /// The greatest time of the stamps of earlier epochs.
    earlier_epochs_until: Nanos,
    /// The time at which stamping began, if the table already had rows. The emit times of those
    /// rows are unknown.
    unstamped_until: Nanos,
    topics: BTreeMap<String, BTreeMap<i32, Partition>>,
    /// The clock of the file that was read last.
    file: StreamClock,
    file_starts_at: Option<LogPosition>,
    pub(crate) file_ends_at: Option<LogPosition>,
    /// The time and the last log position of the earlier file that reached the greatest time.
    furthest_file: (Nanos, Option<LogPosition>),
    steps_back: Vec<StepBack>,
}

/// A backward step of the connector's clock. Events that were emitted within `span` may have been
/// stamped with its end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct StepBack {
    span: Range<Nanos>,
    /// The first log position of the file in which the clock stepped back. Files that start before
    /// it are not affected.
    after: Option<LogPosition>,
}

impl Default for EventOrder {
    fn default() -> Self {
        Self {
            v: VERSION,
            epoch: 0,
            count: 0,
            latest: 0,
            earlier_epochs_until: 0,
            unstamped_until: 0,
            topics: BTreeMap::new(),
            file: StreamClock::default(),
            file_starts_at: None,
            file_ends_at: None,
            furthest_file: (0, None),
            steps_back: Vec::new(),
        }
    }
}

impl EventOrder {
    pub(crate) fn of_table(positions: &Positions, has_rows: bool, now: SystemTime) -> Result<Self> {
        let Some(order) = stored::get(positions, STORED, VERSION)? else {
            // Rows that were copied from another mirror carry that mirror's stamps, and new events
            // must win over them.
            let now = now.duration_since(UNIX_EPOCH).unwrap_or_default();
            let since = if has_rows { now } else { Duration::ZERO };
            let (epoch, unstamped_until) = ((since.as_secs() / 60) as u32, since.as_nanos() as u64);
            return Ok(Self { epoch, unstamped_until, ..Self::default() });
        };
        Ok(order)
    }

    pub(crate) fn position(&self) -> (String, String) {
        stored::entry(STORED, self)
    }

    /// Notes that the table has an event without a stamp, which was emitted at `time`.
    pub(crate) fn note_unstamped(&mut self, time: Nanos) {
        self.earlier_epochs_until = self.earlier_epochs_until.max(time);
    }

    /// Starts a new epoch, so that every later event wins over all earlier ones.
    pub(crate) fn begin_epoch(&mut self) {
        for partition in self.topics.values_mut().flat_map(BTreeMap::values_mut) {
            *partition = Partition::default();
        }
        self.earlier_epochs_until = self.earlier_epochs_until.max(self.latest);
        (self.epoch, self.latest, self.file) = (self.epoch + 1, 0, StreamClock::default());
        (self.furthest_file, self.steps_back) = Default::default();
    }

    fn clocks(&self) -> impl Iterator<Item = StreamClock> {
        let partitions = self.topics.values().flat_map(BTreeMap::values);
        partitions.map(|partition| partition.clock).chain([self.file])
    }

    /// Registers a topic's partitions. A new partition takes keys over from the others, so if
    /// stamps are ahead of the connector's clock, its events would lose to older ones. In that case
    /// this starts a new epoch.
    pub(crate) fn meet(&mut self, topic: &str, partitions: impl Iterator<Item = i32>) {
        let known = self.topics.entry(topic.to_owned()).or_default();
        let count = known.len();
        for partition in partitions {
            known.entry(partition).or_default();
        }
        if known.len() > count && self.clocks().any(StreamClock::is_ahead) {
            self.begin_epoch();
        }
    }

    /// Returns whether the table has events that were emitted after `time`.
    pub(crate) fn is_past(&self, time: Nanos) -> bool {
        time < self.latest
    }

    /// Returns whether the table has rows that every new stamp beats, whatever its time.
    pub(crate) fn has_earlier_epochs(&self) -> bool {
        self.epoch > 0
    }

    /// Returns whether the current file, whose first event was emitted at `emitted`, could
    /// overwrite rows from later events. Stamps prevent that only within an epoch, and only if the
    /// table is `ordered_by_stamps`. If emit times are unknown, a file counts as later unless it is
    /// replayed.
    pub(crate) fn may_undo_later_events(
        &self,
        emitted: Option<Nanos>,
        is_replayed: bool,
        ordered_by_stamps: bool,
    ) -> bool {
        let Some(emitted) = emitted else { return is_replayed };
        emitted < self.earlier_epochs_until
            || is_replayed && emitted < self.unstamped_until
            || !ordered_by_stamps && emitted.max(self.file.time) < self.latest
    }

    /// Begins a file, given the emit time and the log position of its first event. If the file
    /// clearly continues an earlier one, it inherits that file's clock, as if the two were one.
    pub(crate) fn begin_file(&mut self, emitted: Option<Nanos>, at: Option<&LogPosition>) {
        self.end_file();
        let (furthest, ends_at) = self.furthest_file;
        let follows_in_log = at.zip(ends_at).is_some_and(|(at, end)| at.follows(&end));
        let start = |time: Nanos| {
            self.past_step_back(time.max(if follows_in_log { furthest } else { 0 }), at)
        };
        let time = emitted.map_or(0, start);
        self.file_starts_at = at.copied();
        self.file = StreamClock { time, last: time };
    }

    /// Resumes a file whose loaded events have stamps no later than `time`.
    pub(crate) fn continue_file(&mut self, time: Nanos) {
        self.end_file();
        let time = self.past_step_back(time, None);
        self.file = StreamClock { time, last: time };
    }

    fn end_file(&mut self) {
        if self.file.time >= self.furthest_file.0 {
            self.furthest_file = (self.file.time, self.file_ends_at);
        }
    }

    /// Returns the greatest time with which an event that was emitted at `time` may have been
    /// stamped.
    fn past_step_back(&self, time: Nanos, at: Option<&LogPosition>) -> Nanos {
        let is_before = |step: &StepBack| step.after.zip(at).is_some_and(|(it, at)| it.follows(at));
        let step = self.steps_back.iter().find(|it| it.span.contains(&time) && !is_before(it));
        step.map_or(time, |step| step.span.end)
    }

    /// Returns whether the connector's clock is known to have stepped back at about `time`. A step
    /// looks shorter than it was, by the time between the two events that show it.
    pub(crate) fn is_near_step_back(&self, time: Nanos) -> bool {
        self.steps_back.iter().any(|StepBack { span, .. }| {
            let margin = (span.end - span.start).max(1_000_000_000);
            (span.start.saturating_sub(margin)..span.end + margin).contains(&time)
        })
    }

    fn note_step_back(&mut self, mut step: StepBack) {
        self.steps_back.retain(|StepBack { span, after }| {
            let is_apart = span.end < step.span.start || step.span.end < span.start;
            if !is_apart {
                let span = span.start.min(step.span.start)..span.end.max(step.span.end);
                step = StepBack { span, after: *after };
            }
            is_apart
        });
        if self.steps_back.len() == STEPS_BACK_MAX {
            self.steps_back.sort_by_key(|step| step.span.end - step.span.start);
            self.steps_back.remove(0);
        }
        self.steps_back.push(step);
    }

    /// Returns whether the message that was stamped last had been read before.
    pub(crate) fn is_rereading(&self, message: MessageOffset<'_>) -> bool {
        let partition = self.topics.get(message.topic).and_then(|it| it.get(&message.partition));
        partition.is_some_and(|it| it.furthest.is_some())
    }

    pub(crate) fn latest(&self) -> Nanos {
        self.latest
    }

    /// Stamps the next record, which is a topic's `message`, or else comes from the current file.
    pub(crate) fn stamp(&mut self, message: Option<MessageOffset<'_>>, emitted: Emitted) -> Stamp {
        let clock = match message {
            None => &mut self.file,
            Some(MessageOffset { topic, partition, offset }) => {
                let partition = (self.topics.get_mut(topic).and_then(|it| it.get_mut(&partition)))
                    .expect("a partition is met before it is read");
                if emitted != Emitted::NoEvent {
                    partition.seek(offset);
                }
                &mut partition.clock
            }
        };
        match emitted {
            Emitted::At(time) => *clock = StreamClock { time: clock.time.max(time), last: time },
            Emitted::Unknown if clock.time == 0 => {
                *clock = StreamClock { time: self.latest, last: self.latest }
            }
            Emitted::Unknown | Emitted::NoEvent => {}
        }
        let clock = *clock;
        if clock.is_ahead() {
            let after = self.file_starts_at.filter(|_| message.is_none());
            self.note_step_back(StepBack { span: clock.last..clock.time, after });
        }
        (self.latest, self.count) = (self.latest.max(clock.time), self.count + 1);
        Stamp { epoch: self.epoch, time: clock.time, count: self.count }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct MessageOffset<'a> {
    pub(crate) topic: &'a str,
    pub(crate) partition: i32,
    pub(crate) offset: u64,
}

/// When the connector emitted a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Emitted {
    At(Nanos),
    /// The event has no time. It follows the previous event, or all events so far if it is the
    /// first of its partition or file.
    Unknown,
    /// The record is a tombstone or is malformed, and does not advance the clock.
    #[default]
    NoEvent,
}

impl Emitted {
    pub(crate) fn time(self) -> Option<Nanos> {
        if let Self::At(time) = self { Some(time) } else { None }
    }
}
