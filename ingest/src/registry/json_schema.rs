//! Finds the columns that a JSON Schema declares. What it leaves open is inferred from the values.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use serde_json::Value;

use crate::limits::{COLUMNS_MAX, NESTING_MAX};
use crate::record::nested::map_of;
use crate::record::record_error::RecordError;

pub(super) fn columns(text: &str, references: &[(String, String)]) -> Result<Fields, RecordError> {
    let parse = |text: &str| {
        serde_json::from_str(text).map_err(|it| RecordError::new(format!("it is not JSON ({it}).")))
    };
    let documents = references.iter().map(|(name, text)| Ok((name.as_str(), parse(text)?)));
    let (documents, main) = (documents.collect::<Result<_, RecordError>>()?, parse(text)?);
    let mut resolver = Resolver { documents: &documents, within: Vec::new(), types: 0 };
    Ok(match resolver.data_type(&main, &main, 1) {
        Some(DataType::Struct(fields)) => fields,
        _ => Fields::empty(),
    })
}

struct Resolver<'a> {
    documents: &'a HashMap<&'a str, Value>,
    /// The references that lead to the schema which is being resolved.
    within: Vec<&'a str>,
    types: usize,
}

impl<'a> Resolver<'a> {
    /// `schema` is a part of `document`.
    fn data_type(
        &mut self,
        schema: &'a Value,
        document: &'a Value,
        level: usize,
    ) -> Option<DataType> {
        self.types += 1;
        if level > NESTING_MAX || self.types > 4 * COLUMNS_MAX || self.within.len() > NESTING_MAX {
            return None;
        }
        if let Some(reference) = schema["$ref"].as_str() {
            let (name, pointer) = reference.split_once('#').unwrap_or((reference, ""));
            let document = if name.is_empty() { document } else { self.documents.get(name)? };
            let target = document.pointer(pointer).filter(|_| !self.within.contains(&reference))?;
            self.within.push(reference);
            let data_type = self.data_type(target, document, level);
            self.within.pop();
            return data_type;
        }
        if let Some(choices) = schema["oneOf"].as_array().or(schema["anyOf"].as_array()) {
            let choice = only(choices.iter().filter(|it| it["type"] != "null"))?;
            return self.data_type(choice, document, level);
        }
        let kind = match &schema["type"] {
            Value::Array(kinds) => only(kinds.iter().filter(|it| *it != "null"))?,
            kind => kind,
        };
        Some(match (kind.as_str()?, schema["format"].as_str()) {
            ("string", Some("date")) => DataType::Date32,
            ("string", Some("date-time")) => {
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
            }
            ("string", _) => DataType::Utf8,
            ("boolean", _) => DataType::Boolean,
            ("integer", _) => DataType::Int64,
            ("number", _) => DataType::Float64,
            ("array", _) => {
                DataType::new_list(self.data_type(&schema["items"], document, level + 1)?, true)
            }
            ("object", _) => match schema["properties"].as_object() {
                Some(properties) => {
                    let field = |(name, it): (&String, _)| {
                        Some(Field::new(name, self.data_type(it, document, level + 1)?, true))
                    };
                    let fields: Fields = properties.iter().filter_map(field).collect();
                    DataType::Struct(Some(fields).filter(|it| !it.is_empty())?)
                }
                None => {
                    let value =
                        self.data_type(&schema["additionalProperties"], document, level + 1)?;
                    map_of(value)
                }
            },
            _ => return None,
        })
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
