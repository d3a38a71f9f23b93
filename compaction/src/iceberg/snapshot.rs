//! Writes the manifests of a new snapshot.
//!
//! Manifests have a bounded size, and only those that lose a file are written again. So a commit's
//! cost follows what it changes, and not the size of the table.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use weir_storage::{Result, Storage};
use weir_timeline::{BaseState, LiveFile};
use xxhash_rust::xxh3::xxh3_128;

use super::data_file;
use super::folder::url;
use super::manifest::{Entry, ManifestFile, ManifestWriter, Status};
use super::metadata::{AS_OF, FILES_HASH, Snapshot};

const ENTRIES_MAX: usize = 256;
/// Once there are this many manifests that are under half full, they are merged.
const SMALL_MANIFESTS_MAX: usize = 8;
const READS_IN_FLIGHT: usize = 8;

/// One manifest of the current snapshot.
#[derive(Clone, Debug)]
pub(super) struct Manifest {
    pub(super) file: ManifestFile,
    /// The hash of each live file's URL.
    files: Vec<u128>,
}

impl Manifest {
    fn new(file: ManifestFile, entries: &[Entry]) -> Self {
        let live = entries.iter().filter(|entry| entry.status != Status::Deleted);
        Self { file, files: live.map(|entry| hash(entry.url())).collect() }
    }

    /// Returns a snapshot's manifests, and reads only those that are not `known`.
    pub(super) async fn read_all(
        storage: &Storage,
        snapshot: &Snapshot,
        known: Vec<Self>,
    ) -> Result<Vec<Self>> {
        let mut known: HashMap<_, _> =
            known.into_iter().map(|it| (it.file.name().to_owned(), it)).collect();
        let files = ManifestFile::read_list(storage, &snapshot.manifest_list).await?;
        let files: Vec<_> =
            files.into_iter().map(|file| (known.remove(file.name()), file)).collect();
        let read = |(known, file): (Option<Self>, ManifestFile)| async move {
            match known {
                Some(known) => Ok(known),
                None => file.live_entries(storage).await.map(|entries| Self::new(file, &entries)),
            }
        };
        stream::iter(files).map(read).buffered(READS_IN_FLIGHT).boxed().try_collect().await
    }

    fn is_small(&self) -> bool {
        self.files.len() < ENTRIES_MAX / 2
    }
}

fn hash(text: &str) -> u128 {
    xxh3_128(text.as_bytes())
}

/// The value of [`FILES_HASH`] for a state.
pub(super) fn files_hash(state: &BaseState<'_>) -> String {
    format!("{:032x}", state.files.iter().fold(0, |all, file| all ^ hash(&file.path)))
}

/// Fills manifests with entries, and writes each one as it gets full.
struct Packer<'a> {
    writer: &'a ManifestWriter<'a>,
    /// The entries of the next manifest of each partition spec.
    open: BTreeMap<i32, Vec<Entry>>,
    manifests: Vec<Manifest>,
    summary: BTreeMap<&'static str, i64>,
}

impl Packer<'_> {
    async fn add(&mut self, spec_id: i32, entry: Entry) -> Result<()> {
        let counted = match entry.status {
            Status::Added => Some(("added-data-files", "added-records")),
            Status::Deleted => Some(("deleted-data-files", "deleted-records")),
            Status::Existing => None,
        };
        if let Some((files, rows)) = counted {
            *self.summary.entry(files).or_default() += 1;
            *self.summary.entry(rows).or_default() += entry.rows();
        }
        let open = self.open.entry(spec_id).or_default();
        open.push(entry);
        if open.len() == ENTRIES_MAX { self.flush(spec_id).await } else { Ok(()) }
    }

    async fn flush(&mut self, spec_id: i32) -> Result<()> {
        let Some(entries) = self.open.remove(&spec_id) else { return Ok(()) };
        let file = self.writer.write(self.manifests.len(), spec_id, &entries).await?;
        self.manifests.push(Manifest::new(file, &entries));
        Ok(())
    }
}

