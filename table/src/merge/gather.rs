//! Gathers one column's values from several batches. It is faster for strings than Arrow's
//! `interleave`, which handles all other cases.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::interleave;
use arrow::datatypes::{BinaryType, ByteArrayType, DataType, Utf8Type};
use arrow::error::ArrowError;

use super::At;

/// A short value is copied as a chunk of this fixed size. The next value overwrites the excess.
const COPY_BYTES: usize = 48;

/// If stretches of consecutive rows are shorter than this on average, copying row by row is faster.
const STRETCH_ROWS_MIN: usize = 4;

/// The rows to pick.
pub(super) struct Rows<'a> {
    all: &'a [At],
    /// The stretches of consecutive rows, each with its batch, if they are long enough to copy
    /// whole.
    stretches: Option<Vec<(usize, Range<usize>)>>,
}

impl<'a> Rows<'a> {
    pub(super) fn new(all: &'a [At]) -> Self {
        let follows = |a: &At, b: &At| (a.0, a.1 + 1) == *b;
        let breaks = all.windows(2).filter(|pair| !follows(&pair[0], &pair[1])).count();
        let stretches = all.chunk_by(follows).map(|it| (it[0].0, it[0].1..it[0].1 + it.len()));
        Self {
            all,
            stretches: (breaks <= all.len() / STRETCH_ROWS_MIN).then(|| stretches.collect()),
        }
    }

    pub(super) fn gather(&self, arrays: &[&dyn Array]) -> Result<ArrayRef, ArrowError> {
        if let Some([(batch, rows)]) = self.stretches.as_deref() {
            return Ok(arrays[*batch].slice(rows.start, rows.len()));
        }
        match arrays[0].data_type() {
            _ if arrays.iter().any(|array| array.null_count() > 0) => interleave(arrays, self.all),
            DataType::Utf8 => self.bytes::<Utf8Type>(arrays),
            DataType::Binary => self.bytes::<BinaryType>(arrays),
            _ => interleave(arrays, self.all),
        }
    }

    fn bytes<T: ByteArrayType<Offset = i32>>(
        &self,
        arrays: &[&dyn Array],
    ) -> Result<ArrayRef, ArrowError> {
        let typed = arrays.iter().map(|array| array.as_bytes::<T>());
        let (offsets, data): (Vec<_>, Vec<_>) =
            typed.map(|array| (array.value_offsets(), array.value_data())).unzip();
        let mut ends = Vec::with_capacity(self.all.len() + 1);
        ends.push(0);
        let values = match &self.stretches {
            Some(stretches) => copy_stretches(&offsets, &data, stretches, &mut ends)?,
            None => copy_rows(&offsets, &data, self.all, &mut ends)?,
        };
        let offsets = OffsetBuffer::new(ends.into());
        Ok(Arc::new(GenericByteArray::<T>::try_new(offsets, values.into(), None)?))
    }
}

fn room_for(size: usize) -> Result<Vec<u8>, ArrowError> {
    if size > i32::MAX as usize {
        return Err(ArrowError::OffsetOverflowError(size));
    }
    Ok(Vec::with_capacity(size + COPY_BYTES))
}

fn copy_stretches(
    offsets: &[&[i32]],
    data: &[&[u8]],
    stretches: &[(usize, Range<usize>)],
    ends: &mut Vec<i32>,
) -> Result<Vec<u8>, ArrowError> {
    let span = |(batch, rows): &(usize, Range<usize>)| {
        offsets[*batch][rows.start] as usize..offsets[*batch][rows.end] as usize
    };
    let mut values = room_for(stretches.iter().map(|it| span(it).len()).sum())?;
    for stretch @ (batch, rows) in stretches {
        let shift = values.len() as i32 - offsets[*batch][rows.start];
        ends.extend(offsets[*batch][rows.start + 1..=rows.end].iter().map(|end| end + shift));
        values.extend_from_slice(&data[*batch][span(stretch)]);
    }
    Ok(values)
}

/// Copies row by row, in fixed-size chunks. Arrow's kernel calls `memcpy` for each value, which
/// keeps cache misses from overlapping.
fn copy_rows(
    offsets: &[&[i32]],
    data: &[&[u8]],
    rows: &[At],
    ends: &mut Vec<i32>,
) -> Result<Vec<u8>, ArrowError> {
    let span = |&(batch, row): &At| (offsets[batch][row], offsets[batch][row + 1]);
    let spans: Vec<_> = rows.iter().map(span).collect();
    let mut values = room_for(spans.iter().map(|(start, end)| (end - start) as usize).sum())?;
    ends.extend(rows.iter().zip(&spans).map(|((batch, _), (start, end))| {
        let (rest, length) = (&data[*batch][*start as usize..], (end - start) as usize);
        let end = values.len() + length;
        match rest.first_chunk::<COPY_BYTES>() {
            Some(chunk) if length <= COPY_BYTES => values.extend_from_slice(chunk),
            _ => values.extend_from_slice(&rest[..length]),
        }
        values.truncate(end);
        end as i32
    }));
    Ok(values)
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;

    use super::*;

    #[test]
    fn text_of_every_length_is_picked_as_arrow_picks_it() {
        let text = |letter: &str| StringArray::from_iter_values((0..70).map(|n| letter.repeat(n)));
        let (a, b) = (text("a"), text("é").slice(1, 3));
        let apart = (0..70).rev().flat_map(|row| [(0, row), (1, row % 3)]).collect();
        let stretches = (60..70).map(|row| (0, row)).chain([(1, 1), (1, 2)]);
        let stretches = stretches.chain((0..30).map(|row| (0, row))).collect();
        for rows in [apart, stretches, vec![(1, 1), (1, 2)]] {
            let picked = Rows::new(&rows).gather(&[&a, &b]).unwrap();
            assert_eq!(&picked, &interleave(&[&a, &b], &rows).unwrap());
        }
    }
}
