//! Walks through an input's events in their order, and finds those that concern the whole table:
//! schema changes, changes of the key, truncations and the ends of snapshots.
//!
//! The events between two such steps are parsed in parallel. At a step, the sequencer waits until
//! all earlier events are parsed, and sends the step to the pipeline in its place among the rows.

use std::sync::{Arc, mpsc};

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema};
use weir_storage::message;
use weir_writer::Message;
use weir_writer::maintenance::AlterRequest;

use crate::cdc::delivery::{Arrival, Delivery};
use crate::cdc::header::{EventContext, EventHeader, EventKind};
use crate::cdc::mirror::POSITION;
use crate::cdc::snapshots::Membership;
use crate::cdc::source_table::{Since, SourceTable};
use crate::cdc::step::TableStep;
use crate::config::debezium::OnRepeat;
use crate::error::Halt;
use crate::format::debezium::envelope::Envelope;
use crate::format::debezium::migration::{Migration, Stage};
use crate::format::debezium::slice::{Slice, StepOrigin};
use crate::format::debezium::source_key::KeyCheck;
use crate::format::debezium::stamper::Stamped;
use crate::format::debezium::types::Typed;
use crate::format::debezium::{key_change, keyless, types};
use crate::format::decoder::Decoder;
use crate::record::chunk::Chunk;
use crate::record::dead_letter::RecordFormat;
use crate::record::records::Records;
use crate::record::rows::Rows;
use crate::setting;
use crate::target::Target;
use crate::workers::Jobs;

pub(crate) struct Sequencer<'a> {
    target: &'a Arc<Target>,
    decoder: Arc<Decoder>,
    jobs: &'a Jobs,
    source: SourceTable,
    key_check: KeyCheck,
    /// The hash of the source's current schema, once this run has compared it with the table.
    current_schema: Option<u64>,
    /// The hash and the columns of the schema that was parsed last.
    parsed: Option<(u64, Arc<[Typed]>)>,
}

/// The stamped records that are being walked through.
struct Walk {
    /// The records that have been passed, but not yet submitted.
    slice: Slice,
    bytes: usize,
}

impl Walk {
    fn record(&self) -> usize {
        self.slice.end()
    }

    fn header(&self) -> EventHeader {
        self.slice.stamped.headers[self.record()]
    }

    fn arrival(&self) -> Arrival {
        self.slice.stamped.arrivals[self.record()]
    }

    /// Returns the current event, unless it is a bad record, which the parser will report.
    fn envelope(&self) -> Option<Envelope<'_>> {
        let raw = self.slice.stamped.records.raw(self.record() as u64)?;
        Envelope::parse(str::from_utf8(raw).ok()?, "").ok()?
    }

    fn halt(&self, problem: Message) -> anyhow::Error {
        let location = self.slice.stamped.records.location(self.record());
        Halt(message!("{location}: ", problem)).into()
    }
}

impl<'a> Sequencer<'a> {
    pub(crate) fn new(target: &'a Arc<Target>, decoder: Arc<Decoder>, jobs: &'a Jobs) -> Self {
        let source = SourceTable::clone(&target.rules.mirror.source_table());
        let (key_check, current_schema, parsed) = Default::default();
        Self { target, decoder, jobs, source, key_check, current_schema, parsed }
    }

    /// Submits the jobs for records of this many `bytes`. `following` is the next part of the input,
    /// if it is known, and `hold` is dropped when the last job ends.
    pub(crate) fn submit(
        &mut self,
        (stamped, bytes): (Stamped, usize),
        following: Option<&dyn Records>,
        hold: impl Send + 'static,
    ) -> Result<()> {
        let (count, stamped) = (stamped.headers.len(), Arc::new(stamped));
        let per_record = size_of::<(EventHeader, Arrival, EventContext)>();
        let slice = Slice { stamped, start: 0, contexts: Vec::new(), source_table: None };
        let mut walk = Walk { slice, bytes: bytes + count * per_record / 2 };
        let mut outcome = Ok(());
        while outcome.is_ok() && walk.record() < count {
            outcome = self.pass(&mut walk, following);
        }
        // The events before a stop are submitted too, so that the table has them for its remedy.
        if count == 0 || !walk.slice.contexts.is_empty() {
            self.submit_slice(&mut walk, hold)?;
        }
        outcome
    }

