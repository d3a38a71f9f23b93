//! The ticket with which a part joins its job.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_storage::{Result, Storage};
use weir_table::TableConfig;
use weir_table::options::{Options, Settings};
use weir_timeline::{ServerAddress, ServerClient};

use super::{decode, encode};
use crate::config::WriteConfig;
use crate::control::SchemaMessage;
use crate::coordinator::clients::Remote;
use crate::coordinator::running::RunningCoordinator;
use crate::environment::Environment;
use crate::failure::Failure;
use crate::memory::Sizing;
use crate::task::Context;

/// Tells the other parts the job's configuration and the coordinator's address. It holds the job's
/// secret token, so keep it out of logs.
#[derive(Clone, Debug)]
pub struct Ticket(pub(crate) TicketContent);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TicketContent {
    location: String,
    pub(crate) options: Options,
    pub(crate) table: TableConfig,
    schema: SchemaMessage,
    pub(crate) sizes: Sizing,
    assigners: usize,
    server: ServerAddress,
}

impl Ticket {
    pub(crate) fn new(running: &RunningCoordinator, location: &str, options: Options) -> Self {
        let (config, storage) = (running.config(), running.storage());
        Self(TicketContent {
            location: if storage.is_local() { storage.location() } else { location }.to_owned(),
            options,
            table: config.table.clone(),
            schema: SchemaMessage::new(&config.schema),
            sizes: config.task_sizing(),
            assigners: config.assigners(),
            server: running.address().expect("a coordinator of remote tasks has a server").clone(),
        })
    }

    /// How many tasks the host must run; their numbers start at 0.
    pub fn tasks(&self) -> usize {
        self.0.sizes.count
    }

    /// How many assigners the host must run, numbered from 0. Only the state index needs any.
    pub fn assigners(&self) -> usize {
        self.0.assigners
    }

    /// Serialises the ticket for another process.
    pub fn to_bytes(&self) -> Vec<u8> {
        encode(&self.0)
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        decode(bytes).map(Self)
    }

    /// Joins the job as the part with this number. The assigners are numbered after the tasks.
    pub(super) async fn join(&self, number: usize, environment: &Environment) -> Result<Context> {
        let (config, (storage, client)) = (self.config()?, self.connect(environment)?);
        let control = Arc::new(Remote::join(client, number).await?);
        Ok(Context::new(config, storage, control, environment, Failure::default()))
    }

    pub(crate) fn connect(&self, environment: &Environment) -> Result<(Storage, ServerClient)> {
        let storage = environment.storage(&self.0.location)?;
        Ok((storage.clone(), ServerClient::new(self.0.server.clone(), storage)?))
    }

    pub(crate) fn config(&self) -> Result<Arc<WriteConfig>> {
        let TicketContent { options, table, schema, sizes, .. } = &self.0;
        WriteConfig::new(Settings::new(options)?, table.clone(), schema.parse()?, *sizes)
    }
}
