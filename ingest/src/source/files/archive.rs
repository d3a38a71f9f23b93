//! The positions of files that were loaded long ago, kept in the table's folder and not in memory.
//!
//! The archive is a small log-structured merge tree. Each run is a set of records, split into parts
//! by the first bits of their hash, so that a look-up reads one small part of each run. A part is
//! never changed or deleted: a commit switches to new runs by storing a new [`Archive`] as a
//! position, and a table that is restored to an earlier commit finds the runs that it had then.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::Write;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use weir_storage::{Ids, Storage};
use weir_timeline::{from_versioned, to_versioned};
use xxhash_rust::xxh3::xxh3_64;

const FOLDER: &str = ".hoodie/.weir/files";
const PART_RECORDS: u64 = 1024;
/// The number of runs of similar size that are merged into one.
const RUNS_PER_LEVEL: u64 = 4;
const READS_IN_FLIGHT: usize = 8;

/// A hash, a key and a value. A main record is filed under the hash of its key and has the value.
/// An index record is filed under a content hash and has `None`.
type Record = (u64, String, Option<String>);

#[derive(Serialize, Deserialize)]
struct ArchivePart {
    records: Vec<Record>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Run {
    id: String,
    /// The run has 2 to the power of `bits` parts.
    bits: u32,
    records: u64,
}

/// The runs that make up the archive, oldest first. A key's value is that of its newest run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Archive {
    runs: Vec<Run>,
}

impl Archive {
    pub(crate) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Returns the values of those `keys` that are in the archive.
    pub(crate) async fn get(
        &self,
        storage: &Storage,
        keys: &HashSet<&str>,
    ) -> Result<HashMap<String, String>> {
        let hashes = keys.iter().map(|key| xxh3_64(key.as_bytes())).collect();
        let mut values = HashMap::new();
        self.visit(storage, &hashes, |(_, key, value)| {
            if let Some(value) = value.filter(|_| keys.contains(key.as_str())) {
                values.insert(key, value);
            }
        })
        .await?;
        Ok(values)
    }

    /// Returns the keys that were ever filed under one of the `hashes`.
    pub(crate) async fn keys_under(
        &self,
        storage: &Storage,
        hashes: &HashSet<u64>,
    ) -> Result<BTreeSet<String>> {
        let mut keys = BTreeSet::new();
        self.visit(storage, hashes, |(_, key, value)| keys.extend(value.is_none().then_some(key)))
            .await?;
        Ok(keys)
    }

    /// Calls `visit` for each record with one of the `hashes`, starting with the oldest run.
    async fn visit(
        &self,
        storage: &Storage,
        hashes: &HashSet<u64>,
        mut visit: impl FnMut(Record),
    ) -> Result<()> {
        for run in &self.runs {
            let parts: BTreeSet<_> = hashes.iter().map(|hash| part_of(*hash, run.bits)).collect();
            let mut reads =
                stream::iter(parts).map(|part| run.read(storage, part)).buffered(READS_IN_FLIGHT);
            while let Some(records) = reads.try_next().await? {
                records.into_iter().filter(|it| hashes.contains(&it.0)).for_each(&mut visit);
            }
        }
        Ok(())
    }

    /// Writes a run with `values`, and also indexes each under the hash that `hash_of` returns for
    /// it. The value `removed` is a tombstone, which is dropped once no older run is left.
    pub(crate) async fn add(
        &mut self,
        storage: &Storage,
        ids: &dyn Ids,
        values: &BTreeMap<String, String>,
        mut hash_of: impl FnMut(&str) -> Option<u64>,
        removed: &str,
    ) -> Result<()> {
        let mut new = Vec::new();
        for (key, value) in values {
            new.push((xxh3_64(key.as_bytes()), key, Some(value)));
            new.extend(hash_of(value).map(|hash| (hash, key, None)));
        }
        new.sort_unstable();
        let (kept, records) = self.plan_merge(new.len() as u64);
        let merged = &self.runs[kept..];
        let bits = records.div_ceil(PART_RECORDS).next_power_of_two().ilog2();
        let bits = merged.iter().map(|run| run.bits).fold(bits, u32::max);
        let mut run = Run { id: format!("{:032x}", ids.next()), bits, records: 0 };

        let mut new = new.into_iter().peekable();
        // What is left of the current part of each merged run. Parts are sorted by hash.
        let mut unmerged = vec![Vec::new(); merged.len()];
        for part in 0..1 << bits {
            let mut newest = BTreeMap::new();
            let mut take = |(hash, key, value): Record| {
                newest.insert((hash, key, value.is_some()), value);
            };
            for (older, left) in merged.iter().zip(&mut unmerged) {
                let shift = bits - older.bits;
                if part % (1 << shift) == 0 {
                    *left = older.read(storage, part >> shift).await?;
                }
                let count = left.partition_point(|record| part_of(record.0, bits) == part);
                left.drain(..count).for_each(&mut take);
            }
            while let Some((hash, key, value)) = new.next_if(|it| part_of(it.0, bits) == part) {
                take((hash, key.clone(), value.cloned()));
            }
            let records = (newest.into_iter())
                .filter(|(_, value)| kept > 0 || value.as_deref() != Some(removed))
                .map(|((hash, key, _), value)| (hash, key, value));
            run.write(storage, part, records.collect()).await?;
        }
        self.runs.truncate(kept);
        self.runs.push(run);
        Ok(())
    }

