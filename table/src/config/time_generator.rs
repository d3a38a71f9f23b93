//! The settings of Hudi's timestamp key generator.
//!
//! Spark stores some of them in the table, and Hudi's Flink writer none. So an adoption tries the possible
//! ones on the stored rows, and records those that fit.

use arrow::datatypes::{DataType, Schema};
use weir_storage::{Result, Term, error, fail};
use weir_timeline::{Properties, from_versioned, to_versioned};

use crate::keys::time_folders::{TimeFolders, TimeSource};
use crate::options::Settings;
use crate::{TimeZone, terms};

/// The property of weir's own that holds a [`TimeFolders`].
const RECORDED: &str = "weir.folder.time";
const PREFIXES: [&str; 2] = ["hoodie.keygen.timebased.", "hoodie.deltastreamer.keygen.timebased."];

/// The patterns that are tried if none is stored or given. Hudi's Flink writer has the first three.
const USUAL_PATTERNS: [&str; 10] = [
    "yyyyMMddHH",
    "yyyy-MM-dd",
    "yyyyMMdd",
    "yyyy/MM/dd",
    "yyyy/MM/dd/HH",
    "yyyy-MM-dd-HH",
    "yyyy-MM",
    "yyyy/MM",
    "yyyyMM",
    "yyyy",
];

const MILLISECOND: i64 = 1000;
const SECOND: i64 = 1000 * MILLISECOND;
const DAY: i64 = 86_400 * SECOND;

fn setting<'a>(properties: &'a Properties, name: &str) -> Option<&'a str> {
    PREFIXES.iter().find_map(|prefix| properties.get(&format!("{prefix}{name}")))
}

/// Whether the table has settings for folders that are named after a time.
pub(super) fn is_configured(properties: &Properties) -> bool {
    properties.get(RECORDED).or(setting(properties, "output.dateformat")).is_some()
}

pub(super) fn record(time: &TimeFolders, properties: &mut Properties) {
    properties.set(RECORDED, to_versioned(time));
}

fn recorded(properties: &Properties) -> Result<Option<TimeFolders>> {
    properties.get(RECORDED).map(|json| from_versioned(RECORDED, json.as_bytes())).transpose()
}

/// Returns how the folders are named, if the generator formats any of the partition `columns` as times.
/// Fails unless the properties settle that.
pub(super) fn stored(
    properties: &Properties,
    schema: &Schema,
    columns: &[String],
) -> Result<Option<TimeFolders>> {
    let column = match (recorded(properties)?, columns) {
        (None, [column]) => column,
        (None, [_, _, ..]) => {
            fail!(
                Unsupported,
                "the table's key generator formats several columns as times. Use Java Hudi"
            )
        }
        (recorded, _) => return Ok(recorded),
    };
    let settings = setting(properties, "output.dateformat").zip(zone(properties, "output", None)?);
    let input = zone(properties, "input", None)?;
    let time = settings.and_then(|(pattern, zone)| {
        let [source] = sources(properties, schema, column, input.or(Some(zone))).try_into().ok()?;
        Some(TimeFolders { column: column.clone(), pattern: pattern.to_owned(), zone, source })
    });
    time.map(Some).ok_or_else(|| {
        error!(
            Unsupported,
            [
                "the table does not record how its key generator names folders after `{column}`. Run ",
                Term::Adopt,
                " on it first, which finds that out"
            ]
        )
    })
}

/// The ways in which the generator may format `column`, the likeliest first.
pub(super) fn possible(
    properties: &Properties,
    schema: &Schema,
    column: &str,
    given: &Settings,
) -> Result<Vec<TimeFolders>> {
    let recorded = recorded(properties)?;
    if given.partition_format.is_none() && given.time_zone.is_none() && recorded.is_some() {
        return Ok(Vec::from_iter(recorded));
    }
    let known =
        recorded.as_ref().map(|it| &*it.pattern).or(setting(properties, "output.dateformat"));
    let pattern = given.partition_format.as_deref().or(known);
    let (input, output) =
        (zone(properties, "input", given.time_zone)?, zone(properties, "output", given.time_zone)?);
    // Without a zone for its output, the generator leaves a text in the zone that it has read it in.
    let is_text = schema.field_with_name(column).is_ok_and(|it| *it.data_type() == DataType::Utf8);
    let output = output.or(given.time_zone).or(input.filter(|_| is_text));
    let zone = output.unwrap_or_default();
    // A date that the generator has got as text is not moved to the zone's day.
    let is_date =
        schema.field_with_name(column).is_ok_and(|it| *it.data_type() == DataType::Date32);
    let mut all = Vec::new();
    for pattern in pattern.as_ref().map_or(&USUAL_PATTERNS[..], std::slice::from_ref) {
        for source in sources(properties, schema, column, input.or(output)) {
            let (column, pattern) = (column.to_owned(), (*pattern).to_owned());
            let time = TimeFolders { column, pattern, zone: TimeZone::default(), source };
            all.extend((is_date && !zone.is_utc()).then(|| time.clone()));
            all.push(TimeFolders { zone, ..time });
        }
    }
    Ok(all)
}