/// Writes what a snapshot of `state` needs beyond the `earlier` manifests. Returns the snapshot
/// without its parent and its time, and its manifests.
pub(super) async fn write(
    writer: &ManifestWriter<'_>,
    state: &BaseState<'_>,
    earlier: &[Manifest],
) -> Result<(Snapshot, Vec<Manifest>)> {
    let ManifestWriter { storage, layout, snapshot_id, sequence_number, .. } = *writer;
    let wanted: HashMap<_, _> =
        state.files.iter().map(|it| (hash(&url(storage, &it.path)), *it)).collect();
    let mut packer =
        Packer { writer, open: BTreeMap::new(), manifests: Vec::new(), summary: BTreeMap::new() };

    let earlier: Vec<_> = earlier.iter().filter(|manifest| !manifest.files.is_empty()).collect();
    let merges =
        earlier.iter().filter(|manifest| manifest.is_small()).count() >= SMALL_MANIFESTS_MAX;
    let mut deleted = Vec::new();
    for manifest in &earlier {
        let is_whole = manifest.files.iter().all(|file| wanted.contains_key(file));
        if is_whole && !(merges && manifest.is_small()) {
            packer.manifests.push(Manifest::clone(manifest));
            continue;
        }
        let spec_id = manifest.file.spec_id();
        for entry in manifest.file.live_entries(storage).await? {
            match wanted.contains_key(&hash(entry.url())) {
                true => packer.add(spec_id, entry).await?,
                false => {
                    deleted.push((spec_id, Entry { status: Status::Deleted, snapshot_id, ..entry }))
                }
            }
        }
        // Deleted files go last while they are few, so that the manifests before them are full.
        for (spec_id, entry) in deleted.split_off(deleted.len().min(ENTRIES_MAX)) {
            packer.add(spec_id, entry).await?;
        }
    }

    let listed: HashSet<_> = earlier.iter().flat_map(|manifest| &manifest.files).collect();
    let new = wanted.iter().filter(|(file, _)| !listed.contains(file));
    let mut new: Vec<LiveFile> = new.map(|(_, file)| LiveFile::clone(file)).collect();
    new.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    let describe =
        |file: LiveFile| async move { data_file::describe(storage, layout, &file).await };
    let mut described = stream::iter(new).map(describe).buffered(READS_IN_FLIGHT).boxed();
    while let Some((spec_id, data_file)) = described.try_next().await? {
        packer
            .add(spec_id, Entry { status: Status::Added, snapshot_id, sequence_number, data_file })
            .await?;
    }
    for (spec_id, entry) in deleted {
        packer.add(spec_id, entry).await?;
    }
    while let Some(&spec_id) = packer.open.keys().next() {
        packer.flush(spec_id).await?;
    }

    let files = packer.manifests.iter().map(|manifest| manifest.file.clone()).collect();
    let snapshot = Snapshot {
        sequence_number,
        snapshot_id,
        parent_snapshot_id: None,
        timestamp_ms: 0,
        summary: summary(state, packer.summary),
        manifest_list: writer.write_list(files).await?,
        schema_id: writer.schema.schema_id,
    };
    Ok((snapshot, packer.manifests))
}

fn summary(state: &BaseState<'_>, mut counts: BTreeMap<&str, i64>) -> BTreeMap<String, String> {
    let operation = if counts.contains_key("deleted-data-files") { "overwrite" } else { "append" };
    let total = |size: fn(&LiveFile) -> u64| state.files.iter().map(|file| size(file) as i64).sum();
    counts.extend([
        ("total-data-files", total(|_| 1)),
        ("total-records", total(|file| file.rows)),
        ("total-files-size", total(|file| file.size)),
        ("total-delete-files", 0),
        ("total-position-deletes", 0),
        ("total-equality-deletes", 0),
    ]);
    let own = [
        ("operation", operation.to_owned()),
        (AS_OF, state.as_of.to_string()),
        (FILES_HASH, files_hash(state)),
    ];
    let compaction = state.compaction.map(|instant| ("hudi.compaction", instant.to_string()));
    let counts = counts.into_iter().map(|(key, count)| (key, count.to_string()));
    counts.chain(own).chain(compaction).map(|(key, value)| (key.to_owned(), value)).collect()
}