    /// Plans the merge for a run of new `records`. Returns how many of the oldest runs are kept as
    /// they are, and the most records that the merged run can have.
    fn plan_merge(&self, mut records: u64) -> (usize, u64) {
        let level = |records: u64| records.max(1).ilog(RUNS_PER_LEVEL);
        let mut kept = self.runs.len();
        loop {
            let newest_first = self.runs[..kept].iter().rev().map(|run| run.records);
            let peers: Vec<_> =
                newest_first.take_while(|it| level(*it) <= level(records)).collect();
            let has_smaller = peers.iter().any(|peer| level(*peer) < level(records));
            if !has_smaller && peers.len() as u64 + 1 < RUNS_PER_LEVEL {
                return (kept, records);
            }
            let count = if has_smaller { 1 } else { peers.len() };
            kept -= count;
            records += peers[..count].iter().sum::<u64>();
        }
    }
}

impl Run {
    fn path(&self, part: u64) -> String {
        format!("{FOLDER}/{}-{part}.json.zst", self.id)
    }

    async fn read(&self, storage: &Storage, part: u64) -> Result<Vec<Record>> {
        let name = storage.absolute(&self.path(part));
        let fault = |how: &str| {
            format!(
                "{name} is {how}, so weir cannot tell which files the table has loaded. Restore it \
                 from a backup"
            )
        };
        let stored = storage.get(&self.path(part)).await?.with_context(|| fault("missing"))?;
        let json = zstd::decode_all(&stored[..]).with_context(|| fault("damaged"))?;
        Ok(from_versioned::<ArchivePart>(&name, &json)?.records)
    }

    async fn write(&mut self, storage: &Storage, part: u64, records: Vec<Record>) -> Result<()> {
        self.records += records.len() as u64;
        let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
        encoder.include_checksum(true)?;
        encoder.write_all(to_versioned(&ArchivePart { records }).as_bytes())?;
        Ok(storage.put(&self.path(part), encoder.finish()?).await?)
    }
}

fn part_of(hash: u64, bits: u32) -> u64 {
    hash.checked_shr(u64::BITS - bits).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_key_keeps_its_newest_value_through_merges() {
        let folder = tempfile::tempdir().unwrap();
        let storage = Storage::open(folder.path().to_str().unwrap()).unwrap();
        let (mut archive, mut model) = (Archive::default(), HashMap::new());
        for round in 0..20 {
            // Each round changes the last 50 keys of the one before.
            let keys = (round * 150..round * 150 + 200).map(|number| format!("key {number}"));
            let values: BTreeMap<_, _> = keys.map(|key| (key, round.to_string())).collect();
            let hash_of = |value: &str| Some(xxh3_64(value.as_bytes()));
            archive
                .add(&storage, &weir_storage::RandomIds, &values, hash_of, "removed")
                .await
                .unwrap();
            model.extend(values);
            assert!(archive.runs.len() <= 9);
        }
        assert!(archive.runs[0].bits > 1);
        let keys = model.keys().map(String::as_str).chain(["unknown"]).collect();
        assert_eq!(archive.get(&storage, &keys).await.unwrap(), model);
        let filed = archive.keys_under(&storage, &[xxh3_64(b"3")].into()).await.unwrap();
        assert_eq!(filed, (450..650).map(|number| format!("key {number}")).collect());

        std::fs::remove_file(folder.path().join(archive.runs[0].path(0))).unwrap();
        assert!(archive.get(&storage, &keys).await.unwrap_err().to_string().contains("missing"));
    }
}
