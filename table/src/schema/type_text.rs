//! Reads a type from the text that [`type_name`](super::type_name) prints.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, TimeUnit};
use weir_storage::{Result, error};

use super::{NESTING_MAX, list_of, map_of, timestamp};

/// Reads a type as [`type_name`](super::type_name) prints it, such as `decimal(12,2)` or
/// `array<record<sku: string, count: int>>`. Every nested field is nullable.
pub fn parse_type(text: &str) -> Result<DataType> {
    parse(text, 0).ok_or_else(|| {
        error!(
            InvalidOptions,
            "`{text}` is not a type. Use string, boolean, int, long, float, double, decimal(12,2), \
             date, timestamp, local timestamp, bytes, array<TYPE>, map<TYPE> or \
             record<NAME: TYPE, ...>"
        )
    })
}

fn parse(text: &str, depth: usize) -> Option<DataType> {
    if depth >= NESTING_MAX {
        return None;
    }
    let text = text.trim();
    let (name, inner) = match text.find(['<', '(']).map(|at| text.split_at(at)) {
        Some((name, rest)) if rest.starts_with('<') => (name, Some(rest[1..].strip_suffix('>')?)),
        Some((name, rest)) => (name, Some(rest[1..].strip_suffix(')')?)),
        None => (text, None),
    };
    Some(match (name.trim().to_ascii_lowercase().as_str(), inner) {
        ("string", None) => DataType::Utf8,
        ("boolean", None) => DataType::Boolean,
        ("int", None) => DataType::Int32,
        ("long", None) => DataType::Int64,
        ("float", None) => DataType::Float32,
        ("double", None) => DataType::Float64,
        ("bytes", None) => DataType::Binary,
        ("date", None) => DataType::Date32,
        ("timestamp", None) => timestamp(TimeUnit::Microsecond, true),
        ("local timestamp", None) => timestamp(TimeUnit::Microsecond, false),
        ("decimal", Some(sizes)) => {
            let (precision, scale) = sizes.split_once(',').unwrap_or((sizes, "0"));
            let (precision, scale): (u8, u8) =
                (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            let is_valid = (scale.max(1)..=DECIMAL128_MAX_PRECISION).contains(&precision);
            is_valid.then_some(DataType::Decimal128(precision, scale as i8))?
        }
        ("array", Some(element)) => list_of(parse(element, depth + 1)?, true),
        ("map", Some(value)) => map_of(parse(value, depth + 1)?, true),
        ("record", Some(fields)) => {
            let mut open = 0;
            let ends_a_field = |c: char| {
                open += i32::from(matches!(c, '<' | '(')) - i32::from(matches!(c, '>' | ')'));
                c == ',' && open == 0
            };
            let field = |text: &str| {
                let (name, data_type) =
                    text.split_once(':').filter(|it| !it.0.trim().is_empty())?;
                Some(Field::new(name.trim(), parse(data_type, depth + 1)?, true))
            };
            DataType::Struct(fields.split(ends_a_field).map(field).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::type_name;

    #[test]
    fn a_printed_type_reads_back() {
        let nested =
            "record<a: decimal(12,2), b: map<array<record<c: local timestamp, d: bytes>>>>";
        for text in ["long", "timestamp", "decimal(38,38)", nested] {
            assert_eq!(type_name(&parse_type(text).unwrap()), text);
        }
        for text in ["", "text", "decimal(39,0)", "decimal(2,3)", "array<int", "record<>", "int<a>"]
        {
            assert!(parse_type(text).is_err(), "{text}");
        }
    }
}
