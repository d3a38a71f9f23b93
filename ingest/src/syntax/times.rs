//! Decodes dates, times of day and timestamps, in every `time.precision.mode`.
//!
//! Depending on the mode, each is a count, an ISO string, or an object with its fields. Hudi has no
//! infinity, so PostgreSQL's becomes the first or the last moment of the years 1 to 9999.

use chrono::{DateTime, NaiveDate, NaiveTime, Timelike};
use serde::Deserialize;
use weir_storage::message;
use weir_storage::time_text::{self, TimeParseError};

use crate::cdc::change_event::Value;
use crate::cdc::mirror::Unit;
use crate::names::quoted;
use crate::record::record_error::RecordError;
use crate::setting;

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

/// The ends of the years 1 to 9999, in days and in microseconds.
const DATE_MIN: i32 = -719_162;
const DATE_MAX: i32 = 2_932_896;
const TIMESTAMP_MIN: i64 = -62_135_596_800_000_000;
const TIMESTAMP_MAX: i64 = 253_402_300_799_999_999;

/// Debezium encodes an infinite timestamp as a count near the limit of a long, whatever the unit.
const INFINITE_COUNT: u64 = 9_223_372_036_000_000_000;
/// It encodes an infinite date as a count beyond PostgreSQL's last day, in the year 5874897.
const INFINITE_DAYS: u32 = 2_146_000_000;
/// How infinity begins as a string. The years are those of the counts above.
const INFINITE_TEXTS: [&str; 6] =
    ["infinity", "-infinity", "+292278994-", "-292275055-", "+5877611-", "-5877611-"];

/// How to read a timestamp, and what its column can hold.
#[derive(Clone, Copy)]
pub(crate) struct TimestampEncoding {
    /// The unit of a count, if it is known.
    pub(crate) unit: Option<Unit>,
    /// Whether a string is wall-clock time. `isostring` ends those in `Z` too.
    pub(crate) is_wall_clock: bool,
    pub(crate) column: TimestampColumn,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TimestampColumn {
    Millis,
    Micros,
    /// A string, which keeps the digits that are finer than a microsecond.
    Text,
}

enum Timestamp {
    Infinite {
        is_past: bool,
    },
    /// Nanoseconds since 1970, in UTC if `is_zoned`, and otherwise on the source's clocks.
    Finite {
        nanos: i128,
        is_zoned: bool,
    },
}

/// A value of the mode `structured`. Each type has only some of the fields.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Structured {
    year: Option<i32>,
    month: Option<u32>,
    day: Option<u32>,
    hour: Option<u8>,
    minute: Option<u8>,
    second: Option<u8>,
    nanos: Option<u32>,
    offset_seconds: Option<i32>,
    special_value: Option<String>,
}

impl Structured {
    fn parse(raw: &str) -> Option<Self> {
        serde_json::from_str(raw).ok()
    }

    /// Returns whether an infinite value is in the past, or `None` for any other.
    fn infinity(&self) -> Option<bool> {
        match self.special_value.as_deref()? {
            "NEGATIVE_INFINITY" => Some(true),
            "POSITIVE_INFINITY" => Some(false),
            _ => None,
        }
    }

    fn days(&self) -> Option<i32> {
        Some(NaiveDate::from_ymd_opt(self.year?, self.month?, self.day?)?.to_epoch_days())
    }

    fn nanos_of_day(&self) -> Option<i128> {
        let [hour, minute, second] = [self.hour?, self.minute?, self.second?].map(i128::from);
        Some((hour * 3600 + minute * 60 + second) * NANOS_PER_SECOND + i128::from(self.nanos?))
    }

    fn timestamp(&self) -> Option<Timestamp> {
        if let Some(is_past) = self.infinity() {
            return Some(Timestamp::Infinite { is_past });
        }
        let offset = i128::from(self.offset_seconds.unwrap_or(0)) * NANOS_PER_SECOND;
        let nanos = i128::from(self.days()?) * NANOS_PER_DAY + self.nanos_of_day()? - offset;
        Some(Timestamp::Finite { nanos, is_zoned: self.offset_seconds.is_some() })
    }
}

