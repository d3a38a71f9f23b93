//! Edits Debezium's events and their keys, so that they read as if the source had the edited columns.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::editor::{Editor, Node};
use super::json::{Member, record_members, write_name};
use crate::record::record_error::RecordError;
use crate::syntax::json_parser::JsonParser;

pub(crate) struct EventEditor {
    editor: Arc<Editor>,
    /// The last schema of an event, before and after its edit.
    last_schema: Mutex<Option<Arc<[String; 2]>>>,
}

impl EventEditor {
    pub(crate) fn new(editor: Arc<Editor>) -> Self {
        Self { editor, last_schema: Mutex::default() }
    }

    pub(crate) fn event(&self, text: &str) -> Result<Vec<u8>, RecordError> {
        let mut json = Vec::with_capacity(text.len() + 256);
        match text.trim() {
            "null" => json.extend(b"null"),
            _ => self.write_envelope(&mut json, &record_members(text)?)?,
        }
        Ok(json)
    }

    fn write_envelope(
        &self,
        json: &mut Vec<u8>,
        members: &[Member<'_>],
    ) -> Result<(), RecordError> {
        if !members.iter().any(|(name, _)| name == "op" || name == "payload") {
            return Err(RecordError::new("it is no change event."));
        }
        json.push(b'{');
        for (name, raw) in members {
            write_name(json, name);
            let inner = || JsonParser::new(raw).members();
            match &**name {
                _ if *raw == "null" => json.extend(b"null"),
                "schema" => json.extend(self.schema(raw)?[1].as_bytes()),
                "payload" | "before" | "after" if !raw.starts_with('{') => {
                    return Err(RecordError::new("it is no object.").within(name));
                }
                "payload" => self.write_envelope(json, &inner()?)?,
                "before" | "after" => {
                    self.editor.write_value(json, raw, &self.editor.root, false)?
                }
                _ => json.extend(raw.as_bytes()),
            }
        }
        json.push(b'}');
        Ok(())
    }

    fn schema(&self, raw: &str) -> Result<Arc<[String; 2]>, RecordError> {
        if let Some(last) = self.last_schema.lock().clone().filter(|last| last[0] == raw) {
            return Ok(last);
        }
        let mut schema: Value = serde_json::from_str(raw)
            .map_err(|_| RecordError::new("it nests too deeply.").within("schema"))?;
        let parts = schema.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten();
        for row in parts.filter(|part| part["field"] == "before" || part["field"] == "after") {
            self.edit_schema(row, &self.editor.root, false)?;
        }
        Ok(self.last_schema.lock().insert(Arc::new([raw.to_owned(), schema.to_string()])).clone())
    }

    fn edit_schema(
        &self,
        schema: &mut Value,
        node: &Node,
        is_hashed: bool,
    ) -> Result<(), RecordError> {
        let Some(schema) = schema.as_object_mut() else { return Ok(()) };
        if let Some(default) = schema.get_mut("default") {
            let mut json = Vec::new();
            self.editor.write_value(&mut json, &default.to_string(), node, is_hashed)?;
            *default = serde_json::from_slice(&json).unwrap_or_default();
        }
        if is_hashed {
            schema.retain(|key, _| !matches!(&**key, "name" | "version" | "parameters"));
        }
        if let Some(Value::Array(fields)) = schema.get_mut("fields") {
            let name_of = |field: &Value| field["field"].as_str().unwrap_or_default().to_owned();
            fields.retain(|field| field.is_object() && !node.child(&name_of(field)).is_dropped);
            for field in fields {
                let (name, child) = (name_of(field), node.child(&name_of(field)));
                field["field"] = child.name_for(&name).into();
                self.edit_schema(field, child, is_hashed || child.is_hashed)?;
            }
        } else if let Some(items) = schema.get_mut("items") {
            self.edit_schema(items, node, is_hashed)?;
        } else if let Some(values) = schema.get_mut("values") {
            self.edit_schema(values, &Node::default(), is_hashed)?;
        } else if is_hashed {
            schema.insert("type".to_owned(), "string".into());
        }
        Ok(())
    }
}

impl Editor {
    /// Returns a key that has these fields, as one plain object.
    pub(crate) fn key(&self, fields: &[Member<'_>]) -> Result<Vec<u8>, RecordError> {
        let mut json = Vec::new();
        self.write_object(&mut json, fields, &self.root, false).map(|()| json)
    }
}
