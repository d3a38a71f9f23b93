//! Describes a base file for a manifest, from its footer.

use apache_avro::types::Value as Avro;
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, FieldRef, Float32Type, Float64Type, Int32Type, Int64Type,
    TimeUnit, TimestampMicrosecondType,
};
use weir_storage::{Result, Storage, Term, fail};
use weir_table::{ColumnStats, FileStats, type_name};
use weir_timeline::LiveFile;

use super::folder::url;
use super::manifest::{optional, record, to_bytes};
use super::schema::{TableLayout, id_of, is_readable_as};

/// A longer bound is left out. weir's own footers cut their bounds at half of this.
const BOUND_BYTES_MAX: usize = 128;

/// Returns the id of the file's partition spec, and its `data_file` record.
pub(super) async fn describe(
    storage: &Storage,
    layout: &TableLayout,
    file: &LiveFile,
) -> Result<(i32, Avro)> {
    let stats = FileStats::read(storage, file, &layout.with_stats).await?;
    for column in &layout.columns {
        if let Some((_, stored)) = stats.fields.find(column.name())
            && !is_readable_as(stored.data_type(), column.data_type())
        {
            let (stored, wanted) = (type_name(stored.data_type()), type_name(column.data_type()));
            let (path, name) = (storage.absolute(&file.path), column.name());
            fail!(
                Unsupported,
                [
                    "{path} has `{name}` as {stored}, which Iceberg's readers cannot read as {wanted}. \
                     Have ",
                    Term::Alter,
                    " write all files anew"
                ]
            );
        }
    }
    let columns = || layout.with_stats.iter().zip(&stats.columns);
    let value =
        |(column, own): (&FieldRef, _)| Some((column.name().clone(), only_value(own, stats.rows)?));
    let partition: Option<Vec<_>> = columns().take(layout.partition.len()).map(value).collect();
    let by_column = |value: &dyn Fn(&ColumnStats) -> Option<Avro>| {
        let pair = |(column, stats): (&FieldRef, _)| {
            Some(record([("key", Avro::Int(id_of(column))), ("value", value(stats)?)]))
        };
        optional(Some(Avro::Array(columns().filter_map(pair).collect())))
    };
    let bound = |stats: &ColumnStats, side: usize| Some(Avro::Bytes(bounds(stats)?[side].clone()));
    let spec_id = i32::from(partition.is_none());
    let data_file = record([
        ("content", Avro::Int(0)),
        ("file_path", url(storage, &file.path).into()),
        ("file_format", "PARQUET".into()),
        ("partition", Avro::Record(partition.unwrap_or_default())),
        ("record_count", Avro::Long(stats.rows as i64)),
        ("file_size_in_bytes", Avro::Long(stats.bytes as i64)),
        ("value_counts", by_column(&|_| Some(Avro::Long(stats.rows as i64)))),
        ("null_value_counts", by_column(&|it| Some(Avro::Long(it.nulls? as i64)))),
        ("lower_bounds", by_column(&|it| bound(it, 0))),
        ("upper_bounds", by_column(&|it| bound(it, 1))),
    ]);
    Ok((spec_id, data_file))
}

/// Returns the value that all rows have in a column, if the footer proves that there is one. Readers
/// take a partition value from the manifest and not from the file, so it must be certain.
fn only_value(stats: &ColumnStats, rows: u64) -> Option<Avro> {
    if stats.nulls? == rows {
        return Some(optional(None));
    }
    let [least, greatest] = stats.bounds.as_ref()?;
    (stats.nulls == Some(0) && least == greatest)
        .then(|| scalar(least))?
        .map(|it| optional(Some(it)))
}

fn bounds(stats: &ColumnStats) -> Option<[Vec<u8>; 2]> {
    let bytes = |bound| to_bytes(&scalar(bound)?).filter(|it| it.len() <= BOUND_BYTES_MAX);
    let [least, greatest] = stats.bounds.as_ref()?;
    Some([bytes(least)?, bytes(greatest)?])
}

/// Returns the first value of `array`, unless it is a NaN, which Iceberg allows in no bound.
fn scalar(array: &ArrayRef) -> Option<Avro> {
    Some(match array.data_type() {
        DataType::Boolean => Avro::Boolean(array.as_boolean().value(0)),
        DataType::Int32 => Avro::Int(array.as_primitive::<Int32Type>().value(0)),
        DataType::Int64 => Avro::Long(array.as_primitive::<Int64Type>().value(0)),
        DataType::Date32 => Avro::Date(array.as_primitive::<Date32Type>().value(0)),
        DataType::Float32 => Avro::Float(
            Some(array.as_primitive::<Float32Type>().value(0)).filter(|it| !it.is_nan())?,
        ),
        DataType::Float64 => Avro::Double(
            Some(array.as_primitive::<Float64Type>().value(0)).filter(|it| !it.is_nan())?,
        ),
        DataType::Utf8 => array.as_string::<i32>().value(0).into(),
        DataType::Binary => Avro::Bytes(array.as_binary::<i32>().value(0).to_vec()),
        DataType::Timestamp(_, zone) => {
            let micros =
                cast(array, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone())).ok()?;
            Avro::Long(micros.as_primitive::<TimestampMicrosecondType>().iter().next()??)
        }
        DataType::Decimal128(..) => {
            // Iceberg wants the fewest bytes that still have the sign bit.
            let unscaled = array.as_primitive::<Decimal128Type>().value(0);
            let sign_bits = unscaled.leading_zeros().max(unscaled.leading_ones()) as usize;
            Avro::Bytes(unscaled.to_be_bytes()[(sign_bits - 1) / 8..].to_vec())
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Decimal128Array;

    use super::*;

    #[test]
    fn a_decimal_bound_has_the_fewest_bytes() {
        for (unscaled, bytes) in
            [(0, &[0][..]), (127, &[127]), (128, &[0, 128]), (-1, &[255]), (-129, &[255, 127])]
        {
            let array: ArrayRef = Arc::new(Decimal128Array::from(vec![unscaled]));
            assert_eq!(scalar(&array), Some(Avro::Bytes(bytes.to_vec())));
        }
    }
}
