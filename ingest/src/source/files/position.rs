//! How far a file was loaded, and whether that part is still the same.

use std::io::{self, BufRead};
use std::path::Path;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::config::format::FormatKind;
use crate::format::columnar::parquet::bytes_before;
use crate::format::hive;
use crate::record::dead_letter::FolderValues;
use crate::source::files::signature::StatSignature;
use crate::stream::byte_stream::{Bookmark, StartPosition};
use crate::stream::content::{ARROW_FILE_MAGIC, content_of};
use crate::stream::file_system;
use crate::stream::fingerprint::{Digest, Fingerprint, buffered};

pub(crate) const VERSION: u32 = 2;
/// The key prefix for the position of the file that was last seen at a path.
pub(crate) const FILE: &str = "file:";
/// The key prefix for the position of a file whose path another file has taken.
pub(crate) const FORMER_FILE: &str = "former-file:";

/// The key prefix for the stored setting of whether a folder's subfolders are read.
pub(crate) const FOLDER: &str = "folder:";

/// What a table stores about a file. Tables outlive releases, so the JSON form is fixed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) v: u32,
    /// The rows loaded, counted from the start of the file.
    pub(crate) rows: u64,
    /// How many bytes the hash covers, after decompression. For text that is the loaded part, and
    /// for Parquet and Arrow the whole file. Version 1 hashed those two before decompression.
    pub(crate) bytes: u64,
    pub(crate) xxh3: Digest,
    /// Whether the file had no more rows.
    pub(crate) whole: bool,
    /// The [`Fingerprint::head`] of those bytes. It is `None` in version 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) head: Option<Digest>,
    /// The [`Fingerprint::opening`] of those bytes, which shows that a new file is no partial copy of this
    /// one without reading this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) opening: Option<Digest>,
    /// The column values that the file's folders gave.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) folders: FolderValues,
    /// Whether the rows' keys were deleted, which does not count as loading them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) deletes: bool,
    #[serde(flatten)]
    pub(crate) signature: StatSignature,
    /// Whether a later run into a keyed table found no file at this path.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_away: bool,
}

impl Position {
    /// Parses the position stored under `key`, in any known version.
    pub(crate) fn parse(key: &str, json: &str) -> Result<Self> {
        /// The wrapper with which version 1 recorded that a file's keys were deleted.
        #[derive(Deserialize)]
        struct Deleted {
            deleted: String,
        }
        let position = serde_json::from_str::<Self>(json).or_else(|_| {
            let Deleted { deleted } = serde_json::from_str(json)?;
            serde_json::from_str(&deleted).map(|position| Self { deletes: true, ..position })
        });
        match position {
            Ok(position @ Self { v: VERSION, .. }) => Ok(position),
            Ok(position @ Self { v: 1, .. }) => {
                Ok(Self { folders: hive::values_of_path(path_of(key)), ..position })
            }
            _ => Err(anyhow!(
                "the table's position `{key}` is in a form that this version of weir does not know \
                 ({json}). Upgrade weir."
            )),
        }
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("numbers and text always serialise")
    }

    /// Returns the hash under which this position is indexed, so that a moved file can find it.
    pub(crate) fn index_hash(&self) -> u64 {
        self.head.unwrap_or(self.xxh3).0
    }
}

/// Returns the position key for a path. `prefix` says whether it is a file or a folder.
pub(crate) fn path_key(prefix: &str, canonical: &Path) -> String {
    match canonical.to_str() {
        Some(path) => format!("{prefix}{path}"),
        // The path is escaped, as replacement characters could give two files the same key.
        None => format!("{prefix}{canonical:?}"),
    }
}

/// Returns the key to which the position under `key` moves when another file takes its path.
pub(crate) fn former_key(key: &str, position: &Position) -> String {
    format!("{FORMER_FILE}{}:{}", String::from(position.xxh3), path_of(key).display())
}

/// Returns the path at which the file with this position `key` was last seen.
pub(crate) fn path_of(key: &str) -> &Path {
    let former = key.strip_prefix(FORMER_FILE).and_then(|rest| rest.split_once(':'));
    Path::new(former.map_or(key.trim_start_matches(FILE), |(_, path)| path))
}

/// The fields that all positions of one file have in common.
pub(crate) struct FileBookmark {
    pub(crate) key: String,
    pub(crate) folders: FolderValues,
    pub(crate) deletes: bool,
    pub(crate) signature: StatSignature,
}

impl Bookmark for FileBookmark {
    fn at(&self, loaded: &Fingerprint, rows: u64, whole: bool) -> (String, String) {
        let position = Position {
            v: VERSION,
            rows,
            bytes: loaded.bytes(),
            xxh3: loaded.digest(),
            whole,
            head: Some(loaded.head()),
            opening: Some(loaded.opening()),
            folders: self.folders.clone(),
            deletes: self.deletes,
            signature: self.signature,
            is_away: false,
        };
        (self.key.clone(), position.to_json())
    }
}

/// How much of a file's current content the table has loaded.
pub(crate) enum Progress {
    Part(StartPosition),
    Whole,
    /// The loaded part is no longer the same.
    Changed,
    /// The last record loaded from a CSV file has grown, so it was incomplete.
    LastLineGrown(StartPosition),
}