    /// Passes one record, and takes the steps that come before and after it.
    fn pass(&mut self, walk: &mut Walk, following: Option<&dyn Records>) -> Result<()> {
        let (header, arrival) = (walk.header(), walk.arrival());
        let mut context = EventContext { moment: arrival.moment, ..EventContext::default() };
        if header.kind == EventKind::Other {
            walk.slice.contexts.push(Some(context));
            return Ok(());
        }
        let (rules, stamped) = (&self.target.rules, walk.slice.stamped.clone());
        let is_keyless = rules.key.is_empty();
        self.follow_pending_schema(walk)?;
        if header.kind.is_streamed() && self.source.snapshots.resume_streaming(&arrival.moment) {
            if is_keyless {
                keyless::check_interruption(&self.source, rules).map_err(|it| walk.halt(it))?;
            }
            self.note_change(walk)?;
            self.end_snapshot(walk)?;
        }
        if is_keyless {
            // A source that has gained a key has another remedy than one that has none.
            self.check_key(walk)?;
        }
        let applies =
            || keyless::applies(&header, &arrival, stamped.is_spread, &self.source, rules);
        let is_skipped = match is_keyless.then(applies) {
            Some(Err(problem)) if walk.envelope().is_some() => return Err(walk.halt(problem)),
            Some(applies) => applies == Ok(false),
            None => self.is_repeat_under_former_key(walk)?,
        };
        if is_skipped || header.kind == EventKind::Truncate && walk.envelope().is_some() {
            if !is_skipped {
                self.truncate(walk)?;
            }
            walk.slice.contexts.push(None);
            return Ok(());
        }
        let snapshot = self.source.snapshots.latest();
        let is_outdated = matches!(arrival.delivery, Delivery::Repeated | Delivery::Behind)
            || arrival.is_reread
            || snapshot.is_some_and(|it| it.may_include(&header.source));
        context.is_outdated = is_outdated && header.kind == EventKind::Update;
        if header.schema.is_some() && header.schema != self.current_schema {
            self.follow_schema(walk)?;
        }
        if !is_keyless {
            self.check_key(walk)?;
        }
        if !is_outdated {
            context.other_half = key_change::other_half(&stamped, walk.record(), following);
        }
        if let EventKind::Snapshot { is_first, is_last } = header.kind {
            self.follow_snapshot(walk, is_first, is_last)?;
            context.replaces = rules.mirror.is_ordered_by_field
                && self.source.snapshots.latest().is_some_and(|it| it.is_later)
                && arrival.overtaken_by.is_none()
                && !arrival.is_reread;
        }
        walk.slice.contexts.push(Some(context));
        self.end_snapshot(walk)
    }

    /// Returns whether the table has had this event before its key changed. Such events are skipped,
    /// since the deletes among them do not have the new key's fields.
    fn is_repeat_under_former_key(&self, walk: &Walk) -> Result<bool> {
        if self.source.former_key_at(&walk.header().source).is_none() {
            return Ok(false);
        }
        match (walk.arrival().delivery, self.target.rules.debezium.on_repeat) {
            (Delivery::First, _) => Ok(false),
            (Delivery::Repeated, _) | (_, Some(OnRepeat::Skip)) => Ok(true),
            // A message's key shows whether a delete has the fields that it needs.
            (_, None) if !walk.slice.stamped.records.is_of_topic() => Err(walk.halt(message!(
                "this event is from before the table's key changed, and the table may already have \
                 it. If the connector has restarted, or these events have been loaded before, pass ",
                setting::ON_REPEAT,
                " skip. If they are new, pass ",
                setting::ON_REPEAT,
                " keep."
            ))),
            _ => Ok(false),
        }
    }

    fn check_key(&mut self, walk: &mut Walk) -> Result<()> {
        let (rules, records) = (&self.target.rules, &walk.slice.stamped.records);
        if !records.is_of_topic()
            || rules.debezium.trust_key
            || walk.header().kind == EventKind::Truncate
        {
            return Ok(());
        }
        let key = records.message_key(walk.record());
        match self.key_check.check(key, &walk.arrival(), &mut self.source, rules) {
            Ok(true) => self.note_change(walk),
            Ok(false) => Ok(()),
            Err(problem) => Err(walk.halt(problem)),
        }
    }

    /// Returns whether the table has no rows before the event of this `arrival`.
    fn is_empty_at(&self, arrival: &Arrival) -> bool {
        arrival.is_first && !self.target.rules.mirror.had_commits
    }

