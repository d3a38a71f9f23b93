//! Reads dead letters as the records that they hold.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::cdc::header::EventContext;
use crate::format::added_columns;
use crate::format::csv::header::{Header, Line};
use crate::format::csv::rows::check_header;
use crate::format::debezium::json::DebeziumJson;
use crate::format::debezium::key_change::insert_after;
use crate::format::debezium::stamper::context_of_letter;
use crate::format::decoder::Decoder;
use crate::format::hive;
use crate::format::hive::{FolderColumns, Folders};
use crate::format::message_values::MessageValues;
use crate::format::record_format::Format;
use crate::format::text::block::Block;
use crate::read_options::ReadOptions;
use crate::record::dead_letter::{DeadLetter, LetterContent, LetterContext, RecordFormat};
use crate::record::location::Location;
use crate::record::record_error::RecordError;
use crate::record::records::{Provenance, Records};
use crate::record::unpacked::{Unpacked, UnpackedRecords};
use crate::target::Target;
use crate::unpacker::unpack_each;
use crate::workers::Jobs;

/// Consecutive dead letters of one block, whose records have the same format.
struct Letters {
    block: Arc<Block>,
    first: usize,
    records: Vec<LetterContent>,
    unpacked: UnpackedRecords,
    events: Vec<Option<EventContext>>,
}

/// Submits a job for each run of consecutive dead letters with the same format and folder values.
pub(crate) fn submit(
    block: Block,
    target: &Arc<Target>,
    options: &ReadOptions,
    jobs: &Jobs,
) -> Result<()> {
    let block = Arc::new(Block { hold: None, ..block });
    let begin = |first| {
        let (records, unpacked, events) = Default::default();
        Letters { block: block.clone(), first, records, unpacked, events }
    };
    let (mut current, mut letters) = (LetterContext::default(), begin(0));
    for index in 0..block.rows() {
        let (context, content) =
            DeadLetter::open(block.raw(index as u64).unwrap_or_default(), target.rules.deletes_all)
                .map_err(|cause| anyhow!("{}: {cause}", block.location(index)))?;
        if context != current && index > 0 {
            std::mem::replace(&mut letters, begin(index))
                .submit(&current, target, options, jobs)?;
        }
        if content.raw.is_none() {
            tracing::warn!(
                "{}: the letter has only its record's origin, and is skipped",
                block.location(index)
            );
        }
        current = context;
        letters.records.push(content);
    }
    letters.submit(&current, target, options, jobs)
}

impl Letters {
    fn submit(
        mut self,
        (envelope, folders, hashed): &LetterContext,
        target: &Arc<Target>,
        options: &ReadOptions,
        jobs: &Jobs,
    ) -> Result<()> {
        let (folders, style) = (Folders::of_letter(folders.clone()), options.text_style(false));
        let new =
            hive::infer([(&self.block.name, &folders)].into_iter(), &target.fields(), options)?;
        jobs.set_transforms(match self.records.iter().any(|it| it.added.is_some()) {
            true => Some(added_columns::transform(target, style)),
            false => FolderColumns::transform(&folders, target, &new, options),
        });
        let (location, unpacker) = (self.location(0), options.unpacker.for_letters(hashed));
        let mut given_header = None;
        let format: Arc<dyn Format> = match envelope {
            RecordFormat::Jsonl => Arc::new(MessageValues(unpacker.clone())),
            RecordFormat::DebeziumJson => Arc::new(DebeziumJson),
            RecordFormat::Csv { header, delimiter } => {
                let line = Line { text: header.clone(), number: location.number };
                let header = Header::parse(&line, Some(u8::try_from(*delimiter)?))
                    .and_then(|given| given_header.insert(given).edited(&unpacker))
                    .and_then(|header| check_header(&header, target).map(|()| header));
                Arc::new(header.map_err(|fault| fault.of(&location))?)
            }
        };
        let is_event = *envelope == RecordFormat::DebeziumJson;
        self.unpacked = unpack_each(self.records.len(), |index| {
            match (&self.records[index].raw, &given_header) {
                (None, _) => Ok(Unpacked::Same),
                (Some(raw), Some(header)) => Ok(header.edit(raw, &unpacker)),
                (Some(raw), None) => unpacker.value(raw, is_event),
            }
        })?;
        for index in 0..self.records.len() {
            let LetterContent { raw, added, .. } = &self.records[index];
            let edit = |added: &String| unpacker.added(added, raw.as_deref().unwrap_or_default());
            let edited = added.as_ref().map(edit).transpose();
            self.records[index].added = edited.map_err(|it| it.of(&self.location(index)))?;
        }
        for (index, LetterContent { raw, stamp, .. }) in self.records.iter().enumerate() {
            if let Some(columns) =
                raw.as_ref().filter(|_| !is_event).and_then(|it| unpacker.columns(it))
            {
                target.take_declared(&columns).map_err(|it| it.of(&self.location(index)))?;
            }
            let context = |(stamp, record)| {
                let other_half = (index + 1 < self.count())
                    .then(|| insert_after(record, self.raw(index as u64 + 1)?));
                EventContext {
                    other_half: other_half.flatten(),
                    ..context_of_letter(stamp, record)
                }
            };
            let context = stamp.zip(self.raw(index as u64)).map(context);
            self.events.push(context);
        }
        let bytes = self.records.iter().flat_map(|it| &it.raw).map(Vec::len).sum::<usize>();
        let bytes = 2 * bytes + self.unpacked.memory_bytes();
        Decoder::new(format, style, target, options, None).submit((Arc::new(self), bytes), (), jobs)
    }
}

impl Records for Letters {
    fn count(&self) -> usize {
        self.records.len()
    }

    fn location(&self, record: usize) -> Location {
        self.block.location(self.first + record)
    }

    fn progress(&self) -> (u64, bool) {
        if self.first + self.count() == self.block.rows() {
            self.block.progress()
        } else {
            (0, false)
        }
    }
}

impl Provenance for Letters {
    fn origin(&self, record: u64) -> String {
        self.location(record as usize).to_string()
    }

    fn positions(&self, records: u64, is_last: bool) -> Vec<(String, String)> {
        self.block.positions(self.first as u64 + records, is_last)
    }

    fn raw(&self, record: u64) -> Option<&[u8]> {
        Some(self.unpacked.raw(record as usize, self.records[record as usize].raw.as_ref()?))
    }

    fn fault(&self, record: u64) -> Option<&RecordError> {
        self.unpacked.fault(record)
    }

    fn added(&self, record: u64) -> Option<String> {
        self.records[record as usize].added.clone()
    }

    fn event(&self, record: u64) -> Option<&EventContext> {
        self.events[record as usize].as_ref()
    }
}
