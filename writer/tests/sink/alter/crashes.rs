//! An alteration that crashes leaves the old table or the new one, and the next run cleans up.

use super::*;
use crate::support::at;
use crate::support::store::{Call, Fault, Verb};

const NEW_HEADER: &str = "area:string|no:string|at:long|text:string";

/// Crashes at each storage call in turn. A crash before a read equals one after the previous call.
async fn crash_everywhere(stored: Lake, changes: AlterRequest) {
    create_with_delete(&stored, &[HIVE_STYLE]).await;
    let changes = changes.rename("id", "no").retype("no", typed("string")).rename("version", "at");
    let changes = changes.rename("part", "area").positions(at(1));
    let (mut old_tables, mut new_tables, mut stale_properties) = (0, 0, 0);
    let calls = {
        let lake = stored.frozen();
        let store = lake.process(|_| Fault::None);
        maintenance(&lake).store(store.clone()).alter(&changes).await.unwrap();
        store.calls()
    };
    let writes = calls.iter().filter(|call| !matches!(call.verb, Verb::Get | Verb::List));
    let crashes =
        writes.flat_map(|it| [(it.number, Fault::CrashBefore), (it.number, Fault::CrashAfter)]);
    for (number, fault) in crashes {
        let lake = stored.frozen();
        let store =
            lake.process(move |it: &Call| if it.number == number { fault } else { Fault::None });
        // Whether it fails depends on how much cleaning up was left.
        let _ = maintenance(&lake).store(store.clone()).alter(&changes).await;
        assert!(store.is_dead());
        let context = format!("{fault:?} {:?}", store.calls().last());

        let is_new = positions(&lake).await == at(1);
        assert_eq!(
            dump(&lake).await,
            table(if is_new { NEW_HEADER } else { HEADER }, &ROWS),
            "{context}"
        );
        lake.assert_hudi_sees_the_live_files().await;
        let has_new_properties = async || properties(&lake).await.contains("recordkey.fields=no\n");
        assert!(is_new || !has_new_properties().await, "{context}");
        stale_properties += usize::from(is_new && !has_new_properties().await);

        // The next job finishes a commit that was decided, and rolls any other back.
        let mut sink = plain_builder(&lake).open().await.unwrap();
        let is_new = *sink.positions() == at(1);
        let header = if is_new { NEW_HEADER } else { HEADER };
        assert_eq!(has_new_properties().await, is_new, "{context}");
        sink.write(&batch(header, &["a|1|2|new", "b|5|6|late"])).await.unwrap();
        sink.checkpoint(Positions::new()).await.unwrap();
        sink.close().await.unwrap();
        let rows = ["a|1|2|new", ROWS[1], ROWS[2], ROWS[3]];
        assert_eq!(dump(&lake).await, table(header, &rows), "{context}");
        assert_eq!(lake.strays().await, [""; 0], "{context}");
        assert_eq!(lake.files(".hoodie/.temp/").await, [""; 0], "{context}");
        assert_eq!(lake.status().await.pending.len(), 0, "{context}");
        let name = if is_new { "area" } else { "part" };
        let partitions = ["a", "b"].map(|it| format!("{name}={it}/.hoodie_partition_metadata"));
        assert_eq!(lake.files("partition_metadata").await, partitions, "{context}");
        *if is_new { &mut new_tables } else { &mut old_tables } += 1;
    }
    assert!(old_tables > 10 && new_tables > 5 && stale_properties > 0);
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_write_leaves_a_whole_table_with_buckets() {
    crash_everywhere(Lake::new(Kind::Mor), request().buckets(1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_write_leaves_a_whole_table_with_the_state_index() {
    crash_everywhere(Lake::with_state_index(Kind::Cow), request()).await;
}

#[tokio::test(start_paused = true)]
async fn the_same_alteration_goes_through_after_a_crash() {
    let lake = Lake::new(Kind::Append);
    create(&lake, &[], HEADER, &ROWS).await;
    let store = lake.process(crate::support::store::once(Fault::CrashAfter, Call::writes_data));
    let changes = request().drop_column("text");
    maintenance(&lake).store(store).alter(&changes).await.unwrap_err();
    assert_ne!(lake.strays().await, [""; 0]);

    maintenance(&lake).alter(&changes).await.unwrap();

    assert_eq!(dump(&lake).await[1..], ["a|1|1", "a|2|2", "b|3|1", "b|4|1"]);
    assert_eq!(lake.strays().await, [""; 0]);
}
