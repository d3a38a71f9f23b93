//! One Protobuf schema, whose messages are decoded by reflection and written as JSON.

use std::collections::HashMap;
use std::io::Write;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, SecondsFormat};
use prost_reflect::prost::Message;
use prost_reflect::prost::encoding::decode_varint;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, FileDescriptor, Kind, MapKey, MessageDescriptor,
    ReflectMessage, Value,
};
use protox::Compiler;
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::protobuf_imports::built_in;
use super::protobuf_wire;
use crate::limits::{COLUMNS_MAX, NESTING_MAX, TOO_DEEP, TOO_MANY_COLUMNS};
use crate::names::quoted;
use crate::record::json_text::{decimal_digits, write_float, write_string};
use crate::record::nested::map_of;
use crate::record::record_error::RecordError;

const MAIN_FILE: &str = "weir-main.proto";

pub(crate) struct Protobuf(FileDescriptor);

/// The schemas by the names under which they are imported.
struct Files(HashMap<String, String>);

impl FileResolver for Files {
    /// A registry has either a schema's text, or the descriptor that a serializer has sent it.
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let Some(text) = &self.0.get(name).cloned().or_else(|| built_in(name)) else {
            return GoogleFileResolver::new().open_file(name);
        };
        let descriptor = BASE64_STANDARD
            .decode(text)
            .ok()
            .and_then(|it| FileDescriptorProto::decode(&it[..]).ok());
        match descriptor {
            Some(it) => Ok(File::from_file_descriptor_proto(FileDescriptorProto {
                name: Some(name.to_owned()),
                ..it
            })),
            None => File::from_source(name, text),
        }
    }
}

/// The well-known types that are not stored as records.
enum WellKnown {
    Timestamp,
    Duration,
    /// A scalar that can be null.
    Wrapper(FieldDescriptor),
    /// `Struct`, `Value` and `ListValue`, which hold any JSON.
    Json,
    Empty,
    /// Confluent's decimal, of which each value has a scale of its own.
    Decimal,
}

impl WellKnown {
    fn of(message: &MessageDescriptor) -> Option<Self> {
        Some(match message.full_name().strip_prefix("google.protobuf.") {
            _ if message.fields().len() == 0 => Self::Empty,
            None if message.full_name() == "confluent.type.Decimal" => Self::Decimal,
            Some("Timestamp") => Self::Timestamp,
            Some("Duration") => Self::Duration,
            Some("Struct" | "Value" | "ListValue") => Self::Json,
            Some(name) if name.ends_with("Value") && message.fields().len() == 1 => {
                Self::Wrapper(message.get_field(1)?)
            }
            _ => return None,
        })
    }
}

impl Protobuf {
    pub(super) fn parse(text: &str, references: &[(String, String)]) -> Result<Self, RecordError> {
        let files = references.iter().cloned().chain([(MAIN_FILE.to_owned(), text.to_owned())]);
        let mut compiler = Compiler::with_file_resolver(Files(files.collect()));
        compiler
            .open_file(MAIN_FILE)
            .map_err(|it| RecordError::new(format!("it cannot be compiled ({it}).")))?;
        Ok(Self(
            compiler.descriptor_pool().get_file_by_name(MAIN_FILE).expect("it was just compiled"),
        ))
    }

    /// Takes the indices of a message's type off the start of `payload`, and returns that type.
    pub(crate) fn message_type(
        &self,
        payload: &mut &[u8],
    ) -> Result<MessageDescriptor, RecordError> {
        let mut index =
            || decode_varint(payload).ok().filter(|it| it % 2 == 0).map(|it| it as usize / 2);
        let mut find = || {
            let count = index()?;
            let mut message = self.0.messages().nth(if count == 0 { 0 } else { index()? })?;
            for _ in 1..count {
                let inner = message.child_messages().nth(index()?)?;
                message = inner;
            }
            Some(message)
        };
        find().ok_or_else(|| RecordError::new("it names no message type of its Protobuf schema."))
    }
}

/// Returns the columns of a type of message.
pub(crate) fn columns(message: &MessageDescriptor) -> Result<Fields, RecordError> {
    fields(message, &mut Vec::new(), &mut 0)
}

