//! How Debezium encodes values in JSON.

use arrow::datatypes::{DataType, i256};
use base64::prelude::{BASE64_STANDARD, Engine};
use weir_storage::message;
use weir_writer::column_name;

use crate::cdc::change_event::{Decimal, Members, Value};
use crate::cdc::mirror::Unit;
use crate::config::debezium::DecimalMode;
use crate::format::value::json_parser::{JsonParser, Next};
use crate::names::quoted;
use crate::record::record_error::RecordError;
use crate::setting;

/// What PostgreSQL's infinite timestamps become: the ends of the years 1 to 9999, in microseconds.
const TIMESTAMP_MIN: i64 = -62_135_596_800_000_000;
const TIMESTAMP_MAX: i64 = 253_402_300_799_999_999;

/// Debezium encodes infinity as a count near the limit of a long, whatever the unit.
const INFINITE: u64 = 9_223_372_036_000_000_000;

#[derive(Clone, Default)]
pub(crate) enum Encoding {
    #[default]
    Plain,
    /// The unscaled integer in base64, at this scale, or an object that carries its own scale.
    Decimal(i16),
    /// A decimal in base64 or in digits, because the connector's mode is not known.
    UnknownDecimal(i16),
    /// Days since 1970, or an ISO date that may end in `Z`.
    Date,
    Bytes,
    Count(Unit),
    /// A timestamp whose unit is not known.
    UnknownCount,
    /// A value that is kept as it is, unless it is a decimal object with its own scale.
    Text,
    /// An array or a map whose elements or values have this encoding.
    Each(Box<Encoding>),
    Members(Vec<(String, Encoding)>),
}

impl Encoding {
    /// Derives the encoding from the column's type in the table, for events without a schema.
    pub(crate) fn of_column(
        data_type: &DataType,
        unit: Option<Unit>,
        decimals: Option<DecimalMode>,
    ) -> Self {
        let of = |field: &arrow::datatypes::FieldRef| {
            let is_timestamp = matches!(field.data_type(), DataType::Timestamp(..));
            Self::of_column(
                field.data_type(),
                is_timestamp.then_some(Unit::TimestampMicros),
                decimals,
            )
        };
        match data_type {
            DataType::Decimal128(_, scale) => match decimals {
                Some(DecimalMode::Precise) => Self::Decimal((*scale).into()),
                Some(DecimalMode::String) => Self::Text,
                None => Self::UnknownDecimal((*scale).into()),
            },
            DataType::Date32 => Self::Date,
            DataType::Binary | DataType::FixedSizeBinary(_) => Self::Bytes,
            DataType::Timestamp(..) => unit.map_or(Self::UnknownCount, Self::Count),
            DataType::Utf8 | DataType::Float64 => unit.map_or(Self::Text, Self::Count),
            DataType::List(element) => Self::Each(of(element).into()),
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(pair) => Self::Each(of(&pair[1]).into()),
                _ => Self::Plain,
            },
            DataType::Struct(fields) => {
                Self::Members(fields.iter().map(|it| (it.name().clone(), of(it))).collect())
            }
            _ => Self::Plain,
        }
    }

    /// Decodes the JSON text `raw`.
    pub(crate) fn decode<'a>(&self, raw: &'a str) -> Result<Value<'a>, RecordError> {
        Ok(match (self, raw.as_bytes()[0]) {
            (Self::Decimal(scale), b'"') if !raw.contains('.') => decode_decimal(raw, *scale)?,
            (Self::UnknownDecimal(scale), b'"') => decode_unknown_decimal(raw, *scale)?,
            (Self::Date, _) => decode_date(raw),
            (Self::Decimal(_) | Self::UnknownDecimal(_) | Self::Text, b'{') => {
                match scaled_decimal(raw) {
                    Some((scale, value)) => decode_decimal(value, scale)?,
                    None => Value::Json(raw),
                }
            }
            (Self::Bytes, b'"') => Value::Bytes(unbase64(raw)?),
            (Self::Count(unit), _) => decode_count(raw, *unit)?,
            (Self::UnknownCount, b'-' | b'0'..=b'9') => {
                return Err(RecordError::new(message!(
                    "the event has no schema to tell this timestamp's unit. Give the source's \
                 types once with ",
                    setting::SCHEMA,
                    "."
                ))
                .fatal());
            }
            (Self::UnknownCount, _) => decode_count(raw, Unit::TimestampMicros)?,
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
                let is_it = |name: &str| column_name(name).eq_ignore_ascii_case(&column_name(key));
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

fn scaled_decimal(raw: &str) -> Option<(i16, &str)> {
    match &JsonParser::new(raw).members().ok()?[..] {
        [(first, scale), (second, value)] if first == "scale" && second == "value" => {
            Some((scale.parse().ok()?, *value)).filter(|_| value.starts_with('"'))
        }
        _ => None,
    }
}

fn decode_decimal(raw: &str, scale: i16) -> Result<Value<'static>, RecordError> {
    let bytes = unbase64(raw)?;
    let mut wide = [if bytes.first().is_some_and(|it| *it >= 0x80) { 0xFF } else { 0 }; 32];
    let Some(start) = wide.len().checked_sub(bytes.len()).filter(|_| !bytes.is_empty()) else {
        return Err(RecordError::new(
            "the decimal is empty, or has over 76 digits. Set decimal.handling.mode=string, and \
             make the column a string.",
        ));
    };
    wide[start..].copy_from_slice(&bytes);
    Ok(Value::Decimal(Decimal { unscaled: i256::from_be_bytes(wide), scale }))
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

fn decode_date(raw: &str) -> Value<'_> {
    // PostgreSQL's infinity and -infinity become the ends of the years 1 to 9999, as timestamps do.
    match (raw, raw.strip_prefix('"').and_then(|text| text.strip_suffix("Z\""))) {
        ("2146033979", _) => Value::Text("9999-12-31".into()),
        ("-2147472691", _) => Value::Text("0001-01-01".into()),
        (_, Some(day)) if !day.contains('T') => Value::Text(day.into()),
        _ => raw.parse().map_or(Value::Json(raw), Value::Date),
    }
}

fn decode_count(raw: &str, unit: Unit) -> Result<Value<'_>, RecordError> {
    let count = match (raw, raw.parse::<i64>()) {
        ("\"infinity\"", _) => i64::MAX,
        ("\"-infinity\"", _) => i64::MIN,
        (_, Ok(count)) => count,
        _ if raw == "null" || raw.starts_with('"') => return Ok(Value::Json(raw)),
        _ => return Err(RecordError::new(format!("{} is no whole count of time.", quoted(raw)))),
    };
    let nanos = i128::from(count) * unit.nanos();
    if !unit.is_timestamp() {
        let (sign, seconds) = (if nanos < 0 { "-" } else { "" }, nanos.abs() / 1_000_000_000);
        let (places, step) = if unit == Unit::TimeNanos { (9, 1) } else { (6, 1000) };
        let (hours, minutes, fraction) =
            (seconds / 3600, seconds / 60 % 60, nanos.abs() % 1_000_000_000 / step);
        let time = format!("{sign}{hours:02}:{minutes:02}:{:02}.{fraction:0places$}", seconds % 60);
        return Ok(Value::Text(time.into()));
    }
    if count.unsigned_abs() >= INFINITE {
        return Ok(Value::Instant(if count < 0 { TIMESTAMP_MIN } else { TIMESTAMP_MAX }));
    }
    // Debezium sends only timestamps without a zone as counts. The ends of the range mean infinity.
    match i64::try_from(nanos / 1000) {
        _ if nanos % 1000 != 0 => Err(RecordError::new(message!(
            "{raw} is finer than a microsecond. Give a new table a long for it with ",
            setting::SCHEMA,
            "."
        ))),
        Ok(micros @ (TIMESTAMP_MIN | TIMESTAMP_MAX)) => Ok(Value::Instant(micros)),
        Ok(micros) => Ok(Value::LocalTimestamp(micros)),
        Err(_) => Err(RecordError::new(message!(
            "{raw} is out of range for a timestamp. Correct the value, or give a new table a \
             long for it with ",
            setting::SCHEMA,
            "."
        ))),
    }
}

