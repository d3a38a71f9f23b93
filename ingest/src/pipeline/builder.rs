//! The pipeline's public builder.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use weir_writer::{Error, Result, SinkBuilder, Spelling};

use crate::config::columns::ColumnConfig;
use crate::config::debezium::DebeziumConfig;
use crate::config::format::FormatConfig;
use crate::config::registry::RegistryConfig;
use crate::error::into_public;
use crate::health::Health;
use crate::pipeline::event::{Event, Summary};
use crate::pipeline::run::run_pipeline;
use crate::pipeline::settings::{PipelineSettings, SourceConfig};
use crate::threads;

/// Loads a source into a table, which it creates if need be.
///
/// Each commit stores the source's position with the rows. So after a crash, the same pipeline goes
/// on where the table ends, and every record of a file or a topic lands once.
#[must_use]
pub struct Pipeline(pub(crate) PipelineSettings);

impl Pipeline {
    /// Creates a pipeline from `source` into `table`. If `table` has no schema, a new table's
    /// schema is inferred from the records. [`Event::KeysRead`] replaces the builder's
    /// `on_keys_read`.
    pub fn new(table: SinkBuilder, source: impl Into<SourceConfig>) -> Self {
        Self(PipelineSettings {
            table: table.option("write.transforms.applied", true),
            source: source.into(),
            format: FormatConfig::default(),
            debezium: DebeziumConfig::default(),
            columns: ColumnConfig::default(),
            registry: None,
            avro_schema: None,
            commit_every: None,
            commit_rows: None,
            dead_letters: None,
            max_rejects: None,
            partition_ttl: None,
            turns: None,
            reject_window: None,
            kafka_clients: None,
            is_dry_run: false,
            cancellation: CancellationToken::new(),
            table_stop: None,
            health: Health::default(),
            spelling: |_| None,
            on_event: Arc::new(|_| {}),
        })
    }

    /// Sets how records are parsed. It also accepts a bare [`FormatKind`](crate::FormatKind).
    pub fn format(mut self, format: impl Into<FormatConfig>) -> Self {
        self.0.format = format.into();
        self
    }

    /// Sets how Debezium's events are applied.
    pub fn debezium(mut self, config: DebeziumConfig) -> Self {
        self.0.debezium = config;
        self
    }

    /// Drops, renames or hashes columns before anything is stored.
    pub fn columns(mut self, config: ColumnConfig) -> Self {
        self.0.columns = config;
        self
    }

    /// Reads messages in Confluent's wire format, and their dead letters, with this registry's schemas.
    pub fn schema_registry(mut self, config: RegistryConfig) -> Self {
        self.0.registry = Some(config);
        self
    }

    /// Sets the records' types as an Avro schema. A whole number is read as the time that its column's
    /// logical type counts. For Debezium's events, give the source table's
    /// types, from which weir derives the mirror's.
    pub fn avro_schema(mut self, json: impl Into<String>) -> Self {
        self.0.avro_schema = Some(json.into());
        self
    }

    /// Commits this often, and at the end of the input. The default is 30 s, except that an
    /// overwrite or a bulk insert is one commit.
    pub fn commit_every(mut self, interval: Duration) -> Self {
        self.0.commit_every = Some(interval);
        self
    }

    /// Also commits after this many rows.
    pub fn commit_rows(mut self, rows: NonZeroUsize) -> Self {
        self.0.commit_rows = Some(rows);
        self
    }

    /// Keeps bad records in this folder or URL, and goes on. By default a bad record ends the run.
    pub fn dead_letters(mut self, folder: impl Into<String>) -> Self {
        self.0.dead_letters = Some(folder.into());
        self
    }

    /// Fails a run that keeps dead letters if more than this percentage of 1,000 consecutive
    /// records are bad. The default is 50.
    pub fn max_rejects(mut self, percent: u8) -> Self {
        self.0.max_rejects = Some(percent);
        self
    }

    /// Lets `token` stop the run. It then commits what it has read, and returns.
    pub fn cancellation(mut self, token: CancellationToken) -> Self {
        self.0.cancellation = token;
        self
    }

    /// Reports to `health` when the source is silent or a commit hangs.
    pub fn health(mut self, health: Health) -> Self {
        self.0.health = health;
        self
    }

    /// Sets how the reasons in dead letters spell the settings that they name.
    pub fn spelling(mut self, spelling: Spelling) -> Self {
        self.0.spelling = spelling;
        self
    }

    /// Calls `on_event` at each step of the run. The pipeline blocks until it returns.
    pub fn on_event(mut self, on_event: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        self.0.on_event = Arc::new(on_event);
        self
    }

    /// Loads the source until it ends or the pipeline is cancelled.
    ///
    /// When the result is `Ok`, everything that was read is committed, and
    /// [`Summary::is_cancelled`] tells whether input may be left. After an error, no row of the
    /// open commit is visible, and the same pipeline can be run again. Dropping the future cancels
    /// the run, which then ends in the background.
    pub async fn run(mut self) -> Result<Summary> {
        self.0.cancellation = self.0.cancellation.child_token();
        let _cancels_when_dropped = self.0.cancellation.clone().drop_guard();
        // Sources block while they read files or wait for a broker, so the run has its own thread.
        let (runtime, (done, outcome)) = (Handle::current(), oneshot::channel());
        let span = tracing::Span::current();
        let run = move || {
            let outcome = span.in_scope(|| runtime.block_on(run_pipeline(self.0)));
            drop(done.send(outcome.map_err(into_public)));
        };
        threads::spawn(run).map_err(Error::internal)?;
        outcome.await.map_err(Error::internal)?
    }

    /// Reads and checks the input as [`Self::run`] would, and writes nothing. A topic is read up to
    /// its present end.
    pub async fn dry_run(mut self) -> Result<Summary> {
        self.0.is_dry_run = true;
        self.run().await
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PipelineSettings { table, source, .. } = &self.0;
        f.debug_struct("Pipeline")
            .field("table", table)
            .field("source", source)
            .finish_non_exhaustive()
    }
}
