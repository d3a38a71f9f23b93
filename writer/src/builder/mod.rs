//! The builder that opens a sink.

mod resolve;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use object_store::ObjectStore;
use weir_storage::SharedThreads;
use weir_storage::{Clock, Ids, Result};
use weir_table::{MemoryPool, Table, TableBuilder};
use weir_timeline::{Claim, CommitterSettings, Properties, TableReservation};

use crate::config::WriteConfig;
use crate::coordinator::running::{RunningCoordinator, Wiring};
use crate::dry_run::DryRun;
use crate::environment::Environment;
use crate::index::BootstrapProgress;
use crate::maintenance::{Maintenance, MaintenanceBuilder};
use crate::memory::{self, Budget, JobSizing, PROCESS_BYTES};
use crate::parts::{Coordinator, Ticket};
use crate::task::Resources;
use crate::{Handle, Sink};
use weir_table::options::{self, Options, Settings};

const DEFAULT_JOB: &str = "library";

/// Opens a [`Sink`]. Made by [`Sink::builder`].
#[derive(Clone)]
#[must_use]
pub struct SinkBuilder {
    location: String,
    options: Options,
    schema: Option<GivenSchema>,
    restored: Vec<Handle>,
    take_over: bool,
    pub(crate) environment: Environment,
    resources: Resources,
    progress: Option<BootstrapProgress>,
}

#[derive(Clone)]
enum GivenSchema {
    Arrow(SchemaRef),
    Avro(String),
}

impl Sink {
    /// Starts to build a sink for the table at a local path, or an `s3://`, `s3a://`, `gs://`,
    /// `az://` or `abfss://` URL.
    pub fn builder(location: impl Into<String>) -> SinkBuilder {
        SinkBuilder {
            location: location.into(),
            options: Options::new(),
            schema: None,
            restored: Vec::new(),
            take_over: false,
            environment: Environment::default(),
            resources: Resources::default(),
            progress: None,
        }
    }
}

impl SinkBuilder {
    /// Sets an option, under its name in Hudi's Flink writer. `docs/options.md` lists them.
    pub fn option(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.options.insert(key.into(), value.to_string());
        self
    }

    /// Sets the table's columns. An existing table gains the columns that it lacks, and wider
    /// number types.
    ///
    /// Types are converted to those that Hudi stores, and names are converted by
    /// [`column_name`](crate::column_name).
    pub fn schema(self, schema: SchemaRef) -> Self {
        Self { schema: Some(GivenSchema::Arrow(schema)), ..self }
    }

    /// Like [`Self::schema`], from an Avro schema. A type that an existing table cannot hold is
    /// refused.
    pub fn avro_schema(self, json: impl Into<String>) -> Self {
        Self { schema: Some(GivenSchema::Avro(json.into())), ..self }
    }

    /// Restores the handles from the host's last completed checkpoint. They are committed before
    /// any other pending write is rolled back. A handle that is already committed changes nothing.
    pub fn restore(mut self, handles: impl IntoIterator<Item = Handle>) -> Self {
        self.restored.extend(handles);
        self
    }

    /// Replaces another job that owns the table, and drops its prepared checkpoints.
    pub fn take_over(self) -> Self {
        Self { take_over: true, ..self }
    }

    /// Writes through this store. The location must then be a URL, whose path is the table's path
    /// in the store. Failed requests are repeated only by the store's own client.
    pub fn store(mut self, store: Arc<dyn ObjectStore>) -> Self {
        self.environment.store = Some(store);
        self
    }

    /// Takes instant times from this clock.
    pub fn clock(mut self, clock: Arc<dyn Clock>) -> Self {
        self.environment.clock = clock;
        self
    }

    /// Takes ids from this source.
    pub fn ids(mut self, ids: Arc<dyn Ids>) -> Self {
        self.environment.ids = ids;
        self
    }

