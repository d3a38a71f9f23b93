//! The folders that Hudi's timestamp key generator names after a time, and the patterns of times.

use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{DateTime, NaiveDateTime};
use serde::{Deserialize, Serialize};
use weir_storage::{Result, fail, time_text};

use super::text::{ValueFormatter, Values};
use crate::TimeZone;

/// How one partition column names its folders. weir writes to such tables but does not create them, since
/// Spark cannot filter on that column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeFolders {
    /// The column.
    pub column: String,
    /// The Java pattern of the folders' names.
    pub pattern: String,
    /// The zone of those names.
    pub zone: TimeZone,
    /// How the column's values give a time.
    pub source: TimeSource,
}

/// What a column's values say of a time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeSource {
    /// They count units of this many microseconds since 1970.
    Count(i64),
    /// They are text in one of these Java patterns, or in any usual form if there are none.
    Text {
        /// The patterns.
        patterns: Vec<String>,
        /// The zone of a text that has no offset. With `None`, every text counts as the local time that it shows.
        zone: Option<TimeZone>,
    },
}

impl TimeSource {
    /// Hudi takes a null count for 1, and a null text for the start of 1970.
    fn micros_of_null(&self) -> i64 {
        if let Self::Count(unit) = self { *unit } else { 0 }
    }

    /// Returns the microseconds since 1970, or `None` if the value is no time.
    pub(super) fn micros(&self, values: &ValueFormatter<'_>, row: usize) -> Option<i64> {
        match (self, &values.values) {
            _ if values.is_null(row) => Some(self.micros_of_null()),
            (Self::Count(unit), Values::Int(counts) | Values::Date(counts)) => {
                unit.checked_mul(counts[row].into())
            }
            (Self::Count(unit), Values::Long(counts)) => unit.checked_mul(counts[row]),
            (Self::Text { patterns, zone }, Values::Text(texts)) => {
                let text = texts.value(row);
                let (local, offset) = match &patterns[..] {
                    [] => time_text::parse(text, None).ok().map(|it| {
                        (
                            it.micros() + it.offset_seconds.unwrap_or(0) * 1_000_000,
                            it.offset_seconds,
                        )
                    })?,
                    _ => patterns.iter().find_map(|pattern| parse_time(text, pattern))?,
                };
                let Some(zone) = zone else { return Some(local) };
                offset.map_or_else(
                    || zone.instant_micros(local).ok(),
                    |it| Some(local - it * 1_000_000),
                )
            }
            _ => None,
        }
    }
}

impl TimeFolders {
    /// Returns a value's folder, or `None` if it is no time. `strftime` is that of the pattern.
    pub(super) fn name(
        &self,
        strftime: &str,
        values: &ValueFormatter<'_>,
        row: usize,
    ) -> Option<String> {
        self.name_at(strftime, self.source.micros(values, row)?)
    }

    /// The folder in which rows without a time are stored, beside those of a time in 1970.
    pub(crate) fn name_of_nulls(&self) -> Option<String> {
        self.name_at(&strftime(&self.pattern).ok()?, self.source.micros_of_null())
    }

    fn name_at(&self, strftime: &str, micros: i64) -> Option<String> {
        let local = self.zone.local_micros(micros)?;
        Some(DateTime::from_timestamp_micros(local)?.format(strftime).to_string())
    }
}

/// Parses `text` by a Java pattern. Returns its local time in microseconds, and any offset in seconds.
fn parse_time(text: &str, pattern: &str) -> Option<(i64, Option<i64>)> {
    let (mut format, mut is_quoted) = (String::new(), false);
    for run in pattern.as_bytes().chunk_by(|a, b| a == b) {
        match run[0] {
            b'\'' => is_quoted ^= run.len() % 2 == 1,
            other if is_quoted || !other.is_ascii_alphabetic() => {
                format.push_str(&str::from_utf8(run).ok()?.replace('%', "%%"))
            }
            letter => format.push_str(match (letter, run.len()) {
                (b'y', 4) => "%Y",
                (b'M', ..=2) => "%m",
                (b'd', ..=2) => "%d",
                (b'H', ..=2) => "%H",
                (b'h', ..=2) => "%I",
                (b'm', ..=2) => "%M",
                (b's', ..=2) => "%S",
                (b'S', 3) => "%3f",
                (b'S', 6) => "%6f",
                (b'a', 1) => "%p",
                (b'Z' | b'X', _) => "%#z",
                _ => return None,
            }),
        }
    }
    let mut parsed = Parsed::new();
    parse(&mut parsed, text, StrftimeItems::new(&format)).ok()?;
    // A part that the pattern has given cannot be set again, so these only fill the others.
    let _ =
        (parsed.set_day(1), parsed.set_ampm(false), parsed.set_hour12(12), parsed.set_minute(0));
    let local = NaiveDateTime::new(parsed.to_naive_date().ok()?, parsed.to_naive_time().ok()?);
    Some((local.and_utc().timestamp_micros(), parsed.offset().map(i64::from)))
}

/// Converts the Java pattern of a folder's name.
pub(crate) fn strftime(pattern: &str) -> Result<String> {
    const PIECES: [(&str, &str); 8] = [
        ("yyyy", "%Y"),
        ("MM", "%m"),
        ("dd", "%d"),
        ("HH", "%H"),
        ("mm", "%M"),
        ("/", "/"),
        ("-", "-"),
        ("_", "_"),
    ];
    let (mut rest, mut format) = (pattern, String::new());
    while let Some((java, piece)) = PIECES.iter().find(|(java, _)| rest.starts_with(java)) {
        rest = &rest[java.len()..];
        format.push_str(piece);
    }
    // In Java a doubled piece means something else. For example, `MMMM` is the month's name.
    let is_doubled =
        ["%Y%Y", "%m%m", "%d%d", "%H%H", "%M%M"].iter().any(|twice| format.contains(twice));
    // Minutes (`mm`) without hours are almost certainly a typo for the month (`MM`).
    let is_mistyped = format.contains("%M") && !format.contains("%H");
    if !rest.is_empty() || is_mistyped || is_doubled || pattern.split('/').any(str::is_empty) {
        fail!(
            InvalidOptions,
            "write.partition.format `{pattern}` is not a pattern that weir prints. Use yyyy, MM, \
             dd, HH and mm, with `/`, `-` or `_` between them"
        );
    }
    Ok(format)
}

#[cfg(test)]
mod tests {
    use super::parse_time;

    #[test]
    fn text_is_read_by_javas_patterns() {
        let midnight = 1_577_923_200_000_000;
        for (text, pattern, hours, offset) in [
            ("20200102", "yyyyMMdd", 0, None),
            ("02/01/2020 13:00", "dd/MM/yyyy HH:mm", 13, None),
            ("2020-01-02 12:00:00", "yyyy-MM-dd hh:mm:ss", 0, None),
            ("2020-01-02T05:00:00.000-0500", "yyyy-MM-dd'T'HH:mm:ss.SSSZ", 5, Some(-18_000)),
            ("2020-01-02T05:00:00Z", "yyyy-MM-dd'T'HH:mm:ssZ", 5, Some(0)),
        ] {
            assert_eq!(
                parse_time(text, pattern),
                Some((midnight + hours * 3_600_000_000, offset)),
                "{text}"
            );
        }
        assert_eq!(parse_time("2020-01-02", "yyyyMMdd"), None);
    }
}
