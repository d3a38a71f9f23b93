//! Reads a file or a pipe of CSV, JSON Lines, Debezium's events or dead letters.
//!
//! One thread finds where records end, which cannot be done out of order, and cuts the text into
//! blocks of whole records. Inference goes through these blocks in turn; reading parses them in
//! parallel, straight into the table's types.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::cancellation::check_cancelled;
use crate::config::format::FormatKind;
use crate::error::bail_input;
use crate::format::csv::header::Header;
use crate::format::csv::rows::check_header;
use crate::format::debezium::json::DebeziumJson;
use crate::format::debezium::key_change::may_be_cut;
use crate::format::debezium::sequencer::Sequencer;
use crate::format::debezium::stamper::{LoadedEvents, Stamper};
use crate::format::decoder::Decoder;
use crate::format::evolution::WholeInput;
use crate::format::infer::inference::Inference;
use crate::format::json::Json;
use crate::format::record_format::Format;
use crate::format::text::block::Block;
use crate::format::text::find_header::find_header;
use crate::format::text::framing::{CsvFramer, Framer, JsonFramer};
use crate::format::text::letters;
use crate::format::text::scanner::Scanner;
use crate::read_options::ReadOptions;
use crate::record::records::Provenance;
use crate::record::records::Records;
use crate::setting;
use crate::stream::byte_stream::{ByteStream, Reopen, StartPosition};
use crate::target::Target;
use crate::threads;
use crate::unpacker::{Unpacker, unpack_each};
use crate::workers::Jobs;

/// A stream's types are inferred from its first records. The sample ends when the stream pauses for
/// this long, or after [`SAMPLE_TIME_MAX`].
const SAMPLE_PAUSE: Duration = Duration::from_millis(100);
const SAMPLE_TIME_MAX: Duration = Duration::from_millis(500);

/// A text input whose header, if it has one, has been read.
pub(crate) struct TextReader {
    name: Arc<str>,
    kind: FormatKind,
    format: Arc<dyn Format>,
    header: Option<Arc<Header>>,
    start: StartPosition,
    /// `None` for a stream.
    reopen: Option<Reopen>,
    options: ReadOptions,
    /// The blocks that inference has consumed from a stream, which still have to be loaded.
    sample: Vec<Result<Block>>,
    blocks: Receiver<Result<Block>>,
}

impl TextReader {
    /// Opens the input and reads its header. If `kind` is `None`, the first bytes decide between
    /// CSV and JSON.
    pub(crate) fn open(
        stream: ByteStream,
        kind: Option<FormatKind>,
        options: &ReadOptions,
    ) -> Result<Self> {
        let (name, start) = (stream.name.clone(), stream.start);
        let reopen = stream.file.as_ref().map(|file| file.reopen.clone());
        let mut scanner = Scanner::new(stream, options.memory.block_bytes());
        scanner.keeps_rejects = options.keeps_rejects;
        scanner.skip_top(options.format.skip_lines)?;
        let kind = match kind {
            Some(kind) if kind.is_text() => kind,
            None if scanner.starts_like_json()? => FormatKind::Jsonl,
            _ => FormatKind::Csv,
        };
        let (mut given, mut header) = (None, None);
        let mut framer = Framer::Json(JsonFramer::new(options.keeps_rejects));
        let format: Arc<dyn Format> = match kind {
            FormatKind::Csv => {
                let found = given.insert(find_header(&mut scanner, options)?);
                scanner.header = Some(found.clone());
                scanner.block_bytes = options.memory.block_bytes_for(found.names.len());
                framer = Framer::Csv(CsvFramer::new(&[found.dialect.delimiter]));
                let edited =
                    found.edited(&options.unpacker).map_err(|it| it.at(&name, found.line))?;
                header.insert(Arc::new(edited)).clone()
            }
            FormatKind::DebeziumJson => Arc::new(DebeziumJson),
            _ => Arc::new(Json),
        };
        let (sender, mut blocks) = sync_channel(0);
        threads::spawn(move || scanner.send_blocks(framer, &sender))?;
        if options.unpacker.editor.is_some() && kind != FormatKind::DeadLetters {
            blocks = edited(blocks, given, kind.has_events(), options.unpacker.clone())?;
        }
        let (options, sample) = (options.clone(), Vec::new());
        Ok(Self { name, kind, format, header, start, reopen, options, sample, blocks })
    }

