//! Works out a schema from the records of text inputs.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use arrow::datatypes::{DataType, Field, Fields};

use super::Syntax;
use super::debezium::Sampler;
use super::evidence::{Context, Evidence, looks_like_a_value};
use super::json::{Next, Parser};
use super::records::{Place, Records};
use super::scalar::{Fault, Spelling, utf8};
use crate::input::column_types::{ColumnType, is_same_path, stated};
use crate::input::flags::InputFlags;
use crate::input::flattened::DELETED;
use crate::input::limits::{COLUMNS_MAX, TOO_MANY_COLUMNS};
use crate::input::names::{self, Names};

const ONLY_BAD_RECORDS_MAX: usize = 100;

/// What the records seen so far say about the schema.
#[derive(Clone)]
pub(in crate::input) struct Inference {
    columns: Members,
    /// For each field of the current CSV header, its column.
    by_field: Vec<Option<usize>>,
    walk: Walk,
    events: Sampler,
    skips_bad_records: bool,
    /// The first line of a CSV input is its header, whatever it looks like.
    trusts_header: bool,
    has_records: bool,
    stated: Vec<ColumnType>,
    /// How many were skipped before any record named a column, and why the first was.
    skipped: (usize, String),
}

#[derive(Clone)]
struct Walk {
    context: Context,
    /// Counts the inputs begun.
    input: usize,
    /// Members at all levels.
    members: usize,
    ordering_fields: Vec<String>,
}

/// What decides types, apart from the values.
#[derive(Clone, Copy)]
struct Given<'a> {
    spelling: Spelling,
    stated: &'a [ColumnType],
}

/// Everything seen at one place in the records.
#[derive(Clone, Default)]
struct Shape {
    scalars: Evidence,
    elements: Option<Box<Shape>>,
    members: Option<Box<Members>>,
}

#[derive(Clone, Default)]
struct Members {
    names: Names,
    members: Vec<Member>,
    /// Counts the objects begun.
    object: u64,
}

#[derive(Clone)]
struct Member {
    first_given: String,
    /// As `input` spells it. Another input may spell it otherwise.
    given: String,
    input: usize,
    /// The last object that had it.
    object: u64,
    shape: Shape,
}

impl Inference {
    pub(in crate::input) fn new(flags: &InputFlags) -> Self {
        let context = Context {
            spelling: Spelling::new(flags, false),
            place: Place::default(),
            scratch: String::new(),
        };
        Self {
            columns: Members::default(),
            by_field: Vec::new(),
            walk: Walk {
                context,
                input: 0,
                members: 0,
                ordering_fields: flags.ordering_fields.clone(),
            },
            events: Sampler::new(flags.accept_untyped),
            skips_bad_records: flags.keeps_rejects,
            trusts_header: flags.has_header,
            has_records: false,
            stated: flags.column_types.clone(),
            skipped: Default::default(),
        }
    }

    pub(super) fn begin(&mut self, name: &str, syntax: &Syntax) -> Result<()> {
        self.walk.input += 1;
        let Syntax::Csv(header) = syntax else {
            return Ok(());
        };
        self.columns.object += 1;
        self.by_field = (header.names.iter().enumerate())
            .map(|(guess, given)| {
                let given = given.as_deref().filter(|given| !names::is_reserved(given));
                (given.map(|given| self.columns.find_or_add(given, guess, true, &mut self.walk)))
                    .transpose()
            })
            .collect::<Result<_, _>>()
            .map_err(|fault| fault.at(name, header.line))?;
        let is_value = |name: &String| looks_like_a_value(name, &mut self.walk.context);
        let values: Vec<bool> = header.names.iter().flatten().map(is_value).collect();
        let count = values.iter().filter(|is_value| **is_value).count();
        if !self.trusts_header && (values.first() == Some(&true) || 3 * count > values.len()) {
            let problem = "this line should be the header, but looks like a record. Add a header \
                           above it; if it is the header, pass --has-header.";
            return Err(Fault::new(problem).at(name, header.line));
        }
        Ok(())
    }

