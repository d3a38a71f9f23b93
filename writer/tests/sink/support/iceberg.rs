//! Reads a table's Iceberg metadata as its specification says, with none of weir's code.

use apache_avro::Reader;
use apache_avro::types::Value as Avro;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::Value;

use super::rows::{self, Row};
use super::{LOCATION, Lake};

const DELETED: Avro = Avro::Int(2);

pub(crate) struct Snapshot {
    pub(crate) manifests: Vec<String>,
    pub(crate) files: Vec<String>,
    pub(crate) rows: Vec<Row>,
}

impl Lake {
    pub(crate) async fn latest_iceberg_version(&self) -> Option<u64> {
        let version = |path: &String| {
            path.strip_prefix("metadata/v")?.strip_suffix(".metadata.json")?.parse().ok()
        };
        self.files("metadata/").await.iter().filter_map(version).max()
    }

    /// The snapshots of the latest metadata, oldest first. It panics if one names a missing file.
    pub(crate) async fn snapshots(&self) -> Vec<Snapshot> {
        let Some(version) = self.latest_iceberg_version().await else { return Vec::new() };
        let json = self.get(&format!("metadata/v{version}.metadata.json")).await;
        let metadata: Value = serde_json::from_slice(&json).unwrap();
        let (listed, mut snapshots) = (metadata["snapshots"].as_array().unwrap(), Vec::new());
        assert_eq!(listed.last().unwrap()["snapshot-id"], metadata["current-snapshot-id"]);
        for snapshot in listed {
            snapshots.push(self.snapshot(snapshot["manifest-list"].as_str().unwrap()).await);
        }
        snapshots
    }

    /// The rows of the current snapshot, if there is one.
    pub(crate) async fn published_rows(&self) -> Option<Vec<Row>> {
        self.snapshots().await.pop().map(|snapshot| snapshot.rows)
    }

    async fn snapshot(&self, manifest_list: &str) -> Snapshot {
        let listed = self.records(&relative(manifest_list)).await;
        let manifests: Vec<_> = listed.iter().map(|it| path(it, "manifest_path")).collect();
        let (mut files, mut batches) = (Vec::new(), Vec::new());
        for manifest in &manifests {
            let entries = self.records(manifest).await;
            let live = entries.iter().filter(|entry| *field(entry, "status") != DELETED);
            files.extend(live.map(|entry| path(field(entry, "data_file"), "file_path")));
        }
        for file in &files {
            let reader = ParquetRecordBatchReaderBuilder::try_new(self.get(file).await).unwrap();
            let without_meta = |batch: weir_writer::arrow::array::RecordBatch| {
                batch.project(&Vec::from_iter(5..batch.num_columns())).unwrap()
            };
            batches.extend(reader.build().unwrap().map(Result::unwrap).map(without_meta));
        }
        let mut rows = rows::of_batches(batches);
        rows.sort();
        Snapshot { manifests, files, rows }
    }

    async fn records(&self, path: &str) -> Vec<Avro> {
        Reader::new(&self.get(path).await[..]).unwrap().map(Result::unwrap).collect()
    }
}

fn field<'a>(record: &'a Avro, name: &str) -> &'a Avro {
    let Avro::Record(fields) = record else { panic!("{record:?} is no record") };
    &fields.iter().find(|(own, _)| own == name).unwrap().1
}

fn path(record: &Avro, name: &str) -> String {
    let Avro::String(url) = field(record, name) else { panic!("{name} is no text") };
    relative(url)
}

fn relative(url: &str) -> String {
    url.strip_prefix(&format!("{LOCATION}/")).unwrap().to_owned()
}
