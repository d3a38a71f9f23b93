//! Resolves the named types of an Avro schema, and checks it against the limits.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::limits::{COLUMNS_MAX, NESTING_MAX, RECORD_BYTES_MAX, TOO_DEEP, TOO_MANY_COLUMNS};
use crate::names::quoted;
use crate::record::record_error::RecordError;

/// How a value is laid out.
pub(super) enum Shape {
    Null,
    Boolean,
    Int(Meaning),
    Long(Meaning),
    Float,
    Double,
    String,
    /// Bytes, with their length if that is fixed.
    Bytes(Option<usize>, Meaning),
    Enum(Vec<String>),
    Record(Vec<(String, Shape)>),
    /// This and a map have the memory that one of their elements takes in Arrow.
    Array(Box<Shape>, usize),
    Map(Box<Shape>, usize),
    /// Each member has the name of its type.
    Union(Vec<(String, Shape)>),
}

/// A logical type.
#[derive(Clone, Copy)]
pub(super) enum Meaning {
    Plain,
    Date,
    TimeOfDay { nanos_per_unit: i64 },
    Timestamp { nanos_per_unit: i64, is_local: bool },
    Decimal { scale: i16 },
}

/// Returns `schema` with a definition in place of each name, and with a name of its own for each
/// definition. `references` are the schemas that define the names which it lacks.
pub(super) fn inlined(schema: &Value, references: &[Value]) -> Result<Value, RecordError> {
    let mut resolver = Resolver::default();
    references.iter().chain([schema]).for_each(|it| resolver.collect(it, ""));
    resolver.inline(schema, "", 1)
}

#[derive(Default)]
struct Resolver<'a> {
    /// Each named type under its full name.
    named: HashMap<String, &'a Value>,
    /// The records that contain the type which is being resolved.
    within: Vec<String>,
    types: usize,
}

/// Returns the full name of a named type, which may take the `namespace` around it.
fn full_name(name: &str, definition: &Value, namespace: &str) -> String {
    match definition["namespace"].as_str().unwrap_or(namespace) {
        space if space.is_empty() || name.contains('.') => name.to_owned(),
        space => format!("{space}.{name}"),
    }
}

