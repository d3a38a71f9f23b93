//! Recognises events that come again, or that come after later ones.
//!
//! A connector that restarts goes back to its last stored offset, and sends the changes after it
//! again with new emit times. They keep their positions in the database's log, which rise within a
//! partition as long as the connector does not go back.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use weir_writer::Positions;

use crate::cdc::header::{EventHeader, EventKind, Moment};
use crate::cdc::log_position::{LogPosition, SourceMark};
use crate::cdc::order::{Nanos, Stamp};
use crate::stored;

pub(crate) const STORED: &str = "debezium-deliveries";
const VERSION: u32 = 1;

/// The stream of the events that are not told apart by partition.
pub(crate) const ONE_STREAM: i32 = -1;
/// No connector restarts and reaches the same change again within this time.
const RESTART_NANOS_MIN: Nanos = 100_000_000;
/// The two halves of a key change are read one after the other, unless a partition is delayed.
const LONE_HALVES_MAX: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Delivery {
    #[default]
    First,
    /// The table has had this event.
    Repeated,
    /// The connector has gone back to this event, but the table may not have had it.
    Behind,
    /// The event looks like one that came before, but may be a new one.
    Doubtful,
}

/// How an event relates to those that were read before it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Arrival {
    pub(crate) moment: Moment,
    pub(crate) delivery: Delivery,
    /// Whether the table has had no event before this one.
    pub(crate) is_first: bool,
    /// The latest event so far, if it was emitted after this one.
    pub(crate) overtaken_by: Option<Moment>,
    /// Whether the event is a truncation that comes after later changes, and the connector's clock
    /// has stepped back around it. Stamps then do not tell which rows it removes.
    pub(crate) is_misplaced: bool,
    /// Whether the event is one half of a key change whose other half has been read.
    pub(crate) is_second_half: bool,
    /// Whether the user has asked for the event to be read again.
    pub(crate) is_reread: bool,
}

impl Arrival {
    /// Returns whether the event shows the source table as it was before the latest events, or before
    /// `change`. It is then no news if its schema or its key differs from the current one.
    pub(crate) fn is_earlier_than(&self, change: Moment) -> bool {
        self.overtaken_by.is_some()
            || matches!(self.delivery, Delivery::Repeated | Delivery::Behind)
            || self.moment.happened_before(&change)
    }
}

/// The state needed to judge the next event. It is committed together with the last one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Deliveries {
    v: u32,
    streams: BTreeMap<i32, Furthest>,
    /// The event with the greatest stamp.
    latest: Option<Moment>,
    /// The positions of the key changes of which only one half has been read.
    lone_halves: VecDeque<LogPosition>,
    /// The furthest truncation. It has no key, so it may come again in any partition.
    truncation: Option<SourceMark>,
    /// How many partitions the topic had at the last event.
    partitions: usize,
    /// The latest emit time of an update that has taken a large value from its stored row.
    latest_partial: Option<Nanos>,
}

/// The furthest change that a stream has delivered. Several rows can share its position, as those of
/// a `COPY` do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Furthest {
    /// Its time is the greatest so far, since commit times do not rise strictly.
    source: SourceMark,
    stamp: Stamp,
    /// The change from which on the table has had all of this stream's, in their order.
    unbroken_since: Option<SourceMark>,
    /// Whether changes may be missing between this one and the next, as between two files.
    may_skip_ahead: bool,
    /// The number of events at that position.
    events: u64,
    /// The content and the emit time of the first of them.
    first: (u64, Option<Nanos>),
    last_emitted: Option<Nanos>,
    /// While the connector is catching up, how many of those events have come again, and how
    /// certain that is.
    again: Option<(u64, Delivery)>,
}

impl Default for Deliveries {
    fn default() -> Self {
        let (streams, latest, lone_halves, truncation, partitions, latest_partial) =
            Default::default();
        Self { v: VERSION, streams, latest, lone_halves, truncation, partitions, latest_partial }
    }
}

impl Deliveries {
    pub(crate) fn of_table(positions: &Positions) -> Result<Self> {
        Ok(stored::get(positions, STORED, VERSION)?.unwrap_or_default())
    }

    pub(crate) fn position(&self) -> (String, String) {
        stored::entry(STORED, self)
    }

    pub(crate) fn latest(&self) -> Option<Moment> {
        self.latest
    }

    /// Returns whether a change that follows `truncation` has been read, while stamps and the log
    /// disagree about the side on which some change lies. `is_near_step_back` says that they may.
    pub(crate) fn misplaces(&self, truncation: &Moment, is_near_step_back: bool) -> bool {
        let is_later = |it: &Furthest| it.source.follows(&truncation.source);
        let disagrees = |it: &Furthest| match it.stamp < truncation.stamp {
            true => is_later(it),
            false => it.source.precedes(&truncation.source),
        };
        self.streams.values().any(is_later)
            && (is_near_step_back || self.streams.values().any(disagrees))
    }

