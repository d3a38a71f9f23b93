//! Brings a table's Iceberg metadata up to date.

use std::collections::HashSet;
use std::time::UNIX_EPOCH;

use weir_storage::{ErrorKind, Result, Storage, error, new_uuid};
use weir_table::{Access, StoredTable};
use weir_timeline::{Action, BaseState, InstantTime, MetaClient};

use super::folder;
use super::manifest::{ManifestFile, ManifestWriter};
use super::metadata::{EMPTY_FOLDER, FILES_HASH, Snapshot, TableMetadata};
use super::schema::TableLayout;
use super::snapshot::{self, Manifest, files_hash};
use crate::strategy::{PlannedFiles, cleaning};
use crate::sync_record::SyncRecord;
use crate::sync_status::SyncStatus;

/// A publication fails after losing this many races in a row.
const ATTEMPTS: usize = 10;

/// Publishes one table's metadata, and remembers it so that the next commit reads none of it.
#[derive(Debug, Default)]
pub(crate) struct Publisher {
    current: Option<(i64, TableMetadata)>,
    /// The latest completion time on the timeline when `current` was read or written.
    seen: Option<InstantTime>,
    /// The manifests of the snapshot with this id.
    manifests: (i64, Vec<Manifest>),
    forgets_history: bool,
}

/// What a publication has done.
#[derive(Debug, Default)]
pub(crate) struct Publication {
    /// The change in words, if there was one.
    pub(crate) change: Option<String>,
    /// The time of the oldest snapshot. The files that were superseded up to then may be cleaned. It is
    /// `None` while the table needs a compaction before it can have a snapshot.
    pub(crate) oldest: Option<InstantTime>,
}

impl Publisher {
    /// Returns one whose snapshot is the only one, and has new manifests. An ordinary snapshot lists the files
    /// that it removes, with their bounds.
    pub(crate) fn without_history() -> Self {
        Self { forgets_history: true, ..Self::default() }
    }

    /// Deletes the manifests that the latest metadata does not need.
    pub(crate) async fn sweep(client: &MetaClient) -> Result<()> {
        let Some((version, metadata)) = read_latest(client.storage()).await? else { return Ok(()) };
        sweep(client, version, &metadata).await
    }

    /// Publishes the table's latest state, and expires the snapshots whose files are due for cleaning.
    /// It may refresh `client`.
    pub(crate) async fn publish(&mut self, client: &mut MetaClient) -> Result<Publication> {
        let storage = client.storage().clone();
        for _ in 0..ATTEMPTS {
            let version = folder::hint(&storage).await?;
            let is_known = match &self.current {
                Some((known, _)) if Some(*known) == version => {
                    folder::has(&storage, *known).await?
                }
                _ => false,
            };
            let version = if is_known { version } else { folder::latest_version(&storage).await? };
            let outcome = self.attempt(client, version, is_known).await;
            if let Ok(Some(publication)) = outcome {
                return Ok(publication);
            }
            self.current = None;
            // A later version may be the reason why a file is gone.
            if outcome.is_err() && folder::latest_version(&storage).await? == version {
                outcome?;
            }
        }
        Err(error!(
            Unavailable,
            "other processes keep publishing {}. Run again",
            storage.location()
        ))
    }

