//! How Debezium encodes values in JSON.

use arrow::datatypes::{DataType, Field, TimeUnit, i256};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use weir_storage::message;
use weir_writer::is_same_column;

use crate::cdc::change_event::{Decimal, Members, Value};
use crate::cdc::mirror::Unit;
use crate::cdc::mirror::Units;
use crate::config::debezium::DecimalMode;
use crate::names::quoted;
use crate::record::json_text::decimal_digits;
use crate::record::record_error::RecordError;
use crate::setting;
use crate::syntax::json_parser::{JsonParser, Next};
use crate::syntax::stand_ins::scaled_decimal;
use crate::syntax::times::{self, TimestampColumn, TimestampEncoding};

/// PostgreSQL's longest number has about 147,000 digits, which take fewer bytes than this.
const DECIMAL_BYTES_MAX: usize = 64 << 10;

#[derive(Clone, Default)]
pub(crate) enum Encoding {
    #[default]
    Plain,
    /// A float in its shortest digits.
    Float,
    /// A float from before its column became a double, which the source has widened exactly.
    WidenedFloat,
    /// The unscaled integer in base64, at this scale, or an object that carries its own scale.
    Decimal(i16),
    /// A decimal in base64 or in digits, because the connector's mode is not known.
    UnknownDecimal(i16),
    Date,
    /// A time of day, which has this unit if it is a count.
    Time(Unit),
    Timestamp(TimestampEncoding),
    Bytes,
    /// Bytes in an event without a schema, which cannot say that the connector sends hex.
    UntypedBytes,
    /// A value that is kept as it is, unless it is a decimal object with its own scale.
    Text,
    /// An array or a map whose elements or values have this encoding.
    Each(Box<Encoding>),
    Members(Vec<(String, Encoding)>),
}

