//! Reads pages from a row group's copy on local disk.
//!
//! The `parquet` crate's reader for a `File` takes four system calls for a page and four for its
//! header. That is much of the time for the small pages of a table with many columns.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

/// Most page headers are shorter than this.
const HEADER_BYTES: usize = 256;

/// The file, and the position at which this handle reads.
#[derive(Clone)]
pub(super) struct DiskCopy {
    file: Arc<File>,
    length: u64,
    position: u64,
}

impl DiskCopy {
    pub(super) fn new(file: File, length: u64) -> Self {
        Self { file: Arc::new(file), length, position: 0 }
    }
}

impl Read for DiskCopy {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Length for DiskCopy {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for DiskCopy {
    type T = BufReader<Self>;

    fn get_read(&self, position: u64) -> Result<Self::T> {
        Ok(BufReader::with_capacity(HEADER_BYTES, Self { position, ..self.clone() }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        if start.saturating_add(length as u64) > self.length {
            return Err(ParquetError::EOF("a page ends after its row group".into()));
        }
        let mut page = vec![0; length];
        self.file.read_exact_at(&mut page, start)?;
        Ok(page.into())
    }
}
