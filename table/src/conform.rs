//! Converts columns to a table's types, and rejects any value that the conversion would change.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, RecordBatch, StructArray,
    make_array, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Decimal128Type, Field, Fields, Float64Type, Int64Type};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use weir_storage::{Result, error, quoted};

use crate::items::Items;
use crate::retype::scalar::spell_all;
use crate::schema::{DELETE_FLAG, is_meta, typed_part};
use crate::{TimeZone, column_name, type_name};

/// Where columns come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// From a user's input. A column that the table lacks is rejected, and times without a zone are
    /// taken to be in this zone.
    Input(TimeZone),
    /// From one of the table's files: a column that is not asked for is left out.
    Stored,
    /// From a table in this zone, for a reader that declares its own columns. One that it does not
    /// declare is left out.
    Table(TimeZone),
}

impl Origin {
    fn is_input(self) -> bool {
        matches!(self, Self::Input(_))
    }
}

struct ConversionError {
    /// The path to the field, innermost name first.
    path: Vec<String>,
    row: Option<usize>,
    complaint: String,
}

impl ConversionError {
    fn new(row: Option<usize>, complaint: impl Into<String>) -> Self {
        Self { path: Vec::new(), row, complaint: complaint.into() }
    }

    fn inside(mut self, name: &str) -> Self {
        self.path.push(name.to_owned());
        self
    }
}

impl From<ArrowError> for ConversionError {
    fn from(cause: ArrowError) -> Self {
        Self::new(None, format!("cannot be converted: {cause}"))
    }
}

/// Returns the columns of `batch` in the order and the types of `fields`. A missing column is
/// filled with nulls.
pub fn conform_columns(
    batch: &RecordBatch,
    fields: &Fields,
    origin: Origin,
) -> Result<Vec<ArrayRef>> {
    let given = batch.schema_ref().fields().iter().zip(batch.columns());
    let is_control = |name: &str| origin.is_input() && (is_meta(name) || name == DELETE_FLAG);
    let given =
        given.filter(|(field, _)| !is_control(field.name()) || fields.find(field.name()).is_some());
    children(
        given.map(|(field, column)| (field.name().as_str(), column)),
        batch.num_rows(),
        fields,
        origin,
    )
    .map_err(|ConversionError { mut path, row, complaint }| {
        path.reverse();
        let error = error!(InvalidInput, "field `{}` {complaint}", path.join("."));
        row.map_or(error.clone(), |row| error.at_row(row))
    })
}

/// Finds the fields for the columns of one batch.
struct FieldFinder<'a> {
    fields: &'a Fields,
    /// The field after the last one that was found.
    next: usize,
    searches: usize,
    by_name: Option<HashMap<String, usize>>,
}

impl FieldFinder<'_> {
    /// A map of the names pays only if there are more fields than this, and more searches.
    const SCANS_MAX: usize = 8;

    /// Columns mostly come in the order of the fields, so most need no search.
    fn find(&mut self, name: &str, position: usize) -> Option<usize> {
        let has_name = |at: &usize| self.fields.get(*at).is_some_and(|field| field.name() == name);
        let guessed = [position, self.next].into_iter().find(has_name);
        let at = guessed.or_else(|| self.search(&column_name(name)))?;
        self.next = at + 1;
        Some(at)
    }

    /// Another engine's table may have names that differ only in letter case, so an exact match wins.
    fn search(&mut self, name: &str) -> Option<usize> {
        self.searches += 1;
        let names = || self.fields.iter().map(|field| field.name());
        if self.searches.min(self.fields.len()) <= Self::SCANS_MAX {
            let exact = names().position(|it| it == name);
            return exact.or_else(|| names().rposition(|it| it.eq_ignore_ascii_case(name)));
        }
        let by_name = self.by_name.get_or_insert_with(|| {
            let caseless = names().map(|it| it.to_ascii_lowercase()).zip(0..);
            caseless.chain(names().cloned().zip(0..)).collect()
        });
        by_name.get(name).or_else(|| by_name.get(&name.to_ascii_lowercase())).copied()
    }
}

fn children<'a>(
    given: impl Iterator<Item = (&'a str, &'a ArrayRef)>,
    rows: usize,
    fields: &Fields,
    origin: Origin,
) -> Result<Vec<ArrayRef>, ConversionError> {
    let mut columns = vec![None; fields.len()];
    let mut finder = FieldFinder { fields, next: 0, searches: 0, by_name: None };
    for (position, (name, column)) in given.enumerate() {
        let at = finder.find(name, position);
        let complaint = match at {
            Some(at) if columns[at].is_none() => {
                let conformed = conform(column, fields[at].data_type(), origin);
                columns[at] = Some(conformed.map_err(|error| error.inside(name))?);
                continue;
            }
            None if !origin.is_input() || !has_known_type(column) => continue,
            Some(_) => "is given twice. Remove one",
            None => {
                "is not in the table's schema, which is frozen. Remove it, or add it with a wider schema"
            }
        };
        return Err(ConversionError::new(None, complaint).inside(name));
    }
    let filled = columns.into_iter().zip(fields);
    Ok(filled
        .map(|(column, field)| column.unwrap_or_else(|| new_null_array(field.data_type(), rows)))
        .collect())
}

