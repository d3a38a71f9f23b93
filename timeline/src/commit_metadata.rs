//! The metadata of a completed commit: Hudi's `HoodieCommitMetadata`, and the note that weir adds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_storage::Result;

use crate::{Alteration, FileId, InstantTime, from_versioned, to_versioned};

const NOTE_KEY: &str = "weir";
const SCHEMA_KEY: &str = "schema";
const FIELD_IDS_KEY: &str = "weir.field.ids";
/// The keys of Hudi Streamer's checkpoint, the preferred one first.
const STREAMER_KEYS: [&str; 2] = ["streamer.checkpoint.key.v2", "deltastreamer.checkpoint.key"];

/// The position that holds the last checkpoint of Hudi Streamer, as Streamer has stored it.
pub const STREAMER_POSITION: &str = "hudi-streamer";

/// The position of each source, such as a Kafka offset. The host chooses the keys and the values.
pub type Positions = BTreeMap<String, String>;

/// The deletes that a base file keeps beside its rows, so that older rows that arrive late stay
/// deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptDeletes {
    /// The number of deleted keys.
    pub keys: u64,
    /// The bytes that they take in the file.
    pub bytes: u64,
}

/// A commit's entry for one data file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(missing_docs, reason = "these are the fields of Hudi's HoodieWriteStat")]
pub struct WriteStat {
    pub file_id: String,
    pub path: String,
    pub partition_path: String,
    pub prev_commit: String,
    pub prev_base_file: Option<String>,
    pub num_writes: u64,
    pub num_inserts: u64,
    pub num_update_writes: u64,
    pub num_deletes: u64,
    pub total_write_bytes: u64,
    pub total_write_errors: u64,
    pub file_size_in_bytes: u64,
    pub total_log_records: u64,
    pub total_updated_records_compacted: u64,
    pub total_log_blocks: u64,
    pub total_corrupt_log_block: u64,
    pub total_rollback_blocks: u64,
    pub total_log_files_compacted: u64,
    pub total_log_read_time_ms: u64,
    pub total_log_size_compacted: u64,
    pub log_version: Option<u32>,
    pub log_offset: Option<u64>,
    pub base_file: Option<String>,
    pub log_files: Option<Vec<String>>,
    /// Hudi has no such field, so [`CommitMetadata::new`] moves it into weir's note.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_deletes: Option<KeptDeletes>,
}

/// The content of a completed commit, delta commit or replace commit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CommitMetadata {
    pub(crate) partition_to_write_stats: BTreeMap<String, Vec<WriteStat>>,
    compacted: bool,
    extra_metadata: BTreeMap<String, String>,
    pub(crate) operation_type: String,
    pub(crate) partition_to_replace_file_ids: BTreeMap<String, Vec<String>>,
}

/// What weir adds to a commit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitNote {
    /// The source positions that the commit advances.
    pub positions: Positions,
    /// The number of buckets, which a table that Java created does not record.
    pub buckets: Option<u32>,
    /// The table's first commit. It lets a reader detect that the history has been lost.
    pub first_commit: Option<InstantTime>,
    /// Whether the commit's files are sorted by the bytes of their record keys. They also are if
    /// `buckets` is set.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sorted: bool,
    /// The size of each base file's kept deletes, by path. Files without any are left out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kept_deletes: BTreeMap<String, KeptDeletes>,
    /// Set if the commit alters the table. It then lists the groups that it replaces itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alteration: Option<Alteration>,
}

impl CommitNote {
    pub(crate) fn says_sorted(&self) -> bool {
        self.is_sorted || self.buckets.is_some()
    }
}

