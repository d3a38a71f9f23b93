//! How far a file was loaded, and whether that part is still the same.

use std::io::{self, BufRead};
use std::path::Path;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::bytes::ARROW_FILE_MAGIC;
use super::fingerprint::{Digest, Fingerprint, buffered};
use super::flags::Format;
use super::hive::{self, FolderValues};
use super::loaded::Signs;
use super::source::{Source, content_of};

pub(super) const VERSION: u32 = 2;
/// Starts the key of the position of the file that was last seen at a path.
pub(super) const FILE: &str = "file:";
/// Starts the key of the position of a file whose path another file has taken.
pub(super) const FORMER_FILE: &str = "former-file:";

/// What a table stores about a file. Tables outlive releases, so the JSON form is fixed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    pub(super) v: u32,
    /// The rows loaded, counted from the start of the file.
    pub(super) rows: u64,
    /// How many bytes the hash covers, after decompression: of text, the loaded part; of Parquet
    /// and Arrow, the whole file. Version 1 hashed those two before decompression.
    pub(super) bytes: u64,
    pub(super) xxh3: Digest,
    /// Whether the file had no more rows.
    pub(super) whole: bool,
    /// [`Fingerprint::head`] of those bytes. Version 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) head: Option<Digest>,
    /// The columns that its folders gave.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) folders: FolderValues,
    /// The rows' keys were deleted, which is not the same as loaded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) deletes: bool,
    #[serde(flatten)]
    pub(super) signs: Signs,
    /// A later run into a keyed table has found no file at this path.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_away: bool,
}

impl Position {
    /// Reads the value that is stored under `key`, of any version so far.
    pub(super) fn parse(key: &str, json: &str) -> Result<Self> {
        /// How version 1 said that a file's keys were deleted.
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

    pub(super) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("numbers and text always serialise")
    }

    /// The hash by which a file that has moved finds this position.
    pub(super) fn index_hash(&self) -> u64 {
        self.head.unwrap_or(self.xxh3).0
    }
}

/// The key of a file or a folder, whose kind `prefix` tells.
pub(super) fn path_key(prefix: &str, canonical: &Path) -> String {
    match canonical.to_str() {
        Some(path) => format!("{prefix}{path}"),
        // Escaped, as replacement characters could give two files one key.
        None => format!("{prefix}{canonical:?}"),
    }
}

/// The key to which the position under `key` goes when another file takes that path.
pub(super) fn former_key(key: &str, position: &Position) -> String {
    format!("{FORMER_FILE}{}:{}", String::from(position.xxh3), path_of(key).display())
}

/// Where the file of the position under `key` was last seen.
pub(super) fn path_of(key: &str) -> &Path {
    let former = key.strip_prefix(FORMER_FILE).and_then(|rest| rest.split_once(':'));
    Path::new(former.map_or(key.trim_start_matches(FILE), |(_, path)| path))
}

/// Makes the positions of one file as it is read.
pub(super) struct Bookmark {
    pub(super) key: String,
    pub(super) folders: FolderValues,
    pub(super) deletes: bool,
    pub(super) signs: Signs,
}

impl Bookmark {
    /// The key and the value to store once the file's first `rows` rows are committed.
    pub(super) fn at(&self, loaded: &Fingerprint, rows: u64, whole: bool) -> (String, String) {
        let position = Position {
            v: VERSION,
            rows,
            bytes: loaded.bytes(),
            xxh3: loaded.digest(),
            whole,
            head: Some(loaded.head()),
            folders: self.folders.clone(),
            deletes: self.deletes,
            signs: self.signs,
            is_away: false,
        };
        (self.key.clone(), position.to_json())
    }
}

/// Where reading starts.
#[derive(Clone, Copy, Default)]
pub(super) struct Start {
    pub(super) rows: u64,
    /// How many bytes were hashed when the table loaded those rows. Text goes on after them.
    pub(super) offset: u64,
    /// Their hash, by which reading notices that the file has changed since it was compared.
    pub(super) xxh3: Digest,
    /// About how much of the file on disk comes before, for the progress bar.
    pub(super) disk_bytes: u64,
    /// The file was loaded whole before, and then ended in a line end.
    pub(super) has_ended_lines: bool,
    /// The table may have loaded these rows before: the file has changed, or is replayed.
    pub(super) is_again: bool,
}

