//! One open file that several threads read at once.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::stream::file_info::FileInfo;
use crate::stream::objects::{OpenObject, changed};

/// The first request of a reader of an object is for this many bytes. Each later one is for twice as many,
/// up to the second number.
const REQUEST_BYTES: (u64, u64) = (64 << 10, 4 << 20);

/// A file, up to the length that it had when it was opened.
///
/// Everything goes through one descriptor, or to one version of an object. So the fingerprint and the rows
/// come from the same file even if another takes its name meanwhile.
#[derive(Clone)]
pub(crate) struct SharedFile {
    file: Arc<Opened>,
    bytes: u64,
}

enum Opened {
    Local(File),
    Object(Box<OpenObject>),
}

impl SharedFile {
    pub(crate) fn new(file: File) -> io::Result<Self> {
        Ok(Self { bytes: file.metadata()?.len(), file: Arc::new(Opened::Local(file)) })
    }

    pub(super) fn of_object(object: OpenObject) -> Self {
        Self { bytes: object.object.bytes, file: Arc::new(Opened::Object(object.into())) }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// An object appears whole, and never grows.
    pub(crate) fn is_object(&self) -> bool {
        matches!(*self.file, Opened::Object(_))
    }

    /// Describes the file as it is now.
    pub(crate) fn info(&self) -> io::Result<FileInfo> {
        match &*self.file {
            Opened::Local(file) => Ok(FileInfo::of_local(&file.metadata()?)),
            Opened::Object(open) => Ok(FileInfo::of_object(&open.path, &open.object)),
        }
    }

    pub(crate) fn reader_at(&self, offset: u64) -> FileCursor {
        FileCursor {
            file: self.clone(),
            offset,
            ahead: Bytes::new(),
            request_bytes: REQUEST_BYTES.0,
        }
    }
}

/// Reads a [`SharedFile`] from an offset of its own.
pub(crate) struct FileCursor {
    file: SharedFile,
    offset: u64,
    /// The bytes of an object from `offset` on that have been fetched.
    ahead: Bytes,
    request_bytes: u64,
}

impl Read for FileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.file.bytes.saturating_sub(self.offset);
        let wanted = left.min(buffer.len() as u64) as usize;
        let count = match &*self.file.file {
            Opened::Local(file) => file.read_at(&mut buffer[..wanted], self.offset)?,
            Opened::Object(object) => {
                if self.ahead.is_empty() && wanted > 0 {
                    self.ahead =
                        object.read(self.offset..self.offset + left.min(self.request_bytes))?;
                    self.request_bytes = REQUEST_BYTES.1.min(2 * self.request_bytes);
                }
                (&self.ahead.split_to(wanted.min(self.ahead.len()))[..]).read(buffer)?
            }
        };
        if count == 0 && wanted > 0 {
            return Err(changed("the file shrank while it was being read"));
        }
        self.offset += count as u64;
        Ok(count)
    }
}

impl Seek for FileCursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(delta) => self.file.bytes.checked_add_signed(delta),
            SeekFrom::Current(delta) => self.offset.checked_add_signed(delta),
        };
        self.offset = offset.ok_or_else(|| io::Error::other("the file is too short"))?;
        self.ahead.clear();
        Ok(self.offset)
    }
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.bytes
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<FileCursor>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        // Only page headers are read this way, and they are short.
        Ok(BufReader::with_capacity(1024, self.reader_at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.bytes {
            return Err(ParquetError::EOF("the file is too short".to_owned()));
        }
        match &*self.file {
            Opened::Object(_) if length == 0 => Ok(Bytes::new()),
            Opened::Object(object) => Ok(object.read(start..start + length as u64)?),
            Opened::Local(file) => {
                let mut buffer = vec![0; length];
                file.read_exact_at(&mut buffer, start)?;
                Ok(buffer.into())
            }
        }
    }
}
