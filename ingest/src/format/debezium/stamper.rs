//! Stamps the records of one input in their order, before they are parsed in parallel.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use crate::cdc::log_position::LogPosition;
use crate::cdc::order::{Emitted, EventOrder, MessageOffset, Nanos, Stamp};
use crate::error::bail_input;
use crate::format::debezium::envelope::Envelope;
use crate::format::debezium::skim::Skimmer;
use crate::record::location::Location;
use crate::record::records::{Provenance, Records};
use crate::setting;
use crate::target::Rules;

pub(crate) struct Stamper {
    /// The order is shared by all inputs of a run, which are read one after another.
    order: Arc<Mutex<EventOrder>>,
    skimmer: Skimmer,
    has_begun: bool,
    /// Whether the table may have loaded this file's events before.
    is_replayed: bool,
    /// Whether these events may replace any stored row (`DebeziumConfig::events_win`).
    events_win: bool,
    stores_stamps: bool,
    loaded: Option<LoadedEvents>,
}

/// Re-reads the records that earlier runs loaded from a file, and passes each to a visitor.
pub(crate) type LoadedEvents = Box<dyn FnOnce(&mut dyn FnMut(&[u8])) -> Result<()>>;

impl Stamper {
    /// Creates a stamper, or returns `None` if the table is ordered by one of the source's own
    /// fields.
    pub(crate) fn new(rules: &Rules) -> Option<Self> {
        let mirror = &rules.mirror;
        Some(Self {
            order: mirror.order.clone()?,
            skimmer: Skimmer::default(),
            has_begun: false,
            is_replayed: false,
            events_win: rules.debezium.events_win,
            stores_stamps: mirror.stores_stamps,
            loaded: None,
        })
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
    ) -> Arc<dyn Records> {
        let times = self.times(&*messages);
        let mut order = self.order.lock();
        if is_new_log {
            order.begin_epoch();
        }
        order.meet(&messages.location(0).input, partitions);
        Stamped::of(messages, times, &mut order)
    }

    pub(crate) fn of_file(&mut self, records: Arc<dyn Records>) -> Result<Arc<dyn Records>> {
        let times = self.times(&*records);
        let mut order = self.order.lock();
        let first = times.iter().position(|time| *time != Emitted::NoEvent);
        if let Some(first) = first.filter(|_| !self.has_begun) {
            self.has_begun = true;
            let time = times[first].time();
            match self.loaded.take() {
                None => order.begin_file(time, log_position(&*records, first).as_ref()),
                // The loaded part is read again only if it may have later times than this event.
                Some(loaded) if time.is_some_and(|time| order.is_past(time)) => {
                    let (mut reached, latest) = (None, order.latest());
                    loaded(&mut |record| match self.skimmer.emitted(record) {
                        Emitted::At(time) => reached = reached.max(Some(time)),
                        Emitted::Unknown => reached = reached.or(Some(latest)),
                        Emitted::NoEvent => {}
                    })?;
                    order.continue_file(reached.unwrap_or(0));
                }
                Some(_) => order.continue_file(0),
            }
            if !self.events_win
                && order.may_undo_later_events(time, self.is_replayed, self.stores_stamps)
            {
                bail_input!(
                    format!(
                        "{}: the table may have rows from later events than this one, and has no \
                 ordering value that would protect them. Leave this input out. If its events \
                 are the latest of their keys, or all later ones follow them, pass ",
                        records.location(first)
                    ),
                    setting::EVENTS_WIN,
                    "."
                );
            }
        }
        Ok(Stamped::of(records, times, &mut order))
    }

    fn times(&mut self, records: &dyn Records) -> Vec<Emitted> {
        let time = |record: usize| {
            let raw = records.raw(record as u64);
            let emitted = raw.map_or(Emitted::NoEvent, |raw| self.skimmer.emitted(raw));
            let sent =
                || Nanos::try_from(records.timestamp_millis(record)?.checked_mul(1_000_000)?).ok();
            match emitted {
                Emitted::Unknown => sent().map_or(emitted, Emitted::At),
                _ => emitted,
            }
        };
        (0..records.count()).map(time).collect()
    }
}

/// Returns the stamp for a dead letter's record. A malformed record had no emit time when it was
/// stamped, so if it has been fixed since, the stamp is raised to that time.
pub(crate) fn stamp_of_letter(stamp: Stamp, record: &[u8]) -> Stamp {
    stamp.not_before(Skimmer::default().emitted(record).time().unwrap_or(0))
}

fn log_position(records: &dyn Records, record: usize) -> Option<LogPosition> {
    let text = str::from_utf8(records.raw(record as u64)?).ok()?;
    Envelope::parse(text, "").ok()??.log_position()
}

/// Records with their stamps. A commit may end after any record, and stores the [`EventOrder`] as
/// of that record.
struct Stamped {
    records: Arc<dyn Records>,
    times: Vec<Emitted>,
    stamps: Vec<Stamp>,
    before: EventOrder,
    /// A number of records and the order after them, cached so that each commit or reject does not
    /// start over from `before`.
    passed: Mutex<(usize, EventOrder)>,
}

impl Stamped {
    fn of(
        records: Arc<dyn Records>,
        times: Vec<Emitted>,
        order: &mut EventOrder,
    ) -> Arc<dyn Records> {
        let (before, mut stamps) = (order.clone(), Vec::with_capacity(times.len()));
        advance(order, &*records, &times, 0, |stamp| stamps.push(stamp));
        Arc::new(Self { records, times, stamps, passed: Mutex::new((0, before.clone())), before })
    }
}

/// Stamps the records from `first` to the end of `times`, and passes each stamp to `take`.
fn advance(
    order: &mut EventOrder,
    records: &dyn Records,
    times: &[Emitted],
    first: usize,
    mut take: impl FnMut(Stamp),
) {
    let is_topic = records.is_of_topic();
    for (record, time) in times.iter().enumerate().skip(first) {
        let location = is_topic.then(|| records.location(record));
        let message = location.as_ref().and_then(|Location { input, partition, number }| {
            Some(MessageOffset { topic: input, partition: (*partition)?, offset: *number })
        });
        take(order.stamp(message, *time));
    }
    let last = times[first..].iter().rposition(|time| *time != Emitted::NoEvent);
    if let Some(last) = last.filter(|_| !is_topic) {
        order.file_ends_at = log_position(records, first + last);
    }
}

impl Records for Stamped {
    fn count(&self) -> usize {
        self.records.count()
    }

    fn location(&self, record: usize) -> Location {
        self.records.location(record)
    }

    fn is_near_top(&self, record: usize) -> bool {
        self.records.is_near_top(record)
    }

    fn progress(&self) -> (u64, bool) {
        self.records.progress()
    }

    fn message_key(&self, record: usize) -> Option<&[u8]> {
        self.records.message_key(record)
    }
}

impl Provenance for Stamped {
    fn origin(&self, record: u64) -> String {
        self.records.origin(record)
    }

    fn positions(&self, records: u64, is_last: bool) -> Vec<(String, String)> {
        let (count, order) = &mut *self.passed.lock();
        if *count > records as usize {
            (*count, *order) = (0, self.before.clone());
        }
        advance(order, &*self.records, &self.times[..records as usize], *count, drop);
        *count = records as usize;
        let mut positions = self.records.positions(records, is_last);
        positions.push(order.position());
        positions
    }

    fn raw(&self, record: u64) -> Option<&[u8]> {
        self.records.raw(record)
    }

    fn stamp(&self, record: u64) -> Option<Stamp> {
        self.stamps.get(record as usize).copied()
    }
}