    /// Returns `None` if another process has published in between.
    async fn attempt(
        &mut self,
        client: &mut MetaClient,
        version: Option<i64>,
        is_known: bool,
    ) -> Result<Option<Publication>> {
        let storage = &client.storage().clone();
        let mut keeps_history = !self.forgets_history;
        if !is_known {
            self.current = None;
            if let Some(version) = version {
                let metadata = folder::read_metadata(storage, version).await?;
                keeps_history &= is_whole(storage, &metadata).await?;
                if !folder::point_at(storage, version).await? {
                    return Ok(None);
                }
                self.current = Some((version, metadata));
            }
        }
        // The timeline must be read after the metadata, or an older state could replace a newer one.
        if !is_known || last_completed(client) < self.seen {
            client.catch_up().await?;
        }
        self.seen = last_completed(client);
        let stored = self.current.as_ref().map(|(_, metadata)| metadata.clone());
        let Some(table) = stored_table(client)? else { return Ok(Some(Publication::default())) };
        let Some(state) = publishable_state(client, stored.as_ref()) else {
            return Ok(Some(Publication::default()));
        };

        let layout = TableLayout::new(&table, client.properties());
        let now = client.context().clock.now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let version = version.map_or(folder::first_version(state.as_of, now), |last| last + 1);
        let new_table = || TableMetadata::new(new_uuid(&*client.context().ids).to_string());
        let mut metadata = stored.clone().unwrap_or_else(new_table);
        metadata.describe(&layout, location(client));
        metadata.snapshots.retain(|_| keeps_history);
        let now = (now.as_millis() as i64).max(metadata.last_updated_ms + 1);
        let outdated = cleaning::outdated(client, client.retention(), &PlannedFiles::new()).0;
        let expiry = outdated.iter().map(|old| old.superseded());
        let expiry = expiry.fold(client.view().earliest_state(), Ord::max);
        if !is_current(&metadata, &state)
            || metadata.snapshots.last().is_some_and(|it| it.as_of() < expiry)
        {
            let snapshot =
                self.write_snapshot(client, &layout, &mut metadata, &state, version).await?;
            metadata.snapshots.push(Snapshot { timestamp_ms: now, ..snapshot });
        }
        metadata.expire_before(expiry);

        let oldest = metadata.snapshots.first().map(Snapshot::as_of);
        if stored.as_ref() == Some(&metadata) {
            return Ok(Some(Publication { change: None, oldest }));
        }
        metadata.last_updated_ms = now;
        // Two processes that begin with different states give their first versions different numbers.
        if !folder::publish(storage, version, &metadata).await?
            || stored.is_none() && folder::latest_version(storage).await? > Some(version)
        {
            return Ok(None);
        }
        let is_sweep_due = folder::is_sweep_due(version);
        if is_sweep_due && let Err(error) = sweep(client, version, &metadata).await {
            tracing::debug!("old Iceberg metadata stays until the next sweep: {error}");
        }
        // After a sweep the metadata is read anew, so that a lost manifest does not go unnoticed.
        self.current = (!is_sweep_due).then_some((version, metadata));
        Ok(Some(Publication {
            change: Some(format!("Iceberg metadata, version {version}: {}", in_words(&state))),
            oldest,
        }))
    }

    async fn write_snapshot(
        &mut self,
        client: &MetaClient,
        layout: &TableLayout,
        metadata: &mut TableMetadata,
        state: &BaseState<'_>,
        version: i64,
    ) -> Result<Snapshot> {
        let (storage, parent) = (client.storage(), metadata.snapshots.last());
        let earlier = match (parent, std::mem::take(&mut self.manifests)) {
            (None, _) => Vec::new(),
            (Some(parent), (id, known)) if id == parent.snapshot_id => known,
            (Some(parent), (_, known)) => Manifest::read_all(storage, parent, known).await?,
        };
        let snapshot_id = client.context().ids.next() as i64 & i64::MAX;
        let writer = ManifestWriter {
            storage,
            layout,
            schema: metadata.schema(),
            snapshot_id,
            sequence_number: version,
        };
        let (mut snapshot, manifests) = snapshot::write(&writer, state, &earlier).await?;
        snapshot.parent_snapshot_id = parent.map(|parent| parent.snapshot_id);
        let commit =
            client.view().commits().iter().find(|(_, completed)| **completed == state.as_of);
        snapshot
            .summary
            .extend(commit.map(|(instant, _)| ("hudi.commit".to_owned(), instant.to_string())));
        manifests
            .iter()
            .for_each(|manifest| metadata.add_spec(layout.spec(manifest.file.spec_id())));
        self.manifests = (snapshot_id, manifests);
        Ok(snapshot)
    }

    /// Deletes the metadata of a table that no longer publishes any, since it would go stale. Returns
    /// the change in words, if there is one.
    pub(crate) async fn withdraw(storage: &Storage, is_dry_run: bool) -> Result<Option<String>> {
        let Some(version) = folder::latest_version(storage).await? else { return Ok(None) };
        match folder::read_metadata(storage, version).await {
            // Another program's files stay.
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(None),
            Err(error) => return Err(error),
            Ok(_) if is_dry_run => {}
            Ok(_) => folder::clear(storage).await?,
        }
        Ok(Some("Iceberg metadata: none any more".to_owned()))
    }

    /// What [`Self::publish`] would do, apart from expiring snapshots.
    pub(crate) async fn dry_run(client: &MetaClient) -> Result<Publication> {
        let (Some(table), stored) = (stored_table(client)?, read_latest(client.storage()).await?)
        else {
            return Ok(Publication::default());
        };
        let Some(state) = publishable_state(client, stored.as_ref().map(|(_, it)| it)) else {
            return Ok(Publication::default());
        };
        let is_published = match stored {
            Some((_, mut metadata)) => {
                metadata.describe(&TableLayout::new(&table, client.properties()), location(client));
                is_current(&metadata, &state) && is_whole(client.storage(), &metadata).await?
            }
            None => false,
        };
        let change = (!is_published).then(|| format!("Iceberg metadata: {}", in_words(&state)));
        Ok(Publication { change, oldest: Some(state.as_of) })
    }
}

