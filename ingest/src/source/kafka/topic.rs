//! The topic that a run reads, and where in it the run begins.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arrow::datatypes::DataType;
use rdkafka::error::KafkaResult;
use tokio_util::sync::CancellationToken;

use crate::config::format::FormatKind;
use crate::config::kafka::KafkaColumn;
use crate::config::kafka::KafkaConfig;
use crate::format::infer::column_types::stated;
use crate::health::Health;
use crate::read_options::ReadOptions;
use crate::source::kafka::client::{Client, Watermarks};
use crate::source::kafka::client_pool::ClientPool;
use crate::source::kafka::client_settings::ClientSettings;
use crate::source::kafka::cursor::Cursors;
use crate::source::kafka::monitor::LagMonitor;
use crate::source::kafka::parts::MessageParts;

/// How long a bounded run waits at its start for a cluster that does not answer.
const START_PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Topic {
    pub(crate) name: Arc<str>,
    pub(crate) monitor: Arc<LagMonitor>,
    pub(crate) client: Arc<Client>,
    pub(crate) config: KafkaConfig,
    pub(crate) parts: Arc<MessageParts>,
    pub(crate) cancellation: CancellationToken,
    /// The cursors at which the run begins. `logs` has the offsets that the partitions had then.
    pub(crate) cursors: Cursors,
    pub(crate) logs: Watermarks,
}

impl Topic {
    /// Checks the settings, without waiting for the cluster.
    pub(crate) fn open(
        config: &KafkaConfig,
        options: &ReadOptions,
        group: &str,
        health: &Health,
        pool: Option<ClientPool>,
    ) -> Result<Self> {
        let settings = ClientSettings::new(config, group, options.memory, health)?;
        let client = Arc::new(Client::new(&ClientSettings { pool, ..settings })?);
        Ok(Self {
            name: client.settings.topic.as_str().into(),
            monitor: LagMonitor::new(client.clone()),
            client,
            config: config.clone(),
            parts: Arc::new(MessageParts {
                unpacker: options.unpacker.clone(),
                has_events: options.format.format.is_some_and(FormatKind::has_events),
                columns: config.kafka_columns.clone(),
                has_binary_key: stated(
                    &options.format.column_types,
                    options.unpacker.transforms().name_of(KafkaColumn::Key),
                ) == Some(&DataType::Binary),
            }),
            cancellation: options.cancellation.clone(),
            cursors: Cursors::new(),
            logs: Watermarks::new(),
        })
    }

    pub(crate) fn patience(&self) -> Option<Duration> {
        (self.config.until_caught_up && self.logs.is_empty()).then_some(START_PATIENCE)
    }

    pub(crate) fn ask<T>(&self, question: impl Fn(&Client) -> KafkaResult<T>) -> Result<T> {
        self.client.ask(self.patience(), &self.cancellation, question)
    }
}
