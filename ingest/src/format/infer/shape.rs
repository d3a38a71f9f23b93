//! Infers the type at each path in the records, including nested ones.

use std::sync::Arc;

use anyhow::Result;
use arrow::datatypes::{DataType, Field, Fields};
use weir_storage::message;

use crate::config::format::ColumnType;
use crate::format::infer::column_types::{is_same_path, stated};
use crate::format::infer::evidence::Evidence;
use crate::format::infer::example::InferContext;
use crate::limits::{COLUMNS_MAX, TOO_MANY_COLUMNS};
use crate::names::{ADDED_PREFIX, DELETED, Names};
use crate::record::record_error::RecordError;
use crate::syntax::json_parser::{JsonParser, Next};
use crate::syntax::scalar::{Scalar, TextStyle};
use crate::{names, setting};

#[derive(Clone)]
pub(crate) struct Walk {
    pub(crate) context: InferContext,
    /// The number of inputs started so far.
    pub(crate) input: usize,
    /// The number of members found so far, at all levels.
    pub(crate) members: usize,
    pub(crate) ordering_fields: Vec<String>,
}

/// The settings that affect inferred types.
#[derive(Clone, Copy)]
pub(crate) struct Given<'a> {
    pub(crate) style: TextStyle,
    pub(crate) stated: &'a [ColumnType],
    /// Whether the user has said that decimals come as digits.
    pub(crate) has_plain_decimals: bool,
}

/// Everything that was seen at one path in the records.
#[derive(Clone, Default)]
struct Shape {
    scalars: Evidence,
    elements: Option<Box<Shape>>,
    members: Option<Box<MemberShapes>>,
}

#[derive(Clone, Default)]
pub(crate) struct MemberShapes {
    names: Names,
    members: Vec<Member>,
    /// The number of objects started so far.
    object: u64,
}

#[derive(Clone)]
struct Member {
    first_given: String,
    /// The name as the current `input` spells it. Another input may spell it differently.
    given: String,
    input: usize,
    /// The number of the last object that had this member.
    object: u64,
    shape: Shape,
}

impl MemberShapes {
    pub(crate) fn has_value(&self) -> bool {
        self.members.iter().any(|member| member.shape.has_value())
    }

    pub(crate) fn find_or_add(
        &mut self,
        given: &str,
        guess: usize,
        is_column: bool,
        walk: &mut Walk,
    ) -> Result<usize, RecordError> {
        let Some(index) = self.names.find(given, guess) else {
            walk.members += 1;
            if walk.members > COLUMNS_MAX {
                return Err(RecordError::new(message!(
                    "{TOO_MANY_COLUMNS}. Leave some out; an object whose keys are data can be \
                 made a map with ",
                    setting::SCHEMA,
                    "."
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
            return Err(RecordError::new(names::collision(&member.given, given)));
        }
        member.object = self.object;
        Ok(index)
    }

    pub(crate) fn observe(
        &mut self,
        parser: &mut JsonParser<'_>,
        is_record: bool,
        walk: &mut Walk,
    ) -> Result<(), RecordError> {
        parser.enter()?;
        self.begin_object();
        let mut guess = 0;
        while let Some(key) = parser.next_key()? {
            if is_record && names::is_reserved(key) {
                parser.raw()?;
                continue;
            }
            let index = self.find_or_add(key, guess, is_record, walk)?;
            self.observe_json(index, parser, walk)?;
            guess = index + 1;
        }
        Ok(())
    }

    pub(crate) fn begin_object(&mut self) {
        self.object += 1;
    }

    /// Observes the parser's next JSON value for the member at `index`.
    pub(crate) fn observe_json(
        &mut self,
        index: usize,
        parser: &mut JsonParser<'_>,
        walk: &mut Walk,
    ) -> Result<(), RecordError> {
        let Member { shape, given, .. } = &mut self.members[index];
        shape.observe(parser, walk).map_err(|fault| fault.within(given))
    }

    pub(crate) fn observe_scalar(&mut self, index: usize, value: Scalar<'_>, walk: &mut Walk) {
        self.members[index].shape.scalars.observe(value, &mut walk.context);
    }

    /// Fails if the records are flattened change events, and a new column may hold base64 decimals.
    pub(crate) fn check_flattened(&self, known: &Fields, given: Given<'_>) -> Result<()> {
        let members = || self.members.iter();
        if given.has_plain_decimals
            || !members().any(|it| [DELETED, "__op"].contains(&it.first_given.as_str()))
        {
            return Ok(());
        }
        let mut known = Names::of(known);
        members()
            .filter(|it| !it.first_given.starts_with(ADDED_PREFIX))
            .filter(|it| known.find(&it.first_given, 0).is_none())
            .try_for_each(|it| it.shape.check_unencoded(&it.first_given, given))
    }

    pub(crate) fn new_fields(
        &self,
        known: &Fields,
        parent: &str,
        given: Given<'_>,
    ) -> Result<Fields> {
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

    pub(crate) fn fields(&self, parent: &str, given: Given<'_>) -> Result<Vec<Field>> {
        let field = |member: &Member| {
            let path = names::path(parent, &member.first_given);
            let data_type = member.shape.data_type(&path, given)?;
            Ok(Field::new(&member.first_given, data_type, true))
        };
        self.members.iter().map(field).collect()
    }
}

impl Shape {
    /// Fails if the values at `path`, or any within them, may be decimals in base64.
    fn check_unencoded(&self, path: &str, given: Given<'_>) -> Result<()> {
        if stated(given.stated, path).is_some() {
            return Ok(());
        }
        // Unquoted digits in CSV are valid base64 too, but a column of them is one of numbers.
        if !self.scalars.is_typed() {
            self.scalars.encoded.check(path)?;
        }
        self.elements.iter().try_for_each(|elements| elements.check_unencoded(path, given))?;
        (self.members.iter().flat_map(|it| &it.members))
            .try_for_each(|it| it.shape.check_unencoded(&names::path(path, &it.first_given), given))
    }

    /// Returns whether any scalar but null was seen, at any depth.
    fn has_value(&self) -> bool {
        self.scalars.has_value
            || self.elements.as_ref().is_some_and(|elements| elements.has_value())
            || self.members.as_ref().is_some_and(|members| members.has_value())
    }

    fn observe(&mut self, parser: &mut JsonParser<'_>, walk: &mut Walk) -> Result<(), RecordError> {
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

    /// Returns a type with only the nested fields that were seen but that `known` lacks.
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
            (None, None, _) => self.scalars.data_type(path, given.style)?,
            (None, Some(members), _) if is_nested(members.has_value()) => {
                DataType::Struct(members.fields(path, given)?.into())
            }
            // Values of several shapes are kept as their JSON text.
            _ if self.has_value() => DataType::Utf8,
            _ => DataType::Null,
        })
    }
}
