//! Reads an event's header without parsing the event.
//!
//! One thread puts the events in order, before the workers parse them. A full parse on that thread
//! would hold the workers up, so this only counts brackets and quotes, and leaves validation to
//! them.

use std::str::FromStr;

use memchr::memchr2;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::cdc::header::{EventHeader, EventKind};
use crate::cdc::log_position::{LogPosition, SourceMark};
use crate::cdc::order::{Emitted, Nanos};
use crate::syntax::stand_ins::has_placeholder;

#[derive(Default)]
pub(crate) struct Skimmer {
    /// The last event's schema. It makes up most of an event and rarely changes, so it is skipped
    /// by comparison.
    schema: Vec<u8>,
    schema_hash: u64,
}

impl Skimmer {
    /// Returns the header of an event, or the default one for any other record.
    pub(crate) fn header(&mut self, record: &[u8]) -> EventHeader {
        self.envelope(&mut record.trim_ascii_start(), true).unwrap_or_default()
    }

    /// Consumes the object at the start of `text`. Returns `None` if it is malformed or is not an
    /// event.
    fn envelope(&mut self, text: &mut &[u8], is_outer: bool) -> Option<EventHeader> {
        let (mut payload, mut op, mut schema) = (None, None, None);
        let (mut times, mut source, mut row) =
            (Times::default(), SourceFields::default(), &b""[..]);
        each_member(text, |key, text| {
            match key {
                b"schema" => schema = self.take_schema(text)?,
                b"payload" if is_outer => payload = Some(self.envelope(text, false)?),
                b"source" if text.starts_with(b"{") => {
                    each_member(text, |key, text| take_value(text).map(|it| source.note(key, it)))?
                }
                b"op" => op = Some(unquoted(take_value(text)?)),
                b"after" => row = take_value(text)?,
                _ => times.note(key, take_value(text)?),
            }
            Some(())
        })?;
        if let Some(payload) = payload {
            return Some(EventHeader { schema, ..payload });
        }
        let (op, emitted) = (op?, times.nanos().map_or(Emitted::Unknown, Emitted::At));
        let (kind, content) = (kind(op, source.snapshot), xxh3_64_with_seed(row, xxh3_64(op)));
        let is_partial = kind == EventKind::Update && has_placeholder(row);
        Some(EventHeader { emitted, kind, source: source.mark(kind), schema, content, is_partial })
    }

    /// Consumes a schema, and returns its hash unless it is null.
    fn take_schema(&mut self, text: &mut &[u8]) -> Option<Option<u64>> {
        if self.schema.ends_with(b"}") && text.starts_with(&self.schema) {
            *text = &text[self.schema.len()..];
        } else {
            take_value(text)?.clone_into(&mut self.schema);
            self.schema_hash = xxh3_64(&self.schema);
        }
        Some(self.schema.ends_with(b"}").then_some(self.schema_hash))
    }
}

fn kind(op: &[u8], snapshot: &[u8]) -> EventKind {
    match (op, snapshot) {
        (b"r" | b"c", b"true") => EventKind::Snapshot { is_first: false, is_last: false },
        (b"r" | b"c", b"first" | b"first_in_data_collection") => {
            EventKind::Snapshot { is_first: true, is_last: false }
        }
        (b"r" | b"c", b"last" | b"last_in_data_collection") => {
            EventKind::Snapshot { is_first: false, is_last: true }
        }
        (b"r", _) => EventKind::Read { is_incremental: snapshot == b"incremental" },
        (b"c", _) => EventKind::Insert,
        (b"u", _) => EventKind::Update,
        (b"d", _) => EventKind::Delete,
        (b"t", _) => EventKind::Truncate,
        _ => EventKind::Other,
    }
}

/// One time in each of the units that Debezium sends.
#[derive(Default)]
struct Times<'a> {
    nanos: &'a [u8],
    micros: &'a [u8],
    millis: &'a [u8],
}

impl<'a> Times<'a> {
    fn note(&mut self, key: &[u8], value: &'a [u8]) {
        match key {
            b"ts_ns" => self.nanos = value,
            b"ts_us" => self.micros = value,
            b"ts_ms" => self.millis = value,
            _ => {}
        }
    }

