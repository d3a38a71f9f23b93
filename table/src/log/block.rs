//! The frame around a log block, with the block's checksums.
//!
//! One entry of the header holds [`CHECKSUMS_MARK`], the header's own CRC-32 in hexadecimal digits,
//! and the checksums of the content. A Parquet block lists none, since the Parquet file inside it
//! has its own.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use weir_storage::{Result, Storage, fail};
use weir_timeline::{InstantTime, LiveFile};

use crate::region::Region;
use crate::region::checksums::{Checksums, crc32};

const MAGIC: &[u8] = b"#HUDI#";
const FORMAT_VERSION: i32 = 1;

/// The version of the content of Avro and delete blocks.
pub(super) const CONTENT_VERSION: i32 = 3;

/// The magic and the size that follows it.
const LEAD_BYTES: u64 = 14;
/// An empty footer and the size that follows it.
const TAIL_BYTES: usize = 12;
const HEADER_BYTES_GUESS: u64 = 16 << 10;

const COMMAND_BLOCK: i32 = 0;

const INSTANT_TIME: i32 = 0;
const SCHEMA: i32 = 2;
const COMPACTED_BLOCK_TIMES: i32 = 4;
const IS_PARTIAL: i32 = 7;

/// The header key for the checksums. Hudi's readers fail on an unknown header key and on any footer
/// key. So this reuses Hudi's `COMMAND_BLOCK_TYPE`, which they read only in command blocks.
const CHECKSUMS: i32 = 3;
/// The prefix of that entry's value. Either it or the key shows that a block has checksums, so
/// damage to one of them cannot disable the check.
const CHECKSUMS_MARK: &str = "weir.checksums:";

/// The header entry of a delete block in which the int 0 is a real ordering value. It reuses Hudi's
/// `TARGET_INSTANT_TIME`, which too is read only in command blocks.
const ZEROS: (i32, &str) = (1, "weir.ordered.by.zero");
const CRC_DIGITS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockType {
    Delete = 1,
    Avro = 3,
    Parquet = 5,
}

/// A block of a committed log file.
#[derive(Debug)]
pub(crate) struct Block {
    pub(crate) block_type: BlockType,
    /// The Avro schema of its records.
    pub(crate) schema: Arc<str>,
    /// Whether its records are partial updates, which set only the columns of that schema.
    pub(crate) is_partial: bool,
    /// Whether its deletes are ordered by the int 0, which otherwise stands for no ordering value.
    pub(crate) has_real_zeros: bool,
    pub(crate) content: Region,
}

/// The bytes that go before and after a block's content.
pub(super) fn frame(
    block_type: BlockType,
    instant: InstantTime,
    schema: &str,
    has_real_zeros: bool,
    content: &[Bytes],
) -> (Bytes, Bytes) {
    let content_bytes: usize = content.iter().map(Bytes::len).sum();
    let mut checksums = Checksums::default();
    if block_type != BlockType::Parquet {
        checksums.add(content.iter().map(|part| &part[..]));
    }
    let checksums = checksums.to_json();
    let (instant, marked) =
        (instant.to_string(), format!("{CHECKSUMS_MARK}{:CRC_DIGITS$}{checksums}", ""));
    let mut entries = vec![(INSTANT_TIME, &*instant), (SCHEMA, schema)];
    entries.extend(has_real_zeros.then_some(ZEROS).into_iter().chain([(CHECKSUMS, &*marked)]));
    let mut header = Vec::new();
    header.put_i32(FORMAT_VERSION);
    header.put_i32(block_type as i32);
    header.put_i32(entries.len() as i32);
    for (key, text) in entries {
        header.put_i32(key);
        header.put_i32(text.len() as i32);
        header.put_slice(text.as_bytes());
    }
    let digits_end = LEAD_BYTES as usize + header.len() - checksums.len();
    header.put_u64(content_bytes as u64);
    let size = (header.len() + content_bytes + TAIL_BYTES) as u64;
    let mut before = [MAGIC, &size.to_be_bytes(), &header].concat();
    let digits = digits_end - CRC_DIGITS..digits_end;
    let crc = header_crc(&before, &digits);
    before[digits].copy_from_slice(crc.as_bytes());
    let after = [&0i32.to_be_bytes()[..], &(size + LEAD_BYTES - 8).to_be_bytes()].concat();
    (before.into(), after.into())
}

/// The CRC-32 of everything before a block's content, except the `digits` that store it.
fn header_crc(header: &[u8], digits: &Range<usize>) -> String {
    format!("{:0CRC_DIGITS$x}", crc32(&[&header[..digits.start], &header[digits.end..]]))
}

struct Header {
    /// The bytes from the magic up to the content.
    bytes: Bytes,
    size: u64,
    block_type: i32,
    entries: BTreeMap<i32, Bytes>,
    /// Where in `bytes` the text of the entry with the checksums lies.
    checksums: Option<Range<usize>>,
    content_bytes: u64,
}

