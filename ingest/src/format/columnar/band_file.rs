//! The temporary file in which the bands of a row group wait.
//!
//! Each batch is one frame: its length, and its Arrow IPC, compressed and then encrypted. The rows
//! have not been edited yet, so they may hold values that must never reach a disk. The key exists
//! only in memory.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Error, Result, anyhow, ensure};
use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use zstd::bulk::{Compressor, Decompressor};

/// A frame begins with its stored size and its size before compression.
const HEADER_BYTES: usize = 2 * size_of::<u64>();

pub(super) struct BandFile {
    file: File,
    key: LessSafeKey,
    decompressor: Decompressor<'static>,
    /// The frames that each band has left.
    bands: Vec<(Range<u64>, StreamDecoder)>,
}

impl BandFile {
    /// Stores one band after another. All must cut their rows into batches alike.
    pub(super) fn of<Band: Iterator<Item = Result<RecordBatch>>>(
        bands: impl Iterator<Item = Result<Band>>,
    ) -> Result<Self> {
        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret)?;
        let mut file = Self {
            file: tempfile::tempfile().map_err(failure)?,
            key: LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &secret)?),
            decompressor: Decompressor::new()?,
            bands: Vec::new(),
        };
        let mut compressor = Compressor::new(1)?;
        for band in bands {
            file.append(band?, &mut compressor)?;
        }
        Ok(file)
    }

    fn append(
        &mut self,
        band: impl Iterator<Item = Result<RecordBatch>>,
        compressor: &mut Compressor<'_>,
    ) -> Result<()> {
        let start = self.bands.last().map_or(0, |(last, _)| last.end);
        let (mut end, mut stream) = (start, None);
        for batch in band {
            let batch = batch?;
            let stream = match &mut stream {
                Some(stream) => stream,
                None => stream.insert(StreamWriter::try_new(Vec::new(), batch.schema_ref())?),
            };
            stream.write(&batch)?;
            let plain = std::mem::take(stream.get_mut());
            let mut content = compressor.compress(&plain)?;
            self.key.seal_in_place_append_tag(nonce(end), Aad::empty(), &mut content)?;
            let header = [content.len(), plain.len()].map(|size| (size as u64).to_le_bytes());
            let frame = [header.as_flattened(), &content].concat();
            self.file.write_all(&frame).map_err(failure)?;
            end += frame.len() as u64;
        }
        self.bands.push((start..end, StreamDecoder::new()));
        Ok(())
    }

    /// Returns the next batch of every band.
    pub(super) fn next_batches(&mut self) -> Result<Option<Vec<RecordBatch>>> {
        if self.bands.iter().all(|(frames, _)| frames.is_empty()) {
            return Ok(None);
        }
        let next = |(frames, stream): &mut (Range<u64>, StreamDecoder)| {
            ensure!(!frames.is_empty(), "the columns of a row group do not have the same rows");
            let (start, mut header) = (frames.start, [[0; 8]; 2]);
            self.file.read_exact_at(header.as_flattened_mut(), start).map_err(failure)?;
            let [stored, plain] = header.map(|size| u64::from_le_bytes(size) as usize);
            let mut frame = vec![0; stored];
            self.file.read_exact_at(&mut frame, start + HEADER_BYTES as u64).map_err(failure)?;
            frames.start += (HEADER_BYTES + stored) as u64;
            let frame = self.key.open_in_place(nonce(start), Aad::empty(), &mut frame)?;
            let mut plain = Buffer::from_vec(self.decompressor.decompress(frame, plain)?);
            stream.decode(&mut plain)?.context("a temporary file lacks a batch")
        };
        self.bands.iter_mut().map(next).collect::<Result<_>>().map(Some)
    }
}

/// No two frames of a file have the same offset, and no two files the same key.
fn nonce(offset: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&offset.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

fn failure(error: io::Error) -> Error {
    anyhow!(
        "a row group with so many columns is read through a temporary file, which failed ({error}). \
         Set TMPDIR to a writable folder with free space."
    )
}
