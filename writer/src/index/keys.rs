//! The shortened form of record keys that the index stores. It sorts like the original, unless the
//! key is truncated.
//!
//! Each `name:` of a key becomes one byte. Where keys are not global, the number of the partition
//! comes first.

use arrow::array::{Array, BinaryArray};
use arrow::buffer::OffsetBuffer;
use weir_table::TableConfig;
use xxhash_rust::xxh3::xxh3_128;

/// A longer key is truncated to this length and followed by its hash, because the tree keeps some
/// keys of each file in memory.
const WHOLE_BYTES_MAX: usize = 128;

/// The byte that replaces a field's name. If the key lacks the name, the byte says how the key
/// sorts against it, and the rest of the key follows unchanged.
const BEFORE_NAME: u8 = 0;
const NAME: u8 = 1;
const AFTER_NAME: u8 = 2;

pub(super) fn has_long(keys: &BinaryArray) -> bool {
    keys.offsets().lengths().max() > Some(WHOLE_BYTES_MAX)
}

#[derive(Clone)]
pub(super) struct KeyForm {
    /// The names of the key fields, each with its colon.
    names: Vec<Vec<u8>>,
    is_scoped: bool,
}

impl KeyForm {
    pub(super) fn of(table: &TableConfig) -> Self {
        let named = table.key.iter().filter(|_| table.is_key_named || table.key.len() > 1);
        let names = named.map(|name| format!("{name}:").into_bytes()).collect();
        Self { names, is_scoped: table.scopes_keys() }
    }

    pub(super) fn shorten(
        &self,
        keys: &BinaryArray,
        partitions: impl Iterator<Item = u32>,
    ) -> BinaryArray {
        if self.names.is_empty() && !self.is_scoped && !has_long(keys) {
            return keys.clone();
        }
        let offsets = keys.value_offsets();
        let mut bytes = Vec::with_capacity((offsets[keys.len()] - offsets[0]) as usize);
        let mut ends = Vec::with_capacity(keys.len() + 1);
        ends.push(0);
        for (row, partition) in (0..keys.len()).zip(partitions) {
            let start = bytes.len();
            if self.is_scoped {
                bytes.extend(partition.to_be_bytes());
            }
            self.drop_names(keys.value(row), &mut bytes);
            if bytes.len() - start > WHOLE_BYTES_MAX {
                let hash = xxh3_128(&bytes[start..]);
                bytes.truncate(start + WHOLE_BYTES_MAX);
                bytes.extend(hash.to_be_bytes());
            }
            ends.push(bytes.len() as i32);
        }
        BinaryArray::new(OffsetBuffer::new(ends.into()), bytes.into(), None)
    }

    fn drop_names(&self, mut key: &[u8], out: &mut Vec<u8>) {
        for name in &self.names {
            let Some(rest) = key.strip_prefix(&name[..]) else {
                out.push(if key < &name[..] { BEFORE_NAME } else { AFTER_NAME });
                break;
            };
            out.push(NAME);
            let Some(comma) = rest.iter().position(|byte| *byte == b',') else {
                return out.extend_from_slice(rest);
            };
            out.extend_from_slice(&rest[..=comma]);
            key = &rest[comma + 1..];
        }
        out.extend_from_slice(key);
    }

    /// Restores the record key, for messages.
    pub(super) fn spell(&self, short: &[u8]) -> String {
        if short.len() > WHOLE_BYTES_MAX {
            return self.spell(&short[..WHOLE_BYTES_MAX]) + "...";
        }
        let (mut rest, mut key) = (&short[if self.is_scoped { 4 } else { 0 }..], Vec::new());
        for name in &self.names {
            let Some((mark, after)) = rest.split_first() else { break };
            rest = after;
            if *mark != NAME {
                break;
            }
            let end = rest.iter().position(|byte| *byte == b',').map_or(rest.len(), |at| at + 1);
            key.extend(name.iter().chain(&rest[..end]));
            rest = &rest[end..];
        }
        key.extend_from_slice(rest);
        String::from_utf8_lossy(&key).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn keys_of_any_spelling_keep_their_order_and_come_back() {
        let mut dice = StdRng::seed_from_u64(1);
        let pieces = ["id:", "id:", ",n:", ",n:", ",", "i", "n", ":", "7", "z", "\0", "\u{1}"];
        let mut key = || -> String {
            (0..dice.random_range(1..7)).map(|_| *pieces.choose(&mut dice).unwrap()).collect()
        };
        let keys: BTreeSet<_> = (0..20_000).map(|_| key()).collect();
        for is_scoped in [false, true] {
            let form = KeyForm { names: vec![b"id:".into(), b"n:".into()], is_scoped };
            let short = form.shorten(&BinaryArray::from_iter_values(&keys), std::iter::repeat(44));
            assert!(short.iter().is_sorted_by(|a, b| a < b));
            assert!(short.iter().flatten().map(|it| form.spell(it)).eq(keys.iter().cloned()));
        }
    }

    #[test]
    fn a_name_takes_one_byte() {
        let form = KeyForm { names: vec![b"order:".into(), b"line:".into()], is_scoped: false };
        let short = form.shorten(&BinaryArray::from_iter_values(["order:12,line:3"]), 0..);
        assert_eq!(short.value(0), b"\x0112,\x013");
    }
}
