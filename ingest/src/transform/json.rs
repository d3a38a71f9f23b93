//! Edits a record in JSON.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde_json::value::RawValue;

use super::editor::{Editor, Node};
use crate::limits::NESTING_MAX;
use crate::record::json_text::write_string;
use crate::record::record_error::RecordError;
use crate::syntax::json_parser::JsonParser;
use crate::syntax::message_key::{members, unquoted};
use crate::syntax::stand_ins::{PLACEHOLDER, is_placeholder};

pub(super) type Member<'a> = (Cow<'a, str>, &'a str);

/// Returns the members of a record, which must be one JSON object.
pub(super) fn record_members(text: &str) -> Result<Vec<Member<'_>>, RecordError> {
    let mut parser = JsonParser::of_record(text)?;
    let members = parser.members()?;
    parser.finish().map(|()| members)
}

/// Starts the next member of the object that `json` ends in.
pub(super) fn write_name(json: &mut Vec<u8>, name: &str) {
    json.extend((json.last() != Some(&b'{')).then_some(b','));
    write_string(json, name);
    json.push(b':');
}

impl Editor {
    pub(crate) fn record(&self, text: &str) -> Result<Vec<u8>, RecordError> {
        let mut json = Vec::with_capacity(text.len() + 64);
        self.write_object(&mut json, &record_members(text)?, &self.root, false)?;
        Ok(json)
    }

    /// Edits the text of the field `node`, which may be JSON with fields of its own. Returns `None` if
    /// it stays as it is.
    pub(crate) fn text(
        &self,
        text: &str,
        node: &Node,
        is_hashed: bool,
    ) -> Result<Option<String>, RecordError> {
        if !node.children.is_empty() && text.trim_start().starts_with(['{', '[']) {
            let (mut parser, mut json) = (JsonParser::new(text), Vec::new());
            self.write_value(&mut json, parser.raw()?, node, is_hashed)?;
            return parser.finish().map(|()| String::from_utf8(json).ok());
        }
        // A placeholder stands for the stored value, which is hashed already.
        Ok((is_hashed && text != PLACEHOLDER).then(|| self.hash(text)))
    }

    /// Whether a message's `key` has a value that the `record` has only in dropped or hashed fields.
    pub(crate) fn hides_key(&self, record: &str, key: &[u8]) -> bool {
        // Kafka's serializers write whole numbers in binary.
        let number = (key.try_into().map(i64::from_be_bytes))
            .or(key.try_into().map(|it| i32::from_be_bytes(it).into()));
        let mut in_key = Vec::from_iter(number.map(|it| it.to_string()));
        visit_values(&String::from_utf8_lossy(key), &Node::default(), false, 0, &mut |text, _| {
            in_key.push(text.to_owned())
        });
        let (mut hidden, mut shown) = (BTreeSet::new(), BTreeSet::new());
        visit_values(record, &self.root, false, 0, &mut |text, is_hidden| {
            let found = in_key.iter().position(|it| it == text && !it.is_empty());
            if is_hidden { &mut hidden } else { &mut shown }.extend(found);
        });
        !hidden.is_subset(&shown)
    }

    pub(super) fn write_object(
        &self,
        json: &mut Vec<u8>,
        members: &[Member<'_>],
        node: &Node,
        is_hashed: bool,
    ) -> Result<(), RecordError> {
        json.push(b'{');
        for (name, raw) in members {
            let child = node.child(name);
            if !child.is_dropped {
                write_name(json, child.name_for(name));
                self.write_value(json, raw, child, is_hashed || child.is_hashed)?;
            }
        }
        json.push(b'}');
        Ok(())
    }

    pub(super) fn write_value(
        &self,
        json: &mut Vec<u8>,
        raw: &str,
        node: &Node,
        is_hashed: bool,
    ) -> Result<(), RecordError> {
        let mut parser = JsonParser::new(raw);
        match raw.as_bytes()[0] {
            _ if !is_hashed && node.children.is_empty() || raw == "null" || is_placeholder(raw) => {
                json.extend(raw.as_bytes())
            }
            b'{' => self.write_object(json, &parser.members()?, node, is_hashed)?,
            b'[' => {
                json.push(b'[');
                parser.enter()?;
                while parser.has_element()? {
                    json.extend((json.last() != Some(&b'[')).then_some(b','));
                    self.write_value(json, parser.raw()?, node, is_hashed)?;
                }
                json.push(b']');
            }
            _ => match self.text(parser.scalar()?.map_or("", |it| it.text), node, is_hashed)? {
                Some(text) => write_string(json, &text),
                None => json.extend(raw.as_bytes()),
            },
        }
        Ok(())
    }
}

/// Calls `visit` with each value in `raw` as text, and with whether it is hidden. It goes into strings
/// that hold JSON too.
fn visit_values(
    raw: &str,
    node: &Node,
    is_hidden: bool,
    depth: usize,
    visit: &mut dyn FnMut(&str, bool),
) {
    let raw = raw.trim();
    let elements = || serde_json::from_str::<Vec<&RawValue>>(raw).ok();
    if raw == "null" || depth > NESTING_MAX {
        return;
    }
    if let Some(members) = members(raw) {
        for (name, raw) in members {
            let child = node.child(&name);
            visit_values(raw, child, is_hidden || child.hides(), depth + 1, visit);
        }
    } else if let Some(elements) = raw.starts_with('[').then(elements).flatten() {
        elements.iter().for_each(|it| visit_values(it.get(), node, is_hidden, depth + 1, visit));
    } else {
        match unquoted(raw) {
            Cow::Owned(text) if text.starts_with(['{', '[']) => {
                visit_values(&text, node, is_hidden, depth + 1, visit)
            }
            text => visit(&text, is_hidden),
        }
    }
}
