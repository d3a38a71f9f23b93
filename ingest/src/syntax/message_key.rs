//! Reads the key of a Kafka message, as Kafka Connect's converters write it.

use std::borrow::Cow;

use memchr::memmem;

use crate::syntax::json_parser::{JsonParser, Next};

pub(crate) enum MessageKey<'a> {
    /// A JSON object: each field's name, and its value as written.
    Fields(Vec<(Cow<'a, str>, &'a str)>),
    /// A single unnamed value, as text without quotes.
    Plain(Cow<'a, str>),
}

impl<'a> MessageKey<'a> {
    /// Parses a message key. Returns `None` if it is not UTF-8.
    pub(crate) fn parse(key: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(key).ok()?;
        let Some(mut fields) = members(text) else { return Some(Self::plain(text)) };
        let payload = fields.iter().find(|(name, _)| name == "payload").map(|(_, raw)| *raw);
        let has_schema = fields.len() == 2 && fields.iter().any(|(name, _)| name == "schema");
        if let Some(payload) = payload.filter(|_| has_schema) {
            let Some(inner) = members(payload) else { return Some(Self::plain(payload)) };
            fields = inner;
        }
        // Debezium adds a `__dbz__` field when it routes several tables into one topic.
        fields.retain(|(name, _)| !name.starts_with("__dbz__"));
        Some(Self::Fields(fields))
    }

    fn plain(text: &'a str) -> Self {
        Self::Plain(unquoted(text))
    }
}

/// The names of the fields in the keys of consecutive messages.
#[derive(Default)]
pub(crate) struct KeyFields {
    /// `None` for a key that has no names. A message without a key has an empty list.
    names: Option<Vec<String>>,
    /// The last key up to its payload, if it has a schema. That is compared instead of parsed.
    prefix: Vec<u8>,
}

impl KeyFields {
    /// Reads the next message's key, and returns whether its fields differ from the previous one's.
    pub(crate) fn read(&mut self, key: Option<&[u8]>) -> bool {
        const PAYLOAD: &[u8] = br#"},"payload":{"#;
        if !self.prefix.is_empty() && key.is_some_and(|key| key.starts_with(&self.prefix)) {
            return false;
        }
        let with_schema = key.filter(|key| key.starts_with(br#"{"schema":{"#)).unwrap_or_default();
        let end = memmem::find(with_schema, PAYLOAD).map_or(0, |start| start + PAYLOAD.len());
        with_schema[..end].clone_into(&mut self.prefix);
        let fields = match key.filter(|key| *key != b"null").map(MessageKey::parse) {
            None => Vec::new(),
            Some(Some(MessageKey::Fields(fields))) => fields,
            Some(_) => return self.names.take().is_some(),
        };
        let names = || fields.iter().map(|(name, _)| &**name);
        let has_changed = !self.names.as_ref().is_some_and(|known| known.iter().eq(names()));
        if has_changed {
            self.names = Some(names().map(str::to_owned).collect());
        }
        has_changed
    }

    pub(crate) fn names(&self) -> Option<&[String]> {
        self.names.as_deref()
    }
}

/// Returns the members of a JSON object with their unparsed values, or `None` for any other text.
pub(crate) fn members(text: &str) -> Option<Vec<(Cow<'_, str>, &str)>> {
    let mut parser = JsonParser::new(text);
    (parser.peek() == Next::Object).then(|| parser.members().ok())?
}

/// Returns the content of a JSON string, or any other text unchanged.
pub(crate) fn unquoted(text: &str) -> Cow<'_, str> {
    let content = text.starts_with('"').then(|| serde_json::from_str::<String>(text).ok());
    content.flatten().map_or(Cow::Borrowed(text), Cow::Owned)
}
