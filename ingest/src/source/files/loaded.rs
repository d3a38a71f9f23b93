//! What a table remembers of the files that it has loaded.
//!
//! The latest files have their positions in the table's commits. When those become many, a commit
//! moves them into the [`Archive`], so that neither memory nor a commit grows with all the files
//! that the table ever saw.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use weir_storage::{Ids, Storage};
use weir_writer::Positions;

use crate::source::files::archive::Archive;
use crate::source::files::position::{FILE, FOLDER, FORMER_FILE, Position, VERSION};
use crate::source::record_source::CheckpointListener;
use crate::stored;

/// The key of the position that lists the archive's runs.
const ARCHIVE: &str = "files";
/// When there are more recent positions than this, they move into the archive.
const RECENT_MAX: usize = 256;
/// A tombstone for a position, which hides an older one in the archive.
pub(crate) const REMOVED: &str = r#"{"v":2,"removed":true}"#;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    v: u32,
    #[serde(flatten)]
    archive: Archive,
    /// The size of the largest archived file without a head hash, which stored format 1 did not
    /// have. Such a file is found by the hash of its whole content.
    pub(crate) headless_bytes: u64,
}

/// The positions of a table's files, as of its last checkpoint.
pub(crate) struct LoadedFiles {
    storage: Storage,
    ids: Arc<dyn Ids>,
    pub(crate) recent: Positions,
    pub(crate) manifest: Manifest,
}

fn is_ours(key: &str) -> bool {
    [FILE, FORMER_FILE, FOLDER].iter().any(|prefix| key.starts_with(prefix))
}

/// Returns whether a position is only the file source's bookkeeping: the index of its archive, a
/// file whose path another has taken, or a removed position.
pub(crate) fn is_bookkeeping(key: &str, value: &str) -> bool {
    key == ARCHIVE || key.starts_with(FORMER_FILE) || value == REMOVED || value.is_empty()
}

impl LoadedFiles {
    /// Reads the files' state from the `stored` positions of the table in `storage`.
    pub(crate) fn new(storage: &Storage, ids: Arc<dyn Ids>, stored: &Positions) -> Result<Self> {
        let manifest = stored::get(stored, ARCHIVE, VERSION)?
            .unwrap_or_else(|| Manifest { v: VERSION, ..Manifest::default() });
        let recent = stored.iter().filter(|(key, value)| is_ours(key) && !value.is_empty());
        let recent = recent.map(|(key, value)| (key.clone(), value.clone())).collect();
        Ok(Self { storage: storage.clone(), ids, recent, manifest })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.manifest.archive.is_empty()
    }

    /// Returns the stored values of those `keys` that have one.
    pub(crate) async fn get<'a>(
        &self,
        keys: impl Iterator<Item = &'a str>,
    ) -> Result<HashMap<String, String>> {
        let (recent, older): (HashSet<_>, _) = keys.partition(|key| self.recent.contains_key(*key));
        let mut values = self.manifest.archive.get(&self.storage, &older).await?;
        values.extend(recent.into_iter().map(|key| (key.to_owned(), self.recent[key].clone())));
        values.retain(|_, value| value != REMOVED);
        Ok(values)
    }

    /// Returns the parsed positions of those `keys` that have one.
    pub(crate) async fn positions<'a>(
        &self,
        keys: impl Iterator<Item = &'a str>,
    ) -> Result<HashMap<String, Position>> {
        let parsed =
            |(key, json): (String, String)| Position::parse(&key, &json).map(|it| (key, it));
        self.get(keys).await?.into_iter().map(parsed).collect()
    }

    /// Returns the positions of files that are not in the archive.
    pub(crate) fn recent_positions(&self) -> impl Iterator<Item = Result<(&str, Position)>> {
        (self.recent.iter())
            .filter(|(key, json)| !key.starts_with(FOLDER) && *json != REMOVED)
            .map(|(key, json)| Ok((key.as_str(), Position::parse(key, json)?)))
    }

    /// Returns the archived positions whose [`Position::index_hash`] is, or once was, one of the
    /// `hashes`.
    pub(crate) async fn archived_under(
        &self,
        hashes: &HashSet<u64>,
    ) -> Result<HashMap<String, Position>> {
        let keys = self.manifest.archive.keys_under(&self.storage, hashes).await?;
        let keys = keys.iter().filter(|key| !self.recent.contains_key(*key));
        self.positions(keys.map(String::as_str)).await
    }
}

#[async_trait(?Send)]
impl CheckpointListener for LoadedFiles {
    /// Records the `positions` that a checkpoint is about to store. If that makes too many recent
    /// ones, it archives them, and changes `positions` so that the commit switches to the new
    /// archive.
    async fn before_checkpoint(&mut self, positions: &mut Positions) -> Result<()> {
        // A file whose last line is unfinished reports the same position at every look.
        positions.retain(|key, value| self.recent.get(key) != Some(value));
        let moved: Vec<_> = positions.keys().filter(|key| is_ours(key)).cloned().collect();
        let added = moved.iter().filter(|key| !self.recent.contains_key(*key)).count();
        if moved.is_empty() || self.recent.len() + added <= RECENT_MAX {
            for (key, value) in positions.iter_mut().filter(|(key, _)| is_ours(key)) {
                if value == REMOVED && self.manifest.archive.is_empty() {
                    value.clear();
                    self.recent.remove(key);
                } else {
                    self.recent.insert(key.clone(), value.clone());
                }
            }
            return Ok(());
        }
        let mut archived = std::mem::take(&mut self.recent);
        let moved: Vec<_> = moved.iter().filter_map(|key| positions.remove_entry(key)).collect();
        // An empty value removes a position from the table.
        positions.extend(archived.keys().map(|key| (key.clone(), String::new())));
        archived.extend(moved);
        let Manifest { archive, headless_bytes, .. } = &mut self.manifest;
        let index_hash = |json: &str| {
            let position = Position::parse("", json).ok().filter(|position| position.rows > 0)?;
            if position.head.is_none() {
                *headless_bytes = position.bytes.max(*headless_bytes);
            }
            Some(position.index_hash())
        };
        archive.add(&self.storage, &*self.ids, &archived, index_hash, REMOVED).await?;
        positions.extend([stored::entry(ARCHIVE, &self.manifest)]);
        Ok(())
    }
}
