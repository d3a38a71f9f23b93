//! Walks through one Avro record. Its errors quote no value, since that may be one to hide.

use std::fmt::{Debug, Display};
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, SecondsFormat};
use serde_json::Value;

use super::shape::{Meaning, Shape, choices};
use crate::limits::DECODED_BYTES_MAX;
use crate::record::json_text::{decimal_digits, write_float, write_string};
use crate::record::record_error::RecordError;

/// How logical types and bytes are written in JSON.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JsonStyle {
    /// As weir reads them in JSON Lines.
    Plain,
    /// As Kafka Connect writes them: times are counts, and bytes and decimals are in base64.
    Connect,
}

pub(super) struct Walk<'a> {
    /// The bytes that are left.
    pub(super) rest: &'a [u8],
    /// The memory that the elements of its arrays and maps take in Arrow.
    pub(super) element_bytes: usize,
    /// The record so far, if it is wanted as JSON.
    pub(super) json: Option<(Vec<u8>, JsonStyle)>,
}

#[cold]
pub(super) fn malformed(problem: &str) -> RecordError {
    RecordError::new(format!("{problem}, so the record does not fit its Avro schema."))
}

impl<'a> Walk<'a> {
    pub(super) fn new(bytes: &'a [u8], style: Option<JsonStyle>) -> Self {
        Self { rest: bytes, element_bytes: 0, json: style.map(|style| (Vec::new(), style)) }
    }

    pub(super) fn long(&mut self) -> Result<i64, RecordError> {
        let mut zigzag = 0_u64;
        for shift in (0..64).step_by(7) {
            let byte = self.take(1)?[0];
            zigzag |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(malformed("a number is too long"))
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8], RecordError> {
        self.rest.split_off(..count).ok_or_else(|| malformed("the bytes end early"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], RecordError> {
        Ok(self.take(N)?.try_into().expect("that many bytes were taken"))
    }

    fn bytes(&mut self) -> Result<&'a [u8], RecordError> {
        let length = self.long()?;
        self.take(usize::try_from(length).map_err(|_| malformed("a length is negative"))?)
    }

    fn choose<'s, T>(&mut self, choices: &'s [T]) -> Result<&'s T, RecordError> {
        let chosen = usize::try_from(self.long()?).ok().and_then(|index| choices.get(index));
        chosen.ok_or_else(|| malformed("an enum or a union has no such member"))
    }

    fn emit(&mut self, text: impl Display) {
        if let Some((json, _)) = &mut self.json {
            // Writing to a vector cannot fail.
            let _ = write!(json, "{text}");
        }
    }

    fn emit_float(&mut self, value: impl Debug + Into<f64> + Copy) {
        self.json.iter_mut().for_each(|(json, _)| write_float(json, value));
    }

    fn style(&self) -> Option<JsonStyle> {
        self.json.as_ref().map(|(_, style)| *style)
    }

    fn string(&mut self) -> Result<(), RecordError> {
        let text = str::from_utf8(self.bytes()?).map_err(|_| malformed("a string is not UTF-8"))?;
        self.json.iter_mut().for_each(|(json, _)| write_string(json, text));
        Ok(())
    }

