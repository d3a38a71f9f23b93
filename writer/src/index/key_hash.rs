//! The index knows a key only by its hash, so that an entry has the same small size for any key.
//!
//! The hash is SipHash with 128 bits and a random secret. Nobody who lacks the secret can choose
//! keys that collide. Among a billion keys, the chance that any two collide is about 10^-21.

use std::sync::Arc;

use arrow::array::BinaryArray;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher13;

/// How much of a key [`GreatestKey`] compares.
const COMPARED_BYTES_MAX: usize = 128;

/// The high half of a hash gives its place in a table or a file. The low half serves the filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct KeyHash {
    pub(super) high: u64,
    pub(super) low: u64,
}

impl KeyHash {
    /// This sorts after the hash of any key.
    pub(super) const END: Self = Self { high: u64::MAX, low: u64::MAX };

    /// The bytes sort like the hashes.
    pub(super) fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.high) << 64 | u128::from(self.low)).to_be_bytes()
    }

    pub(super) fn from_bytes(bytes: [u8; 16]) -> Self {
        let bits = u128::from_be_bytes(bytes);
        Self { high: (bits >> 64) as u64, low: bits as u64 }
    }

    /// Reads a key of the batches that [`TableKeys`](super::table_keys::TableKeys) returns.
    pub(super) fn from_slice(bytes: &[u8]) -> Self {
        Self::from_bytes(bytes.try_into().expect("a hash has 16 bytes"))
    }
}

/// Divides all numbers into `parts` equal ranges, and returns the range that has `number`.
pub(super) fn part_of(number: u64, parts: usize) -> usize {
    ((u128::from(number) * parts as u128) >> 64) as usize
}

/// The greatest of some keys, by length and then by bytes. Keys from a counter or a clock rise in
/// this order, so most new ones are known to be new without a look-up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct GreatestKey {
    length: usize,
    start: Vec<u8>,
}

impl GreatestKey {
    pub(super) fn is_below(&self, key: &[u8]) -> bool {
        (self.length, &self.start[..]) < rank(key)
    }
}

fn rank(key: &[u8]) -> (usize, &[u8]) {
    (key.len(), &key[..key.len().min(COMPARED_BYTES_MAX)])
}

/// Hashes keys, and remembers the greatest that it or any of its clones has hashed.
#[derive(Clone)]
pub(super) struct KeyHasher {
    pub(super) secret: (u64, u64),
    /// Whether equal keys in different partitions are different keys.
    is_scoped: bool,
    greatest: Arc<Mutex<GreatestKey>>,
}

impl KeyHasher {
    pub(super) fn new(secret: (u64, u64), is_scoped: bool, greatest: GreatestKey) -> Self {
        Self { secret, is_scoped, greatest: Arc::new(Mutex::new(greatest)) }
    }

    /// `partitions` has the number of each key's partition.
    pub(super) fn hash(
        &self,
        keys: &BinaryArray,
        partitions: impl Iterator<Item = u32>,
    ) -> Vec<KeyHash> {
        if let Some((length, start)) = keys.iter().flatten().map(rank).max() {
            let mut greatest = self.greatest.lock();
            if (greatest.length, &greatest.start[..]) < (length, start) {
                *greatest = GreatestKey { length, start: start.to_vec() };
            }
        }
        let hash = |(key, partition): (Option<&[u8]>, u32)| {
            let scope = if self.is_scoped { u64::from(partition) } else { 0 };
            let hasher = SipHasher13::new_with_keys(self.secret.0, self.secret.1 ^ scope);
            let (high, low) = hasher.hash(key.unwrap_or_default()).as_u64();
            KeyHash { high: high.min(KeyHash::END.high - 1), low }
        };
        keys.iter().zip(partitions).map(hash).collect()
    }

    pub(super) fn greatest(&self) -> GreatestKey {
        self.greatest.lock().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(hasher: &KeyHasher, key: &str, partition: u32) -> KeyHash {
        hasher.hash(&BinaryArray::from_iter_values([key]), partition..)[0]
    }

    #[test]
    fn a_hash_depends_on_the_secret_and_on_the_partition_of_a_scoped_key() {
        let new = |secret, is_scoped| KeyHasher::new(secret, is_scoped, GreatestKey::default());
        let (global, scoped) = (new((1, 2), false), new((1, 2), true));
        assert_eq!(hash(&global, "a", 0), hash(&global, "a", 1));
        assert_ne!(hash(&scoped, "a", 0), hash(&scoped, "a", 1));
        assert_ne!(hash(&global, "a", 0), hash(&new((3, 2), false), "a", 0));
    }

    #[test]
    fn no_key_that_was_hashed_is_taken_for_a_new_one() {
        let hasher = KeyHasher::new((1, 2), false, GreatestKey::default());
        let long = |end: &str| "k".repeat(COMPARED_BYTES_MAX) + end;
        let keys = ["9".to_owned(), "10".to_owned(), String::new(), long("a"), long("b")];
        for (count, key) in keys.iter().enumerate() {
            hash(&hasher.clone(), key, 0);
            assert!(!keys[..=count].iter().any(|it| hasher.greatest().is_below(it.as_bytes())));
        }
        assert!(hasher.greatest().is_below(long("aa").as_bytes()));
    }
}
