//! Consecutive events between which nothing happens to the table as a whole.

use std::sync::Arc;

use crate::cdc::header::EventContext;
use crate::format::debezium::stamper::Stamped;
use crate::record::chunk::share;
use crate::record::location::Location;
use crate::record::record_error::RecordError;
use crate::record::records::{Provenance, Records};

pub(super) struct Slice {
    pub(super) stamped: Arc<Stamped>,
    /// The index in `stamped` of the slice's first record.
    pub(super) start: usize,
    /// Each record's context, or `None` for one that makes no row.
    pub(super) contexts: Vec<Option<EventContext>>,
    /// The state of the source table, if it has changed with the slice's first record.
    pub(super) source_table: Option<(String, String)>,
}

impl Slice {
    pub(super) fn end(&self) -> usize {
        self.start + self.contexts.len()
    }

    /// Returns the slice's share of an amount that all the stamped records account for.
    pub(super) fn share_of(&self, amount: u64) -> u64 {
        let before =
            |record: usize| share(amount, record as u64, self.stamped.headers.len() as u64);
        before(self.end()) - if self.start == 0 { 0 } else { before(self.start) }
    }
}

impl Records for Slice {
    fn count(&self) -> usize {
        self.contexts.len()
    }

    fn location(&self, record: usize) -> Location {
        self.stamped.records.location(self.start + record)
    }

    fn is_near_top(&self, record: usize) -> bool {
        self.stamped.records.is_near_top(self.start + record)
    }

    fn progress(&self) -> (u64, bool) {
        let (bytes, is_last) = self.stamped.records.progress();
        (self.share_of(bytes), is_last && self.end() == self.stamped.headers.len())
    }
}

impl Provenance for Slice {
    fn origin(&self, record: u64) -> String {
        self.stamped.records.origin(self.start as u64 + record)
    }

    fn positions(&self, records: u64, is_last: bool) -> Vec<(String, String)> {
        let mut positions = self.stamped.positions(self.start + records as usize, is_last);
        positions.extend(self.source_table.clone().filter(|_| records > 0));
        positions
    }

    fn raw(&self, record: u64) -> Option<&[u8]> {
        self.event(record)?;
        self.stamped.records.raw(self.start as u64 + record)
    }

    fn event(&self, record: u64) -> Option<&EventContext> {
        self.contexts.get(record as usize)?.as_ref()
    }

    fn message_key(&self, record: usize) -> Option<&[u8]> {
        self.stamped.records.message_key(self.start + record)
    }

    fn fault(&self, record: u64) -> Option<&RecordError> {
        self.stamped.records.fault(self.start as u64 + record)
    }

    fn added(&self, record: u64) -> Option<String> {
        self.stamped.records.added(self.start as u64 + record)
    }
}

/// The provenance of a step, which has no records.
pub(super) struct StepOrigin {
    pub(super) location: Location,
    /// The state of the source table once the step is taken.
    pub(super) source_table: (String, String),
}

impl Provenance for StepOrigin {
    fn origin(&self, _: u64) -> String {
        self.location.to_string()
    }

    fn positions(&self, _: u64, _: bool) -> Vec<(String, String)> {
        vec![self.source_table.clone()]
    }
}
