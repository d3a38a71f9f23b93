//! What lets a part join its job.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_storage::{Result, Storage};
use weir_table::TableConfig;
use weir_table::options::{Options, Settings};
use weir_timeline::{ServerAddress, ServerClient};

use super::{decode, encode};
use crate::control::SchemaMessage;
use crate::coordinator::clients::Remote;
use crate::coordinator::running::Running;
use crate::environment::Environment;
use crate::failure::Failure;
use crate::memory::Sizing;
use crate::plan::Plan;
use crate::task::Context;

/// What a coordinator tells the other parts. It holds the job's token, so keep it out of logs.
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
    pub(crate) fn new(running: &Running, location: &str, options: Options) -> Self {
        let (plan, storage) = (running.plan(), running.storage());
        Self(TicketContent {
            location: if storage.is_local() { storage.location() } else { location }.to_owned(),
            options,
            table: plan.table.clone(),
            schema: SchemaMessage::new(&plan.schema),
            sizes: plan.task_sizing(),
            assigners: plan.assigners(),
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

    /// The form that is sent.
    pub fn to_bytes(&self) -> Vec<u8> {
        encode(&self.0)
    }

    /// Reads the form that is sent.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        decode(bytes).map(Self)
    }

    /// Joins the job as the part with this number, which counts the tasks and then the assigners.
    pub(super) async fn join(&self, number: usize, environment: &Environment) -> Result<Context> {
        let (plan, (storage, client)) = (self.plan()?, self.connect(environment)?);
        let control = Arc::new(Remote::join(client, number).await?);
        Ok(Context::new(plan, storage, control, environment, Failure::default()))
    }

    pub(crate) fn connect(&self, environment: &Environment) -> Result<(Storage, ServerClient)> {
        let storage = environment.storage(&self.0.location)?;
        Ok((storage.clone(), ServerClient::new(self.0.server.clone(), storage)?))
    }

    pub(crate) fn plan(&self) -> Result<Arc<Plan>> {
        let TicketContent { options, table, schema, sizes, .. } = &self.0;
        Plan::new(Settings::new(options)?, table.clone(), schema.parse()?, *sizes)
    }
}
