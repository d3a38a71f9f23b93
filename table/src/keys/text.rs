//! Formats values for keys and partition paths, exactly as Hudi's writers do.

use std::io::Write;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, StringArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, Int32Type, TimeUnit, TimestampMicrosecondType,
};
use serde::{Deserialize, Serialize};
use weir_storage::{Result, Term, fail};

use crate::type_name;

const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";

/// Whose spelling a table's keys or folders have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ValueStyle {
    /// That of Spark's upsert, which all tables that weir creates have.
    #[default]
    Spark,
    /// That of Hudi's Flink writer. A date counts days, a timestamp counts milliseconds, and a decimal has
    /// no exponent.
    Flink,
}

impl ValueStyle {
    /// Whether the styles differ for any value of this type.
    pub(crate) fn matters_for(data_type: &DataType) -> bool {
        matches!(
            data_type,
            DataType::Date32
                | DataType::Timestamp(TimeUnit::Microsecond, _)
                | DataType::Decimal128(_, 7..)
        )
    }
}

/// Fails unless all engines format the field's values in the same way.
pub(super) fn check_formattable(field: &Field, role: &str) -> Result<()> {
    use DataType::*;
    if !matches!(
        field.data_type(),
        Utf8 | Boolean | Int32 | Int64 | Date32 | Timestamp(..) | Decimal128(..)
    ) {
        fail!(
            InvalidOptions,
            [
                format!(
                    "`{}` has type {}, which cannot be a {role}: engines do not agree on its \
                 text. Choose a string, whole number, decimal, boolean, date or timestamp, \
                 or set the type with ",
                    field.name(),
                    type_name(field.data_type())
                ),
                Term::Schema
            ]
        );
    }
    Ok(())
}

/// Formats the values of a binary column, or of one that [`check_formattable`] has accepted.
pub(super) struct ValueFormatter<'a> {
    nulls: Option<&'a NullBuffer>,
    pub(super) values: Values<'a>,
}

pub(super) enum Values<'a> {
    Text(&'a StringArray),
    /// Formatted as lowercase hex digits.
    Bytes(&'a BinaryArray),
    Flag(&'a BooleanArray),
    Int(&'a [i32]),
    /// Also holds timestamps, which are formatted as their stored number.
    Long(ScalarBuffer<i64>),
    Date(&'a [i32]),
    Decimal(&'a [i128], i8, ValueStyle),
}

impl<'a> ValueFormatter<'a> {
    pub(super) fn new(column: &'a ArrayRef, style: ValueStyle) -> Self {
        let values = match column.data_type() {
            DataType::Utf8 => Values::Text(column.as_string()),
            DataType::Binary => Values::Bytes(column.as_binary()),
            DataType::Boolean => Values::Flag(column.as_boolean()),
            DataType::Int32 => Values::Int(column.as_primitive::<Int32Type>().values()),
            DataType::Date32 if style == ValueStyle::Flink => {
                Values::Int(column.as_primitive::<Date32Type>().values())
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) if style == ValueStyle::Flink => {
                let micros = column.as_primitive::<TimestampMicrosecondType>().values();
                Values::Long(micros.iter().map(|it| it.div_euclid(1000)).collect())
            }
            DataType::Date32 => Values::Date(column.as_primitive::<Date32Type>().values()),
            DataType::Decimal128(_, scale) => {
                Values::Decimal(column.as_primitive::<Decimal128Type>().values(), *scale, style)
            }
            _ => {
                let data = column.to_data();
                Values::Long(ScalarBuffer::new(
                    data.buffers()[0].clone(),
                    data.offset(),
                    data.len(),
                ))
            }
        };
        Self { nulls: column.nulls(), values }
    }

    pub(super) fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a non-null value. Returns false if it is out of range.
    #[inline]
    pub(super) fn write(&self, row: usize, out: &mut Vec<u8>) -> bool {
        match &self.values {
            Values::Text(texts) => out.extend_from_slice(texts.value(row).as_bytes()),
            Values::Bytes(bytes) => {
                let digits = |byte: &u8| [byte >> 4, byte & 15].map(|it| HEX_DIGITS[it as usize]);
                out.extend(bytes.value(row).iter().flat_map(digits))
            }
            Values::Flag(flags) => {
                out.extend_from_slice(if flags.value(row) { b"true" } else { b"false" })
            }
            Values::Int(ints) => {
                out.extend_from_slice(itoa::Buffer::new().format(ints[row]).as_bytes())
            }
            Values::Long(longs) => {
                out.extend_from_slice(itoa::Buffer::new().format(longs[row]).as_bytes())
            }
            Values::Decimal(decimals, scale, style) => {
                write_decimal(decimals[row], *scale as usize, *style, out)
            }
            Values::Date(days) => {
                return Date32Type::to_naive_date_opt(days[row])
                    .is_some_and(|date| write!(out, "{date}").is_ok());
            }
        }
        true
    }
}

/// Java's `BigDecimal.toString`, which uses an exponent below a millionth.
fn write_decimal(unscaled: i128, scale: usize, style: ValueStyle, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(unscaled.unsigned_abs());
    let sign = if unscaled < 0 { "-" } else { "" };
    // Writing to a `Vec` cannot fail.
    let _ = match digits.len().checked_sub(scale) {
        _ if scale == 0 => write!(out, "{sign}{digits}"),
        Some(whole @ 1..) => write!(out, "{sign}{}.{}", &digits[..whole], &digits[whole..]),
        _ if scale - digits.len() < 6 || style == ValueStyle::Flink => {
            write!(out, "{sign}0.{digits:0>scale$}")
        }
        _ => {
            let point = if digits.len() > 1 { "." } else { "" };
            write!(
                out,
                "{sign}{}{point}{}E-{}",
                &digits[..1],
                &digits[1..],
                scale + 1 - digits.len()
            )
        }
    };
}

#[cfg(test)]
mod tests {
    #[test]
    fn decimals_are_spelt_as_in_java() {
        for (unscaled, scale, java) in [
            (-7, 0, "-7"),
            (1250, 2, "12.50"),
            (-5, 2, "-0.05"),
            (1, 6, "0.000001"),
            (1, 7, "1E-7"),
            (0, 8, "0E-8"),
            (12, 8, "1.2E-7"),
        ] {
            let mut text = Vec::new();
            super::write_decimal(unscaled, scale, Default::default(), &mut text);
            assert_eq!(str::from_utf8(&text).unwrap(), java);
        }
    }
}
