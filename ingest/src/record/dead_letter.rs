//! The stored form of a rejected record, from which it can be loaded again.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::cdc::order::Stamp;

/// Version 2 adds `position`, `folders`, `added` and `redacted`.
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

/// How a record is parsed, the columns that its folders add, and those that are hashed already.
pub(crate) type LetterContext = (RecordFormat, FolderValues, BTreeSet<String>);

/// What a dead letter has of one record.
pub(crate) struct LetterContent {
    /// `None` if the record could not be redacted, and so was not kept.
    pub(crate) raw: Option<Vec<u8>>,
    pub(crate) stamp: Option<Stamp>,
    pub(crate) added: Option<String>,
}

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
    pub(super) position: Option<Stamp>,
    /// The columns that the folders of the record's file gave.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) folders: FolderValues,
    /// The columns that the rest of the record's message gave, as a JSON object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) added: Option<String>,
    /// This is set if values were dropped or hashed, and names the hashed columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) redacted: Option<BTreeSet<String>>,
    #[serde(flatten)]
    envelope: RecordFormat,
    #[serde(flatten)]
    raw: Option<Raw>,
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
        raw: Option<Vec<u8>>,
    ) -> Self {
        let as_bytes = |error: std::string::FromUtf8Error| {
            Raw::Bytes(BASE64_STANDARD.encode(error.as_bytes()))
        };
        let raw = raw.map(|raw| String::from_utf8(raw).map_or_else(as_bytes, Raw::Text));
        Self {
            v: VERSION,
            origin,
            reason,
            deletes: false,
            position: None,
            folders: Vec::new(),
            added: None,
            redacted: None,
            envelope,
            raw,
        }
    }

    /// Parses one line of a dead-letter file. `deletes` says
    /// whether this run deletes every row, and must match the run that rejected the record.
    pub(crate) fn open(
        line: &[u8],
        deletes: bool,
    ) -> Result<(LetterContext, LetterContent), String> {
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
            Some(Raw::Text(text)) => Some(text.into_bytes()),
            Some(Raw::Bytes(text)) => {
                Some(BASE64_STANDARD.decode(text).map_err(|cause| cause.to_string())?)
            }
            None if letter.redacted.is_some() => None,
            None => return Err("this is no dead letter: it has no `raw`".to_owned()),
        };
        let context = (letter.envelope, letter.folders, letter.redacted.unwrap_or_default());
        Ok((context, LetterContent { raw, stamp: letter.position, added: letter.added }))
    }
}
