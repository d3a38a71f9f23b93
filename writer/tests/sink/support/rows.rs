//! The rows of the tests' tables.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures::TryStreamExt;
use weir_writer::arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray,
};
use weir_writer::arrow::compute::cast;
use weir_writer::arrow::datatypes::{DataType, Int64Type};
use weir_writer::{DELETE_FLAG, Scan};

use super::Kind;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Row {
    pub(crate) part: String,
    pub(crate) id: i64,
    pub(crate) version: Option<i64>,
    pub(crate) text: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub(crate) row: Row,
    pub(crate) is_delete: bool,
}

pub(crate) fn upsert(id: i64, version: i64, text: impl ToString) -> Change {
    let row =
        Row { part: format!("p{}", id % 2), id, version: Some(version), text: text.to_string() };
    Change { row, is_delete: false }
}

/// One upsert for each id.
pub(crate) fn numbered(ids: Range<i64>) -> Vec<Change> {
    ids.map(|id| upsert(id, 1, id)).collect()
}

pub(crate) fn batch(changes: &[Change]) -> RecordBatch {
    let rows = || changes.iter().map(|change| &change.row);
    let columns: [(_, ArrayRef); 5] = [
        ("part", Arc::new(StringArray::from_iter_values(rows().map(|row| &row.part)))),
        ("id", Arc::new(Int64Array::from_iter_values(rows().map(|row| row.id)))),
        ("version", Arc::new(rows().map(|row| row.version).collect::<Int64Array>())),
        ("text", Arc::new(StringArray::from_iter_values(rows().map(|row| &row.text)))),
        (
            DELETE_FLAG,
            Arc::new(changes.iter().map(|change| Some(change.is_delete)).collect::<BooleanArray>()),
        ),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
        .unwrap()
}

pub(crate) fn with_column(rows: RecordBatch, name: &str, column: ArrayRef) -> RecordBatch {
    let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str()).chain([name]);
    let columns = names.zip(rows.columns().iter().cloned().chain([column]));
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
        .unwrap()
}

/// The rows in the order in which they are read.
pub(crate) async fn in_order(scan: Scan<'_>) -> Vec<Row> {
    of_batches(scan.rows().unwrap().try_collect().await.unwrap())
}

pub(crate) fn of_batches(batches: Vec<RecordBatch>) -> Vec<Row> {
    let mut rows = Vec::new();
    for batch in batches {
        let text =
            |column: usize, row| batch.column(column).as_string::<i32>().value(row).to_owned();
        let ids = batch.column(1).as_primitive::<Int64Type>();
        let versions = cast(batch.column(2), &DataType::Int64).unwrap();
        for (row, version) in versions.as_primitive::<Int64Type>().iter().enumerate() {
            rows.push(Row { part: text(0, row), id: ids.value(row), version, text: text(3, row) });
        }
    }
    rows
}

pub(crate) async fn collect(scan: Scan<'_>) -> Vec<Row> {
    let mut rows = in_order(scan).await;
    rows.sort();
    rows
}

/// What a table without ordering fields holds after `changes`.
pub(crate) fn after(kind: Kind, changes: &[Change]) -> Vec<Row> {
    let mut latest = BTreeMap::new();
    for (index, Change { row, is_delete }) in changes.iter().enumerate() {
        let key = (&row.part, row.id, if kind == Kind::Append { index } else { 0 });
        latest.insert(key, (!is_delete).then(|| row.clone()));
    }
    let mut rows: Vec<_> = latest.into_values().flatten().collect();
    rows.sort();
    rows
}

pub(crate) fn in_part(part: &str, change: Change) -> Change {
    Change { row: Row { part: part.to_owned(), ..change.row }, ..change }
}

/// As [`after`], where a key has one row in all partitions.
pub(crate) fn after_global(changes: &[Change]) -> Vec<Row> {
    let latest: BTreeMap<_, _> = changes.iter().map(|change| (change.row.id, change)).collect();
    let mut rows: Vec<_> =
        latest.into_values().filter(|it| !it.is_delete).map(|it| it.row.clone()).collect();
    rows.sort();
    rows
}
