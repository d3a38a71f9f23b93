//! The pipeline as a program uses it.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use futures::TryStreamExt;
use weir_writer::object_store::memory::InMemory;
use weir_writer::{ErrorKind, Sink, SinkBuilder};

use super::{Folder, gzip, rows};
use crate::{CancellationToken, Event, FileConfig, FormatKind, KafkaConfig, Pipeline};

fn table() -> SinkBuilder {
    Sink::builder("memory:///lake/t").store(Arc::new(InMemory::new()))
}

async fn stored(table: &SinkBuilder) -> Vec<String> {
    let scan = table.table().open().await.unwrap().scan().rows().unwrap();
    let mut all: Vec<_> = scan.map_ok(|batch| rows(&batch)).try_concat().await.unwrap();
    all.sort();
    all
}

#[tokio::test]
async fn files_land_once_in_the_callers_store() {
    let (folder, table) = (Folder::new(), table());
    let pipeline = || Pipeline::new(table.clone(), FileConfig::new([folder.path("")]));
    folder.write("a.csv", "id\n1\n2");
    assert_eq!(pipeline().dry_run().await.unwrap().stats.rows_in, 2);
    assert_eq!(tokio::spawn(pipeline().run()).await.unwrap().unwrap().stats.rows_in, 2);
    assert_eq!(pipeline().run().await.unwrap().stats.commits, 0);
    folder.write("a.csv", "id\n1\n25\n3\n");
    pipeline().run().await.unwrap();
    assert_eq!(stored(&table).await, ["1", "25", "3"]);
}

#[tokio::test]
async fn errors_have_a_kind_and_name_the_librarys_settings() {
    let folder = Folder::new();
    folder.write("a.csv", "day\n01/02/2031\n");
    let error = Pipeline::new(table(), FileConfig::new([folder.path("")])).run().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    let text = error.to_string();
    assert!(text.contains("`FormatConfig::date_order`") && !text.contains("--"), "{text}");

    let gone = Pipeline::new(table(), FileConfig::new([folder.path("gone.csv")]));
    let error = gone.run().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(std::error::Error::source(&error).is_some());

    let topic = KafkaConfig::new("kafka://127.0.0.1:1/t");
    let error = Pipeline::new(table(), topic).format(FormatKind::Csv).run().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidOptions);
}

#[tokio::test]
async fn a_cancelled_run_commits_the_whole_records_of_its_pipe() {
    let text = "id\n1\n2\n3";
    for content in [text.as_bytes().to_vec(), gzip(text)] {
        let ((reader, mut writer), table) = (std::io::pipe().unwrap(), table());
        writer.write_all(&content).unwrap();
        let token = CancellationToken::new();
        let pipe = FileConfig::new([format!("/dev/fd/{}", reader.as_raw_fd())]);
        let pipeline = Pipeline::new(table.clone(), pipe).cancellation(token.clone());
        let cancel_once_read = move |event: Event<'_>| {
            if matches!(event, Event::Progress { rows: 2, .. }) {
                token.cancel();
            }
        };
        assert!(pipeline.on_event(cancel_once_read).run().await.unwrap().is_cancelled);
        assert_eq!(stored(&table).await, ["1", "2"]);
    }
}
