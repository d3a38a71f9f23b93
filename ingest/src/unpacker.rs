//! Prepares records for their format: it takes them out of the registry's wire format, and edits their
//! columns.
//!
//! Protobuf, JSON Schema and Debezium's events in Avro all become JSON here, and so get all that JSON
//! gets. Plain Avro stays as it is, since it is decoded straight into Arrow.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Fields, Schema as ArrowSchema};
use parking_lot::RwLock;
use rayon::prelude::*;
use serde::de::IgnoredAny;
use weir_storage::message;

use crate::config::format::FormatKind;
use crate::config::kafka::KafkaColumn;
use crate::record::record_error::{RecordError, utf8};
use crate::record::schema_limits::check;
use crate::record::unpacked::{Unpacked, UnpackedRecords, framed};
use crate::registry::avro::schema::JsonStyle;
use crate::registry::protobuf;
use crate::registry::schemas::{Registry, Schema};
use crate::setting;
use crate::syntax::message_key::{MessageKey, members, unquoted};
use crate::syntax::stand_ins::zero_texts;
use crate::transform::editor::Editor;
use crate::transform::epochs::Epochs;
use crate::transform::event::EventEditor;
use crate::transform::remembered::Transforms;

/// A schema's id, and the name of a message type if it is Protobuf's.
type TypeId = (u32, String);

#[derive(Default)]
pub(crate) struct Unpacker {
    pub(crate) registry: Option<Arc<Registry>>,
    pub(crate) editor: Option<Arc<Editor>>,
    pub(crate) epochs: Arc<Epochs>,
    events: Option<EventEditor>,
    /// The editor for the parts of a message whose key is a hash already.
    key_editor: Option<Editor>,
    settings: UnpackSettings,
    /// The edited columns of each type of message.
    columns: RwLock<HashMap<TypeId, Fields>>,
}

#[derive(Clone, Default)]
pub(crate) struct UnpackSettings {
    pub(crate) registry: Option<Arc<Registry>>,
    pub(crate) transforms: Transforms,
    pub(crate) format: Option<FormatKind>,
    /// The table's key.
    pub(crate) key: Vec<String>,
}

/// Unpacks `count` records on all cores.
pub(crate) fn unpack_each(
    count: usize,
    unpack: impl Fn(usize) -> Result<Unpacked> + Sync + Send,
) -> Result<UnpackedRecords> {
    (0..count).into_par_iter().map(unpack).collect::<Result<_>>().map(UnpackedRecords)
}

impl Unpacker {
    pub(crate) fn new(settings: UnpackSettings) -> Arc<Self> {
        Self::after(settings, &BTreeSet::new())
    }

    /// Returns one for dead letters in which the `hashed` columns are hashed already.
    pub(crate) fn for_letters(&self, hashed: &BTreeSet<String>) -> Arc<Self> {
        Self::after(UnpackSettings { format: None, ..self.settings.clone() }, hashed)
    }

    fn after(settings: UnpackSettings, hashed: &BTreeSet<String>) -> Arc<Self> {
        let editor = settings.transforms.editor(hashed).map(Arc::new);
        Arc::new(Self {
            registry: settings.registry.clone(),
            events: editor.clone().map(EventEditor::new),
            editor,
            key_editor: settings.transforms.editor(&[KafkaColumn::Key.name().to_owned()].into()),
            epochs: Arc::new(settings.transforms.epochs.clone()),
            settings,
            columns: RwLock::default(),
        })
    }

    pub(crate) fn hides(&self) -> bool {
        self.editor.as_ref().is_some_and(|editor| editor.hides)
    }

    /// The columns that are hashed, if any value is hidden.
    pub(crate) fn redacted(&self) -> Option<BTreeSet<String>> {
        self.hides().then(|| self.settings.transforms.hash.clone())
    }

    pub(crate) fn transforms(&self) -> &Transforms {
        &self.settings.transforms
    }

    /// What the values that PostgreSQL makes up have become in the table's `column`, if that holds hashes.
    pub(crate) fn hashed_zeros(&self, column: &str) -> Vec<String> {
        let editor = self.editor.as_ref().filter(|_| self.transforms().hashes(column));
        editor.iter().flat_map(|editor| zero_texts().map(|text| editor.hash(&text))).collect()
    }

