//! A run that has lost its table, to a newer run or to another table, says so and does no harm.

use std::time::Duration;

use weir_compaction::When;
use weir_writer::{ErrorKind, Positions, Result, Sink};

use crate::support::rows::{after, batch, numbered, upsert};
use crate::support::store::Fault;
use crate::support::{Kind, Lake, assert_fails, rest};

const PAUSE: Duration = Duration::from_secs(600);

async fn commit(sink: &mut Sink, id: i64) -> Result<()> {
    sink.write(&batch(&[upsert(id, 1, "older")])).await?;
    sink.checkpoint(Positions::new()).await
}

/// The new table's log is shorter than the old one's, as long, a little longer or much longer.
#[tokio::test(start_paused = true)]
async fn a_run_whose_table_was_deleted_and_made_again_is_fenced() {
    for (old_commits, new_commits) in [(0, 1), (1, 0), (2, 1), (2, 2), (2, 3), (2, 30), (30, 2)] {
        for is_writing in [false, true] {
            let lake = Lake::new(Kind::Append);
            let mut older = lake.builder().open().await.unwrap();
            for id in 0..old_commits {
                commit(&mut older, id).await.unwrap();
            }
            let mut handle = None;
            if is_writing {
                older.write(&batch(&numbered(50..52))).await.unwrap();
                handle = Some(older.prepare(Positions::new()).await.unwrap());
            }
            lake.delete("").await;
            let mut newer = lake.builder().open().await.unwrap();
            for id in 0..new_commits {
                newer.write(&batch(&numbered(id..id + 1))).await.unwrap();
                newer.checkpoint(Positions::new()).await.unwrap();
            }
            let files = lake.files("").await;

            let outcome = match handle {
                Some(handle) => older.commit(&handle).await,
                None => commit(&mut older, 99).await,
            };

            assert_fails(outcome, ErrorKind::Fenced, &["deleted, or replaced"]);
            assert_fails(older.abort().await, ErrorKind::Fenced, &["deleted, or replaced"]);
            let left: Vec<_> =
                lake.files("").await.into_iter().filter(|it| !files.contains(it)).collect();
            assert_eq!(left, [""; 0], "{old_commits} and {new_commits} commits");
            newer.write(&batch(&numbered(new_commits..new_commits + 1))).await.unwrap();
            newer.checkpoint(Positions::new()).await.unwrap();
            assert_eq!(lake.rows().await, after(Kind::Append, &numbered(0..new_commits + 1)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_next_run_deletes_what_a_killed_run_wrote_into_another_table() {
    let lake = Lake::new(Kind::Append);
    lake.commit(&numbered(0..2)).await;
    let stray = "p0/f-0_0-0-0_20200101000000001.parquet";
    lake.put(&format!(".hoodie/.temp/20200101000000001/{stray}.marker.CREATE"), "").await;
    lake.put(stray, "rows of the earlier table").await;

    lake.commit(&numbered(2..4)).await;

    assert_eq!(lake.files("20200101000000001").await, [""; 0]);
    assert_eq!(lake.rows().await, after(Kind::Append, &numbered(0..4)));
}

#[tokio::test(start_paused = true)]
async fn an_idle_run_and_a_compactor_notice_that_their_table_has_gone() {
    let lake = Lake::new(Kind::Mor);
    lake.commit(&numbered(0..2)).await;
    let (idle, mut services) = (lake.builder().open().await.unwrap(), lake.services(&[]).await);

    lake.delete("").await;
    lake.commit(&numbered(0..2)).await;

    assert_eq!(idle.failed().await.kind(), ErrorKind::Fenced);
    assert_fails(services.refresh().await, ErrorKind::Fenced, &["deleted, or replaced"]);
}

#[tokio::test(start_paused = true)]
async fn a_table_of_format_1_gets_its_identity_from_the_next_run() {
    let lake = Lake::new(Kind::Append);
    lake.commit(&numbered(0..2)).await;
    lake.delete(".weir/log").await;
    let released = r#"{"version":1,"id":"00000000-0000-0000-0000-000000000001",
        "decision":{"kind":"release"},"standing":{"owner":null,"is_released":true,"open":[],
        "aborted":[],"earliest_time":null,"latest_time":"20200101000000005"}}"#;
    lake.put(".hoodie/.weir/log/00000000000000000001.json", released).await;
    let mut older = lake.builder().open().await.unwrap();
    commit(&mut older, 2).await.unwrap();

    lake.delete("").await;
    for id in 0..10 {
        lake.commit(&numbered(id..id + 1)).await;
    }

    assert_fails(commit(&mut older, 3).await, ErrorKind::Fenced, &["deleted, or replaced"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_replaced_while_paused_at_any_request_says_fenced() {
    let short = [("clean.retain_commits", "1"), ("archive.max_commits", "3")];
    for new_lake in [|| Lake::new(Kind::Cow), || Lake::with_state_index(Kind::Mor)] {
        let mut fenced = 0;
        for paused_at in 0.. {
            let lake = new_lake();
            lake.commit(&numbered(0..2)).await;
            let store = lake.process(move |call| {
                if call.number == paused_at { Fault::PauseBefore(PAUSE) } else { Fault::None }
            });
            let builder = lake.builder().store(store.clone());
            let older = tokio::spawn(async move {
                let mut sink = builder.open().await?;
                commit(&mut sink, 0).await?;
                sink.close().await
            });
            rest(2000).await;
            if older.is_finished() {
                break;
            }
            for id in 0..5 {
                lake.commit(&[upsert(0, 1, id)]).await;
                let mut services = lake.services(&short).await;
                for plan in services.plan_compaction(When::Now).await.unwrap() {
                    services.run(&plan, true).await.unwrap();
                }
                services.clean().await.unwrap();
                services.archive().await.unwrap();
            }

            // A run that was paused before it first read the table simply counts as the newer one.
            if let Err(error) = older.await.unwrap() {
                assert_eq!(error.kind(), ErrorKind::Fenced, "at request {paused_at}: {error}");
                fenced += 1;
            }
        }
        assert!(fenced > 20, "only {fenced} runs were fenced");
    }
}
