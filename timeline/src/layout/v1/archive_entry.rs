//! A file of the archive: log blocks of Hudi's `HoodieArchivedMetaEntry`, in Avro.
//!
//! Hudi resolves each block's schema against its own. So weir's blocks have only the fields that they
//! fill, and the record of a completed file is copied as it is encoded.

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Reader, Schema};
use bytes::{Buf, BufMut};
use serde_json::{Value, json};
use weir_storage::{Error, Result};

use crate::avro::AvroError;
use crate::layout::ArchivedInstant;
use crate::{Action, Instant, InstantTime, State, TableVersion, commit_file};

const MAGIC: &[u8] = b"#HUDI#";
const FORMAT_VERSION: u32 = 1;
const AVRO_BLOCK: u32 = 3;
const SCHEMA_KEY: u32 = 2;
const CONTENT_VERSION: u32 = 3;

/// A field of weir's own, which Hudi skips.
const COMPLETION_FIELD: &str = "weirCompletionTime";
const TEXT_FIELDS: [&str; 5] =
    ["commitTime", "actionType", "actionState", "stateTransitionTime", COMPLETION_FIELD];

/// A completed instant in the archive.
pub(super) struct Entry {
    pub(super) instant: Instant,
    pub(super) is_from_weir: bool,
    /// Its metadata as JSON, or nothing if it has none.
    pub(super) metadata: Vec<u8>,
}

/// The field that holds the metadata of an action.
fn metadata_field(action: Action) -> Option<&'static str> {
    match action {
        Action::Commit | Action::DeltaCommit => Some("hoodieCommitMetadata"),
        Action::ReplaceCommit => Some("hoodieReplaceCommitMetadata"),
        Action::Clean => Some("hoodieCleanMetadata"),
        Action::Rollback => Some("hoodieRollbackMetadata"),
        _ => None,
    }
}

pub(super) fn encode(instants: &[ArchivedInstant]) -> Result<Vec<u8>, AvroError> {
    let records: Vec<_> = instants.iter().map(record).collect::<Result<_, _>>()?;
    let mut file = Vec::new();
    for block in records.chunk_by(|(one, _), (other, _)| one == other) {
        let (schema, mut content, mut body) = (block[0].0.to_string(), Vec::new(), Vec::new());
        [CONTENT_VERSION, block.len() as u32].into_iter().for_each(|it| content.put_u32(it));
        for (_, record) in block {
            content.put_u32(record.len() as u32);
            content.put_slice(record);
        }
        let header = [FORMAT_VERSION, AVRO_BLOCK, 1, SCHEMA_KEY, schema.len() as u32];
        header.into_iter().for_each(|it| body.put_u32(it));
        body.put_slice(schema.as_bytes());
        body.put_u64(content.len() as u64);
        body.put_slice(&content);
        // An empty footer, and the size of all that comes before the last number.
        body.put_u32(0);
        body.put_u64((MAGIC.len() + 8 + body.len()) as u64);
        file.extend([MAGIC, &(body.len() as u64).to_be_bytes(), &body].concat());
    }
    Ok(file)
}

/// Returns an instant's record with its schema.
fn record(
    ArchivedInstant { instant, metadata, .. }: &ArchivedInstant,
) -> Result<(Value, Vec<u8>), AvroError> {
    let (time, completed) =
        (instant.time.to_string(), instant.completed().unwrap_or(instant.time).to_string());
    let (text, mut record) = (Schema::parse(json!(["null", "string"]))?, Vec::new());
    for value in [&time, instant.action.name(), "COMPLETED", &completed, &completed] {
        let value = Avro::Union(1, Box::new(value.into()));
        GenericDatumWriter::builder(&text).build()?.write_value(&mut record, value)?;
    }
    let optional =
        |name: &str, kind| json!({"name": name, "type": ["null", kind], "default": null});
    let mut fields = Vec::from(TEXT_FIELDS.map(|name| optional(name, json!("string"))));
    if let Some(field) = metadata_field(instant.action).filter(|_| !metadata.is_empty()) {
        let container = match instant.action.is_commit() {
            true => commit_file::decode(&time, metadata)?.to_avro_as(instant.action),
            false => metadata.to_vec(),
        };
        let mut rest = &container[..];
        let schema = serde_json::to_value(Reader::new(&mut rest)?.writer_schema())?;
        let (_records, _bytes) = (commit_file::long(&mut rest)?, commit_file::long(&mut rest)?);
        fields.push(optional(field, schema));
        // This selects the union's second branch.
        record.push(2);
        record.extend(&rest[..rest.len().saturating_sub(commit_file::MARKER_BYTES)]);
    }
    let name = "org.apache.hudi.avro.model.HoodieArchivedMetaEntry";
    let mut schema = json!({"type": "record", "name": name, "fields": fields});
    use_java_strings(&mut schema);
    Ok((schema, record))
}

