//! Reads a Parquet row group whose columns cannot all be open at once.
//!
//! An open column holds a page and a dictionary, which thousands of columns would take gigabytes
//! for. So neighbouring columns are decoded together as a band, one band after another, into a
//! temporary file. The bands' batches are then put together again.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow::array::{Array, ArrayData, RecordBatch, StructArray};
use arrow::datatypes::{DataType, FieldRef, Fields};

use crate::format::columnar::band_file::BandFile;
use crate::format::columnar::schema::map_children;

/// Divides the leaves of the `wanted` fields into bands, each of which takes at most `bytes_max`
/// unless it is a single column. `leaf_bytes` has the memory of every leaf of `fields`.
pub(super) fn plan(
    fields: &Fields,
    wanted: &[usize],
    leaf_bytes: &[usize],
    bytes_max: usize,
) -> Vec<Vec<usize>> {
    let (mut bands, mut room, mut next_leaf) = (Vec::<Vec<usize>>::new(), 0, 0);
    for (at, field) in fields.iter().enumerate() {
        let columns = columns(field.data_type(), &mut next_leaf);
        for leaves in columns.into_iter().filter(|_| wanted.binary_search(&at).is_ok()) {
            let bytes = leaf_bytes[leaves.clone()].iter().sum();
            match bands.last_mut().filter(|_| bytes <= room) {
                Some(band) => band.extend(leaves),
                None => {
                    bands.push(leaves.collect());
                    room = bytes_max;
                }
            }
            room = room.saturating_sub(bytes);
        }
    }
    bands
}

/// The runs of leaves that can be decoded apart from each other. A map's cannot.
fn columns(data_type: &DataType, next_leaf: &mut usize) -> Vec<Range<usize>> {
    let children = children(data_type);
    if children.is_empty() || matches!(data_type, DataType::Map(..)) {
        let start = *next_leaf;
        *next_leaf += count_leaves(data_type);
        return Vec::from_iter(Some(start..*next_leaf));
    }
    children.iter().flat_map(|child| columns(child.data_type(), next_leaf)).collect()
}

fn children(data_type: &DataType) -> Vec<FieldRef> {
    let mut children = Vec::new();
    map_children(data_type, &mut |child| {
        children.push(child.clone());
        child.clone()
    });
    children
}

fn count_leaves(data_type: &DataType) -> usize {
    children(data_type).iter().map(|child| count_leaves(child.data_type())).sum::<usize>().max(1)
}

/// Returns `field` without dictionaries and views, since each batch of those would take its whole
/// page along into the file.
pub(super) fn with_plain_values(field: &FieldRef) -> FieldRef {
    let with_type = |data_type| Arc::new(field.as_ref().clone().with_data_type(data_type));
    match field.data_type() {
        DataType::Dictionary(_, values) => with_plain_values(&with_type(values.as_ref().clone())),
        DataType::Utf8View => with_type(DataType::Utf8),
        DataType::BinaryView => with_type(DataType::Binary),
        other => with_type(map_children(other, &mut with_plain_values)),
    }
}

/// Puts the bands' batches together, which then have all `fields`.
pub(super) fn join_all(
    fields: Fields,
    mut file: BandFile,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let whole = DataType::Struct(fields);
    let mut next_batch = move || {
        let Some(parts) = file.next_batches()? else { return Ok(None) };
        let parts = parts.into_iter().map(|part| StructArray::from(part).into_data()).collect();
        Ok(Some(StructArray::from(join(&whole, parts)?).into()))
    };
    std::iter::from_fn(move || next_batch().transpose())
}

/// Makes one array of `parts`, which are the same rows, each with the next few of its leaves.
fn join(whole: &DataType, mut parts: Vec<ArrayData>) -> Result<ArrayData> {
    const UNEVEN: &str = "the columns of a row group do not have the same rows";
    let first = parts.first().context(UNEVEN)?;
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    ensure!(parts.iter().all(|part| part.len() == first.len()), UNEVEN);
    let mut pieces = parts.iter().flat_map(ArrayData::child_data);
    let mut join_child = |child: &FieldRef| {
        let (mut own, mut leaves) = (Vec::new(), count_leaves(child.data_type()));
        while leaves > 0 {
            let piece = pieces.next().context(UNEVEN)?;
            leaves = leaves.saturating_sub(count_leaves(piece.data_type()));
            own.push(piece.clone());
        }
        join(child.data_type(), own)
    };
    let children = children(whole).iter().map(&mut join_child).collect::<Result<_>>()?;
    Ok(first.clone().into_builder().data_type(whole.clone()).child_data(children).build()?)
}
