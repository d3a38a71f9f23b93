//! Reads the key of a Kafka message, as Kafka Connect's converters write it.

use std::borrow::Cow;

use crate::format::value::json_parser::{JsonParser, Next};

pub(crate) enum MessageKey<'a> {
    /// A JSON object: each field's name, and its value as written.
    Fields(Vec<(Cow<'a, str>, &'a str)>),
    /// One value with no name, as text without quotes.
    Plain(Cow<'a, str>),
}

impl<'a> MessageKey<'a> {
    /// Nothing for a key that is not text.
    pub(crate) fn parse(key: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(key).ok()?;
        let Some(mut fields) = members(text) else { return Some(Self::plain(text)) };
        let payload = fields.iter().find(|(name, _)| name == "payload").map(|(_, raw)| *raw);
        let has_schema = fields.len() == 2 && fields.iter().any(|(name, _)| name == "schema");
        if let Some(payload) = payload.filter(|_| has_schema) {
            let Some(inner) = members(payload) else { return Some(Self::plain(payload)) };
            fields = inner;
        }
        // Debezium adds such a field when it routes several tables into one topic.
        fields.retain(|(name, _)| !name.starts_with("__dbz__"));
        Some(Self::Fields(fields))
    }

    fn plain(text: &'a str) -> Self {
        Self::Plain(unquoted(text))
    }
}

/// The members of a JSON object, with their values as written.
pub(crate) fn members(text: &str) -> Option<Vec<(Cow<'_, str>, &str)>> {
    let mut parser = JsonParser::new(text);
    (parser.peek() == Next::Object).then(|| parser.members().ok())?
}

/// The content of a JSON string, and any other text as it is.
pub(crate) fn unquoted(text: &str) -> Cow<'_, str> {
    let content = text.starts_with('"').then(|| serde_json::from_str::<String>(text).ok());
    content.flatten().map_or(Cow::Borrowed(text), Cow::Owned)
}
