//! Records as text, from a file, a topic or dead letters.

use crate::cdc::header::EventContext;
use crate::record::location::Location;
use crate::record::record_error::RecordError;

/// Locates the records of one part of an input. Their indices count from 0 within that part.
pub(crate) trait Provenance: Send + Sync {
    /// Returns the record's location, for messages.
    fn origin(&self, record: u64) -> String;

    /// Returns the positions to store once the first `records` records are committed. `is_last`
    /// means that the file has no more.
    fn positions(&self, records: u64, is_last: bool) -> Vec<(String, String)>;

    /// Returns the record's text after unpacking and editing, if it is text. A hidden bad record gives `?`.
    fn raw(&self, _record: u64) -> Option<&[u8]> {
        None
    }

    /// Returns whether the records' rows are to be taken out of the table, and not added to it.
    fn is_retracted(&self) -> bool {
        false
    }

    /// Returns the record's context, if it is a change event that has been stamped.
    fn event(&self, _record: u64) -> Option<&EventContext> {
        None
    }

    fn message_key(&self, _record: usize) -> Option<&[u8]> {
        None
    }

    /// Returns what was found to be wrong with the record before it is parsed.
    fn fault(&self, _record: u64) -> Option<&RecordError> {
        None
    }

    /// Returns the columns that the rest of a message adds to its value, as a JSON object.
    fn added(&self, _record: u64) -> Option<String> {
        None
    }
}

/// The records that one job parses. A record without [`Provenance::raw`] bytes makes no row.
pub(crate) trait Records: Provenance {
    fn count(&self) -> usize;

    fn location(&self, record: usize) -> Location;

    /// Returns whether the record is so near the top that it may be the true header.
    fn is_near_top(&self, _record: usize) -> bool {
        false
    }

    /// Returns whether the records are messages, which alone have a key and a timestamp.
    fn is_of_topic(&self) -> bool {
        false
    }

    /// Returns the other key of a row that changes its key, if the message's headers have it.
    fn other_key(&self, _record: usize) -> Option<&[u8]> {
        None
    }

    fn timestamp_millis(&self, _record: usize) -> Option<i64> {
        None
    }

    /// Returns how many bytes of their file the records account for, and whether it ends with them.
    fn progress(&self) -> (u64, bool) {
        (0, false)
    }
}

/// One record of a [`Records`], as text.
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

    /// Returns whether this is the last record of its file.
    pub(crate) fn is_last(&self) -> bool {
        self.index + 1 == self.records.count() && self.records.progress().1
    }
}
