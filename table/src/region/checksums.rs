//! Checksums of the stored bytes of data files.
//!
//! The rows of a Parquet file, or the content of a log block, are divided into spans that each have
//! a CRC-32. A [`Region`](super::Region) verifies each span before it returns any of its bytes.
//! `parquet_file::footer` and `log::block` store the list, and protect it together with the file's
//! own metadata. Neither Hudi nor the `parquet` crate writes checksums that could be used instead.

use std::ops::Range;

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};
use weir_storage::Result;
use weir_timeline::{from_versioned, to_versioned};

/// A read fetches whole spans, so this limits the extra bytes at each end of a read.
const SPAN_BYTES_MAX: usize = 256 << 10;

/// The checksums of consecutive spans of bytes, of which the first begins at 0.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checksums {
    /// Where each span ends, and its CRC-32.
    spans: Vec<(u64, u32)>,
}

impl Checksums {
    /// Adds the next bytes, which are given in `parts`. They share no span with other bytes, so
    /// they can be read alone.
    pub(crate) fn add<'a>(&mut self, parts: impl IntoIterator<Item = &'a [u8]>) {
        let (mut hasher, mut filled) = (Hasher::new(), 0);
        for mut part in parts {
            while !part.is_empty() {
                let (taken, rest) = part.split_at(part.len().min(SPAN_BYTES_MAX - filled));
                hasher.update(taken);
                (filled, part) = (filled + taken.len(), rest);
                if filled == SPAN_BYTES_MAX {
                    self.end_span(std::mem::take(&mut filled), std::mem::take(&mut hasher));
                }
            }
        }
        if filled > 0 {
            self.end_span(filled, hasher);
        }
    }

    fn end_span(&mut self, bytes: usize, hasher: Hasher) {
        self.spans.push((self.length() + bytes as u64, hasher.finalize()));
    }

    /// How many bytes the spans cover.
    pub(crate) fn length(&self) -> u64 {
        self.spans.last().map_or(0, |(end, _)| *end)
    }

    /// The stored form.
    pub(crate) fn to_json(&self) -> String {
        to_versioned(self)
    }

    /// Reads the stored form. Errors name `file`.
    pub(crate) fn from_json(file: &str, json: &[u8]) -> Result<Self> {
        from_versioned(file, json)
    }

    /// Whether the spans follow each other and cover exactly `length` bytes.
    pub(crate) fn cover(&self, length: u64) -> bool {
        self.spans.is_sorted_by(|first, second| first.0 < second.0) && self.length() == length
    }

    /// `range`, which must lie within the spans, extended to the spans that it touches.
    pub(crate) fn whole_spans(&self, range: &Range<u64>) -> Range<u64> {
        let first = self.spans.partition_point(|(end, _)| *end <= range.start);
        let last = self.spans.partition_point(|(end, _)| *end < range.end);
        first.checked_sub(1).map_or(0, |before| self.spans[before].0)..self.spans[last].0
    }

    /// Returns the first span in `bytes` that does not match its checksum. `bytes` must be whole
    /// spans that begin at offset `start`.
    pub(crate) fn first_mismatch(&self, mut start: u64, mut bytes: &[u8]) -> Option<Range<u64>> {
        let first = self.spans.partition_point(|(end, _)| *end <= start);
        for &(end, expected) in &self.spans[first..] {
            if bytes.is_empty() {
                break;
            }
            if bytes.split_off(..(end - start) as usize).map(crc32fast::hash) != Some(expected) {
                return Some(start..end);
            }
            start = end;
        }
        None
    }
}

/// The CRC-32 of the parts, one after another.
pub(crate) fn crc32(parts: &[&[u8]]) -> u32 {
    let mut hasher = Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPAN: u64 = SPAN_BYTES_MAX as u64;

    #[test]
    fn a_read_is_extended_to_whole_spans_and_a_change_is_traced_to_its_span() {
        let mut bytes: Vec<_> = (0..2 * SPAN + 14).map(|at| (at % 251) as u8).collect();
        let mut checksums = Checksums::default();
        checksums.add([&bytes[..4]]);
        checksums.add(bytes[4..].chunks(100_000));
        assert!(checksums.cover(bytes.len() as u64));

        assert_eq!(checksums.whole_spans(&(0..4)), 0..4);
        assert_eq!(checksums.whole_spans(&(4..5)), 4..SPAN + 4);
        assert_eq!(checksums.whole_spans(&(SPAN + 4..2 * SPAN + 5)), SPAN + 4..2 * SPAN + 14);

        assert_eq!(checksums.first_mismatch(0, &bytes), None);
        bytes[SPAN_BYTES_MAX + 4] ^= 1;
        assert_eq!(checksums.first_mismatch(4, &bytes[4..SPAN_BYTES_MAX + 4]), None);
        assert_eq!(checksums.first_mismatch(4, &bytes[4..]), Some(SPAN + 4..2 * SPAN + 4));
    }
}
