//! Random upserts and deletes against a plain map.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use weir_writer::Positions;

use crate::support::model::{Model, OrderBy, random_change};
use crate::support::{Kind, Lake, rows, seeds};

async fn compare(kind: Kind, seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let lake = Lake::new(kind).of_version_for(seed);
    let orders = [OrderBy::Arrival, OrderBy::Version, OrderBy::Version, OrderBy::VersionAndText];
    let known = 3 + usize::from(lake.version.has_several_ordering_fields());
    let order_by = *orders[..known].choose(random).unwrap();
    let (mut model, mut snapshots) = (Model::new(order_by, false), Vec::new());
    for _run in 0..2 {
        let builder = lake
            .builder()
            .option("ordering.fields", order_by.fields())
            .option("write.tasks", random.random_range(1..4))
            .option(
                "write.buffer.type",
                ["NONE", "BOUNDED_IN_MEMORY", "DISRUPTOR"].choose(random).unwrap(),
            )
            .option("write.buffer.memory.type", ["ON_HEAP", "MANAGED"].choose(random).unwrap())
            .option("hoodie.markers.timeline_server_based.batch.interval_ms", 0)
            .option("write.batch.size", [256.0, 0.001, 0.0003].choose(random).unwrap())
            .option("write.merge.max_memory", [8.0, 0.1].choose(random).unwrap())
            .option("write.parquet.block.size", [4.0, 0.0005].choose(random).unwrap())
            .option("write.log_block.size", [2.0, 0.001].choose(random).unwrap());
        let builder = if random.random() {
            builder.option("hoodie.logfile.data.block.format", "avro")
        } else {
            builder
        };
        let mut sink = builder.open().await.unwrap();
        let mut commits = Vec::new();
        for _commit in 0..random.random_range(1..4) {
            for _batch in 0..random.random_range(1..6) {
                let mut changes: Vec<_> = (0..random.random_range(0..60))
                    .map(|_| random_change(random, 40, snapshots.len() as i64))
                    .collect();
                // So that every checkpoint makes a commit.
                changes.push(rows::upsert(1000, snapshots.len() as i64, "last"));
                model.apply(&changes);
                sink.write(&rows::batch(&changes)).await.unwrap();
            }
            commits.push(sink.checkpoint(Positions::new()));
            snapshots.push((model.rows(), model.changes()));
        }
        futures::future::try_join_all(commits).await.unwrap();
        let stats = sink.close().await.unwrap();
        assert_eq!(stats.rows_in, stats.rows_written + stats.rows_deleted + stats.rows_merged);
    }

    let context = format!("{kind:?}, seed {seed}, ordered by {order_by:?}");
    let table = lake
        .table()
        .option("write.merge.max_memory", [100.0, 0.05].choose(random).unwrap())
        .open()
        .await
        .unwrap();
    assert_eq!(rows::collect(table.scan()).await, model.rows(), "{context}");
    let instants: Vec<_> = lake.commits().await.into_iter().collect();
    assert_eq!(instants.len(), snapshots.len(), "{context}");
    let commit = random.random_range(0..instants.len());
    let earlier = lake.table().as_of(&instants[commit]).open().await.unwrap();
    assert_eq!(rows::collect(earlier.scan()).await, snapshots[commit].0, "{context}");
    assert_eq!(
        rows::collect(table.scan().since(&instants[commit])).await,
        model.rows_since(snapshots[commit].1),
        "{context}"
    );
}

#[tokio::test]
async fn copy_on_write_holds_what_a_map_holds() {
    for seed in seeds(0..40) {
        compare(Kind::Cow, seed).await;
    }
}

#[tokio::test]
async fn merge_on_read_holds_what_a_map_holds() {
    for seed in seeds(0..40) {
        compare(Kind::Mor, seed).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_rewrite_touches_only_the_groups_that_changed() {
    let lake = Lake::new(Kind::Cow);
    lake.commit(&rows::numbered(0..40)).await;
    assert_eq!(lake.data_files().await.len(), 4);
    lake.commit(&[rows::upsert(7, 2, "new")]).await;
    assert_eq!(lake.data_files().await.len(), 5);
}
