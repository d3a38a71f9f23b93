//! Finds an event's emit time without parsing the event.
//!
//! One thread stamps the events in order, before the workers parse them. A full parse on that
//! thread would hold the workers up, so this only counts brackets and quotes, and leaves validation
//! to them.

use memchr::memchr2;

use crate::cdc::order::{Emitted, Nanos};

#[derive(Default)]
pub(crate) struct Skimmer {
    /// The last event's schema. It makes up most of an event and rarely changes, so it is skipped
    /// by comparison.
    schema: Vec<u8>,
}

impl Skimmer {
    pub(crate) fn emitted(&mut self, record: &[u8]) -> Emitted {
        self.envelope(&mut record.trim_ascii_start(), true).unwrap_or(Emitted::NoEvent)
    }

    /// Consumes the object at the start of `text`, and returns its emit time. Returns `None` if the
    /// object is malformed or is not an event.
    fn envelope(&mut self, text: &mut &[u8], is_outer: bool) -> Option<Emitted> {
        let (mut payload, mut has_op) = (None, false);
        let (mut nanos, mut micros, mut millis) = (None, None, None);
        let mut mark = take_mark(text).filter(|mark| *mark == b'{')?;
        while mark != b'}' {
            let key = take_value(text)?;
            take_mark(text)?;
            match key {
                b"\"schema\"" if self.schema.ends_with(b"}") && text.starts_with(&self.schema) => {
                    *text = &text[self.schema.len()..];
                }
                b"\"schema\"" => take_value(text)?.clone_into(&mut self.schema),
                b"\"payload\"" if is_outer => payload = Some(self.envelope(text, false)?),
                b"\"ts_ns\"" => nanos = time(take_value(text)?, 1),
                b"\"ts_us\"" => micros = time(take_value(text)?, 1000),
                b"\"ts_ms\"" => millis = time(take_value(text)?, 1_000_000),
                _ => has_op |= take_value(text).map(|_| key == b"\"op\"")?,
            }
            mark = take_mark(text)?;
        }
        let own = nanos.or(micros).or(millis).map_or(Emitted::Unknown, Emitted::At);
        payload.or(has_op.then_some(own))
    }
}

fn time(number: &[u8], unit: Nanos) -> Option<Nanos> {
    let count: i64 = str::from_utf8(number.trim_ascii_end()).ok()?.parse().ok()?;
    Nanos::try_from(count.checked_mul(unit as i64)?).ok()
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
                assert_eq!(skimmer.emitted(record.as_bytes()), expected, "{record}");
                for end in 0..record.len() {
                    assert_eq!(skimmer.emitted(&record.as_bytes()[..end]), Emitted::NoEvent);
                }
            }
        }
        for record in ["null", "{}", r#"{"schema":null,"payload":null}"#, r#"{"ts_ms":1}"#] {
            assert_eq!(skimmer.emitted(record.as_bytes()), Emitted::NoEvent, "{record}");
        }
    }
}
