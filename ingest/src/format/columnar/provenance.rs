//! Locates the rows of a Parquet or Arrow input, for messages and positions.

use std::sync::Arc;

use anyhow::{Error, anyhow};
use weir_storage::error;

use crate::cancellation::is_cancellation;
use crate::config::format::FormatKind;
use crate::record::records::Provenance;
use crate::setting;
use crate::stream::byte_stream::Bookmark;
use crate::stream::fingerprint::Fingerprint;

/// The end of a file that no chunk has marked as fully loaded.
pub(crate) struct End {
    pub(crate) rows: u64,
    /// The input bytes that no chunk has accounted for.
    pub(crate) input_bytes: u64,
}

/// The provenance of all rows of one input.
pub(crate) struct RowProvenance {
    pub(crate) name: Arc<str>,
    pub(crate) stored_as: Option<(Arc<dyn Bookmark>, Fingerprint)>,
    /// The number of rows that the table has already loaded.
    pub(crate) loaded_rows: u64,
    /// The approximate bytes on disk after the loaded rows, or `None` for a stream.
    pub(crate) bytes_left: Option<u64>,
}

impl RowProvenance {
    pub(crate) fn refuse(&self, row: u64, problem: &Error) -> Error {
        anyhow!("{}: {problem}", self.origin(row))
    }
}

impl Provenance for RowProvenance {
    fn origin(&self, row: u64) -> String {
        format!("{}, row {}", self.name, row + 1)
    }

    fn positions(&self, rows: u64, is_last: bool) -> Vec<(String, String)> {
        let stored_as = self.stored_as.iter();
        stored_as.map(|(bookmark, whole)| bookmark.at(whole, rows, is_last)).collect()
    }
}

pub(crate) fn damaged(place: &str, format: FormatKind, error: impl Into<Error>) -> Error {
    let error = error.into();
    if is_cancellation(&*error) {
        return error;
    }
    error!(InvalidInput, [
        "{place}: cannot read this as {format:?} ({error:#}). If the data is cut short or damaged, \
         copy or export it again; if it is in another format, pass ", setting::FORMAT, "."
    ]).into()
}
