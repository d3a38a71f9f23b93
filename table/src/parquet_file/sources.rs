//! Where each column of a Parquet file gets its values.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, TypePtr};

use super::encoding::{Encoding, KEY_COLUMN};
use crate::schema::{META_COLUMNS, RECORD_KEY};
use crate::size::leaves_of;
use crate::{KEY, PAYLOAD, Stamp};

pub(super) enum ColumnSource {
    /// A meta column that has the same text in all rows.
    Constant { column: ColumnDescPtr, text: String },
    /// The column `at` of each batch.
    Column {
        field: FieldRef,
        parquet: TypePtr,
        first_leaf: ColumnDescPtr,
        at: usize,
        leaves: usize,
    },
}

/// One source for each top-level column.
pub(super) type Sources = Vec<ColumnSource>;

/// Returns the sources for batches like `batch`. If it has no commit times and sequence numbers
/// after the table's columns, those are the stamp's.
pub(super) fn sources(
    encoding: &Encoding,
    schema: &SchemaDescriptor,
    stamp: &Stamp,
    batch: &RecordBatch,
) -> Sources {
    let stamps = PAYLOAD + encoding.fields.len() - META_COLUMNS.len();
    let key_field = Arc::new(Field::new(RECORD_KEY, DataType::Binary, true));
    let mut next_leaf = 0;
    let source = |(index, (field, parquet)): (usize, (&FieldRef, &TypePtr))| {
        let (first_leaf, leaves) = (schema.column(next_leaf), leaves_of(field.data_type()));
        next_leaf += leaves;
        let constant = |text| ColumnSource::Constant { column: first_leaf.clone(), text };
        let column = |field: &FieldRef, at| ColumnSource::Column {
            first_leaf: first_leaf.clone(),
            leaves,
            field: field.clone(),
            parquet: parquet.clone(),
            at,
        };
        match index {
            0 | 1 if batch.num_columns() > stamps => column(field, stamps + index),
            0 => constant(stamp.instant.to_string()),
            1 => constant(stamp.seqno()),
            KEY_COLUMN => column(&key_field, KEY),
            3 => constant(stamp.partition.clone()),
            4 => constant(stamp.file_name.clone()),
            _ => column(field, PAYLOAD + index - META_COLUMNS.len()),
        }
    };
    encoding.fields.iter().zip(encoding.root.get_fields()).enumerate().map(source).collect()
}