    /// Fetches the schemas of those `records` that name one. It blocks while the registry is down, which
    /// the threads of [`unpack_each`] must not, since all tables share them.
    pub(crate) fn fetch_schemas<'a>(&self, records: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let Some(registry) = &self.registry else { return Ok(()) };
        let ids: BTreeSet<_> =
            records.filter_map(framed).map(|(id, _)| id).filter(|id| *id > 0).collect();
        ids.into_iter().try_for_each(|id| registry.schema(id).map(drop))
    }

    pub(crate) fn key(&self) -> &[String] {
        &self.settings.key
    }

    /// Returns the outcome for a record that cannot be edited. The parser's own error may quote it.
    pub(crate) fn not_edited(&self, format: &str) -> Unpacked {
        let problem = format!(
            "the record is not valid {format}. It is not shown, since it may hold a value to drop or to hash."
        );
        if self.hides() { Unpacked::Hidden(RecordError::new(problem)) } else { Unpacked::Same }
    }

    /// Unpacks a JSON record or a message's value. It fails if the registry refuses, or the run is cancelled.
    pub(crate) fn value(&self, bytes: &[u8], is_event: bool) -> Result<Unpacked> {
        let decoded = match (framed(bytes), &self.registry) {
            (Some((id, payload)), Some(registry)) => match registry.schema(id)? {
                Some(schema) => match self.decode(id, &schema, payload, is_event) {
                    Ok(None) => return Ok(Unpacked::Same),
                    decoded => decoded,
                },
                None => {
                    Err(RecordError::new(format!("the registry has no schema with its id {id}.")))
                }
            },
            (Some(_), None) => Err(RecordError::new(message!(
                "it seems to be in Confluent's wire format, as Avro, Protobuf or JSON Schema. Pass ",
                setting::SCHEMA_REGISTRY,
                " with the URL of the registry that has its schema."
            ))),
            (None, _) if self.settings.format.is_some_and(|it| !it.is_text()) => {
                Err(RecordError::new(
                    "it is not in Confluent's wire format, which starts with a zero and a schema's id.",
                ))
            }
            (None, _) => Ok(None),
        };
        let decoded = match decoded {
            Ok(decoded) => decoded,
            Err(fault) => {
                return Ok(if self.hides() {
                    Unpacked::Hidden(fault)
                } else {
                    Unpacked::Bad(fault)
                });
            }
        };
        let edited = self.editor.as_ref().zip(self.events.as_ref()).map(|(editor, events)| {
            let text = utf8(decoded.as_deref().unwrap_or(bytes))?;
            if is_event { events.event(text) } else { editor.record(text) }
        });
        Ok(match edited {
            Some(Ok(text)) => Unpacked::Text(text),
            Some(Err(_)) if self.hides() => {
                self.not_edited(if is_event { "as a change event" } else { "JSON" })
            }
            _ => decoded.map_or(Unpacked::Same, Unpacked::Text),
        })
    }

    /// Returns the payload as JSON, or `None` if it is plain Avro.
    fn decode(
        &self,
        id: u32,
        schema: &Schema,
        payload: &[u8],
        is_event: bool,
    ) -> Result<Option<Vec<u8>>, RecordError> {
        let kind = match schema {
            Schema::Refused(reason) => return Err(refused(id, reason)),
            Schema::Avro(avro) if is_event => return avro.event(payload).map(Some),
            Schema::Avro(_) => FormatKind::Avro,
            Schema::Protobuf(_) => FormatKind::Protobuf,
            Schema::Json(_) => FormatKind::Jsonl,
        };
        if is_event {
            return Err(refused(id, "weir reads Debezium's events in JSON or in Avro."));
        } else if self.settings.format.is_some_and(|given| given != kind) {
            let problem = message!(
                "its schema {id} is not of the given ",
                setting::FORMAT,
                ". Leave that out."
            );
            return Err(RecordError::new(problem).fatal());
        }
        self.columns_of(id, schema, payload)?;
        if kind == FormatKind::Avro {
            Ok(None)
        } else {
            json(schema, payload, JsonStyle::Plain).map(Some)
        }
    }

    /// Returns whether a message's value stays Avro. It fetches the schema.
    pub(crate) fn is_plain_avro(&self, bytes: &[u8]) -> Result<bool> {
        let Some(((id, payload), registry)) = framed(bytes).zip(self.registry.as_ref()) else {
            return Ok(false);
        };
        let schema = registry.schema(id)?.filter(|it| matches!(**it, Schema::Avro(_)));
        Ok(schema.is_some_and(|it| self.decode(id, &it, payload, false).is_ok()))
    }

    pub(crate) fn edited_json(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let json = self.as_json(bytes)?;
        self.editor
            .as_ref()
            .map_or(Some(json.clone()), |editor| editor.record(utf8(&json).ok()?).ok())
    }

    /// Fails if storing a message's `key` would store a value that is hidden in the message.
    pub(crate) fn check_stored_key(&self, key: &[u8], value: &[u8]) -> Result<(), RecordError> {
        let Some(editor) = self.editor.as_ref().filter(|it| it.hides) else { return Ok(()) };
        let column = editor.root.child(KafkaColumn::Key.name());
        let key = self.message_key(key, false).ok().flatten().unwrap_or(key.to_vec());
        let is_hidden = |value: Vec<u8>| editor.hides_key(&String::from_utf8_lossy(&value), &key);
        if column.hides() || !self.as_json(value).is_some_and(is_hidden) {
            return Ok(());
        }
        let problem = message!(
            "the message's key has a value that is dropped or hashed, and would be stored. Add `_kafka_key` to ",
            setting::HASH_COLUMNS,
            ", for a new table."
        );
        Err(RecordError::new(problem).fatal())
    }

    /// Edits the columns that a dead letter has from the other parts of its message.
    pub(crate) fn added(&self, added: &str, value: &[u8]) -> Result<String, RecordError> {
        let Some(editor) = &self.editor else { return Ok(added.to_owned()) };
        let parts = members(added).unwrap_or_default();
        if let Some((_, key)) = parts.iter().find(|(name, _)| name == KafkaColumn::Key.name()) {
            let key = unquoted(key);
            // The stored key is taken as it is, so it must not be one that would have been edited.
            let names = members(&key).unwrap_or_default();
            let is_edited = names.iter().any(|(name, _)| editor.root.child(name).hides())
                || names.is_empty() && self.hashes_plain_keys();
            if is_edited && !editor.root.child(KafkaColumn::Key.name()).hides() {
                return Err(RecordError::new(
                    "the letter's `_kafka_key` has a value that this table drops or hashes. Remove it from the letter.",
                ));
            }
            self.check_stored_key(key.as_bytes(), value)?;
        }
        Ok(String::from_utf8_lossy(&editor.record(added)?).into_owned())
    }

    /// Returns a message's value as JSON before it is edited, if its schema is known.
    fn as_json(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let Some((id, payload)) = framed(bytes) else { return Some(bytes.to_vec()) };
        json(&*self.registry.as_ref()?.fetched(id)?, payload, JsonStyle::Plain).ok()
    }

    /// Returns the edited columns that the schema of an unpacked message declares.
    pub(crate) fn columns(&self, bytes: &[u8]) -> Option<Fields> {
        let (id, payload) = framed(bytes)?;
        self.columns_of(id, &*self.registry.as_ref()?.fetched(id)?, payload).ok()
    }

    fn columns_of(
        &self,
        id: u32,
        schema: &Schema,
        mut payload: &[u8],
    ) -> Result<Fields, RecordError> {
        let message = if let Schema::Protobuf(it) = schema {
            Some(it.message_type(&mut payload)?)
        } else {
            None
        };
        let type_id = (id, message.as_ref().map_or(String::new(), |it| it.full_name().to_owned()));
        if let Some(known) = self.columns.read().get(&type_id) {
            return Ok(known.clone());
        }
        let empty = |fields| RecordBatch::new_empty(Arc::new(ArrowSchema::new(fields)));
        let batch = match (schema, message) {
            (Schema::Avro(avro), _) => avro.columns(),
            (Schema::Json(fields), _) => Ok(empty(fields.clone())),
            (_, message) => {
                message.map_or(Ok(Fields::empty()), |it| protobuf::columns(&it)).map(empty)
            }
        };
        let batch = batch.map_err(|fault| refused(id, &fault.reason().to_string()))?;
        let fields = self
            .batch(batch)
            .map_err(|cause| refused(id, &cause.to_string()))?
            .schema()
            .fields()
            .clone();
        check(&fields).map_err(|problem| refused(id, &problem))?;
        self.columns.write().insert(type_id, fields.clone());
        Ok(fields)
    }

    /// Edits typed rows.
    pub(crate) fn batch(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let edited =
            self.editor.as_ref().map_or(Ok(batch.clone()), |editor| editor.batch(batch))?;
        self.epochs.batch(edited)
    }

    /// Edits typed rows. An error has the index of the first row that cannot be edited.
    pub(crate) fn rows(&self, batch: &RecordBatch) -> Result<RecordBatch, (usize, RecordError)> {
        self.batch(batch.clone()).map_err(|whole| {
            // A slice would still have the later rows' nested values.
            let through = |last: &u32| {
                self.batch(take_record_batch(batch, &UInt32Array::from_iter_values(0..=*last))?)
            };
            let rows = Vec::from_iter(0..batch.num_rows() as u32);
            let bad =
                rows.partition_point(|it| through(it).is_ok()).min(rows.len().saturating_sub(1));
            (bad, RecordError::new(through(&(bad as u32)).err().unwrap_or(whole).to_string()))
        })
    }

    /// Unpacks a message's key. Returns `None` if it stays as it is.
    pub(crate) fn message_key(&self, bytes: &[u8], is_event: bool) -> Result<Option<Vec<u8>>> {
        let style = if is_event { JsonStyle::Connect } else { JsonStyle::Plain };
        // A key that only looks as if it had a schema, such as a small number in binary, stays.
        let decoded = match framed(bytes).zip(self.registry.as_ref()).filter(|((id, _), _)| *id > 0)
        {
            Some(((id, payload), registry)) => {
                registry.schema(id)?.and_then(|schema| match *schema {
                    Schema::Json(_) | Schema::Refused(_) => {
                        serde_json::from_slice::<IgnoredAny>(payload).ok().map(|_| payload.to_vec())
                    }
                    _ => json(&schema, payload, style).ok(),
                })
            }
            None => None,
        };
        let Some(editor) = &self.editor else { return Ok(decoded) };
        Ok(match MessageKey::parse(decoded.as_deref().unwrap_or(bytes)) {
            Some(MessageKey::Fields(fields)) => Some(editor.key(&fields).unwrap_or_default()),
            Some(MessageKey::Plain(text)) if self.hashes_plain_keys() => {
                Some(editor.hash(&text).into())
            }
            _ => decoded,
        })
    }

    /// Whether a key without names is hashed, as the value of the table's key that it stands for is.
    fn hashes_plain_keys(&self) -> bool {
        let is_hashed = |column: &String| self.editor.iter().any(|it| it.hashes_into(column));
        matches!(self.key(), [column] if is_hashed(column) && !column.starts_with("_kafka_"))
    }

    /// Returns the editor for the stored parts of a message that has this unpacked `key`.
    pub(crate) fn parts_editor(&self, key: Option<&MessageKey<'_>>) -> Option<&Editor> {
        let is_hashed = matches!(key, Some(MessageKey::Plain(_))) && self.hashes_plain_keys();
        if is_hashed { self.key_editor.as_ref() } else { self.editor.as_deref() }
    }
}

fn json(schema: &Schema, mut payload: &[u8], style: JsonStyle) -> Result<Vec<u8>, RecordError> {
    match schema {
        Schema::Avro(avro) => avro.json(payload, style),
        Schema::Protobuf(file) => protobuf::json(&file.message_type(&mut payload)?, payload),
        Schema::Json(_) | Schema::Refused(_) => Ok(payload.to_vec()),
    }
}

/// Every message of that schema would be rejected, so this stops the run.
fn refused(id: u32, reason: &str) -> RecordError {
    RecordError::new(format!("weir cannot use its schema {id}: {reason}")).fatal()
}
