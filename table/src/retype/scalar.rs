//! Conversions between the types that are not nested. A value that would change becomes null.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Date32Array, Decimal128Array, Float32Array,
    Float64Array, Int32Array, Int64Array, StringArray, new_null_array,
};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, TimeUnit,
    TimestampMicrosecondType, TimestampMillisecondType,
};
use arrow::error::ArrowError;
use chrono::DateTime;
use weir_storage::time_text::{self, MICROS_PER_DAY};

use super::Conversion;
use super::number::{is_plain, spell_decimal, spell_float};
use crate::schema::micros_per_unit;
use crate::{Numeral, TimeZone};

/// Whether `to` is a number type that holds every value of the whole or decimal type `from`.
pub(super) fn casts_exactly(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let whole_digits = |digits: &u8, scale: &i8| i16::from(*digits) - i16::from(*scale);
    match (from, to) {
        (Int32, Int64 | Float64) => true,
        (Int32, Decimal128(digits, scale)) => whole_digits(digits, scale) >= 10,
        (Int64, Decimal128(digits, scale)) => whole_digits(digits, scale) >= 19,
        (Decimal128(digits, 0), Int64) => *digits <= 18,
        (Decimal128(digits, scale), Decimal128(more, greater)) => {
            greater >= scale && whole_digits(more, greater) >= whole_digits(digits, scale)
        }
        _ => false,
    }
}

pub(crate) fn convert_or_null(
    array: &ArrayRef,
    to: &DataType,
    Conversion { zone, keeps_spelling, widens_floats_exactly }: Conversion,
) -> Result<ArrayRef, ArrowError> {
    use DataType::*;
    let (from, rows) = (array.data_type(), 0..array.len());
    let is_number = |it: &DataType| it.is_numeric() || *it == Boolean;
    match (from, to) {
        _ if from == to => Ok(array.clone()),
        _ if casts_exactly(from, to) => cast(array, to),
        (Float32, Float64) if widens_floats_exactly => cast(array, to),
        (Utf8 | Binary | FixedSizeBinary(_), Utf8 | Binary) => cast(&cast(array, &Binary)?, to),
        (Date32 | Timestamp(..), Date32 | Timestamp(..)) => {
            times(rows.map(|row| Time::of(array, row)), to, zone)
        }
        (_, Utf8) => Ok(spell_all(array)),
        (Utf8, _) => {
            let texts = array.as_string::<i32>();
            let parsed = parse_or_null(texts, to, zone)?;
            let is_changed = |(row, text): (usize, Option<&str>)| match text {
                Some(_) if keeps_spelling => Some(spell(&parsed, row).as_deref() != text),
                text => Some(to.is_numeric() && !is_plain(text?)),
            };
            nullif(&parsed, &texts.iter().enumerate().map(is_changed).collect())
        }
        _ if is_number(from) && is_number(to) => {
            parse_or_null(&rows.map(|row| digits(array, row, to)).collect(), to, zone)
        }
        _ => Ok(new_null_array(to, array.len())),
    }
}

pub(crate) fn spell_all(array: &ArrayRef) -> ArrayRef {
    Arc::new((0..array.len()).map(|row| spell(array, row)).collect::<StringArray>())
}

/// A value as PostgreSQL spells it, or `None` if it is null or has no text.
pub(super) fn spell(array: &ArrayRef, row: usize) -> Option<String> {
    use DataType::*;
    if array.is_null(row) {
        return None;
    }
    Some(match array.data_type() {
        Utf8 => array.as_string::<i32>().value(row).to_owned(),
        Boolean => array.as_boolean().value(row).to_string(),
        Int32 => array.as_primitive::<Int32Type>().value(row).to_string(),
        Int64 => array.as_primitive::<Int64Type>().value(row).to_string(),
        Float32 => spell_float(array.as_primitive::<Float32Type>().value(row), 6),
        Float64 => spell_float(array.as_primitive::<Float64Type>().value(row), 15),
        Decimal128(_, scale) => {
            spell_decimal(array.as_primitive::<Decimal128Type>().value(row), (*scale).into())
        }
        Date32 => Date32Type::to_naive_date_opt(array.as_primitive::<Date32Type>().value(row))?
            .to_string(),
        Timestamp(..) => {
            let Time { micros, is_instant } = Time::of(array, row)?;
            let text = DateTime::from_timestamp_micros(micros)?.format("%F %T%.6f").to_string();
            let text = text.trim_end_matches('0').trim_end_matches('.');
            format!("{text}{}", if is_instant { "+00" } else { "" })
        }
        _ => return None,
    })
}

