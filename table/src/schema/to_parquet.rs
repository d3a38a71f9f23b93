//! The Parquet type of a column.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{Type, TypePtr};

/// The fewest bytes that hold a signed decimal of `precision` digits.
pub(crate) fn decimal_bytes(precision: u8) -> usize {
    let bits = 128 - (10u128.pow(precision.into()) - 1).leading_zeros() as usize;
    (bits + 1).div_ceil(8)
}

pub(crate) fn parquet_type(field: &FieldRef) -> Result<TypePtr> {
    let converted = ArrowSchemaConverter::new().convert(&Schema::new(vec![field.clone()]))?;
    with_fixed_decimals(&converted.root_schema().get_fields()[0])
}

/// Stores all decimals as fixed-length bytes, because Spark's upsert silently rescales one that is
/// stored as an integer.
fn with_fixed_decimals(column: &TypePtr) -> Result<TypePtr> {
    let info = column.get_basic_info();
    let id = info.has_id().then(|| info.id());
    let changed = if column.is_group() {
        Type::group_type_builder(column.name())
            .with_id(id)
            .with_repetition(info.repetition())
            .with_logical_type(info.logical_type_ref().cloned())
            .with_fields(
                column.get_fields().iter().map(with_fixed_decimals).collect::<Result<_>>()?,
            )
            .build()?
    } else if info.converted_type() == ConvertedType::DECIMAL {
        Type::primitive_type_builder(column.name(), Physical::FIXED_LEN_BYTE_ARRAY)
            .with_id(id)
            .with_repetition(info.repetition())
            .with_logical_type(info.logical_type_ref().cloned())
            .with_precision(column.get_precision())
            .with_scale(column.get_scale())
            .with_length(decimal_bytes(column.get_precision() as u8) as i32)
            .build()?
    } else {
        return Ok(column.clone());
    };
    Ok(Arc::new(changed))
}

#[cfg(test)]
mod tests {
    #[test]
    fn decimals_take_javas_sizes() {
        assert_eq!(
            [1, 2, 3, 9, 10, 15, 18, 19, 38].map(super::decimal_bytes),
            [1, 1, 2, 4, 5, 7, 8, 9, 16]
        );
    }
}
