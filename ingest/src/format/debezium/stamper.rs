//! Stamps the records of one input in their order, before they are parsed in parallel.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use crate::cdc::delivery::{Arrival, ONE_STREAM};
use crate::cdc::header::{EventContext, EventHeader, EventKind, Moment};
use crate::cdc::mirror::StreamState;
use crate::cdc::order::{Emitted, MessageOffset, Nanos, Stamp};
use crate::error::bail_input;
use crate::format::debezium::skim::Skimmer;
use crate::record::location::Location;
use crate::record::records::Records;
use crate::setting;
use crate::target::Rules;

pub(crate) struct Stamper {
    /// The state is shared by all inputs of a run, which are read one after another.
    stream: Arc<Mutex<StreamState>>,
    skimmer: Skimmer,
    has_begun: bool,
    /// Whether the table may have loaded this file's events before.
    is_replayed: bool,
    /// Whether only the stamps keep these events from replacing newer rows.
    guards_rows: bool,
    stores_stamps: bool,
    is_keyed: bool,
    loaded: Option<LoadedEvents>,
}

/// Re-reads the records that earlier runs loaded from a file, and passes each to a visitor.
pub(crate) type LoadedEvents = Box<dyn FnOnce(&mut dyn FnMut(&[u8])) -> Result<()>>;

impl Stamper {
    pub(crate) fn new(rules: &Rules) -> Self {
        let (mirror, is_keyed) = (&rules.mirror, !rules.key.is_empty());
        Self {
            stream: mirror.stream.clone(),
            skimmer: Skimmer::default(),
            has_begun: false,
            is_replayed: false,
            guards_rows: is_keyed && !mirror.is_ordered_by_field && !rules.debezium.events_win,
            stores_stamps: mirror.stores_stamps,
            is_keyed,
            loaded: None,
        }
    }

    /// Sets the stamper to resume a file after its `loaded` events, if there are any.
    pub(crate) fn within(self, loaded: Option<LoadedEvents>, is_replayed: bool) -> Self {
        Self { loaded, is_replayed, ..self }
    }

    /// Stamps a topic's messages. `is_new_log` means that the topic was recreated or truncated
    /// since the previous messages.
    pub(crate) fn of_topic(
        &mut self,
        messages: Arc<dyn Records>,
        partitions: impl Iterator<Item = i32>,
        is_new_log: bool,
    ) -> Stamped {
        let (headers, partitions) = (self.headers(&*messages), Vec::from_iter(partitions));
        let mut stream = self.stream.lock();
        if is_new_log {
            stream.order.begin_epoch();
            stream.deliveries.note_gap();
        }
        stream.deliveries.meet(partitions.len());
        stream.order.meet(&messages.location(0).input, partitions.iter().copied());
        Stamped { is_spread: partitions.len() > 1, ..self.stamp(messages, headers, &mut stream) }
    }

    pub(crate) fn of_file(&mut self, records: Arc<dyn Records>) -> Result<Stamped> {
        let headers = self.headers(&*records);
        let mut stream = self.stream.lock();
        let first = headers.iter().position(|header| header.emitted != Emitted::NoEvent);
        if let Some(first) = first.filter(|_| !self.has_begun) {
            self.has_begun = true;
            if self.loaded.is_none() {
                stream.deliveries.begin_file();
            }
            let is_older = |time| stream.deliveries.has_partial_after(time);
            if self.guards_rows
                && !self.is_replayed
                && headers[first].emitted.time().is_some_and(is_older)
            {
                bail_input!(
                    format!(
                        "{}: the table has later updates that left out large values, and so kept \
                         those that this input may change. Load the inputs in their order into a new \
                         table. If these events have been loaded before, or are of other keys than the \
                         later ones, pass ",
                        records.location(first)
                    ),
                    setting::EVENTS_WIN,
                    "."
                );
            }
            let (order, time) = (&mut stream.order, headers[first].emitted.time());
            match self.loaded.take() {
                None => order.begin_file(time, headers[first].source.position.as_ref()),
                // The loaded part is read again only if it may have later times than this event.
                Some(loaded) if time.is_some_and(|time| order.is_past(time)) => {
                    let (mut reached, latest) = (None, order.latest());
                    loaded(&mut |record| match self.skimmer.header(record).emitted {
                        Emitted::At(time) => reached = reached.max(Some(time)),
                        Emitted::Unknown => reached = reached.or(Some(latest)),
                        Emitted::NoEvent => {}
                    })?;
                    order.continue_file(reached.unwrap_or(0));
                }
                Some(_) => order.continue_file(0),
            }
            if self.guards_rows
                && order.may_undo_later_events(time, self.is_replayed, self.stores_stamps)
            {
                bail_input!(
                    format!(
                        "{}: the table may have rows from later events than this one, and has no \
                         ordering value that would protect them. Leave this input out. If its \
                         events are the latest of their keys, or all later ones follow them, pass ",
                        records.location(first)
                    ),
                    setting::EVENTS_WIN,
                    "."
                );
            }
        }
        Ok(self.stamp(records, headers, &mut stream))
    }