/// Returns whether `raw` is an object for the start of 1970, or for midnight.
pub(crate) fn is_epoch(raw: &str) -> bool {
    let parts = Structured::parse(raw).map(|it| (it.days(), it.nanos_of_day()));
    matches!(parts, Some((Some(0), Some(0) | None) | (None, Some(0))))
}

/// Returns the content of a JSON string. No date or time has a character that needs an escape.
fn text(raw: &str) -> Option<&str> {
    raw.strip_prefix('"')?.strip_suffix('"')
}

/// Returns whether an infinite value is in the past, or `None` for any other text.
fn infinity(text: &str) -> Option<bool> {
    INFINITE_TEXTS.iter().any(|start| text.starts_with(start)).then(|| text.starts_with('-'))
}

#[cold]
fn not_a(what: &str, raw: &str) -> RecordError {
    RecordError::new(format!("{} is no {what}. Correct the value in the source.", quoted(raw)))
}

pub(crate) fn decode_date(raw: &str) -> Result<Value<'_>, RecordError> {
    let end = |is_past| if is_past { DATE_MIN } else { DATE_MAX };
    let days = if let Some(text) = text(raw) {
        let day = text.strip_suffix('Z').and_then(|day| time_text::parse(day, None).ok());
        infinity(text).map(end).or(day.filter(|it| it.time_micros.is_none()).map(|it| it.days))
    } else if raw.starts_with('{') {
        let days = Structured::parse(raw).and_then(|it| it.infinity().map(end).or(it.days()));
        Some(days.ok_or_else(|| not_a("date", raw))?)
    } else {
        let is_infinite = |days: i32| days.unsigned_abs() >= INFINITE_DAYS;
        raw.parse().ok().map(|days| if is_infinite(days) { end(days < 0) } else { days })
    };
    // The column parses any other spelling, or rejects it.
    Ok(days.map_or(Value::Json(raw), Value::Date))
}

/// Decodes a time of day as text. MySQL's can be negative, and can exceed 24 hours.
pub(crate) fn decode_time(raw: &str, unit: Unit) -> Result<Value<'_>, RecordError> {
    let (nanos, offset) = if raw == "null" {
        return Ok(Value::Json(raw));
    } else if let Some(text) = text(raw) {
        let Ok(time) = NaiveTime::parse_from_str(text, "%H:%M:%S%.fZ") else {
            return Ok(Value::Json(raw));
        };
        let seconds = i128::from(time.num_seconds_from_midnight());
        (seconds * NANOS_PER_SECOND + i128::from(time.nanosecond()), None)
    } else if raw.starts_with('{') {
        let time =
            Structured::parse(raw).and_then(|it| Some((it.nanos_of_day()?, it.offset_seconds)));
        time.ok_or_else(|| not_a("time of day", raw))?
    } else {
        (i128::from(count(raw)?) * unit.nanos(), None)
    };
    let (sign, seconds) = (if nanos < 0 { "-" } else { "" }, nanos.abs() / NANOS_PER_SECOND);
    let fraction = fraction(nanos.abs(), unit == Unit::TimeNanos);
    let offset = offset.and_then(chrono::FixedOffset::east_opt);
    let offset = offset.map(|it| it.to_string()).unwrap_or_default();
    let (hours, minutes, seconds) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    Ok(Value::Text(format!("{sign}{hours:02}:{minutes:02}:{seconds:02}.{fraction}{offset}").into()))
}

/// Returns the digits after the second: six, or nine if they are needed or wanted.
fn fraction(nanos: i128, wants_nine: bool) -> String {
    match nanos.rem_euclid(NANOS_PER_SECOND) {
        nanos if wants_nine || nanos % 1000 != 0 => format!("{nanos:09}"),
        nanos => format!("{:06}", nanos / 1000),
    }
}

fn count(raw: &str) -> Result<i64, RecordError> {
    raw.parse().map_err(|_| not_a("whole count of time", raw))
}