/// The first bytes of a file, at which [`LoadedPart::scan`] has paused.
pub(crate) struct Prefix<'a> {
    fingerprint: &'a Fingerprint,
    next_byte: Option<u8>,
    disk_bytes: u64,
}

impl Prefix<'_> {
    pub(crate) fn bytes(&self) -> u64 {
        self.fingerprint.bytes()
    }

    pub(crate) fn digest(&self) -> Digest {
        self.fingerprint.digest()
    }

    /// Returns these bytes as the loaded part of `position`.
    pub(crate) fn part(&self, position: &Position) -> LoadedPart {
        let Self { fingerprint, next_byte, disk_bytes } = *self;
        let position = Position {
            v: VERSION,
            bytes: self.bytes(),
            xxh3: self.digest(),
            head: Some(fingerprint.head()),
            opening: Some(fingerprint.opening()),
            ..position.clone()
        };
        LoadedPart { position, last_byte: fingerprint.last_byte(), next_byte, disk_bytes }
    }
}

/// A prefix of a file that is known to match what a position has loaded.
pub(crate) struct LoadedPart {
    /// The position, upgraded to the current version.
    pub(crate) position: Position,
    last_byte: Option<u8>,
    /// The byte after the loaded part, or `None` if the file ends there.
    pub(crate) next_byte: Option<u8>,
    disk_bytes: u64,
}

impl LoadedPart {
    /// The part of a file that is known to be loaded to its end.
    pub(crate) fn whole(position: &Position) -> Self {
        Self { position: position.clone(), last_byte: None, next_byte: None, disk_bytes: 0 }
    }

    /// Reads a file once, and calls `visit` at each of the ascending `lengths` that it reaches.
    pub(crate) fn scan(
        path: &Path,
        lengths: impl IntoIterator<Item = u64>,
        mut visit: impl FnMut(Prefix<'_>),
    ) -> io::Result<()> {
        let (mut content, mut fingerprint) = (buffered(content_of(path)?), Fingerprint::default());
        for length in lengths {
            fingerprint.read_to(length, &mut content)?;
            if fingerprint.bytes() < length {
                break;
            }
            let next_byte = content.fill_buf()?.first().copied();
            let content = content.get_ref();
            let disk_bytes = if content.is_compressed() { content.meter.bytes() } else { length };
            visit(Prefix { fingerprint: &fingerprint, next_byte, disk_bytes });
        }
        Ok(())
    }

    /// Returns the part that `position` has loaded, or `None` if the file does not start with it.
    pub(crate) fn find(path: &Path, position: &Position) -> io::Result<Option<Self>> {
        let mut part = None;
        Self::scan(path, [position.bytes], |prefix| {
            part = (prefix.digest() == position.xxh3).then(|| prefix.part(position));
        })?;
        if part.is_none() && position.v == 1 && content_of(path)?.binary_format()?.is_some() {
            return Self::find_compressed(path, position);
        }
        Ok(part)
    }

    /// Matches a version 1 position, which hashed a Parquet or Arrow file before decompression.
    fn find_compressed(path: &Path, position: &Position) -> io::Result<Option<Self>> {
        if Fingerprint::of(file_system::open(path)?.reader_at(0))?.digest() != position.xxh3 {
            return Ok(None);
        }
        let fingerprint = &Fingerprint::of(content_of(path)?)?;
        Ok(Some(Prefix { fingerprint, next_byte: None, disk_bytes: 0 }.part(position)))
    }

    /// Returns what is left to read of the file at `path`, which starts with this part.
    pub(crate) fn progress(&self, path: &Path, format: Option<FormatKind>) -> io::Result<Progress> {
        let Position { rows, bytes, xxh3, whole, .. } = self.position;
        let is_line_end = |byte| matches!(byte, b'\n' | b'\r');
        let is_in_line = !self.last_byte.is_none_or(is_line_end);
        let start = StartPosition {
            rows,
            offset: bytes,
            xxh3,
            disk_bytes: self.disk_bytes,
            has_ended_lines: whole && !is_in_line,
            ..StartPosition::default()
        };
        let is_text = format.is_some_and(FormatKind::is_text);
        Ok(match (format, self.next_byte) {
            (_, None) if whole || is_text => Progress::Whole,
            // A JSON object is complete at its closing brace, but a CSV record only at a line end.
            (Some(FormatKind::Csv), Some(next)) if is_in_line && !is_line_end(next) => {
                Progress::LastLineGrown(StartPosition { retracts_last_record: true, ..start })
            }
            // Only Avro and Arrow's stream form can be appended to: the other forms end in a footer.
            (Some(FormatKind::Parquet), Some(_)) => Progress::Changed,
            (Some(FormatKind::Arrow), Some(_))
                if content_of(path)?.starts_with(ARROW_FILE_MAGIC)? =>
            {
                Progress::Changed
            }
            (Some(FormatKind::Parquet | FormatKind::Arrow | FormatKind::Avro), _) => {
                let is_seekable =
                    format == Some(FormatKind::Parquet) && !content_of(path)?.is_compressed();
                let disk_bytes =
                    if is_seekable { bytes_before(&file_system::open(path)?, rows)? } else { 0 };
                Progress::Part(StartPosition { disk_bytes, ..start })
            }
            _ => Progress::Part(start),
        })
    }
}