    fn headers(&mut self, records: &dyn Records) -> Vec<EventHeader> {
        let header = |record: usize| {
            let raw = records.raw(record as u64);
            let mut header = raw.map(|raw| self.skimmer.header(raw)).unwrap_or_default();
            header.emitted = or_sent(header.emitted, records.timestamp_millis(record));
            header
        };
        (0..records.count()).map(header).collect()
    }

    fn stamp(
        &self,
        records: Arc<dyn Records>,
        headers: Vec<EventHeader>,
        stream: &mut StreamState,
    ) -> Stamped {
        let mut stamped = Stamped {
            records,
            headers,
            arrivals: Vec::new(),
            is_spread: false,
            is_keyed: self.is_keyed,
            is_replayed: self.is_replayed,
            passed: Mutex::new((0, stream.clone())),
            before: stream.clone(),
        };
        let mut arrivals = Vec::with_capacity(stamped.headers.len());
        stamped.advance(stream, 0..stamped.headers.len(), |arrival| arrivals.push(arrival));
        stamped.arrivals = arrivals;
        stamped
    }
}

/// Returns the emit time, for which the message's timestamp stands in if the event has none.
pub(crate) fn or_sent(emitted: Emitted, sent_millis: Option<i64>) -> Emitted {
    let sent = || Nanos::try_from(sent_millis?.checked_mul(1_000_000)?).ok();
    match emitted {
        Emitted::Unknown => sent().map_or(emitted, Emitted::At),
        _ => emitted,
    }
}

/// Returns the context of a dead letter's record. A malformed record had no emit time when it was
/// stamped, so if it has been fixed since, the stamp is raised to that time.
pub(crate) fn context_of_letter(stamp: Stamp, record: &[u8]) -> EventContext {
    let EventHeader { emitted, source, .. } = Skimmer::default().header(record);
    let moment = Moment { stamp: stamp.not_before(emitted.time().unwrap_or(0)), source };
    EventContext { moment, ..EventContext::default() }
}

/// Records with their stamps. A commit may end after any record, and stores the [`StreamState`] as
/// of that record.
pub(crate) struct Stamped {
    pub(crate) records: Arc<dyn Records>,
    pub(crate) headers: Vec<EventHeader>,
    pub(crate) arrivals: Vec<Arrival>,
    /// Whether the records come from a topic of several partitions.
    pub(crate) is_spread: bool,
    is_keyed: bool,
    is_replayed: bool,
    before: StreamState,
    /// A number of records and the state after them, cached so that each commit or reject does not
    /// start over from `before`.
    passed: Mutex<(usize, StreamState)>,
}

impl Stamped {
    /// Returns the positions to store once the first `count` records are committed.
    pub(crate) fn positions(&self, count: usize, is_last: bool) -> Vec<(String, String)> {
        let (passed, stream) = &mut *self.passed.lock();
        if *passed > count {
            (*passed, *stream) = (0, self.before.clone());
        }
        self.advance(stream, *passed..count, drop);
        *passed = count;
        let mut positions = self.records.positions(count as u64, is_last);
        positions.extend([stream.order.position(), stream.deliveries.position()]);
        positions
    }

    /// Stamps the records in `range`, and passes each one's arrival to `take`.
    fn advance(
        &self,
        StreamState { order, deliveries }: &mut StreamState,
        range: std::ops::Range<usize>,
        mut take: impl FnMut(Arrival),
    ) {
        let is_topic = self.records.is_of_topic();
        for (record, header) in range.clone().zip(&self.headers[range]) {
            let location = is_topic.then(|| self.records.location(record));
            let message = location.as_ref().and_then(|Location { input, partition, number }| {
                Some(MessageOffset { topic: input, partition: (*partition)?, offset: *number })
            });
            let latest = order.latest();
            let stamp = order.stamp(message, header.emitted);
            if !is_topic && header.emitted != Emitted::NoEvent {
                order.file_ends_at = header.source.position;
            }
            // Messages without a key may come again in another partition.
            let stream = message.filter(|_| self.is_keyed).map_or(ONE_STREAM, |it| it.partition);
            let is_half = self.records.other_key(record).is_some();
            let is_reread = message.map_or(self.is_replayed, |it| order.is_rereading(it))
                && header.emitted.time().is_none_or(|time| time <= latest);
            let is_misplaced = header.kind == EventKind::Truncate && {
                let is_near = header.emitted.time().is_some_and(|it| order.is_near_step_back(it));
                deliveries.misplaces(&Moment { stamp, source: header.source }, is_near)
            };
            take(Arrival {
                is_reread,
                is_misplaced,
                ..deliveries.observe(stream, header, stamp, is_half)
            });
        }
    }
}
