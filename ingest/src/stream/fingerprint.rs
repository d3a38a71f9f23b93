//! Hashes by which a file is known, whatever its name and however it is compressed.
//!
//! A position has the hash of all that was loaded. To find that position for a file that has been
//! renamed and has grown, it also has the hash of a shorter *head*, which ends at one of a few
//! places that can be worked out from the file alone.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::{Arc, OnceLock};

use memchr::memchr3_iter;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

/// The longest head. Tables store head hashes, so neither this nor [`head_lengths`] may change.
pub(crate) const HEAD_BYTES_MAX: usize = 64 << 10;
const OPENING_HEADS: usize = 4;
const READ_BYTES: usize = 64 << 10;

/// An XXH3 hash, which is stored as 16 hex digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Digest(pub(crate) u64);

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        format!("{:016x}", digest.0)
    }
}

impl TryFrom<String> for Digest {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&hex, 16).map(Self)
    }
}

/// The hash of the first bytes of a file.
#[derive(Clone, Default)]
pub(crate) struct Fingerprint {
    hasher: Xxh3Default,
    bytes: u64,
    last_byte: Option<u8>,
    /// The first [`HEAD_BYTES_MAX`] of the hashed bytes.
    start: Arc<Vec<u8>>,
    /// The [`head_lengths`] of `start`, which every chunk's position needs.
    head_lengths: OnceLock<Arc<[usize]>>,
}

impl Fingerprint {
    pub(crate) fn of(reader: impl Read) -> io::Result<Self> {
        let mut fingerprint = Self::default();
        fingerprint.read_to(u64::MAX, &mut buffered(reader))?;
        Ok(fingerprint)
    }

    /// Reads on until the hash covers `bytes`, or the reader ends. After an error, it covers what
    /// could be read.
    pub(crate) fn read_to(&mut self, bytes: u64, reader: &mut impl BufRead) -> io::Result<()> {
        while self.bytes < bytes {
            let available = reader.fill_buf()?;
            let count = (bytes - self.bytes).min(available.len() as u64) as usize;
            if count == 0 {
                break;
            }
            self.extend(&available[..count]);
            reader.consume(count);
        }
        Ok(())
    }

    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        let room = HEAD_BYTES_MAX - self.start.len();
        if room > 0 {
            Arc::make_mut(&mut self.start).extend_from_slice(&bytes[..room.min(bytes.len())]);
            self.head_lengths.take();
        }
        self.hasher.update(bytes);
        self.bytes += bytes.len() as u64;
        self.last_byte = bytes.last().copied().or(self.last_byte);
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn last_byte(&self) -> Option<u8> {
        self.last_byte
    }

    pub(crate) fn digest(&self) -> Digest {
        Digest(self.hasher.digest())
    }

    /// Returns whether the first `bytes`, which are at most [`HEAD_BYTES_MAX`], have this hash.
    pub(crate) fn starts_with(&self, bytes: u64, digest: Digest) -> bool {
        self.start.get(..bytes as usize).is_some_and(|start| xxh3_64(start) == digest.0)
    }

    fn head_lengths(&self) -> &[usize] {
        self.head_lengths.get_or_init(|| head_lengths(&self.start).into())
    }

    /// Returns the hash of the longest head. A head that ends in an unterminated last line is
    /// skipped, since that line may still grow, unless that would leave no more than a header.
    pub(crate) fn head(&self) -> Digest {
        let mut lengths = self.head_lengths().to_vec();
        let may_grow = self.start.len() < HEAD_BYTES_MAX && self.last_byte != Some(b'}');
        if may_grow && lengths.len() > 2 && lengths.last() == Some(&self.start.len()) {
            lengths.pop();
        }
        let length = lengths.pop().unwrap_or(0);
        Digest(xxh3_64(&self.start[..length]))
    }

    /// Returns every [`Self::head`] that these bytes have, or had when the file was shorter.
    pub(crate) fn heads(&self) -> Vec<Digest> {
        let lengths = self.head_lengths().iter().copied();
        lengths.map(|length| Digest(xxh3_64(&self.start[..length]))).collect()
    }

    /// Packs the low 16 bits of each of the first four heads.
    pub(crate) fn opening(&self) -> Digest {
        let heads = self.head_lengths().iter().copied().take(OPENING_HEADS);
        let bits = heads.map(|length| xxh3_64(&self.start[..length]) & 0xFFFF);
        Digest(bits.enumerate().map(|(slot, bits)| bits << (16 * slot)).sum())
    }

    /// Returns the one of [`Digest::opening_parts`] that every file has which starts with these bytes.
    /// It is `None` if they are empty.
    pub(crate) fn opening_part(&self) -> Option<(usize, u16)> {
        let head = self.head();
        let slot = self.heads().iter().position(|it| *it == head)?;
        self.opening().opening_parts().take(slot + 1).last()
    }
}

impl Digest {
    /// Splits a [`Fingerprint::opening`] into each head's place and bits.
    pub(crate) fn opening_parts(self) -> impl Iterator<Item = (usize, u16)> {
        (0..OPENING_HEADS).map(move |slot| (slot, (self.0 >> (16 * slot)) as u16))
    }
}

pub(crate) fn buffered<R: Read>(reader: R) -> BufReader<R> {
    BufReader::with_capacity(READ_BYTES, reader)
}

/// Returns the lengths that a head may have: the ends of the 1st, 2nd, 3rd, 4th, 6th, 8th, 12th...
/// line or JSON object.
///
/// So a file has few heads to look up, and yet two files share their longest head only if they
/// share most of their lines. A last line counts the same with and without its line end.
fn head_lengths(start: &[u8]) -> Vec<usize> {
    let is_in_line = |end: &usize| !matches!(start[..*end], [] | [.., b'\n' | b'\r' | b'}']);
    let ends = memchr3_iter(b'\n', b'\r', b'}', start)
        .filter_map(|at| if start[at] == b'}' { Some(at + 1) } else { Some(at).filter(is_in_line) })
        .chain(Some(start.len()).filter(is_in_line));
    let is_counted = |number: &usize| number >> number.trailing_zeros() <= 3;
    let counted = ends.zip(1..).filter(|(_, number)| is_counted(number)).map(|(end, _)| end);
    counted.chain((start.len() == HEAD_BYTES_MAX).then_some(HEAD_BYTES_MAX)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_has_the_head_of_every_run_of_its_first_records() {
        for (record, between) in [("7,x", "\n"), ("7,x", "\r\n"), (r#"{"a":{}}"#, ",")] {
            let record = record.replace('7', &"7".repeat(500));
            let text = vec![record.as_str(); 150].join(between);
            let heads = Fingerprint::of(text.as_bytes()).unwrap().heads();
            let opening = Fingerprint::of(text.as_bytes()).unwrap().opening();
            assert!(heads.len() < 20);
            for records in 1..150 {
                let end = records * (record.len() + between.len());
                let with_line_end = if between == "," { end - 1 } else { end };
                for end in [end - between.len(), with_line_end] {
                    let loaded = Fingerprint::of(&text.as_bytes()[..end]).unwrap();
                    assert!(heads.contains(&loaded.head()), "{records} records");
                    assert!(opening.opening_parts().any(|it| Some(it) == loaded.opening_part()));
                }
            }
        }
    }

    #[test]
    fn the_places_where_heads_end_are_fixed() {
        assert_eq!(head_lengths(b"a\r\nb\n\n{c}\nd\ne\nf\ng\nh"), [1, 4, 9, 11, 15, 19]);
    }
}