/// How much of a file, as it is now, the table has.
pub(super) enum Progress {
    Part(Start),
    Whole,
    /// The loaded part is no longer the same.
    Changed,
    /// What was loaded as the last record of a CSV file was only the start of one.
    LastLineGrown,
}

/// The first bytes of a file, at which [`LoadedPart::scan`] has paused.
pub(super) struct Prefix<'a> {
    fingerprint: &'a Fingerprint,
    next_byte: Option<u8>,
    disk_bytes: u64,
}

impl Prefix<'_> {
    pub(super) fn bytes(&self) -> u64 {
        self.fingerprint.bytes()
    }

    pub(super) fn digest(&self) -> Digest {
        self.fingerprint.digest()
    }

    /// These bytes as the part that `position` has loaded.
    pub(super) fn part(&self, position: &Position) -> LoadedPart {
        let Self { fingerprint, next_byte, disk_bytes } = *self;
        let position = Position {
            v: VERSION,
            bytes: self.bytes(),
            xxh3: self.digest(),
            head: Some(fingerprint.head()),
            ..position.clone()
        };
        LoadedPart { position, last_byte: fingerprint.last_byte(), next_byte, disk_bytes }
    }
}

/// The start of a file, which is known to be what a position has loaded.
pub(super) struct LoadedPart {
    /// That position, in the present version.
    pub(super) position: Position,
    last_byte: Option<u8>,
    /// `None` if the file ends there.
    pub(super) next_byte: Option<u8>,
    disk_bytes: u64,
}

impl LoadedPart {
    /// Reads a file once, and pauses at those of the ascending `lengths` that it reaches.
    pub(super) fn scan(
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

    /// The part that `position` has loaded, if the file starts with it.
    pub(super) fn find(path: &Path, position: &Position) -> io::Result<Option<Self>> {
        let mut part = None;
        Self::scan(path, [position.bytes], |prefix| {
            part = (prefix.digest() == position.xxh3).then(|| prefix.part(position));
        })?;
        if part.is_none() && position.v == 1 && content_of(path)?.binary_format()?.is_some() {
            return Self::find_compressed(path, position);
        }
        Ok(part)
    }

    /// For a position of version 1, whose hash is of a Parquet or Arrow file as it is on disk.
    fn find_compressed(path: &Path, position: &Position) -> io::Result<Option<Self>> {
        if Fingerprint::of(std::fs::File::open(path)?)?.digest() != position.xxh3 {
            return Ok(None);
        }
        let fingerprint = &Fingerprint::of(content_of(path)?)?;
        Ok(Some(Prefix { fingerprint, next_byte: None, disk_bytes: 0 }.part(position)))
    }

    /// What is left to read of `source`, which starts with this part.
    pub(super) fn progress(&self, source: &Source) -> io::Result<Progress> {
        let Position { rows, bytes, xxh3, whole, .. } = self.position;
        let is_line_end = |byte| matches!(byte, b'\n' | b'\r');
        let is_in_line = !self.last_byte.is_none_or(is_line_end);
        let start = Start {
            rows,
            offset: bytes,
            xxh3,
            disk_bytes: self.disk_bytes,
            has_ended_lines: whole && !is_in_line,
            is_again: false,
        };
        let is_text = source.format.is_some_and(Format::is_text);
        Ok(match (source.format, self.next_byte) {
            (_, None) if whole || is_text => Progress::Whole,
            // A JSON object is complete at its closing brace, but a CSV record only at a line end.
            (Some(Format::Csv), Some(next)) if is_in_line && !is_line_end(next) => {
                Progress::LastLineGrown
            }
            // Only Arrow's stream form can be appended to: the other forms end in a footer.
            (Some(Format::Parquet), Some(_)) => Progress::Changed,
            (Some(Format::Arrow), Some(_))
                if content_of(source.path())?.starts_with(ARROW_FILE_MAGIC)? =>
            {
                Progress::Changed
            }
            (Some(Format::Parquet | Format::Arrow), _) => {
                let disk_bytes = match source.content()? {
                    (content, Some(file))
                        if source.format == Some(Format::Parquet) && !content.is_compressed() =>
                    {
                        super::columnar::parquet_bytes_before(&file, rows)?
                    }
                    _ => 0,
                };
                Progress::Part(Start { disk_bytes, ..start })
            }
            _ => Progress::Part(start),
        })
    }
}
