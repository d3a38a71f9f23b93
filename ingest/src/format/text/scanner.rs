//! Reads text once from start to end, and cuts it into blocks of whole records.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, channel};

use anyhow::{Error, Result};
use serde::de::IgnoredAny;
use tokio_util::sync::CancellationToken;

use crate::cancellation::check_cancelled;
use crate::error::unreadable;
use crate::format::csv::header::{Header, Line};
use crate::format::text::block::{Block, count_lines, line_end_bytes};
use crate::format::text::framing::{Frame, Framer};
use crate::limits::{CHUNK_ROWS_MAX, RECORD_BYTES_MAX};
use crate::record::record_error::{RecordError, utf8};
use crate::stream::byte_stream::{Bookmark, ByteStream, StartPosition, Unfinished};
use crate::stream::content::{BYTE_ORDER_MARK, Content};
use crate::stream::fingerprint::Fingerprint;
use crate::stream::tail::Tail;

/// How far to look ahead when detecting the format or the delimiter.
const LOOK_AHEAD_BYTES: usize = 64 << 10;

pub(crate) struct Scanner {
    pub(crate) name: Arc<str>,
    /// `None` for a stream.
    bookmark: Option<Arc<dyn Bookmark>>,
    start: StartPosition,
    /// The hash of the already loaded part, as far as it has been read again. It is `None` once
    /// that part has been verified.
    loaded: Option<Fingerprint>,
    /// This is set for an uncompressed file, until it is known whether its last line is finished.
    tail: Option<Tail>,
    unfinished: Unfinished,
    /// Whether the input is cut off before its last line, which is still being written.
    is_cut: bool,
    /// Whether bad records become dead letters. They are then skipped for good, so a last record
    /// that looks unfinished is left for a later run.
    pub(crate) keeps_rejects: bool,
    /// The header, if the input is CSV.
    pub(crate) header: Option<Header>,
    pub(crate) block_bytes: usize,
    content: Content,
    /// `..taken` is consumed, `taken..framed` goes into the next block, and `framed..filled` has
    /// yet to be framed.
    buffer: Vec<u8>,
    taken: usize,
    framed: usize,
    filled: usize,
    at_end: bool,
    /// This and the next two fields describe the text that has been consumed.
    before: Fingerprint,
    line: u64,
    rows: u64,
    reported_bytes: u64,
}

impl Scanner {
    pub(crate) fn new(
        ByteStream { name, content, start, file }: ByteStream,
        block_bytes: usize,
    ) -> Self {
        Self {
            name,
            bookmark: file.as_ref().map(|file| file.bookmark.clone()),
            start,
            loaded: (start.offset > 0).then(Fingerprint::default),
            unfinished: file.as_ref().map_or(Unfinished::Ignore, |file| file.unfinished),
            tail: file.filter(|_| !content.is_compressed()).map(|file| file.tail),
            is_cut: false,
            keeps_rejects: false,
            header: None,
            content,
            block_bytes,
            buffer: Vec::new(),
            taken: 0,
            framed: 0,
            filled: 0,
            at_end: false,
            before: Fingerprint::default(),
            line: 1,
            rows: start.rows,
            reported_bytes: start.disk_bytes,
        }
    }

    /// Skips a byte order mark and the first `lines` lines.
    pub(crate) fn skip_top(&mut self, lines: u64) -> Result<()> {
        let has_mark = self.content.starts_with(BYTE_ORDER_MARK);
        if has_mark.map_err(|error| unreadable(&self.name, error))? {
            self.peek(BYTE_ORDER_MARK.len() - 1)?;
            self.framed += BYTE_ORDER_MARK.len();
        }
        while self.line <= lines && self.peek(0)?.is_some() {
            let text = &self.buffer[self.framed..self.filled];
            self.framed += memchr::memchr2(b'\n', b'\r', text).map_or(text.len(), |at| at + 1);
            self.take();
        }
        Ok(())
    }

    pub(crate) fn starts_like_json(&mut self) -> Result<bool> {
        let mut in_array = false;
        for index in 0..LOOK_AHEAD_BYTES {
            match self.peek(index)? {
                Some(byte) if byte.is_ascii_whitespace() => {}
                Some(b'[') if !in_array => in_array = true,
                // A `[` alone does not mean JSON, since a CSV header may start with `[id]`.
                byte => return Ok(byte == Some(b'{') || (in_array && byte == Some(b']'))),
            }
        }
        Ok(false)
    }