/// The text through which a number or a boolean becomes a `to`.
fn digits(array: &ArrayRef, row: usize, to: &DataType) -> Option<String> {
    let float = match array.data_type() {
        _ if array.is_null(row) => return None,
        DataType::Boolean => return Some(u8::from(array.as_boolean().value(row)).to_string()),
        DataType::Float32 => f64::from(array.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => array.as_primitive::<Float64Type>().value(row),
        _ => return spell(array, row),
    };
    match to {
        // The shortest text of a large float ends in zeros that its value does not have.
        DataType::Int32 | DataType::Int64 if float.fract() == 0.0 => Some(format!("{float:.0}")),
        DataType::Float32 if f64::from(float as f32) == float => Some((float as f32).to_string()),
        // As in Hudi, a float widens through its text, so that 0.1 stays 0.1.
        _ => spell(array, row),
    }
}

/// Reads each text as a `to`. It becomes null unless the type holds exactly what it says.
pub(crate) fn parse_or_null(
    texts: &StringArray,
    to: &DataType,
    zone: TimeZone,
) -> Result<ArrayRef, ArrowError> {
    use DataType::*;
    let unscaled = |precision: u8, scale| {
        let fits = move |it: &i128| it.unsigned_abs() < 10u128.pow(precision.into());
        texts.iter().map(move |text| Numeral::parse(text?, b'.')?.scaled(scale).ok().filter(fits))
    };
    Ok(match to {
        Utf8 => Arc::new(texts.clone()),
        Boolean => Arc::new(texts.iter().map(|text| boolean(text?)).collect::<BooleanArray>()),
        Int32 => Arc::new(unscaled(10, 0).map(|it| it?.try_into().ok()).collect::<Int32Array>()),
        Int64 => Arc::new(unscaled(19, 0).map(|it| it?.try_into().ok()).collect::<Int64Array>()),
        Decimal128(precision, scale) => {
            let values: Decimal128Array = unscaled(*precision, *scale).collect();
            Arc::new(values.with_data_type(to.clone()))
        }
        Float32 => Arc::new(texts.iter().map(|it| float::<f32>(it?)).collect::<Float32Array>()),
        Float64 => Arc::new(texts.iter().map(|it| float::<f64>(it?)).collect::<Float64Array>()),
        Date32 | Timestamp(..) => times(texts.iter().map(|text| Time::parse(text?)), to, zone)?,
        _ => new_null_array(to, texts.len()),
    })
}

fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

/// The float whose shortest text is this number, or which is exactly this whole number.
fn float<F>(text: &str) -> Option<F>
where
    F: std::str::FromStr + std::fmt::Display + Into<f64> + Copy,
{
    let value: F = text.parse().ok()?;
    // Only NaN and the infinities are floats without digits.
    let Some(number) = Numeral::parse(text, b'.') else {
        return (!text.contains(|c: char| c.is_ascii_digit())).then_some(value);
    };
    let is_spelt = |text: String| Numeral::parse(&text, b'.').is_some_and(|it| it == number);
    let is_whole = value.into().fract() == 0.0;
    (is_spelt(value.to_string()) || is_whole && is_spelt(format!("{value:.0}"))).then_some(value)
}

/// A date or a timestamp, in microseconds since 1970.
#[derive(Clone, Copy)]
struct Time {
    micros: i64,
    /// Whether it is counted in UTC, rather than on a wall clock.
    is_instant: bool,
}

impl Time {
    fn of(array: &ArrayRef, row: usize) -> Option<Self> {
        let micros = match array.data_type() {
            _ if array.is_null(row) => None,
            DataType::Date32 => {
                i64::from(array.as_primitive::<Date32Type>().value(row)).checked_mul(MICROS_PER_DAY)
            }
            DataType::Timestamp(TimeUnit::Millisecond, _) => {
                array.as_primitive::<TimestampMillisecondType>().value(row).checked_mul(1000)
            }
            _ => Some(array.as_primitive::<TimestampMicrosecondType>().value(row)),
        };
        let is_instant = matches!(array.data_type(), DataType::Timestamp(_, Some(_)));
        Some(Self { micros: micros?, is_instant })
    }

    fn parse(text: &str) -> Option<Self> {
        let moment = time_text::parse(text, None).ok()?;
        Some(Self { micros: moment.micros(), is_instant: moment.offset_seconds.is_some() })
    }

    /// The time in UTC or on the wall clock of `zone`. There is none where a change of daylight
    /// saving time makes either ambiguous.
    fn micros_as(self, is_instant: bool, zone: TimeZone) -> Option<i64> {
        match (self.is_instant, is_instant) {
            (false, true) => zone.instant_micros(self.micros).ok(),
            (true, false) => {
                zone.local_micros(self.micros).filter(|local| zone.instant_micros(*local).is_ok())
            }
            _ => Some(self.micros),
        }
    }
}

fn times(
    times: impl Iterator<Item = Option<Time>>,
    to: &DataType,
    zone: TimeZone,
) -> Result<ArrayRef, ArrowError> {
    let (unit, is_instant) = (micros_per_unit(to), matches!(to, DataType::Timestamp(_, Some(_))));
    let counts = times.map(|time| {
        let micros = time?.micros_as(is_instant, zone)?;
        (micros % unit == 0).then_some(micros / unit)
    });
    match to {
        DataType::Date32 => {
            Ok(Arc::new(counts.map(|days| days?.try_into().ok()).collect::<Date32Array>()))
        }
        _ => cast(&counts.collect::<Int64Array>(), to),
    }
}
