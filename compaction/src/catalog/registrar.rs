//! Brings a table's catalog entries and their partitions up to date.
//!
//! The first sync of a process compares all that the catalog has with the table. Later ones send only
//! what has changed since, and so make no call for most commits. Any failure leads back to a full
//! comparison, which also repairs whatever a crash or another program has left.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;
use weir_storage::{Result, error};
use weir_timeline::{CatalogAddress, MetaClient, SyncSettings};

use super::client::{Catalog, Entry, Parameters, Partitions, Values};
use super::glue::Glue;
use super::metastore::Metastore;
use super::registration::{Registration, merged, pair};
use crate::iceberg::current_metadata;
use crate::sync_record::SyncRecord;

/// How often a job compares everything even if nothing has failed.
const COMPARISON_INTERVAL: Duration = Duration::from_secs(3600);
const METADATA_LOCATION: &str = "metadata_location";

#[derive(Debug, Default)]
pub(crate) struct Registrar {
    glue: Option<Glue>,
    applied: Option<Applied>,
    /// The record as this process last stored or read it.
    record: Option<SyncRecord>,
}

/// What this process knows the catalog to have.
#[derive(Debug)]
struct Applied {
    registration: Registration,
    iceberg_version: Option<i64>,
    compared_at: Instant,
}

impl Registrar {
    /// Syncs the catalog with the table as `client` has read it, which it may refresh. Returns each
    /// change in words.
    pub(crate) async fn sync(&mut self, client: &mut MetaClient) -> Result<Vec<String>> {
        let settings = client.sync_settings().clone();
        if settings.catalog().is_none() {
            return Ok(Vec::new());
        }
        let outcome = self.run(client, &settings, false).await;
        let stored = match self.record.take().filter(|_| outcome.is_ok()) {
            Some(known) => known,
            None => SyncRecord::load(client.storage()).await?,
        };
        let record = match &outcome {
            Ok(_) => SyncRecord {
                registered: self.applied.as_ref().map(|it| it.registration.fingerprint()),
                entries: self.applied.as_ref().map(|it| it.registration.names()),
                catalog_after: client.catalog_after(),
                iceberg_version: self.applied.as_ref().and_then(|it| it.iceberg_version),
                failure: None,
            },
            Err(error) => {
                let since =
                    stored.failure.as_ref().map_or(client.time_before(Duration::ZERO), |it| it.0);
                SyncRecord { failure: Some((since, error.message().clone())), ..stored.clone() }
            }
        };
        if record != stored {
            record.store(client.storage()).await?;
        }
        self.record = Some(record);
        outcome
    }

    /// What [`Self::sync`] would change under these settings.
    pub(crate) async fn dry_run(
        client: &mut MetaClient,
        settings: &SyncSettings,
    ) -> Result<Vec<String>> {
        Self::default().run(client, settings, true).await
    }

    async fn run(
        &mut self,
        client: &mut MetaClient,
        settings: &SyncSettings,
        is_dry_run: bool,
    ) -> Result<Vec<String>> {
        let Some(wanted) = Registration::of(client, settings)? else { return Ok(Vec::new()) };
        let record = match &self.record {
            Some(known) => known,
            None => &SyncRecord::load(client.storage()).await?,
        };
        if record.entries.is_none() || record.catalog_after != client.catalog_after() {
            client.check_first_registration()?;
        }
        // If this call fails or is cancelled, what the catalog has is unknown.
        let earlier =
            self.applied.take().filter(|it| it.compared_at.elapsed() < COMPARISON_INTERVAL);
        // Another process may have stored a failure since, so the record is compared again too.
        self.record.take_if(|_| earlier.is_none());
        let address = wanted.address.clone();
        let mut round = Round { client, settings, wanted, is_dry_run, changes: Vec::new() };
        self.applied = Some(match address {
            CatalogAddress::Metastore(servers) => {
                round.apply(&Metastore::new(servers), earlier).await?
            }
            CatalogAddress::Glue => {
                let glue = self.glue.take().map_or_else(Glue::from_env, Ok)?;
                round.apply(self.glue.insert(glue), earlier).await?
            }
        });
        Ok(round.changes)
    }
}

struct Round<'a> {
    client: &'a mut MetaClient,
    settings: &'a SyncSettings,
    wanted: Registration,
    is_dry_run: bool,
    changes: Vec<String>,
}