    /// Consumes and returns the next record.
    pub(crate) fn next_line(
        &mut self,
        framer: &mut Framer,
        cancellation: &CancellationToken,
    ) -> Result<Option<Line>> {
        loop {
            let line = self.frame_line(framer)?;
            self.take();
            if line.is_some() || self.is_exhausted() {
                return Ok(line);
            }
            check_cancelled(cancellation)?;
        }
    }

    /// Returns the next record without consuming it.
    pub(crate) fn peek_line(&mut self, framer: &mut Framer) -> Result<Option<Line>> {
        let line = self.frame_line(framer);
        self.framed = self.taken;
        line
    }

    /// Frames the next record. Returns `None` at the end of the input, or after a long run of empty
    /// rows, so that they do not pile up in memory.
    fn frame_line(&mut self, framer: &mut Framer) -> Result<Option<Line>> {
        while self.framed - self.taken < LOOK_AHEAD_BYTES && !self.is_exhausted() {
            match self.frame(framer)? {
                Frame::Record(bytes) => {
                    let start = self.framed - bytes;
                    let number = self.line_at(start);
                    let text = utf8(&self.buffer[start..self.framed])
                        .map_err(|fault| fault.at(&self.name, number))?;
                    let text = text.to_owned();
                    return Ok(Some(Line { text, number }));
                }
                Frame::Filler(_) => {
                    self.framed += framer.blank_bytes(&self.buffer[self.framed..self.filled])
                }
                Frame::Incomplete => self.fill()?,
            }
        }
        Ok(None)
    }

    /// Sends every block, and marks the last. An error is sent after the good records before it.
    pub(crate) fn send_blocks(mut self, mut framer: Framer, blocks: &SyncSender<Result<Block>>) {
        if let Err(error) = self.send_until_fault(&mut framer, blocks) {
            // The send fails only if the receiver is gone, and then nobody needs the error.
            let _ = blocks.send(Err(error));
        }
    }

    fn send_until_fault(
        &mut self,
        framer: &mut Framer,
        blocks: &SyncSender<Result<Block>>,
    ) -> Result<()> {
        if let Some(retracted) = self.skip_loaded(framer)?
            && blocks.send(Ok(retracted)).is_err()
        {
            return Ok(());
        }
        loop {
            let mut records = Vec::new();
            let outcome = self.gather(framer, &mut records);
            if records.is_empty() && outcome.is_err() {
                return outcome.map(drop);
            }
            let mut block = self.block(records, matches!(outcome, Ok(true)));
            let (hold, released) = channel();
            block.hold = (block.rows() > 0 && self.is_oversized(&block.text)).then_some(hold);
            if blocks.send(Ok(block)).is_err() || outcome? {
                return Ok(());
            }
            let _ = released.recv();
        }
    }

    fn is_oversized(&self, text: &[u8]) -> bool {
        text.len() > 2 * self.block_bytes
    }

    /// Frames the loaded part again, which restores the line count, the hash and the framer.
    /// Returns the record that is retracted, if there is one.
    fn skip_loaded(&mut self, framer: &mut Framer) -> Result<Option<Block>> {
        while self.offset_of(self.framed) < self.start.offset {
            let start = self.framed;
            if self.frame(framer)? == Frame::Incomplete {
                self.take();
                self.fill()?;
            } else if self.offset_of(self.framed) > self.start.offset {
                if self.start.retracts_last_record {
                    return self.retract(start, framer);
                }
                self.resume_within(start, framer);
                break;
            }
        }
        self.take();
        Ok(None)
    }

    /// Rewinds to `start`, the beginning of the CSV record in which the loaded part ends. Returns
    /// what was loaded of that record, or `None` if that was blank and made no row.
    fn retract(&mut self, start: usize, framer: &mut Framer) -> Result<Option<Block>> {
        let text = self.buffer[start..self.loaded_end()].to_vec();
        self.framed = start;
        self.take();
        let Frame::Record(bytes) = framer.frame(&text, true).map_err(|it| self.refuse(it))? else {
            return Ok(None);
        };
        self.rows = self.rows.saturating_sub(1);
        let records = std::iter::once(0..bytes as u32).collect();
        Ok(Some(Block { text, records, is_retracted: true, ..self.block(Vec::new(), false) }))
    }

    /// Resumes when the loaded part ends inside the record just framed, which begins at `start`.
    fn resume_within(&mut self, start: usize, framer: &mut Framer) {
        let end = self.loaded_end();
        let (loaded, whole) = (&self.buffer[start..end], &self.buffer[start..self.framed]);
        // An unfinished object was rejected and made no row, so it is read again from its start.
        let is_completed = matches!(framer, Framer::Json(_))
            && !is_object(loaded)
            && (!ends_line(loaded) || is_object(whole));
        self.rows = self.rows.saturating_sub(is_completed.into());
        self.framed = if is_completed { start } else { end };
        framer.restart();
    }