/// Has Java read each string of a schema as a `String`. Hudi's upgrade of a table casts them to that.
fn use_java_strings(schema: &mut Value) {
    match schema {
        Value::String(name) if name == "string" => {
            *schema = json!({"type": "string", "avro.java.string": "String"});
        }
        Value::Array(members) => members.iter_mut().for_each(use_java_strings),
        Value::Object(parts) if parts.contains_key("name") || parts["type"] != "string" => {
            if parts["type"] == "map" {
                parts.insert("avro.java.string".to_owned(), "String".into());
            }
            let is_type = |key: &str| ["type", "fields", "items", "values"].contains(&key);
            parts
                .iter_mut()
                .filter(|(key, _)| is_type(key))
                .for_each(|(_, it)| use_java_strings(it));
        }
        _ => {}
    }
}

/// Visits the completed instants of the file `name`.
pub(super) fn decode(
    name: &str,
    mut file: &[u8],
    version: TableVersion,
    mut visit: impl FnMut(Entry) -> Result<()>,
) -> Result<()> {
    let damaged = |cause: AvroError| Error::damaged(name, cause);
    while !file.is_empty() {
        let (schema, records) = next_block(&mut file).map_err(damaged)?;
        let reader =
            GenericDatumReader::builder(&schema).build().map_err(|it| damaged(it.into()))?;
        for mut record in records {
            let record = reader.read_value(&mut record).and_then(Value::try_from);
            entry(&record.map_err(|it| damaged(it.into()))?, version)
                .map(&mut visit)
                .transpose()?;
        }
    }
    Ok(())
}

fn take<'a>(bytes: &mut &'a [u8], count: u64) -> Result<&'a [u8], AvroError> {
    Ok(bytes.split_off(..count as usize).ok_or("a block is cut short")?)
}

fn with_length<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], AvroError> {
    let length = bytes.try_get_u32()?;
    take(bytes, length.into())
}

/// Splits a block off `file`, and returns its schema and its records.
fn next_block<'a>(file: &mut &'a [u8]) -> Result<(Schema, Vec<&'a [u8]>), AvroError> {
    if take(file, MAGIC.len() as u64)? != MAGIC {
        return Err("a block does not begin with #HUDI#".into());
    }
    let size = file.try_get_u64()?;
    let mut block = take(file, size)?;
    let (_version, kind, mut schema) = (block.try_get_u32()?, block.try_get_u32()?, None);
    for _ in 0..block.try_get_u32()? {
        let (key, text) = (block.try_get_u32()?, with_length(&mut block)?);
        schema = schema.or((key == SCHEMA_KEY).then_some(text));
    }
    let schema = schema.filter(|_| kind == AVRO_BLOCK).ok_or("a block is not in Avro")?;
    let (_bytes, _version, count) =
        (block.try_get_u64()?, block.try_get_u32()?, block.try_get_u32()?);
    let records = (0..count).map(|_| with_length(&mut block)).collect::<Result<_, _>>()?;
    Ok((Schema::parse_str(str::from_utf8(schema)?)?, records))
}

/// Returns `None` for the record of a state other than the completed one.
fn entry(record: &Value, version: TableVersion) -> Option<Entry> {
    let time_in = |field: &str| record[field].as_str()?.parse::<InstantTime>().ok();
    let (time, completed) = (time_in("commitTime")?, time_in(COMPLETION_FIELD));
    let action = Action::named(record["actionType"].as_str()?)?;
    let metadata = metadata_field(action).map(|field| &record[field]).filter(|it| !it.is_null());
    // Old releases have archived only completed instants, without a state.
    (record["actionState"].as_str().unwrap_or("COMPLETED") == "COMPLETED").then(|| Entry {
        instant: Instant {
            time,
            action,
            state: State::Completed(completed.unwrap_or(time)),
            version,
        },
        is_from_weir: completed.is_some(),
        metadata: metadata.map(|it| it.to_string().into_bytes()).unwrap_or_default(),
    })
}
