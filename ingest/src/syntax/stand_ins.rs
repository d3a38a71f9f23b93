//! Recognises what Debezium sends in place of a value that it does not have.

use crate::syntax::json_parser::JsonParser;
use crate::syntax::times;

/// What Debezium sends in place of a large value that has not changed.
pub(crate) const PLACEHOLDER: &str = "__debezium_unavailable_value";

/// Returns whether `raw` is Debezium's placeholder for an unchanged large value, in any column
/// type.
pub(crate) fn is_placeholder(raw: &str) -> bool {
    const SPELLINGS: [&str; 5] = [
        PLACEHOLDER,
        "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
        "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
        // These are the placeholders for an array of UUIDs, and for hstore as JSON.
        "b68a35a7-17ad-35b3-af2a-ae46edb4545a",
        r#"{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}"#,
    ];
    if !(PLACEHOLDER.len()..400).contains(&raw.len()) {
        return false;
    }
    let inner = raw[1..raw.len() - 1].trim();
    match raw.as_bytes()[0] {
        b'"' => SPELLINGS.contains(&&raw[1..raw.len() - 1]),
        b'[' if inner.starts_with('"') => inner.ends_with('"') && is_placeholder(inner),
        b'[' => {
            inner.split(',').map(|byte| byte.trim().parse().ok()).eq(PLACEHOLDER.bytes().map(Some))
        }
        b'{' => inner.split(':').map(|part| part.trim().trim_matches('"')).eq([PLACEHOLDER; 2]),
        _ => false,
    }
}

/// Returns whether a value is null, or what Debezium sends for a required column whose value it
/// lacks.
pub(crate) fn is_zero(raw: &str) -> bool {
    const TEXTS: [&str; 7] = [
        "",
        "{}",
        "AA==",
        "1970-01-01Z",
        "00:00:00Z",
        "P0Y0M0DT0H0M0S",
        "00000000-0000-0000-0000-000000000000",
    ];
    let is_zero_in_digits = |text: &str| {
        text == "0" || text.strip_prefix("0.").is_some_and(|it| it.bytes().all(|it| it == b'0'))
    };
    match raw.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
        Some(text) => {
            TEXTS.contains(&text)
                || is_zero_in_digits(text)
                || text.starts_with("1970-01-01T00:00:00")
        }
        None if matches!(raw, "null" | "0" | "0.0" | "false" | "[]" | "{}") => true,
        None if raw.starts_with('{') => {
            scaled_decimal(raw).map_or_else(|| times::is_epoch(raw), |(_, value)| is_zero(value))
        }
        None => false,
    }
}

/// Returns the scale and the unparsed value of a decimal that is sent as an object.
pub(crate) fn scaled_decimal(raw: &str) -> Option<(i16, &str)> {
    match &JsonParser::new(raw).members().ok()?[..] {
        [(first, scale), (second, value)] if first == "scale" && second == "value" => {
            Some((scale.parse().ok()?, *value)).filter(|_| value.starts_with('"'))
        }
        _ => None,
    }
}
