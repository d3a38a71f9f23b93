//! Converts an Avro schema to the Arrow types that weir uses. `arrow-avro`'s conversion would
//! accept types that Spark cannot store, and names the children of lists and maps differently.

use std::collections::HashMap;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, TimeUnit};
use serde_json::Value;
use weir_storage::{Error, Result, error, fail};

use super::{COLUMNS_MAX, NESTING_MAX, list_of, map_of, timestamp};

#[derive(Default)]
struct Parser<'a> {
    /// Named types by full name, each with the namespace that it was defined in.
    named: HashMap<String, (&'a Value, String)>,
    columns: usize,
    unwritable: Option<&'static str>,
}

/// Where in the schema a type stands.
#[derive(Clone, Copy)]
struct SchemaPosition<'a> {
    column: &'a str,
    namespace: &'a str,
    depth: usize,
}

impl SchemaPosition<'_> {
    fn refuse(self, what: impl std::fmt::Display) -> Error {
        error!(Unsupported, "field `{}` of the Avro schema {what}", self.column)
    }
}

/// The fields of a record schema, and a type among them that weir reads but does not write.
pub(super) fn record_fields(record: &Value) -> Result<(Fields, Option<&'static str>)> {
    let mut parser = Parser::default();
    match parser.bare(record, SchemaPosition { column: "", namespace: "", depth: 0 })? {
        DataType::Struct(fields) => Ok((fields, parser.unwritable)),
        _ => fail!(Unsupported, "the Avro schema must be of type `record`"),
    }
}

impl<'a> Parser<'a> {
    /// A type, and whether it is nullable.
    fn nullable(
        &mut self,
        schema: &'a Value,
        position: SchemaPosition<'_>,
    ) -> Result<(DataType, bool)> {
        let Some(branches) = schema.as_array() else {
            return Ok((self.bare(schema, position)?, false));
        };
        match branches.iter().filter(|branch| *branch != "null").collect::<Vec<_>>()[..] {
            [only] => Ok((self.bare(only, position)?, branches.len() > 1)),
            _ => Err(position.refuse(
                "is a union, and only a union of one type and null is supported. Give it one type",
            )),
        }
    }

    fn bare(&mut self, schema: &'a Value, position: SchemaPosition<'_>) -> Result<DataType> {
        if position.depth > NESTING_MAX {
            return Err(
                position.refuse(format_args!("nests deeper than {NESTING_MAX} levels. Flatten it"))
            );
        }
        let inner = SchemaPosition { depth: position.depth + 1, ..position };
        let base = schema.get("type").unwrap_or(schema);
        let Some(base) = base.as_str() else {
            return if base.is_object() && schema.get("type").is_some() {
                self.bare(base, position)
            } else {
                Err(position.refuse("has no valid `type`"))
            };
        };
        let namespace = self.define(schema, base, position);
        let (micros, millis) = (TimeUnit::Microsecond, TimeUnit::Millisecond);
        let leaf = match (base, schema["logicalType"].as_str()) {
            ("record", _) => {
                return self.record(schema, SchemaPosition { namespace: &namespace, ..inner });
            }
            ("array", _) => {
                return self.nullable(&schema["items"], inner).map(|(t, null)| list_of(t, null));
            }
            ("map", _) => {
                return self.nullable(&schema["values"], inner).map(|(t, null)| map_of(t, null));
            }
            ("int", Some("date")) => DataType::Date32,
            ("long", Some("timestamp-micros")) => timestamp(micros, true),
            ("long", Some("timestamp-millis")) => timestamp(millis, true),
            ("long", Some("local-timestamp-micros")) => timestamp(micros, false),
            (
                "long",
                Some(name @ ("timestamp-nanos" | "timestamp-seconds" | "local-timestamp-nanos")),
            ) => {
                self.unwritable = Some("a timestamp in nanoseconds or seconds");
                timestamp(micros, !name.starts_with("local"))
            }
            ("long", Some("local-timestamp-millis")) => timestamp(millis, false),
            ("bytes" | "fixed", Some("decimal")) => decimal(schema).ok_or_else(|| {
                position.refuse("needs a precision from 1 to 38, and a scale from 0 to that")
            })?,
            ("int" | "long", Some(logical)) => {
                return Err(position.refuse(format_args!(
                    "has the logical type {logical}, which Hudi on Spark cannot store. Use a plain \
                     number, a date or timestamp-micros"
                )));
            }
            ("boolean", _) => DataType::Boolean,
            ("int", _) => DataType::Int32,
            ("long", _) => DataType::Int64,
            ("float", _) => DataType::Float32,
            ("double", _) => DataType::Float64,
            ("string", _) => DataType::Utf8,
            ("bytes", _) => DataType::Binary,
            ("enum", _) => {
                self.unwritable = Some("an Avro enum");
                DataType::Utf8
            }
            ("fixed", _) => schema["size"]
                .as_u64()
                .and_then(|size| size.try_into().ok())
                .map(DataType::FixedSizeBinary)
                .ok_or_else(|| position.refuse("needs a `size`"))?,
            (name, _) => {
                let known =
                    self.named.get(&full_name(name, position.namespace)).or(self.named.get(name));
                let (config, namespace) = known.cloned().ok_or_else(|| {
                    position.refuse(format_args!(
                        "has the type `{name}`, which is not an Avro type that a table can store"
                    ))
                })?;
                return self.bare(config, SchemaPosition { namespace: &namespace, ..position });
            }
        };
        self.columns += 1;
        if self.columns > COLUMNS_MAX {
            fail!(
                Unsupported,
                "the Avro schema has more than {COLUMNS_MAX} columns. Split the table"
            );
        }
        Ok(leaf)
    }

    /// Registers a named type, and returns the namespace for the types inside it.
    fn define(&mut self, schema: &'a Value, base: &str, position: SchemaPosition<'_>) -> String {
        let Some(name) =
            schema["name"].as_str().filter(|_| matches!(base, "record" | "enum" | "fixed"))
        else {
            return position.namespace.to_owned();
        };
        let name = full_name(name, schema["namespace"].as_str().unwrap_or(position.namespace));
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace).to_owned();
        self.named.insert(name, (schema, position.namespace.to_owned()));
        namespace
    }

    fn record(&mut self, schema: &'a Value, position: SchemaPosition<'_>) -> Result<DataType> {
        let mut fields = Vec::new();
        for field in schema["fields"].as_array().into_iter().flatten() {
            let name = field["name"]
                .as_str()
                .ok_or_else(|| position.refuse("holds a field with no `name`"))?;
            let (data_type, is_nullable) =
                self.nullable(&field["type"], SchemaPosition { column: name, ..position })?;
            fields.push(Field::new(name, data_type, is_nullable));
        }
        if fields.is_empty() {
            return Err(position.refuse("is a record with no `fields`"));
        }
        Ok(DataType::Struct(fields.into()))
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}

fn decimal(schema: &Value) -> Option<DataType> {
    let precision = schema["precision"].as_u64()?;
    let scale = schema.get("scale").map_or(Some(0), Value::as_u64)?;
    ((1..=u64::from(DECIMAL128_MAX_PRECISION)).contains(&precision) && scale <= precision)
        .then_some(DataType::Decimal128(precision as u8, scale as i8))
}
