//! Dates that Spark or Hive wrote in their legacy calendar, which is Julian before October 1582.
//!
//! Parquet counts days in the Gregorian calendar throughout. The footer says when a writer did not.

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit};
use chrono::NaiveDate;
use parquet::arrow::ProjectionMask;
use parquet::basic::Type;
use parquet::file::metadata::FileMetaData;
use weir_storage::{Error, Result, error, fail};

/// The footer's key for the version of Spark that wrote a file.
const SPARK_VERSION: &str = "org.apache.spark.version";
/// From this version on, Spark uses the Gregorian calendar for all types unless the footer says
/// otherwise.
const FIRST_GREGORIAN_SPARK: &str = "3.1.0";

/// The key and the value that a Parquet file of a table's rows needs in its footer. Without them Spark
/// cannot tell the file's calendar, and refuses its dates before 1582 and its timestamps before 1900.
pub const GREGORIAN_FOOTER_ENTRY: (&str, &str) = (SPARK_VERSION, FIRST_GREGORIAN_SPARK);

/// 1582-10-15. The two calendars agree from this day on.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// 1900-01-01. Before this day, the old Java classes also use incorrect time zone offsets.
const FIRST_ZONED_DAY: i64 = -25_567;

/// Which values of a file are in the legacy calendar.
pub struct Calendar {
    dates: bool,
    /// For each leaf column that is read, whether its timestamps are.
    timestamps: Vec<bool>,
    /// Whether the writer's zone is known to be UTC.
    is_utc: bool,
}

impl Calendar {
    /// Interprets the footer as Spark's and Hive's own readers do.
    pub fn of(file: &FileMetaData, read: &ProjectionMask) -> Self {
        let entry = |key: &str| {
            let entry = file.key_value_metadata()?.iter().find(|entry| entry.key == key)?;
            Some(entry.value.as_deref().unwrap_or_default())
        };
        let is_legacy = |first_version: &str, flag: &str| {
            entry(SPARK_VERSION).is_some_and(|version| version < first_version)
                || entry(flag).is_some()
        };
        let spark = is_legacy("3.0.0", "org.apache.spark.legacyDateTime");
        let spark_int96 = is_legacy(FIRST_GREGORIAN_SPARK, "org.apache.spark.legacyINT96");
        let hive = entry("writer.date.proleptic") == Some("false");
        let leaves = file.schema_descr().columns().iter().enumerate();
        let leaves = leaves.filter(|(index, _)| read.leaf_included(*index));
        let timestamps = leaves.map(|(_, leaf)| match leaf.physical_type() {
            Type::INT96 => spark_int96,
            Type::INT64 => spark,
            _ => false,
        });
        let zone = entry("org.apache.spark.timeZone").map(|it| it.trim_start_matches("Etc/"));
        Self {
            dates: spark || hive,
            timestamps: timestamps.collect(),
            is_utc: matches!(zone, Some("UTC" | "GMT" | "Z" | "+00:00")),
        }
    }

    /// Converts the legacy dates and timestamps in `batch` to the Gregorian calendar.
    pub fn rebase(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if !self.dates && !self.timestamps.contains(&true) {
            return Ok(batch);
        }
        let mut leaves = self.timestamps.iter().copied();
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let columns = columns.map(|(field, column)| {
            let rebased = self.rebase_data(column.to_data(), &mut leaves);
            rebased
                .map(make_array)
                .map_err(|it| error!(Unsupported, "column `{}` {it}", field.name()))
        });
        RecordBatch::try_new(batch.schema(), columns.collect::<Result<Vec<ArrayRef>>>()?)
            .map_err(Error::internal)
    }

    fn rebase_data(
        &self,
        data: ArrayData,
        leaves: &mut dyn Iterator<Item = bool>,
    ) -> Result<ArrayData> {
        if !data.child_data().is_empty() {
            let children = data.child_data().iter().map(|it| self.rebase_data(it.clone(), leaves));
            let children = children.collect::<Result<_>>()?;
            return data.into_builder().child_data(children).build().map_err(Error::internal);
        }
        let has_legacy_times = leaves.next() == Some(true);
        match *data.data_type() {
            DataType::Date32 if self.dates => {
                let rebase = |day: i32| gregorian_day(day.into()).map(|day| day as i32);
                let days = make_array(data);
                let days = days.as_primitive::<Date32Type>().try_unary::<_, Date32Type, _>(rebase);
                Ok(days?.into_data())
            }
            // Timestamps without a zone need no rebase, since Spark added them after it dropped the
            // legacy calendar.
            DataType::Timestamp(unit, Some(_)) if has_legacy_times => {
                let data_type = data.data_type().clone();
                let counts = data.into_builder().data_type(DataType::Int64).build();
                let counts = make_array(counts.map_err(Error::internal)?);
                let counts = (counts.as_primitive::<Int64Type>())
                    .try_unary::<_, Int64Type, _>(|it| self.time(it, unit))?;
                counts
                    .into_data()
                    .into_builder()
                    .data_type(data_type)
                    .build()
                    .map_err(Error::internal)
            }
            _ => Ok(data),
        }
    }

    fn time(&self, count: i64, unit: TimeUnit) -> Result<i64> {
        let per_day = match unit {
            TimeUnit::Second => 86_400,
            TimeUnit::Millisecond => 86_400_000,
            TimeUnit::Microsecond => 86_400_000_000,
            TimeUnit::Nanosecond => 86_400_000_000_000,
        };
        let day = count.div_euclid(per_day);
        if day < FIRST_ZONED_DAY && !self.is_utc {
            fail!(
                Unsupported,
                "has a timestamp before 1900 in Spark's legacy calendar, whose meaning depends on the \
                 old Java rules of the writer's time zone. Have Spark 3.1 or later write these rows \
                 again, with spark.sql.parquet.datetimeRebaseModeInWrite and \
                 spark.sql.parquet.int96RebaseModeInWrite set to CORRECTED"
            );
        }
        Ok(count + (gregorian_day(day)? - day) * per_day)
    }
}

/// Converts a day in the legacy calendar to the Gregorian day with the same year, month and day of
/// the month. A 29 February that exists only in the Julian calendar becomes 1 March, as in Spark.
fn gregorian_day(day: i64) -> Result<i64> {
    /// The Julian 1 March of the year 0. With years that begin in March, a leap day comes last.
    const JULIAN_ORIGIN: i64 = -719_470;
    if day >= FIRST_GREGORIAN_DAY {
        return Ok(day);
    }
    let year = (4 * (day - JULIAN_ORIGIN) + 3).div_euclid(1461);
    let since_march = day - JULIAN_ORIGIN - (1461 * year).div_euclid(4);
    let march = i32::try_from(year).ok().and_then(|year| NaiveDate::from_ymd_opt(year, 3, 1));
    let march = march.ok_or_else(|| {
        error!(Unsupported, "has a date before the year -262,000. Correct the value")
    })?;
    Ok(i64::from(march.to_epoch_days()) + since_march)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_julian_day_keeps_its_name() {
        for (day, name) in [
            (-719_164, "0001-01-01"),
            (-354_280, "1000-01-01"),
            (-354_221, "1000-03-01"),
            (-354_220, "1000-03-01"),
            (-141_428, "1582-10-04"),
            (-141_427, "1582-10-15"),
            (0, "1970-01-01"),
        ] {
            let date = NaiveDate::from_epoch_days(gregorian_day(day).unwrap() as i32).unwrap();
            assert_eq!(date.to_string(), name, "{day}");
        }
    }
}
