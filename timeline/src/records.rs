//! What the timeline's files hold, and the version check of what weir stores beside them.

use std::collections::BTreeMap;

use apache_avro::Schema;
use apache_avro::types::Value as Avro;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_storage::{Error, Result, fail};

use crate::{FileId, InstantTime, View, commit_file};

/// The version of all that weir stores in its own forms: notes, decisions, snapshots and handles.
/// Version 2 adds fields to version 1, and a field that is absent takes its default.
pub(crate) const FORMAT_VERSION: u32 = 2;

const NOTE_KEY: &str = "weir";
const SCHEMA_KEY: &str = "schema";
const FIELD_IDS_KEY: &str = "weir.field.ids";

/// Where each source stands, in the host's own words.
pub type Positions = BTreeMap<String, String>;

/// The deletes that a base file keeps beside its rows, to hold back older rows that come late.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptDeletes {
    /// How many keys they are.
    pub keys: u64,
    /// The bytes that they take in the file.
    pub bytes: u64,
}

/// What a commit says of one data file.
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
    operation_type: String,
    pub(crate) partition_to_replace_file_ids: BTreeMap<String, Vec<String>>,
}

/// What weir adds to a commit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitNote {
    /// The positions that the commit moves.
    pub positions: Positions,
    /// The number of buckets, which a table that Java created does not record.
    pub buckets: Option<u32>,
    /// The table's first commit, by which a reader notices that its history is lost.
    #[serde(default)]
    pub first_commit: Option<InstantTime>,
    /// The commit's files are sorted by the bytes of their record keys, which `buckets` says too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sorted: bool,
    /// The deletes of those base files that keep any, by path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kept_deletes: BTreeMap<String, KeptDeletes>,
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

    /// Has a file group vanish when the commit completes.
    pub fn replace(&mut self, partition: &str, id: &FileId) {
        let ids = self.partition_to_replace_file_ids.entry(partition.to_owned()).or_default();
        ids.push(id.to_string());
    }

    /// Has an overwrite replace the groups that `view` has: all, or those of the written partitions.
    pub(crate) fn replace_overwritten(&mut self, view: &View) {
        self.partition_to_replace_file_ids.clear();
        match self.operation_type.as_str() {
            "INSERT_OVERWRITE_TABLE" => {
                view.slices().for_each(|(partition, id, _)| self.replace(partition, id));
            }
            "INSERT_OVERWRITE" => {
                for partition in self.partition_to_write_stats.keys().cloned().collect::<Vec<_>>() {
                    view.groups_of(&partition).for_each(|id| self.replace(&partition, id));
                }
            }
            _ => {}
        }
    }

    /// The content of the completed file.
    pub fn to_file(&self) -> Vec<u8> {
        commit_file::encode(self)
    }

    /// Whether it takes the place of partitions, or of the table.
    pub fn is_overwrite(&self) -> bool {
        self.operation_type.starts_with("INSERT_OVERWRITE")
    }

    pub(crate) fn is_replace(&self) -> bool {
        self.is_overwrite() || self.operation_type == "CLUSTER"
    }

    pub(crate) fn is_compaction(&self) -> bool {
        self.operation_type == "COMPACT"
    }

    pub(crate) fn alters_schema(&self) -> bool {
        self.operation_type == "ALTER_SCHEMA"
    }

    pub(crate) fn is_service(&self) -> bool {
        matches!(self.operation_type.as_str(), "COMPACT" | "LOG_COMPACT" | "CLUSTER")
    }

    /// Whether the writer tracked columns by id, which lets it rename and drop them.
    pub(crate) fn has_column_ids(&self) -> bool {
        self.extra_metadata.contains_key("latest_schema")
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

pub(crate) type Failed = Box<dyn std::error::Error>;

pub(crate) fn to_value(schema: &Schema, record: &impl Serialize) -> Result<Avro, Failed> {
    Ok(Avro::try_from(serde_json::to_value(record)?)?.resolve(schema)?)
}

pub(crate) fn from_json<T: DeserializeOwned>(mut record: Value) -> Result<T, Failed> {
    drop_nulls(&mut record);
    Ok(serde_json::from_value(record)?)
}

/// An Avro container with one record. Fields that `record` lacks take the schema's defaults.
pub(crate) fn to_avro(schema: &Schema, record: &impl Serialize) -> Vec<u8> {
    let encode = || -> Result<_, Failed> {
        let record = to_value(schema, record)?;
        let mut writer = apache_avro::Writer::new(schema, Vec::new())?;
        writer.append_value(record)?;
        Ok(writer.into_inner()?)
    };
    encode().expect("the timeline's records fit their schemas")
}

/// Reads a timeline file: an Avro container, or the JSON that an upgraded table keeps.
pub(crate) fn from_avro<T: DeserializeOwned>(file: &str, content: &[u8]) -> Result<T> {
    let decode = || -> Result<T, Failed> {
        let record = match content.first() {
            None => return Err("it is empty".into()),
            Some(b'{') => serde_json::from_slice(content)?,
            Some(_) => {
                let first = apache_avro::Reader::new(content)?.next();
                Value::try_from(first.ok_or("it holds no record")??)?
            }
        };
        from_json(record)
    };
    decode().map_err(|cause| Error::damaged(file, cause))
}

// Nearly every field of Hudi's records may be null, which means the same as its default.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// JSON with a version field.
pub fn to_versioned(content: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u32,
        #[serde(flatten)]
        content: T,
    }
    serde_json::to_string(&Versioned { version: FORMAT_VERSION, content })
        .expect("weir's records have string keys")
}

/// Reads what [`to_versioned`] wrote, and refuses a later version. Errors name `file`.
pub fn from_versioned<T: DeserializeOwned>(file: &str, json: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |cause| Error::damaged(file, cause);
    let Versioned { version } = serde_json::from_slice(json).map_err(damaged)?;
    if version > FORMAT_VERSION {
        fail!(Unsupported, "{file} was written by a newer weir (format {version}). Upgrade weir");
    }
    serde_json::from_slice(json).map_err(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;
    use weir_storage::ErrorKind;

    #[test]
    fn a_later_format_is_refused_and_not_misread() {
        let error = from_versioned::<CommitNote>("f", br#"{"version":3}"#).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    }
}