    /// Compares an event's schema with the source's current one, and changes the table to match.
    fn follow_schema(&mut self, walk: &mut Walk) -> Result<()> {
        let (hash, arrival) = (walk.header().schema.unwrap_or_default(), walk.arrival());
        let schema = || walk.envelope()?.new_schema.map(str::to_owned);
        if self.parsed.as_ref().is_none_or(|(parsed, _)| *parsed != hash) {
            let columns = schema().and_then(|schema| types::columns(&schema).ok());
            self.parsed = columns.map(|columns| (hash, columns.into()));
        }
        let Some((_, columns)) = self.parsed.clone() else { return Ok(()) };
        let is_earlier =
            self.source.schema.as_ref().is_some_and(|it| arrival.is_earlier_than(it.since));
        if is_earlier {
            return self.migrate(walk, &columns, &arrival, None);
        }
        let Some(schema) = schema() else { return Ok(()) };
        self.migrate(walk, &columns, &arrival, Some(&schema))?;
        self.current_schema = Some(hash);
        Ok(())
    }

    fn follow_pending_schema(&mut self, walk: &mut Walk) -> Result<()> {
        let Some(Since { value: schema, since: moment }) = self.source.pending.clone() else {
            return Ok(());
        };
        let columns = types::columns(&schema).unwrap_or_default();
        self.migrate(walk, &columns, &Arrival { moment, ..Arrival::default() }, Some(&schema))
    }

    /// Takes the steps for an event with these `columns`. `schema` is given unless the event is from
    /// before the current one.
    fn migrate(
        &mut self,
        walk: &mut Walk,
        columns: &[Typed],
        arrival: &Arrival,
        schema: Option<&str>,
    ) -> Result<()> {
        loop {
            let migration = Migration {
                rules: &self.target.rules,
                style: self.decoder.style(),
                table: self.target.fields(),
                columns,
                arrival,
                is_empty: self.is_empty_at(arrival),
            };
            let stage = match schema {
                Some(schema) => migration.next_stage(schema, &self.source),
                None => Ok(migration.look_back(&self.source)),
            };
            let may_stop =
                stage.as_ref().map_or(true, |stage| stage.as_ref().is_some_and(Stage::may_stop));
            if let Some(schema) = schema.filter(|_| may_stop && self.source.pending.is_none()) {
                self.source.pending =
                    Some(Since { value: schema.to_owned(), since: arrival.moment });
                self.take_step(walk, None, None)?;
            }
            let Some(Stage { steps, fields, source, is_last }) =
                stage.map_err(|problem| walk.halt(problem))?
            else {
                break;
            };
            // The state changes with the last step, so that a stop at an earlier one comes again.
            let mut steps = steps.into_iter();
            let last = steps.next_back();
            for step in steps {
                self.take_step(walk, Some(step), None)?;
            }
            self.source = source;
            self.take_step(walk, last, Some(fields))?;
            if is_last {
                break;
            }
        }
        Ok(())
    }

    fn truncate(&mut self, walk: &mut Walk) -> Result<()> {
        let Arrival { moment, overtaken_by, is_misplaced, .. } = walk.arrival();
        if self.source.voids(&moment) || self.source.was_emptied_by(&moment) {
            return Ok(());
        }
        let is_in_doubt = is_misplaced && walk.slice.stamped.is_spread;
        if is_in_doubt && !self.target.rules.debezium.events_win {
            return Err(walk.halt(message!(
                "the source table was truncated here, and the table already has events from after \
                 that. Their emit times do not agree with the database's log, so their rows cannot \
                 be told from the earlier ones. Pass ",
                setting::EVENTS_WIN,
                ", which removes all rows here, and take a new snapshot once the run goes on."
            )));
        }
        let request = match overtaken_by.filter(|_| !is_in_doubt) {
            None => AlterRequest::default().remove_all_rows(),
            Some(_) if self.target.rules.mirror.stores_stamps => {
                AlterRequest::default().remove_rows_before(POSITION, moment.stamp.to_string())
            }
            Some(_) => {
                return Err(walk.halt(message!(
                    "the source table was truncated here, but the table already has later events, \
                     and no `{POSITION}` to tell their rows from the earlier ones. Load the events \
                     into a new table, in their order."
                )));
            }
        };
        self.source.empty_at(moment);
        let reason = "the source table was truncated";
        self.take_step(walk, Some(TableStep::alter(request, reason)), None)
    }

