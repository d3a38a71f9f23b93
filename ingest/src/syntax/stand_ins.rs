//! Recognises what Debezium sends in place of a value that it does not have.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::syntax::json_parser::JsonParser;
use crate::syntax::times;

/// What Debezium sends in place of a large value that has not changed.
pub(crate) const PLACEHOLDER: &str = "__debezium_unavailable_value";

const SPELLINGS: [&str; 5] = [
    PLACEHOLDER,
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
    // These are the placeholders for an array of UUIDs, and for hstore as JSON.
    "b68a35a7-17ad-35b3-af2a-ae46edb4545a",
    r#"{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}"#,
];

/// What Debezium sends for a required column whose value it lacks, other than a number or a timestamp.
const ZERO_TEXTS: [&str; 7] = [
    "",
    "{}",
    "AA==",
    "1970-01-01Z",
    "00:00:00Z",
    "P0Y0M0DT0H0M0S",
    "00000000-0000-0000-0000-000000000000",
];
const EPOCH: &str = "1970-01-01T00:00:00";

/// Looks for the start of a placeholder anywhere in a row's JSON, without parsing it.
pub(crate) fn has_placeholder(row: &[u8]) -> bool {
    static STARTS: LazyLock<[Finder<'_>; 5]> = LazyLock::new(|| {
        [
            "\"__debezium_unavail",
            "\"X19kZWJleml1bV91",
            "\"5f5f646562657a69",
            "\"b68a35a7-17ad",
            "[95,95,100,101,98,101,",
        ]
        .map(Finder::new)
    });
    STARTS.iter().any(|start| start.find(row).is_some())
}

/// Returns whether `raw` is Debezium's placeholder for an unchanged large value, in any column
/// type.
pub(crate) fn is_placeholder(raw: &str) -> bool {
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
    match raw.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
        Some(text) => is_zero_text(text),
        None if matches!(raw, "null" | "0" | "0.0" | "false" | "[]" | "{}") => true,
        None if raw.starts_with('{') => {
            scaled_decimal(raw).map_or_else(|| times::is_epoch(raw), |(_, value)| is_zero(value))
        }
        None => false,
    }
}

/// Like [`is_zero`], for the content of a JSON string.
pub(crate) fn is_zero_text(text: &str) -> bool {
    ZERO_TEXTS.contains(&text)
        || text == "0"
        || text.strip_prefix("0.").is_some_and(|it| it.bytes().all(|it| it == b'0'))
        || text.starts_with(EPOCH)
}

/// The texts of the values for which [`is_zero`] holds, at each scale of a decimal or a timestamp.
pub(crate) fn zero_texts() -> impl Iterator<Item = String> {
    let fraction =
        |digits| if digits == 0 { String::new() } else { format!(".{}", "0".repeat(digits)) };
    let numbers = (0..=38).map(move |digits| format!("0{}", fraction(digits)));
    let times = (0..=9)
        .flat_map(move |digits| ["", "Z"].map(|zone| format!("{EPOCH}{}{zone}", fraction(digits))));
    ZERO_TEXTS.into_iter().chain(["false"]).map(str::to_owned).chain(numbers).chain(times)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_search_finds_every_placeholder() {
        for spelling in SPELLINGS {
            assert!(has_placeholder(format!(r#"{{"a":["{spelling}"]}}"#).as_bytes()), "{spelling}");
        }
    }
}
