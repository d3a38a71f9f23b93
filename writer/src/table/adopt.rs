//! Works out what makes a table that Java Hudi wrote ready for weir, and proves it against the rows.

use weir_compaction::{Shape, check_rows};
use weir_slice::{Scratch, terms};
use weir_storage::{Result, error, fail};
use weir_timeline::{Ledger, Properties};

use super::definition::{Definition, find_columns};
use super::{features, properties, stored_keys, stored_schema};
use crate::options::values::{IndexType, TableType};
use crate::options::{Options, Settings};

const METADATA_KEYS: [&str; 2] =
    ["hoodie.table.metadata.partitions", "hoodie.table.metadata.partitions.inflight"];

/// What adopting a table comes to. Nothing is written to find that out.
pub struct Adoption {
    /// The table's type, key and index, in a line.
    pub description: String,
    /// The properties to store.
    pub properties: Properties,
    /// Each change, in words.
    pub changes: Vec<String>,
}

impl Adoption {
    /// Fails, by name, at whatever weir cannot honour. `on_group` is told the bytes that are read.
    pub async fn plan(
        ledger: &Ledger,
        given: &Options,
        on_group: impl Fn(u64) + Send + Sync,
    ) -> Result<Self> {
        let (storage, view, settings) = (ledger.storage(), ledger.view(), Settings::new(given)?);
        let (services, _) = crate::services::offline_settings(given, true)?;
        let mut wanted = ledger.properties().clone();
        METADATA_KEYS
            .into_iter()
            .filter(|key| ledger.properties().get(key).is_some())
            .for_each(|key| wanted.set(key, ""));
        features::check_writable(storage, &wanted, view)?;
        let schema = stored_schema(storage, &wanted, view)?.ok_or_else(|| {
            error!(
                Unsupported,
                "{} has no schema yet. Write to it once with Java Hudi",
                storage.location()
            )
        })?;
        schema.check_writable()?;

        let buckets = view.buckets().or(settings.buckets.map(u32::from));
        let has_key = !wanted.list(properties::KEY).is_empty();
        let is_recorded = properties::index(&wanted)
            .is_some_and(|it| ["BUCKET", "SIMPLE", "GLOBAL_SIMPLE"].contains(&it));
        if has_key && !is_recorded {
            let index = choose_index(ledger, &settings, buckets)?;
            properties::set_index(&mut wanted, index);
        }
        let hashed = settings.hashed.as_deref().unwrap_or_default();
        let hashed = find_columns(schema.arrow(), hashed, "hoodie.bucket.index.hash.field")?;
        let mut table = Definition::from_properties(&wanted, schema.arrow(), buckets, &hashed)?;
        table.check_agrees(&settings, schema.arrow())?;
        table.check_columns(schema.arrow())?;
        let scratch = Scratch::new(settings.disk(), services.memory_bytes).share(4);
        stored_keys::check(storage, view, &schema, &mut table, scratch).await?;

        // The state index gives a key one group, so a key that has two would keep a stale row.
        let mut why = "";
        while table.has_state_index() && !is_recorded {
            let (has_logs, ordering) =
                (table.table_type == TableType::MergeOnRead, table.ordering.clone());
            let shape = Shape {
                schema: schema.clone(),
                ordering,
                is_keyed: true,
                is_global: table.is_global,
                has_logs,
            };
            let (_, faults) = check_rows(ledger, &shape, &services, |_| false, &on_group).await?;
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
        if ledger.has_metadata_table().await? || ledger.properties().get(METADATA_KEYS[0]).is_some()
        {
            changes.push(
                "remove the metadata table, which weir would leave stale; readers then list files"
                    .to_owned(),
            );
        }
        for key in wanted.keys().filter(|key| wanted.get(key) != ledger.properties().get(key)) {
            changes.push(match wanted.get(key) {
                Some(value) => format!("record {key}={value}"),
                None => format!("clear {key}"),
            });
        }
        Ok(Self { description: format!("{table}{why}"), properties: wanted, changes })
    }
}

fn choose_index(
    ledger: &Ledger,
    settings: &Settings,
    buckets: Option<u32>,
) -> Result<&'static str> {
    // One random id in 65,536 begins so.
    let is_bucket = |id: &weir_timeline::FileId| id.bucket().is_some_and(|bucket| bucket < 10_000);
    let mut ids = ledger.view().slices().map(|(_, id, _)| id).peekable();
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
                        ledger.storage().location()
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