impl CommitMetadata {
    /// A commit of `files`, whose rows have the Avro schema `schema`.
    pub fn new(
        operation: &str,
        schema: &str,
        note: &CommitNote,
        mut files: Vec<WriteStat>,
    ) -> Self {
        let kept_deletes = files
            .iter_mut()
            .filter_map(|file| file.kept_deletes.take().map(|kept| (file.path.clone(), kept)))
            .collect();
        let note = CommitNote { kept_deletes, ..note.clone() };
        let extra = [(SCHEMA_KEY, schema.to_owned()), (NOTE_KEY, to_versioned(&note))];
        let mut metadata = Self {
            extra_metadata: extra.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            operation_type: operation.to_owned(),
            compacted: operation == "COMPACT",
            ..Self::default()
        };
        for file in files {
            let partition = file.partition_path.clone();
            metadata.partition_to_write_stats.entry(partition).or_default().push(file);
        }
        metadata
    }

    /// The files that the commit wrote.
    pub fn files(&self) -> impl Iterator<Item = &WriteStat> {
        self.partition_to_write_stats.values().flatten().filter(|file| !file.path.is_empty())
    }

    /// The table's Avro schema, if the commit has it.
    pub fn schema(&self) -> Option<&str> {
        let schema = self.extra_metadata.get(SCHEMA_KEY)?.as_str();
        (!schema.is_empty() && schema != "\"null\"").then_some(schema)
    }

    /// Replaces the schema with a later one, which the files' rows also fit.
    pub fn set_schema(&mut self, schema: String) {
        self.extra_metadata.insert(SCHEMA_KEY.to_owned(), schema);
    }

    /// The Parquet field ids that the table had given out, if weir made the commit.
    pub fn field_ids(&self) -> Option<&str> {
        self.extra_metadata.get(FIELD_IDS_KEY).map(String::as_str)
    }

    /// Stores the field ids that go with the schema.
    pub fn set_field_ids(&mut self, field_ids: String) {
        self.extra_metadata.insert(FIELD_IDS_KEY.to_owned(), field_ids);
    }

    /// Records that the commit replaces a file group.
    pub fn replace(&mut self, partition: &str, id: &FileId) {
        let ids = self.partition_to_replace_file_ids.entry(partition.to_owned()).or_default();
        ids.push(id.to_string());
    }

    /// Whether the commit overwrites partitions or the whole table.
    pub fn is_overwrite(&self) -> bool {
        self.operation_type.starts_with("INSERT_OVERWRITE")
    }

    pub(crate) fn is_alteration(&self) -> bool {
        self.is_overwrite() && matches!(self.note(""), Ok(Some(note)) if note.alteration.is_some())
    }

    pub(crate) fn is_replace(&self) -> bool {
        self.is_overwrite() || self.operation_type == "CLUSTER"
    }

    pub(crate) fn is_compaction(&self) -> bool {
        self.compacted || self.operation_type == "COMPACT"
    }

    pub(crate) fn alters_schema(&self) -> bool {
        self.operation_type == "ALTER_SCHEMA"
    }

    pub(crate) fn is_service(&self) -> bool {
        self.is_compaction() || matches!(self.operation_type.as_str(), "LOG_COMPACT" | "CLUSTER")
    }

    /// Whether the writer tracked columns by id, which lets it rename and drop them.
    pub(crate) fn has_column_ids(&self) -> bool {
        self.extra_metadata.contains_key("latest_schema")
    }

    /// Where Hudi Streamer had got to in its source, if it made this commit.
    pub(crate) fn streamer_checkpoint(&self) -> Option<&String> {
        STREAMER_KEYS
            .iter()
            .find_map(|key| self.extra_metadata.get(*key).filter(|it| !it.is_empty()))
    }

    pub(crate) fn note(&self, file: &str) -> Result<Option<CommitNote>> {
        let note = self.extra_metadata.get(NOTE_KEY);
        note.map(|note| from_versioned(file, note.as_bytes())).transpose()
    }

    pub(crate) fn without_files(&self) -> Self {
        Self {
            partition_to_write_stats: BTreeMap::new(),
            compacted: self.compacted,
            extra_metadata: self.extra_metadata.clone(),
            operation_type: self.operation_type.clone(),
            partition_to_replace_file_ids: self.partition_to_replace_file_ids.clone(),
        }
    }
}
