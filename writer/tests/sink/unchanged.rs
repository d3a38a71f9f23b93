//! Partial rows, checked against a map.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use weir_writer::arrow::array::{AsArray, StringArray};
use weir_writer::arrow::datatypes::Int64Type;
use weir_writer::{ErrorKind, PartialUpdate, Positions};

use crate::support::rows::{Change, batch, in_part, upsert, with_column};
use crate::support::{Kind, Lake, assert_fails};

type Texts = BTreeMap<i64, (i64, Option<String>)>;

async fn stored(lake: &Lake) -> Texts {
    let table = lake.table().open().await.unwrap();
    let batches: Vec<_> = table.scan().rows().unwrap().try_collect().await.unwrap();
    let mut texts = Texts::new();
    for batch in &batches {
        let [ids, versions] = [1, 2].map(|column| batch.column(column).as_primitive::<Int64Type>());
        for (row, text) in batch.column(3).as_string::<i32>().iter().enumerate() {
            assert_eq!(
                texts.insert(ids.value(row), (versions.value(row), text.map(str::to_owned))),
                None
            );
        }
    }
    texts
}

#[tokio::test(start_paused = true)]
async fn an_unchanged_column_takes_the_value_of_the_row_before_it() {
    for seed in 0..24 {
        let (mut dice, kind) =
            (StdRng::seed_from_u64(seed), [Kind::Cow, Kind::Mor][seed as usize % 2]);
        let lake = if seed < 8 { Lake::new(kind) } else { Lake::with_state_index(kind) };
        let ordering: &[_] = if seed % 4 < 2 { &[("ordering.fields", "version")] } else { &[] };
        let mut sink = lake
            .with_services(ordering)
            .option("write.unfilled", "null")
            .option("write.batch.size", [256.0, 0.0001][seed as usize / 4 % 2])
            .open()
            .await
            .unwrap();
        let (mut model, mut commits) = (Texts::new(), Vec::new());
        for version in 1..200 {
            let (id, draw) = (dice.random_range(0..8), dice.random_range(0..10));
            let (is_delete, is_partial) = (draw == 0, draw > 4);
            let older = model.remove(&id).and_then(|(_, text)| text);
            if !is_delete {
                model.insert(
                    id,
                    (version, if is_partial { older } else { Some(version.to_string()) }),
                );
            }
            let mut change = Change { is_delete, ..upsert(id, version, "") };
            if lake.has_state_index() {
                change = in_part(["a", "a", "b"][dice.random_range(0..3)], change);
            }
            let mut rows = batch(&[change]);
            rows.remove_column(3);
            let text = StringArray::from(vec![(!is_partial).then(|| version.to_string())]);
            let rows = with_column(rows, "text", Arc::new(text));
            let partial = PartialUpdate::per_row([is_partial.then_some("text")]);
            sink.write_partial(&rows, &partial).await.unwrap();
            if dice.random_ratio(1, 10) {
                sink.settle_moves().await.unwrap();
                commits.push(sink.checkpoint(Positions::new()));
            }
        }
        sink.settle_moves().await.unwrap();
        commits.push(sink.checkpoint(Positions::new()));
        futures::future::try_join_all(commits).await.unwrap();
        sink.close().await.unwrap();
        assert_eq!(stored(&lake).await, model, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_keeps_only_the_columns_that_it_names() {
    let lake = Lake::with_state_index(Kind::Mor);
    lake.commit(&[upsert(1, 1, "one"), upsert(2, 1, "two")]).await;
    let without_text = |id| batch(&[in_part("b", upsert(id, 2, ""))]).project(&[0, 1, 2]).unwrap();
    let mut sink = lake.builder().open().await.unwrap();
    for (wrong, part) in [
        (PartialUpdate::all_rows(["txet"]), "`txet`"),
        (PartialUpdate::all_rows(["id"]), "cannot be unchanged"),
        (PartialUpdate::per_row([["text"], ["text"]]), "for 2 row(s)"),
    ] {
        assert_fails(
            sink.write_partial(&without_text(1), &wrong).await,
            ErrorKind::InvalidInput,
            &[part],
        );
    }
    sink.write_partial(&without_text(1), &PartialUpdate::all_rows(["Text"])).await.unwrap();
    sink.write_partial(&without_text(2), &PartialUpdate::none()).await.unwrap();
    sink.checkpoint(Positions::new()).await.unwrap();
    assert_eq!(stored(&lake).await, [(1, (2, Some("one".to_owned()))), (2, (2, None))].into());
}
