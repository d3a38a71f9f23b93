//! An opened file or pipe, as a format sees it.

use std::sync::Arc;

use anyhow::Result;

use crate::stream::content::Content;
use crate::stream::fingerprint::{Digest, Fingerprint};
use crate::stream::shared_file::SharedFile;
use crate::stream::tail::Tail;

/// The content of one input from its first byte, and how much of it the table has.
pub(crate) struct ByteStream {
    /// The name that messages use.
    pub(crate) name: Arc<str>,
    pub(crate) content: Content,
    pub(crate) start: StartPosition,
    /// `None` for a pipe, which has no positions and can be read only once.
    pub(crate) file: Option<OpenFile>,
}

pub(crate) struct OpenFile {
    pub(crate) raw: SharedFile,
    pub(crate) bookmark: Arc<dyn Bookmark>,
    pub(crate) tail: Tail,
    pub(crate) unfinished: Unfinished,
    pub(crate) reopen: Reopen,
}

/// Reopens the same file at the given start, for a pass that inspects it without loading it.
pub(crate) type Reopen = Arc<dyn Fn(StartPosition) -> Result<ByteStream> + Send + Sync>;

/// Makes the positions of one file as it is read.
pub(crate) trait Bookmark: Send + Sync {
    /// Returns the position to store once the file's first `rows` rows are committed. `loaded`
    /// covers their bytes, and `whole` means that the file has no more.
    fn at(&self, loaded: &Fingerprint, rows: u64, whole: bool) -> (String, String);
}

/// Where reading starts.
#[derive(Clone, Copy, Default)]
pub(crate) struct StartPosition {
    pub(crate) rows: u64,
    /// How many bytes were hashed when the table loaded those rows. Text goes on after them.
    pub(crate) offset: u64,
    /// The hash of those bytes, by which the reader detects that the file has changed since it was
    /// compared.
    pub(crate) xxh3: Digest,
    /// The approximate bytes on disk before the start, for progress reports.
    pub(crate) disk_bytes: u64,
    /// Whether an earlier run loaded the whole file, and it then ended with a line end.
    pub(crate) has_ended_lines: bool,
    /// Whether the file is replayed, so that the table may have loaded these rows before.
    pub(crate) is_replayed: bool,
    /// Whether the last loaded record was incomplete, so that its row is retracted and it is read
    /// again.
    pub(crate) retracts_last_record: bool,
}

/// What the reader does about a last line that is still being written. It never loads that line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unfinished {
    /// Skips the line silently, for a pass that only inspects the file.
    Ignore,
    Report,
    Stop,
}