    /// Takes in some of the `records`. An error comes with the one that caused it.
    pub(in crate::input) fn observe(
        &mut self,
        syntax: &Syntax,
        records: &dyn Records,
        range: Range<usize>,
    ) -> Result<(), (usize, Error)> {
        let mut scratch = String::new();
        for record in range {
            let Some(bytes) = records.raw(record as u64) else { continue };
            self.walk.context.place = records.place(record);
            self.has_records = true;
            let is_near_top = records.is_near_top(record);
            match utf8(bytes)
                .and_then(|it| self.observe_record(syntax, it, is_near_top, &mut scratch))
            {
                Err(fault) if fault.is_fatal() || !self.skips_bad_records => {
                    return Err((record, fault.of(&records.place(record))));
                }
                Err(fault) if !self.has_columns() => {
                    self.skipped.0 += 1;
                    if self.skipped.0 == 1 {
                        self.skipped.1 = fault.of(&records.place(record)).to_string();
                    } else if self.skipped.0 >= ONLY_BAD_RECORDS_MAX {
                        return Err((record, self.only_bad_records()));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn only_bad_records(&self) -> Error {
        let (count, first) = &self.skipped;
        anyhow!(
            "the first {count} record(s) are all bad, so no table can be inferred. Check --format, or give --schema. {first}"
        )
    }

    fn observe_record(
        &mut self,
        syntax: &Syntax,
        record: &str,
        is_near_top: bool,
        scratch: &mut String,
    ) -> Result<(), Fault> {
        let row = match syntax {
            Syntax::Csv(header) => {
                // Half of a bad record must not count.
                if self.skips_bad_records {
                    header.fields(record, is_near_top, scratch, |_, _| Ok(()))?;
                }
                return header.fields(record, is_near_top, scratch, |field, value| {
                    if let Some(index) = self.by_field[field].filter(|_| !header.is_blank(value)) {
                        let shape = &mut self.columns.members[index].shape;
                        shape.scalars.observe(value, &mut self.walk.context);
                    }
                    Ok(())
                });
            }
            Syntax::Json => record,
            Syntax::Debezium => match self.events.untyped_row(record, scratch)? {
                Some(row) => row,
                None => return Ok(()),
            },
        };
        if self.skips_bad_records {
            let mut parser = Parser::of_record(row)?;
            parser.raw().and_then(|_| parser.finish())?;
        }
        let mut parser = Parser::of_record(row)?;
        self.columns.observe(&mut parser, true, &mut self.walk)?;
        parser.finish()
    }

    /// For finding the fields that a table with the `known` ones lacks.
    pub(super) fn beyond(flags: &InputFlags, known: &Fields) -> Self {
        let events = Sampler::beyond(flags.accept_untyped, known);
        Self { events, skips_bad_records: true, trusts_header: true, ..Self::new(flags) }
    }

    /// Whether any record has told the type of a column.
    pub(in crate::input) fn has_columns(&self) -> bool {
        self.columns.has_value() || !self.events.typed.is_empty()
    }

    /// The columns, under the names that the inputs give them. Where no value tells a type, it is
    /// `Null`.
    pub(in crate::input) fn finish(self) -> Result<Vec<Field>> {
        if !self.has_columns() && self.skipped.0 > 0 {
            return Err(self.only_bad_records());
        }
        self.check_flattened(&Fields::empty())?;
        let mut fields: Vec<_> = self.events.typed.iter().map(|it| Field::clone(it)).collect();
        let mut untyped = self.columns.fields("", self.given())?;
        // A header alone leaves nothing to be stored.
        untyped.retain(|field| self.has_records || !field.data_type().is_null());
        untyped.retain(|field| self.events.typed.find(field.name()).is_none());
        fields.extend(untyped);
        Ok(fields)
    }

    /// The fields, at any depth, that `known` lacks and that have had a value.
    pub(super) fn new_fields(&self, known: &Fields) -> Result<Fields> {
        self.check_flattened(known)?;
        self.columns.new_fields(known, "", self.given())
    }

    /// If the records are flattened change events, fails for a new column that may hide decimals.
    fn check_flattened(&self, known: &Fields) -> Result<()> {
        let members = || self.columns.members.iter();
        if !members().any(|it| [DELETED, "__op"].contains(&it.first_given.as_str())) {
            return Ok(());
        }
        let mut known = Names::of(known);
        members()
            .filter(|it| known.find(&it.first_given, 0).is_none())
            .filter(|it| stated(&self.stated, &it.first_given).is_none())
            .try_for_each(|it| it.shape.scalars.check_unencoded(&it.first_given))
    }

    fn given(&self) -> Given<'_> {
        Given { spelling: self.walk.context.spelling, stated: &self.stated }
    }
}

impl Members {
    fn has_value(&self) -> bool {
        self.members.iter().any(|member| member.shape.has_value())
    }

    fn find_or_add(
        &mut self,
        given: &str,
        guess: usize,
        is_column: bool,
        walk: &mut Walk,
    ) -> Result<usize, Fault> {
        let Some(index) = self.names.find(given, guess) else {
            walk.members += 1;
            if walk.members > COLUMNS_MAX {
                return Err(Fault::new(format!(
                    "{TOO_MANY_COLUMNS}. Leave some out; an object whose keys are data can be \
                     made a map with --schema."
                )));
            }
            let mut shape = Shape::default();
            if is_column && walk.ordering_fields.iter().any(|name| is_same_path(name, given)) {
                shape.scalars = Evidence::of_ordering_field();
            }
            self.members.push(Member {
                first_given: given.to_owned(),
                given: given.to_owned(),
                input: walk.input,
                object: self.object,
                shape,
            });
            return Ok(self.names.push(given));
        };
        let member = &mut self.members[index];
        if member.input != walk.input {
            member.input = walk.input;
            given.clone_into(&mut member.given);
        } else if member.object == self.object || member.given != given {
            return Err(Fault::new(names::collision(&member.given, given)));
        }
        member.object = self.object;
        Ok(index)
    }

    fn observe(
        &mut self,
        parser: &mut Parser<'_>,
        is_record: bool,
        walk: &mut Walk,
    ) -> Result<(), Fault> {
        parser.enter()?;
        self.object += 1;
        let mut guess = 0;
        while let Some(key) = parser.next_key()? {
            if is_record && names::is_reserved(key) {
                parser.raw()?;
                continue;
            }
            let index = self.find_or_add(key, guess, is_record, walk)?;
            let Member { shape, given, .. } = &mut self.members[index];
            (shape.observe(parser, walk)).map_err(|fault| fault.within(given))?;
            guess = index + 1;
        }
        Ok(())
    }

    fn new_fields(&self, known: &Fields, parent: &str, given: Given<'_>) -> Result<Fields> {
        let (mut names, mut fields) = (Names::of(known), Vec::new());
        for Member { first_given: name, shape, .. } in &self.members {
            let path = names::path(parent, name);
            let data_type = match names.find(name, 0) {
                Some(index) => shape.new_within(known[index].data_type(), &path, given)?,
                None => shape.has_value().then(|| shape.data_type(&path, given)).transpose()?,
            };
            fields.extend(data_type.map(|data_type| Field::new(name, data_type, true)));
        }
        Ok(fields.into())
    }

    fn fields(&self, parent: &str, given: Given<'_>) -> Result<Vec<Field>> {
        let field = |member: &Member| {
            let path = names::path(parent, &member.first_given);
            let data_type = member.shape.data_type(&path, given)?;
            Ok(Field::new(&member.first_given, data_type, true))
        };
        self.members.iter().map(field).collect()
    }
}

impl Shape {
    /// Whether any scalar but null was seen, at any depth.
    fn has_value(&self) -> bool {
        self.scalars.has_value
            || self.elements.as_ref().is_some_and(|elements| elements.has_value())
            || self.members.as_ref().is_some_and(|members| members.has_value())
    }

    fn observe(&mut self, parser: &mut Parser<'_>, walk: &mut Walk) -> Result<(), Fault> {
        match parser.peek() {
            Next::Object => (self.members.get_or_insert_default()).observe(parser, false, walk)?,
            Next::Array => {
                let elements = self.elements.get_or_insert_default();
                parser.enter()?;
                while parser.has_element()? {
                    elements.observe(parser, walk)?;
                }
            }
            Next::Scalar => {
                if let Some(value) = parser.scalar()? {
                    self.scalars.observe(value, &mut walk.context);
                }
            }
        }
        Ok(())
    }

    /// A type with just the fields that the records within `known` lack.
    fn new_within(
        &self,
        known: &DataType,
        path: &str,
        given: Given<'_>,
    ) -> Result<Option<DataType>> {
        Ok(match (known, &self.elements, &self.members) {
            (DataType::Struct(known), _, Some(members)) => {
                Some(DataType::Struct(members.new_fields(known, path, given)?))
            }
            (DataType::List(known), Some(elements), _) => {
                let new = elements.new_within(known.data_type(), path, given)?;
                new.map(|new| DataType::new_list(new, true))
            }
            _ => None,
        })
    }

    fn data_type(&self, path: &str, given: Given<'_>) -> Result<DataType> {
        // An empty string or an `NA` beside arrays or objects is a null.
        let is_nested = |has_inner_value: bool| {
            self.scalars.is_empty() && (has_inner_value || !self.scalars.has_value)
        };
        Ok(match (&self.elements, &self.members, stated(given.stated, path)) {
            (Some(elements), None, _) if is_nested(elements.has_value()) => {
                let element = Field::new("element", elements.data_type(path, given)?, true);
                DataType::List(Arc::new(element))
            }
            (.., Some(stated)) => stated.clone(),
            (None, None, _) => self.scalars.data_type(path, given.spelling)?,
            (None, Some(members), _) if is_nested(members.has_value()) => {
                DataType::Struct(members.fields(path, given)?.into())
            }
            // Values of several shapes are kept as their JSON text.
            _ if self.has_value() => DataType::Utf8,
            _ => DataType::Null,
        })
    }
}
