//! Iceberg's two kinds of Avro file: a manifest lists data files, and a manifest list lists manifests.
//!
//! Records stay Avro's generic values, since a partition's fields differ from table to table, and most
//! entries are only copied from one manifest to the next.

use std::sync::LazyLock;

use apache_avro::types::Value as Avro;
use apache_avro::{Codec, DeflateSettings, Reader, Writer};
use arrow::datatypes::{DataType, FieldRef};
use serde_json::{Value, json};
use weir_storage::{Error, Result, Storage};

use super::folder;
use super::schema::{FIRST_PARTITION_ID, Schema, TableLayout};

/// What the manifest's own snapshot has done to a file. The numbers are Iceberg's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) status: Status,
    /// The snapshot that has added the file, or has deleted it.
    pub(super) snapshot_id: i64,
    /// The sequence number of the snapshot that has added the file.
    pub(super) sequence_number: i64,
    pub(super) data_file: Avro,
}

impl Entry {
    pub(super) fn url(&self) -> &str {
        text(&self.data_file, "file_path")
    }

    pub(super) fn rows(&self) -> i64 {
        number(&self.data_file, "record_count")
    }
}

/// A manifest, as the record that a manifest list has for it.
#[derive(Clone, Debug)]
pub(super) struct ManifestFile(Avro);

/// What all files of one new snapshot have in common.
pub(super) struct ManifestWriter<'a> {
    pub(super) storage: &'a Storage,
    pub(super) layout: &'a TableLayout,
    pub(super) schema: &'a Schema,
    pub(super) snapshot_id: i64,
    pub(super) sequence_number: i64,
}

impl ManifestFile {
    pub(super) fn name(&self) -> &str {
        folder::name_of(text(&self.0, "manifest_path"))
    }

    pub(super) fn spec_id(&self) -> i32 {
        number(&self.0, "partition_spec_id") as i32
    }

    pub(super) async fn read_list(storage: &Storage, url: &str) -> Result<Vec<Self>> {
        Ok(read(storage, folder::name_of(url)).await?.into_iter().map(Self).collect())
    }

    /// Reads the entries of the files that it has not deleted, as a later manifest would have them.
    pub(super) async fn live_entries(&self, storage: &Storage) -> Result<Vec<Entry>> {
        let records = read(storage, self.name()).await?;
        let live = records.iter().filter(|it| number(it, "status") != Status::Deleted as i64);
        let entry = |record: &Avro| Entry {
            status: Status::Existing,
            snapshot_id: number(record, "snapshot_id"),
            sequence_number: number(record, "sequence_number"),
            data_file: field(record, "data_file").clone(),
        };
        Ok(live.map(entry).collect())
    }
}

