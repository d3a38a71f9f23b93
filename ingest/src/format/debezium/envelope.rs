//! Parses the envelope of a change event, including its position in the source's log.

use std::borrow::Cow;

use weir_storage::message;

use crate::names::quoted;
use crate::record::record_error::RecordError;
use crate::setting;
use crate::syntax::json_parser::{JsonParser, Next};
use weir_writer::Message;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Op {
    Insert,
    Update,
    Delete,
    Truncate,
}

/// The `before` or `after` row of an event, as unparsed JSON.
#[derive(Clone, Copy)]
pub(crate) struct Image<'a>(&'a str);

impl<'a> Image<'a> {
    pub(crate) fn members(self) -> Result<Vec<(Cow<'a, str>, &'a str)>, RecordError> {
        JsonParser::new(self.0).members()
    }
}

pub(crate) struct Envelope<'a> {
    /// The event's schema if it differs from the known one. It is empty if the event has no schema.
    pub(crate) new_schema: Option<&'a str>,
    pub(crate) op: Op,
    pub(crate) before: Option<Image<'a>>,
    pub(crate) after: Option<Image<'a>>,
    is_snapshot: bool,
    source: Vec<(Cow<'a, str>, &'a str)>,
}

#[derive(Default)]
struct Parts<'a> {
    schema: Option<&'a str>,
    has_known_schema: bool,
    is_tombstone: bool,
    op: Option<&'a str>,
    before: Option<&'a str>,
    after: Option<&'a str>,
    source: Vec<(Cow<'a, str>, &'a str)>,
}

impl<'a> Parts<'a> {
    fn read(&mut self, parser: &mut JsonParser<'a>, known_schema: &str) -> Result<(), RecordError> {
        const KEYS: [&str; 6] = ["schema", "payload", "op", "before", "after", "source"];
        let value =
            |parser: &mut JsonParser<'a>| Ok(Some(parser.raw()?).filter(|raw| *raw != "null"));
        parser.enter()?;
        while let Some(key) = parser.next_key()? {
            match KEYS.into_iter().find(|known| *known == key).unwrap_or_default() {
                "schema" if parser.skip(known_schema) => self.has_known_schema = true,
                "schema" => self.schema = value(parser)?,
                "payload" if parser.peek() == Next::Object => self.read(parser, known_schema)?,
                "payload" => self.is_tombstone = value(parser)?.is_none(),
                "source" if parser.peek() == Next::Object => self.source = parser.members()?,
                "op" => self.op = value(parser)?,
                "before" => self.before = value(parser)?,
                "after" => self.after = value(parser)?,
                _ => drop(value(parser)?),
            }
        }
        Ok(())
    }
}

impl<'a> Envelope<'a> {
    /// Parses an event. Returns `None` for a tombstone, or for a message that changes no row.
    pub(crate) fn parse(record: &'a str, known_schema: &str) -> Result<Option<Self>, RecordError> {
        if record.trim() == "null" {
            return Ok(None);
        }
        let (mut parser, mut parts) = (JsonParser::of_record(record)?, Parts::default());
        parts.read(&mut parser, known_schema)?;
        parser.finish()?;
        let refuse = |field: &str, problem: Message| Err(RecordError::new(problem).within(field));
        if parts.source.iter().any(|(key, raw)| key == "connector" && *raw == "\"mongodb\"") {
            return Err(RecordError::new(message!(
                "this is an event of MongoDB's, whose documents weir does not mirror. Flatten them \
                 with Debezium's ExtractNewDocumentState transformation, and pass ",
                setting::FORMAT,
                " jsonl."
            ))
            .fatal());
        }
        let op = match parts.op.map(|op| op.trim_matches('"')) {
            Some("c" | "r") => Op::Insert,
            Some("u") => Op::Update,
            Some("d") => Op::Delete,
            Some("m") => return Ok(None),
            None if parts.is_tombstone => return Ok(None),
            Some("t") => Op::Truncate,
            Some(other) => {
                return refuse(
                    "op",
                    format!("{} is no operation of Debezium's.", quoted(other)).into(),
                );
            }
            None => {
                return refuse(
                    "op",
                    message!(
                        "it is missing, so this is no change event. For flattened events, pass ",
                        setting::FORMAT,
                        " jsonl, and give the connector value.converter.schemas.enable=false."
                    ),
                );
            }
        };
        match (op, parts.before, parts.after) {
            (Op::Delete, None, _) => {
                return refuse(
                    "before",
                    "a delete names no row. Give the source table a primary key.".into(),
                );
            }
            (Op::Insert | Op::Update, _, None) => {
                return refuse("after", "the new row is missing.".into());
            }
            _ => {}
        }
        let schema = parts.schema.unwrap_or_default();
        Ok(Some(Self {
            new_schema: (!parts.has_known_schema && schema != known_schema).then_some(schema),
            op,
            before: parts.before.map(Image),
            after: parts.after.map(Image),
            is_snapshot: parts.op == Some("\"r\""),
            source: parts.source,
        }))
    }

    fn of_source(&self, name: &str) -> Option<&'a str> {
        let raw = self.source.iter().find(|(key, _)| key == name).map(|(_, raw)| *raw);
        raw.filter(|raw| *raw != "null").map(|raw| raw.trim_matches('"'))
    }

    pub(crate) fn is_of_mysql(&self) -> bool {
        self.of_source("file").is_some()
    }

    /// Returns the ordering value that stored format 1 gave the event. Dead letters in that format
    /// have no stamp and use this value, so they sort among the rows of their time, and lose to
    /// every stamped event.
    pub(crate) fn format_1_position(&self, epoch: u16) -> String {
        let phase = u8::from(!self.is_snapshot);
        let number = |name: &str| self.of_source(name)?.parse::<u64>().ok();
        let of_postgres = number("lsn").map(|lsn| format!("-{lsn:020}"));
        let place = of_postgres.or_else(|| {
            let file: u64 = self.of_source("file")?.rsplit('.').next()?.parse().ok()?;
            Some(format!("-{file:010}-{:012}-{:010}", number("pos")?, number("row").unwrap_or(0)))
        });
        format!("{epoch:05}-{phase}{}", place.unwrap_or_default())
    }
}
