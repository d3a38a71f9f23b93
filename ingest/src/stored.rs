//! Reads and writes the JSON values that sources keep in a table's positions. Each has its version in `v`.

use anyhow::Result;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use weir_storage::error;
use weir_writer::Positions;

/// Parses the value of the position `key`. Fails if it is damaged or its version is above
/// `version_max`.
pub(crate) fn parse<T: DeserializeOwned>(key: &str, json: &str, version_max: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }
    let is_known =
        serde_json::from_str(json).is_ok_and(|Versioned { v }| (1..=version_max).contains(&v));
    let value = serde_json::from_str(json).ok().filter(|_| is_known);
    Ok(value.ok_or_else(|| {
        error!(Unsupported, "the table's position `{key}` is damaged, or from a later weir")
    })?)
}

/// Returns the position that stores `value` under `key`.
pub(crate) fn entry(key: &str, value: &impl Serialize) -> (String, String) {
    (key.to_owned(), serde_json::to_string(value).expect("numbers and text can be written"))
}

/// Returns the parsed value of the position `key`, or `None` if the table does not have it.
pub(crate) fn get<T: DeserializeOwned>(
    positions: &Positions,
    key: &str,
    version_max: u32,
) -> Result<Option<T>> {
    // A snapshot of stored format 1 still has the empty values by which positions were removed.
    positions
        .get(key)
        .filter(|json| !json.is_empty())
        .map(|json| parse(key, json, version_max))
        .transpose()
}

/// Fails if the table has the position `key` in a later version. It is for a value that is only
/// compared, and never parsed.
pub(crate) fn check_version(positions: &Positions, key: &str, version_max: u32) -> Result<()> {
    get::<IgnoredAny>(positions, key, version_max).map(drop)
}

/// Asserts that a stored value is read, and is written again as it was.
#[cfg(test)]
pub(crate) fn assert_kept<T: DeserializeOwned + Serialize>(json: &str) {
    assert_eq!(entry("key", &parse::<T>("key", json, 1).unwrap()).1, json);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_version_is_refused_and_a_removed_position_is_not() {
        let check = |json: &str| check_version(&[("key".into(), json.into())].into(), "key", 1);
        assert!(check(r#"{"v":1,"files":"0"}"#).is_ok() && check("").is_ok());
        assert!(check(r#"{"v":2}"#).is_err());
    }
}