/// Returns whether `raw` is Debezium's placeholder for an unchanged large value, in any column
/// type.
pub(crate) fn is_placeholder(raw: &str) -> bool {
    const TEXT: &str = "__debezium_unavailable_value";
    const SPELLINGS: [&str; 5] = [
        TEXT,
        "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
        "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
        // These are the placeholders for an array of UUIDs, and for hstore as JSON.
        "b68a35a7-17ad-35b3-af2a-ae46edb4545a",
        r#"{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}"#,
    ];
    if !(TEXT.len()..400).contains(&raw.len()) {
        return false;
    }
    let inner = raw[1..raw.len() - 1].trim();
    match raw.as_bytes()[0] {
        b'"' => SPELLINGS.contains(&&raw[1..raw.len() - 1]),
        b'[' if inner.starts_with('"') => inner.ends_with('"') && is_placeholder(inner),
        b'[' => inner.split(',').map(|byte| byte.trim().parse().ok()).eq(TEXT.bytes().map(Some)),
        b'{' => inner.split(':').map(|part| part.trim().trim_matches('"')).eq([TEXT; 2]),
        _ => false,
    }
}

/// Returns whether a value is null, or what Debezium sends for a required column whose value it
/// lacks.
pub(crate) fn is_zero(raw: &str) -> bool {
    matches!(raw, "null" | "0" | "0.0" | "false" | "[]" | "{}" | "\"\"" | "\"{}\"" | "\"AA==\"")
        || raw.starts_with("\"1970-01-01T00:00:00")
        || raw == "\"00000000-0000-0000-0000-000000000000\""
        || raw.starts_with('{') && scaled_decimal(raw).is_some_and(|(_, value)| is_zero(value))
}

/// Returns whether a value may be an encoded decimal or bytes, which would be misread without its
/// type.
pub(crate) fn may_hide_type(raw: &str) -> bool {
    let mut parser = JsonParser::new(raw);
    match parser.peek() {
        Next::Object => scaled_decimal(raw).is_some(),
        Next::Scalar => raw.starts_with('"') && unbase64(raw).is_ok_and(|bytes| !bytes.is_empty()),
        Next::Array => {
            let has_first = parser.enter().and_then(|()| parser.has_element()).unwrap_or(false);
            has_first && parser.raw().is_ok_and(may_hide_type)
        }
    }
}

/// Returns whether `raw` is a decimal object with its own scale, and so is not a struct.
pub(crate) fn is_scaled_decimal(raw: &str) -> bool {
    scaled_decimal(raw).is_some()
}
