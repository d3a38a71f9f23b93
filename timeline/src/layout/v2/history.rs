//! The history of layout 2, which is a log-structured merge tree of Parquet files.
//!
//! Manifests are create-only, which resolves a race between archivers. Every file that weir adds
//! ends at the newest archived instant, so the name of an obsolete file is never reused.

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weir_storage::{Created, Error, ErrorKind, Result, Storage, log_warning};

use super::history_rows::{self as rows, Row, RowWriter};
use crate::layout::{ArchivedInstant, History, Visit};
use crate::{InstantTime, TableVersion};

pub(super) const FOLDER: &str = ".hoodie/timeline/history";
const MANIFESTS_KEPT: u64 = 3;

/// This many files of one level are merged into one file of the next.
const MERGE_FILES: usize = 10;
const LEVEL_MAX: u8 = 9;

/// Files are not merged beyond this size, since both a merge and a reader hold a whole file in
/// memory.
const MERGE_BYTES_MAX: u64 = 8 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Manifest {
    files: Vec<Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    file_name: String,
    #[serde(default)]
    file_len: u64,
}

/// The first and the last instant of a file, and its level.
fn parse_name(name: &str) -> Option<(InstantTime, InstantTime, u8)> {
    let mut parts = name.strip_suffix(".parquet")?.split('_');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

fn path(name: &str) -> String {
    format!("{FOLDER}/{name}")
}

impl Manifest {
    fn path(version: u64) -> String {
        path(&format!("manifest_{version}"))
    }

    async fn read(storage: &Storage, version: u64) -> Result<Option<Self>> {
        let path = Self::path(version);
        let Some(content) = storage.get(&path).await? else { return Ok(None) };
        let mut manifest: Self = serde_json::from_slice(&content)
            .map_err(|cause| Error::damaged(storage.absolute(&path), cause))?;
        manifest.files.sort_by(|a, b| a.file_name.cmp(&b.file_name));
        Ok(Some(manifest))
    }

    fn newest(&self) -> Option<InstantTime> {
        self.files.iter().filter_map(|entry| Some(parse_name(&entry.file_name)?.1)).max()
    }
}

/// The history, as listed by its latest manifest.
pub(super) struct LsmHistory {
    storage: Storage,
    table_version: TableVersion,
    version: u64,
    manifest: Manifest,
    listed: Vec<String>,
}

fn manifest_version(name: &str) -> Option<u64> {
    name.strip_prefix("manifest_")?.parse().ok()
}

impl LsmHistory {
    pub(super) async fn load(storage: &Storage, table_version: TableVersion) -> Result<Self> {
        loop {
            let listed = storage.names(FOLDER).await?;
            let version =
                listed.iter().filter_map(|name| manifest_version(name)).max().unwrap_or(0);
            let manifest = match version {
                0 => Some(Manifest::default()),
                _ => Manifest::read(storage, version).await?,
            };
            // If the manifest is gone, it was trimmed after the listing, so list again to find a
            // later one.
            if let Some(manifest) = manifest {
                return Ok(Self {
                    storage: storage.clone(),
                    table_version,
                    version,
                    manifest,
                    listed,
                });
            }
        }
    }
}

#[async_trait]
impl History for LsmHistory {
    async fn newest(&self) -> Result<Option<InstantTime>> {
        Ok(self.manifest.newest())
    }

    async fn files_between(
        &self,
        after: Option<InstantTime>,
        to: Option<InstantTime>,
    ) -> Result<Vec<String>> {
        let overlaps = |(first, last, _)| after < Some(last) && to.is_none_or(|to| first <= to);
        let names = self.manifest.files.iter().map(|entry| &entry.file_name);
        Ok(names
            .filter(|name| parse_name(name).is_none_or(overlaps))
            .map(|name| path(name))
            .collect())
    }

    async fn visit(&self, file: &str, visit: Visit<'_>) -> Result<bool> {
        let Some(content) = self.storage.get(file).await? else { return Ok(false) };
        rows::read(&self.storage.absolute(file), content, |row| {
            match row.instant(self.table_version) {
                Some(instant) => visit(instant, row.metadata.as_deref().unwrap_or_default()),
                None => Ok(()),
            }
        })?;
        Ok(true)
    }

    async fn append(self: Box<Self>, instants: Vec<ArchivedInstant>) -> Result<()> {
        let (storage, times) = (&self.storage, || instants.iter().map(|it| it.instant.time));
        let (Some(mut first), Some(last)) = (times().min(), times().max()) else { return Ok(()) };
        let mut new = RowWriter::new();
        instants.into_iter().for_each(|it| new.push(Row::new(it)));
        let (mut content, mut level, mut files) = (new.finish(), 0, self.manifest.files);

        while let Some(start) = merge_start(&files, level, content.len() as u64) {
            content = match merge(storage, &files[start..], content.clone()).await {
                Ok(merged) => merged,
                Err(error) if error.kind() != ErrorKind::Corrupt => return Err(error),
                Err(_) if Self::load(storage, self.table_version).await?.version > self.version => {
                    return Ok(());
                }
                Err(error) => {
                    log_warning!["archival goes on without merging: ", error.message()];
                    break;
                }
            };
            let starts = files.drain(start..).filter_map(|entry| parse_name(&entry.file_name));
            (first, level) = (starts.fold(first, |first, (start, ..)| start.min(first)), level + 1);
        }

        let (file_name, mut file_len) =
            (format!("{first}_{last}_{level}.parquet"), content.len() as u64);
        if storage.create(&path(&file_name), content).await? == Created::Theirs {
            file_len = storage.size(&path(&file_name)).await?.unwrap_or(file_len);
        }
        files.push(Entry { file_name, file_len });
        let manifest = serde_json::to_vec(&Manifest { files }).expect("a manifest is plain data");
        storage.create(&Manifest::path(self.version + 1), manifest).await.map(drop)
    }

    /// Points `_version_`, which Java's readers use, at the latest manifest. Then deletes the files
    /// that no retained manifest lists.
    async fn publish(mut self: Box<Self>) -> Result<()> {
        let (storage, table_version) = (&self.storage.clone(), self.table_version);
        // A paused archiver may write an outdated version, so check afterwards and write again if
        // needed.
        loop {
            storage.put(&path("_version_"), Bytes::from(self.version.to_string())).await?;
            let published =
                std::mem::replace(&mut *self, Self::load(storage, table_version).await?).version;
            if published == self.version {
                break;
            }
        }
        let Some(oldest_kept @ 1..) = (self.version + 1).checked_sub(MANIFESTS_KEPT) else {
            return Ok(());
        };
        let mut kept = vec![self.manifest];
        for version in oldest_kept..self.version {
            kept.extend(Manifest::read(storage, version).await?);
        }
        let settled = kept.iter().map(Manifest::newest).min().flatten();
        let is_needless = |name: &&String| match parse_name(name) {
            Some((_, last, _)) => {
                Some(last) <= settled
                    && !kept.iter().flat_map(|it| &it.files).any(|entry| entry.file_name == **name)
            }
            None => manifest_version(name).is_some_and(|version| version < oldest_kept),
        };
        let needless: Vec<_> = self.listed.iter().filter(is_needless).map(|it| path(it)).collect();
        storage.delete(&needless).await
    }
}

async fn merge(storage: &Storage, older: &[Entry], newest: Bytes) -> Result<Bytes> {
    let mut merged = RowWriter::new();
    let mut take = |name: &str, content| {
        rows::read(name, content, |row| {
            merged.push(row);
            Ok(())
        })
    };
    for entry in older {
        let path = path(&entry.file_name);
        let (name, content) = (storage.absolute(&path), storage.get(&path).await?);
        take(&name, content.ok_or_else(|| Error::damaged(&name, "it is missing"))?)?;
    }
    take("the new history file", newest)?;
    Ok(merged.finish())
}

/// The index of the first of the newest files that a new file of this level and size is merged
/// with, if a merge is due.
fn merge_start(files: &[Entry], level: u8, new_bytes: u64) -> Option<usize> {
    let start = files.len().checked_sub(MERGE_FILES - 1).filter(|_| level < LEVEL_MAX)?;
    let is_of_level = |entry: &Entry| parse_name(&entry.file_name).is_some_and(|it| it.2 == level);
    let bytes = new_bytes + files[start..].iter().map(|entry| entry.file_len).sum::<u64>();
    (files[start..].iter().all(is_of_level) && bytes <= MERGE_BYTES_MAX).then_some(start)
}