impl Encoding {
    /// Derives the encoding from the type that the table has at `path`, for events without a schema.
    pub(crate) fn of_column(
        data_type: &DataType,
        path: &str,
        units: &Units,
        decimals: Option<DecimalMode>,
    ) -> Self {
        let unit = units.get(path).copied();
        let at = |field: &Field, path: &str| match field.data_type() {
            // A nested timestamp counts microseconds unless the table was told otherwise.
            time @ DataType::Timestamp(..) if !units.contains_key(path) => {
                Self::timestamp(Some(Unit::TimestampMicros), false).into_column(time, false)
            }
            other => Self::of_column(other, path, units, decimals),
        };
        match data_type {
            DataType::Decimal128(_, scale) => match decimals {
                Some(DecimalMode::Precise) => Self::Decimal((*scale).into()),
                Some(DecimalMode::String) => Self::Text,
                None => Self::UnknownDecimal((*scale).into()),
            },
            DataType::Date32 => Self::Date,
            DataType::Binary | DataType::FixedSizeBinary(_) => Self::UntypedBytes,
            DataType::Timestamp(..) => Self::timestamp(unit, false).into_column(data_type, false),
            DataType::Utf8 | DataType::Float64 => match unit {
                Some(unit) if !unit.is_timestamp() => Self::Time(unit),
                Some(_) => Self::timestamp(unit, false).into_column(data_type, false),
                None => Self::Text,
            },
            DataType::List(element) => Self::Each(at(element, path).into()),
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(pair) => Self::Each(at(&pair[1], path).into()),
                _ => Self::Plain,
            },
            DataType::Struct(fields) => Self::Members(
                fields
                    .iter()
                    .map(|it| (it.name().clone(), at(it, &format!("{path}.{}", it.name()))))
                    .collect(),
            ),
            _ => Self::Plain,
        }
    }

    pub(crate) fn timestamp(unit: Option<Unit>, is_wall_clock: bool) -> Self {
        Self::Timestamp(TimestampEncoding { unit, is_wall_clock, column: TimestampColumn::Micros })
    }

    /// Adapts this encoding, and those within it, to a column of the `stored` type. `is_retyped`
    /// means that the source has changed the column's type since.
    pub(crate) fn into_column(self, stored: &DataType, is_retyped: bool) -> Self {
        let inner = |inner: Self, field: &Field| inner.into_column(field.data_type(), is_retyped);
        match (self, stored) {
            (Self::Float, DataType::Float64) if is_retyped => Self::WidenedFloat,
            (Self::Timestamp(timestamp), _) => {
                let column = match stored {
                    DataType::Timestamp(TimeUnit::Millisecond, _) => TimestampColumn::Millis,
                    DataType::Utf8 => TimestampColumn::Text,
                    _ => TimestampColumn::Micros,
                };
                Self::Timestamp(TimestampEncoding { column, ..timestamp })
            }
            (Self::Each(each), DataType::List(element)) => Self::Each(inner(*each, element).into()),
            (Self::Each(each), DataType::Map(entries, _)) => match entries.data_type() {
                DataType::Struct(pair) => Self::Each(inner(*each, &pair[1]).into()),
                _ => Self::Each(each),
            },
            (Self::Members(members), DataType::Struct(fields)) => {
                let adapt = |(name, member): (String, Self)| match fields.find(&name) {
                    Some((_, field)) => (name, inner(member, field)),
                    None => (name, member),
                };
                Self::Members(members.into_iter().map(adapt).collect())
            }
            (other, _) => other,
        }
    }

    /// Decodes the JSON text `raw`.
    pub(crate) fn decode<'a>(&self, raw: &'a str) -> Result<Value<'a>, RecordError> {
        Ok(match (self, raw.as_bytes()[0]) {
            (Self::Decimal(scale), b'"') if !raw.contains('.') => decode_decimal(raw, *scale)?,
            (Self::UnknownDecimal(scale), b'"') => decode_unknown_decimal(raw, *scale)?,
            (Self::WidenedFloat, _) => match raw.parse::<f32>() {
                Ok(float) => Value::Text(f64::from(float).to_string().into()),
                Err(_) => Value::Json(raw),
            },
            (Self::Date, _) => times::decode_date(raw)?,
            (Self::Time(unit), _) => times::decode_time(raw, *unit)?,
            (Self::Timestamp(timestamp), _) => timestamp.decode(raw)?,
            (Self::Decimal(_) | Self::UnknownDecimal(_) | Self::Text, b'{') => {
                match scaled_decimal(raw) {
                    Some((scale, value)) => decode_decimal(value, scale)?,
                    None => Value::Json(raw),
                }
            }
            (Self::Bytes, b'"') => Value::Bytes(unbase64(raw)?),
            (Self::UntypedBytes, b'"') => Value::Bytes(decode_untyped_bytes(raw)?),
            (Self::Each(encoding), b'[') => {
                let (mut parser, mut values) = (JsonParser::new(raw), Vec::new());
                parser.enter()?;
                while parser.has_element()? {
                    values.push(encoding.decode(parser.raw()?)?);
                }
                Value::List(values)
            }
            (Self::Each(encoding), b'{') => decode_object(raw, |_| Some(encoding))?,
            (Self::Members(encodings), b'{') => decode_object(raw, |key| {
                let is_it = |name: &str| is_same_column(name, key);
                encodings.iter().find(|(name, _)| is_it(name)).map(|(_, encoding)| encoding)
            })?,
            _ => Value::Json(raw),
        })
    }
}

fn decode_object<'a, 'e>(
    raw: &'a str,
    encoding_of: impl Fn(&str) -> Option<&'e Encoding>,
) -> Result<Value<'a>, RecordError> {
    let mut members = Members::new();
    for (key, raw) in JsonParser::new(raw).members()? {
        let value = encoding_of(&key)
            .unwrap_or(&Encoding::Plain)
            .decode(raw)
            .map_err(|it| it.within(&key))?;
        members.push((key, value));
    }
    Ok(Value::Object(members))
}