/// Whether a column's type is known. If not, it holds only nulls, and can be dropped without loss.
fn has_known_type(column: &ArrayRef) -> bool {
    typed_part(&Arc::new(Field::new("", column.data_type().clone(), true))).is_some()
}

fn conform(array: &ArrayRef, to: &DataType, origin: Origin) -> Result<ArrayRef, ConversionError> {
    use DataType::*;
    match (array.data_type(), to) {
        (Dictionary(..), _) => {
            let dictionary = array.as_any_dictionary();
            conform(&take(dictionary.values(), dictionary.keys(), None)?, to, origin)
        }
        (RunEndEncoded(_, values), _) => conform(&cast(array, values.data_type())?, to, origin),
        (
            LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item),
            List(_),
        ) => conform(&cast(array, &List(item.clone()))?, to, origin),
        (List(_), List(element)) => {
            let list = array.as_list::<i32>();
            let (offsets, values) = nested(list.offsets(), list.values(), element, origin)?;
            Ok(Arc::new(ListArray::try_new(
                element.clone(),
                offsets,
                values,
                list.nulls().cloned(),
            )?))
        }
        (Map(..), Map(entries, _)) => {
            let (map, Struct(pair)) = (array.as_map(), entries.data_type()) else {
                unreachable!("entries are pairs")
            };
            let (_, keys) = nested(map.offsets(), map.keys(), &pair[0], origin)?;
            let (offsets, values) = nested(map.offsets(), map.values(), &pair[1], origin)?;
            let pairs = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
            Ok(Arc::new(MapArray::try_new(
                entries.clone(),
                offsets,
                pairs,
                map.nulls().cloned(),
                false,
            )?))
        }
        (Struct(given), Struct(fields)) => {
            let record = array.as_struct();
            let given = given.iter().map(|field| field.name().as_str()).zip(record.columns());
            let columns = children(given, record.len(), fields, origin)?;
            for (column, field) in columns.iter().zip(fields) {
                check_required(column, field, record.nulls())
                    .map_err(|error| error.inside(field.name()))?;
            }
            Ok(Arc::new(StructArray::try_new(fields.clone(), columns, record.nulls().cloned())?))
        }
        _ => leaf(array, to, origin),
    }
}

/// Converts the items of a list or map column.
fn nested(
    offsets: &OffsetBuffer<i32>,
    values: &ArrayRef,
    field: &Field,
    origin: Origin,
) -> Result<(OffsetBuffer<i32>, ArrayRef), ConversionError> {
    let items = Items::of(offsets, values);
    let values = conform(&items.values, field.data_type(), origin);
    match values.and_then(|values| check_required(&values, field, None).map(|()| values)) {
        Ok(values) => Ok((items.offsets, values)),
        Err(error) => Err(ConversionError { row: error.row.map(|it| items.row_of(it)), ..error }),
    }
}

fn check_required(
    column: &ArrayRef,
    field: &Field,
    parent: Option<&NullBuffer>,
) -> Result<(), ConversionError> {
    if field.is_nullable() || column.null_count() == 0 {
        return Ok(());
    }
    match (0..column.len())
        .find(|row| column.is_null(*row) && parent.is_none_or(|parent| parent.is_valid(*row)))
    {
        Some(row) => Err(ConversionError::new(
            Some(row),
            "holds a null, which the table's schema forbids. Give it a value",
        )),
        None => Ok(()),
    }
}

/// A group of types between which a value can be converted without changing its meaning.
#[derive(PartialEq)]
enum Family {
    Number,
    Bytes,
    Date,
    Timestamp,
    Other,
}

fn family(data_type: &DataType) -> Family {
    use DataType::*;
    match data_type {
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            Family::Bytes
        }
        Date32 | Date64 => Family::Date,
        Timestamp(..) => Family::Timestamp,
        number if number.is_numeric() => Family::Number,
        _ => Family::Other,
    }
}

/// Whether the values of one type without children may fit another.
pub(crate) fn may_fit(from: &DataType, to: &DataType) -> bool {
    from == to || family(from) == family(to) && family(to) != Family::Other
}

