//! Reads dead letters as the records that they hold.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::cdc::header::EventContext;
use crate::format::csv::header::{Header, Line};
use crate::format::csv::rows::check_header;
use crate::format::debezium::json::DebeziumJson;
use crate::format::debezium::key_change::insert_after;
use crate::format::debezium::stamper::context_of_letter;
use crate::format::decoder::Decoder;
use crate::format::hive;
use crate::format::hive::{FolderColumns, Folders};
use crate::format::json::Json;
use crate::format::record_format::Format;
use crate::format::text::block::Block;
use crate::format::value::scalar::TextStyle;
use crate::read_options::ReadOptions;
use crate::record::dead_letter::{DeadLetter, LetterContext, RecordFormat};
use crate::record::location::Location;
use crate::record::records::{Provenance, Records};
use crate::target::Target;
use crate::workers::Jobs;

/// Consecutive dead letters of one block, whose records have the same format.
struct Letters {
    block: Arc<Block>,
    first: usize,
    records: Vec<Vec<u8>>,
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
    let submit = |(envelope, folders): &LetterContext, letters: Letters| {
        let folders = Folders::of_letter(folders.clone());
        let new = hive::infer([(&block.name, &folders)].into_iter(), &target.fields(), options)?;
        jobs.set_transform(FolderColumns::transform(&folders, target, &new, options));
        let location = block.location(letters.first);
        let format: Arc<dyn Format> = match envelope {
            RecordFormat::Jsonl => Arc::new(Json),
            RecordFormat::DebeziumJson => Arc::new(DebeziumJson),
            RecordFormat::Csv { header, delimiter } => {
                let line = Line { text: header.clone(), number: location.number };
                let header = Header::parse(&line, Some(u8::try_from(*delimiter)?))
                    .and_then(|header| check_header(&header, target).map(|()| header));
                Arc::new(header.map_err(|fault| fault.of(&location))?)
            }
        };
        let decoder = Decoder::new(format, TextStyle::new(options, false), target, options, None);
        let bytes = 2 * letters.records.iter().map(Vec::len).sum::<usize>();
        decoder.submit((Arc::new(letters), bytes), (), jobs)
    };
    let begin =
        |first| Letters { block: block.clone(), first, records: Vec::new(), events: Vec::new() };
    let (mut current, mut letters) = (LetterContext::default(), begin(0));
    for index in 0..block.rows() {
        let (context, record, stamp) =
            DeadLetter::open(block.raw(index as u64).unwrap_or_default(), target.rules.deletes_all)
                .map_err(|cause| anyhow!("{}: {cause}", block.location(index)))?;
        if context != current && index > 0 {
            submit(&current, std::mem::replace(&mut letters, begin(index)))?;
        }
        current = context;
        if let (Some(Some(event)), Some(last)) = (letters.events.last_mut(), letters.records.last())
        {
            event.other_half = insert_after(last, &record);
        }
        letters.events.push(stamp.map(|stamp| context_of_letter(stamp, &record)));
        letters.records.push(record);
    }
    submit(&current, letters)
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
        Some(&self.records[record as usize])
    }

    fn event(&self, record: u64) -> Option<&EventContext> {
        self.events[record as usize].as_ref()
    }
}
