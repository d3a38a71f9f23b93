//! Partition columns that weir computes from a date or a timestamp, such as `at_day` for `day(at)`.
//!
//! They are stored like any other column. Spark compares a filter on a partition column with the
//! folder's name, so a folder must never hold anything but that column's own value.

use std::fmt::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Date32Array, Int32Array, StringBuilder};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, is_null};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use arrow::util::display::array_value_to_string;
use chrono::format::{Item, StrftimeItems};
use chrono::{DateTime, Datelike, NaiveDateTime, Timelike};
use serde::{Deserialize, Serialize};
use weir_storage::{Error, Result, Term, error, fail};

use super::time_folders::strftime;
use crate::{TimeZone, type_name};

const FUNCTIONS: [(&str, TimePart); 4] = [
    ("year", TimePart::Year),
    ("month", TimePart::Month),
    ("day", TimePart::Day),
    ("hour", TimePart::Hour),
];

/// The part of a time that a derived column holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimePart {
    /// An int, such as 2031.
    Year,
    /// A string, such as `2031-03`.
    Month,
    /// A date.
    Day,
    /// An int from 0 to 23.
    Hour,
    /// The time in a Java pattern, such as `yyyy/MM/dd`.
    Formatted(String),
}

impl TimePart {
    /// The part that a function such as `day` gives, in any letter case.
    pub fn of_function(name: &str) -> Option<Self> {
        FUNCTIONS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|it| it.1)
    }

    fn function(&self) -> Option<&'static str> {
        FUNCTIONS.into_iter().find(|(_, part)| part == self).map(|it| it.0)
    }

    /// Maps a pattern that is equivalent to a function, such as `yyyy` to `year`, to that function.
    fn simplified(&self) -> &Self {
        match self {
            Self::Formatted(pattern) if pattern == "yyyy" => &Self::Year,
            Self::Formatted(pattern) if pattern == "yyyy-MM" => &Self::Month,
            Self::Formatted(pattern) if pattern == "yyyy-MM-dd" => &Self::Day,
            other => other,
        }
    }
}

/// A column whose values follow from those of another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DerivedColumn {
    /// The date or timestamp column.
    pub source: String,
    /// The part of the time that the column holds.
    pub part: TimePart,
}

impl DerivedColumn {
    /// The column's name in the table.
    pub fn name(&self) -> String {
        format!("{}_{}", self.source, self.part.simplified().function().unwrap_or("formatted"))
    }

    /// The column as a new table has it.
    pub fn field(&self) -> Field {
        let data_type = match self.part.simplified() {
            TimePart::Year | TimePart::Hour => DataType::Int32,
            TimePart::Day => DataType::Date32,
            TimePart::Month | TimePart::Formatted(_) => DataType::Utf8,
        };
        Field::new(self.name(), data_type, true)
    }

    /// The Java pattern that it is printed in, if it has one.
    pub fn pattern(&self) -> Option<&str> {
        if let TimePart::Formatted(pattern) = &self.part { Some(pattern) } else { None }
    }
}

/// Formats the column as it appears in the partition option. A pattern is left out, since it has
/// its own option.
impl fmt::Display for DerivedColumn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.part.function() {
            Some(function) => write!(f, "{function}({})", self.source),
            None => f.write_str(&self.source),
        }
    }
}

/// Computes the derived columns of one table.
#[derive(Debug)]
pub struct Deriver {
    derivations: Vec<Derivation>,
    zone: TimeZone,
}

#[derive(Debug)]
struct Derivation {
    column: DerivedColumn,
    /// The positions of the source and of the derived column in the schema.
    from: usize,
    to: usize,
    /// How a string column is printed.
    format: Vec<Item<'static>>,
}

impl Deriver {
    /// Fails unless each source is a time that has the wanted part.
    pub fn new(schema: &Schema, columns: &[DerivedColumn], zone: TimeZone) -> Result<Self> {
        let derivation = |column: &DerivedColumn| {
            let (source, position) = (&column.source, |name| schema.index_of(name));
            let from = position(source).map_err(Error::internal)?;
            match (schema.field(from).data_type(), &column.part) {
                (DataType::Date32, TimePart::Hour) => fail!(
                    InvalidOptions,
                    "`{source}` is a date, which has no hour. Partition by `{source}` itself"
                ),
                (DataType::Date32 | DataType::Timestamp(..), _) => {}
                (other, _) => fail!(
                    InvalidOptions,
                    [
                        format!(
                            "`{source}` has type {}, and partitioning by time needs a date or a \
                 timestamp. Choose another column, or set its type with ",
                            type_name(other)
                        ),
                        Term::Schema
                    ]
                ),
            }
            let format = strftime(column.pattern().unwrap_or("yyyy-MM"))?;
            let format = StrftimeItems::new(&format).parse_to_owned().map_err(Error::internal)?;
            let to = schema.index_of(&column.name()).map_err(Error::internal)?;
            Ok(Derivation { column: column.clone(), from, to, format })
        };
        Ok(Self { derivations: columns.iter().map(derivation).collect::<Result<_>>()?, zone })
    }