    /// Reserves memory from the host's pool, under `write.buffer.memory.type=MANAGED`.
    pub fn memory_pool(mut self, pool: Arc<dyn MemoryPool>) -> Self {
        self.resources.pool = Some(pool);
        self
    }

    /// Sizes the write tasks and the service workers to fit into this much memory, in place of the machine's. They
    /// take more if options say so, or if it is below 96 MiB. [`Self::budget`] tells.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.environment.memory_bytes = Some(bytes);
        self
    }

    /// Runs the write tasks and the service workers on `threads`, which must outlive the sink. A
    /// [`Self::compute_runtime`] that is set takes their place.
    pub fn shared_threads(mut self, threads: &SharedThreads) -> Self {
        self.resources.runtime.get_or_insert_with(|| threads.tasks().clone());
        self.resources.service_runtime.get_or_insert_with(|| threads.services().clone());
        self
    }

    /// Sorts, encodes and compacts on this runtime, rather than on threads of the sink's own.
    pub fn compute_runtime(mut self, runtime: tokio::runtime::Handle) -> Self {
        self.resources.service_runtime = Some(runtime.clone());
        self.resources.runtime = Some(runtime);
        self
    }

    /// Calls `show` during the index bootstrap, with the number of keys read so far and the total.
    pub fn on_keys_read(self, show: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(show)), ..self }
    }

    /// Takes the table over, which fences an older run of the same job, and recovers it.
    ///
    /// Requests to storage run on the caller's tokio runtime, which needs its I/O and time drivers.
    /// A new table appears with its first rows, or when the sink is closed. Safe to call again
    /// after an error or a cancellation.
    pub async fn open(self) -> Result<Sink> {
        let running = self.start(Wiring::OneProcess).await?;
        Sink::start(running, &self.environment, self.resources, self.progress).await
    }

    /// Like [`Self::open`], but opens only the coordinator. See [`parts`](crate::parts) for the
    /// rest.
    pub async fn open_coordinator(self) -> Result<Coordinator> {
        let running = self.start(Wiring::Parts).await?;
        Ok(Coordinator::new(self.ticket(&running), running))
    }

    /// Reserves the table for this job, between two sinks of it. Returns `None` if there is no table.
    pub async fn reserve(&self) -> Result<Option<TableReservation>> {
        let storage = self.environment.storage(&self.location)?;
        if Properties::load(&storage).await?.is_none() {
            return Ok(None);
        }
        let job = Settings::new(&self.options)?.job.unwrap_or_else(|| DEFAULT_JOB.to_owned());
        TableReservation::take(self.environment.table_context(storage), job).await.map(Some)
    }

    pub(crate) fn ticket(&self, running: &RunningCoordinator) -> Ticket {
        Ticket::new(running, &self.location, options::declared_only(&self.options))
    }

    /// The table's path or URL.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// The store that [`Self::store`] has set.
    pub fn given_store(&self) -> Option<Arc<dyn ObjectStore>> {
        self.environment.store.clone()
    }

    /// The clock that the sink will use.
    pub fn given_clock(&self) -> Arc<dyn Clock> {
        self.environment.clock.clone()
    }

    /// The source of ids that the sink will use.
    pub fn given_ids(&self) -> Arc<dyn Ids> {
        self.environment.ids.clone()
    }

    /// The value that [`Self::option`] has set for an option, under any of its names.
    pub fn option_value(&self, key: &str) -> Option<&str> {
        let is_it = |name: &str| options::main_name(name) == options::main_name(key);
        self.options.iter().find(|(name, _)| is_it(name)).map(|(_, value)| value.as_str())
    }

    /// Takes the option `partition.ttl` out, for a host that applies it. A sink cannot, since it must be closed while
    /// partitions are removed.
    pub fn take_partition_ttl(&mut self) -> Result<Option<Duration>> {
        let ttl = Settings::new(&self.options)?.partition_ttl;
        self.options.retain(|key, _| options::main_name(key) != "partition.ttl");
        Ok(ttl.map(|age| age.0))
    }

    /// A reader of the same table, with the same options and store.
    pub fn table(&self) -> TableBuilder {
        let builder = Table::builder(&self.location);
        let builder = self.environment.store.iter().cloned().fold(builder, TableBuilder::store);
        self.options.iter().fold(builder, |builder, (key, value)| builder.option(key, value))
    }

    /// Maintenance of the same table, with the same options, store, clock and ids.
    pub fn maintenance(&self) -> MaintenanceBuilder {
        let mut builder = Maintenance::builder(&self.location);
        builder.environment = self.environment.clone();
        (builder.runtime, builder.default_job) =
            (self.resources.service_runtime.clone(), DEFAULT_JOB);
        self.options.iter().fold(builder, |builder, (key, value)| builder.option(key, value))
    }

    /// The memory and the rate limit that the options allow on this machine. It reads no storage.
    pub fn budget(&self) -> Result<Budget> {
        let settings = Settings::new(&self.options)?;
        let JobSizing { tasks, workers } = self.sizes(&settings);
        Ok(Budget {
            tasks: tasks.count,
            task_bytes: tasks.bytes,
            source_bytes: tasks.count * memory::source_bytes(tasks.bytes),
            ceiling_bytes: tasks.count * tasks.bytes + PROCESS_BYTES,
            worker_bytes: workers.bytes,
            workers: workers.count,
            rate_limit: settings.rate_limit,
        })
    }

    /// Checks the options and the schema against the table as [`Self::open`] would, but writes nothing. It does
    /// not look at the table's owner, its retention or its sync settings.
    pub async fn dry_run(&self) -> Result<DryRun> {
        DryRun::new(self.resolve(&self.environment.storage(&self.location)?).await?)
    }

    pub(crate) async fn start(&self, wiring: Wiring) -> Result<RunningCoordinator> {
        let context = self.environment.table_context(self.environment.storage(&self.location)?);
        let settings = Settings::new(&self.options)?;
        let job = settings.job.clone().unwrap_or_else(|| DEFAULT_JOB.to_owned());
        let claim =
            Claim::new(CommitterSettings { context, job, take_over: self.take_over }).await?;
        claim.check_retention(settings.retention())?;
        claim.check_sync_settings(&settings.sync())?;
        let fence = claim.fence();
        let resolved = fence.explained(self.resolve(&claim.context().storage)).await?;
        options::warn_of_ignored(&self.options);
        resolved.log_new_columns(&claim.context().storage)?;
        let WriteConfig { settings, table, .. } = &*resolved.config;
        if settings.is_global == Some(true)
            && table.buckets.is_some()
            && !table.partition.is_empty()
        {
            tracing::warn!(
                "index.global.enabled has no effect: the bucket index finds a key within its partition"
            );
        }
        let services = settings.has_services.then(|| {
            let JobSizing { tasks, workers } = self.sizes(settings);
            let runtime = self.resources.service_runtime.clone();
            weir_compaction::Settings {
                write_tasks: (wiring == Wiring::OneProcess).then_some(tasks.into()),
                ..weir_compaction::Settings::new(settings, workers.into(), runtime)
            }
        });
        fence
            .explained(RunningCoordinator::start(
                resolved,
                claim,
                services,
                self.restored.clone(),
                wiring,
            ))
            .await
    }

    /// Sizes the write tasks and the service workers. Only the write tasks use a host's memory
    /// pool.
    fn sizes(&self, settings: &Settings) -> JobSizing {
        let job = memory::size_job(settings, self.environment.available_bytes());
        let in_pool = self
            .resources
            .pool
            .as_ref()
            .map(|it| memory::size_tasks(settings, it.capacity_bytes()));
        JobSizing { tasks: in_pool.unwrap_or(job.tasks), ..job }
    }
}

// The options are left out, because one that weir refuses may hold a secret.
impl fmt::Debug for SinkBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SinkBuilder").finish_non_exhaustive()
    }
}
