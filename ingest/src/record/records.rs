//! Records as text, from a file, a topic or dead letters.

use crate::cdc::order::Stamp;
use crate::record::location::Location;

/// Tells where the records of some part of an input are. They count from 0 within that part.
pub(crate) trait Provenance: Send + Sync {
    /// Where a person finds the record.
    fn origin(&self, record: u64) -> String;

    /// The keys and values to store once the first `records` records are committed. `is_last` says
    /// that the file has no more.
    fn positions(&self, records: u64, is_last: bool) -> Vec<(String, String)>;

    /// The record as it came, if it is text.
    fn raw(&self, _record: u64) -> Option<&[u8]> {
        None
    }

    /// Whether the records' rows are to be taken out of the table, and not added to it.
    fn is_retracted(&self) -> bool {
        false
    }

    /// The record's place in the order of a mirror's events, if it has one.
    fn stamp(&self, _record: u64) -> Option<Stamp> {
        None
    }
}

/// What one job parses. A record without [`Provenance::raw`] bytes makes no row.
pub(crate) trait Records: Provenance {
    fn count(&self) -> usize;

    fn location(&self, record: usize) -> Location;

    /// Whether the record is so near the top that it may be the true header.
    fn is_near_top(&self, _record: usize) -> bool {
        false
    }

    /// Whether the records are messages, which alone have a key and a timestamp.
    fn is_of_topic(&self) -> bool {
        false
    }

    fn message_key(&self, _record: usize) -> Option<&[u8]> {
        None
    }

    fn timestamp_millis(&self, _record: usize) -> Option<i64> {
        None
    }

    /// What the records took of their file, and whether it ends with them.
    fn progress(&self) -> (u64, bool) {
        (0, false)
    }
}

/// One of some [`Records`], as text.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) text: &'a str,
    pub(crate) index: usize,
    pub(crate) records: &'a dyn Records,
}

impl Record<'_> {
    pub(crate) fn is_near_top(&self) -> bool {
        self.records.is_near_top(self.index)
    }

    /// Whether its file ends with it.
    pub(crate) fn is_last(&self) -> bool {
        self.index + 1 == self.records.count() && self.records.progress().1
    }
}