    /// Converts an index in the unconsumed part of the buffer to an offset in the input.
    fn offset_of(&self, index: usize) -> u64 {
        self.before.bytes() + (index - self.taken) as u64
    }

    /// Returns the buffer index at which the loaded part ends, or `taken` if it has already ended.
    fn loaded_end(&self) -> usize {
        self.taken + self.start.offset.saturating_sub(self.before.bytes()) as usize
    }

    /// Frames the records of one block. Returns whether the input ends with it.
    fn gather(&mut self, framer: &mut Framer, records: &mut Vec<Range<u32>>) -> Result<bool> {
        let is_stream = self.bookmark.is_none();
        while self.has_room(records) {
            match self.frame(framer)? {
                Frame::Record(bytes) => {
                    let end = self.framed - self.taken;
                    records.push((end - bytes) as u32..end as u32);
                    self.framed += line_end_bytes(&self.buffer[self.framed..self.filled]);
                }
                Frame::Filler(_) => {
                    self.framed += framer.blank_bytes(&self.buffer[self.framed..self.filled])
                }
                Frame::Incomplete if self.at_end => return Ok(true),
                // The next read may block for a long time, and must not delay these records.
                Frame::Incomplete if is_stream && !records.is_empty() => {
                    if !self.ends_with_totals(records) {
                        break;
                    }
                    // Only a possible row of totals waits for what follows it.
                    if let [_, .., totals] = &records[..] {
                        self.framed = self.taken + totals.start as usize;
                        records.pop();
                        framer.restart();
                        break;
                    }
                    self.fill()?
                }
                Frame::Incomplete => self.fill()?,
            }
        }
        Ok(false)
    }

    /// A block that may end with a row of totals takes a little more, to find out whether that is the last.
    fn has_room(&self, records: &[Range<u32>]) -> bool {
        let bytes = self.framed - self.taken;
        records.len() < CHUNK_ROWS_MAX && bytes < self.block_bytes
            || records.len() <= CHUNK_ROWS_MAX
                && bytes < 2 * self.block_bytes
                && self.ends_with_totals(records)
    }

    fn ends_with_totals(&self, records: &[Range<u32>]) -> bool {
        self.header.as_ref().zip(records.last()).is_some_and(|(header, last)| {
            let record = &self.buffer[self.taken..][last.start as usize..last.end as usize];
            utf8(record).is_ok_and(|record| matches!(header.totals_label(record), Ok(Some(_))))
        })
    }

    fn block(&mut self, records: Vec<Range<u32>>, is_last: bool) -> Block {
        let span = self.taken..self.framed;
        let (before, first_line, rows_before) = (self.before.clone(), self.line, self.rows);
        self.take();
        let text = self.extract(span);
        self.rows += records.len() as u64;
        let disk_bytes = if self.content.is_compressed() {
            self.content.meter.bytes()
        } else {
            self.before.bytes()
        };
        let input_bytes = disk_bytes.saturating_sub(self.reported_bytes);
        self.reported_bytes += input_bytes;
        Block {
            unpacked: Default::default(),
            name: Arc::clone(&self.name),
            bookmark: self.bookmark.clone(),
            text,
            records,
            before,
            rows_before,
            first_line,
            input_bytes,
            is_last,
            is_retracted: false,
            hold: None,
            lines: Default::default(),
        }
    }

    /// Returns the text that was just consumed. An oversized text takes the buffer itself, to avoid
    /// a copy.
    fn extract(&mut self, span: Range<usize>) -> Vec<u8> {
        if !self.is_oversized(&self.buffer[span.clone()]) {
            return self.buffer[span].to_vec();
        }
        let rest = self.buffer[span.end..self.filled].to_vec();
        (self.taken, self.framed, self.filled) = (0, 0, rest.len());
        let mut text = std::mem::replace(&mut self.buffer, rest);
        text.truncate(span.end);
        text.drain(..span.start);
        text
    }

    fn frame(&mut self, framer: &mut Framer) -> Result<Frame> {
        if self.is_cut && self.framed == self.filled {
            return Ok(Frame::Incomplete);
        }
        let text = &self.buffer[self.framed..self.filled];
        let is_final = self.at_end && self.tail.is_none();
        let frame = (framer.frame(text, is_final)).map_err(|fault| self.refuse(fault))?;
        if frame == Frame::Incomplete && self.at_end && !is_final {
            self.judge_last_line(framer)?;
            return self.frame(framer);
        }
        let (bytes, advance) = match frame {
            Frame::Record(bytes) | Frame::Filler(bytes) => (bytes, bytes),
            Frame::Incomplete => (text.len(), 0),
        };
        if bytes > RECORD_BYTES_MAX {
            return Err(self.refuse(framer.too_long()));
        }
        self.framed += advance;
        Ok(frame)
    }

