//! Iceberg's table metadata, which lists a table's schemas and snapshots.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_timeline::InstantTime;

use super::schema::{FIRST_PARTITION_ID, PartitionSpec, Schema, TableLayout};

/// The property that marks the metadata as weir's, with the version of what weir adds to it.
pub(super) const VERSION_PROPERTY: &str = "weir.version";
pub(super) const VERSION: &str = "1";

/// The key in a snapshot's summary of the state's completion time.
pub(super) const AS_OF: &str = "hudi.completed";
/// The key of a hash of the snapshot's paths, which shows without its manifests whether it is current.
pub(super) const FILES_HASH: &str = "weir.files.hash";

/// A table in a catalog has this folder as its Iceberg location. Trino deletes all that is in that location
/// when the entry is dropped, and readers take the files' full paths from the manifests.
pub(crate) const EMPTY_FOLDER: &str = "/.hoodie/.weir/iceberg";

/// Every version lists all snapshots, so more than this would make each commit slower.
const SNAPSHOTS_MAX: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct TableMetadata {
    format_version: u32,
    table_uuid: String,
    location: String,
    last_sequence_number: i64,
    pub(super) last_updated_ms: i64,
    last_column_id: i32,
    schemas: Vec<Schema>,
    current_schema_id: i32,
    partition_specs: Vec<PartitionSpec>,
    default_spec_id: i32,
    last_partition_id: i32,
    sort_orders: Value,
    default_sort_order_id: i32,
    properties: BTreeMap<String, String>,
    current_snapshot_id: i64,
    refs: Value,
    /// Oldest first. Each was made from the one before it.
    pub(super) snapshots: Vec<Snapshot>,
    snapshot_log: Value,
    metadata_log: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Snapshot {
    /// The version of the metadata that has added it.
    pub(super) sequence_number: i64,
    pub(super) snapshot_id: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) parent_snapshot_id: Option<i64>,
    pub(super) timestamp_ms: i64,
    pub(super) summary: BTreeMap<String, String>,
    pub(super) manifest_list: String,
    pub(super) schema_id: i32,
}

impl Snapshot {
    pub(super) fn as_of(&self) -> InstantTime {
        self.summary.get(AS_OF).and_then(|time| time.parse().ok()).unwrap_or_default()
    }
}

impl TableMetadata {
    pub(super) fn new(table_uuid: String) -> Self {
        Self {
            format_version: 2,
            table_uuid,
            location: String::new(),
            last_sequence_number: 0,
            last_updated_ms: 0,
            last_column_id: 0,
            schemas: Vec::new(),
            current_schema_id: -1,
            partition_specs: Vec::new(),
            default_spec_id: 0,
            last_partition_id: FIRST_PARTITION_ID - 1,
            sort_orders: json!([{"order-id": 0, "fields": []}]),
            default_sort_order_id: 0,
            // With `gc.enabled` off, Iceberg's own maintenance refuses to delete Hudi's files.
            properties: [(VERSION_PROPERTY, VERSION), ("gc.enabled", "false")]
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .into(),
            current_snapshot_id: -1,
            refs: json!({}),
            snapshots: Vec::new(),
            snapshot_log: json!([]),
            metadata_log: json!([]),
        }
    }

    pub(super) fn schema(&self) -> &Schema {
        self.schemas.last().expect("stored metadata has a schema")
    }

    /// Takes the table's current columns and location. If the earlier manifests do not fit those, it
    /// drops all snapshots.
    pub(super) fn describe(&mut self, layout: &TableLayout, location: String) {
        let (mut schema, spec) = (layout.schema(self.current_schema_id), layout.spec(0));
        let is_in_place =
            self.location.trim_end_matches(EMPTY_FOLDER) == location.trim_end_matches(EMPTY_FOLDER);
        self.location = location;
        let is_continued = is_in_place
            && self.partition_specs.first() == Some(&spec)
            && self.schemas.last().is_some_and(|earlier| schema.continues(earlier, &spec));
        if !is_continued {
            self.last_partition_id = FIRST_PARTITION_ID - 1 + spec.fields.len() as i32;
            (self.schemas, self.snapshots, self.partition_specs) =
                (Vec::new(), Vec::new(), vec![spec]);
        }
        if self.schemas.last() != Some(&schema) {
            self.current_schema_id += 1;
            schema.schema_id = self.current_schema_id;
            self.last_column_id = self.last_column_id.max(schema.last_id());
            self.properties.insert("schema.name-mapping.default".to_owned(), schema.name_mapping());
            self.schemas.push(schema);
        }
    }

    /// Lists a spec that a manifest uses.
    pub(super) fn add_spec(&mut self, spec: PartitionSpec) {
        if !self.partition_specs.contains(&spec) {
            self.partition_specs.push(spec);
        }
    }

    /// Expires the snapshots from before `time`, other than the newest, and updates all that follows
    /// from the snapshots.
    pub(super) fn expire_before(&mut self, time: InstantTime) {
        // Two snapshots of one time differ in their files, and the cleaner knows only the time.
        let is_expired = |pair: &[Snapshot]| {
            pair[0].as_of() < time
                || pair[0].as_of() >= pair[1].as_of()
                    && pair[0].summary.get(FILES_HASH) != pair[1].summary.get(FILES_HASH)
        };
        let expired = self.snapshots.windows(2).rposition(is_expired).map_or(0, |last| last + 1);
        self.snapshots.drain(..expired.max(self.snapshots.len().saturating_sub(SNAPSHOTS_MAX)));

        let oldest_schema =
            self.snapshots.first().map_or(self.current_schema_id, |it| it.schema_id);
        self.schemas.retain(|schema| schema.schema_id >= oldest_schema);
        let log =
            |it: &Snapshot| json!({"timestamp-ms": it.timestamp_ms, "snapshot-id": it.snapshot_id});
        self.snapshot_log = self.snapshots.iter().map(log).collect();
        if let Some(newest) = self.snapshots.last() {
            self.current_snapshot_id = newest.snapshot_id;
            self.last_sequence_number = newest.sequence_number;
            self.refs = json!({"main": {"snapshot-id": newest.snapshot_id, "type": "branch"}});
        }
    }
}