    /// Notes that the table may lack some of the changes so far, so that none counts as repeated.
    pub(crate) fn note_gap(&mut self) {
        self.streams.values_mut().for_each(Furthest::note_gap);
    }

    /// Notes that the next events come from another file, so that some may be missing in between.
    pub(crate) fn begin_file(&mut self) {
        self.streams.values_mut().for_each(|furthest| furthest.may_skip_ahead = true);
    }

    /// Returns whether an update that was emitted after `time` has taken a large value from its row.
    pub(crate) fn has_partial_after(&self, time: Nanos) -> bool {
        self.latest_partial > Some(time)
    }

    /// Notes the number of the topic's partitions. If that grows, keys move between them.
    pub(crate) fn meet(&mut self, partitions: usize) {
        if std::mem::replace(&mut self.partitions, partitions) != partitions {
            self.note_gap();
        }
    }

    /// Judges the next event of `stream`. `is_half` means that it is one half of a key change.
    pub(crate) fn observe(
        &mut self,
        stream: i32,
        event: &EventHeader,
        stamp: Stamp,
        is_half: bool,
    ) -> Arrival {
        let moment = Moment { stamp, source: event.source };
        let mut arrival = Arrival { moment, is_first: self.latest.is_none(), ..Arrival::default() };
        if event.kind == EventKind::Other {
            return arrival;
        }
        if event.is_partial {
            self.latest_partial = self.latest_partial.max(event.emitted.time());
        }
        arrival.overtaken_by = self.latest.filter(|latest| moment.was_emitted_before(latest));
        if arrival.overtaken_by.is_none() {
            self.latest = Some(moment);
        }
        let is_behind =
            |it: &Furthest| !event.source.compare_times(&it.source).is_some_and(Ordering::is_gt);
        let is_repeated_truncation =
            self.truncation.is_some_and(|it| it == event.source || event.source.precedes(&it));
        match event.kind {
            EventKind::Truncate if is_repeated_truncation => {}
            EventKind::Insert | EventKind::Update | EventKind::Delete => {
                arrival.delivery = match self.streams.get_mut(&stream) {
                    Some(furthest) => furthest.observe(event, stamp),
                    None => {
                        self.streams.insert(stream, Furthest::at(event, stamp));
                        Delivery::First
                    }
                };
            }
            kind => {
                // It may undo changes that the table has had, which then must apply if they come again.
                if arrival.overtaken_by.is_none() {
                    self.streams
                        .values_mut()
                        .filter(|it| is_behind(it))
                        .for_each(Furthest::note_gap);
                }
                self.truncation =
                    Some(event.source).filter(|_| kind == EventKind::Truncate).or(self.truncation);
            }
        }
        let is_half = is_half && arrival.delivery != Delivery::Repeated;
        if let Some(position) = event.source.position.filter(|_| is_half) {
            arrival.is_second_half = self.pair(position);
        }
        arrival
    }

    fn pair(&mut self, position: LogPosition) -> bool {
        if let Some(index) = self.lone_halves.iter().position(|half| *half == position) {
            return self.lone_halves.remove(index).is_some();
        }
        if self.lone_halves.len() == LONE_HALVES_MAX {
            self.lone_halves.pop_front();
        }
        self.lone_halves.push_back(position);
        false
    }
}

impl Furthest {
    fn at(event: &EventHeader, stamp: Stamp) -> Self {
        let emitted = event.emitted.time();
        Self {
            source: event.source,
            stamp,
            unbroken_since: Some(event.source),
            may_skip_ahead: false,
            events: 1,
            first: (event.content, emitted),
            last_emitted: emitted,
            again: None,
        }
    }

    fn note_gap(&mut self) {
        self.unbroken_since = None;
        self.again.iter_mut().for_each(|(_, delivery)| *delivery = Delivery::Behind);
    }

    fn observe(&mut self, event: &EventHeader, stamp: Stamp) -> Delivery {
        let (source, furthest) = (&event.source, &self.source);
        // An older file, or a partition that is read again, says nothing about the connector.
        if stamp < self.stamp {
            return Delivery::Doubtful;
        }
        if source.precedes(furthest) {
            // The input may also have several partitions one after the other.
            let is_later =
                event.emitted.time().zip(self.last_emitted).is_some_and(|(now, last)| now > last);
            // Once an earlier change applies again, all later ones must apply after it.
            self.unbroken_since.take_if(|since| {
                !is_later || source.precedes(since) || source.may_overlap(furthest)
            });
            let delivery = self.certainty();
            self.again = Some((0, delivery));
            return delivery;
        }
        match (source.compare(furthest), source.compare_times(furthest)) {
            (Some(Ordering::Equal), None | Some(Ordering::Less | Ordering::Equal)) => {
                self.observe_at_same_position(event)
            }
            (Some(Ordering::Less), None) | (None, Some(Ordering::Less)) => {
                self.note_gap();
                Delivery::Doubtful
            }
            (by_place, _) => {
                let is_unbroken = by_place == Some(Ordering::Greater) && !self.may_skip_ahead;
                let since = self.unbroken_since.filter(|_| is_unbroken).or(Some(*source));
                let source = SourceMark { micros: furthest.micros.max(source.micros), ..*source };
                *self = Self { source, unbroken_since: since, ..Self::at(event, stamp) };
                Delivery::First
            }
        }
    }

