//! Two writers at one table.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use weir_writer::{ErrorKind, Positions};

use crate::support::rows::{after, batch, numbered, upsert};
use crate::support::store::{Call, Fault, once};
use crate::support::{Kind, Lake, assert_fails, at};

const PAUSE: Duration = Duration::from_secs(600);

#[tokio::test(start_paused = true)]
async fn a_writer_that_is_paused_at_any_write_loses_loudly_or_keeps_its_rows() {
    let (mut kept, mut lost) = (0, 0);
    for (pause, write) in [Fault::PauseBefore(PAUSE), Fault::PauseAfter(PAUSE)]
        .into_iter()
        .flat_map(|pause| (0..9).map(move |write| (pause, write)))
    {
        let lake = Lake::new(Kind::Mor);
        let mut writes = 0;
        let store = lake.process(move |call| {
            let is_write = call.writes("") && !call.writes("/probe");
            writes += i32::from(is_write);
            if is_write && writes == write + 4 { pause } else { Fault::None }
        });
        let mut older = lake
            .builder()
            .store(store)
            .option("hoodie.write.markers.type", "DIRECT")
            .open()
            .await
            .unwrap();
        older.write(&batch(&[upsert(0, 1, "x")])).await.unwrap();
        let commit = older.checkpoint(at(1));
        sleep(Duration::from_secs(1)).await;
        // Enough commits to trim the decision log past the number that the older writer will try.
        for id in 1..12 {
            lake.commit(&[upsert(id, 1, "y")]).await;
        }
        let before_waking = lake.rows().await;

        let outcome = commit.await;

        assert_eq!(lake.rows().await, before_waking, "{pause:?} at write {write}");
        assert!(outcome.is_err() || before_waking.len() == 12, "{pause:?} at write {write}");
        assert_fails::<()>(
            Err(timeout(2 * PAUSE, older.failed()).await.unwrap()),
            ErrorKind::Fenced,
            &["newer run"],
        );
        assert_fails(older.abort().await, ErrorKind::Fenced, &[]);
        assert_eq!(lake.strays().await, [""; 0], "{pause:?} at write {write}");
        *(if before_waking.len() == 12 { &mut kept } else { &mut lost }) += 1;
    }
    assert!(kept > 0 && lost > 0, "the pauses fall on both sides of the decision");
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_slow_to_start_does_not_replace_a_newer_one() {
    let lake = Lake::new(Kind::Append);
    let store = lake
        .process(once(Fault::PauseBefore(PAUSE), |call| call.path.ends_with("hoodie.properties")));
    let older = tokio::spawn(lake.builder().store(store).open());
    sleep(Duration::from_secs(1)).await;
    let mut newer = lake.builder().open().await.unwrap();
    newer.write(&batch(&numbered(0..3))).await.unwrap();
    let handle = newer.prepare(at(3)).await.unwrap();

    assert_fails(older.await.unwrap(), ErrorKind::Fenced, &[]);

    newer.commit(&handle).await.unwrap();
    assert_eq!(lake.rows().await.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn another_job_is_refused_while_the_owner_lives() {
    let lake = Lake::new(Kind::Append);
    let stray = || lake.builder().option("write.client.id", "stray");
    let store = lake.process(|_: &Call| Fault::None);
    let mut owner = lake
        .builder()
        .store(store.clone())
        .option("write.client.id", "production")
        .open()
        .await
        .unwrap();
    sleep(PAUSE).await;
    assert_fails(stray().open().await, ErrorKind::Owned, &["`production`", "`take_over`"]);
    owner.write(&batch(&numbered(0..3))).await.unwrap();
    owner.checkpoint(Positions::new()).await.unwrap();

    store.kill();
    assert_fails(stray().open().await, ErrorKind::Owned, &["`production`"]);
    sleep(Duration::from_secs(31)).await;
    stray().open().await.unwrap().close().await.unwrap();
    lake.builder().option("write.client.id", "a third").open().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn another_job_is_refused_while_there_are_prepared_checkpoints() {
    let lake = Lake::new(Kind::Append);
    let mut owner = lake.builder().option("write.client.id", "production").open().await.unwrap();
    owner.write(&batch(&numbered(0..3))).await.unwrap();
    owner.prepare(at(3)).await.unwrap();
    owner.close().await.unwrap();
    sleep(PAUSE).await;

    assert_fails(
        lake.builder().open().await,
        ErrorKind::Owned,
        &["`production`", "prepared checkpoints"],
    );

    lake.builder().take_over().open().await.unwrap();
    assert_eq!(lake.data_files().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_run_with_wrong_options_does_not_disturb_the_owner() {
    let lake = Lake::new(Kind::Mor);
    lake.commit(&numbered(0..2)).await;
    let mut owner = lake.builder().open().await.unwrap();
    let wrong =
        lake.builder().option("hoodie.bucket.index.num.buckets", 8).option("table.type", "cow");
    assert_fails(
        wrong.open().await,
        ErrorKind::InvalidOptions,
        &["num.buckets is 8, but the table has 2", "table.type is COPY_ON_WRITE"],
    );
    owner.write(&batch(&numbered(2..4))).await.unwrap();
    owner.checkpoint(Positions::new()).await.unwrap();
    assert_eq!(lake.rows().await, after(Kind::Mor, &numbered(0..4)));
}
