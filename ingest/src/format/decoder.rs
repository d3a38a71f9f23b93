//! Parses records into chunks of the table's types.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema};
use weir_table::count_leaves;

use crate::format::evolution::{SchemaEvolution, WholeInput};
use crate::format::record_format::{Format, RecordReader};
use crate::format::value::values::ParseContext;
use crate::limits::ReadMemory;
use crate::read_options::ReadOptions;
use crate::record::chunk::{Chunk, share};
use crate::record::dead_letter::RecordFormat;
use crate::record::record_error::RecordError;
use crate::record::records::Records;
use crate::record::rows::Rows;
use crate::syntax::scalar::TextStyle;
use crate::target::Target;
use crate::workers::{Jobs, Output};

/// Parses the records of one input.
pub(crate) struct Decoder {
    format: Arc<dyn Format>,
    envelope: Arc<RecordFormat>,
    target: Arc<Target>,
    evolution: SchemaEvolution,
    keeps_rejects: bool,
    style: TextStyle,
    memory: ReadMemory,
}

/// The rows of the records before `end`.
struct Parsed {
    rows: Rows,
    of_row: Vec<u64>,
    end: usize,
    /// Whether a field that the table lacks had an empty value other than null, such as `[]`.
    has_dropped_empty: bool,
}

impl Decoder {
    /// Creates a decoder. With `whole_input`, a new column's type is inferred from the entire
    /// input.
    pub(crate) fn new(
        format: Arc<dyn Format>,
        style: TextStyle,
        target: &Arc<Target>,
        options: &ReadOptions,
        whole_input: Option<WholeInput>,
    ) -> Arc<Self> {
        Arc::new(Self {
            envelope: Arc::new(format.describe()),
            format,
            target: target.clone(),
            evolution: SchemaEvolution::new(options, whole_input),
            keeps_rejects: options.keeps_rejects,
            style,
            memory: options.memory,
        })
    }

    pub(crate) fn style(&self) -> TextStyle {
        self.style
    }

    /// This is half of a chunk's memory, because arrays grow by doubling.
    fn chunk_bytes(&self, table: &Fields) -> usize {
        2 * self.memory.block_bytes_for(count_leaves(table))
    }

    /// Submits a job that parses `records`, whose size is `bytes`. `hold` is dropped when the job
    /// ends.
    pub(crate) fn submit(
        self: &Arc<Self>,
        (records, bytes): (Arc<dyn Records>, usize),
        hold: impl Send + 'static,
        jobs: &Jobs,
    ) -> Result<()> {
        let decoder = self.clone();
        jobs.submit(2 * bytes + 2 * self.chunk_bytes(&self.target.fields()), 1, move |output| {
            let _hold = hold;
            decoder.decode(&records, output)
        })
    }

    /// Parses the records and sends their rows in order. A bad record is sent as a rejected chunk
    /// if rejects are kept, and otherwise ends the job with an error.
    fn decode(&self, records: &Arc<dyn Records>, output: &Output) -> Result<()> {
        let (total, (input_bytes, is_last)) = (records.count(), records.progress());
        let chunk =
            |start: usize, Parsed { rows, of_row, end, .. }| {
                let bytes_before = |record| share(input_bytes, record as u64, total as u64);
                let bytes = bytes_before(end) - if start == 0 { 0 } else { bytes_before(start) };
                Chunk::new(rows, bytes, records.clone(), start as u64, is_last && end == total)
                    .of_text(self.envelope.clone(), of_row, end as u64)
            };
        let (mut fields, mut start, mut limit) = (self.target.fields(), 0, total);
        loop {
            let (bad, fault) = match self.parse(&**records, &fields, start..limit) {
                Ok(parsed) => {
                    if parsed.has_dropped_empty {
                        self.evolution.look_ahead(&self.target, output)?;
                        let before = std::mem::replace(&mut fields, self.target.fields());
                        if before != fields {
                            continue;
                        }
                    }
                    let first = std::mem::replace(&mut start, parsed.end);
                    output.send(chunk(first, parsed))?;
                    if start == total {
                        return Ok(());
                    }
                    limit = if start == limit { total } else { limit };
                    continue;
                }
                Err(refusal) => refusal,
            };
            if bad > start {
                // The arrays hold part of the bad record, so the good records before it are parsed
                // again.
                limit = bad;
                continue;
            }
            let fault = match self.grown(&**records, bad, fault, output) {
                Ok(wider) => {
                    fields = wider;
                    continue;
                }
                Err(fault) if self.keeps_rejects && !fault.is_fatal() && bad < total => fault,
                // The pipeline checks whether the earlier run rejected this retracted record too.
                Err(fault) if records.is_retracted() => fault,
                Err(fault) => return Err(fault.of(&records.location(bad))),
            };
            start += 1;
            let rows = Rows::named(RecordBatch::new_empty(Arc::new(Schema::empty())));
            let mut refused = chunk(
                bad,
                Parsed { rows, of_row: Vec::new(), end: start, has_dropped_empty: false },
            );
            refused.rejection = Some(fault.reason());
            output.send(refused)?;
            if start == total {
                return Ok(());
            }
        }
    }

    /// Evolves the schema until `record` fits, and returns the new columns. Fails if the schema may
    /// not evolve, or if no change would help.
    fn grown(
        &self,
        records: &dyn Records,
        record: usize,
        fault: RecordError,
        output: &Output,
    ) -> Result<Fields, RecordError> {
        if !self.target.rules.evolves || fault.schema_change().is_none() {
            return Err(fault);
        }
        // Earlier records decide first, so that the types do not depend on which worker is faster.
        output.wait_for_turn();
        let mut fields = self.target.fields();
        while let Err((_, fault)) = self.parse(records, &fields, record..record + 1) {
            let (format, rules) = (&*self.format, &self.target.rules);
            fields = self.evolution.widen((&fields, rules), fault, format, records, record)?;
        }
        self.target.evolve_schema(&fields, |_| true);
        Ok(fields)
    }

    /// Parses as many records of `range` as fill a chunk. An error carries the bad record's index.
    fn parse(
        &self,
        records: &dyn Records,
        table: &Fields,
        range: Range<usize>,
    ) -> Result<Parsed, (usize, RecordError)> {
        let rules = &self.target.rules;
        let mut context = ParseContext::new(self.style, rules.zone, rules.evolves);
        context.epochs = rules.unpacker.epochs.clone();
        let mut reader = RecordReader::new(records, range, self.chunk_bytes(table), context);
        let rows =
            self.format.parse(&mut reader, table, rules).map_err(|it| (reader.range.start, it))?;
        let RecordReader { range, context, of_row, .. } = reader;
        self.target.announce(context.only_null);
        Ok(Parsed { rows, of_row, end: range.start, has_dropped_empty: context.has_dropped_empty })
    }
}
