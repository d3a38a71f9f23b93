//! The one comparison that says which of two changes of a key wins.
//!
//! The merge compares ordering values in their columns. The router, the state index and the write
//! tasks have to remember values, so they compare bytes that sort in the same way.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, downcast_primitive_array};
use arrow::datatypes::{ArrowNativeTypeOp, DataType};
use arrow::row::{RowConverter, Rows, SortField};
use weir_storage::{Error, Result};

use crate::{Kind, Layout};

/// Whether the `later` of two changes of a key takes the place of the `earlier` one. `order`
/// compares the later one's ordering value with the earlier one's.
///
/// The greater value wins, and the later change wins a tie. A delete without an ordering value wins
/// over all earlier changes, and loses to all later ones.
#[inline]
pub(super) fn supersedes(later: Kind, earlier: Kind, order: impl FnOnce() -> Ordering) -> bool {
    later.is(Kind::FORCED) || earlier.is(Kind::UNORDERED_DELETE) || order().is_ge()
}

/// The properties of a change that decide whether it wins.
#[derive(Clone, Copy, Debug)]
pub struct Version<'a> {
    /// What the change does.
    pub kind: Kind,
    /// Its ordering values, encoded by [`Orderings`]. An empty value is lower than any other.
    pub ordering: &'a [u8],
}

impl Version<'_> {
    /// Whether this change takes the place of an `earlier` one of its key.
    #[inline]
    pub fn supersedes(self, earlier: Version<'_>) -> bool {
        supersedes(self.kind, earlier.kind, || match earlier.ordering {
            // Some processors take a hundred cycles to compare bytes at an empty slice's address.
            [] => Ordering::Greater,
            earlier => self.ordering.cmp(earlier),
        })
    }
}

/// The ordering values of a batch's rows, as bytes that sort as the values do.
///
/// Arrow may change this encoding, so keep the bytes only in memory and caches, and never in a
/// table.
pub struct Orderings(Option<Rows>);

impl Orderings {
    /// Gives every row an empty ordering value.
    pub const NONE: Self = Self(None);

    /// Encodes the ordering values of `rows`, which have `layout`.
    pub fn of(rows: &RecordBatch, layout: &Layout) -> Result<Self> {
        let columns: Vec<ArrayRef> =
            layout.ordering().iter().map(|column| rows.column(*column).clone()).collect();
        if columns.is_empty() {
            return Ok(Self::NONE);
        }
        let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
        let converted =
            RowConverter::new(fields.collect()).and_then(|it| it.convert_columns(&columns));
        converted.map(|rows| Self(Some(rows))).map_err(Error::internal)
    }

    /// The version of a row that has this `kind`.
    #[inline]
    pub fn version(&self, row: usize, kind: Kind) -> Version<'_> {
        let rows = self.0.as_ref().filter(|_| !kind.is(Kind::UNORDERED_DELETE));
        Version { kind, ordering: rows.map_or(&[], |rows| rows.row(row).data()) }
    }
}

// Arrow's comparators are built for one pair of arrays, which would cost an allocation a row.
pub(super) fn compare_values(a: &dyn Array, a_row: usize, b: &dyn Array, b_row: usize) -> Ordering {
    if a.is_null(a_row) || b.is_null(b_row) {
        return a.is_valid(a_row).cmp(&b.is_valid(b_row));
    }
    downcast_primitive_array!(
        (a, b) => a.value(a_row).compare(b.value(b_row)),
        (DataType::Utf8, _) => a.as_string::<i32>().value(a_row).cmp(b.as_string::<i32>().value(b_row)),
        (DataType::Boolean, _) => a.as_boolean().value(a_row).cmp(&b.as_boolean().value(b_row)),
        (other, _) => unreachable!("{other} was accepted as an ordering field")
    )
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{
        BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int32Array, StringArray,
        UInt16Array, UInt32Array,
    };
    use arrow::datatypes::Field;

    use super::*;

    #[test]
    fn remembered_values_sort_as_those_in_columns_do() {
        let floats = [f64::NEG_INFINITY, -1.5, -0.0, 0.0, 2.0, f64::INFINITY, f64::NAN];
        let texts = ["", "\0", "10", "9", "a", "abcdefghijklmnopqrstuvwxyzabcdefghij", "é"];
        let columns: [ArrayRef; 5] = [
            Arc::new(Int32Array::from(vec![None, Some(i32::MIN), Some(-1), Some(0), Some(256)])),
            Arc::new(Float64Array::from(floats.to_vec())),
            Arc::new(StringArray::from(texts.to_vec())),
            Arc::new(Decimal128Array::from(vec![-300, -1, 0, 255, 1 << 80])),
            Arc::new(BooleanArray::from(vec![None, Some(false), Some(true)])),
        ];
        for column in columns {
            let (field, rows) = (Field::new("v", column.data_type().clone(), true), column.len());
            let layout = Layout::new([Arc::new(field)], &["v".to_owned()]);
            let own: [ArrayRef; 3] = [
                Arc::new(UInt32Array::from_value(0, rows)),
                Arc::new(BinaryArray::new_repeated([], rows)),
                Arc::new(UInt16Array::from_value(0, rows)),
            ];
            let batch = layout.batch(own, [column.clone()]).unwrap();
            let orderings = Orderings::of(&batch, &layout).unwrap();
            let version = |row| orderings.version(row, Kind::UPSERT);
            for (a, b) in (0..rows).flat_map(|a| (0..rows).map(move |b| (a, b))) {
                assert_eq!(compare_values(&column, a, &column, b), a.cmp(&b), "{column:?}");
                assert_eq!(version(a).supersedes(version(b)), a >= b, "{column:?}");
            }
        }
    }
}
