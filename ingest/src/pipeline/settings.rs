//! The settings that a pipeline's builder collects.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use crate::pipeline::error_tolerance::RejectWindow;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use weir_writer::{SinkBuilder, Spelling};

use crate::config::columns::ColumnConfig;
use crate::config::debezium::DebeziumConfig;
use crate::config::files::FileConfig;
use crate::config::format::FormatConfig;
use crate::config::kafka::KafkaConfig;
use crate::config::registry::RegistryConfig;
use crate::health::Health;
use crate::pipeline::event::Event;
use crate::source::files::watch::Watch;
use crate::source::kafka::client_pool::ClientPool;

/// Where a pipeline's records come from. It is made from a [`FileConfig`] or a [`KafkaConfig`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum SourceConfig {
    /// Files, folders and pipes.
    Files(FileConfig),
    /// A Kafka topic.
    Kafka(KafkaConfig),
}

impl From<FileConfig> for SourceConfig {
    fn from(config: FileConfig) -> Self {
        Self::Files(config)
    }
}

impl From<KafkaConfig> for SourceConfig {
    fn from(config: KafkaConfig) -> Self {
        Self::Kafka(config)
    }
}

#[derive(Clone)]
pub(crate) struct PipelineSettings {
    pub(crate) table: SinkBuilder,
    pub(crate) source: SourceConfig,
    pub(crate) format: FormatConfig,
    pub(crate) debezium: DebeziumConfig,
    pub(crate) columns: ColumnConfig,
    pub(crate) registry: Option<RegistryConfig>,
    pub(crate) avro_schema: Option<String>,
    pub(crate) commit_every: Option<Duration>,
    pub(crate) commit_rows: Option<NonZeroUsize>,
    pub(crate) dead_letters: Option<String>,
    pub(crate) max_rejects: Option<u8>,
    /// The option `partition.ttl`, once the run has taken it out of `table`.
    pub(crate) partition_ttl: Option<Duration>,
    /// This is set for a runner's turn, which ends instead of waiting for more files, and may be cancelled at any
    /// time. It is what the turns remember of watched files.
    pub(crate) turns: Option<Arc<Watch>>,
    /// The turns of a table count their rejects together.
    pub(crate) reject_window: Option<Arc<Mutex<RejectWindow>>>,
    /// The clients that a runner shares among its tables.
    pub(crate) kafka_clients: Option<ClientPool>,
    pub(crate) is_dry_run: bool,
    pub(crate) cancellation: CancellationToken,
    /// What stops the table for good, if `cancellation` only ends one of its turns.
    pub(crate) table_stop: Option<CancellationToken>,
    pub(crate) health: Health,
    pub(crate) spelling: Spelling,
    pub(crate) on_event: Arc<dyn Fn(Event<'_>) + Send + Sync>,
}

impl PipelineSettings {
    pub(crate) fn tell(&self, event: Event<'_>) {
        (self.on_event)(event)
    }
}