fn unbase64(raw: &str) -> Result<Vec<u8>, RecordError> {
    let mut parser = JsonParser::new(raw);
    let text = parser.scalar()?.map_or("", |value| value.text);
    BASE64_STANDARD.decode(text).map_err(|_| {
        RecordError::new(message!(
            format!("{} is not base64. If it is a decimal in digits, pass ", quoted(text)),
            setting::DECIMAL_HANDLING,
            " string. Otherwise leave the connector's binary.handling.mode at its \
                 default, or give the column another type with ",
            setting::SCHEMA,
            "."
        ))
    })
}

/// Decodes either alphabet of base64. Hex is often valid base64 too, and would be misread.
fn decode_untyped_bytes(raw: &str) -> Result<Vec<u8>, RecordError> {
    let text = &raw[1..raw.len() - 1];
    // The odds that this much base64 has only such characters are 1 in 2^48.
    if text.len() >= 24 && text.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f')) {
        return Err(RecordError::new(message!(
            format!("{} is hex, but bytes are read as base64. ", quoted(text)),
            "Leave the connector's binary.handling.mode at its default, or make the column a \
             string with ",
            setting::SCHEMA,
            "."
        ))
        .fatal());
    }
    unbase64(raw).or_else(|fault| BASE64_URL_SAFE.decode(text).map_err(|_| fault))
}

fn decode_decimal(raw: &str, scale: i16) -> Result<Value<'static>, RecordError> {
    let bytes = unbase64(raw)?;
    if !(1..=DECIMAL_BYTES_MAX).contains(&bytes.len()) {
        return Err(RecordError::new(
            "the decimal is empty, or longer than any database's. Correct the event.",
        ));
    }
    let mut wide = [if bytes[0] >= 0x80 { 0xFF } else { 0 }; 32];
    let Some(start) = wide.len().checked_sub(bytes.len()) else {
        return Ok(Value::Text(decimal_digits(&bytes, scale).into()));
    };
    wide[start..].copy_from_slice(&bytes);
    let unscaled = i256::from_be_bytes(wide);
    // A negative scale stands for zeros after the digits, and zero takes none.
    let scale = if unscaled == i256::ZERO { scale.max(0) } else { scale };
    Ok(Value::Decimal(Decimal { unscaled, scale }))
}

/// Decodes a string as digits or as base64, whichever it is valid as. Fails if it is valid as both.
fn decode_unknown_decimal(raw: &str, scale: i16) -> Result<Value<'_>, RecordError> {
    let text = &raw[1..raw.len() - 1];
    let is_number =
        text.ends_with(|last: char| last.is_ascii_digit()) && text.parse::<f64>().is_ok();
    if !is_number {
        return decode_decimal(raw, scale);
    }
    if unbase64(raw).is_ok() {
        return Err(RecordError::new(message!(
            format!(
                "{} can be a decimal in digits or in base64, and the event has no schema to \
                 tell which. State the connector's decimal.handling.mode once: ",
                quoted(text)
            ),
            setting::DECIMAL_HANDLING,
            " precise, which is its default, or ",
            setting::DECIMAL_HANDLING,
            " string."
        ))
        .fatal());
    }
    Ok(Value::Json(raw))
}

/// Returns whether a value may be an encoded decimal, bytes, date or time, which would be misread
/// without its type.
pub(crate) fn may_hide_type(raw: &str) -> bool {
    let mut parser = JsonParser::new(raw);
    match parser.peek() {
        Next::Object => scaled_decimal(raw).is_some(),
        // A hashed value is valid base64 too.
        Next::Scalar
            if raw.len() == 66 && raw.bytes().all(|it| b"\"0123456789abcdef".contains(&it)) =>
        {
            false
        }
        Next::Scalar if raw.parse::<i64>().is_ok() => true,
        Next::Scalar => raw.starts_with('"') && unbase64(raw).is_ok_and(|bytes| !bytes.is_empty()),
        Next::Array => {
            let has_first = parser.enter().and_then(|()| parser.has_element()).unwrap_or(false);
            has_first && parser.raw().is_ok_and(may_hide_type)
        }
    }
}
