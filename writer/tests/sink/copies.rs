//! Copies of rows to other keys. `unfilled.rs` checks them against a map.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::TryStreamExt;
use weir_writer::arrow::array::{AsArray, Date32Array, Int64Array, RecordBatch};
use weir_writer::{ErrorKind, PartialUpdate, Positions};

use crate::support::rows::{Change, after_global, batch, numbered, upsert, with_column};
use crate::support::store::Fault;
use crate::support::{Kind, Lake, assert_fails};

fn ids(ids: impl IntoIterator<Item = impl Into<Option<i64>>>) -> RecordBatch {
    let ids: Int64Array = ids.into_iter().map(Into::into).collect();
    RecordBatch::try_from_iter_with_nullable([("id", Arc::new(ids) as _, true)]).unwrap()
}

#[tokio::test(start_paused = true)]
async fn large_values_follow_their_rows_to_new_keys() {
    // The values are larger than a task's buffer, and half of them are not committed.
    let large = |id: i64| upsert(id, 1, format!("{id:16}").repeat(4096));
    for kind in [Kind::Cow, Kind::Mor] {
        let lake = Lake::with_state_index(kind);
        lake.commit(&Vec::from_iter((0..200).map(large))).await;
        let mut sink = lake.builder().open().await.unwrap();
        sink.write(&batch(&Vec::from_iter((200..400).map(large)))).await.unwrap();
        sink.copy_rows(&ids(0..400), &ids(1000..1400)).await.unwrap();
        let deletes = (0..400).map(|id| Change { is_delete: true, ..upsert(id, 2, "") });
        sink.write(&batch(&Vec::from_iter(deletes))).await.unwrap();
        let creates = batch(&numbered(1000..1400)).project(&[0, 1, 2]).unwrap();
        sink.write_partial(&creates, &PartialUpdate::per_row([["text"]; 400])).await.unwrap();
        sink.settle_moves().await.unwrap();
        sink.checkpoint(Positions::new()).await.unwrap();
        let expected = (0..400).map(|id| upsert(1000 + id, 1, large(id).row.text));
        assert!(lake.rows().await == after_global(&Vec::from_iter(expected)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_reads_a_file_group_as_often_for_many_keys_as_for_one() {
    let lake = Lake::with_state_index(Kind::Mor);
    lake.commit(&numbered(0..20_000)).await;
    let reads = Arc::new(AtomicUsize::new(0));
    let counted = reads.clone();
    let store = lake.process(move |call| {
        counted.fetch_add(call.path.contains(".parquet").into(), SeqCst);
        Fault::None
    });
    let mut sink = lake.builder().store(store).open().await.unwrap();
    let mut reads_of = async |count: i64| {
        let before = reads.load(SeqCst);
        let to = ids((0..count).map(|id| id + 20_000));
        sink.copy_rows(&ids(0..count), &to).await.unwrap();
        reads.load(SeqCst) - before
    };
    let few = reads_of(2).await;
    assert!(few > 0);
    assert_eq!(reads_of(20_000).await, few);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_cannot_be_stored_refuses_the_whole_call() {
    let lake = Lake::with_state_index(Kind::Mor);
    lake.commit(&numbered(0..3)).await;
    let mut sink = lake.builder().open().await.unwrap();
    let (whole, holed) = (ids([9, 0, 1, 2]), ids([Some(10), Some(11), None, Some(13)]));
    for (from, to) in [(&whole, &holed), (&holed, &whole)] {
        let error = sink.copy_rows(from, to).await.unwrap_err();
        assert_eq!((error.kind(), error.row()), (ErrorKind::InvalidInput, Some(2)), "{error}");
    }
    assert_fails(sink.copy_rows(&whole, &ids([1])).await, ErrorKind::InvalidInput, &["as many"]);
    sink.copy_rows(&ids(0..0), &ids(0..0)).await.unwrap();
    sink.copy_rows(&ids([2]), &ids([4])).await.unwrap();
    sink.checkpoint(Positions::new()).await.unwrap();
    sink.close().await.unwrap();
    let expected = [numbered(0..3), vec![upsert(4, 1, 2)]].concat();
    assert_eq!(lake.rows().await, after_global(&expected));

    let mut sink = Lake::new(Kind::Mor).builder().open().await.unwrap();
    assert_fails(sink.copy_rows(&whole, &whole).await, ErrorKind::InvalidInput, &["`part`"]);
    let mut sink = Lake::new(Kind::Append).builder().open().await.unwrap();
    assert_fails(sink.copy_rows(&whole, &whole).await, ErrorKind::InvalidOptions, &["a key"]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_gets_the_partition_of_its_new_time() {
    let dated = |id, day| with_column(ids([id]), "at", Arc::new(Date32Array::from(vec![day])));
    for lake in [Lake::new(Kind::Mor), Lake::with_state_index(Kind::Cow)] {
        let builder = lake.builder().schema(dated(1, 0).schema());
        let builder = builder.option("hoodie.datasource.write.partitionpath.field", "month(at)");
        let mut sink = builder.open().await.unwrap();
        sink.write(&dated(1, 0)).await.unwrap();
        sink.copy_rows(&dated(1, 0), &dated(2, 31)).await.unwrap();
        sink.checkpoint(Positions::new()).await.unwrap();
        let table = lake.table().open().await.unwrap();
        let batches: Vec<_> = table.scan().rows().unwrap().try_collect().await.unwrap();
        let months = batches.iter().flat_map(|it| it["at_month"].as_string::<i32>()).flatten();
        let mut months = Vec::from_iter(months);
        months.sort_unstable();
        assert_eq!(months, ["1970-01", "1970-02"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_is_found_by_the_source_of_a_derived_key_column() {
    let dated = |id| with_column(ids([id]), "at", Arc::new(Date32Array::from(vec![40])));
    let lake = Lake::with_state_index(Kind::Cow);
    let builder = (lake.builder().schema(dated(1).schema()))
        .option("hoodie.datasource.write.partitionpath.field", "month(at)")
        .option("hoodie.datasource.write.recordkey.field", "id,at_month");
    let mut sink = builder.open().await.unwrap();
    sink.write(&dated(1)).await.unwrap();

    sink.copy_rows(&dated(1), &dated(2)).await.unwrap();
    sink.checkpoint(Positions::new()).await.unwrap();

    let table = lake.table().open().await.unwrap();
    let batches: Vec<_> = table.scan().rows().unwrap().try_collect().await.unwrap();
    assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 2);
}
