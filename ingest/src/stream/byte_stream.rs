//! An opened file or pipe, as a format sees it.

use std::sync::Arc;

use anyhow::Result;

use crate::stream::content::Content;
use crate::stream::fingerprint::{Digest, Fingerprint};
use crate::stream::shared_file::SharedFile;
use crate::stream::tail::Tail;

/// The content of one input from its first byte, and how much of it the table has.
pub(crate) struct ByteStream {
    /// What messages call it.
    pub(crate) name: Arc<str>,
    pub(crate) content: Content,
    pub(crate) start: StartPosition,
    /// Nothing for a pipe, which has no positions and can be read only once.
    pub(crate) file: Option<OpenFile>,
}

pub(crate) struct OpenFile {
    pub(crate) raw: SharedFile,
    pub(crate) bookmark: Arc<dyn Bookmark>,
    pub(crate) tail: Tail,
    pub(crate) unfinished: Unfinished,
    pub(crate) reopen: Reopen,
}

/// Opens the same file once more at the given start, for a pass that only looks at it.
pub(crate) type Reopen = Arc<dyn Fn(StartPosition) -> Result<ByteStream> + Send + Sync>;

/// Makes the positions of one file as it is read.
pub(crate) trait Bookmark: Send + Sync {
    /// The key and the value to store once the file's first `rows` rows are committed. `loaded`
    /// covers their bytes, and `whole` says that the file has no more.
    fn at(&self, loaded: &Fingerprint, rows: u64, whole: bool) -> (String, String);
}

/// Where reading starts.
#[derive(Clone, Copy, Default)]
pub(crate) struct StartPosition {
    pub(crate) rows: u64,
    /// How many bytes were hashed when the table loaded those rows. Text goes on after them.
    pub(crate) offset: u64,
    /// Their hash, by which reading notices that the file has changed since it was compared.
    pub(crate) xxh3: Digest,
    /// About how much of the file on disk comes before, for the progress bar.
    pub(crate) disk_bytes: u64,
    /// The file was loaded whole before, and then ended in a line end.
    pub(crate) has_ended_lines: bool,
    /// The table may have loaded these rows before: the file is replayed.
    pub(crate) is_replayed: bool,
    /// The last loaded record was only the start of one, so its row is retracted and it is read again.
    pub(crate) retracts_last_record: bool,
}

/// What reading does at a last line that is still being written. It never takes that line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unfinished {
    /// For a pass that only looks at the file.
    Ignore,
    Report,
    Stop,
}
