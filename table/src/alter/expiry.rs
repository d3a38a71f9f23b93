//! Finds the partitions whose dates lie before a time, by the names of their folders.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::StringArray;
use arrow::datatypes::DataType;
use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{Months, NaiveDate, NaiveDateTime, TimeDelta};
use weir_storage::{Result, fail};

use crate::keys::parse::{in_sparks_style, partition_value};
use crate::keys::time_folders::{TimeFolders, strftime};
use crate::{StoredTable, TableConfig, TimePart};

const DATE: &str = "%Y-%m-%d";

/// A partition column that holds part of a date, such as its year.
struct DatePart {
    /// Its position among the partition columns.
    at: usize,
    /// The column that it is derived from.
    source: String,
    format: String,
    is_date: bool,
}

impl StoredTable {
    /// Returns those of the `folders` whose whole year, month, day or hour is before `time`. Fails unless the table
    /// is partitioned by date. With several dates, a folder is returned only if all of them are before `time`.
    pub fn partitions_before<'a>(
        &self,
        folders: &[&'a str],
        time: SystemTime,
    ) -> Result<BTreeSet<&'a str>> {
        let (config, dates) = (&self.config, self.dates(folders)?);
        let zone = config.style.time.as_ref().map_or(config.zone, |it| it.zone);
        let micros = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64;
        let is_over = |end: NaiveDateTime| {
            Some(end.and_utc().timestamp_micros()) <= zone.local_micros(micros)
        };
        Ok(folders
            .iter()
            .copied()
            .filter(|it| dates.iter().all(|parts| end_of(config, parts, it).is_some_and(is_over)))
            .collect())
    }

    /// The parts of each date by which the table is partitioned.
    fn dates(&self, folders: &[&str]) -> Result<Vec<Vec<DatePart>>> {
        let (config, mut parts, mut texts) = (&self.config, Vec::new(), Vec::new());
        for (at, name) in config.partition.iter().enumerate() {
            let part = |source: &str, format: &str| DatePart {
                at,
                source: source.to_owned(),
                format: format.to_owned(),
                is_date: false,
            };
            let data_type = self.schema.arrow().field_with_name(name).ok().map(|it| it.data_type());
            if let Some(derived) = config.derived.iter().find(|it| it.name() == *name) {
                let format = match &derived.part {
                    TimePart::Year => "%Y".to_owned(),
                    TimePart::Month => "%Y-%m".to_owned(),
                    TimePart::Day => DATE.to_owned(),
                    TimePart::Hour => "%H".to_owned(),
                    TimePart::Formatted(pattern) => strftime(pattern)?,
                };
                parts.push(part(&derived.source, &format));
            } else if let Some(time) = config.style.time.as_ref().filter(|it| it.column == *name) {
                parts.push(part(name, &strftime(&time.pattern)?));
            } else if data_type == Some(&DataType::Date32) {
                parts.push(DatePart { is_date: true, ..part(name, DATE) });
            } else if data_type == Some(&DataType::Utf8) {
                texts.push([DATE, "%Y/%m/%d"].map(|format| part(name, format)));
            }
        }
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        parts.into_iter().for_each(|it| by_source.entry(it.source.clone()).or_default().push(it));
        let has_year = |parts: &Vec<DatePart>| parts.iter().any(|it| it.format.contains("%Y"));
        let mut dates = Vec::from_iter(by_source.into_values().filter(has_year));
        // Text counts as a date if it is one in every folder. Without any value, it may yet be the table's only date.
        let is_only = dates.is_empty();
        let holds_dates = |part: &DatePart| {
            let has_value = |it: &&&str| {
                partition_value(it, &config.partition, part.at, &config.style).is_some()
            };
            let mut filled = folders.iter().filter(has_value).peekable();
            (is_only || filled.peek().is_some())
                && filled.all(|it| end_of(config, std::slice::from_ref(part), it).is_some())
        };
        let texts = texts.into_iter().filter_map(|formats| formats.into_iter().find(holds_dates));
        dates.extend(texts.map(|part| vec![part]));
        if dates.is_empty() {
            fail!(
                InvalidOptions,
                "the table is not partitioned by date, so its partitions have no age. That needs a date column, or the \
                 year, month or day of a time"
            );
        }
        Ok(dates)
    }
}

/// The local time at which the period of a folder ends, unless that is the folder of nulls.
fn end_of(config: &TableConfig, parts: &[DatePart], folder: &str) -> Option<NaiveDateTime> {
    let mut parsed = Parsed::new();
    for part in parts {
        let value = partition_value(folder, &config.partition, part.at, &config.style)?;
        let time = config.style.time.as_ref().filter(|it| it.column == config.partition[part.at]);
        if time.and_then(TimeFolders::name_of_nulls).as_deref() == Some(&*value) {
            return None;
        }
        let mut text = StringArray::from_iter_values([value]);
        if part.is_date {
            text = in_sparks_style(text, &DataType::Date32, config.style.values);
        }
        parse(&mut parsed, text.iter().next()??, StrftimeItems::new(&part.format)).ok()?;
    }
    let year = NaiveDate::from_ymd_opt(parsed.year()?, 1, 1)?;
    let hour = parsed.hour_div_12().zip(parsed.hour_mod_12()).map(|(half, hour)| 12 * half + hour);
    let start =
        |month, day| NaiveDate::from_ymd_opt(parsed.year()?, month, day).map(NaiveDateTime::from);
    match (parsed.month(), parsed.day(), hour) {
        (None, ..) => year.checked_add_months(Months::new(12)).map(NaiveDateTime::from),
        (Some(month), None, _) => start(month, 1)?.checked_add_months(Months::new(1)),
        (Some(month), Some(day), hour) => start(month, day)?
            .checked_add_signed(TimeDelta::hours(hour.map_or(24, |it| i64::from(it) + 1))),
    }
}
