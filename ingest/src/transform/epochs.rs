//! Reads a number as a date or a timestamp, where the user's schema has stated what it counts.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use weir_writer::column_name;

use crate::cdc::change_event::Value;
use crate::names::{self, quoted};
use crate::record::nested::{map_batch, map_elements, struct_of};

/// The days from 1970 to the years 1 and 10,000. A number beyond them counts something else.
const DAYS: std::ops::Range<i64> = -719_162..2_932_897;
const MICROS_A_DAY: i64 = 86_400_000_000;

/// The logical type of each column that has one of a time. A nested one is named by its path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Epochs(BTreeMap<String, String>);

/// What a number counts from 1970.
#[derive(Clone, Copy)]
pub(crate) enum Epoch {
    Days,
    Time { unit: TimeUnit, is_local: bool },
}

impl Epoch {
    fn named(logical_type: &str) -> Option<Self> {
        let unit = match logical_type.trim_start_matches("local-") {
            "date" => return Some(Self::Days),
            "timestamp-seconds" => TimeUnit::Second,
            "timestamp-millis" => TimeUnit::Millisecond,
            "timestamp-micros" => TimeUnit::Microsecond,
            "timestamp-nanos" => TimeUnit::Nanosecond,
            _ => return None,
        };
        Some(Self::Time { unit, is_local: logical_type.starts_with("local-") })
    }

    /// Returns `None` if no date or timestamp is that count.
    pub(crate) fn value(self, count: i64) -> Option<Value<'static>> {
        let Self::Time { unit, is_local } = self else {
            return DAYS.contains(&count).then_some(Value::Date(count as i32));
        };
        let micros = match unit {
            TimeUnit::Second => count.checked_mul(1_000_000)?,
            TimeUnit::Millisecond => count.checked_mul(1000)?,
            TimeUnit::Microsecond => count,
            TimeUnit::Nanosecond => (count % 1000 == 0).then_some(count / 1000)?,
        };
        let time = if is_local { Value::LocalTimestamp(micros) } else { Value::Instant(micros) };
        DAYS.contains(&micros.div_euclid(MICROS_A_DAY)).then_some(time)
    }
}

impl Epochs {
    /// Takes the units that an Avro schema states, in place of any earlier ones.
    pub(crate) fn state(&mut self, schema: &Json, path: &str) {
        if let Some(name) = schema["logicalType"].as_str().filter(|it| Epoch::named(it).is_some()) {
            self.0.insert(path.to_owned(), name.to_owned());
        }
        for field in schema["fields"].as_array().into_iter().flatten() {
            self.state(
                &field["type"],
                &Self::path(path, field["name"].as_str().unwrap_or_default()),
            );
        }
        let inner = ["items", "values"].into_iter().filter_map(|key| schema.get(key));
        schema.as_array().into_iter().flatten().chain(inner).for_each(|it| self.state(it, path));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn path(parent: &str, name: &str) -> String {
        names::path(parent, &column_name(name).to_ascii_lowercase())
    }

    pub(crate) fn of(&self, path: &str) -> Option<Epoch> {
        Epoch::named(self.0.get(path)?)
    }

    /// Gives the columns of whole numbers that have a unit the type of what they count.
    pub(crate) fn batch(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.is_empty() { Ok(batch) } else { map_batch(batch, |rows| self.array(rows, "")) }
    }

    fn array(&self, array: &ArrayRef, path: &str) -> Result<ArrayRef> {
        let through = |array: &ArrayRef, number, time| cast(&cast(array, number)?, time);
        let epoch = self.of(path).filter(|_| array.data_type().is_integer());
        if let Some(epoch) = epoch {
            let counts = cast(array, &DataType::Int64)?;
            let mut values = counts.as_primitive::<Int64Type>().iter().flatten();
            if counts.null_count() > array.null_count()
                || values.any(|it| epoch.value(it).is_none())
            {
                bail!(
                    "field {}: as {}, its number is no time in the years 1 to 9999 with whole microseconds. Check the unit.",
                    quoted(path),
                    self.0[path]
                );
            }
        }
        match (array.data_type(), epoch) {
            (_, Some(Epoch::Days)) => Ok(through(array, &DataType::Int32, &DataType::Date32)?),
            (_, Some(Epoch::Time { unit, is_local })) => Ok(through(
                array,
                &DataType::Int64,
                &DataType::Timestamp(unit, (!is_local).then(|| "UTC".into())),
            )?),
            _ if !self.0.keys().any(|known| known.starts_with(path)) => Ok(array.clone()),
            (DataType::Struct(fields), _) => {
                let columns =
                    fields.iter().zip(array.as_struct().columns()).map(|(field, column)| {
                        Ok((
                            field.name().clone(),
                            self.array(column, &Self::path(path, field.name()))?,
                        ))
                    });
                Ok(struct_of(columns.collect::<Result<_>>()?, array.nulls().cloned(), array.len())?)
            }
            _ => {
                Ok(map_elements(array, |it| self.array(it, path))?.unwrap_or_else(|| array.clone()))
            }
        }
    }
}