fn leaf(array: &ArrayRef, to: &DataType, origin: Origin) -> Result<ArrayRef, ConversionError> {
    let from = array.data_type();
    let converted = match (from, to) {
        _ if from == to => array.clone(),
        _ if array.logical_null_count() == array.len() => {
            return Ok(new_null_array(to, array.len()));
        }
        // Hudi widens through the decimal text, so that 0.1 stays 0.1.
        (DataType::Float32, DataType::Float64) => cast(&cast(array, &DataType::Utf8)?, to)?,
        // A write task that has seen only floats reads them back from a file that compaction has
        // widened.
        (DataType::Float64, DataType::Float32) if origin == Origin::Stored => {
            let floats = cast(&cast(array, &DataType::Utf8)?, to)?;
            let widened = leaf(&floats, from, origin)?;
            match distinct(array, &widened)?.values().set_indices().next() {
                None => floats,
                Some(_) => cast_exactly(array, to)?,
            }
        }
        // These must be spelt like the floats that a change of the column's type has made text.
        (DataType::Float32 | DataType::Float64, DataType::Utf8) if origin.is_input() => {
            spell_all(array)
        }
        (_, DataType::Utf8) if family(from) == Family::Number => cast(array, to)?,
        // Arrow's time zone is only a label on the count since 1970, so it can be swapped.
        (DataType::Timestamp(unit, from_zone), DataType::Timestamp(_, zone)) => {
            let relabelled =
                array.to_data().into_builder().data_type(DataType::Timestamp(*unit, zone.clone()));
            let counts = cast_exactly(&make_array(relabelled.build()?), to)?;
            match origin {
                Origin::Input(table_zone) | Origin::Table(table_zone)
                    if !table_zone.is_utc() && from_zone.is_some() != zone.is_some() =>
                {
                    shift_times(array, &counts, table_zone)?
                }
                _ => counts,
            }
        }
        _ if may_fit(from, to) => cast_exactly(array, to)?,
        _ => {
            let (from, to) = (type_name(from), type_name(to));
            return Err(ConversionError::new(
                None,
                format!("has type {from}, but the table's is {to}. Convert it"),
            ));
        }
    };
    // Arrow does not enforce a decimal's precision, and Parquet would truncate the excess bytes.
    if let (DataType::Decimal128(precision, _), Origin::Input(_) | Origin::Table(_)) = (to, origin)
    {
        let limit = 10u128.pow((*precision).into());
        let mut values = converted.as_primitive::<Decimal128Type>().values().iter().enumerate();
        if let Some((row, _)) =
            values.find(|(row, value)| value.unsigned_abs() >= limit && converted.is_valid(*row))
        {
            return Err(does_not_fit(array, row, to));
        }
    }
    Ok(converted)
}

/// Turns local times in `zone` into instants if `counts` has a zone, and otherwise the reverse.
fn shift_times(
    given: &ArrayRef,
    counts: &ArrayRef,
    zone: TimeZone,
) -> Result<ArrayRef, ConversionError> {
    let to = counts.data_type();
    let micros_per_unit = crate::schema::micros_per_unit(to);
    let shift = |row: usize, count: i64| {
        let micros = count.saturating_mul(micros_per_unit);
        let shifted = match to {
            DataType::Timestamp(_, Some(_)) => zone.instant_micros(micros),
            _ => zone.local_micros(micros).ok_or_else(|| "is out of range".to_owned()),
        };
        shifted.map(|micros| micros / micros_per_unit).map_err(|why| {
            let value = array_value_to_string(given, row).unwrap_or_default();
            ConversionError::new(
                Some(row),
                format!("holds {value}, which {why}. Give the times a zone"),
            )
        })
    };
    let counts = cast(counts, &DataType::Int64)?;
    let rows = counts.as_primitive::<Int64Type>().iter().enumerate();
    let shifted = rows.map(|(row, count)| count.map(|count| shift(row, count)).transpose());
    let shifted = shifted.collect::<Result<Int64Array, _>>()?;
    Ok(make_array(shifted.into_data().into_builder().data_type(to.clone()).build()?))
}

/// Casts, and proves by casting back that no value has changed.
fn cast_exactly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ConversionError> {
    if array.data_type() == to {
        return Ok(array.clone());
    }
    let converted = cast(array, to)?;
    // A cast between string and binary types either keeps a value or makes it null.
    if family(to) == Family::Bytes && converted.null_count() == array.null_count() {
        return Ok(converted);
    }
    let changed = distinct(array, &cast(&converted, array.data_type())?)?;
    // A NaN may come back with other bits, and is a NaN all the same.
    let is_nan = |row: usize| {
        let double = cast(&array.slice(row, 1), &DataType::Float64);
        double.is_ok_and(|it| it.as_primitive::<Float64Type>().value(0).is_nan())
    };
    match changed.values().set_indices().find(|row| !(to.is_floating() && is_nan(*row))) {
        Some(row) => Err(does_not_fit(array, row, to)),
        None => Ok(converted),
    }
}