impl Round<'_> {
    async fn apply(&mut self, catalog: &impl Catalog, earlier: Option<Applied>) -> Result<Applied> {
        let earlier = earlier.filter(|Applied { registration: it, .. }| {
            (&it.address, &it.entries, &it.iceberg)
                == (&self.wanted.address, &self.wanted.entries, &self.wanted.iceberg)
        });
        let is_full = earlier.is_none();
        let (known_version, compared_at) = match earlier {
            Some(Applied { registration, iceberg_version, compared_at }) => {
                let added =
                    self.wanted.partitions(self.wanted.folders.difference(&registration.folders));
                let gone =
                    registration.partitions(registration.folders.difference(&self.wanted.folders));
                // A new folder may spell the same values as a former one.
                let (moved, gone): (Partitions, Partitions) =
                    gone.into_iter().partition(|it| added.contains_key(&it.0));
                let moved = moved
                    .into_keys()
                    .map(|values| (values.clone(), added[&values].clone()))
                    .collect();
                for entry in &registration.entries {
                    self.change_partitions(
                        catalog,
                        entry,
                        [&added, &moved],
                        &gone.keys().cloned().collect(),
                    )
                    .await?;
                }
                (iceberg_version, compared_at)
            }
            None => {
                while !self.compare_all(catalog).await? {}
                (None, Instant::now())
            }
        };
        let iceberg_version = self.point_at_metadata(catalog, known_version).await?;
        if is_full {
            self.drop_former_entries(catalog).await?;
        }
        Ok(Applied { registration: self.wanted.clone(), iceberg_version, compared_at })
    }

    /// Returns false if the table has changed meanwhile, so that the comparison must start again.
    async fn compare_all(&mut self, catalog: &impl Catalog) -> Result<bool> {
        // All names are checked first, so that a refusal leaves the catalog as it was.
        let mut stored = Vec::new();
        for wanted in self.wanted.entries.iter().chain(&self.wanted.iceberg) {
            let found = catalog.table(wanted).await?;
            found
                .iter()
                .try_for_each(|(it, _)| merged(wanted, it, &self.wanted.address).map(drop))?;
            stored.push(found);
        }
        let entries = self.wanted.entries.clone();
        for (wanted, stored) in entries.iter().zip(stored) {
            let differs = |(it, _): &(Entry, _)| {
                !merged(wanted, it, &self.wanted.address).is_ok_and(|entry| entry == *it)
            };
            // Another process may have registered a later state of the table than this one has read.
            if stored.as_ref().is_some_and(differs) && self.refresh().await?.entries != entries {
                return Ok(false);
            }
            let is_stored = self.put_entry(catalog, wanted, stored, self.commit_times()).await?;
            if wanted.partition_keys.is_empty() {
                continue;
            }
            let mut partitions = self.wanted.partitions(&self.wanted.folders);
            let listed = if is_stored {
                catalog.partitions(wanted, &partitions).await?
            } else {
                Default::default()
            };
            if listed.keys().any(|values| !partitions.contains_key(values)) {
                let folders = self.wanted.folders.clone();
                let now = self.refresh().await?;
                if now.entries != entries || now.folders != folders {
                    return Ok(false);
                }
            }
            let gone =
                listed.keys().filter(|values| !partitions.contains_key(*values)).cloned().collect();
            partitions.retain(|values, _| listed.get(values) != Some(&false));
            let (stale, missing) =
                partitions.into_iter().partition(|(values, _)| listed.contains_key(values));
            self.change_partitions(catalog, wanted, [&missing, &stale], &gone).await?;
        }
        Ok(true)
    }

    /// Drops the entries that the table had under earlier settings, which would silently go stale.
    async fn drop_former_entries(&mut self, catalog: &impl Catalog) -> Result<()> {
        let record = SyncRecord::load(self.client.storage()).await?;
        let Some((address, mut former)) = record.entries else { return Ok(()) };
        // The record may be from a process that has read later settings than this one.
        if !self.is_dry_run {
            self.client.catch_up().await?;
            if self.client.sync_settings() != self.settings {
                return Ok(());
            }
        }
        if address != self.wanted.address {
            let (database, name) = &former[0];
            tracing::warn!("{database}.{name} in {address} is no longer kept current");
            return Ok(());
        }
        let (_, wanted) = self.wanted.names();
        former.retain(|name| !wanted.contains(name));
        for (database, name) in former {
            let entry = Entry { database, name, ..Entry::default() };
            if catalog.table(&entry).await?.is_some_and(|(stored, _)| self.wanted.owns(&stored)) {
                self.changes.push(format!("{}: a dropped entry", entry.full_name()));
                if !self.is_dry_run {
                    catalog.drop_table(&entry).await?;
                }
            }
        }
        Ok(())
    }

    async fn refresh(&mut self) -> Result<&Registration> {
        if !self.is_dry_run {
            self.client.catch_up().await?;
            if let Some(wanted) = Registration::of(self.client, self.settings)? {
                self.wanted = wanted;
            }
        }
        Ok(&self.wanted)
    }

    /// Hudi's own sync skips the commits up to these times. They are set only along with another change.
    fn commit_times(&self) -> Parameters {
        let commits = self.client.view().commits();
        let requested = commits.keys().max().map(|time| pair("last_commit_time_sync", time));
        let completed =
            commits.values().max().map(|time| pair("last_commit_completion_time_sync", time));
        requested.into_iter().chain(completed).collect()
    }

    /// Creates or updates an entry, and sets `more` parameters if it does. Returns whether the entry
    /// exists now, which it may not after a dry run.
    async fn put_entry<C: Catalog>(
        &mut self,
        catalog: &C,
        wanted: &Entry,
        stored: Option<(Entry, C::Whole)>,
        more: Parameters,
    ) -> Result<bool> {
        let name = wanted.full_name();
        let with_more = |mut entry: Entry| {
            entry.parameters.extend(more.clone());
            entry
        };
        let stored = match stored {
            Some(stored) => stored,
            None => {
                self.changes.push(format!("{name}: a new entry"));
                if self.is_dry_run {
                    return Ok(false);
                }
                catalog.create_table(&with_more(wanted.clone())).await?;
                // Another process may have been first, even with another table.
                let dropped =
                    || error!(Unavailable, "{name} was dropped as it was created. Run again");
                catalog.table(wanted).await?.ok_or_else(dropped)?
            }
        };
        let entry = merged(wanted, &stored.0, &self.wanted.address)?;
        if entry != stored.0 {
            self.changes.push(format!("{name}: an updated entry"));
            if !self.is_dry_run {
                catalog.update_table(&with_more(entry), stored).await?;
            }
        }
        Ok(true)
    }

    async fn change_partitions(
        &mut self,
        catalog: &impl Catalog,
        entry: &Entry,
        [missing, stale]: [&Partitions; 2],
        gone: &BTreeSet<Values>,
    ) -> Result<()> {
        for (count, what) in
            [(missing.len(), "new"), (stale.len(), "updated"), (gone.len(), "dropped")]
        {
            self.changes.extend(
                (count > 0).then(|| format!("{}: {count} {what} partition(s)", entry.full_name())),
            );
        }
        if !self.is_dry_run {
            catalog.add_partitions(entry, missing).await?;
            catalog.update_partitions(entry, stale).await?;
            catalog.drop_partitions(entry, gone).await?;
        }
        Ok(())
    }

    /// Makes the Iceberg entry name the current metadata, and returns that version.
    async fn point_at_metadata(
        &mut self,
        catalog: &impl Catalog,
        known: Option<i64>,
    ) -> Result<Option<i64>> {
        let Some(mut wanted) = self.wanted.iceberg.clone() else { return Ok(None) };
        let storage = self.client.storage().clone();
        let version = current_metadata(&storage).await?.map(|(version, _)| version);
        if version == known && !self.is_dry_run {
            return Ok(known);
        }
        // The version is read again after the entry, so that the entry never goes back to an older one.
        let stored = catalog.table(&wanted).await?;
        let (version, url) = current_metadata(&storage).await?.unzip();
        if url.is_none() && !self.is_dry_run {
            return Ok(None);
        }
        wanted.parameters.extend(url.map(|url| pair(METADATA_LOCATION, url)));
        self.put_entry(catalog, &wanted, stored, Parameters::new()).await?;
        Ok(version)
    }
}
