//! Tables in memory, with a clock and ids that a seed reproduces.

pub(crate) mod catalog;
mod hudi_view;
pub(crate) mod iceberg;
pub(crate) mod model;
pub(crate) mod rows;
pub(crate) mod store;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures::TryStreamExt;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rows::{Change, Row};
use store::{Call, Fault, Process};
use tempfile::TempDir;
use weir_compaction::{Services, Settings, Status};
use weir_timeline::{Retention, TableContext, TableVersion};
use weir_writer::arrow::datatypes::SchemaRef;
use weir_writer::maintenance::{Maintenance, MaintenanceBuilder};
use weir_writer::object_store::memory::InMemory;
use weir_writer::object_store::path::Path;
use weir_writer::object_store::{ObjectStore, ObjectStoreExt};
use weir_writer::source::Source;
use weir_writer::{Clock, ErrorKind, Ids, Positions, Sink, SinkBuilder, Table, TableBuilder};

const LOCATION: &str = "memory://lake/t";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Append,
    Cow,
    Mor,
}

pub(crate) const KINDS: [Kind; 3] = [Kind::Append, Kind::Cow, Kind::Mor];

/// One version of each layout.
pub(crate) const VERSIONS: [TableVersion; 2] = [TableVersion::Nine, TableVersion::Six];

#[derive(Debug)]
struct World {
    start: tokio::time::Instant,
    ids: Mutex<StdRng>,
}

impl Clock for World {
    // This is earlier than the store's own timestamps, so that every heartbeat looks fresh.
    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_600_000_000) + self.start.elapsed()
    }
}

impl Ids for World {
    fn next(&self) -> u128 {
        self.ids.lock().unwrap().random()
    }
}

/// A store with one table.
#[derive(Clone)]
pub(crate) struct Lake {
    pub(crate) store: Arc<InMemory>,
    world: Arc<World>,
    kind: Kind,
    pub(crate) version: TableVersion,
    /// Set for the state index.
    cache: Option<Arc<TempDir>>,
    /// The data files that were stored when their instant was no longer pending.
    late_files: Arc<Mutex<BTreeSet<String>>>,
}

impl Lake {
    pub(crate) fn new(kind: Kind) -> Self {
        let world =
            World { start: tokio::time::Instant::now(), ids: Mutex::new(StdRng::seed_from_u64(0)) };
        Self {
            store: Arc::default(),
            world: Arc::new(world),
            kind,
            version: TableVersion::Nine,
            cache: None,
            late_files: Arc::default(),
        }
    }

    pub(crate) fn with_state_index(kind: Kind) -> Self {
        Self { cache: Some(Arc::new(TempDir::new().unwrap())), ..Self::new(kind) }
    }

    pub(crate) fn of_version(self, version: TableVersion) -> Self {
        Self { version, ..self }
    }

    /// Half of the seeds get each layout.
    pub(crate) fn of_version_for(self, seed: u64) -> Self {
        self.of_version(VERSIONS[seed as usize / 2 % 2])
    }

    /// The names of the timeline's files that start with `start`, without weir's own.
    pub(crate) async fn timeline(&self, start: &str) -> Vec<String> {
        let folder =
            if self.version == TableVersion::Six { ".hoodie/" } else { ".hoodie/timeline/" };
        let files = self.files(&format!("{folder}2")).await;
        let names = files.iter().filter_map(|path| path.strip_prefix(folder));
        names
            .filter(|it| it.starts_with(start) && !it.ends_with(".weir"))
            .map(str::to_owned)
            .collect()
    }

    pub(crate) fn has_state_index(&self) -> bool {
        self.cache.is_some()
    }

    /// The folders of the index's states that are kept between runs.
    pub(crate) fn kept_caches(&self) -> Vec<PathBuf> {
        let all = walkdir::WalkDir::new(self.cache.as_ref().unwrap().path()).into_iter().flatten();
        all.filter(|it| it.file_name().to_string_lossy().starts_with("kept-"))
            .map(|it| it.into_path())
            .collect()
    }

    pub(crate) fn erase_caches(&self) {
        self.kept_caches().iter().for_each(|kept| std::fs::remove_dir_all(kept).unwrap());
    }

    /// A copy, which no process changes.
    pub(crate) fn frozen(&self) -> Self {
        Self { store: Arc::new(self.store.fork()), ..self.clone() }
    }

    /// A copy for another runtime, a little later.
    pub(crate) fn restarted(&self) -> Self {
        let (start, ids) =
            (tokio::time::Instant::now() - Duration::from_secs(5), StdRng::seed_from_u64(1));
        Self { world: Arc::new(World { start, ids: Mutex::new(ids) }), ..self.frozen() }
    }