impl ManifestWriter<'_> {
    /// Writes the snapshot's manifest with this number.
    pub(super) async fn write(
        &self,
        number: usize,
        spec_id: i32,
        entries: &[Entry],
    ) -> Result<ManifestFile> {
        let partition = self.layout.partition_of(spec_id);
        let header = [
            ("schema", json!(self.schema).to_string()),
            ("schema-id", self.schema.schema_id.to_string()),
            ("partition-spec", json!(self.layout.spec(spec_id).fields).to_string()),
            ("partition-spec-id", spec_id.to_string()),
            ("content", "data".to_owned()),
        ];
        let long = |number| optional(Some(Avro::Long(number)));
        let entry = |entry: &Entry| {
            record([
                ("status", Avro::Int(entry.status as i32)),
                ("snapshot_id", long(entry.snapshot_id)),
                ("sequence_number", long(entry.sequence_number)),
                ("file_sequence_number", long(entry.sequence_number)),
                ("data_file", entry.data_file.clone()),
            ])
        };
        let content = encode(&entry_schema(partition), &header, entries.iter().map(entry))?;
        let (length, url) = (content.len() as i64, self.put(&format!("m{number}"), content).await?);

        let with = |status| entries.iter().filter(move |entry| entry.status == status);
        let files = |status| Avro::Int(with(status).count() as i32);
        let rows = |status| Avro::Long(with(status).map(Entry::rows).sum());
        let oldest = with(Status::Existing).map(|entry| entry.sequence_number).min();
        let summaries = partition.iter().map(|column| summary(entries, column.name())).collect();
        Ok(ManifestFile(record([
            ("manifest_path", url.into()),
            ("manifest_length", Avro::Long(length)),
            ("partition_spec_id", Avro::Int(spec_id)),
            ("content", Avro::Int(0)),
            ("sequence_number", Avro::Long(self.sequence_number)),
            ("min_sequence_number", Avro::Long(oldest.unwrap_or(self.sequence_number))),
            ("added_snapshot_id", Avro::Long(self.snapshot_id)),
            ("added_files_count", files(Status::Added)),
            ("existing_files_count", files(Status::Existing)),
            ("deleted_files_count", files(Status::Deleted)),
            ("added_rows_count", rows(Status::Added)),
            ("existing_rows_count", rows(Status::Existing)),
            ("deleted_rows_count", rows(Status::Deleted)),
            ("partitions", optional(Some(Avro::Array(summaries)))),
        ])))
    }

    /// Writes the snapshot's manifest list, and returns its URL.
    pub(super) async fn write_list(&self, manifests: Vec<ManifestFile>) -> Result<String> {
        let header = [
            ("snapshot-id", self.snapshot_id.to_string()),
            ("sequence-number", self.sequence_number.to_string()),
        ];
        self.put("list", encode(&LIST_SCHEMA, &header, manifests.into_iter().map(|it| it.0))?).await
    }

    async fn put(&self, name: &str, content: Vec<u8>) -> Result<String> {
        let path = folder::avro_path(self.sequence_number, &format!("{}-{name}", self.snapshot_id));
        self.storage.put(&path, content).await?;
        Ok(folder::url(self.storage, &path))
    }
}

/// The range of one partition field among `entries`, by which readers skip a manifest.
fn summary(entries: &[Entry], name: &str) -> Avro {
    let values = || entries.iter().map(|entry| field(field(&entry.data_file, "partition"), name));
    let order = |value: &&Avro| (whole_number(value), to_bytes(value));
    let present = || values().filter(|value| **value != Avro::Null);
    let bound = |value: Option<&Avro>| optional(value.and_then(to_bytes).map(Avro::Bytes));
    record([
        ("contains_null", Avro::Boolean(values().any(|value| *value == Avro::Null))),
        ("contains_nan", optional(Some(Avro::Boolean(false)))),
        ("lower_bound", bound(present().min_by_key(order))),
        ("upper_bound", bound(present().max_by_key(order))),
    ])
}

/// Iceberg's binary form of a single value.
pub(super) fn to_bytes(value: &Avro) -> Option<Vec<u8>> {
    Some(match value {
        Avro::Boolean(flag) => vec![u8::from(*flag)],
        Avro::Int(number) | Avro::Date(number) => number.to_le_bytes().into(),
        Avro::Long(number) => number.to_le_bytes().into(),
        Avro::Float(number) => number.to_le_bytes().into(),
        Avro::Double(number) => number.to_le_bytes().into(),
        Avro::String(text) => text.clone().into(),
        Avro::Bytes(bytes) => bytes.clone(),
        _ => return None,
    })
}

pub(super) fn record<const N: usize>(fields: [(&str, Avro); N]) -> Avro {
    Avro::Record(fields.map(|(name, value)| (name.to_owned(), value)).into())
}

pub(super) fn optional(value: Option<Avro>) -> Avro {
    Avro::Union(value.is_some().into(), value.unwrap_or(Avro::Null).into())
}

fn field<'a>(record: &'a Avro, name: &str) -> &'a Avro {
    let Avro::Record(fields) = record else { return &Avro::Null };
    match fields.iter().find(|(own, _)| own == name) {
        Some((_, Avro::Union(_, value))) => value,
        Some((_, value)) => value,
        None => &Avro::Null,
    }
}

