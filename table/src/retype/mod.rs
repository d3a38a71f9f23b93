//! Converts a stored column to another type, and finds the first value that would not survive.
//!
//! Unlike the conversion of input, this also crosses between numbers, text and times.

mod literal;
pub(crate) mod number;
pub(crate) mod scalar;

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Field, Fields};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use weir_storage::quoted;

use crate::items::Items;
use crate::{TimeZone, type_name};

pub(crate) use literal::literal;
pub(crate) use scalar::{convert_or_null, parse_or_null};

fn position(fields: &Fields, name: &str) -> Option<usize> {
    fields.iter().position(|field| field.name().eq_ignore_ascii_case(name))
}

/// The type that a column of the type `stored` gets when `wanted` is asked for. Its nested fields
/// keep their names, order and nullability, and new ones come last and are nullable.
pub(crate) fn target_type(stored: &DataType, wanted: &DataType) -> DataType {
    use DataType::*;
    let retyped = |stored: &Field, wanted: &Field| {
        let data_type = target_type(stored.data_type(), wanted.data_type());
        Arc::new(stored.clone().with_data_type(data_type))
    };
    match (stored, wanted) {
        (Struct(stored), Struct(wanted)) => {
            let kept = stored
                .iter()
                .filter_map(|it| Some(retyped(it, &wanted[position(wanted, it.name())?])));
            let new = wanted.iter().filter(|field| position(stored, field.name()).is_none());
            Struct(
                kept.chain(new.map(|it| Arc::new(Field::clone(it).with_nullable(true)))).collect(),
            )
        }
        (List(stored), List(wanted)) => List(retyped(stored, wanted)),
        (Map(stored, _), Map(wanted, _)) => Map(retyped(stored, wanted), false),
        _ => wanted.clone(),
    }
}

/// The rules of one conversion.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conversion {
    /// The zone of dates and of times that state none.
    pub(crate) zone: TimeZone,
    /// Whether text must read the same when it is converted back. Otherwise `1.5` and `1.50` can
    /// become one value.
    pub(crate) keeps_spelling: bool,
    /// Whether a float that becomes a double keeps its binary value, and not its digits.
    pub(crate) widens_floats_exactly: bool,
}

/// Why a column cannot be converted.
#[derive(Debug)]
pub(crate) enum ConvertError {
    Misfit {
        row: usize,
        /// The nested field, with a dot before each name. It is empty for the column itself.
        path: String,
        /// The value and what becomes of it, as the end of a sentence.
        complaint: String,
    },
    Arrow(ArrowError),
}

impl From<ArrowError> for ConvertError {
    fn from(cause: ArrowError) -> Self {
        Self::Arrow(cause)
    }
}

impl ConvertError {
    fn misfit(array: &ArrayRef, row: usize, fate: &str) -> Self {
        let value = scalar::spell(array, row).or_else(|| array_value_to_string(array, row).ok());
        let complaint = format!("holds {}, which {fate}", quoted(&value.unwrap_or_default()));
        Self::Misfit { row, path: String::new(), complaint }
    }

    fn inside(mut self, name: &str) -> Self {
        if let Self::Misfit { path, .. } = &mut self {
            *path = format!(".{name}{path}");
        }
        self
    }
}

impl Conversion {
    /// Returns `array` as a `to`, which must be a [`target_type`] of it.
    pub(crate) fn convert(self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ConvertError> {
        use DataType::*;
        Ok(match (array.data_type(), to) {
            (from, _) if from == to => array.clone(),
            (Struct(_), Struct(fields)) => Arc::new(self.record(array.as_struct(), fields)?),
            (List(_), List(element)) => {
                let list = array.as_list::<i32>();
                let (offsets, values) = self.items(list.offsets(), list.values(), element)?;
                Arc::new(ListArray::try_new(
                    element.clone(),
                    offsets,
                    values,
                    list.nulls().cloned(),
                )?)
            }
            (Map(..), Map(entries, _)) => {
                let map = array.as_map();
                let pairs: ArrayRef = Arc::new(map.entries().clone());
                let (offsets, pairs) = self.items(map.offsets(), &pairs, entries)?;
                let (pairs, nulls) = (pairs.as_struct().clone(), map.nulls().cloned());
                Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, false)?)
            }
            _ => {
                let converted = convert_or_null(array, to, self)?;
                let is_lost = |row: &usize| converted.is_null(*row) && array.is_valid(*row);
                if converted.null_count() > array.null_count()
                    && let Some(row) = (0..array.len()).find(is_lost)
                {
                    let fate = format!("the type {} cannot hold unchanged", type_name(to));
                    return Err(ConvertError::misfit(array, row, &fate));
                }
                converted
            }
        })
    }

    fn record(self, record: &StructArray, fields: &Fields) -> Result<StructArray, ConvertError> {
        // A required field of a null record has a value, which means nothing.
        let is_absent = record.nulls().map(|nulls| BooleanArray::new(!nulls.inner(), None));
        let mut columns = vec![None; fields.len()];
        for (field, column) in record.fields().iter().zip(record.columns()) {
            let column = is_absent.as_ref().map_or(Ok(column.clone()), |it| nullif(column, it))?;
            let inside = |error: ConvertError| error.inside(field.name());
            if let Some((at, wanted)) = fields.find(field.name()) {
                columns[at] = Some(self.convert(&column, wanted.data_type()).map_err(inside)?);
            } else if let Some(row) = (0..column.len()).find(|row| column.is_valid(*row)) {
                return Err(inside(ConvertError::misfit(
                    &column,
                    row,
                    "the new type has no field for",
                )));
            }
        }
        let or_null = |(column, field): (Option<ArrayRef>, &Arc<Field>)| {
            column.unwrap_or_else(|| new_null_array(field.data_type(), record.len()))
        };
        let columns = columns.into_iter().zip(fields).map(or_null).collect();
        Ok(StructArray::try_new(fields.clone(), columns, record.nulls().cloned())?)
    }

    /// Converts the items of a list or a map.
    fn items(
        self,
        offsets: &OffsetBuffer<i32>,
        values: &ArrayRef,
        to: &Field,
    ) -> Result<(OffsetBuffer<i32>, ArrayRef), ConvertError> {
        let items = Items::of(offsets, values);
        match self.convert(&items.values, to.data_type()) {
            Ok(values) => Ok((items.offsets, values)),
            Err(ConvertError::Misfit { row: item, path, complaint }) => {
                Err(ConvertError::Misfit { row: items.row_of(item), path, complaint })
            }
            Err(other) => Err(other),
        }
    }
}

#[cfg(test)]
mod tests;