impl Header {
    /// Parses a header. Returns `None` if `all` ends before the header does.
    fn parse(all: Bytes) -> Option<Self> {
        let mut bytes = all.clone();
        let take = |bytes: &mut Bytes, length: usize| {
            (length <= bytes.len()).then(|| bytes.split_to(length))
        };
        take(&mut bytes, MAGIC.len())?;
        let size = bytes.try_get_u64().ok()?;
        let (_version, block_type) = (bytes.try_get_i32().ok()?, bytes.try_get_i32().ok()?);
        let (mut entries, mut checksums) = (BTreeMap::new(), None);
        for _ in 0..bytes.try_get_u32().ok()? {
            let (key, length) = (bytes.try_get_i32().ok()?, bytes.try_get_u32().ok()?);
            let start = all.len() - bytes.len();
            let text = take(&mut bytes, length as usize)?;
            if key == CHECKSUMS && block_type != COMMAND_BLOCK
                || text.starts_with(CHECKSUMS_MARK.as_bytes())
            {
                checksums = Some(start..start + text.len());
            }
            entries.insert(key, text);
        }
        let content_bytes = bytes.try_get_u64().ok()?;
        let bytes = all.slice(..all.len() - bytes.len());
        Some(Self { bytes, size, block_type, entries, checksums, content_bytes })
    }

    /// Returns the content's checksums from `entry`, or `None` if the header does not match its own
    /// CRC.
    fn checked(&self, entry: &Range<usize>) -> Option<&[u8]> {
        let start = entry.start + CHECKSUMS_MARK.len();
        let digits = start..start + CRC_DIGITS;
        let checksums = self.bytes.get(digits.end..entry.end)?;
        (header_crc(&self.bytes, &digits).as_bytes() == &self.bytes[digits]).then_some(checksums)
    }
}

/// Finds the committed blocks of a log file. It fails on a damaged one, which Hudi's readers would skip.
///
/// Hudi 0.x may append the blocks of failed writes and of their rollbacks to a log. The commits say whose
/// blocks count, so a rollback's block is not needed.
pub(crate) async fn scan(storage: &Storage, log: &LiveFile) -> Result<Vec<Block>> {
    let (file, mut blocks) = (&Region::of_file(storage, log).await?, Vec::new());
    let (mut start, mut has_last_commit) = (0, false);
    while start < file.length() && !(has_last_commit && start == log.size) {
        let damaged = |what: &str| file.damaged(format!("the log block at byte {start} {what}"));
        let mut guess = HEADER_BYTES_GUESS;
        let header = loop {
            let bytes = file.read(start..file.length().min(start + guess)).await?;
            if !bytes.starts_with(MAGIC) {
                return Err(damaged("does not begin with #HUDI#"));
            }
            match Header::parse(bytes) {
                Some(header) => break header,
                None if start + guess < file.length() => guess *= 8,
                None => return Err(damaged("ends inside its header")),
            }
        };
        let checksums = header.checksums.as_ref().map(|entry| {
            header.checked(entry).ok_or_else(|| damaged("does not match its checksum"))
        });
        let checksums = checksums.transpose()?;
        let end = (start + LEAD_BYTES).saturating_add(header.size);
        let content_start = start + header.bytes.len() as u64;
        let content = content_start..content_start.saturating_add(header.content_bytes);
        if end > file.length() || content.end.saturating_add(TAIL_BYTES as u64) > end {
            return Err(damaged("is cut short"));
        }
        let mut tail = file.read(end - TAIL_BYTES as u64..end).await?;
        let has_footer = tail.get_u32() != 0;
        if tail.get_u64() != end - start - 8 || has_footer && checksums.is_some() {
            return Err(damaged("does not end where its header says"));
        }
        let text = |key| {
            String::from_utf8_lossy(header.entries.get(&key).map_or(&[][..], |text| text))
                .into_owned()
        };
        let instant: InstantTime =
            text(INSTANT_TIME).parse().map_err(|_| damaged("has no instant time"))?;
        has_last_commit |= instant == log.instant;
        if header.block_type == COMMAND_BLOCK
            || instant != log.instant && !log.earlier_instants.contains(&instant)
        {
            start = end;
            continue;
        }
        let types = [BlockType::Delete, BlockType::Avro, BlockType::Parquet];
        let block_type = types.into_iter().find(|known| *known as i32 == header.block_type);
        let Some(block_type) =
            block_type.filter(|_| !header.entries.contains_key(&COMPACTED_BLOCK_TIMES))
        else {
            fail!(
                Unsupported,
                "{} holds an HFile or log compaction block, which weir does not read. \
                 Compact the table with Hudi first",
                file.name()
            );
        };
        let mut content = file.part(content);
        if let Some(json) = checksums.filter(|_| block_type != BlockType::Parquet) {
            content = content.with_checksums(Checksums::from_json(&file.name(), json)?)?;
        }
        blocks.push(Block {
            block_type,
            schema: text(SCHEMA).into(),
            is_partial: text(IS_PARTIAL) == "true",
            has_real_zeros: text(ZEROS.0) == ZEROS.1,
            content,
        });
        start = end;
    }
    if start > 0 && !has_last_commit {
        return Err(file.damaged(format!("it has no block of commit {}", log.instant)));
    }
    Ok(blocks)
}
