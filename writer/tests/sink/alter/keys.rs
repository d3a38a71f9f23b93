//! Changes that move rows: new keys, bucket counts and folders.

use weir_writer::ErrorKind::{InvalidInput, InvalidOptions};

use super::*;
use crate::support::assert_fails;

#[tokio::test(start_paused = true)]
async fn every_key_is_found_in_its_new_bucket() {
    let lines = |version: i64, ids: std::ops::Range<i64>| -> Vec<String> {
        ids.map(|id| format!("p{}|{id}|{version}|v{version}", id % 2)).collect()
    };
    fn refs(lines: &[String]) -> Vec<&str> {
        lines.iter().map(String::as_str).collect()
    }
    for lake in keyed_lakes() {
        create(&lake, &[("index.global.enabled", "false")], HEADER, &refs(&lines(1, 0..60))).await;
        let deletes: Vec<_> = lines(5, 40..60).iter().map(|line| format!("!{line}")).collect();
        write(&lake, HEADER, &refs(&deletes)).await;

        alter(&lake, request().buckets(5)).await.unwrap();

        let status = lake.status().await;
        assert_eq!((status.file_groups, status.kept_deletes.keys), (10, 20));
        let stale = plain_builder(&lake).option("hoodie.bucket.index.num.buckets", 2).open().await;
        assert_fails(stale, InvalidOptions, &["is 2, but the table has 5. Leave it out"]);
        write(&lake, HEADER, &refs(&lines(2, 0..60))).await;
        let mut expected = lines(2, 0..40);
        expected.sort();
        assert_eq!(dump(&lake).await[1..], expected);
        assert_eq!(lake.status().await.file_groups, 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_key_identifies_rows_from_then_on() {
    for lake in keyed_lakes() {
        create_with_delete(&lake, &[]).await;
        let refused = alter(&lake, request().key(["text"])).await;
        assert_fails(refused, InvalidInput, &["key `4`", "`text` is null"]);
        let refused = alter(&lake, request().key(["part"])).await;
        assert_fails(refused, InvalidInput, &["`1`", "`2`", "would both have the key `a`"]);

        alter(&lake, request().key(["text"]).fill("text", "5").drop_column("id")).await.unwrap();

        assert_fails(lake.builder().open().await, InvalidOptions, &["but the table has text"]);
        // The delete of the id 5 says nothing about the text 5.
        let header = "part:string|version:long|text:string";
        write(&lake, header, &["a|3|x", "b|2|5"]).await;
        assert_eq!(dump(&lake).await, table(header, &["a|2|y", "a|3|x", "b|1|z", "b|2|5"]));

        alter(&lake, request().key(["version", "text"])).await.unwrap();
        write(&lake, header, &["a|3|x", "a|4|x"]).await;
        assert_eq!(
            column(&lake, "_hoodie_record_key").await[2..],
            ["version:2,text:y", "version:3,text:x", "version:4,text:x"]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_global_key_must_differ_between_partitions() {
    for lake in keyed_lakes() {
        create(&lake, &[], HEADER, &["a|1|1|x", "b|2|1|x"]).await;
        let altered = alter(&lake, request().key(["text"])).await;
        assert_eq!(altered.is_err(), lake.has_state_index());
    }
}

#[tokio::test(start_paused = true)]
async fn keys_folders_and_kept_deletes_are_spelt_anew() {
    const AFTER: &str = "area:string|no:decimal(20,1)|version:long|text:string";
    for key in ["id", "id,part"] {
        for lake in keyed_lakes() {
            create_with_delete(&lake, &[(KEY, key), HIVE_STYLE]).await;
            let changes = request().rename("part", "area").rename("id", "no");
            alter(&lake, changes.retype("no", typed("decimal(20,1)"))).await.unwrap();

            write(&lake, AFTER, &["a|1|2|new", "b|5|6|late"]).await;
            let rows = ["a|1.0|2|new", "a|2.0|2|y", "b|3.0|1|z", "b|4.0|1|-"];
            assert_eq!(dump(&lake).await, table(AFTER, &rows));
            let first = if key == "id" { "area=a|1.0" } else { "area=a|no:1.0,area:a" };
            assert_eq!(column(&lake, "_hoodie_partition_path|_hoodie_record_key").await[0], first);
            assert_sound(&lake).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fill_of_the_partition_column_joins_two_partitions() {
    for lake in lakes() {
        create(&lake, &[], HEADER, &["a|1|1|x", "-|2|1|y", "-|3|1|z", "a|4|1|w"]).await;
        alter(&lake, request().fill("part", "a")).await.unwrap();
        assert_eq!(column(&lake, "_hoodie_partition_path|part").await, ["a|a"; 4]);
    }
    let lake = Lake::new(Kind::Mor);
    create(&lake, &[], HEADER, &["a|1|1|x", "-|1|1|y", "b|2|1|z"]).await;
    let refused = alter(&lake, request().fill("part", "a")).await;
    assert_fails(refused, InvalidInput, &["the key `1` in partition `a`"]);
    write(&lake, HEADER, &["!b|1|9|-"]).await;
    alter(&lake, request().fill("part", "b")).await.unwrap();
    write(&lake, HEADER, &["b|1|2|new", "b|2|2|new"]).await;
    assert_eq!(dump(&lake).await[1..], ["a|1|1|x", "b|1|2|new", "b|2|2|new"]);
}

#[tokio::test(start_paused = true)]
async fn a_derived_column_follows_its_source() {
    let options =
        [(PARTITION, "day(on)"), HIVE_STYLE, ("hoodie.keygen.timebased.timezone", "Asia/Tokyo")];
    for lake in keyed_lakes() {
        let header = "id:long|version:long|on:date";
        create(&lake, &options, header, &["1|1|2031-03-04", "!2|7|2031-03-05"]).await;
        let refused = alter(&lake, request().rename("on_day", "day")).await;
        assert_fails(refused, InvalidOptions, &["derived from `on`"]);

        alter(&lake, request().rename("on", "at").retype("at", typed("timestamp"))).await.unwrap();

        let header = "id:long|version:long|at:timestamp";
        assert_eq!(dump(&lake).await[1..], ["1|1|2031-03-03T15:00:00Z|2031-03-04"]);
        write(&lake, header, &["1|2|2031-03-04T01:00:00Z", "2|6|2031-03-05T01:00:00Z"]).await;
        let rows = column(&lake, "id|version|_hoodie_partition_path|at_day").await;
        assert_eq!(rows, ["1|2|at_day=2031-03-04|2031-03-04"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_append_only_table_gets_a_key() {
    for buckets in [None, Some(3)] {
        let lake = Lake::new(Kind::Append);
        let cache = tempfile::tempdir().unwrap();
        create(&lake, &[(PARTITION, "")], HEADER, &["a|10|5|x", "a|9|5|x", "a|1|-|y"]).await;
        let keyed = |key| {
            let keyed = request().key([key]).order_by(["version"]);
            buckets.into_iter().fold(keyed, AlterRequest::buckets)
        };
        assert_fails(alter(&lake, keyed("id")).await, InvalidInput, &["`version` is null"]);
        let refused = alter(&lake, keyed("text").fill("version", "0")).await;
        assert_fails(refused, InvalidInput, &["two rows would both have the key `x`"]);

        alter(&lake, keyed("id").fill("version", "0")).await.unwrap();

        let builder = plain_builder(&lake).option("state.local-dir", cache.path().display());
        commit(builder, HEADER, &["a|10|4|late", "a|9|6|new", "!a|1|1|-"]).await;
        assert_eq!(dump(&lake).await[1..], ["a|10|5|x", "a|9|6|new"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_kept_delete_goes_only_if_no_row_can_have_its_key() {
    let lake = Lake::with_state_index(Kind::Cow);
    let lines = ["a|1|1", "!a|2|7", "!a|x,y:z|7", "!a|3000000000|7"];
    create(&lake, &[(PARTITION, "")], "part:string|id:bytes|version:long", &lines).await;
    let kept = async || lake.status().await.kept_deletes.keys;

    alter(&lake, request().retype("id", typed("string"))).await.unwrap();
    assert_eq!(kept().await, 3);
    alter(&lake, request().buckets(2)).await.unwrap();
    assert_eq!(kept().await, 2);
    alter(&lake, request().retype("id", typed("int"))).await.unwrap();
    assert_eq!(kept().await, 1);

    write(&lake, "part:string|id:int|version:long", &["a|1|2", "a|2|6"]).await;
    assert_eq!(dump(&lake).await[1..], ["a|1|2"]);
}
