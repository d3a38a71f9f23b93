//! Works out the changes that make a table of Java Hudi ready for weir, and checks them against its
//! rows.

use std::collections::BTreeSet;

use weir_compaction::check_rows;
use weir_storage::{Result, error, fail};
use weir_table::options::{IndexType, Settings};
use weir_table::{
    Access, Scratch, StoredKeys, StoredTable, TableConfig, check_features, record_choices,
    recorded_index, set_recorded_index, stored_schema, terms,
};
use weir_timeline::{MetaClient, Properties, check_history};

use super::builder::MaintenanceBuilder;
use super::reports::{AdoptReport, Check, Event};

const METADATA_KEYS: [&str; 2] =
    ["hoodie.table.metadata.partitions", "hoodie.table.metadata.partitions.inflight"];
const MERGE_KEYS: [&str; 2] = [Properties::MERGE_MODE, Properties::ORDERING];

impl MaintenanceBuilder {
    /// Makes a table that Java Hudi wrote ready for weir. Stop its writers first. After a crash, call
    /// it again.
    ///
    /// For a table with the bucket index, set `hoodie.bucket.index.num.buckets`.
    pub async fn adopt(&self) -> Result<AdoptReport> {
        let (before, _) = MetaClient::inspect(self.context()?).await?;
        before.check_no_writer(self.take_over).await?;
        let (report, properties) = self.plan_adoption(&before).await?;
        if report.changes.is_empty() {
            return Ok(report);
        }
        (self.notify)(Event::Adopting(&report));
        // Checking the keys may have taken long, so make sure that nobody has written since.
        let (now, _) = MetaClient::inspect(self.context()?).await?;
        now.check_no_writer(self.take_over).await?;
        if now.properties() != before.properties()
            || now.view().totals().writes != before.view().totals().writes
        {
            fail!(
                Conflict,
                "another writer has changed {} meanwhile. Stop it, and run again",
                self.location
            );
        }
        now.adopt(&properties).await.map(|()| report)
    }

    /// What [`Self::adopt`] would do.
    pub async fn adopt_dry_run(&self) -> Result<AdoptReport> {
        let (meta_client, _) = MetaClient::inspect(self.context()?).await?;
        Ok(self.plan_adoption(&meta_client).await?.0)
    }

    /// Returns the changes and the properties to store. Fails with the name of any feature that
    /// weir does not support.
    async fn plan_adoption(&self, meta_client: &MetaClient) -> Result<(AdoptReport, Properties)> {
        let (storage, view) = (meta_client.storage(), meta_client.view());
        let (settings, services) = self.settings(Access::Read)?;
        self.start_check(Check::Keys, meta_client);
        let on_group = |bytes| (self.notify)(Event::Checked(bytes));
        let mut wanted = meta_client.properties().clone();
        METADATA_KEYS
            .into_iter()
            .filter(|key| meta_client.properties().get(key).is_some())
            .for_each(|key| wanted.set(key, ""));
        let merge = |it: &Properties| MERGE_KEYS.map(|key| it.get(key).map(str::to_owned));
        record_choices(&mut wanted, &settings);
        if merge(&wanted) != merge(meta_client.properties()) && view.totals().log_bytes > 0 {
            fail!(
                Unsupported,
                "{} has logs that were written under another rule for which row wins, so its rows could change. \
                 Compact it with Hudi first",
                storage.location()
            );
        }
        check_history(storage, meta_client.timeline(), view).await?;
        check_features(storage, &wanted, view, Access::Write)?;
        let schema = stored_schema(storage, &wanted, view)?.ok_or_else(|| {
            error!(
                Unsupported,
                "{} has no schema yet. Write to it once with Java Hudi",
                storage.location()
            )
        })?;
        schema.check_writable()?;

        let buckets = view.buckets().or(settings.buckets.map(u32::from));
        let has_key = TableConfig::for_reading(&wanted).is_keyed();
        let is_recorded = recorded_index(&wanted)
            .is_some_and(|it| ["BUCKET", "SIMPLE", "GLOBAL_SIMPLE"].contains(&it));
        if has_key && !is_recorded {
            let index = choose_index(meta_client, &settings, buckets)?;
            set_recorded_index(&mut wanted, index);
        }
        let scratch = Scratch::new(settings.disk(), services.memory_bytes).share(4);
        let stored_keys = StoredKeys { storage, view, schema: &schema, scratch };
        stored_keys.establish(&mut wanted, &settings).await?;
        let mut table = stored_keys.config_for_writing(&wanted, &settings).await?;

        // The state index gives a key one group, so a key that has two would keep a stale row.
        let mut why = "";
        while table.has_state_index() && !is_recorded {
            let stored = StoredTable { config: table.clone(), schema: schema.clone() };
            let (_, faults) =
                check_rows(meta_client, &stored, &services, |_| false, &on_group).await?;
            match faults.first() {
                None => break,
                Some(_) if table.is_global && settings.is_global.is_none() => {
                    (table.is_global, why) = (false, ", since some key is in several partitions");
                }
                Some(fault) => fail!(
                    Corrupt,
                    "{} cannot have one row for each key: {fault}. Mend that with Java Hudi{}",
                    storage.location(),
                    if table.is_global { ", or leave index.global.enabled out" } else { "" }
                ),
            }
        }
        table.record(&mut wanted);

        let mut changes = Vec::new();
        if meta_client.has_metadata_table().await?
            || meta_client.properties().get(METADATA_KEYS[0]).is_some()
        {
            changes.push(
                "remove the metadata table, which weir would leave stale; readers then list files"
                    .to_owned(),
            );
        }
        let (old, new) = (meta_client.properties().as_stored(), wanted.as_stored());
        let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        for key in keys.into_iter().filter(|key| new.get(key) != old.get(key)) {
            changes.push(match new.get(key) {
                Some(value) => format!("record {key}={value}"),
                None => format!("clear {key}"),
            });
        }
        Ok((AdoptReport { description: format!("{table}{why}"), changes }, wanted))
    }
}

fn choose_index(
    meta_client: &MetaClient,
    settings: &Settings,
    buckets: Option<u32>,
) -> Result<&'static str> {
    // One random file id in 65,536 looks like a bucket's by chance.
    let is_bucket = |id: &weir_timeline::FileId| id.bucket().is_some_and(|bucket| bucket < 10_000);
    let mut ids = meta_client.view().slices().map(|(_, id, _)| id).peekable();
    let has_buckets = ids.peek().is_some() && ids.all(is_bucket);
    match (buckets, settings.index_type) {
        (Some(_), _) => Ok("BUCKET"),
        (None, index) if index == Some(IndexType::Bucket) || has_buckets && index.is_none() => {
            fail!(
                InvalidOptions,
                [
                    format!(
                        "{} was written with the bucket index, whose count Java does not store. Give \
                 it as ",
                        meta_client.storage().location()
                    ),
                    terms::BUCKETS,
                    " N"
                ]
            )
        }
        _ if settings.is_global == Some(false) => Ok("SIMPLE"),
        _ => Ok("GLOBAL_SIMPLE"),
    }
}