    pub(super) fn value(&mut self, shape: &Shape) -> Result<(), RecordError> {
        match shape {
            Shape::Null => self.emit("null"),
            Shape::Boolean => match self.array()? {
                [flag @ (0 | 1)] => self.emit(flag == 1),
                _ => return Err(malformed("a Boolean is neither true nor false")),
            },
            Shape::Int(meaning) | Shape::Long(meaning) => {
                let number = self.long()?;
                if matches!(shape, Shape::Int(_)) && i32::try_from(number).is_err() {
                    return Err(malformed("an int is too large"));
                }
                match (self.style() == Some(JsonStyle::Plain))
                    .then(|| time(number, *meaning))
                    .flatten()
                {
                    Some(time) => self.emit(format_args!("\"{time}\"")),
                    None => self.emit(number),
                }
            }
            Shape::Float => self.array().map(|it| self.emit_float(f32::from_le_bytes(it)))?,
            Shape::Double => self.array().map(|it| self.emit_float(f64::from_le_bytes(it)))?,
            Shape::String => self.string()?,
            Shape::Bytes(size, meaning) => {
                let bytes = if let Some(size) = size { self.take(*size) } else { self.bytes() }?;
                let text = match (self.style(), meaning) {
                    (None, _) => return Ok(()),
                    (Some(JsonStyle::Connect), _) => BASE64_STANDARD.encode(bytes),
                    (_, Meaning::Decimal { scale }) if bytes.len() <= 32 => {
                        decimal_digits(bytes, *scale)
                    }
                    _ => hex::encode(bytes),
                };
                self.emit(format_args!("\"{text}\""));
            }
            Shape::Enum(symbols) => self.choose(symbols).map(|symbol| self.emit(symbol))?,
            Shape::Union(members) => match self.choose(members)? {
                (_, Shape::Null) => self.emit("null"),
                (name, member) if self.json.is_some() && choices(members).count() > 1 => {
                    self.emit(format_args!("{{{}:", Value::from(&**name)));
                    self.value(member).map(|()| self.emit('}'))?;
                }
                (_, member) => self.value(member)?,
            },
            Shape::Record(fields) => {
                self.emit('{');
                for (index, (name, field)) in fields.iter().enumerate() {
                    if let Some((json, _)) = &mut self.json {
                        json.extend((index > 0).then_some(b','));
                        write_string(json, name);
                        json.push(b':');
                    }
                    self.value(field).map_err(|fault| fault.within(name))?;
                }
                self.emit('}');
            }
            Shape::Array(element, bytes) => {
                self.blocks(['[', ']'], *bytes, |it| it.value(element))?
            }
            Shape::Map(value, bytes) => self.blocks(['{', '}'], *bytes, |it| {
                it.string().map(|()| it.emit(':')).and_then(|()| it.value(value))
            })?,
        }
        Ok(())
    }

    /// Calls `element` for each element of an array or a map, which takes `slot_bytes` in Arrow.
    fn blocks(
        &mut self,
        [open, close]: [char; 2],
        slot_bytes: usize,
        element: impl Fn(&mut Self) -> Result<(), RecordError>,
    ) -> Result<(), RecordError> {
        let mut separator = "";
        self.emit(open);
        loop {
            let count = self.long()?;
            match count {
                0 => break,
                // The block's size in bytes follows.
                ..0 => drop(self.long()?),
                _ => {}
            }
            let count = count.unsigned_abs() as usize;
            self.element_bytes =
                self.element_bytes.saturating_add(count.saturating_mul(slot_bytes));
            if self.element_bytes > DECODED_BYTES_MAX {
                return Err(RecordError::new(
                    "the record's lists would take more memory than the limit of 256 MiB.",
                ));
            }
            for _ in 0..count {
                self.emit(std::mem::replace(&mut separator, ","));
                element(self)?;
            }
        }
        self.emit(close);
        Ok(())
    }
}

fn time(count: i64, meaning: Meaning) -> Option<String> {
    match meaning {
        Meaning::Date => {
            Some(DateTime::from_timestamp(count.checked_mul(86_400)?, 0)?.date_naive().to_string())
        }
        Meaning::TimeOfDay { nanos_per_unit } => Some(
            DateTime::from_timestamp_nanos(count.checked_mul(nanos_per_unit)?).time().to_string(),
        ),
        Meaning::Timestamp { nanos_per_unit, is_local } => {
            let per_second = 1_000_000_000 / nanos_per_unit;
            let nanos = count.rem_euclid(per_second) * nanos_per_unit;
            let time = DateTime::from_timestamp(count.div_euclid(per_second), nanos as u32)?;
            let text = time.to_rfc3339_opts(SecondsFormat::AutoSi, true);
            Some(if is_local { text.trim_end_matches('Z').to_owned() } else { text })
        }
        _ => None,
    }
}