    fn nanos(&self) -> Option<Nanos> {
        let units = [(self.nanos, 1), (self.micros, 1000), (self.millis, 1_000_000)];
        units.into_iter().find_map(|(count, unit)| {
            Nanos::try_from(number::<i64>(count)?.checked_mul(unit)?).ok()
        })
    }
}

/// The members of an event's `source`, without their quotes. Each connector sends some of them.
#[derive(Default)]
struct SourceFields<'a> {
    origin: u64,
    snapshot: &'a [u8],
    times: Times<'a>,
    lsn: &'a [u8],
    sequence: &'a [u8],
    server_id: &'a [u8],
    file: &'a [u8],
    pos: &'a [u8],
    row: &'a [u8],
    commit_lsn: &'a [u8],
    change_lsn: &'a [u8],
    commit_scn: &'a [u8],
    scn: &'a [u8],
}

impl<'a> SourceFields<'a> {
    fn note(&mut self, key: &[u8], value: &'a [u8]) {
        let value = unquoted(value);
        match key {
            b"name" | b"db" | b"schema" | b"table" => {
                self.origin = xxh3_64_with_seed(value, self.origin)
            }
            b"snapshot" => self.snapshot = value,
            b"lsn" => self.lsn = value,
            b"sequence" => self.sequence = value,
            b"server_id" => self.server_id = value,
            b"file" => self.file = value,
            b"pos" => self.pos = value,
            b"row" => self.row = value,
            b"commit_lsn" => self.commit_lsn = value,
            b"change_lsn" => self.change_lsn = value,
            b"commit_scn" => self.commit_scn = value,
            b"scn" => self.scn = value,
            _ => self.times.note(key, value),
        }
    }

    fn mark(&self, kind: EventKind) -> SourceMark {
        // PostgreSQL's sequence is the JSON text of a pair, such as `["27452720","27455912"]`.
        let first = self.sequence.split(|byte| *byte == b',').next().unwrap_or_default();
        let mut digits = first.split(|byte| !byte.is_ascii_digit());
        SourceMark {
            origin: self.origin,
            position: self.position(),
            previous_commit: digits.find_map(number).unwrap_or(0),
            micros: self.times.nanos().map(|nanos| (nanos / 1000) as i64),
            is_snapshot: !kind.is_streamed(),
        }
    }

    fn position(&self) -> Option<LogPosition> {
        let mysql = || {
            Some(LogPosition::Binlog {
                // The rows of a snapshot have the server 0.
                server: number(self.server_id).filter(|id| *id != 0),
                file: number(self.file.rsplit(|byte| *byte == b'.').next()?)?,
                pos: number(self.pos)?,
                row: number(self.row).unwrap_or(0),
            })
        };
        // SQL Server's LSN is three groups of hex digits, such as `00000027:00000758:0005`.
        let hex = |lsn| u128::from_str_radix(&str::from_utf8(lsn).ok()?.replace(':', ""), 16).ok();
        let sql_server = || Some((hex(self.commit_lsn)?, hex(self.change_lsn).unwrap_or(0)));
        let oracle =
            || number(self.scn).map(|change| (number(self.commit_scn).unwrap_or(change), change));
        number(self.lsn).map(LogPosition::Lsn).or_else(mysql).or_else(|| {
            let (commit, change) = sql_server().or_else(oracle)?;
            Some(LogPosition::Committed { commit, change })
        })
    }
}

fn number<T: FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn unquoted(value: &[u8]) -> &[u8] {
    value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value)
}

/// Consumes the object at the start of `text`. `take` gets each key, and must consume its value.
fn each_member<'a>(
    text: &mut &'a [u8],
    mut take: impl FnMut(&[u8], &mut &'a [u8]) -> Option<()>,
) -> Option<()> {
    let mut mark = take_mark(text).filter(|mark| *mark == b'{')?;
    if text.starts_with(b"}") {
        mark = take_mark(text)?;
    }
    while mark != b'}' {
        let key = take_value(text)?;
        take_mark(text)?;
        take(unquoted(key), text)?;
        mark = take_mark(text)?;
    }
    Some(())
}

