//! The end of a Parquet file: its footer, and the checksums that weir puts just before it.
//!
//! ```text
//! PAR1 | row groups | checksums as JSON | their length | CRC-32 | MAGIC | footer | its length | PAR1
//! ```
//!
//! Other readers find the row groups through the footer's offsets, so they never see the bytes in
//! between. The checksums cover everything before them. The CRC-32 covers the checksums, their
//! length, and everything after the magic. Numbers are four bytes, little-endian.
//!
//! A key in the footer also records that the file has checksums. So damage to either the key or the
//! magic cannot make the file look as if it never had any.

use bytes::{Buf, BufMut, Bytes};
use parquet::file::metadata::{
    FileMetaData, FooterTail, KeyValue, ParquetMetaData, ParquetMetaDataOptions,
    ParquetMetaDataReader,
};
use weir_storage::Result;

use super::encoding::ROOT_NAME;
use super::outbox::FileWriter;
use crate::region::Region;
use crate::region::checksums::{Checksums, crc32};

const MAGIC: &[u8; 8] = b"\xffweirSUM";
const CHECKSUMS_KEY: &str = "weir.checksums";

/// The length of the checksums, the CRC-32 and the magic.
const SEAL_BYTES: usize = 16;
/// The footer's length and `PAR1`.
const TAIL_BYTES: usize = 8;
const END_BYTES_GUESS: u64 = 64 << 10;

/// Returns the end of a file. All earlier bytes must have been taken from the writer and added to
/// `checksums`.
pub(super) fn write(
    mut file: FileWriter,
    checksums: &Checksums,
) -> parquet::errors::Result<Vec<u8>> {
    file.append_key_value_metadata(KeyValue::new(CHECKSUMS_KEY.into(), "crc32".to_owned()));
    // The footer does not contain its own offset, so bytes can be inserted before it afterwards.
    let footer = file.into_inner()?.memory;
    let mut end = checksums.to_json().into_bytes();
    end.put_u32_le(end.len() as u32);
    end.put_u32_le(crc32(&[&end, &footer]));
    Ok([&end[..], MAGIC, &footer].concat())
}

/// Reads the metadata of `file`. Read the rows from the returned region, which verifies their
/// checksums if the file has any.
pub(super) async fn read(file: Region) -> Result<(ParquetMetaData, Region)> {
    let mut end = End::read(&file).await?;
    let tail = end.last(TAIL_BYTES).await?;
    let tail = FooterTail::try_from(&tail[..]).map_err(|cause| file.damaged(cause))?;
    let footer_bytes = tail.metadata_length() + TAIL_BYTES;
    let checked = end.checked_rows(footer_bytes).await?;

    // Keep the page counts. They are used to estimate page sizes, and a copied row group must
    // preserve them.
    let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
    let footer = end.last(footer_bytes).await?.slice(..tail.metadata_length());
    let metadata = ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options))
        .map_err(|cause| file.damaged(cause))?;
    if checked.is_none() && promises_checksums(metadata.file_metadata()) {
        return Err(file.damaged("its checksums are missing"));
    }
    Ok((metadata, checked.unwrap_or(file)))
}

/// Whether weir wrote the file. The footer's keys do not prove that, since a program that rewrites
/// a file may copy them.
pub(super) fn is_written_by_weir(file: &FileMetaData) -> bool {
    file.schema().name() == ROOT_NAME
        && file.created_by().is_some_and(|writer| writer.starts_with("parquet-rs "))
}

fn promises_checksums(file: &FileMetaData) -> bool {
    let mut entries = file.key_value_metadata().into_iter().flatten();
    is_written_by_weir(file) && entries.any(|entry| entry.key == CHECKSUMS_KEY)
}

/// The last bytes of a file, of which more are fetched when they are needed.
struct End<'a> {
    file: &'a Region,
    bytes: Bytes,
}

impl<'a> End<'a> {
    async fn read(file: &'a Region) -> Result<Self> {
        let start = file.length().saturating_sub(END_BYTES_GUESS);
        Ok(Self { file, bytes: file.read(start..file.length()).await? })
    }

    async fn last(&mut self, count: usize) -> Result<Bytes> {
        if count > self.bytes.len() {
            let length = self.file.length();
            let start = (length.checked_sub(count as u64))
                .ok_or_else(|| self.file.damaged("its footer is longer than the file"))?;
            // Fetch extra bytes for the checksums, which are read next and are usually much shorter
            // than such a footer.
            let start = start.saturating_sub(count as u64 / 2);
            self.bytes = self.file.read(start..length).await?;
        }
        Ok(self.bytes.slice(self.bytes.len() - count..))
    }

    /// Returns the region that the checksums cover, or `None` if no checksums precede the last
    /// `footer_bytes`.
    async fn checked_rows(&mut self, footer_bytes: usize) -> Result<Option<Region>> {
        let (file, sealed_bytes) = (self.file, SEAL_BYTES + footer_bytes);
        if sealed_bytes as u64 > file.length() {
            return Ok(None);
        }
        let mut seal = self.last(sealed_bytes).await?;
        let (json_bytes, expected) = (seal.get_u32_le() as usize, seal.get_u32_le());
        let Some(footer) = seal.strip_prefix(MAGIC) else { return Ok(None) };
        let end = self.last(json_bytes + sealed_bytes).await?;
        if crc32(&[&end[..json_bytes + size_of::<u32>()], footer]) != expected {
            return Err(file.damaged("its footer does not match its checksum"));
        }
        let checksums = Checksums::from_json(&file.name(), &end[..json_bytes])?;
        file.part(0..file.length() - end.len() as u64).with_checksums(checksums).map(Some)
    }
}
