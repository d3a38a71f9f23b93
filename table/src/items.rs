//! Takes the items out of a list or map column, so that they can be converted like a column.

use arrow::array::ArrayRef;
use arrow::buffer::OffsetBuffer;

/// The items of a list or map column, without those outside the column's slice.
pub(crate) struct Items {
    pub(crate) offsets: OffsetBuffer<i32>,
    pub(crate) values: ArrayRef,
}

impl Items {
    pub(crate) fn of(offsets: &OffsetBuffer<i32>, values: &ArrayRef) -> Self {
        let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        let offsets = if start == 0 {
            offsets.clone()
        } else {
            OffsetBuffer::from_lengths(offsets.lengths())
        };
        Self { offsets, values: values.slice(start, end - start) }
    }

    /// The row that holds the item with this index.
    pub(crate) fn row_of(&self, item: usize) -> usize {
        self.offsets.partition_point(|offset| *offset as usize <= item) - 1
    }
}