    /// Notes a data file that is about to be stored, if its instant is over or being rolled back.
    async fn note_if_late(&self, path: &str) {
        let Some(name) = weir_timeline::DataFileName::parse(path) else { return };
        let (own, rollbacks) =
            (self.timeline(&name.instant.to_string()).await, self.files(".rollback").await);
        let is_rolling_back = rollbacks.last().is_some_and(|last| last.ends_with("requested"));
        if own.len() != 2 || is_rolling_back {
            self.late_files.lock().unwrap().insert(path["t/".len()..].to_owned());
        }
    }

    /// A sink without services.
    pub(crate) fn builder(&self) -> SinkBuilder {
        let builder = Sink::builder(LOCATION)
            .store(self.store.clone())
            .clock(self.world.clone())
            .ids(self.world.clone())
            .compute_runtime(tokio::runtime::Handle::current())
            .schema(rows::batch(&[]).schema())
            .option("hoodie.embed.timeline.server", false)
            .option("hoodie.table.services.enabled", false)
            .option("hoodie.datasource.write.partitionpath.field", "part")
            .option("hoodie.write.table.version", self.version)
            .option("write.tasks", 2)
            .option("write.task.max.size", 64);
        let builder = match (&self.cache, self.kind) {
            (Some(cache), _) => builder.option("state.local-dir", cache.path().display()),
            (None, Kind::Append) => builder,
            (None, _) => builder.option("hoodie.bucket.index.num.buckets", 2),
        };
        match self.kind {
            Kind::Append => builder,
            keyed => builder
                .option(
                    "table.type",
                    if keyed == Kind::Cow { "COPY_ON_WRITE" } else { "MERGE_ON_READ" },
                )
                .option("hoodie.datasource.write.recordkey.field", "id"),
        }
    }

    /// A sink with services, and with these options.
    pub(crate) fn with_services(&self, options: &[(&str, &str)]) -> SinkBuilder {
        let builder = self.builder().option("hoodie.table.services.enabled", true);
        options.iter().fold(builder, |builder, (key, value)| builder.option(*key, value))
    }

    pub(crate) fn context(&self, store: Arc<dyn ObjectStore>) -> TableContext {
        let storage = weir_timeline::open_storage(LOCATION, Some(store)).unwrap();
        TableContext { storage, clock: self.world.clone(), ids: self.world.clone() }
    }

    /// The services as an offline command has them, ready for their first step.
    pub(crate) async fn offline(
        &self,
        store: Arc<dyn ObjectStore>,
        options: &[(&str, &str)],
    ) -> weir_writer::Result<Services> {
        let (settings, retention) = offline_settings(options);
        let mut services = Services::open(self.context(store), settings).await?;
        services.refresh().await?;
        services.retain(retention).await.map(|()| services)
    }

    /// As [`Self::offline`], on a store without faults.
    pub(crate) async fn services(&self, options: &[(&str, &str)]) -> Services {
        self.offline(self.store.clone(), options).await.unwrap()
    }

    pub(crate) fn maintenance(&self) -> MaintenanceBuilder {
        let builder = Maintenance::builder(LOCATION).store(self.store.clone());
        builder.clock(self.world.clone()).ids(self.world.clone())
    }

    pub(crate) async fn status(&self) -> Status {
        self.maintenance().status().await.unwrap()
    }

    /// The faults that show without reading a row.
    pub(crate) async fn faults(&self) -> Vec<String> {
        let repairs = self.maintenance().repair_dry_run().await.unwrap();
        repairs.iter().map(|repair| repair.fault.to_string()).collect()
    }

    pub(crate) async fn repair(&self) {
        let repairs = self.maintenance().option("compaction.timeout.seconds", 0).repair().await;
        assert!(repairs.unwrap().iter().all(|repair| repair.error.is_none()));
    }

    /// A process's own view of the store, in which `script` decides which calls fail.
    pub(crate) fn process(
        &self,
        script: impl FnMut(&Call) -> Fault + Send + 'static,
    ) -> Arc<Process> {
        Process::new(self.clone(), script)
    }

