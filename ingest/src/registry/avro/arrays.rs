//! Turns the arrays that `arrow-avro` makes into types that a table can hold.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, union_extract};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::shape::{Shape, choices};
use crate::record::nested::{map_batch, map_elements, struct_of};

/// Every field becomes nullable, since a later version of the schema may lack it.
pub(super) fn storable(batch: RecordBatch, shape: &Shape) -> Result<RecordBatch, ArrowError> {
    map_batch(batch, |rows| convert(rows, shape))
}

fn convert(array: &ArrayRef, shape: &Shape) -> Result<ArrayRef, ArrowError> {
    let named = |((name, shape), column): (&(String, Shape), &ArrayRef)| {
        Ok((name.clone(), convert(column, shape)?))
    };
    match (array.data_type(), shape) {
        (DataType::Union(types, _), Shape::Union(members)) => {
            let types = types.iter().filter(|(_, it)| !it.data_type().is_null());
            let columns = types.map(|(_, it)| union_extract(array.as_union(), it.name()));
            let columns: Vec<_> = columns.collect::<Result<_, _>>()?;
            let mut columns: Vec<_> =
                choices(members).zip(&columns).map(named).collect::<Result<_, ArrowError>>()?;
            if columns.len() == 1 {
                return Ok(columns.remove(0).1);
            }
            // A record with a field for each type, as in Avro's JSON encoding.
            let has_value = |row| columns.iter().any(|(_, column)| column.is_valid(row));
            let nulls = NullBuffer::from_iter((0..array.len()).map(has_value));
            struct_of(columns, Some(nulls), array.len())
        }
        // One type and null have been decoded as that type.
        (_, Shape::Union(members)) => {
            choices(members).next().map_or(Ok(array.clone()), |(_, it)| convert(array, it))
        }
        (DataType::Struct(_), Shape::Record(fields)) => {
            let columns = fields.iter().zip(array.as_struct().columns()).map(named);
            struct_of(
                columns.collect::<Result<_, ArrowError>>()?,
                array.nulls().cloned(),
                array.len(),
            )
        }
        (_, Shape::Array(element, _) | Shape::Map(element, _)) => {
            Ok(map_elements(array, |it| convert(it, element))?.unwrap_or_else(|| array.clone()))
        }
        (DataType::Dictionary(..) | DataType::Time32(_) | DataType::Time64(_), _) => {
            cast(array, &DataType::Utf8)
        }
        _ => Ok(array.clone()),
    }
}
