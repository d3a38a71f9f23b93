//! Instant times: Hudi's 17 digits, `yyyyMMddHHmmssSSS`.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, Datelike, Local, NaiveDateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use weir_storage::time_text::{self, TimeParseError};
use weir_storage::{Clock, Error, Result, Term, error};

const FORMAT: &str = "%Y%m%d%H%M%S%3f";

/// If the clock is behind the timeline by at most this much, weir waits for it. Otherwise instant
/// times run ahead of the clock.
const CLOCK_WAIT_MAX: Duration = Duration::from_secs(1);

/// When an action was requested or completed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct InstantTime(u64);

/// The zone in which a table's instant times are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    /// UTC, which all tables that weir creates use.
    Utc,
    /// Each writer's own zone, which is Java's default.
    Local,
}

impl Zone {
    fn wall_time(self, time: SystemTime) -> NaiveDateTime {
        match self {
            Self::Utc => DateTime::<Utc>::from(time).naive_utc(),
            Self::Local => DateTime::<Local>::from(time).naive_local(),
        }
    }
}

impl InstantTime {
    /// Converts a system time to an instant time.
    pub fn at(time: SystemTime, zone: Zone) -> Self {
        Self::from_wall_time(zone.wall_time(time))
    }

    /// The time since 1970. An instant that is no time, or is earlier, gives zero.
    pub fn since_1970(self, zone: Zone) -> Duration {
        let millis = self.wall_time().and_then(|time| match zone {
            Zone::Utc => Some(time.and_utc().timestamp_millis()),
            Zone::Local => Some(time.and_local_timezone(Local).earliest()?.timestamp_millis()),
        });
        Duration::from_millis(millis.and_then(|it| it.try_into().ok()).unwrap_or(0))
    }

    /// Parses an instant that a user has given: all 17 digits, the first 8, 12 or 14 of them, or a
    /// date and time. A time without an offset is taken to be in `zone`, the timeline's zone.
    pub fn parse_given(text: &str, zone: Zone) -> Result<Self> {
        let text = text.trim();
        let instant = if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
            Self::from_leading_digits(text)
        } else {
            Self::from_time_text(text, zone)
        };
        instant.ok_or_else(|| {
            error!(
                InvalidOptions,
                [
                    "`{text}` is not an instant. Give its 17 digits as ",
                    Term::Timeline,
                    " prints them, or a time such as `2031-03-04 05:06` or \
                 `2031-03-04T05:06:07+01:00`"
                ]
            )
        })
    }

    fn from_leading_digits(digits: &str) -> Option<Self> {
        let instant = Self(format!("{digits:0<17}").parse().ok()?);
        let is_time = matches!(digits.len(), 8 | 12 | 14) && instant.wall_time().is_some();
        (is_time || digits.len() == 17 || instant.0 == 0).then_some(instant)
    }

    fn from_time_text(text: &str, zone: Zone) -> Option<Self> {
        let (Ok(moment) | Err(TimeParseError::FinerThanMicros(moment))) =
            time_text::parse(text, None)
        else {
            return None;
        };
        let time = DateTime::from_timestamp_micros(moment.micros())?;
        let wall_time = match moment.offset_seconds {
            Some(_) => zone.wall_time(time.into()),
            None => time.naive_utc(),
        };
        (0..=9999).contains(&wall_time.year()).then(|| Self::from_wall_time(wall_time))
    }

    fn from_wall_time(time: NaiveDateTime) -> Self {
        Self(time.format(FORMAT).to_string().parse().unwrap_or_default())
    }

    fn wall_time(self) -> Option<NaiveDateTime> {
        NaiveDateTime::parse_from_str(&self.to_string(), FORMAT).ok()
    }

    pub(crate) fn digits(self) -> u64 {
        self.0
    }

    /// How long after `earlier` this is.
    pub fn since(self, earlier: Self) -> Duration {
        let span = self.wall_time().zip(earlier.wall_time()).map(|(end, start)| end - start);
        span.and_then(|span| span.to_std().ok()).unwrap_or_default()
    }

    /// A millisecond earlier.
    pub fn previous(self) -> Option<Self> {
        self.wall_time().map(|time| Self::from_wall_time(time - TimeDelta::milliseconds(1)))
    }

    /// The next instant time: the clock's time if that is after `self`, and otherwise a millisecond
    /// after `self`.
    pub(crate) async fn next(self, clock: &dyn Clock, zone: Zone) -> Self {
        let now = zone.wall_time(clock.now());
        if Self::from_wall_time(now) > self {
            return Self::from_wall_time(now);
        }
        let Some(last) = self.wall_time() else {
            return Self(self.0 + 1);
        };
        let next = last + TimeDelta::milliseconds(1);
        if let Ok(ahead) = (next - now).to_std()
            && ahead <= CLOCK_WAIT_MAX
        {
            tokio::time::sleep(ahead).await;
        }
        Self::from_wall_time(next)
    }
}

impl FromStr for InstantTime {
    type Err = Error;

    /// Takes 17 digits, or the 14 of tables from before Hudi counted milliseconds.
    fn from_str(text: &str) -> Result<Self> {
        let digits = text.bytes().all(|byte| byte.is_ascii_digit());
        match (text.parse::<u64>(), text.len()) {
            (Ok(time), 17) if digits => Ok(Self(time)),
            (Ok(time), 14) if digits => Ok(Self(time * 1000)),
            _ => Err(error!(
                InvalidOptions,
                [
                    "`{text}` is not an instant. Give its 17 digits, yyyyMMddHHmmssSSS, as ",
                    Term::Timeline,
                    " prints them"
                ]
            )),
        }
    }
}

impl TryFrom<String> for InstantTime {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<InstantTime> for String {
    fn from(time: InstantTime) -> Self {
        time.to_string()
    }
}

impl fmt::Display for InstantTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:017}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug)]
    struct Stopped;

    impl Clock for Stopped {
        fn now(&self) -> SystemTime {
            SystemTime::UNIX_EPOCH + Duration::from_millis(1_700_000_000_123)
        }
    }

    #[test]
    fn a_given_time_names_the_instant_that_it_says() {
        for (text, instant) in [
            ("2026-1-2 10:10:10", "20260102101010000"),
            ("2026-03-04 05:06-05", "20260304100600000"),
            ("2026-03-04T05:06:07,123456789+05:30", "20260303233607123"),
            ("2026-03-04t05:06:07.5z", "20260304050607500"),
            ("20260304T050607Z", "20260304050607000"),
            (" 2026-03-04 ", "20260304000000000"),
            ("202603040506", "20260304050600000"),
            ("00000000000000001", "00000000000000001"),
            ("0", "00000000000000000"),
        ] {
            assert_eq!(InstantTime::parse_given(text, Zone::Utc).unwrap().to_string(), instant);
        }
        for text in ["", "1700000000", "20261304", "01/02/2026", "2026-02-30", "+10000-01-01"] {
            assert!(InstantTime::parse_given(text, Zone::Utc).is_err(), "{text}");
        }
    }

    #[tokio::test]
    async fn times_rise_whatever_the_clock_does() {
        for (last, next) in [
            ("20200101000000000", "20231114221320123"),
            ("20231114221320123", "20231114221320124"),
            ("20301231235959999", "20310101000000000"),
        ] {
            let last: InstantTime = last.parse().unwrap();
            assert_eq!(last.next(&Stopped, Zone::Utc).await.to_string(), next);
        }
    }
}
