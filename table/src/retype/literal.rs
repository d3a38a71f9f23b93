//! Reads one value of any type from the text that a user has given.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, Float32Array, Float64Array, ListArray, MapArray, StringArray,
    StructArray, new_empty_array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, concat};
use arrow::datatypes::DataType;
use serde_json::value::RawValue;

use super::scalar::parse_or_null;
use crate::TimeZone;
use crate::schema::map_value;

/// Returns an array of one value, or `None` if the text is no value of this type. Bytes are given
/// in hex, and a list, a map or a record as JSON.
pub(crate) fn literal(text: &str, to: &DataType, zone: TimeZone) -> Option<ArrayRef> {
    use DataType::*;
    let value: ArrayRef = match to {
        Struct(_) | List(_) | Map(..) => from_json(serde_json::from_str(text).ok()?, to, zone)?,
        Binary | FixedSizeBinary(_) => {
            cast(&BinaryArray::from_iter_values([from_hex(text)?]), to).ok()?
        }
        // As in any input, a fraction is rounded to the nearest float.
        Float32 if text.contains('.') => Arc::new(Float32Array::from_value(
            text.parse().ok().filter(|it: &f32| it.is_finite())?,
            1,
        )),
        Float64 if text.contains('.') => Arc::new(Float64Array::from_value(
            text.parse().ok().filter(|it: &f64| it.is_finite())?,
            1,
        )),
        _ => parse_or_null(&StringArray::from(vec![text]), to, zone).ok()?,
    };
    value.is_valid(0).then_some(value)
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("\\x").unwrap_or(text)).ok()
}

/// Each number is read from its own text, which may have more digits than a float holds.
fn from_json(json: &RawValue, to: &DataType, zone: TimeZone) -> Option<ArrayRef> {
    let all = |items: Vec<&RawValue>, to: &DataType| {
        let items = items.into_iter().map(|item| from_json(item, to, zone));
        let items: Vec<_> = items.chain([Some(new_empty_array(to))]).collect::<Option<_>>()?;
        concat(&items.iter().map(AsRef::as_ref).collect::<Vec<_>>()).ok()
    };
    let text = json.get();
    let members = || serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok();
    Some(match to {
        _ if text == "null" => new_null_array(to, 1),
        DataType::List(element) => {
            let values = all(serde_json::from_str(text).ok()?, element.data_type())?;
            let offsets = OffsetBuffer::from_lengths([values.len()]);
            Arc::new(ListArray::try_new(element.clone(), offsets, values, None).ok()?)
        }
        DataType::Map(entries, _) => {
            let (DataType::Struct(pair), items) = (entries.data_type(), members()?) else {
                return None;
            };
            let keys: ArrayRef = Arc::new(StringArray::from_iter_values(items.keys()));
            let values = all(items.values().copied().collect(), map_value(entries).data_type())?;
            let pairs = StructArray::try_new(pair.clone(), vec![keys, values], None).ok()?;
            let offsets = OffsetBuffer::from_lengths([items.len()]);
            Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, None, false).ok()?)
        }
        DataType::Struct(fields) => {
            let items = members()?;
            items.keys().try_for_each(|name| fields.find(name).map(drop))?;
            let values = fields.iter().map(|field| {
                from_json(
                    items.get(field.name()).unwrap_or(&RawValue::NULL),
                    field.data_type(),
                    zone,
                )
            });
            let values = values.collect::<Option<_>>()?;
            Arc::new(StructArray::try_new(fields.clone(), values, None).ok()?)
        }
        _ if text.starts_with(['[', '{']) => return None,
        _ if text.starts_with('"') => {
            literal(&serde_json::from_str::<String>(text).ok()?, to, zone)?
        }
        _ => literal(text, to, zone)?,
    })
}