fn text<'a>(record: &'a Avro, name: &str) -> &'a str {
    if let Avro::String(text) = field(record, name) { text } else { "" }
}

fn number(record: &Avro, name: &str) -> i64 {
    whole_number(field(record, name)).unwrap_or(0)
}

fn whole_number(value: &Avro) -> Option<i64> {
    match value {
        Avro::Int(number) | Avro::Date(number) => Some((*number).into()),
        Avro::Long(number) => Some(*number),
        _ => None,
    }
}

async fn read(storage: &Storage, name: &str) -> Result<Vec<Avro>> {
    let content = folder::read(storage, name).await?;
    let records = Reader::new(&content[..]).and_then(Iterator::collect);
    records.map_err(|cause| folder::damaged(storage, name, cause))
}

fn encode(
    schema: &Value,
    header: &[(&str, String)],
    records: impl Iterator<Item = Avro>,
) -> Result<Vec<u8>> {
    let write = || {
        let schema = apache_avro::Schema::parse(schema.clone())?;
        let mut writer =
            Writer::with_codec(&schema, Vec::new(), Codec::Deflate(DeflateSettings::default()))?;
        for (key, value) in header.iter().chain(&[("format-version", "2".to_owned())]) {
            writer.add_user_metadata((*key).to_owned(), value)?;
        }
        for record in records {
            writer.append_value(record)?;
        }
        writer.into_inner()
    };
    write().map_err(Error::internal)
}

fn required(id: i32, name: &str, avro_type: impl Into<Value>) -> Value {
    json!({"name": name, "type": avro_type.into(), "field-id": id})
}

fn nullable(id: i32, name: &str, avro_type: impl Into<Value>) -> Value {
    json!({"name": name, "type": ["null", avro_type.into()], "default": null, "field-id": id})
}

fn record_type(name: &str, fields: impl IntoIterator<Item = Value>) -> Value {
    json!({"type": "record", "name": name, "fields": Value::from_iter(fields)})
}

fn entry_schema(partition: &[FieldRef]) -> Value {
    let partition_field = |(column, id): (&FieldRef, i32)| {
        let avro_type = match column.data_type() {
            DataType::Boolean => json!("boolean"),
            DataType::Int32 => json!("int"),
            DataType::Int64 => json!("long"),
            DataType::Date32 => json!({"type": "int", "logicalType": "date"}),
            _ => json!("string"),
        };
        nullable(id, column.name(), avro_type)
    };
    let by_column = |id, name, key_id: i32, value_type: &str| {
        let pair = [required(key_id, "key", "int"), required(key_id + 1, "value", value_type)];
        let pair = record_type(&format!("k{key_id}_v{}", key_id + 1), pair);
        nullable(id, name, json!({"type": "array", "items": pair, "logicalType": "map"}))
    };
    let partition = partition.iter().zip(FIRST_PARTITION_ID..).map(partition_field);
    let data_file = [
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record_type("r102", partition)),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
        by_column(109, "value_counts", 119, "long"),
        by_column(110, "null_value_counts", 121, "long"),
        by_column(125, "lower_bounds", 126, "bytes"),
        by_column(128, "upper_bounds", 129, "bytes"),
    ];
    let entry = [
        required(0, "status", "int"),
        nullable(1, "snapshot_id", "long"),
        nullable(3, "sequence_number", "long"),
        nullable(4, "file_sequence_number", "long"),
        required(2, "data_file", record_type("r2", data_file)),
    ];
    record_type("manifest_entry", entry)
}

static LIST_SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let summary = [
        required(509, "contains_null", "boolean"),
        nullable(518, "contains_nan", "boolean"),
        nullable(510, "lower_bound", "bytes"),
        nullable(511, "upper_bound", "bytes"),
    ];
    let summaries =
        json!({"type": "array", "items": record_type("r508", summary), "element-id": 508});
    let manifest = [
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
        required(504, "added_files_count", "int"),
        required(505, "existing_files_count", "int"),
        required(506, "deleted_files_count", "int"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
        nullable(507, "partitions", summaries),
    ];
    record_type("manifest_file", manifest)
});