fn fields(
    message: &MessageDescriptor,
    within: &mut Vec<String>,
    count: &mut usize,
) -> Result<Fields, RecordError> {
    if within.iter().any(|name| name == message.full_name()) {
        return Err(RecordError::new(format!(
            "the message {} contains itself, and a table's types cannot. Have the producer send that part \
             as a string.",
            quoted(message.full_name())
        )));
    } else if within.len() >= NESTING_MAX {
        return Err(RecordError::new(TOO_DEEP));
    }
    within.push(message.full_name().to_owned());
    let mut columns = Vec::new();
    for field in message.fields() {
        *count += 1;
        if *count > COLUMNS_MAX {
            return Err(RecordError::new(format!("{TOO_MANY_COLUMNS}.")));
        }
        let element =
            data_type(&value_kind(&field), within, count).map_err(|it| it.within(field.name()))?;
        let data_type = if field.is_map() {
            map_of(element)
        } else if field.is_list() {
            DataType::new_list(element, true)
        } else {
            element
        };
        columns.push(Field::new(field.name(), data_type, true));
    }
    within.pop();
    Ok(columns.into())
}

/// The kind of a field, or of its values if it is a map.
fn value_kind(field: &FieldDescriptor) -> Kind {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => entry.map_entry_value_field().kind(),
        kind => kind,
    }
}

fn data_type(
    kind: &Kind,
    within: &mut Vec<String>,
    count: &mut usize,
) -> Result<DataType, RecordError> {
    Ok(match kind {
        Kind::Bool => DataType::Boolean,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => DataType::Int32,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => {
            DataType::Int64
        }
        Kind::Uint64 | Kind::Fixed64 => DataType::Decimal128(20, 0),
        Kind::Float => DataType::Float32,
        Kind::Double => DataType::Float64,
        Kind::String | Kind::Enum(_) => DataType::Utf8,
        Kind::Bytes => DataType::Binary,
        Kind::Message(message) => match WellKnown::of(message) {
            Some(WellKnown::Timestamp) => {
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
            }
            Some(WellKnown::Duration) => DataType::Decimal128(21, 9),
            Some(WellKnown::Wrapper(value)) => data_type(&value.kind(), within, count)?,
            Some(WellKnown::Json | WellKnown::Decimal) => DataType::Utf8,
            Some(WellKnown::Empty) => DataType::Boolean,
            None => DataType::Struct(fields(message, within, count)?),
        },
    })
}

/// Decodes a message into JSON that fits its [`columns`]. Its errors quote no value.
pub(crate) fn json(message: &MessageDescriptor, payload: &[u8]) -> Result<Vec<u8>, RecordError> {
    protobuf_wire::check(message, payload)?;
    let decoded = DynamicMessage::decode(message.clone(), payload).map_err(|it| {
        RecordError::new(format!("the message does not fit its Protobuf schema ({it})."))
    })?;
    let mut json = Vec::with_capacity(4 * payload.len());
    write_record(&mut json, &decoded);
    Ok(json)
}

fn write_each<T>(
    json: &mut Vec<u8>,
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    write: impl Fn(&mut Vec<u8>, T),
) {
    json.push(open);
    for (index, item) in items.enumerate() {
        json.extend((index > 0).then_some(b','));
        write(json, item);
    }
    json.push(close);
}

/// A field that cannot be absent has its default value when it is not sent.
fn write_record(json: &mut Vec<u8>, message: &DynamicMessage) {
    let descriptor = message.descriptor();
    let present = descriptor.fields().filter(|it| !it.supports_presence() || message.has_field(it));
    write_each(json, *b"{}", present, |json, field| {
        write_string(json, field.name());
        json.push(b':');
        write_value(json, &message.get_field(&field), &value_kind(&field), write_message);
    });
}

