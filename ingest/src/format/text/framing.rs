//! Finds where records end, in text that arrives piece by piece.
//!
//! A framer remembers how far it has looked, so each byte is scanned once however it arrives.

use memchr::{memchr, memchr2, memchr3};

use crate::limits::{NESTING_MAX, RECORD_TOO_LONG};
use crate::record::record_error::RecordError;

const KNOWN_START_BYTES_MAX: usize = 1 << 20;

/// What the text starts with.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Frame {
    /// The text starts with a record of this many bytes.
    Record(usize),
    /// The text starts with this many bytes that belong to no record.
    Filler(usize),
    /// More text is needed. At the end of the input, this means that no text is left.
    Incomplete,
}

pub(crate) enum Framer {
    Csv(CsvFramer),
    Json(JsonFramer),
}

impl Framer {
    /// Finds the next frame. After `Incomplete`, the next call must pass the same `text` with more
    /// appended.
    pub(crate) fn frame(&mut self, text: &[u8], at_end: bool) -> Result<Frame, RecordError> {
        match self {
            Self::Csv(framer) => framer.frame(text, at_end),
            Self::Json(framer) => framer.frame(text, at_end),
        }
    }

    /// Returns the length of the white space at the start of `text` that can belong to no record.
    pub(crate) fn blank_bytes(&self, text: &[u8]) -> usize {
        let is_json = matches!(self, Self::Json(_));
        let is_blank =
            |it: &u8| matches!(it, b'\n' | b'\r') || is_json && matches!(it, b' ' | b'\t');
        text.iter().position(|byte| !is_blank(byte)).unwrap_or(text.len())
    }

    /// Returns whether a top-level JSON array is open, so that the input cannot end even between
    /// records.
    pub(crate) fn is_in_array(&self) -> bool {
        matches!(self, Self::Json(JsonFramer { in_array: true, .. }))
    }

    /// Resets the framer to a point between two records.
    pub(crate) fn restart(&mut self) {
        if let Self::Json(framer) = self {
            (framer.scanned, framer.depth) = (0, 0);
            (framer.in_string, framer.seeks_line_end) = (false, false);
        }
    }

    pub(crate) fn too_long(&self) -> RecordError {
        let cause = match self {
            Self::Csv(_) => "a quote that is never closed",
            Self::Json(_) => "a brace that is never closed, or an object around all the records",
        };
        RecordError::new(format!("{RECORD_TOO_LONG}. Shorten it, or look for {cause}."))
    }
}

pub(crate) struct CsvFramer {
    /// This has several candidates while the header is read, and the delimiter is not yet known.
    delimiters: Vec<u8>,
    scanned: usize,
    in_quotes: bool,
    /// The offset just past the last closing quote. A quote there is the second half of `""`.
    quote_end: Option<usize>,
}

impl CsvFramer {
    pub(crate) fn new(delimiters: &[u8]) -> Self {
        Self { delimiters: delimiters.to_vec(), scanned: 0, in_quotes: false, quote_end: None }
    }

    fn frame(&mut self, text: &[u8], at_end: bool) -> Result<Frame, RecordError> {
        if let [b'\n' | b'\r', ..] = text {
            return Ok(Frame::Filler(1));
        }
        loop {
            let rest = &text[self.scanned..];
            let found =
                if self.in_quotes { memchr(b'"', rest) } else { memchr3(b'"', b'\n', b'\r', rest) };
            let Some(at) = found.map(|index| self.scanned + index) else {
                break;
            };
            self.scanned = at + 1;
            if text[at] != b'"' {
                return Ok(self.finish(&text[..at]));
            } else if self.in_quotes {
                (self.in_quotes, self.quote_end) = (false, Some(at + 1));
            } else {
                // In the middle of a field, as in `5" disk`, a quote is only a character.
                self.in_quotes = self.quote_end == Some(at) || self.starts_field(&text[..at]);
            }
        }
        self.scanned = text.len();
        match (at_end && !text.is_empty(), self.in_quotes) {
            (false, _) => Ok(Frame::Incomplete),
            (true, false) => Ok(self.finish(text)),
            (true, true) => Err(RecordError::new(
                "a quote in this record is never closed. Close it, write a quote inside a quoted \
                 field as \"\", or check whether the input is cut short.",
            )),
        }
    }

    fn starts_field(&self, before: &[u8]) -> bool {
        (before.iter().rev())
            .find(|byte| **byte != b' ' || self.delimiters.contains(byte))
            .is_none_or(|byte| self.delimiters.contains(byte))
    }

    fn finish(&mut self, record: &[u8]) -> Frame {
        (self.scanned, self.quote_end) = (0, None);
        let is_blank = |byte| matches!(byte, &b' ' | &b'\t') || self.delimiters.contains(byte);
        if record.iter().all(is_blank) {
            Frame::Filler(record.len())
        } else {
            Frame::Record(record.len())
        }
    }
}

/// Frames JSON objects by their braces, so they may be one per line, span lines, or be in an array.
///
/// It does not validate records. It ends a clearly malformed record early and lets the parser
/// report it, so that a missing brace does not swallow the records that follow.
#[derive(Default)]
pub(crate) struct JsonFramer {
    /// Whether records that appear to be one per line are split at line ends, so that a malformed
    /// one can be rejected on its own.
    is_lenient: bool,
    has_begun: bool,
    /// Whether the object has ended, and its record runs on to the end of the line.
    seeks_line_end: bool,
    in_array: bool,
    scanned: usize,
    depth: usize,
    in_string: bool,
    /// The last byte outside strings that was not white space.
    last_mark: u8,
    /// The start of an earlier record, up to the end of its first nested value. In a change event
    /// that is the schema, which makes up most of the record and is skipped by comparison.
    known_start: Vec<u8>,
    /// Whether the present record's first nested value has ended.
    is_past_start: bool,
}

