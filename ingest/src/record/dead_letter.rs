//! The stored form of a rejected record, from which it can be loaded again.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::cdc::order::Stamp;

/// Version 2 adds `position` and `folders`. A letter with neither is still written as version 1.
const VERSION: u32 = 2;

/// The information needed to parse a record again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "format", rename_all = "kebab-case")]
pub(crate) enum RecordFormat {
    Csv {
        header: String,
        delimiter: char,
    },
    #[default]
    Jsonl,
    DebeziumJson,
}

/// The end of the name of a file of dead letters.
pub(crate) const LETTERS_SUFFIX: &str = ".dead.jsonl";

/// Each column that a Hive-style folder gives, with its value as text, from the outermost folder
/// inwards.
pub(crate) type FolderValues = Vec<(String, Option<String>)>;

/// How a record is parsed, and the columns that its folders add.
pub(crate) type LetterContext = (RecordFormat, FolderValues);

/// One line of a file of dead letters.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct DeadLetter {
    v: u32,
    pub(crate) origin: String,
    pub(crate) reason: String,
    /// Whether the record was rejected under `write.operation=delete`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) deletes: bool,
    /// A change event keeps its stamp, so that it does not replace the rows of later events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    position: Option<Stamp>,
    /// The columns that the folders of the record's file gave.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    folders: FolderValues,
    #[serde(flatten)]
    envelope: RecordFormat,
    #[serde(flatten)]
    raw: Raw,
}

#[derive(Debug, Serialize, Deserialize)]
enum Raw {
    #[serde(rename = "raw")]
    Text(String),
    #[serde(rename = "raw_base64")]
    Bytes(String),
}

impl DeadLetter {
    pub(crate) fn new(
        origin: String,
        reason: String,
        envelope: RecordFormat,
        raw: Vec<u8>,
    ) -> Self {
        let as_bytes = |error: std::string::FromUtf8Error| {
            Raw::Bytes(BASE64_STANDARD.encode(error.as_bytes()))
        };
        let raw = String::from_utf8(raw).map_or_else(as_bytes, Raw::Text);
        Self {
            v: 1,
            origin,
            reason,
            deletes: false,
            position: None,
            folders: Vec::new(),
            envelope,
            raw,
        }
    }

    pub(crate) fn with_folders(self, folders: FolderValues) -> Self {
        Self { v: if folders.is_empty() { self.v } else { VERSION }, folders, ..self }
    }

    pub(crate) fn with_stamp(self, position: Option<Stamp>) -> Self {
        Self { v: if position.is_some() { VERSION } else { self.v }, position, ..self }
    }

    /// Parses one line of a dead-letter file into its context, record and stamp. `deletes` says
    /// whether this run deletes every row, and must match the run that rejected the record.
    pub(crate) fn open(
        line: &[u8],
        deletes: bool,
    ) -> Result<(LetterContext, Vec<u8>, Option<Stamp>), String> {
        let letter: Self = serde_json::from_slice(line)
            .map_err(|cause| format!("this is no dead letter: {cause}"))?;
        if letter.deletes != deletes {
            let with = if letter.deletes { "with" } else { "without" };
            return Err(format!(
                "the record was refused {with} write.operation=delete. Load it {with} that too"
            ));
        }
        let raw = match letter.raw {
            _ if !(1..=VERSION).contains(&letter.v) => {
                return Err("it is from a later weir".to_owned());
            }
            Raw::Text(text) => text.into_bytes(),
            Raw::Bytes(text) => BASE64_STANDARD.decode(text).map_err(|cause| cause.to_string())?,
        };
        Ok(((letter.envelope, letter.folders), raw, letter.position))
    }
}