fn namespace_of(full_name: &str) -> &str {
    full_name.rsplit_once('.').map_or("", |(space, _)| space)
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl<'a> Resolver<'a> {
    fn collect(&mut self, schema: &'a Value, namespace: &str) {
        let name = schema["name"].as_str().map(|name| full_name(name, schema, namespace));
        let inner = items(schema).chain(items(&schema["fields"]).map(|field| &field["type"]));
        let inner =
            inner.chain(["items", "values", "type"].into_iter().filter_map(|it| schema.get(it)));
        inner.for_each(|it| self.collect(it, name.as_deref().map_or(namespace, namespace_of)));
        self.named.extend(name.map(|name| (name, schema)));
    }

    fn inline(
        &mut self,
        schema: &Value,
        namespace: &str,
        level: usize,
    ) -> Result<Value, RecordError> {
        // A column has a few types, since it may be a list of a union with null.
        self.types += 1;
        if self.types > 8 * COLUMNS_MAX {
            return Err(RecordError::new(format!("{TOO_MANY_COLUMNS}.")));
        }
        let mut own = match schema {
            Value::Array(members) if !members.iter().any(Value::is_array) => {
                return members.iter().map(|it| self.inline(it, namespace, level)).collect();
            }
            Value::String(name) => json!({"type": name}),
            Value::Object(_) if !schema["type"].is_string() => {
                return self.inline(&schema["type"], namespace, level);
            }
            Value::Object(_) => schema.clone(),
            _ => return Err(invalid()),
        };
        let kind = own["type"].as_str().unwrap_or_default().to_owned();
        if level > NESTING_MAX && matches!(&*kind, "record" | "array" | "map") {
            return Err(RecordError::new(TOO_DEEP));
        }
        match &*kind {
            "null" | "boolean" | "int" | "long" | "float" | "double" | "bytes" | "string" => {}
            "array" => own["items"] = self.inline(&schema["items"], namespace, level + 1)?,
            "map" => own["values"] = self.inline(&schema["values"], namespace, level + 1)?,
            "record" | "enum" | "fixed" => {
                let name =
                    full_name(schema["name"].as_str().ok_or_else(invalid)?, schema, namespace);
                own["name"] = format!("{name}_{}", self.types).into();
                if kind == "record" {
                    own["fields"] = self.inline_fields(schema, name, level)?;
                }
            }
            name => {
                let full = [full_name(name, &Value::Null, namespace), name.to_owned()];
                let found = full.iter().find_map(|full| Some((full, *self.named.get(full)?)));
                let undefined =
                    || RecordError::new(format!("the type {} is not defined.", quoted(name)));
                let (full, definition) = found.ok_or_else(undefined)?;
                let is_definition =
                    matches!(definition["type"].as_str(), Some("record" | "enum" | "fixed"));
                return if is_definition {
                    self.inline(definition, namespace_of(full), level)
                } else {
                    Err(undefined())
                };
            }
        }
        // Such a string is kept as it is written.
        if own["logicalType"] == "uuid" && kind == "string" {
            own = json!({"type": "string"});
        }
        Ok(if own.as_object().is_some_and(|it| it.len() == 1) { kind.into() } else { own })
    }

    fn inline_fields(
        &mut self,
        record: &Value,
        name: String,
        level: usize,
    ) -> Result<Value, RecordError> {
        if self.within.contains(&name) {
            return Err(RecordError::new(format!(
                "the record {} contains itself, and a table's types cannot. Have the producer send that \
                 part as a string.",
                quoted(&name)
            )));
        }
        self.within.push(name.clone());
        let mut fields = Vec::new();
        for field in items(&record["fields"]) {
            let own = field["name"].as_str().ok_or_else(invalid)?;
            let inner = self.inline(&field["type"], namespace_of(&name), level + 1);
            let mut field = field.clone();
            field["type"] = inner.map_err(|fault| fault.within(own))?;
            fields.push(field);
        }
        self.within.pop();
        Ok(fields.into())
    }
}

fn invalid() -> RecordError {
    RecordError::new("this is not a valid Avro schema.")
}

/// The name of an inlined schema's type.
pub(super) fn kind_of(schema: &Value) -> &str {
    schema.as_str().or(schema["type"].as_str()).unwrap_or_default()
}

/// Returns the name of a union's member, without its namespace and the number that [`inlined`] adds.
fn member_name(member: &Value) -> String {
    let named = member["name"].as_str().and_then(|it| it.rsplit('.').next()?.rsplit_once('_'));
    named.map_or(kind_of(member), |(name, _)| name).to_owned()
}

/// Returns the members of a union other than null.
pub(super) fn choices(members: &[(String, Shape)]) -> impl Iterator<Item = &(String, Shape)> {
    members.iter().filter(|(_, it)| !matches!(it, Shape::Null))
}

impl Shape {
    /// `schema` must be [inlined].
    pub(super) fn of(schema: &Value) -> Result<Self, RecordError> {
        let element = |schema| Self::of(schema).map(|it| (it.slot_bytes(), Box::new(it)));
        let meaning = Meaning::of(schema);
        Ok(match kind_of(schema) {
            "null" => Self::Null,
            "boolean" => Self::Boolean,
            "int" => Self::Int(meaning),
            "long" => Self::Long(meaning),
            "float" => Self::Float,
            "double" => Self::Double,
            "string" => Self::String,
            "bytes" => Self::Bytes(None, meaning),
            "fixed" => {
                let size = schema["size"].as_u64().filter(|it| *it <= RECORD_BYTES_MAX as u64);
                Self::Bytes(Some(size.ok_or_else(invalid)? as usize), meaning)
            }
            "enum" => Self::Enum(items(&schema["symbols"]).map(Value::to_string).collect()),
            "array" => element(&schema["items"]).map(|(bytes, it)| Self::Array(it, bytes))?,
            "map" => element(&schema["values"]).map(|(bytes, it)| Self::Map(it, bytes))?,
            "record" => {
                let field = |field: &Value| {
                    let name = field["name"].as_str().unwrap_or_default();
                    Ok((name.to_owned(), Self::of(&field["type"]).map_err(|it| it.within(name))?))
                };
                Self::Record(items(&schema["fields"]).map(field).collect::<Result<_, _>>()?)
            }
            _ => {
                let member = |member| Ok((member_name(member), Self::of(member)?));
                Self::Union(items(schema).map(member).collect::<Result<_, RecordError>>()?)
            }
        })
    }

    /// The memory that a value takes in Arrow, apart from its text and its elements.
    pub(super) fn slot_bytes(&self) -> usize {
        match self {
            Self::Record(fields) => 8 + fields.iter().map(|(_, it)| it.slot_bytes()).sum::<usize>(),
            Self::Union(members) => {
                members.iter().map(|(_, it)| it.slot_bytes()).sum::<usize>().max(8)
            }
            Self::Bytes(Some(size), _) => (*size).max(8),
            _ => 8,
        }
    }

    /// Whether a few bytes can stand for any number of values.
    pub(super) fn repeats(&self) -> bool {
        match self {
            Self::Record(parts) | Self::Union(parts) => parts.iter().any(|(_, it)| it.repeats()),
            other => matches!(other, Self::Array(..) | Self::Map(..)),
        }
    }
}

impl Meaning {
    fn of(schema: &Value) -> Self {
        let name = schema["logicalType"].as_str().unwrap_or_default();
        let timestamp = |nanos_per_unit| Self::Timestamp {
            nanos_per_unit,
            is_local: name.starts_with("local-"),
        };
        match name.trim_start_matches("local-") {
            "date" => Self::Date,
            "time-millis" => Self::TimeOfDay { nanos_per_unit: 1_000_000 },
            "time-micros" => Self::TimeOfDay { nanos_per_unit: 1000 },
            "timestamp-millis" => timestamp(1_000_000),
            "timestamp-micros" => timestamp(1000),
            "timestamp-nanos" => timestamp(1),
            "decimal" => {
                Self::Decimal { scale: schema["scale"].as_i64().unwrap_or(0).clamp(0, 1000) as i16 }
            }
            _ => Self::Plain,
        }
    }
}
