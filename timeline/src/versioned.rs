//! The JSON of weir's own files, which has a version field so that a later format is never misread.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_storage::{Error, Result, Storage, fail};

/// The format version of everything that weir stores in its own JSON: notes, decisions, snapshots
/// and handles. Version 2 only adds fields to version 1, and an absent field takes its default.
const FORMAT_VERSION: u32 = 2;

/// Serializes `content` as JSON with a version field.
pub fn to_versioned(content: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u32,
        #[serde(flatten)]
        content: T,
    }
    serde_json::to_string(&Versioned { version: FORMAT_VERSION, content })
        .expect("weir's records have string keys")
}

/// Reads what [`to_versioned`] wrote, and refuses a later version. Errors name `file`.
pub fn from_versioned<T: DeserializeOwned>(file: &str, json: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |cause| Error::damaged(file, cause);
    let Versioned { version } = serde_json::from_slice(json).map_err(damaged)?;
    if version > FORMAT_VERSION {
        fail!(Unsupported, "{file} was written by a newer weir (format {version}). Upgrade weir");
    }
    serde_json::from_slice(json).map_err(damaged)
}

/// Reads a file that [`to_versioned`] wrote, if it exists.
pub async fn read_versioned<T: DeserializeOwned>(
    storage: &Storage,
    path: &str,
) -> Result<Option<T>> {
    storage.get(path).await?.map(|json| from_versioned(&storage.absolute(path), &json)).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;
    use weir_storage::ErrorKind;

    #[test]
    fn a_later_format_is_refused_and_not_misread() {
        let error = from_versioned::<serde::de::IgnoredAny>("f", br#"{"version":3}"#).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    }
}
