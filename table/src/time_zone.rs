//! A table's time zone, which converts between instants and local times.

use std::fmt;
use std::str::FromStr;

use arrow::array::timezone::Tz;
use chrono::{DateTime, MappedLocalTime, NaiveDateTime, Offset, TimeZone as _};
use serde::{Deserialize, Serialize};
use weir_storage::time_text::MICROS_PER_SECOND;

/// A zone of the IANA database, such as `America/New_York`, or a fixed offset. The default is UTC.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TimeZone(Option<Tz>);

impl TimeZone {
    /// Whether this is UTC, in which no time needs converting.
    pub fn is_utc(self) -> bool {
        self.0.is_none()
    }

    /// Converts an instant to local time, or returns `None` if the year is out of range. Both are
    /// in microseconds since 1970.
    pub fn local_micros(self, instant: i64) -> Option<i64> {
        let Some(zone) = self.0 else { return Some(instant) };
        let offset = zone.offset_from_utc_datetime(&naive(instant)?).fix();
        Some(instant + i64::from(offset.local_minus_utc()) * MICROS_PER_SECOND)
    }

    /// Converts a local time to an instant. Both are in microseconds since 1970.
    ///
    /// When the clocks change, a local time can occur twice or not at all. The error is then a
    /// phrase that says so, and is meant to follow the value in a sentence.
    pub fn instant_micros(self, local: i64) -> Result<i64, String> {
        let Some(zone) = self.0 else { return Ok(local) };
        let time = naive(local).ok_or("is out of range")?;
        match zone.offset_from_local_datetime(&time) {
            MappedLocalTime::Single(offset) => {
                Ok(local - i64::from(offset.fix().local_minus_utc()) * MICROS_PER_SECOND)
            }
            MappedLocalTime::Ambiguous(first, second) => Err(format!(
                "occurs twice in {self}, where the clocks go back then, and so needs its offset, \
                 {first} or {second}"
            )),
            MappedLocalTime::None => {
                Err(format!("does not occur in {self}, where the clocks go forward then"))
            }
        }
    }
}

fn naive(micros: i64) -> Option<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc())
}

impl FromStr for TimeZone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if ["UTC", "Etc/UTC", "Z", "+00:00"].iter().any(|utc| utc.eq_ignore_ascii_case(text)) {
            return Ok(Self(None));
        }
        text.parse()
            .map(|zone| Self(Some(zone)))
            .map_err(|_| format!("`{text}` is not a time zone"))
    }
}

impl fmt::Display for TimeZone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(zone) => zone.fmt(f),
            None => f.write_str("UTC"),
        }
    }
}

impl Eq for TimeZone {}

impl PartialEq for TimeZone {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl From<TimeZone> for String {
    fn from(zone: TimeZone) -> Self {
        zone.to_string()
    }
}

impl TryFrom<String> for TimeZone {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
