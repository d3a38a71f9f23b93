//! One file or pipe among the inputs, and how it is opened.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use tokio_util::sync::CancellationToken;
use weir_storage::message;
use weir_writer::Message;

use crate::cancellation::CancellablePipe;
use crate::config::format::FormatKind;
use crate::error::{bail_input, bail_usage, unreadable};
use crate::format::columnar::reader::ColumnarReader;
use crate::format::hive::Folders;
use crate::format::text::reader::TextReader;
use crate::read_options::ReadOptions;
use crate::setting;
use crate::source::files::file_name::format_of;
use crate::source::files::position::{FILE, FileBookmark, path_key, path_of};
use crate::source::files::signature::StatSignature;
use crate::stream::byte_stream::{ByteStream, OpenFile, StartPosition, Unfinished};
use crate::stream::content::Content;
use crate::stream::file_info::FileIdentity;
use crate::stream::file_system;
use crate::stream::objects::changed;
use crate::stream::tail::Tail;

/// One file or stream.
pub(crate) struct InputFile {
    /// The name that messages use.
    pub(crate) name: Arc<str>,
    pub(crate) kind: InputKind,
    /// This is always set for a file once [`Self::check_format`] has passed.
    pub(crate) format: Option<FormatKind>,
    pub(crate) start: StartPosition,
    /// The canonical path of the input folder in which the file was found. `is_nested` says whether
    /// it is in a subfolder.
    pub(crate) folder: Option<Arc<Path>>,
    pub(crate) is_nested: bool,
    pub(crate) folders: Arc<Folders>,
    /// Whether its rows delete their keys. This is recorded in its position.
    pub(crate) deletes: bool,
    pub(crate) unfinished: Unfinished,
    /// A stream cannot be opened twice, so the reader that inference opened is kept here.
    pub(crate) kept: Option<Box<Opened>>,
}

#[derive(Clone)]
pub(crate) enum InputKind {
    /// A regular file, as it was at the time `listed`.
    File {
        canonical: PathBuf,
        bytes: u64,
        identity: FileIdentity,
        signature: StatSignature,
        listed: Instant,
    },
    Pipe(PathBuf),
    StandardInput,
}

pub(crate) enum Opened {
    Text(TextReader),
    Columnar(ColumnarReader),
}

impl InputFile {
    pub(crate) fn new(name: &str, kind: InputKind, format: Option<FormatKind>) -> Self {
        Self {
            name: name.into(),
            kind,
            format,
            start: StartPosition::default(),
            folder: None,
            is_nested: false,
            folders: Arc::default(),
            deletes: false,
            unfinished: Unfinished::Ignore,
            kept: None,
        }
    }

    /// Returns a copy that reads the same file from the same start, or `None` for a stream.
    pub(crate) fn again(&self) -> Option<Self> {
        let again =
            Self { start: self.start, ..Self::new(&self.name, self.kind.clone(), self.format) };
        Some(again).filter(|_| !self.is_stream())
    }

    pub(crate) fn is_stream(&self) -> bool {
        !matches!(self.kind, InputKind::File { .. })
    }

    pub(crate) fn holds_letters(&self) -> bool {
        self.format == Some(FormatKind::DeadLetters)
    }

    pub(crate) fn bytes_left(&self) -> Option<u64> {
        match self.kind {
            InputKind::File { bytes, .. } => Some(bytes.saturating_sub(self.start.disk_bytes)),
            _ => None,
        }
    }

    /// Returns the input's path, which is canonical for a regular file.
    pub(crate) fn path(&self) -> &Path {
        match &self.kind {
            InputKind::File { canonical: path, .. } | InputKind::Pipe(path) => path,
            InputKind::StandardInput => Path::new("/dev/stdin"),
        }
    }

    pub(crate) fn identity(&self) -> Option<FileIdentity> {
        match self.kind {
            InputKind::File { identity, .. } => Some(identity),
            _ => None,
        }
    }

    pub(crate) fn signature(&self) -> StatSignature {
        match self.kind {
            InputKind::File { signature, .. } => signature,
            _ => StatSignature::default(),
        }
    }

    /// Returns the key of this file's position, or `None` for a stream.
    pub(crate) fn position_key(&self) -> Option<String> {
        (!self.is_stream()).then(|| path_key(FILE, self.path()))
    }

    /// Takes the format from the old name in `key`, if the file's new name implies none.
    pub(crate) fn take_format_of(&mut self, key: &str) {
        self.format = self.format.or_else(|| format_of(path_of(key)));
    }

