//! Rebuilds nested arrays with other values inside.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Fields};
use arrow::error::ArrowError;

/// Returns a struct of `rows` rows whose fields are all nullable.
pub(crate) fn struct_of(
    columns: Vec<(String, ArrayRef)>,
    nulls: Option<NullBuffer>,
    rows: usize,
) -> Result<ArrayRef, ArrowError> {
    let field =
        |(name, array): &(String, ArrayRef)| Field::new(name, array.data_type().clone(), true);
    let fields: Fields = columns.iter().map(field).collect();
    let arrays = columns.into_iter().map(|(_, array)| array).collect();
    Ok(Arc::new(StructArray::try_new_with_length(fields, arrays, nulls, rows)?))
}

/// Applies `change` to a batch as one struct.
pub(crate) fn map_batch<E>(
    batch: RecordBatch,
    change: impl FnOnce(&ArrayRef) -> Result<ArrayRef, E>,
) -> Result<RecordBatch, E> {
    Ok(change(&(Arc::new(StructArray::from(batch)) as ArrayRef))?.as_struct().into())
}

/// Applies `change` to the elements of a list, or to the values of a map. Returns `None` for an array of
/// another type.
pub(crate) fn map_elements<E: From<ArrowError>>(
    array: &ArrayRef,
    change: impl FnOnce(&ArrayRef) -> Result<ArrayRef, E>,
) -> Result<Option<ArrayRef>, E> {
    let nullable = |name, array: &ArrayRef| Field::new(name, array.data_type().clone(), true);
    Ok(Some(match array.data_type() {
        DataType::List(_) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            let values = change(&values)?;
            Arc::new(ListArray::try_new(
                nullable("element", &values).into(),
                offsets,
                values,
                nulls,
            )?)
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let values = change(map.values())?;
            let pair =
                vec![Field::new("key", map.key_type().clone(), false), nullable("value", &values)];
            let entries =
                StructArray::try_new(pair.into(), vec![map.keys().clone(), values], None)?;
            let field = Field::new("entries", entries.data_type().clone(), false);
            let (offsets, nulls) = (map.offsets().clone(), map.nulls().cloned());
            Arc::new(MapArray::try_new(field.into(), offsets, entries, nulls, false)?)
        }
        _ => return Ok(None),
    }))
}

/// The type of a map from text to values that may be null.
pub(crate) fn map_of(value: DataType) -> DataType {
    let pair = vec![Field::new("key", DataType::Utf8, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
}