/// How far a table's Iceberg metadata is behind its base files.
pub(crate) async fn status(client: &MetaClient) -> Result<Option<SyncStatus>> {
    if !client.sync_settings().has_iceberg() {
        return Ok(None);
    }
    let storage = client.storage();
    let target = folder::current_metadata(storage)
        .await?
        .map_or_else(|| folder::url(storage, "metadata"), |(_, url)| url);
    let (is_current, error) = match Publisher::dry_run(client).await {
        Ok(Publication { change, oldest }) => (change.is_none() && oldest.is_some(), None),
        Err(error) => (false, Some(error.message().clone())),
    };
    let published = read_latest(storage)
        .await
        .ok()
        .flatten()
        .and_then(|(_, it)| Some(it.snapshots.last()?.as_of()));
    let missed = client.view().commits().values().filter(|it| Some(**it) > published).min();
    let delay_seconds = (!is_current).then(|| missed.map_or(0, |time| client.age(*time).as_secs()));
    Ok(Some(SyncStatus { target, delay_seconds, error }))
}

async fn read_latest(storage: &Storage) -> Result<Option<(i64, TableMetadata)>> {
    match folder::latest_version(storage).await? {
        Some(version) => Ok(Some((version, folder::read_metadata(storage, version).await?))),
        None => Ok(None),
    }
}

fn stored_table(client: &MetaClient) -> Result<Option<StoredTable>> {
    StoredTable::new(client.storage(), client.properties(), client.view(), Access::Read)
}

fn location(client: &MetaClient) -> String {
    let within = if client.sync_settings().address.is_some() { EMPTY_FOLDER } else { "" };
    folder::url(client.storage(), "") + within
}

fn last_completed(client: &MetaClient) -> Option<InstantTime> {
    client.timeline().instants().filter_map(|instant| instant.completed()).max()
}

fn publishable_state<'a>(
    client: &'a MetaClient,
    stored: Option<&TableMetadata>,
) -> Option<BaseState<'a>> {
    // A clean that was planned before the first snapshot may be deleting any old file.
    let is_cleaning =
        stored.is_none() && client.timeline().pending().any(|it| it.action == Action::Clean);
    let view = client.view();
    view.base_state()
        .filter(|state| !is_cleaning || state.files.iter().all(|it| view.is_live(&it.path)))
}

/// Whether the newest snapshot has the state's files, and the current schema. Some readers take the
/// columns from the snapshot.
fn is_current(metadata: &TableMetadata, state: &BaseState<'_>) -> bool {
    metadata.snapshots.last().is_some_and(|newest| {
        newest.summary.get(FILES_HASH) == Some(&files_hash(state))
            && newest.schema_id == metadata.schema().schema_id
    })
}

fn in_words(state: &BaseState<'_>) -> String {
    let rows: u64 = state.files.iter().map(|file| file.rows).sum();
    format!("{rows} row(s) in {} file(s)", state.files.len())
}

/// It spares the version that the catalog's entry names, which is old if the catalog has been down.
async fn sweep(client: &MetaClient, version: i64, metadata: &TableMetadata) -> Result<()> {
    let storage = client.storage();
    let Some(oldest) = metadata.snapshots.first() else { return Ok(()) };
    let mut needs = files_of(storage, Some(oldest)).await?;
    if client.sync_settings().catalog().is_some()
        && let Some(registered) = SyncRecord::load(storage).await?.iceberg_version
        && let Ok(named) = folder::read_metadata(storage, registered).await
    {
        needs.insert(folder::metadata_name(registered));
        needs.extend(files_of(storage, named.snapshots.last()).await.unwrap_or_default());
    }
    folder::sweep(storage, version, oldest.sequence_number, &needs).await
}

/// Whether every snapshot still has its manifest list, and the newest one its manifests. Dropping the
/// catalog's entry in Trino deletes them, and may leave an earlier version that names them.
async fn is_whole(storage: &Storage, metadata: &TableMetadata) -> Result<bool> {
    let present = folder::names(storage).await?;
    let has_list = |it: &Snapshot| present.contains(folder::name_of(&it.manifest_list));
    Ok(metadata.snapshots.iter().all(has_list)
        && files_of(storage, metadata.snapshots.last()).await?.is_subset(&present))
}

/// The names of a snapshot's manifests and of their list.
async fn files_of(storage: &Storage, snapshot: Option<&Snapshot>) -> Result<HashSet<String>> {
    let Some(Snapshot { manifest_list, .. }) = snapshot else { return Ok(HashSet::new()) };
    let manifests = ManifestFile::read_list(storage, manifest_list).await?;
    let names = manifests.iter().map(ManifestFile::name).chain([folder::name_of(manifest_list)]);
    Ok(names.map(str::to_owned).collect())
}