    /// Returns whether a record follows the header. Errors are ignored here, since reading reports
    /// them.
    pub(crate) fn has_records(self) -> bool {
        self.blocks.iter().any(|block| block.is_ok_and(|block| block.rows() > 0))
    }

    /// Returns the name of the last column of a CSV header.
    pub(crate) fn last_column(&self) -> Option<&str> {
        self.header.as_ref()?.names.last()?.as_deref()
    }

    pub(crate) fn infer(&mut self, inference: &mut Inference) -> Result<()> {
        if self.kind == FormatKind::DeadLetters {
            bail_input!(
                "dead letters go into a table that exists, or into a new one with ",
                setting::SCHEMA
            );
        }
        self.format.begin_input(&self.name, inference)?;
        if self.reopen.is_none() {
            return self.infer_from_sample(inference);
        }
        loop {
            let block = self.next_block()?;
            self.format.infer(&block, 0..block.rows(), inference).map_err(|(_, error)| error)?;
            if block.is_last {
                return Ok(());
            }
            check_cancelled(&self.options.cancellation)?;
        }
    }

    /// Infers from a stream's first records. A bad record ends the sample, and reading reports it
    /// after the good records before it.
    fn infer_from_sample(&mut self, inference: &mut Inference) -> Result<()> {
        // Tombstones and rejects name no column, so more records may have to come.
        let mut seen = 0;
        loop {
            if self.sample.len() == seen {
                self.take_sample()?;
            }
            self.observe_sample(std::mem::replace(&mut seen, self.sample.len()), inference)?;
            let blocks = || self.sample.iter().map_while(|block| block.as_ref().ok());
            let has_ended = self.sample.iter().any(|it| it.as_ref().map_or(true, |it| it.is_last));
            if inference.has_columns() || has_ended {
                return Ok(());
            }
            if blocks().map(Block::memory_bytes).sum::<usize>()
                >= self.options.memory.sample_bytes()
            {
                bail_input!(
                    format!("the first records of {} hold no value. Check ", self.name),
                    setting::FORMAT,
                    ", or give ",
                    setting::SCHEMA
                );
            }
        }
    }

    fn observe_sample(&self, first: usize, inference: &mut Inference) -> Result<()> {
        let mut good_rows = 0;
        for block in self.sample[first..].iter().map_while(|block| block.as_ref().ok()) {
            let before = inference.clone();
            match self.format.infer(block, 0..block.rows(), inference) {
                Ok(()) => good_rows += block.rows(),
                Err((0, error)) if good_rows == 0 => return Err(error),
                Err((rows, _)) => {
                    // Part of the bad record may have been observed, so the block is inferred again
                    // without it.
                    *inference = before;
                    return self
                        .format
                        .infer(block, 0..rows, inference)
                        .map_err(|(_, error)| error);
                }
            }
        }
        Ok(())
    }

    fn take_sample(&mut self) -> Result<()> {
        let mut block = self.next_block()?;
        while block.rows() == 0 && !block.is_last {
            block = self.next_block()?;
        }
        let started = Instant::now();
        let mut bytes = block.memory_bytes();
        // The sample has a limit of its own, and the scanner must not wait for one of its blocks.
        self.sample.push(Ok(Block { hold: None, ..block }));
        while bytes < self.options.memory.sample_bytes()
            && let Some(time_left) = SAMPLE_TIME_MAX.checked_sub(started.elapsed())
            && let Ok(block) = self.blocks.recv_timeout(time_left.min(SAMPLE_PAUSE))
        {
            bytes += block.as_ref().map_or(0, Block::memory_bytes);
            self.sample.push(block.map(|block| Block { hold: None, ..block }));
        }
        Ok(())
    }