    fn follow_snapshot(&mut self, walk: &mut Walk, is_first: bool, is_last: bool) -> Result<()> {
        let (arrival, rules) = (walk.arrival(), &self.target.rules);
        let has_changed = match self.source.snapshots.membership(&arrival.moment, is_first) {
            Membership::Past => return Ok(()),
            Membership::Current => self.source.snapshots.go_on(arrival.moment),
            Membership::New => {
                // A table that has no record of its events may hold this very snapshot's start.
                let is_continued = arrival.is_first && !is_first && !is_last;
                let mut is_later = !self.is_empty_at(&arrival) && !is_continued;
                if is_later && rules.key.is_empty() && self.source.snapshots.is_first_unfinished() {
                    let request = AlterRequest::default().remove_all_rows();
                    let reason = "the source has begun its first snapshot again";
                    self.source.empty_at(arrival.moment);
                    self.take_step(walk, Some(TableStep::alter(request, reason)), None)?;
                    is_later = false;
                } else if is_later
                    && rules.key.is_empty()
                    && !rules.debezium.on_snapshot.is_some_and(|it| it.replaces(true))
                {
                    return Err(walk.halt(message!(
                        "a new snapshot begins here, and without a key its rows would be stored \
                         twice. To have it replace all rows, pass ",
                        setting::ON_SNAPSHOT,
                        " replace."
                    )));
                } else if is_later && !rules.mirror.stores_stamps {
                    self.take_step(walk, Some(TableStep::BeginSnapshot), None)?;
                }
                self.source.snapshots.begin(arrival.moment, is_first, is_later);
                true
            }
        };
        if is_last {
            self.source.snapshots.end(arrival.moment);
        }
        if has_changed || is_last { self.note_change(walk) } else { Ok(()) }
    }

    fn end_snapshot(&mut self, walk: &mut Walk) -> Result<()> {
        match self.source.end_snapshot(self.target.rules.debezium.on_snapshot) {
            None => Ok(()),
            step => self.take_step(walk, step, None),
        }
    }

    /// Makes the state of the source table part of any commit that has the current record.
    fn note_change(&mut self, walk: &mut Walk) -> Result<()> {
        if !walk.slice.contexts.is_empty() {
            self.submit_slice(walk, ())?;
        }
        walk.slice.source_table = Some(self.source.position());
        self.target.rules.mirror.publish(&self.source);
        Ok(())
    }

    fn submit_slice(&self, walk: &mut Walk, hold: impl Send + 'static) -> Result<()> {
        let (stamped, start) = (walk.slice.stamped.clone(), walk.slice.end());
        let next = Slice { stamped, start, contexts: Vec::new(), source_table: None };
        let slice = std::mem::replace(&mut walk.slice, next);
        let bytes = slice.share_of(walk.bytes as u64) as usize;
        self.decoder.submit((Arc::new(slice), bytes), hold, self.jobs)
    }

    /// Sends a step and the state that it leads to, after all events so far. The later events are
    /// parsed into `fields`, and the table gets the columns that it lacks among them.
    fn take_step(
        &mut self,
        walk: &mut Walk,
        step: Option<TableStep>,
        fields: Option<Fields>,
    ) -> Result<()> {
        if !walk.slice.contexts.is_empty() {
            self.submit_slice(walk, ())?;
        }
        // The step stores a newer state than this.
        walk.slice.source_table = None;
        let records = &walk.slice.stamped.records;
        let location = records.location(walk.record().min(records.count() - 1));
        let origin = Arc::new(StepOrigin { location, source_table: self.source.position() });
        let schema = Schema::new(fields.clone().unwrap_or_else(|| self.target.fields()));
        let rows = Rows::whole(RecordBatch::new_empty(Arc::new(schema)));
        let format = Arc::new(RecordFormat::DebeziumJson);
        let mut chunk = Chunk::new(rows, 0, origin, 0, false).of_text(format, Vec::new(), 0);
        chunk.step = step;
        let (has_turn, turn) = mpsc::channel::<()>();
        self.jobs.submit(0, 1, move |output| {
            output.wait_for_turn();
            drop(has_turn);
            output.send(chunk)
        })?;
        // Nothing is ever sent. The wait ends when the sender is dropped.
        let _ = turn.recv();
        fields.into_iter().for_each(|fields| self.target.replace_fields(fields));
        self.target.rules.mirror.publish(&self.source);
        Ok(())
    }
}
