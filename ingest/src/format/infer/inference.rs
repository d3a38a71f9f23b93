//! Works out a schema from records of text.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Error, Result};
use arrow::datatypes::{Field, Fields};
use weir_storage::message;
use weir_writer::Message;

use crate::config::debezium::DecimalMode;
use crate::config::format::ColumnType;
use crate::error::{bail_input, message_of};
use crate::format::infer::evidence::looks_like_a_value;
use crate::format::infer::example::InferContext;
use crate::format::infer::shape::{Given, MemberShapes, Walk};
use crate::names::Names;
use crate::read_options::ReadOptions;
use crate::record::location::Location;
use crate::record::record_error::{RecordError, utf8};
use crate::record::records::{Record, Records};
use crate::syntax::json_parser::JsonParser;
use crate::syntax::scalar::Scalar;
use crate::{names, setting};

const ONLY_BAD_RECORDS_MAX: usize = 100;

/// What the records seen so far say about the schema.
#[derive(Clone)]
pub(crate) struct Inference {
    pub(crate) events: EventSample,
    /// Whether bad records are skipped. If so, a format must validate a record before it reports
    /// any of its values.
    pub(crate) skips_bad_records: bool,
    columns: MemberShapes,
    /// The column index of each field of the current CSV header.
    by_field: Vec<Option<usize>>,
    walk: Walk,
    /// Whether the first line of a CSV input is taken as its header, whatever it looks like.
    trusts_header: bool,
    has_records: bool,
    stated: Vec<ColumnType>,
    has_plain_decimals: bool,
    /// The number of bad records skipped before any column was found, and the error of the first.
    skipped: (usize, Message),
}

/// What inference has learnt from change events, some of which carry a schema.
#[derive(Clone, Default)]
pub(crate) struct EventSample {
    /// The columns of the events that have a schema.
    pub(crate) typed: Fields,
    /// The schema of the last event, as written.
    pub(crate) schema: String,
    /// Whether values of events without a schema are stored undecoded.
    pub(crate) accepts_untyped: bool,
    /// Whether the table would have no key, so that it could take only inserts.
    pub(crate) lacks_key: bool,
    /// The table's columns, if it exists.
    pub(crate) known: Option<Names>,
    /// The new columns whose first value was plainly not encoded.
    pub(crate) plain: HashSet<String>,
}

impl Inference {
    pub(crate) fn new(options: &ReadOptions) -> Self {
        let context = InferContext {
            style: options.text_style(false),
            location: Location::default(),
            scratch: String::new(),
        };
        let ordering_fields = options.ordering_fields.clone();
        Self {
            events: EventSample {
                accepts_untyped: options.debezium.accept_untyped,
                ..EventSample::default()
            },
            skips_bad_records: options.keeps_rejects,
            columns: MemberShapes::default(),
            by_field: Vec::new(),
            walk: Walk { context, input: 0, members: 0, ordering_fields },
            trusts_header: options.format.has_header,
            has_records: false,
            stated: options.format.column_types.clone(),
            has_plain_decimals: options.debezium.decimal_handling == Some(DecimalMode::String),
            skipped: Default::default(),
        }
    }

    /// Creates an inference that finds the fields that are missing from the `known` ones. `decimals` is
    /// the mode that the table remembers.
    pub(crate) fn beyond(
        options: &ReadOptions,
        known: &Fields,
        decimals: Option<DecimalMode>,
    ) -> Self {
        let mut inference =
            Self { skips_bad_records: true, trusts_header: true, ..Self::new(options) };
        inference.has_plain_decimals = decimals == Some(DecimalMode::String);
        inference.events.known = Some(Names::of(known));
        inference
    }

    /// Starts the next input, which may spell the column names differently.
    pub(crate) fn begin_input(&mut self) {
        self.walk.input += 1;
    }

    /// Observes the names of a CSV header. A field without a name gets no column.
    pub(crate) fn observe_header(&mut self, header: &[Option<String>]) -> Result<(), RecordError> {
        self.columns.begin_object();
        self.by_field = (header.iter().enumerate())
            .map(|(guess, given)| {
                let given = given.as_deref().filter(|given| !names::is_reserved(given));
                (given.map(|given| self.columns.find_or_add(given, guess, true, &mut self.walk)))
                    .transpose()
            })
            .collect::<Result<_, _>>()?;
        let is_value = |name: &String| looks_like_a_value(name, &mut self.walk.context);
        let values: Vec<bool> = header.iter().flatten().map(is_value).collect();
        let count = values.iter().filter(|is_value| **is_value).count();
        if !self.trusts_header && (values.first() == Some(&true) || 3 * count > values.len()) {
            return Err(RecordError::new(message!(
                "this line should be the header, but looks like a record. Add a header above \
                 it; if it is the header, pass ",
                setting::HAS_HEADER,
                "."
            )));
        }
        Ok(())
    }

