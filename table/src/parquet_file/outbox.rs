//! The bytes of a Parquet file that are encoded, and that the caller has yet to take.

use std::fs::File;
use std::io::{self, Read, Write};
use std::iter;

use bytes::Bytes;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use weir_storage::Result;

use crate::{DiskClaim, Scratch};

const PIECE_BYTES: usize = 1 << 20;

/// The next bytes of a file. Those that wait on local disk are read as they are taken.
pub type FileBytes = Box<dyn Iterator<Item = Result<Bytes>> + Send>;

pub(super) type FileWriter = SerializedFileWriter<Outbox>;
pub(super) type RowGroupWriter<'a> = SerializedRowGroupWriter<'a, Outbox>;

/// Collects bytes in memory, or in a spill file while it has one.
#[derive(Default)]
pub(super) struct Outbox {
    pub(super) memory: Vec<u8>,
    pub(super) spill: Option<File>,
}

impl Write for Outbox {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.spill {
            Some(file) => file.write(bytes),
            None => self.memory.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn in_memory(bytes: impl Into<Bytes>) -> FileBytes {
    Box::new(Some(bytes.into()).filter(|bytes| !bytes.is_empty()).into_iter().map(Ok))
}

/// The rest of a spill file.
pub(super) fn on_disk(file: File, claim: DiskClaim, scratch: Scratch) -> FileBytes {
    Box::new(iter::from_fn(move || {
        // The file counts against the disk's quota for as long as it is read.
        let _claim = &claim;
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        match (&file).take(PIECE_BYTES as u64).read_to_end(&mut piece) {
            Ok(0) => None,
            Ok(_) => Some(Ok(piece.into())),
            Err(cause) => Some(Err(scratch.failure(cause))),
        }
    }))
}
