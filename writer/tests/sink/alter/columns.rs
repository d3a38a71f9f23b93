//! Renames, drops, new types and fills.

use std::sync::Arc;

use parquet::file::reader::{FileReader, SerializedFileReader};
use weir_writer::ErrorKind::{InvalidInput, InvalidOptions};
use weir_writer::arrow::array::Int32Array;

use super::*;
use crate::support::{assert_fails, at};

#[tokio::test(start_paused = true)]
async fn all_changes_of_columns_land_in_one_commit_and_writes_go_on() {
    const BEFORE: &str = "part:string|id:long|version:int|zip:int|price:decimal(4,2)|fax:string";
    const AFTER: &str =
        "part:string|id:long|at:long|code:string|price:decimal(7,3)|tags:array<string>";
    for lake in lakes() {
        create(&lake, &[], BEFORE, &["a|1|1|10115|1.50|x", "b|2|1|-|-|y"]).await;
        let mut sink = plain_builder(&lake).open().await.unwrap();
        sink.write(&batch(BEFORE, &["b|3|2|7|99.99|z"])).await.unwrap();
        sink.checkpoint(at(3)).await.unwrap();
        sink.close().await.unwrap();
        let (commits, before) = (lake.commits().await, dump(&lake).await);

        let changes = request()
            .rename("ZIP", "code")
            .retype("zip", typed("string"))
            .fill("code", "none")
            .rename("version", "at")
            .retype("at", typed("long"))
            .retype("price", typed("decimal(7,3)"))
            .drop_column("fax")
            .retype("tags", typed("array<string>"))
            .fill("tags", r#"["new"]"#);
        let report = alter(&lake, changes).await.unwrap();

        let rows = ["a|1|1|10115|1.500|[new]", "b|2|1|none|-|[new]", "b|3|2|7|99.990|[new]"];
        assert_eq!(dump(&lake).await, table(AFTER, &rows));
        assert_eq!((report.rows, report.changed_rows), (3, 3));
        assert_eq!(lake.commits().await.len(), commits.len() + 1);
        assert_eq!(positions(&lake).await, at(3));
        let past = lake.table().as_of(commits.last().unwrap()).open().await.unwrap();
        assert_eq!(scanned(past.scan()).await, before);

        write(&lake, "part:string|id:long|at:long|fax:string", &["a|4|1|again"]).await;
        assert_eq!(column(&lake, "id|fax").await, ["1|-", "2|-", "3|-", "4|again"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_kept_delete_and_the_order_survive_a_new_ordering_column() {
    for lake in keyed_lakes() {
        create_with_delete(&lake, &[]).await;
        let first = lake.commits().await.pop_last().unwrap();
        let changes = request().rename("version", "at").retype("at", typed("decimal(21,2)"));
        alter(&lake, changes).await.unwrap();

        assert!(properties(&lake).await.contains("hoodie.table.ordering.fields=at\n"));
        let header = "part:string|id:long|at:decimal(21,2)|text:string";
        write(&lake, header, &["b|5|6.5|late", "a|2|1.5|late", "a|1|1.5|new"]).await;
        let rows = ["a|1|1.50|new", "a|2|2.00|y", "b|3|1.00|z", "b|4|1.00|-"];
        assert_eq!(dump(&lake).await, table(header, &rows));
        let past = lake.table().as_of(first).open().await.unwrap();
        assert_eq!(scanned(past.scan()).await, table(HEADER, &ROWS));
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_would_be_lost_is_named_with_its_key() {
    for lake in keyed_lakes() {
        create(&lake, &[], HEADER, &["a|1|1|12", "a|2|1|007"]).await;
        let as_int = || request().retype("text", typed("int"));
        let refused = alter(&lake, as_int()).await;
        assert_fails(refused, InvalidInput, &["key `2`", "column `text`", "`007`", "int"]);

        // Only current rows count.
        write(&lake, HEADER, &["a|2|3000000000|7"]).await;
        alter(&lake, as_int()).await.unwrap();
        assert_eq!(column(&lake, "id|text").await, ["1|12", "2|7"]);
        let refused = alter(&lake, request().retype("version", typed("int"))).await;
        assert_fails(refused, InvalidInput, &["key `2`", "`version`", "`3000000000`"]);
    }
}

#[tokio::test(start_paused = true)]
async fn requests_that_do_not_suit_the_table_are_refused_with_a_remedy() {
    let lake = Lake::with_state_index(Kind::Mor);
    create_with_delete(&lake, &[]).await;
    for (changes, named) in [
        (request().drop_column("id"), "is a key field"),
        (request().drop_column("version"), "is an ordering field"),
        (request().drop_column("part"), "is a partition column"),
        (request().clear("id"), "cannot be cleared"),
        (request().drop_column("txet"), "The columns are part, id, version, text"),
        (request().fill("new", "1"), "`new`, which is no column"),
        (request().retype("new", typed("int")), "`new`, which is no column"),
        (request().fill("version", "1.5"), "fits long"),
        (request().rename("text", "ID"), "another column"),
        (request().rename("text", "_hoodie_is_deleted"), "reserved"),
        (request().rename("text", "b").drop_column("text"), "both renamed and dropped"),
        (request().retype("version", typed("string")), "10 before 9"),
        (request().retype("id", typed("double")), "cannot be a key"),
        (
            request()
                .retype("text", DataType::Time32(weir_writer::arrow::datatypes::TimeUnit::Second)),
            "cannot store",
        ),
        (request().key(["id", "id"]), "twice"),
        (request().order_by(["id"]), "first key"),
        (request().buckets(4), "unique across its partitions"),
        (request().buckets(0), "0 buckets"),
        (request().remove_rows_before("id", "1"), "Name a string column"),
    ] {
        assert_fails(alter(&lake, changes).await, InvalidOptions, &[named]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_old_files_fit_rewrites_none() {
    for lake in lakes() {
        create(&lake, &[], "part:string|id:int|version:int|n:float", &["a|1|1|0.1"]).await;
        let (files, commits) = (lake.data_files().await, lake.commits().await);
        let same =
            request().retype("id", typed("int")).add_column(Field::new("N", typed("float"), true));
        assert_eq!(alter(&lake, same).await.unwrap().instant, None);
        let other = request().add_column(Field::new("n", typed("date"), true));
        assert_fails(alter(&lake, other).await, InvalidOptions, &["has it as float"]);
        assert_eq!(lake.commits().await, commits);

        let wider = request().retype("id", typed("long")).retype("n", typed("double"));
        alter(&lake, wider.add_column(Field::new("on", typed("date"), false))).await.unwrap();
        alter(&lake, request().positions(at(9))).await.unwrap();

        let header = "part:string|id:long|version:int|n:double|on:date";
        assert_eq!(dump(&lake).await, table(header, &["a|1|1|0.1|-"]));
        assert_eq!((lake.data_files().await, positions(&lake).await), (files, at(9)));
    }
}

#[tokio::test(start_paused = true)]
async fn only_rows_with_a_new_value_count_as_changed() {
    for lake in keyed_lakes() {
        create_with_delete(&lake, &[]).await;
        let (last, times) = (lake.commits().await.pop_last().unwrap(), "id|_hoodie_commit_time");
        let before = column(&lake, times).await;
        alter(&lake, request().rename("text", "note").rewrite(true)).await.unwrap();
        assert_eq!(column(&lake, times).await, before);

        let report = alter(&lake, request().fill("note", "")).await.unwrap();
        assert_eq!((report.rows, report.changed_rows, report.replaced.files), (4, 1, 1));
        let changed = scanned(lake.table().open().await.unwrap().scan().since(last)).await;
        assert_eq!(changed[1..], ["b|4|1|"]);

        alter(&lake, request().clear("note")).await.unwrap();
        assert_eq!(column(&lake, "note").await, ["-"; 4]);
        let seven = Arc::new(Int32Array::from(vec![7]));
        alter(&lake, request().retype("note", typed("long")).fill_with("note", seven))
            .await
            .unwrap();
        assert_eq!(column(&lake, "note").await, ["7"; 4]);
    }
}

/// The name and the Parquet field id of each of the table's own columns in the newest file.
async fn field_ids(lake: &Lake) -> Vec<String> {
    let files = lake.data_files().await;
    let newest = files.iter().max_by_key(|path| crate::support::instant_of(path)).unwrap();
    let file = SerializedFileReader::new(lake.get(newest).await).unwrap();
    let columns = &file.metadata().file_metadata().schema().get_fields()[5..];
    columns.iter().map(|it| format!("{}={}", it.name(), it.get_basic_info().id())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_field_id_survives_a_rename_and_is_never_used_again() {
    let lake = Lake::new(Kind::Append);
    let header = "part:string|quite_a_long_name:decimal(4,2)|x:int|y:int";
    create(&lake, &[], header, &["a|1.5|1|2"]).await;
    let changes = request().rename("quite_a_long_name", "y").drop_column("y").drop_column("x");
    alter(&lake, changes).await.unwrap();
    assert_eq!(field_ids(&lake).await, ["part=6", "y=7"]);

    // The ids also outlive the archival of the alteration.
    let short =
        [("clean.retain_commits", "1"), ("archive.min_commits", "2"), ("archive.max_commits", "3")];
    for _ in 0..6 {
        write(&lake, "part:string", &["a"]).await;
    }
    let mut services = lake.services(&short).await;
    services.clean().await.unwrap();
    assert!(services.archive().await.unwrap() > 2);
    write(&lake, "part:string|x:int|quite_a_long_name:decimal(4,2)", &["a|1|2"]).await;
    assert_eq!(field_ids(&lake).await, ["part=6", "y=7", "x=10", "quite_a_long_name=11"]);
    assert_eq!(lake.data_files().await.len(), 8);
    assert_sound(&lake).await;
}