    fn certainty(&self) -> Delivery {
        if self.unbroken_since.is_some() { Delivery::Repeated } else { Delivery::Behind }
    }

    fn observe_at_same_position(&mut self, event: &EventHeader) -> Delivery {
        let emitted = event.emitted.time();
        let is_same_session = (emitted.zip(self.last_emitted))
            .is_some_and(|(now, last)| (last..last + RESTART_NANOS_MIN).contains(&now));
        if self.again.is_none() && event.content == self.first.0 {
            // Two events may share a millisecond, but not a nanosecond.
            if emitted == self.first.1 && emitted.is_some_and(is_precise) {
                self.again = Some((0, self.certainty()));
            } else if !is_same_session {
                self.again = Some((0, Delivery::Doubtful));
            }
        }
        // MySQL's connector can start again in the middle of a statement.
        let rows = event.source.row().zip(self.source.row());
        if self.again.is_none() && !is_same_session && rows.is_some_and(|(row, last)| row <= last) {
            return Delivery::Doubtful;
        }
        if let Some((count, delivery)) = self.again.take().filter(|(count, _)| *count < self.events)
        {
            self.again = Some((count + 1, delivery)).filter(|(count, _)| *count < self.events);
            return delivery;
        }
        (self.events, self.last_emitted) = (self.events + 1, emitted);
        self.source.position = event.source.position;
        Delivery::First
    }
}

fn is_precise(time: Nanos) -> bool {
    !time.is_multiple_of(1_000_000)
}

#[cfg(test)]
mod tests {
    use super::Delivery::{Behind, Doubtful, First, Repeated};
    use super::*;
    use crate::cdc::order::Emitted;

    const SECOND: Nanos = 1_000_000_000;

    /// Each event is the previous commit's LSN, its own LSN, its commit time, its row and its emit
    /// time.
    fn deliveries(events: &[(u64, u64, i64, u64, Nanos)]) -> Vec<Delivery> {
        let mut state = Deliveries::default();
        let judge = |&(previous_commit, lsn, micros, content, emitted): &(_, _, _, _, _)| {
            let source = SourceMark {
                position: Some(LogPosition::Lsn(lsn)),
                previous_commit,
                micros: Some(micros),
                ..SourceMark::default()
            };
            let (emitted, kind) = (Emitted::At(emitted), EventKind::Insert);
            let event = EventHeader { emitted, kind, source, content, ..EventHeader::default() };
            state = serde_json::from_str(&state.position().1).unwrap();
            state.observe(ONE_STREAM, &event, Stamp::default(), false).delivery
        };
        events.iter().map(judge).collect()
    }

    #[test]
    fn a_transaction_that_overlaps_an_earlier_one_is_new() {
        assert_eq!(deliveries(&[(5, 20, 7, 1, 1), (21, 10, 6, 2, 2)]), [First, First]);
    }

    #[test]
    fn a_rewind_past_the_first_event_proves_nothing() {
        let events = [(3, 4, 2, 1, 1), (5, 6, 3, 2, 2), (1, 2, 1, 0, 3), (3, 4, 2, 1, 4)];
        assert_eq!(deliveries(&events), [First, First, Behind, Behind]);
    }

    #[test]
    fn a_log_that_starts_again_is_new() {
        assert_eq!(deliveries(&[(50, 60, 7, 1, 1), (1, 2, 8, 2, 2)]), [First, First]);
    }

    #[test]
    fn after_a_rewind_the_rows_of_one_position_are_counted() {
        let (before, copied) = (|at| (1, 2, 1, 9, at), |at| (3, 4, 2, 7, at));
        let events = [before(1), copied(2), copied(3)].into_iter().chain([
            before(SECOND),
            copied(SECOND + 1),
            copied(SECOND + 2),
            copied(SECOND + 3),
        ]);
        assert_eq!(
            deliveries(&events.collect::<Vec<_>>()),
            [First, First, First, Repeated, Repeated, Repeated, Doubtful]
        );
    }

    #[test]
    fn an_equal_row_at_the_same_position_is_judged_by_its_emit_time() {
        let again_at = |time| deliveries(&[(1, 2, 1, 9, 5), (1, 2, 1, 9, time)])[1];
        assert_eq!([again_at(5), again_at(6), again_at(SECOND)], [Repeated, First, Doubtful]);
    }
}
