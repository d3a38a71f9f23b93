//! Alterations that remove rows.

use super::*;
use crate::support::at;
use crate::support::store::{Fault, Verb};

#[tokio::test(start_paused = true)]
async fn only_the_groups_that_lose_a_row_are_rewritten() {
    const HEADER: &str = "part:string|id:long|version:string";
    for lake in keyed_lakes() {
        create(&lake, &[], HEADER, &["a|1|p1", "a|3|p2", "a|5|p2", "b|2|p1", "c|4|p1"]).await;
        write(&lake, HEADER, &["a|3|p6", "b|2|p5", "!a|7|p3", "!a|9|p8"]).await;
        let untouched = lake.files("b/").await;

        let removal = request().remove_rows_before("version", "p5").positions(at(5));
        let report = alter(&lake, removal).await.unwrap();

        assert_eq!((report.rows, report.removed_rows, report.written.files), (2, 3, 1));
        assert_eq!(dump(&lake).await[1..], ["a|3|p6", "b|2|p5"]);
        assert_eq!((lake.files("b/").await, positions(&lake).await), (untouched, at(5)));
        write(&lake, HEADER, &["a|1|p0", "a|3|p7", "a|7|p2", "a|9|p7", "c|4|p7"]).await;
        assert_eq!(dump(&lake).await[1..], ["a|1|p0", "a|3|p7", "a|7|p2", "b|2|p5", "c|4|p7"]);
        assert_sound(&lake).await;
    }
}

#[tokio::test(start_paused = true)]
async fn rows_are_removed_by_the_commit_that_wrote_them_even_after_a_fill() {
    for lake in lakes() {
        create(&lake, &[], HEADER, &["a|1|1|-", "b|2|1|x"]).await;
        write(&lake, HEADER, &["a|3|1|-"]).await;
        let second = lake.commits().await.pop_last().unwrap();
        alter(&lake, request().fill("text", "filled")).await.unwrap();

        alter(&lake, request().remove_rows_before("_hoodie_commit_time", second)).await.unwrap();

        assert_eq!(dump(&lake).await[1..], ["a|3|1|filled"]);
    }
}

#[tokio::test(start_paused = true)]
async fn removing_all_rows_reads_no_data_file() {
    for lake in keyed_lakes() {
        create_with_delete(&lake, &[]).await;
        let store = lake.process(|_| Fault::None);
        let truncation = request().remove_all_rows().retype("text", typed("date")).positions(at(2));

        maintenance(&lake).store(store.clone()).alter(&truncation).await.unwrap();

        let mut reads = store.calls().into_iter().filter(|call| call.verb == Verb::Get);
        assert!(reads.all(|call| call.path.contains(".hoodie/")));
        let header = "part:string|id:long|version:long|text:date";
        assert_eq!((dump(&lake).await, positions(&lake).await), (table(header, &[]), at(2)));
        write(&lake, header, &["b|5|1|2031-03-04", "a|2|1|-"]).await;
        assert_eq!(dump(&lake).await[1..], ["a|2|1|-", "b|5|1|2031-03-04"]);
        assert_sound(&lake).await;
    }
}
