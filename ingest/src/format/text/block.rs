//! A block of text that holds only whole records.

use std::ops::Range;
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};

use crate::record::location::Location;
use crate::record::record_error::RecordError;
use crate::record::records::{Provenance, Records};
use crate::record::unpacked::UnpackedRecords;
use crate::stream::byte_stream::Bookmark;
use crate::stream::fingerprint::Fingerprint;

pub(crate) struct Block {
    pub(crate) name: Arc<str>,
    /// `None` for a stream.
    pub(crate) bookmark: Option<Arc<dyn Bookmark>>,
    pub(crate) text: Vec<u8>,
    /// Where each record is in `text`, without its line end.
    pub(crate) records: Vec<Range<u32>>,
    /// The fingerprint of all the input before this block.
    pub(crate) before: Fingerprint,
    pub(crate) rows_before: u64,
    pub(crate) first_line: u64,
    pub(crate) input_bytes: u64,
    pub(crate) is_last: bool,
    /// Whether the block's only record is the start of a line that an earlier run loaded as
    /// complete.
    pub(crate) is_retracted: bool,
    /// This is set on a block with an oversized record. The scanner continues only once it is
    /// dropped, so that such records do not pile up in memory.
    pub(crate) hold: Option<Sender<()>>,
    pub(crate) lines: OnceLock<Vec<u64>>,
    pub(crate) unpacked: UnpackedRecords,
}

impl Block {
    pub(crate) fn rows(&self) -> usize {
        self.records.len()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + self.text.len()
            + size_of_val(self.records.as_slice())
            + self.unpacked.memory_bytes()
    }

    /// Returns the line on which each record starts.
    fn count_lines(&self) -> Vec<u64> {
        let (mut line, mut counted) = (self.first_line, 0);
        let line_of = |record: &Range<u32>| {
            let byte_before = if counted == 0 { self.before.last_byte() } else { None };
            line += count_lines(&self.text[counted..record.start as usize], byte_before);
            counted = record.start as usize;
            line
        };
        self.records.iter().map(line_of).collect()
    }
}

impl Records for Block {
    fn count(&self) -> usize {
        self.rows()
    }

    fn location(&self, record: usize) -> Location {
        let line = self.lines.get_or_init(|| self.count_lines()).get(record).copied();
        Location {
            input: self.name.clone(),
            partition: None,
            number: line.unwrap_or(self.first_line),
        }
    }

    fn is_near_top(&self, record: usize) -> bool {
        self.rows_before + (record as u64) < 32
    }

    fn progress(&self) -> (u64, bool) {
        (self.input_bytes, self.is_last)
    }
}

impl Provenance for Block {
    fn origin(&self, record: u64) -> String {
        self.location(record as usize).to_string()
    }

    fn raw(&self, record: u64) -> Option<&[u8]> {
        let Range { start, end } = self.records[record as usize];
        Some(self.unpacked.raw(record as usize, &self.text[start as usize..end as usize]))
    }

    fn fault(&self, record: u64) -> Option<&RecordError> {
        self.unpacked.fault(record)
    }

    fn is_retracted(&self) -> bool {
        self.is_retracted
    }

    /// Returns a position that ends with the last loaded row's line, so that the rest of the file
    /// can still be corrected and then loaded.
    fn positions(&self, rows: u64, is_last: bool) -> Vec<(String, String)> {
        let Some(bookmark) = &self.bookmark else { return Vec::new() };
        if self.is_retracted {
            return vec![bookmark.at(&self.before, self.rows_before, false)];
        }
        let end = (self.records.get(rows as usize)).map_or(self.text.len(), |next| {
            let last_end = self.records[..rows as usize].last().map_or(0, |r| r.end);
            let gap = &self.text[last_end as usize..next.start as usize];
            last_end as usize + line_end_bytes(gap)
        });
        let mut loaded = self.before.clone();
        loaded.extend(&self.text[..end]);
        vec![bookmark.at(&loaded, self.rows_before + rows, is_last)]
    }
}

/// Returns the length of the line end that `text` starts with.
pub(crate) fn line_end_bytes(text: &[u8]) -> usize {
    match text {
        [b'\r', b'\n', ..] => 2,
        [b'\r' | b'\n', ..] => 1,
        _ => 0,
    }
}

/// Counts LF, CR and CRLF line ends. A CRLF may straddle the start of `text`.
pub(crate) fn count_lines(text: &[u8], byte_before: Option<u8>) -> u64 {
    if byte_before != Some(b'\r') && memchr::memchr(b'\r', text).is_none() {
        return memchr::memchr_iter(b'\n', text).count() as u64;
    }
    let before = |at: usize| at.checked_sub(1).map_or(byte_before, |at| Some(text[at]));
    memchr::memchr2_iter(b'\n', b'\r', text)
        .filter(|&at| text[at] == b'\r' || before(at) != Some(b'\r'))
        .count() as u64
}