    /// Fills in the derived columns among `columns`, which are the schema's.
    ///
    /// The input may already have these columns, as the output of a read does. It is rejected if
    /// their values are wrong. A delete may give them in place of the source column.
    pub fn fill(&self, columns: &mut [ArrayRef], is_delete: impl Fn(usize) -> bool) -> Result<()> {
        for derivation in &self.derivations {
            let (source, given) = (&columns[derivation.from], &columns[derivation.to]);
            let computed = derivation.compute(source, self.zone)?;
            let mut values = cast(&computed, given.data_type()).map_err(Error::internal)?;
            if given.null_count() < given.len() {
                let differs = distinct(given, &values).map_err(Error::internal)?;
                let is_wrong = |row: &usize| {
                    given.is_valid(*row) && (source.is_valid(*row) || !is_delete(*row))
                };
                if let Some(row) = differs.values().set_indices().find(is_wrong) {
                    let shown = |column: &ArrayRef| array_value_to_string(column, row).ok();
                    let wanted = shown(&values).filter(|_| values.is_valid(row));
                    let error = error!(
                        InvalidInput,
                        "field `{}` holds {:?}, but weir derives {} from `{}`, in {}. Remove or \
                         rename the field",
                        derivation.column.name(),
                        shown(given).unwrap_or_default(),
                        wanted.as_deref().unwrap_or("null"),
                        derivation.column.source,
                        self.zone
                    );
                    return Err(error.at_row(row));
                }
                values = is_null(source)
                    .and_then(|lacks_time| zip(&lacks_time, given, &values))
                    .map_err(Error::internal)?;
            }
            columns[derivation.to] = values;
        }
        Ok(())
    }
}

impl Derivation {
    fn compute(&self, source: &ArrayRef, zone: TimeZone) -> Result<ArrayRef> {
        let times = self.local_times(source, zone)?;
        let numbers = |part: fn(NaiveDateTime) -> i32| times.iter().map(move |it| it.map(part));
        Ok(match self.column.part.simplified() {
            TimePart::Year => Arc::new(Int32Array::from_iter(numbers(|time| time.year()))),
            TimePart::Hour => Arc::new(Int32Array::from_iter(numbers(|time| time.hour() as i32))),
            TimePart::Day => {
                Arc::new(Date32Array::from_iter(numbers(|time| time.date().to_epoch_days())))
            }
            TimePart::Month => self.print(&times, |time| time.year() * 12 + time.month() as i32)?,
            TimePart::Formatted(_) => {
                self.print(&times, |time| (time.date(), time.hour(), time.minute()))?
            }
        })
    }

    /// Converts the values to local times in `zone`. Dates, and timestamps without a zone, are
    /// local already.
    fn local_times(&self, source: &ArrayRef, zone: TimeZone) -> Result<Vec<Option<NaiveDateTime>>> {
        let micros_per_unit = crate::schema::micros_per_unit(source.data_type());
        let is_instant = matches!(source.data_type(), DataType::Timestamp(_, Some(_)));
        let zone = if is_instant { zone } else { TimeZone::default() };
        let local = |count: i64| {
            let micros = zone.local_micros(count.checked_mul(micros_per_unit)?)?;
            Some(DateTime::from_timestamp_micros(micros)?.naive_utc())
        };
        let out_of_range = |row| {
            let source = &self.column.source;
            error!(InvalidInput, "partition field `{source}` is out of range. Correct the value")
                .at_row(row)
        };
        let counts = cast(source, &DataType::Int64).map_err(Error::internal)?;
        let rows = counts.as_primitive::<Int64Type>().iter().enumerate();
        rows.map(|(row, count)| {
            count.map(|it| local(it).ok_or_else(|| out_of_range(row))).transpose()
        })
        .collect()
    }

    /// Formats the times. Consecutive times with the same `period` have the same text, so it is
    /// formatted only once.
    fn print<P: PartialEq>(
        &self,
        times: &[Option<NaiveDateTime>],
        period: impl Fn(NaiveDateTime) -> P,
    ) -> Result<ArrayRef> {
        let (mut texts, mut text, mut printed) = (StringBuilder::new(), String::new(), None);
        for time in times {
            if let Some(time) = time.filter(|time| printed != Some(period(*time))) {
                text.clear();
                write!(text, "{}", time.format_with_items(self.format.iter()))
                    .map_err(Error::internal)?;
                printed = Some(period(time));
            }
            texts.append_option(time.map(|_| &text));
        }
        Ok(Arc::new(texts.finish()))
    }
}
