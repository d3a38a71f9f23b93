//! Reads an Avro container file.
//!
//! `arrow-avro`'s own reader of these files trusts the sizes in them, so its blocks are read here.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::schema::Avro;
use super::walk::Walk;
use crate::limits::{CHUNK_ROWS_MAX, RECORD_BYTES_MAX};
use crate::names::quoted;
use crate::record::record_error::RecordError;
use crate::stream::content::AVRO_MAGIC;

const BLOCK_BYTES_MAX: usize = 4 * RECORD_BYTES_MAX;
const BLOCK_TOO_LARGE: &str = "a block is larger than the limit of 64 MiB";
const BATCH_BYTES: usize = 2 << 20;

pub(crate) struct Container<R> {
    input: BufReader<R>,
    avro: Avro,
    schema: SchemaRef,
    codec: String,
    /// The bytes that end the header and each block.
    marker: [u8; 16],
    /// The records that are read and not yet decoded, from the index `start`.
    block: Vec<u8>,
    start: usize,
    records_left: u64,
}

fn described(fault: RecordError) -> anyhow::Error {
    anyhow!("{}", fault.reason().to_string().trim_end_matches('.'))
}

impl<R: Read> Container<R> {
    pub(crate) fn open(input: R) -> Result<Self> {
        let (mut input, mut header, mut marker) = (BufReader::new(input), HashMap::new(), [0; 16]);
        ensure!(take(&mut input, 4)? == AVRO_MAGIC, "it does not start as an Avro container does");
        while let count = long(&mut input)?
            && count != 0
        {
            if count < 0 {
                long(&mut input)?;
            }
            for _ in 0..count.unsigned_abs() {
                let (key, value) = (bytes(&mut input)?, bytes(&mut input)?);
                if matches!(&key[..], b"avro.schema" | b"avro.codec") {
                    header.insert(key, String::from_utf8(value)?);
                }
            }
        }
        input.read_exact(&mut marker)?;
        let text = header.get(&b"avro.schema"[..]).context("it has no schema")?;
        let parsed =
            Avro::parse(text, std::iter::empty()).and_then(|it| Ok((it.columns()?.schema(), it)));
        let (schema, avro) = parsed.map_err(described).context("its schema")?;
        let codec = header.remove(&b"avro.codec"[..]).unwrap_or("null".to_owned());
        Ok(Self {
            input,
            avro,
            schema,
            codec,
            marker,
            block: Vec::new(),
            start: 0,
            records_left: 0,
        })
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    pub(crate) fn marker(&self) -> &[u8] {
        &self.marker
    }

    pub(crate) fn input(&self) -> &R {
        self.input.get_ref()
    }

    /// Returns the next rows. Those before a bad record come before its error.
    pub(crate) fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.records_left == 0 {
            ensure!(self.start == self.block.len(), "a block has bytes after its last record");
            if self.input.fill_buf()?.is_empty() {
                return Ok(None);
            }
            self.read_block()?;
        }
        let (mut rest, mut records) = (&self.block[self.start..], Vec::new());
        while records.len() < CHUNK_ROWS_MAX.min(self.records_left as usize) {
            match self.avro.split_off(&mut rest) {
                Ok(record) => records.push(record),
                Err(fault) if records.is_empty() => return Err(described(fault)),
                Err(_) => break,
            }
        }
        let batch = match self.avro.decode(&records, BATCH_BYTES) {
            Err((bad @ 1.., _)) => self.avro.decode(&records[..bad], BATCH_BYTES),
            outcome => outcome,
        };
        let batch = batch.map_err(|(_, fault)| described(fault))?;
        self.start += records[..batch.num_rows()].iter().map(|it| it.len()).sum::<usize>();
        self.records_left -= batch.num_rows() as u64;
        Ok(Some(batch))
    }

    fn read_block(&mut self) -> Result<()> {
        let (count, stored) = (u64::try_from(long(&mut self.input)?)?, bytes(&mut self.input)?);
        ensure!(
            take(&mut self.input, 16)? == self.marker,
            "a block does not end in the file's marker"
        );
        let limited = |reader: &mut dyn Read| {
            let mut block = Vec::new();
            reader.take(BLOCK_BYTES_MAX as u64 + 1).read_to_end(&mut block).map(|_| block)
        };
        self.block = match &*self.codec {
            "null" => stored,
            "deflate" => limited(&mut flate2::bufread::DeflateDecoder::new(&stored[..]))?,
            "zstandard" => limited(&mut zstd::Decoder::with_buffer(&stored[..])?)?,
            "snappy" => {
                let (compressed, checksum) =
                    stored.split_last_chunk().context("a block is too short")?;
                ensure!(snap::raw::decompress_len(compressed)? <= BLOCK_BYTES_MAX, BLOCK_TOO_LARGE);
                let (block, mut crc) =
                    (snap::raw::Decoder::new().decompress_vec(compressed)?, flate2::Crc::new());
                crc.update(&block);
                ensure!(
                    crc.sum() == u32::from_be_bytes(*checksum),
                    "a block does not match its checksum"
                );
                block
            }
            other => bail!(
                "its codec is {}, and weir reads deflate, snappy and zstandard",
                quoted(other)
            ),
        };
        ensure!(self.block.len() <= BLOCK_BYTES_MAX, BLOCK_TOO_LARGE);
        ensure!(count <= self.block.len() as u64, "a block has more records than bytes");
        (self.start, self.records_left) = (0, count);
        Ok(())
    }
}

fn take(input: &mut impl Read, count: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(count as u64).read_to_end(&mut bytes)?;
    ensure!(bytes.len() == count, "it ends early");
    Ok(bytes)
}

fn long(input: &mut impl Read) -> Result<i64> {
    let mut bytes = take(input, 1)?;
    while bytes.len() < 10 && bytes[bytes.len() - 1] >= 0x80 {
        bytes.extend(take(input, 1)?);
    }
    Walk::new(&bytes, None).long().map_err(described)
}

fn bytes(input: &mut impl Read) -> Result<Vec<u8>> {
    let length = usize::try_from(long(input)?).ok().filter(|it| *it <= BLOCK_BYTES_MAX);
    take(input, length.context(BLOCK_TOO_LARGE)?)
}