    pub(crate) fn source(
        &self,
        columns: &SchemaRef,
        options: &[(&str, &str)],
    ) -> weir_writer::Result<Source> {
        let options = options.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned()));
        Ok(Source::new(LOCATION, columns, &options.collect())?.store(self.store.clone()))
    }

    pub(crate) fn table(&self) -> TableBuilder {
        Table::builder(LOCATION).store(self.store.clone())
    }

    /// The rows, and the position that was committed with them.
    pub(crate) async fn state(&self) -> (Vec<Row>, usize) {
        match self.table().open().await {
            Ok(table) => (rows::collect(table.scan()).await, offset(table.positions())),
            Err(error) if error.kind() == ErrorKind::NotFound => (Vec::new(), 0),
            Err(error) => panic!("{error}"),
        }
    }

    pub(crate) async fn rows(&self) -> Vec<Row> {
        self.state().await.0
    }

    /// Opens a sink, commits `changes`, and closes it.
    pub(crate) async fn commit(&self, changes: &[Change]) {
        let mut sink = self.builder().open().await.unwrap();
        sink.write(&rows::batch(changes)).await.unwrap();
        sink.checkpoint(Positions::new()).await.unwrap();
        sink.close().await.unwrap();
    }

    /// The paths within the table that have `part` in them.
    pub(crate) async fn files(&self, part: &str) -> Vec<String> {
        let all: Vec<_> = self.store.list(None).try_collect().await.unwrap();
        all.iter()
            .map(|file| file.location.as_ref()["t/".len()..].to_owned())
            .filter(|path| path.contains(part))
            .collect()
    }

    pub(crate) async fn data_files(&self) -> Vec<String> {
        let mut files = self.files("").await;
        files.retain(|path| !path.contains(".hoodie") && !path.starts_with("metadata/"));
        files
    }

    /// The requested times of the completed commits.
    pub(crate) async fn commits(&self) -> BTreeSet<String> {
        let files = self.timeline("").await;
        let completed = files.iter().filter(|name| name.ends_with("commit"));
        completed.map(|name| name[..17].to_owned()).collect()
    }

    /// The data files whose instant is not committed.
    pub(crate) async fn strays(&self) -> Vec<String> {
        let (mut files, commits) = (self.data_files().await, self.commits().await);
        files.retain(|path| !commits.contains(&instant_of(path)));
        files
    }

    pub(crate) async fn get(&self, path: &str) -> bytes::Bytes {
        self.store.get(&key(path)).await.unwrap().bytes().await.unwrap()
    }

    pub(crate) async fn put(&self, path: &str, content: impl Into<bytes::Bytes>) {
        self.store.put(&key(path), content.into().into()).await.unwrap();
    }

    /// Deletes the files that have `part` in their paths, of which there must be some.
    pub(crate) async fn delete(&self, part: &str) {
        let files = self.files(part).await;
        assert!(!files.is_empty(), "no file has {part} in its path");
        for path in files {
            self.store.delete(&key(&path)).await.unwrap();
        }
    }
}

pub(crate) fn offline_settings(options: &[(&str, &str)]) -> (Settings, Retention) {
    let options = options.iter().map(|(key, value)| (key.to_string(), value.to_string()));
    let options = weir_table::options::Settings::new(&options.collect()).unwrap();
    let workers = (
        options.workers.map_or(2, usize::from),
        options.worker_memory.map_or(100 << 20, |size| size.bytes),
    );
    (Settings::new(&options, workers, Some(tokio::runtime::Handle::current())), options.retention())
}

fn key(path: &str) -> Path {
    Path::parse(format!("t/{path}")).unwrap()
}

/// Commits `changes`, and waits while the job's services run.
pub(crate) async fn commit_and_rest(sink: &mut Sink, changes: &[Change]) {
    sink.write(&rows::batch(changes)).await.unwrap();
    sink.checkpoint(Positions::new()).await.unwrap();
    rest(100).await;
}

/// `WEIR_SEEDS=7..8` replays one seed, and a wider range searches further.
pub(crate) fn seeds(usual: Range<u64>) -> Range<u64> {
    std::env::var("WEIR_SEEDS").map_or(usual, |range| {
        let (start, end) = range.split_once("..").expect("WEIR_SEEDS is a range such as 7..8");
        start.parse().unwrap()..end.parse().unwrap()
    })
}

pub(crate) async fn rest(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

pub(crate) fn instant_of(data_file: &str) -> String {
    weir_timeline::DataFileName::parse(data_file).unwrap().instant.to_string()
}

pub(crate) fn at(offset: usize) -> Positions {
    Positions::from([("offset".to_owned(), offset.to_string())])
}

pub(crate) fn offset(positions: &Positions) -> usize {
    positions.get("offset").map_or(0, |offset| offset.parse().unwrap())
}

/// Checks an error's kind, and that its message has each of `parts`.
#[track_caller]
pub(crate) fn assert_fails<T>(outcome: weir_writer::Result<T>, kind: ErrorKind, parts: &[&str]) {
    let error = outcome.map(drop).expect_err("it succeeded");
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "`{part}` is not in: {error}");
    }
}