/// Fails if the zone of `found` is only a guess. Stored rows can fit UTC although the generator has another
/// zone, and a later row would then get a different folder from each writer.
pub(crate) fn check_zone_is_known(
    found: &TimeFolders,
    properties: &Properties,
    given: &Settings,
) -> Result<()> {
    let has_time_of_day = matches!(found.source, TimeSource::Count(unit) if unit != DAY);
    if has_time_of_day
        && given.time_zone.is_none()
        && zone(properties, "output", None)?.is_none()
        && recorded(properties)?.as_ref() != Some(found)
    {
        fail!(
            InvalidOptions,
            [
                format!(
                    "the table does not record in which zone it names folders after `{}`. ",
                    found.column
                ),
                "Give that zone as ",
                terms::TIME_ZONE,
                ". By default, it is UTC for Hudi's Flink writer, and the zone of the JVM for Spark"
            ]
        );
    }
    Ok(())
}

/// The stored zone of the generator's `input` or `output`. Fails if weir does not know it, unless one is `given`.
fn zone(properties: &Properties, side: &str, given: Option<TimeZone>) -> Result<Option<TimeZone>> {
    let stored =
        setting(properties, "timezone").or(setting(properties, &format!("{side}.timezone")));
    let Some(text) = stored.filter(|it| !it.trim().is_empty()) else { return Ok(None) };
    // Java also spells a zone as `GMT+8:00`.
    let parsed = match text.strip_prefix("GMT").filter(|it| it.starts_with(['+', '-'])) {
        Some(offset) => {
            let (hours, minutes) = offset[1..].split_once(':').unwrap_or((&offset[1..], "00"));
            format!("{}{hours:0>2}:{minutes}", &offset[..1]).parse()
        }
        None => text.parse(),
    };
    match parsed.ok().or(given) {
        None => fail!(
            InvalidOptions,
            [
                "the table's key generator has the zone `{text}`. Run ",
                Term::Adopt,
                " with its full name, such as America/Los_Angeles, as ",
                terms::TIME_ZONE
            ]
        ),
        zone => Ok(zone),
    }
}

/// What the values of `column` may stand for. A text without an offset is in `zone`.
fn sources(
    properties: &Properties,
    schema: &Schema,
    column: &str,
    zone: Option<TimeZone>,
) -> Vec<TimeSource> {
    let upper = |name| setting(properties, name).map(str::to_ascii_uppercase);
    let scalar = upper("timestamp.scalar.time.unit").unwrap_or("SECONDS".to_owned());
    let stated = match (upper("timestamp.type").as_deref(), &*scalar) {
        (Some("EPOCHMICROSECONDS"), _) | (Some("SCALAR"), "MICROSECONDS") => Some(1),
        (Some("EPOCHMILLISECONDS"), _) | (Some("SCALAR"), "MILLISECONDS") => Some(MILLISECOND),
        (Some("UNIX_TIMESTAMP" | "MIXED"), _) | (Some("SCALAR"), "SECONDS") => Some(SECOND),
        (Some("SCALAR"), "MINUTES") => Some(60 * SECOND),
        (Some("SCALAR"), "HOURS") => Some(3600 * SECOND),
        (Some("SCALAR"), "DAYS") => Some(DAY),
        _ => None,
    };
    let units = match schema.field_with_name(column).map(|field| field.data_type()) {
        Ok(DataType::Utf8) => {
            let patterns =
                setting(properties, "input.dateformat").into_iter().flat_map(|it| it.split(','));
            let patterns = patterns.map(|it| it.trim().to_owned()).collect();
            return vec![TimeSource::Text { patterns, zone }];
        }
        Ok(time @ (DataType::Date32 | DataType::Timestamp(..))) => {
            vec![crate::schema::micros_per_unit(time)]
        }
        Ok(DataType::Int32 | DataType::Int64) => {
            stated.map_or(vec![MILLISECOND, SECOND, 1], |unit| vec![unit])
        }
        _ => Vec::new(),
    };
    units.into_iter().map(TimeSource::Count).collect()
}
