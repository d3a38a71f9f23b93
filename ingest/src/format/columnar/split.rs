//! Splits a batch that is too large for one chunk.

use std::sync::Arc;

use anyhow::{Result, bail};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, DataType};

use crate::limits::{CHUNK_ROWS_MAX, RECORD_BYTES_MAX, RECORD_TOO_LONG};

/// The rows of a batch, in pieces that each fit a chunk. A batch that fits is not copied.
pub(crate) struct Pieces {
    batch: RecordBatch,
    next_row: usize,
    chunk_bytes: usize,
    /// How many rows to try for the next piece. It is based on the last piece, so few tries fail.
    rows: usize,
}

impl Pieces {
    pub(crate) fn new(batch: RecordBatch, first_row: usize, chunk_bytes: usize) -> Self {
        Self { batch, next_row: first_row, chunk_bytes, rows: CHUNK_ROWS_MAX }
    }

    fn cut(&mut self, rows_left: usize) -> Result<RecordBatch> {
        let mut rows = self.rows.min(rows_left);
        loop {
            let bytes = batch_bytes(&self.batch.slice(self.next_row, rows));
            if rows == 1 && bytes > RECORD_BYTES_MAX {
                bail!("{RECORD_TOO_LONG}. Shorten it or leave it out.");
            } else if rows == 1 || bytes <= self.chunk_bytes {
                break;
            }
            rows /= 2;
        }
        let first_row = self.next_row as u64;
        self.next_row += rows;
        self.rows = (rows * 2).min(CHUNK_ROWS_MAX);
        if rows == self.batch.num_rows() {
            return Ok(self.batch.clone());
        }
        // A slice would keep the whole batch in memory for as long as the writer holds the piece.
        let indices = UInt64Array::from_iter_values(first_row..first_row + rows as u64);
        let columns = (self.batch.columns().iter())
            .map(|column| Ok(own_views(take(column, &indices, None)?)))
            .collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(self.batch.schema(), columns)?)
    }
}

impl Iterator for Pieces {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let rows_left = self.batch.num_rows() - self.next_row;
        (rows_left > 0).then(|| self.cut(rows_left))
    }
}

fn own_views(array: ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        _ => array,
    }
}

/// Returns the size of a batch's own rows, ignoring anything else in the buffers that it shares.
pub(crate) fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| bytes(column)).sum()
}

fn bytes(array: &dyn Array) -> usize {
    let view_bytes = |views: &[u128]| views.iter().map(|view| 16 + *view as u32 as usize).sum();
    match array.data_type() {
        DataType::Struct(_) => array.as_struct().columns().iter().map(|c| bytes(c)).sum(),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            list_bytes(list.offsets(), list.values())
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            list_bytes(list.offsets(), list.values())
        }
        DataType::Map(..) => list_bytes(array.as_map().offsets(), array.as_map().entries()),
        DataType::FixedSizeList(..) => bytes(array.as_fixed_size_list().values()),
        DataType::Utf8View => view_bytes(array.as_string_view().views()),
        DataType::BinaryView => view_bytes(array.as_binary_view().views()),
        // All slices of these types share their children, so the size of a row is estimated.
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            array.len() * bytes(values).div_ceil(values.len().max(1))
        }
        DataType::RunEndEncoded(..)
        | DataType::ListView(_)
        | DataType::LargeListView(_)
        | DataType::Union(..) => array.len() * 64,
        _ => (array.to_data().get_slice_memory_size()).unwrap_or(0),
    }
}

fn list_bytes<O: ArrowNativeType>(offsets: &[O], values: &dyn Array) -> usize {
    let (start, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
    size_of_val(offsets) + bytes(&values.slice(start, end - start))
}