/// Consumes one punctuation character, and the white space around it.
fn take_mark(text: &mut &[u8]) -> Option<u8> {
    let (mark, rest) = text.trim_ascii_start().split_first()?;
    *text = rest.trim_ascii_start();
    Some(*mark)
}

/// Consumes a key or a value, up to the punctuation that follows it.
fn take_value<'a>(text: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        match *text.get(at)? {
            b',' | b':' | b'}' | b']' if depth == 0 => break,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => loop {
                at += 1 + memchr2(b'"', b'\\', text.get(at + 1..)?)?;
                if text[at] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
        at += 1;
    }
    let (value, rest) = text.split_at(at);
    *text = rest;
    Some(value.trim_ascii_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_envelopes_own_time_counts() {
        let mut skimmer = Skimmer::default();
        let schema = r#"{"fields":[{"field":"ts_ms"}]}"#;
        let row = r#"{"ts_ms":9,"op":"x","note":"\"},\"ts_ns\":9\\","payload":[{"ts_ns":9}]}"#;
        for (members, expected) in [
            (r#""ts_ms":2,"ts_us":2003,"ts_ns":2003004"#, Emitted::At(2_003_004)),
            (r#""ts_us" : 2003 , "ts_ms":2"#, Emitted::At(2_003_000)),
            (r#""ts_ns":null,"ts_ms":2,"transaction":null"#, Emitted::At(2_000_000)),
            (r#""ts_ms":-2"#, Emitted::Unknown),
            (r#""ts_ms":9223372036854775807"#, Emitted::Unknown),
            (r#""source":{"ts_ms":9}"#, Emitted::Unknown),
        ] {
            let event = format!(r#" {{"after":{row}, "op":"c", {members} }}"#);
            let wrapped = format!(r#"{{"schema":{schema},"payload":{event}}}"#);
            let reversed = format!(r#"{{"payload": {event}, "schema": {schema}}}"#);
            for record in [event, wrapped, reversed] {
                assert_eq!(skimmer.header(record.as_bytes()).emitted, expected, "{record}");
                for end in 0..record.len() {
                    assert_eq!(skimmer.header(&record.as_bytes()[..end]).emitted, Emitted::NoEvent);
                }
            }
        }
        for record in ["null", "{}", r#"{"schema":null,"payload":null}"#, r#"{"ts_ms":1}"#] {
            assert_eq!(skimmer.header(record.as_bytes()).emitted, Emitted::NoEvent, "{record}");
        }
    }

    #[test]
    fn each_connectors_position_is_read() {
        let mark = |source: &str| {
            let event = format!(r#"{{"op":"c","after":{{"lsn":1}},"source":{{{source}}}}}"#);
            Skimmer::default().header(event.as_bytes()).source
        };
        let postgres = mark(r#""ts_ms":2,"ts_us":2003,"sequence":"[\"40\",\"7\"]","lsn":7"#);
        assert_eq!(postgres.position, Some(LogPosition::Lsn(7)));
        assert_eq!((postgres.previous_commit, postgres.micros), (40, Some(2003)));
        assert_eq!(mark(r#""sequence":"[null,\"7\"]","lsn":7"#).previous_commit, 0);
        for (source, position) in [
            (
                r#""server_id":3,"file":"db.bin.000012","pos":9,"row":1"#,
                Some(LogPosition::Binlog { server: Some(3), file: 12, pos: 9, row: 1 }),
            ),
            (
                r#""change_lsn":"00000000:00000001:000a","commit_lsn":"00000000:00000001:000b""#,
                Some(LogPosition::Committed { commit: 0x1_000b, change: 0x1_000a }),
            ),
            (
                r#""scn":"21","commit_scn":"25""#,
                Some(LogPosition::Committed { commit: 25, change: 21 }),
            ),
            (r#""lsn":null"#, None),
            ("", None),
        ] {
            assert_eq!(mark(source).position, position, "{source}");
        }
    }
}
