//! A batch of rows that knows where in the input it came from.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::Schema;
use weir_writer::{Message, Spelling};

use crate::cdc::header::Moment;
use crate::cdc::order::Stamp;
use crate::cdc::step::TableStep;
use crate::record::dead_letter::{DeadLetter, FolderValues, RecordFormat};
use crate::record::json_lines::json_lines;
use crate::record::records::Provenance;
use crate::record::rows::{EventFacts, Events, Rows, Unchanged};
use crate::record::unpacked::framed;

/// The rows of consecutive records of one input.
#[derive(Clone)]
pub(crate) struct Chunk {
    pub(crate) batch: RecordBatch,
    pub(crate) unchanged: Unchanged,
    /// The share of the input's bytes that these rows account for.
    pub(crate) input_bytes: u64,
    /// Why the first record was rejected. If this is set, no row of the chunk may be written.
    pub(crate) rejection: Option<Message>,
    /// The column values that the file's folders added to the rows.
    pub(crate) folders: Option<Arc<FolderValues>>,
    /// A step for the whole table. Such a chunk has no records, and its batch has the table's columns
    /// after the step.
    pub(crate) step: Option<TableStep>,
    events: Option<Arc<Events>>,
    provenance: Arc<dyn Provenance>,
    envelope: Arc<RecordFormat>,
    first_record: u64,
    end_record: u64,
    /// The index of each row's record, or `None` if each record makes exactly one row.
    of_row: Option<ScalarBuffer<u64>>,
    is_last: bool,
}

impl Chunk {
    pub(crate) fn new(
        Rows { batch, unchanged, events }: Rows,
        input_bytes: u64,
        provenance: Arc<dyn Provenance>,
        first_record: u64,
        is_last: bool,
    ) -> Self {
        Self {
            end_record: first_record + batch.num_rows() as u64,
            batch,
            unchanged,
            input_bytes,
            rejection: None,
            folders: None,
            step: None,
            events,
            provenance,
            envelope: Arc::default(),
            first_record,
            of_row: None,
            is_last,
        }
    }

    /// Marks the rows as parsed from text records, which end before `end_record`.
    pub(crate) fn of_text(
        self,
        envelope: Arc<RecordFormat>,
        of_row: Vec<u64>,
        end_record: u64,
    ) -> Self {
        Self { envelope, of_row: Some(of_row.into()), end_record, ..self }
    }

    pub(crate) fn records(&self) -> u64 {
        self.end_record - self.first_record
    }

    fn record_of(&self, row: usize) -> u64 {
        match &self.of_row {
            Some(of_row) => of_row.get(row).copied().unwrap_or(self.end_record),
            None => self.first_record + row as u64,
        }
    }

    /// Returns the location of `row` in the input, such as `orders.csv, line 17`.
    pub(crate) fn origin(&self, row: usize) -> String {
        self.provenance.origin(self.record_of(row).min(self.end_record.saturating_sub(1)))
    }

    /// Returns the positions to store with the commit that holds this chunk. Pipes have none.
    pub(crate) fn positions(&self) -> Vec<(String, String)> {
        self.provenance.positions(self.end_record, self.is_last)
    }

    /// Returns the rejected record as a dead letter. A Parquet or Arrow row is converted to JSON. If values
    /// are hidden, `redacted` has the hashed columns, and only what has been edited is kept.
    pub(crate) fn letter(
        &self,
        spelling: Spelling,
        redacted: Option<BTreeSet<String>>,
    ) -> anyhow::Result<DeadLetter> {
        let is_edited = |raw: &&[u8]| {
            framed(raw).is_none() && self.provenance.fault(self.first_record).is_none()
        };
        let raw = match self
            .provenance
            .raw(self.first_record)
            .filter(|it| redacted.is_none() || is_edited(it))
        {
            Some(raw) => Some(raw.to_vec()),
            None if self.batch.num_rows() == 0 => None,
            None => Some(json_lines(&self.batch)?.trim_ascii_end().to_vec()),
        };
        let added = self.provenance.added(self.first_record).filter(|_| raw.is_some());
        let (origin, reason) = (
            self.provenance.origin(self.first_record),
            self.rejection.as_ref().map(|it| it.spelled(spelling)),
        );
        let mut letter = DeadLetter::new(
            origin,
            reason.unwrap_or_default(),
            RecordFormat::clone(&self.envelope),
            raw,
        );
        letter.folders = self.folders.as_deref().cloned().unwrap_or_default();
        (letter.position, letter.added, letter.redacted) = (self.stamp(), added, redacted);
        Ok(letter)
    }

    /// Whether the rows were parsed from text or from messages.
    pub(crate) fn has_raw_records(&self) -> bool {
        self.batch.num_rows() > 0 && self.provenance.raw(self.record_of(0)).is_some()
    }

    /// Returns the columns that the rest of its message adds to `row`, as a JSON object.
    pub(crate) fn added(&self, row: usize) -> Option<String> {
        self.provenance.added(self.record_of(row))
    }

