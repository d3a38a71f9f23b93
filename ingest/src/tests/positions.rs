//! Resuming from the positions that a table stores.

use std::sync::Arc;

use anyhow::Result;
use arrow::datatypes::DataType;
use weir_storage::{RandomIds, Storage};
use weir_writer::Positions;

use super::columnar::{arrow_file, arrow_stream, ids, parquet};
use super::{Chunk, Folder, Loaded, gzip, numbers, table};
use crate::source::files::inputs::InputFiles;
use crate::source::files::loaded::LoadedFiles;
use crate::source::files::resume::{Resume, ResumeOptions};
use crate::source::record_source::CheckpointListener;

/// What a table with one column `id` stores about its files.
pub(super) struct Table {
    pub(super) stored: Positions,
    pub(super) how: ResumeOptions,
    storage: Storage,
    runtime: tokio::runtime::Runtime,
    _folder: Folder,
}

/// The result of one run.
pub(super) struct Run {
    pub(super) resume: Resume,
    pub(super) held: Vec<String>,
    pub(super) loaded: Loaded,
}

impl Table {
    pub(super) fn append_only() -> Self {
        let (folder, runtime) =
            (Folder::new(), tokio::runtime::Builder::new_current_thread().build().unwrap());
        let storage = runtime.block_on(async { Storage::open(folder.path("").to_str().unwrap()) });
        let (stored, how) = Default::default();
        Self { stored, how, storage: storage.unwrap(), runtime, _folder: folder }
    }

    pub(super) fn keyed() -> Self {
        let mut table = Self::append_only();
        table.how.is_keyed = true;
        table
    }

    pub(super) fn resume(&self, inputs: &mut InputFiles) -> Result<Resume> {
        self.runtime.block_on(inputs.resume(
            &LoadedFiles::new(&self.storage, Arc::new(RandomIds), &self.stored)?,
            &self.how,
        ))
    }

    /// Reads what is left of the inputs, and commits nothing.
    fn read(&self, mut inputs: InputFiles, cut_every_rows: Option<u64>) -> Result<Run> {
        let resume = self.resume(&mut inputs)?;
        let name = |path: &str| path.rsplit('/').next().unwrap().to_owned();
        let held = inputs.held.iter().map(|copy| name(&copy.name)).collect();
        let loaded = Loaded::new(inputs, Some(table(&[("id", DataType::Int64)])), cut_every_rows);
        Ok(Run { resume, held, loaded })
    }

    pub(super) fn commit(&mut self, updates: &Positions, chunks: &[Chunk]) {
        let mut positions = updates.clone();
        positions.extend(chunks.iter().flat_map(Chunk::positions));
        let mut files = LoadedFiles::new(&self.storage, Arc::new(RandomIds), &self.stored).unwrap();
        self.runtime.block_on(files.before_checkpoint(&mut positions)).unwrap();
        self.stored.extend(positions);
        self.stored.retain(|_, position| !position.is_empty());
    }

    /// Reads what is left of the inputs, and commits all of it.
    pub(super) fn run(&mut self, inputs: InputFiles) -> Result<Run> {
        let run = self.read(inputs, None)?;
        self.commit(&run.resume.updates, &run.loaded.chunks);
        Ok(run)
    }

    /// Returns the rows that a run over the folder adds, and asserts that it holds no file back.
    #[track_caller]
    pub(super) fn load(&mut self, folder: &Folder) -> String {
        let run = self.run(folder.open("", "").unwrap()).unwrap();
        assert_eq!(run.held, [""; 0]);
        run.loaded.rows().join(",")
    }

    #[track_caller]
    pub(super) fn refusal(&mut self, folder: &Folder) -> String {
        super::text(self.run(folder.open("", "").unwrap()).err().unwrap())
    }
}

/// Removes the inodes from the positions, since they differ from run to run.
fn without_inodes(stored: &Positions) -> Positions {
    let without = |(key, json): (&String, &String)| {
        let mut position: serde_json::Map<_, _> = serde_json::from_str(json).unwrap();
        position.shift_remove("inode");
        position.shift_remove("version");
        (key.clone(), serde_json::to_string(&position).unwrap())
    };
    stored.iter().map(without).collect()
}

/// Loads `before`, and then runs again on `after`.
fn rerun(name: &str, before: impl AsRef<[u8]>, after: impl AsRef<[u8]>) -> (Resume, Vec<String>) {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    folder.write(name, before);
    table.run(folder.open("", "").unwrap()).unwrap();
    folder.write(name, after);
    let refusal = table.resume(&mut folder.open("", "").unwrap());
    table.how.is_keyed = true;
    let Run { resume, loaded, .. } = table.run(folder.open("", "").unwrap()).unwrap();
    let names_replay = refusal.is_err_and(|error| super::text(error).contains("--replay"));
    assert_eq!(names_replay, !resume.reloaded.is_empty());
    (resume, loaded.rows())
}

