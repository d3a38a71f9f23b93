//! Reads the key of a Kafka message, as Kafka Connect's converters write it.

use std::borrow::Cow;

use crate::format::value::json_parser::{JsonParser, Next};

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