    /// Submits a job for each block.
    pub(crate) fn read(mut self, target: &Arc<Target>, jobs: &Jobs) -> Result<()> {
        if let Some(header) = &self.header {
            check_header(header, target).map_err(|it| it.at(&self.name, header.line))?;
        }
        let has_events = self.kind == FormatKind::DebeziumJson;
        let style = self.options.text_style(!self.sample.is_empty() && !has_events);
        let decoder =
            Decoder::new(self.format.clone(), style, target, &self.options, self.whole_input());
        let mut events = has_events.then(|| {
            let stamper = Stamper::new(&target.rules);
            let stamper = stamper.within(self.loaded_events(), self.start.is_replayed);
            (stamper, Sequencer::new(target, decoder.clone(), jobs))
        });
        let mut ahead = VecDeque::from(std::mem::take(&mut self.sample));
        loop {
            let mut block = ahead.pop_front().unwrap_or_else(|| self.next_block())?;
            let is_last = block.is_last;
            if self.kind == FormatKind::DeadLetters {
                letters::submit(block, target, &self.options, jobs)?;
            } else if block.rows() > 0 || self.reopen.is_some() {
                let (bytes, hold) = (block.memory_bytes(), block.hold.take());
                let records: Arc<dyn Records> = Arc::new(block);
                if let Some((stamper, sequencer)) = &mut events {
                    let stamped = stamper.of_file(records)?;
                    // The scanner does not go on while a block holds it.
                    if may_be_cut(&stamped) && ahead.is_empty() && !is_last && hold.is_none() {
                        ahead.extend(self.peek());
                    }
                    let following = ahead.front().and_then(|block| block.as_ref().ok());
                    sequencer.submit((stamped, bytes), following.map(|it| it as _), hold)?;
                } else {
                    decoder.submit((records, bytes), hold, jobs)?;
                }
            }
            if is_last {
                return Ok(());
            }
        }
    }

    /// Returns the next block, unless the input is a stream that has paused.
    fn peek(&self) -> Option<Result<Block>> {
        match self.reopen {
            Some(_) => Some(self.next_block()),
            None => self.blocks.recv_timeout(SAMPLE_PAUSE).ok(),
        }
    }

    /// Returns a function that reopens the file at `start`, or `None` for a stream.
    fn opener(
        &self,
        start: StartPosition,
        options: ReadOptions,
    ) -> Option<impl FnOnce() -> Result<Self> + Send + use<>> {
        let (reopen, kind) = (self.reopen.clone()?, self.kind);
        Some(move || Self::open(reopen(start)?, Some(kind), &options))
    }

    fn whole_input(&self) -> Option<WholeInput> {
        // A type that was inferred from only part of the input must not be committed.
        let options = ReadOptions { cancellation: Default::default(), ..self.options.lenient() };
        let open = self.opener(self.start, options)?;
        Some(Box::new(|inference| {
            // A bad record is reported when reading reaches it.
            let _ = open()?.infer(inference);
            Ok(())
        }))
    }

    fn loaded_events(&self) -> Option<LoadedEvents> {
        let mut left = Some(self.start.rows).filter(|rows| *rows > 0)?;
        let open = self.opener(StartPosition::default(), self.options.clone())?;
        Some(Box::new(move |visit| {
            let reader = open()?;
            while left > 0 {
                let block = reader.next_block()?;
                let records = left.min(block.rows() as u64);
                (0..records).filter_map(|record| block.raw(record)).for_each(&mut *visit);
                left = if block.is_last { 0 } else { left - records };
            }
            Ok(())
        }))
    }

    fn next_block(&self) -> Result<Block> {
        (self.blocks.recv()).map_err(|_| anyhow!("reading {} ended unexpectedly", self.name))?
    }
}

/// Edits the records of each block on a thread of its own. `header` is that of a CSV input.
fn edited(
    blocks: Receiver<Result<Block>>,
    header: Option<Header>,
    has_events: bool,
    unpacker: Arc<Unpacker>,
) -> Result<Receiver<Result<Block>>> {
    let edit = move |mut block: Block| {
        block.unpacked = unpack_each(block.rows(), |record| {
            let raw = block.raw(record as u64).unwrap_or_default();
            header
                .as_ref()
                .map_or_else(|| unpacker.value(raw, has_events), |it| Ok(it.edit(raw, &unpacker)))
        })?;
        Ok(block)
    };
    let (sender, edited) = sync_channel(0);
    threads::spawn(move || {
        blocks.into_iter().try_for_each(|it| sender.send(it.and_then(&edit)).ok())
    })?;
    Ok(edited)
}