#[test]
fn a_run_stopped_after_any_chunk_goes_on_with_the_next_row_under_any_name() {
    let csv = format!("id\r\n{}\r\n", numbers(0..100).join("\r\n\r\n"));
    let objects = format!("{{\"id\":{}}}", numbers(0..100).join("},\n{\"id\":"));
    let batches = [ids(0..45), ids(45..100)];
    for (name, content) in [
        ("a.csv", csv.clone().into_bytes()),
        ("a.csv.gz", gzip(&csv)),
        ("a.json", format!("[{objects}]").into_bytes()),
        ("a.parquet", parquet(&batches)),
        ("a.arrow", arrow_file(&batches)),
        ("a.arrows", arrow_stream(&batches)),
    ] {
        let (folder, moved, mut table) = (Folder::new(), Folder::new(), Table::append_only());
        folder.write(name, &content);
        let first = table.read(folder.open("", "").unwrap(), Some(30)).unwrap().loaded;
        assert_eq!(first.rows(), numbers(0..100));
        table.commit(&Positions::new(), &first.chunks);
        let (whole, mut rows) = (table.stored.clone(), 0);
        for (index, chunk) in first.chunks.iter().enumerate() {
            rows += chunk.batch.num_rows();
            table.stored.clear();
            table.commit(&Positions::new(), &first.chunks[..=index]);

            folder.remove(name);
            moved.write(name, &content);
            let elsewhere = table.read(moved.open("", "").unwrap(), None).unwrap();
            assert_eq!(elsewhere.loaded.rows(), numbers(rows..100), "{name}");

            folder.write(name, &content);
            let mut inputs = folder.open("", "").unwrap();
            table.resume(&mut inputs).unwrap();
            let total_bytes = inputs.total_bytes();
            let Run { resume, loaded: rest, .. } = table.run(folder.open("", "").unwrap()).unwrap();
            assert_eq!(rest.rows(), numbers(rows..100), "{name}");
            assert_eq!(total_bytes, Some(rest.chunks.iter().map(|it| it.input_bytes).sum()));
            assert_eq!(resume.skipped.len(), usize::from(index + 1 == first.chunks.len()));
            assert_eq!(without_inodes(&table.stored), without_inodes(&whole), "{name}");
        }
    }
}

#[test]
fn the_stored_form_is_fixed() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    folder.write("a.csv", "id\n1\n");
    let key = format!("file:{}", folder.path("a.csv").canonicalize().unwrap().display());
    let [hash, head] = [&b"id\n1\n"[..], b"id\n1"].map(xxhash_rust::xxh3::xxh3_64);
    let opening = (head & 0xFFFF) << 16 | xxhash_rust::xxh3::xxh3_64(b"id") & 0xFFFF;
    let value = format!(
        r#"{{"v":2,"rows":1,"bytes":5,"xxh3":"{hash:016x}","whole":true,"head":"{head:016x}","opening":"{opening:016x}"}}"#
    );
    table.load(&folder);
    assert_eq!(without_inodes(&table.stored), Positions::from([(key.clone(), value.clone())]));

    let away = value.replace('}', r#","inode":[7,8],"modified":9,"is_away":true}"#);
    table.stored.insert(key.clone(), away);
    table.how.is_keyed = true;
    assert!(table.refusal(&folder).contains("--same-content"));

    table.stored.insert(key, value.replace(r#""v":2"#, r#""v":3"#));
    assert!(table.refusal(&folder).contains("Upgrade weir"));
}

#[test]
fn a_file_that_only_grew_loads_its_tail() {
    let members = [gzip("id\n1\n"), gzip("2\n")].concat();
    let streams = [arrow_stream(&[ids(1..2)]), arrow_stream(&[ids(2..3)])];
    for (resume, rows) in [
        rerun("a.csv", "id\n1\n", "id\n1\n2\n"),
        rerun("a.csv", "id\n1", "id\n1\n2"),
        rerun("a.csv.gz", gzip("id\n1\n"), members),
        rerun("a.jsonl", r#"{"id":1}"#, r#"{"id":1}{"id":2}"#),
        rerun("a.arrows", &streams[0], streams.concat()),
    ] {
        assert_eq!((resume.continued.len(), rows), (1, numbers(2..3)));
    }
}

#[test]
fn any_other_change_is_noticed() {
    let swapped = [ids(0..1), ids(2..3), ids(1..2)];
    let in_order = [ids(0..1), ids(1..2), ids(2..3)];
    for ((resume, rows), expected) in [
        (rerun("a.csv", "id\n1\n2\n", "id\n3\n2\n"), "3,2"),
        (rerun("a.csv", "id\n1\n2\n", "id\n1\n"), "1"),
        (rerun("a.parquet", parquet(&in_order), parquet(&swapped)), "0,2,1"),
    ] {
        assert_eq!((resume.reloaded.len(), rows.join(",").as_str()), (1, expected));
    }
}

#[test]
fn a_mended_record_continues_the_load() {
    let (resume, rows) = rerun("a.csv", "id\n1\nx\n3\n", "id\n1\n2\n3\n");
    assert_eq!((resume.continued.len(), rows), (1, numbers(2..4)));
}

#[test]
fn lines_count_from_the_top_after_resuming() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    folder.write("a.csv", "id\n1\n\n2\n");
    table.load(&folder);
    folder.write("a.csv", "id\n1\n\n2\n3\nx\n");
    table.run(folder.open("", "").unwrap()).unwrap().loaded.assert_refused(&["line 6"]);
}

#[test]
fn a_file_that_is_rotated_or_rewritten_after_it_was_compared_is_not_read() {
    for is_rotated in [true, false] {
        let (folder, mut loaded) = (Folder::new(), Table::append_only());
        folder.write("a.csv", "id\n1\n");
        loaded.load(&folder);
        folder.write("a.csv", "id\n1\n2\n");
        let mut inputs = folder.open("", "").unwrap();
        loaded.resume(&mut inputs).unwrap();
        if is_rotated {
            folder.rename("a.csv", "a.csv.1");
        }
        folder.write("a.csv", "id\n3\n4\n");
        let run = Loaded::new(inputs, Some(table(&[("id", DataType::Int64)])), None);
        run.assert_refused(&["a.csv", "again"]);
        assert_eq!(run.delivered(), [""; 0]);
    }
}