fn does_not_fit(array: &ArrayRef, row: usize, to: &DataType) -> ConversionError {
    let value = quoted(&array_value_to_string(array, row).unwrap_or_default());
    let unit = if let DataType::Timestamp(unit, _) = to {
        format!(" in {unit:?}s").to_lowercase()
    } else {
        String::new()
    };
    let to = type_name(to);
    ConversionError::new(
        Some(row),
        format!(
            "holds {value}, which does not fit its type, {to}{unit}. Round or correct the value, or give a new table a wider type"
        ),
    )
}

#[cfg(test)]
mod tests {
    use arrow::array::{
        Decimal128Array, Float32Array, Float64Array, Int32Array, StringArray,
        TimestampNanosecondArray,
    };

    use super::*;

    fn conformed(array: impl Array + 'static, to: DataType) -> Result<ArrayRef> {
        let batch = RecordBatch::try_from_iter([("A b", Arc::new(array) as ArrayRef)]).unwrap();
        let origin = Origin::Input(TimeZone::default());
        conform_columns(&batch, &vec![Field::new("a_b", to, true)].into(), origin)
            .map(|mut all| all.remove(0))
    }

    #[test]
    fn values_that_fit_are_converted() {
        let narrowed = conformed(Int64Array::from(vec![Some(7), None]), DataType::Int32).unwrap();
        assert_eq!(narrowed.as_ref(), &Int32Array::from(vec![Some(7), None]) as &dyn Array);
        let widened = conformed(Float32Array::from(vec![0.1]), DataType::Float64).unwrap();
        assert_eq!(widened.as_ref(), &Float64Array::from(vec![0.1]) as &dyn Array);
    }

    #[test]
    fn the_row_of_a_value_that_would_change_is_named() {
        let list = ListArray::from_iter_primitive::<Int64Type, _, _>([
            Some(vec![Some(1), Some(2)]),
            Some(vec![Some(1 << 40)]),
        ]);
        let decimals = Decimal128Array::from(vec![99, 100]).with_precision_and_scale(2, 0).unwrap();
        for outcome in [
            conformed(Int64Array::from(vec![1, 1 << 40]), DataType::Int32),
            conformed(Int64Array::from(vec![1, (1 << 53) + 1]), DataType::Float64),
            conformed(Float64Array::from(vec![1.0, 1.5]), DataType::Int64),
            conformed(Float64Array::from(vec![1.25, 1.125]), DataType::Decimal128(5, 2)),
            conformed(
                TimestampNanosecondArray::from(vec![1000, 1001]),
                DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, None),
            ),
            conformed(list, DataType::new_list(DataType::Int32, true)),
            conformed(decimals, DataType::Decimal128(2, 0)),
        ] {
            let error = outcome.unwrap_err();
            assert_eq!(error.row(), Some(1), "{error}");
            assert!(error.to_string().contains("`A b`"), "{error}");
        }
    }

    #[test]
    fn a_float_in_a_text_column_is_spelt_as_a_change_of_type_spells_it() {
        let floats = Float64Array::from(vec![Some(1.0), Some(1e15), Some(f64::INFINITY), None]);
        let texts = StringArray::from(vec![Some("1"), Some("1e+15"), Some("Infinity"), None]);
        assert_eq!(conformed(floats, DataType::Utf8).unwrap().as_ref(), &texts as &dyn Array);
    }

    #[test]
    fn of_names_that_differ_only_in_letter_case_the_exact_one_is_meant() {
        for others in [0, 2 * FieldFinder::SCANS_MAX] {
            let others = (0..others).map(|it| format!("c{it}"));
            let names = ["x", "a", "A"].map(String::from).into_iter().chain(others.clone());
            let fields = names.map(|it| Field::new(it, DataType::Int32, true)).collect();
            let one = || Arc::new(Int32Array::from(vec![1])) as ArrayRef;
            let given = others.rev().chain(["a".to_owned()]).map(|it| (it, one()));
            let batch = RecordBatch::try_from_iter(given).unwrap();
            let columns = conform_columns(&batch, &fields, Origin::Input(TimeZone::default()));
            let columns = columns.unwrap();
            assert_eq!((columns[1].is_valid(0), columns[2].is_valid(0)), (true, false));
        }
    }

    #[test]
    fn text_is_not_guessed_at() {
        let error = conformed(StringArray::from(vec!["1"]), DataType::Int64).unwrap_err();
        assert_eq!(
            error.to_string(),
            "field `A b` has type string, but the table's is long. Convert it"
        );
    }
}
