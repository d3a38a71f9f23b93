//! The decompressed bytes of an input, with look-ahead.
//!
//! Crates that detect compression read five bytes first. This reads only as many as it needs, so
//! that a short first record in a pipe is passed on at once, and a shorter file is not an error.

use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use flate2::bufread::MultiGzDecoder;

use crate::config::format::FormatKind;
use crate::stream::file_system;

pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
pub(crate) const ARROW_FILE_MAGIC: &[u8] = b"ARROW1\0\0";
const ARROW_STREAM_MAGIC: &[u8] = b"\xFF\xFF\xFF\xFF";
/// This includes the first byte of the Thrift struct that follows, so that a CSV header `PAR1,PAR2`
/// does not match.
const PARQUET_MAGIC: &[u8] = b"PAR1\x15";
pub(crate) const AVRO_MAGIC: &[u8] = b"Obj\x01";
const GZIP_MAGIC: &[u8] = b"\x1F\x8B";
const ZSTD_MAGIC: &[u8] = b"\x28\xB5\x2F\xFD";
/// Parallel zstd starts a file with a frame that decoders skip.
const ZSTD_SKIPPABLE_MAGIC: &[u8] = b"\x50\x2A\x4D\x18";

/// The kind of error for compressed data that is cut short or damaged.
pub(crate) const DAMAGED: io::ErrorKind = io::ErrorKind::InvalidData;

/// Counts the bytes taken from a file or stream, before any decompression.
#[derive(Clone, Default)]
pub(crate) struct Meter {
    bytes: Arc<AtomicU64>,
    /// Whether the last read has failed.
    has_failed: Arc<AtomicBool>,
}

impl Meter {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }
}

struct Metered<R>(R, Meter);

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer);
        self.1.has_failed.store(count.is_err(), Ordering::Relaxed);
        count.inspect(|count| _ = self.1.bytes.fetch_add(*count as u64, Ordering::Relaxed))
    }
}

/// Opens the content of the regular file at `path`.
pub(crate) fn content_of(path: &Path) -> io::Result<Content> {
    Content::new(file_system::open(path)?.reader_at(0))
}

/// The decompressed bytes of an input, which can be peeked at.
pub(crate) struct Content {
    reader: Box<dyn Read + Send>,
    /// Bytes that were peeked at, and not yet read.
    ahead: Vec<u8>,
    compression: Option<&'static str>,
    pub(crate) meter: Meter,
}

impl Content {
    /// Wraps `raw`, and detects compression by its magic number, as a stream has no file name.
    pub(crate) fn new(raw: impl Read + Send + 'static) -> io::Result<Self> {
        let meter = Meter::default();
        let mut plain = Self {
            reader: Box::new(Metered(raw, meter.clone())),
            ahead: Vec::new(),
            compression: None,
            meter: meter.clone(),
        };
        let (compression, reader): (_, Box<dyn Read + Send>) = if plain.starts_with(GZIP_MAGIC)? {
            let buffered = BufReader::with_capacity(64 << 10, plain);
            ("gzip", Box::new(MultiGzDecoder::new(buffered)))
        } else if plain.starts_with(ZSTD_MAGIC)? || plain.starts_with(ZSTD_SKIPPABLE_MAGIC)? {
            ("zstd", Box::new(zstd::Decoder::new(plain)?))
        } else {
            return Ok(plain);
        };
        Ok(Self { reader, ahead: Vec::new(), compression: Some(compression), meter })
    }

    pub(crate) fn is_compressed(&self) -> bool {
        self.compression.is_some()
    }

    /// Returns the byte `index` places ahead, without waiting for any later byte.
    pub(crate) fn peek(&mut self, index: usize) -> io::Result<Option<u8>> {
        while self.ahead.len() <= index {
            let mut buffer = [0; 512];
            match self.read_more(&mut buffer)? {
                0 => return Ok(None),
                count => self.ahead.extend_from_slice(&buffer[..count]),
            }
        }
        Ok(Some(self.ahead[index]))
    }

    pub(crate) fn starts_with(&mut self, magic: &[u8]) -> io::Result<bool> {
        for (index, &byte) in magic.iter().enumerate() {
            if self.peek(index)? != Some(byte) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns the binary format whose magic number the content starts with.
    pub(crate) fn binary_format(&mut self) -> io::Result<Option<FormatKind>> {
        Ok(if self.starts_with(PARQUET_MAGIC)? {
            Some(FormatKind::Parquet)
        } else if self.starts_with(ARROW_FILE_MAGIC)? || self.starts_with(ARROW_STREAM_MAGIC)? {
            Some(FormatKind::Arrow)
        } else if self.starts_with(AVRO_MAGIC)? {
            Some(FormatKind::Avro)
        } else {
            None
        })
    }

    fn read_more(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match (self.reader.read(buffer), self.compression) {
                (Err(error), _) if error.kind() == io::ErrorKind::Interrupted => {}
                // This also changes the error's kind, because Arrow's reader takes `UnexpectedEof`
                // for a clean end.
                (Err(error), Some(compression))
                    if !self.meter.has_failed.load(Ordering::Relaxed) =>
                {
                    return Err(io::Error::new(
                        DAMAGED,
                        format!(
                            "the {compression} data is cut short or damaged ({error}). Copy or \
                         compress it again."
                        ),
                    ));
                }
                (result, _) => return result,
            }
        }
    }
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ahead.is_empty() {
            return self.read_more(buffer);
        }
        let count = self.ahead.as_slice().read(buffer)?;
        self.ahead.drain(..count);
        Ok(count)
    }
}