fn write_value(
    json: &mut Vec<u8>,
    value: &Value,
    kind: &Kind,
    message: fn(&mut Vec<u8>, &DynamicMessage),
) {
    let mut print =
        |value: &dyn std::fmt::Display| write!(json, "{value}").expect("a vector takes any text");
    match value {
        Value::Bool(it) => print(it),
        Value::I32(it) => print(it),
        Value::I64(it) => print(it),
        Value::U32(it) => print(it),
        Value::U64(it) => print(it),
        Value::F32(it) => write_float(json, *it),
        Value::F64(it) => write_float(json, *it),
        Value::String(it) => write_string(json, it),
        Value::Bytes(it) => write_string(json, &hex::encode(it)),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|it| it.get_value(*number)) {
            Some(symbol) if symbol.full_name() == "google.protobuf.NULL_VALUE" => print(&"null"),
            Some(symbol) => write_string(json, symbol.name()),
            None => write_string(json, &number.to_string()),
        },
        Value::Message(it) => message(json, it),
        Value::List(items) => {
            write_each(json, *b"[]", items.iter(), |json, it| write_value(json, it, kind, message))
        }
        Value::Map(entries) => {
            let mut entries = Vec::from_iter(entries);
            entries.sort_unstable_by_key(|(key, _)| *key);
            write_each(json, *b"{}", entries.into_iter(), |json, (key, value)| {
                write_string(json, &key_text(key));
                json.push(b':');
                write_value(json, value, kind, message);
            });
        }
    }
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(it) => it.to_string(),
        MapKey::I32(it) => it.to_string(),
        MapKey::I64(it) => it.to_string(),
        MapKey::U32(it) => it.to_string(),
        MapKey::U64(it) => it.to_string(),
        MapKey::String(it) => it.clone(),
    }
}

fn write_message(json: &mut Vec<u8>, message: &DynamicMessage) {
    let nanos = || {
        let seconds = message.get_field_by_number(1).and_then(|it| it.as_i64()).unwrap_or(0);
        let nanos = message.get_field_by_number(2).and_then(|it| it.as_i32()).unwrap_or(0);
        i128::from(seconds) * 1_000_000_000 + i128::from(nanos)
    };
    match WellKnown::of(&message.descriptor()) {
        None => write_record(json, message),
        Some(WellKnown::Empty) => json.extend(b"true"),
        Some(WellKnown::Wrapper(field)) => {
            write_value(json, &message.get_field(&field), &field.kind(), write_message)
        }
        Some(WellKnown::Duration) => write_string(json, &decimal_digits(&nanos().to_be_bytes(), 9)),
        Some(WellKnown::Decimal) => match decimal(message) {
            Some(digits) => write_string(json, &digits),
            // The parts are kept, since the digits would take long to work out.
            None => write_as_text(json, |inner| write_record(inner, message)),
        },
        Some(WellKnown::Timestamp) => {
            let (seconds, nanos) =
                (nanos().div_euclid(1_000_000_000), nanos().rem_euclid(1_000_000_000));
            let time =
                seconds.try_into().ok().and_then(|it| DateTime::from_timestamp(it, nanos as u32));
            // The parser refuses what is no time, unless the column is dropped.
            write_string(
                json,
                &time.map_or(format!("{seconds} s"), |it| {
                    it.to_rfc3339_opts(SecondsFormat::AutoSi, true)
                }),
            );
        }
        Some(WellKnown::Json) => write_as_text(json, |inner| write_any_json(inner, message)),
    }
}

fn write_as_text(json: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let mut inner = Vec::new();
    write(&mut inner);
    write_string(json, &String::from_utf8_lossy(&inner));
}

/// Returns the digits of Confluent's decimal, unless it has more than about 1,000.
fn decimal(message: &DynamicMessage) -> Option<String> {
    let (unscaled, scale) = (message.get_field_by_number(1)?, message.get_field_by_number(3)?);
    let scale = scale.as_i32().filter(|it| it.unsigned_abs() <= 1000)?;
    Some(decimal_digits(unscaled.as_bytes().filter(|it| it.len() <= 416)?, scale as i16))
}

/// Each of the three types has one field that is set, or none if it is empty.
fn write_any_json(json: &mut Vec<u8>, message: &DynamicMessage) {
    match (message.fields().next(), message.descriptor().name()) {
        (Some((field, value)), _) => write_value(json, value, &value_kind(&field), write_any_json),
        (None, "Struct") => json.extend(b"{}"),
        (None, "ListValue") => json.extend(b"[]"),
        (None, _) => json.extend(b"null"),
    }
}
