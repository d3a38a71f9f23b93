//! The settings that a pipeline's builder collects.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use weir_writer::{SinkBuilder, Spelling};

use crate::config::debezium::DebeziumConfig;
use crate::config::files::FileConfig;
use crate::config::format::FormatConfig;
use crate::config::kafka::KafkaConfig;
use crate::health::Health;
use crate::pipeline::event::Event;

/// Where a pipeline's records come from. It is made from a [`FileConfig`] or a [`KafkaConfig`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum SourceConfig {
    /// Local files, folders and pipes.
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

pub(crate) struct PipelineSettings {
    pub(crate) table: SinkBuilder,
    pub(crate) source: SourceConfig,
    pub(crate) format: FormatConfig,
    pub(crate) debezium: DebeziumConfig,
    pub(crate) avro_schema: Option<String>,
    pub(crate) commit_every: Option<Duration>,
    pub(crate) commit_rows: Option<NonZeroUsize>,
    pub(crate) dead_letters: Option<String>,
    pub(crate) max_rejects: Option<u8>,
    pub(crate) is_dry_run: bool,
    pub(crate) cancellation: CancellationToken,
    pub(crate) health: Health,
    pub(crate) spelling: Spelling,
    pub(crate) on_event: Arc<dyn Fn(Event<'_>) + Send + Sync>,
}

impl PipelineSettings {
    pub(crate) fn tell(&self, event: Event<'_>) {
        (self.on_event)(event)
    }
}