impl TimestampEncoding {
    pub(crate) fn decode(self, raw: &str) -> Result<Value<'_>, RecordError> {
        let (nanos, is_zoned) = match self.read(raw)? {
            // The column parses any other spelling, or rejects it.
            None => return Ok(Value::Json(raw)),
            Some(Timestamp::Finite { nanos, is_zoned }) => (nanos, is_zoned),
            Some(Timestamp::Infinite { is_past }) => {
                let micros = match self.column {
                    _ if is_past => TIMESTAMP_MIN,
                    TimestampColumn::Millis => TIMESTAMP_MAX - TIMESTAMP_MAX % 1000,
                    _ => TIMESTAMP_MAX,
                };
                (i128::from(micros) * 1000, true)
            }
        };
        let micros = i64::try_from(nanos.div_euclid(1000)).map_err(|_| out_of_range(raw))?;
        if self.column == TimestampColumn::Text {
            let moment =
                DateTime::from_timestamp_micros(micros).ok_or_else(|| out_of_range(raw))?;
            // This is how a rewrite spells the timestamps of a column that becomes a string.
            let text = format!("{}.{}", moment.format("%F %T"), fraction(nanos, true));
            let text = text.trim_end_matches('0').trim_end_matches('.');
            return Ok(Value::Text(format!("{text}{}", if is_zoned { "+00" } else { "" }).into()));
        }
        if nanos % 1000 != 0 {
            return Err(too_fine(raw));
        }
        // The ends of the range stand for infinity in the source too, so no zone moves them.
        let is_fixed = is_zoned || micros == TIMESTAMP_MIN || micros == TIMESTAMP_MAX;
        Ok(if is_fixed { Value::Instant(micros) } else { Value::LocalTimestamp(micros) })
    }

    /// Returns whether `raw` is a timestamp that only a string can hold.
    pub(crate) fn is_too_fine(self, raw: &str) -> bool {
        matches!(self.read(raw), Ok(Some(Timestamp::Finite { nanos, .. })) if nanos % 1000 != 0)
    }

    fn read(self, raw: &str) -> Result<Option<Timestamp>, RecordError> {
        if raw == "null" {
            return Ok(None);
        }
        if let Some(text) = text(raw) {
            return Ok(self.read_text(text));
        }
        if raw.starts_with('{') {
            let timestamp = Structured::parse(raw).and_then(|it| it.timestamp());
            return timestamp.map(Some).ok_or_else(|| not_a("timestamp", raw));
        }
        let (count, unit) = (count(raw)?, self.unit.ok_or_else(unknown_unit)?);
        // Debezium sends only timestamps without a zone as counts.
        Ok(Some(if count.unsigned_abs() >= INFINITE_COUNT {
            Timestamp::Infinite { is_past: count < 0 }
        } else {
            Timestamp::Finite { nanos: i128::from(count) * unit.nanos(), is_zoned: false }
        }))
    }

    fn read_text(self, text: &str) -> Option<Timestamp> {
        if let Some(is_past) = infinity(text) {
            return Some(Timestamp::Infinite { is_past });
        }
        let digits = text.split_once('.').map_or("", |(_, rest)| rest).bytes();
        let digits = digits.take_while(u8::is_ascii_digit);
        // The column reads a string with an offset by its own rules, unless it is too fine for it.
        if !self.is_wall_clock
            && self.column != TimestampColumn::Text
            && digits.clone().count() <= 6
        {
            return None;
        }
        let moment = match time_text::parse(text, None) {
            Ok(moment) => moment,
            Err(TimeParseError::FinerThanMicros(moment)) if digits.clone().count() <= 9 => moment,
            Err(_) => return None,
        };
        let finer = digits.chain([b'0'; 9]).skip(6).take(3);
        let finer = finer.fold(0, |nanos, digit| nanos * 10 + i128::from(digit - b'0'));
        Some(Timestamp::Finite {
            nanos: i128::from(moment.micros()) * 1000 + finer,
            is_zoned: moment.offset_seconds.is_some() && !self.is_wall_clock,
        })
    }
}

#[cold]
fn unknown_unit() -> RecordError {
    RecordError::new(message!(
        "the event has no schema to tell this timestamp's unit. Give the source's types once with ",
        setting::SCHEMA,
        "."
    ))
    .fatal()
}

#[cold]
fn too_fine(raw: &str) -> RecordError {
    RecordError::new(message!(
        "{raw} is finer than a microsecond, which Hudi's timestamps cannot hold. To keep every \
         digit, make the column a string: with ",
        setting::SCHEMA,
        " for a new table."
    ))
}

#[cold]
fn out_of_range(raw: &str) -> RecordError {
    RecordError::new(format!("{raw} is out of range for a timestamp. Correct it in the source."))
}