impl JsonFramer {
    pub(crate) fn new(is_lenient: bool) -> Self {
        Self { is_lenient, ..Self::default() }
    }

    fn frame(&mut self, text: &[u8], at_end: bool) -> Result<Frame, RecordError> {
        match (text.first(), self.in_array) {
            _ if self.seeks_line_end => return Ok(self.frame_line(text, at_end)),
            (Some(b'{'), _) => return self.frame_object(text, at_end),
            (Some(b' ' | b'\t' | b'\n' | b'\r' | b','), _) => {}
            (Some(b'['), false) if !self.is_lenient => self.in_array = true,
            (Some(b'['), false) if !self.has_begun => match text[1..].trim_ascii_start().first() {
                Some(b'{' | b']') => self.in_array = true,
                None if !at_end => return Ok(Frame::Incomplete),
                _ => return Ok(self.frame_line(text, at_end)),
            },
            (Some(b']'), true) => (self.in_array, self.has_begun) = (false, false),
            (Some(_), _) => return Ok(self.frame_line(text, at_end)),
            (None, true) if at_end => {
                return Err(RecordError::new(
                    "the array of records is never closed, so the input seems to be cut short. \
                     Export it again, or add the `]`.",
                ));
            }
            (None, _) => return Ok(Frame::Incomplete),
        }
        Ok(Frame::Filler(1))
    }

    /// Frames the text up to the line end as a record, and leaves it to the parser to validate.
    fn frame_line(&mut self, text: &[u8], at_end: bool) -> Frame {
        let start = std::mem::replace(&mut self.scanned, text.len());
        match memchr2(b'\n', b'\r', &text[start..]) {
            Some(end) => self.finish(&text[..start + end]),
            None if at_end => self.finish(text),
            None => Frame::Incomplete,
        }
    }

    fn frame_object(&mut self, text: &[u8], at_end: bool) -> Result<Frame, RecordError> {
        // Most records are one line with no inner brace, so their strings need not be scanned.
        if self.scanned == 0
            && let Some(end) = memchr3(b'{', b'}', b'\n', &text[1..]).map(|at| at + 2)
            && let [b'}', b'\n' | b'\r', ..] = text[end - 1..]
        {
            return Ok(self.finish(&text[..end]));
        }
        let mut at = self.scanned;
        if at == 0 {
            self.is_past_start =
                !self.known_start.is_empty() && text.starts_with(&self.known_start);
            if self.is_past_start {
                at = self.known_start.len();
                (self.depth, self.last_mark) = (1, text[at - 1]);
            }
        }
        while at < text.len() {
            if self.in_string {
                let Some(index) = memchr3(b'"', b'\\', b'\n', &text[at..]) else {
                    at = text.len();
                    break;
                };
                at += index;
                match text[at] {
                    b'"' => self.in_string = false,
                    b'\\' => at += 1,
                    _ => return self.end_broken(text, at, at_end),
                }
            } else {
                match text[at] {
                    b'"' => self.in_string = true,
                    b'{' if self.is_lenient
                        && text[..at].ends_with(b"\n")
                        && !(matches!(text[1], b'\n' | b'\r') && self.expects_value()) =>
                    {
                        return Ok(self.finish(&text[..at]));
                    }
                    b'{' if at > 0 && !self.expects_value() => {
                        return self.end_broken(text, at, at_end);
                    }
                    b'{' | b'[' if self.depth == NESTING_MAX => {
                        return self.end_broken(text, at + 1, at_end);
                    }
                    b'{' | b'[' => self.depth += 1,
                    b'}' | b']' if self.depth == 1 => return Ok(self.end(text, at + 1, at_end)),
                    b'}' | b']' => self.close(&text[..=at]),
                    _ => {}
                }
                if !text[at].is_ascii_whitespace() {
                    self.last_mark = text[at];
                }
            }
            at += 1;
        }
        self.scanned = at;
        Ok(if at_end { self.finish(text) } else { Frame::Incomplete })
    }

    /// Leaves the nested value with which `start` ends.
    fn close(&mut self, start: &[u8]) {
        self.depth -= 1;
        if self.depth == 1
            && !std::mem::replace(&mut self.is_past_start, true)
            && start.len() <= KNOWN_START_BYTES_MAX
        {
            start.clone_into(&mut self.known_start);
        }
    }

    fn expects_value(&self) -> bool {
        matches!(self.last_mark, b':' | b'[' | b',')
    }

    /// Ends the record at `at`. In lenient mode it runs on to the end of the line, so that the rest
    /// of a bad record is not taken for another record.
    fn end(&mut self, text: &[u8], at: usize, at_end: bool) -> Frame {
        if !self.is_lenient || self.in_array {
            return self.finish(&text[..at]);
        }
        (self.scanned, self.seeks_line_end) = (at, true);
        self.frame_line(text, at_end)
    }

    fn end_broken(&mut self, text: &[u8], at: usize, at_end: bool) -> Result<Frame, RecordError> {
        if self.is_lenient && (self.in_array || text[..at].contains(&b'\n')) {
            return Err(RecordError::new(
                "this record is broken, and nothing tells where the next begins. Mend it, or write \
                 the records one a line.",
            ));
        }
        Ok(self.end(text, at, at_end))
    }

    fn finish(&mut self, record: &[u8]) -> Frame {
        (self.scanned, self.depth, self.in_string, self.has_begun) = (0, 0, false, true);
        let mut record = record.trim_ascii_end();
        if std::mem::take(&mut self.seeks_line_end) && record.ends_with(b"},") {
            record = &record[..record.len() - 1];
        }
        Frame::Record(record.len().max(1))
    }
}