    /// Observes the value of one field of the current header.
    pub(crate) fn observe_field(&mut self, field: usize, value: Scalar<'_>) {
        if let Some(index) = self.by_field[field] {
            self.columns.observe_scalar(index, value, &mut self.walk);
        }
    }

    /// Observes the parser's next JSON object as a row.
    pub(crate) fn observe_object(
        &mut self,
        parser: &mut JsonParser<'_>,
    ) -> Result<(), RecordError> {
        self.columns.observe(parser, true, &mut self.walk)
    }

    /// Observes a row whose values are JSON text.
    pub(crate) fn observe_members(
        &mut self,
        members: &[(impl AsRef<str>, &str)],
    ) -> Result<(), RecordError> {
        self.columns.begin_object();
        for (guess, (name, json)) in members.iter().enumerate() {
            if !names::is_reserved(name.as_ref()) {
                let index = self.columns.find_or_add(name.as_ref(), guess, true, &mut self.walk)?;
                self.columns.observe_json(index, &mut JsonParser::new(json), &mut self.walk)?;
            }
        }
        Ok(())
    }

    /// Calls `observe` for each record in `range`. An error carries the index of its record.
    pub(crate) fn observe_each(
        &mut self,
        records: &dyn Records,
        range: Range<usize>,
        observe: impl Fn(Record<'_>, &mut Self) -> Result<(), RecordError>,
    ) -> Result<(), (usize, Error)> {
        for index in range {
            let Some(bytes) = records.raw(index as u64) else { continue };
            self.walk.context.location = records.location(index);
            self.has_records = true;
            let text =
                records.fault(index as u64).map_or_else(|| utf8(bytes), |it| Err(it.clone()));
            match text.and_then(|text| observe(Record { text, index, records }, self)) {
                Err(fault) if fault.is_fatal() || !self.skips_bad_records => {
                    return Err((index, fault.of(&records.location(index))));
                }
                Err(fault) if !self.has_columns() => {
                    self.skipped.0 += 1;
                    if self.skipped.0 == 1 {
                        self.skipped.1 = message_of(&fault.of(&records.location(index)));
                    } else if self.skipped.0 >= ONLY_BAD_RECORDS_MAX {
                        return self.only_bad_records().map_err(|error| (index, error));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn only_bad_records<T>(&self) -> Result<T> {
        let (count, first) = &self.skipped;
        bail_input!(
            "the first {count} record(s) are all bad, so no table can be inferred. Check ",
            setting::FORMAT,
            ", or give ",
            setting::SCHEMA,
            ". ",
            first
        )
    }

    /// Returns whether any record has given a column a type.
    pub(crate) fn has_columns(&self) -> bool {
        self.columns.has_value() || !self.events.typed.is_empty()
    }

    /// Returns the columns under their names in the input. A column with no value has the type
    /// `Null`.
    pub(crate) fn finish(self) -> Result<Vec<Field>> {
        if !self.has_columns() && self.skipped.0 > 0 {
            return self.only_bad_records();
        }
        self.columns.check_flattened(&Fields::empty(), self.given())?;
        let mut fields: Vec<_> = self.events.typed.iter().map(|it| Field::clone(it)).collect();
        let mut untyped = self.columns.fields("", self.given())?;
        // A header without records yields no untyped columns.
        untyped.retain(|field| self.has_records || !field.data_type().is_null());
        untyped.retain(|field| self.events.typed.find(field.name()).is_none());
        fields.extend(untyped);
        Ok(fields)
    }

    /// Returns the fields, at any depth, that `known` lacks and that have had a value.
    pub(crate) fn new_fields(&self, known: &Fields) -> Result<Fields> {
        self.columns.check_flattened(known, self.given())?;
        self.columns.new_fields(known, "", self.given())
    }

    fn given(&self) -> Given<'_> {
        let Self { walk, stated, has_plain_decimals, .. } = self;
        Given { style: walk.context.style, stated, has_plain_decimals: *has_plain_decimals }
    }
}
