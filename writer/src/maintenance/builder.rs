//! Which table is maintained, and with which options.

use std::fmt;
use std::sync::Arc;

use object_store::ObjectStore;
use tokio::runtime::Handle;
use weir_storage::{Clock, Ids, Result};
use weir_table::Access;
use weir_table::options::{Options, Settings, warn_of_ignored};
use weir_timeline::{CommitterSettings, SyncSettings, TableContext};

use super::reports::Event;
use crate::environment::Environment;
use crate::memory::{self, Budget, PROCESS_BYTES, Sizing};

/// Names a table and its options. Made by [`Maintenance::builder`](super::Maintenance::builder).
///
/// [`Self::open`] gives access to the table services. The other operations are methods of this
/// builder, because they also work on tables that the services refuse. Call all of them within a
/// tokio runtime.
#[derive(Clone)]
#[must_use]
pub struct MaintenanceBuilder {
    pub(super) location: String,
    options: Options,
    pub(super) take_over: bool,
    pub(crate) environment: Environment,
    pub(crate) runtime: Option<Handle>,
    /// The job under whose name an alteration owns the table, unless an option names one.
    pub(crate) default_job: &'static str,
    pub(super) notify: Arc<dyn Fn(Event<'_>) + Send + Sync>,
}

impl MaintenanceBuilder {
    pub(super) fn new(location: String) -> Self {
        Self {
            location,
            options: Options::new(),
            take_over: false,
            environment: Environment::default(),
            runtime: None,
            default_job: "alter",
            notify: Arc::new(|_| ()),
        }
    }

    /// Sets an option, under its name in Hudi's Flink writer. `docs/options.md` lists them.
    pub fn option(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.options.insert(key.into(), value.to_string());
        self
    }

    /// Uses this store. The location must then be a URL, whose path is the table's path in the
    /// store.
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

    /// Reads and writes data files on this runtime, rather than on threads of its own.
    pub fn compute_runtime(self, runtime: Handle) -> Self {
        Self { runtime: Some(runtime), ..self }
    }

    /// Tells [`Self::adopt`] that the writer of a recent, unfinished write is dead. It lets
    /// [`Self::alter`] and [`Self::restore`] replace the job that owns the table, and drop its prepared checkpoints.
    pub fn take_over(self) -> Self {
        Self { take_over: true, ..self }
    }

    /// Calls `notify` at each step of a long operation, also of one that fails later.
    pub fn on_event(self, notify: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self { notify: Arc::new(notify), ..self }
    }

    /// The memory that the options allow the workers. There are no write tasks.
    pub fn budget(&self) -> Result<Budget> {
        let Sizing { count: workers, bytes: worker_bytes } =
            self.workers(&Settings::new(&self.options)?);
        Ok(Budget { ceiling_bytes: PROCESS_BYTES, workers, worker_bytes, ..Budget::default() })
    }

    pub(super) fn sync_settings(&self) -> Result<SyncSettings> {
        Ok(Settings::new(&self.options)?.sync())
    }

    /// The job under whose name an alteration or a restore owns the table.
    pub(super) fn owner(&self) -> Result<CommitterSettings> {
        let job = Settings::new(&self.options)?.job.unwrap_or_else(|| self.default_job.to_owned());
        Ok(CommitterSettings { context: self.context()?, job, take_over: self.take_over })
    }

    pub(super) fn context(&self) -> Result<TableContext> {
        Ok(self.environment.table_context(self.environment.storage(&self.location)?))
    }

    /// Returns the parsed options and the services' settings. It warns of options that have no
    /// effect.
    pub(super) fn settings(&self, access: Access) -> Result<(Settings, weir_compaction::Settings)> {
        let options = Settings::new(&self.options)?;
        warn_of_ignored(&self.options);
        let services = weir_compaction::Settings::new(
            &options,
            self.workers(&options).into(),
            self.runtime.clone(),
        );
        Ok((options, weir_compaction::Settings { access, ..services }))
    }

    fn workers(&self, options: &Settings) -> Sizing {
        memory::size_workers(options, self.environment.available_bytes())
    }
}

// The options are left out, because one that weir refuses may hold a secret.
impl fmt::Debug for MaintenanceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MaintenanceBuilder").finish_non_exhaustive()
    }
}
