//! Stamps the records of one input in their order, before they are parsed in parallel.

use std::sync::Arc;

use anyhow::{Result, bail};
use parking_lot::Mutex;

use super::event::{Event, LogPosition};
use super::order::{Emitted, Message, Nanos, Order, Stamp};
use super::skim::Skimmer;
use crate::input::chunk::Provenance;
use crate::input::flags::InputFlags;
use crate::input::limits::Memory;
use crate::input::source::{Opened, Source};
use crate::input::target::Target;
use crate::input::text::{Place, Records};

pub(in crate::input) struct Stamper {
    /// Shared by the inputs of a run, which are read one after another.
    order: Arc<Mutex<Order>>,
    skimmer: Skimmer,
    has_begun: bool,
    /// The table may have loaded this file's events before.
    is_read_again: bool,
    /// The user has said that these events replace any stored row.
    events_win: bool,
    stores_stamps: bool,
    loaded: Option<LoadedPart>,
}

/// The part of a file that earlier runs have loaded.
struct LoadedPart {
    file: Source,
    records: u64,
    flags: InputFlags,
    memory: Memory,
}

impl LoadedPart {
    /// The time that its stamps have reached, at most. `latest` is that of all the table's stamps.
    fn reached(mut self, skimmer: &mut Skimmer, latest: Nanos) -> Result<Nanos> {
        self.file.start = Default::default();
        let Opened::Text(text) = self.file.open(&self.flags, self.memory)? else {
            return Ok(latest);
        };
        let mut reached = None;
        while self.records > 0 {
            let block = text.next_block()?;
            let records = self.records.min(block.rows() as u64);
            for record in (0..records).filter_map(|record| block.raw(record)) {
                match skimmer.emitted(record) {
                    Emitted::At(time) => reached = reached.max(Some(time)),
                    Emitted::Unknown => reached = reached.or(Some(latest)),
                    Emitted::NoEvent => {}
                }
            }
            self.records = if block.is_last { 0 } else { self.records - records };
        }
        Ok(reached.unwrap_or(0))
    }
}

impl Stamper {
    /// Nothing for a table that is ordered by a field of the source's.
    pub(in crate::input) fn new(target: &Target) -> Option<Self> {
        let mirror = &target.rules.mirror;
        Some(Self {
            order: mirror.order.clone()?,
            skimmer: Skimmer::default(),
            has_begun: false,
            is_read_again: false,
            events_win: mirror.events_win,
            stores_stamps: mirror.stores_stamps,
            loaded: None,
        })
    }

    /// Has it go on in `file`, if an earlier run has loaded some of that.
    pub(in crate::input::text) fn within(
        self,
        file: Option<&Source>,
        flags: &InputFlags,
        memory: Memory,
    ) -> Self {
        let is_read_again = file.is_some_and(|file| file.start.is_again);
        let file = file.and_then(Source::again).filter(|file| file.start.rows > 0);
        let part = |file: Source| LoadedPart {
            records: file.start.rows,
            file,
            flags: flags.clone(),
            memory,
        };
        Self { loaded: file.map(part), is_read_again, ..self }
    }

    /// `is_new_log` says that the topic was created anew since the messages before these.
    pub(in crate::input) fn of_topic(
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
        order.meet(&messages.place(0).input, partitions);
        Stamped::of(messages, times, &mut order)
    }

    pub(in crate::input::text) fn of_file(
        &mut self,
        records: Arc<dyn Records>,
    ) -> Result<Arc<dyn Records>> {
        let times = self.times(&*records);
        let mut order = self.order.lock();
        let first = times.iter().position(|time| *time != Emitted::NoEvent);
        if let Some(first) = first.filter(|_| !self.has_begun) {
            self.has_begun = true;
            let time = times[first].time();
            match self.loaded.take() {
                None => order.begin_file(time, log_position(&*records, first).as_ref()),
                // The loaded part is read again only if its times can be above the next one.
                Some(loaded) if time.is_some_and(|time| order.is_past(time)) => {
                    let reached = loaded.reached(&mut self.skimmer, order.latest())?;
                    order.continue_file(reached);
                }
                Some(_) => order.continue_file(0),
            }
            if !self.events_win
                && order.may_undo_later_events(time, self.is_read_again, self.stores_stamps)
            {
                bail!(
                    "{}: the table may have rows from later events than this one, and has no ordering \
                     value that would protect them. Leave this input out. If its events are the \
                     latest of their keys, or all later ones follow them, pass --events-win.",
                    records.place(first)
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

/// The stamp of a dead letter's record. One that was broken and has been mended tells its time now.
pub(in crate::input::text) fn of_letter(stamp: Stamp, record: &[u8]) -> Stamp {
    stamp.not_before(Skimmer::default().emitted(record).time().unwrap_or(0))
}

fn log_position(records: &dyn Records, record: usize) -> Option<LogPosition> {
    let text = str::from_utf8(records.raw(record as u64)?).ok()?;
    Event::parse(text, "").ok()??.log_position()
}

/// Records with their stamps. A commit may end after any of them, and stores the order as it is then.
struct Stamped {
    records: Arc<dyn Records>,
    times: Vec<Emitted>,
    stamps: Vec<Stamp>,
    before: Order,
    /// The order after so many records, which saves starting over for each commit or reject.
    passed: Mutex<(usize, Order)>,
}

impl Stamped {
    fn of(records: Arc<dyn Records>, times: Vec<Emitted>, order: &mut Order) -> Arc<dyn Records> {
        let (before, mut stamps) = (order.clone(), Vec::with_capacity(times.len()));
        advance(order, &*records, &times, 0, |stamp| stamps.push(stamp));
        Arc::new(Self { records, times, stamps, passed: Mutex::new((0, before.clone())), before })
    }
}

/// Stamps the records from `first` on that `times` covers.
fn advance(
    order: &mut Order,
    records: &dyn Records,
    times: &[Emitted],
    first: usize,
    mut take: impl FnMut(Stamp),
) {
    let is_topic = records.is_of_topic();
    for (record, time) in times.iter().enumerate().skip(first) {
        let place = is_topic.then(|| records.place(record));
        let message = place.as_ref().and_then(|Place { input, partition, number }| {
            Some(Message { topic: input, partition: (*partition)?, offset: *number })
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

    fn place(&self, record: usize) -> Place {
        self.records.place(record)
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