    /// Fails if a file's format is unknown. Only files that will be read need this check, since a
    /// loaded file may have any name.
    pub(crate) fn check_format(&self) -> Result<()> {
        if self.format.is_none() && !self.is_stream() {
            bail_usage!(
                format!("the name of {} does not tell its format. Pass ", self.name),
                setting::FORMAT,
                " csv, jsonl, parquet, arrow or avro; save a spreadsheet as CSV and unpack an \
                 archive first.",
                if self.is_nested {
                    message!(" ", setting::SUBFOLDERS, " skip leaves subfolders out.")
                } else {
                    Message::default()
                }
            );
        }
        Ok(())
    }

    /// Returns whether a file has a record. It is false for a stream or an unreadable file.
    pub(crate) fn has_rows(&self, options: &ReadOptions) -> bool {
        match self.again().map(|mut file| file.open(options)) {
            Some(Ok(Opened::Text(text))) => text.has_records(),
            Some(Ok(Opened::Columnar(file))) => file.has_rows(),
            // Any error is reported when the file is loaded.
            _ => false,
        }
    }

    /// Returns whether this is a CSV file whose last column is one of `columns`.
    pub(crate) fn ends_in_one_of(&self, columns: &[String], options: &ReadOptions) -> bool {
        let Some(Ok(Opened::Text(text))) = self.again().map(|mut file| file.open(options)) else {
            return false;
        };
        let last = text.last_column().map(weir_writer::column_name);
        last.is_some_and(|last| columns.iter().any(|column| column.eq_ignore_ascii_case(&last)))
    }

    /// Opens the input at its start. For a stream, this waits for the first bytes.
    pub(crate) fn open(&mut self, options: &ReadOptions) -> Result<Opened> {
        if let Some(opened) = self.kept.take() {
            return Ok(*opened);
        }
        self.check_format()?;
        let (name, mut stream) = (&self.name, self.bytes(&options.cancellation)?);
        let binary = stream.content.binary_format().map_err(|error| unreadable(name, error))?;
        let format = match (self.format, binary) {
            (Some(named), Some(found)) if named != found => bail_input!(
                "{name} holds {found:?} data. Pass ",
                setting::FORMAT,
                format!(" {}.", format!("{found:?}").to_lowercase())
            ),
            (named, found) => named.or(found),
        };
        let is_empty = stream.content.peek(0).map_err(|error| unreadable(name, error))?.is_none();
        // A producer with no rows may write nothing to a pipe, but an empty Parquet or Arrow file
        // is a failed export.
        let is_silent = is_empty && self.is_stream();
        Ok(match format {
            Some(format) if !format.is_text() && !is_silent => {
                Opened::Columnar(ColumnarReader::open(stream, format, &options.unpacker)?)
            }
            _ => Opened::Text(TextReader::open(stream, format, options)?),
        })
    }

    pub(crate) fn keep_if_stream(&mut self, opened: Opened) {
        self.kept = self.is_stream().then(|| Box::new(opened));
    }

    fn bytes(&self, cancellation: &CancellationToken) -> Result<ByteStream> {
        let pipe =
            |file: File| Ok((Content::new(CancellablePipe(file, cancellation.clone()))?, None));
        let open = || match &self.kind {
            InputKind::File { identity, bytes, listed, .. } => {
                let file = self.open_file(*identity, *bytes, *listed)?;
                Ok((Content::new(file.raw.reader_at(0))?, Some(file)))
            }
            InputKind::Pipe(path) => pipe(File::open(path)?),
            // The standard library's buffer would hide from `poll` the bytes that it holds.
            InputKind::StandardInput => pipe(io::stdin().as_fd().try_clone_to_owned()?.into()),
        };
        let (content, file) = open().map_err(|error| unreadable(&self.name, error))?;
        Ok(ByteStream { name: self.name.clone(), content, start: self.start, file })
    }

    /// Opens the file, which must still have this `identity`. `bytes` is its size when it was
    /// `listed`.
    fn open_file(
        &self,
        identity: FileIdentity,
        bytes: u64,
        listed: Instant,
    ) -> io::Result<OpenFile> {
        let raw = file_system::open(self.path())?;
        // After a rotation, the file with this name may be one that is loaded already.
        if raw.info()?.identity != identity {
            return Err(changed("another file has taken its name since this run began"));
        }
        let seen_since = if raw.bytes() == bytes { listed } else { Instant::now() };
        let bookmark = FileBookmark {
            key: path_key(FILE, self.path()),
            folders: self.folders.values.clone(),
            deletes: self.deletes,
            signature: self.signature(),
        };
        let (name, kind) = (self.name.clone(), self.kind.clone());
        let reopen = move |start| {
            Self { start, ..Self::new(&name, kind.clone(), None) }.bytes(&CancellationToken::new())
        };
        Ok(OpenFile {
            tail: Tail::new(
                raw.clone(),
                self.path().to_owned(),
                seen_since,
                self.start.has_ended_lines,
            ),
            raw,
            bookmark: Arc::new(bookmark),
            unfinished: self.unfinished,
            reopen: Arc::new(reopen),
        })
    }
}