    /// Returns the stamp of the first record, if it is a change event that has one.
    pub(crate) fn stamp(&self) -> Option<Stamp> {
        self.provenance.event(self.first_record).map(|event| event.moment.stamp)
    }

    /// Returns the bytes of the first record and of its message's key, if it is text.
    pub(crate) fn first_raw(&self) -> Option<(&[u8], Option<&[u8]>)> {
        let raw = self.provenance.raw(self.first_record)?;
        Some((raw, self.provenance.message_key(self.first_record as usize)))
    }

    /// Returns the record, the facts and the moment of each change event that has made rows.
    pub(crate) fn events(&self) -> impl Iterator<Item = (u64, EventFacts, Moment)> {
        let all = self.events.as_ref().map_or(&[][..], |events| &events.facts);
        let [start, end] = [self.first_record, self.end_record]
            .map(|bound| all.partition_point(|(record, _)| *record < bound));
        all[start..end].iter().map(|(record, facts)| {
            let moment = self.provenance.event(*record).map(|event| event.moment);
            (*record, *facts, moment.unwrap_or_default())
        })
    }

    /// Returns the old keys and the new keys of the rows that the events copy, if there are any.
    pub(crate) fn copies(&self) -> Option<[RecordBatch; 2]> {
        let keys = self.events.as_ref()?.copies.as_ref()?;
        let mut rows = self.events().filter_map(|(_, facts, _)| Some(facts.copy?.row));
        let (first, count) = (rows.next()?, 1 + rows.count());
        Some(keys.each_ref().map(|keys| keys.slice(first, count)))
    }

    pub(crate) fn is_outdated(&self, row: usize) -> bool {
        self.provenance.event(self.record_of(row)).is_some_and(|event| event.is_outdated)
    }

    /// Returns the index of the first row of a change event's record.
    pub(crate) fn first_row_of(&self, record: u64) -> usize {
        self.of_row.as_ref().map_or(0, |of_row| of_row.partition_point(|it| *it < record))
    }

    /// Returns whether the chunk's row is one that an earlier run loaded from an unfinished line.
    pub(crate) fn is_retracted(&self) -> bool {
        self.provenance.is_retracted()
    }

    /// Returns whether the rows come from Debezium's envelopes.
    pub(crate) fn is_of_events(&self) -> bool {
        *self.envelope == RecordFormat::DebeziumJson
    }

    /// Drops the all-null columns that `table` lacks. They came from other records, which may have
    /// been rejected, and so must not evolve the schema.
    pub(crate) fn drop_idle_columns(&mut self, table: &Schema) {
        if self.of_row.is_none() || self.is_of_events() {
            return;
        }
        let schema = self.batch.schema();
        let known: HashSet<_> = table.fields().iter().map(|field| field.name()).collect();
        for (index, field) in schema.fields().iter().enumerate().rev() {
            let is_idle = self.batch.column(index).null_count() == self.batch.num_rows();
            if is_idle && !known.contains(field.name()) {
                self.batch.remove_column(index);
            }
        }
    }

    /// Keeps the first `rows` rows, rounded up to a whole record, and returns the rest.
    pub(crate) fn split_off(&mut self, mut rows: usize) -> Self {
        let total = self.batch.num_rows();
        while (1..total).contains(&rows) && self.record_of(rows) == self.record_of(rows - 1) {
            rows += 1;
        }
        let kept_bytes = share(self.input_bytes, rows as u64, total as u64);
        let rest = Self {
            batch: self.batch.slice(rows, total - rows),
            unchanged: self.unchanged.slice(rows, total - rows),
            input_bytes: self.input_bytes - kept_bytes,
            first_record: self.record_of(rows),
            of_row: self.of_row.as_ref().map(|of_row| of_row.slice(rows, total - rows)),
            ..self.clone()
        };
        (self.batch, self.unchanged) = (self.batch.slice(0, rows), self.unchanged.slice(0, rows));
        self.of_row = self.of_row.take().map(|of_row| of_row.slice(0, rows));
        (self.input_bytes, self.end_record, self.is_last) = (kept_bytes, rest.first_record, false);
        rest
    }

    /// Splits the chunk into the rows before the record of `row`, that record with its `rejection`,
    /// and the rows after it.
    pub(crate) fn cut_out(mut self, row: usize, rejection: Message) -> [Self; 3] {
        let is_of_record = |other: &usize| self.record_of(*other) == self.record_of(row);
        let first = (0..=row).rev().take_while(is_of_record).last().unwrap_or(row);
        let mut refused = self.split_off(first);
        let rest = refused.split_off(1);
        [self, Self { rejection: Some(rejection), ..refused }, rest]
    }
}

/// Returns the share of `bytes` that the first `rows` of `total` rows account for.
pub(crate) fn share(bytes: u64, rows: u64, total: u64) -> u64 {
    if rows >= total {
        return bytes;
    }
    (u128::from(bytes) * u128::from(rows) / u128::from(total)) as u64
}
