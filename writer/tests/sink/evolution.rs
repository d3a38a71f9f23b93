//! Columns that appear or grow while a sink runs.

use std::sync::Arc;

use futures::TryStreamExt;
use weir_writer::arrow::array::{
    ArrayRef, AsArray, Float64Array, Int32Array, Int64Array, RecordBatch,
};
use weir_writer::arrow::datatypes::{DataType, Int64Type};
use weir_writer::{ErrorKind, Handle, Positions};

use crate::support::rows::{batch, numbered, with_column};
use crate::support::{KINDS, Kind, Lake, assert_fails};

fn row(id: i64, extra: ArrayRef) -> RecordBatch {
    with_column(batch(&numbered(id..id + 1)), "extra", extra)
}

fn narrow(id: i64) -> RecordBatch {
    row(id, Arc::new(Int32Array::from(vec![7])))
}

fn wide(id: i64) -> RecordBatch {
    row(id, Arc::new(Int64Array::from(vec![1 << 40])))
}

/// The new column, in the order of the ids.
async fn extras(lake: &Lake) -> Vec<Option<i64>> {
    let table = lake.table().open().await.unwrap();
    let batches: Vec<_> =
        table.scan().columns(["id", "extra"]).rows().unwrap().try_collect().await.unwrap();
    let mut rows = Vec::new();
    for batch in &batches {
        let [ids, extras] = [0, 1].map(|column| batch.column(column).as_primitive::<Int64Type>());
        rows.extend(ids.iter().zip(extras));
    }
    rows.sort();
    rows.into_iter().map(|(_, extra)| extra).collect()
}

#[tokio::test(start_paused = true)]
async fn old_and_new_schemas_land_in_one_checkpoint_and_outlive_the_services() {
    for kind in KINDS {
        let lake = Lake::new(kind);
        lake.commit(&numbered(0..1)).await;
        let mut sink =
            lake.with_services(&[("compaction.delta_commits", "1")]).open().await.unwrap();
        for rows in [batch(&numbered(1..2)), narrow(2), wide(3), batch(&numbered(4..5)), narrow(5)]
        {
            sink.write(&rows).await.unwrap();
        }
        sink.checkpoint(Positions::new()).await.unwrap();
        let expected = [None, None, Some(7), Some(1 << 40), None, Some(7)];
        assert_eq!(extras(&lake).await, expected, "{kind:?}");
        sink.close().await.unwrap();
        assert_eq!(extras(&lake).await, expected, "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restored_checkpoint_brings_its_columns() {
    for kind in KINDS {
        let lake = Lake::new(kind);
        let mut sink = lake.builder().open().await.unwrap();
        sink.write(&narrow(0)).await.unwrap();
        let first = sink.prepare(Positions::new());
        sink.write(&wide(1)).await.unwrap();
        let second = sink.prepare(Positions::new());
        first.await.unwrap();
        let handle = Handle::from_bytes(&second.await.unwrap().to_bytes()).unwrap();
        drop(sink);

        let mut sink = lake.builder().restore([handle]).open().await.unwrap();
        sink.write(&batch(&numbered(2..3))).await.unwrap();
        sink.checkpoint(Positions::new()).await.unwrap();
        assert_eq!(extras(&lake).await, [Some(7), Some(1 << 40), None], "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_batch_changes_no_column() {
    let lake = Lake::new(Kind::Mor);
    let mut sink = lake.builder().open().await.unwrap();
    sink.write(&narrow(0)).await.unwrap();
    let misfit = row(1, Arc::new(Float64Array::from(vec![0.5])));
    let misfit = with_column(misfit, "other", Arc::new(Int32Array::from(vec![1])));
    assert_fails(sink.write(&misfit).await, ErrorKind::InvalidInput, &["`extra`"]);
    let schema = sink.schema();
    assert_eq!((schema.fields().len(), schema.field(4).data_type()), (5, &DataType::Int32));
}

#[tokio::test(start_paused = true)]
async fn a_frozen_schema_refuses_a_new_column() {
    let builder = Lake::new(Kind::Cow).builder().option("write.schema.evolution.enabled", false);
    let outcome = builder.open().await.unwrap().write(&narrow(0)).await;
    assert_fails(outcome, ErrorKind::InvalidInput, &["`extra`"]);
}