    /// Cuts the input off before the unframed rest, if that is still being written.
    fn judge_last_line(&mut self, framer: &Framer) -> Result<()> {
        let (tail, rest) = (self.tail.take(), &self.buffer[self.framed..self.filled]);
        let is_json = matches!(framer, Framer::Json(_));
        let is_whole = (rest.is_empty() || (is_json && is_object(rest))) && !framer.is_in_array();
        let Some(tail) = tail.filter(|_| !is_whole) else { return Ok(()) };
        let lacks_a_part = match self.header.as_ref().map(|it| (it.dialect, it.names.len())) {
            Some((dialect, fields)) => {
                (dialect.split(&String::from_utf8_lossy(rest), &mut String::new(), |_, _| {}))
                    .map_or(true, |count| count < fields)
            }
            None => is_json && rest.starts_with(b"{"),
        };
        let looks_unfinished = self.keeps_rejects && lacks_a_part && !ends_line(rest);
        if !tail.is_being_written(looks_unfinished).map_err(|it| unreadable(&self.name, it))? {
            return Ok(());
        }
        const UNFINISHED: &str = "the file ends within this record, and may still be being written";
        match self.unfinished {
            Unfinished::Ignore => {}
            Unfinished::Report => {
                let note = format!("{UNFINISHED}. A later run loads it, once it is finished.");
                tracing::warn!("{}", self.refuse(RecordError::new(note)));
            }
            Unfinished::Stop => {
                let problem = format!("{UNFINISHED}. Run this again once it is finished.");
                return Err(self.refuse(RecordError::new(problem)));
            }
        }
        self.framed = self.framed.max(self.loaded_end());
        (self.filled, self.is_cut) = (self.framed, true);
        Ok(())
    }

    fn is_exhausted(&self) -> bool {
        self.at_end && self.framed == self.filled
    }

    fn peek(&mut self, index: usize) -> Result<Option<u8>> {
        while self.framed + index >= self.filled && !self.at_end {
            self.fill()?;
        }
        Ok(self.buffer[self.framed..self.filled].get(index).copied())
    }

    fn take(&mut self) {
        self.line = self.line_at(self.framed);
        self.before.extend(&self.buffer[self.taken..self.framed]);
        self.taken = self.framed;
    }

    /// Reads once from the input into the buffer.
    fn fill(&mut self) -> Result<()> {
        if self.at_end {
            return Ok(());
        }
        if self.taken > 0 {
            self.buffer.copy_within(self.taken..self.filled, 0);
            self.framed -= self.taken;
            self.filled -= self.taken;
            self.taken = 0;
        }
        let end = self.filled + (self.block_bytes / 4);
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        let count = (self.content.read(&mut self.buffer[self.filled..end])).map_err(|error| {
            let place = format!("{}, line {}", self.name, self.line_at(self.filled));
            unreadable(&place, error)
        })?;
        self.filled += count;
        self.at_end = count == 0;
        self.check_loaded(count)
    }

    /// Hashes the `count` bytes just read, and fails if the loaded part has changed since it was
    /// compared with its position.
    fn check_loaded(&mut self, count: usize) -> Result<()> {
        let Some(loaded) = &mut self.loaded else { return Ok(()) };
        let wanted = (self.start.offset - loaded.bytes()).min(count as u64) as usize;
        loaded.extend(&self.buffer[self.filled - count..][..wanted]);
        if (self.at_end || loaded.bytes() == self.start.offset)
            && self.loaded.take().is_some_and(|loaded| loaded.digest() != self.start.xxh3)
        {
            return Err(self.refuse(RecordError::new(
                "the file changed while it was being read. Run this again.",
            )));
        }
        Ok(())
    }

    fn line_at(&self, index: usize) -> u64 {
        self.line + count_lines(&self.buffer[self.taken..index], self.before.last_byte())
    }

    fn refuse(&self, fault: RecordError) -> Error {
        fault.at(&self.name, self.line_at(self.framed))
    }
}

fn is_object(text: &[u8]) -> bool {
    text.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(text).is_ok()
}

fn ends_line(text: &[u8]) -> bool {
    matches!(text, [.., b'\n' | b'\r'])
}
