//! What lets a part join its job.

use std::sync::Arc;

use object_store::ObjectStore;
use serde::{Deserialize, Serialize};
use weir_storage::{RandomIds, Result, Storage};
use weir_table::options::{Options, Settings};
use weir_table::{TableConfig, TableSchema};
use weir_timeline::{ServerAddress, ServerClient, open_storage};

use super::{decode, encode};
use crate::control::Remote;
use crate::coordinator::running::Running;
use crate::failure::Failure;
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
    schema: String,
    field_ids: String,
    pub(crate) sizes: (usize, usize),
    assigners: usize,
    server: ServerAddress,
    #[serde(skip)]
    pub(crate) scope: Option<u64>,
}

impl Ticket {
    pub(crate) fn new(running: &Running, location: &str, options: Options) -> Self {
        let (plan, storage) = (running.plan(), running.storage());
        Self(TicketContent {
            location: if storage.is_local() { storage.location() } else { location }.to_owned(),
            options,
            table: plan.table.clone(),
            schema: plan.schema.avro(),
            field_ids: plan.schema.field_ids(),
            sizes: (plan.tasks, plan.task_bytes),
            assigners: plan.assigners(),
            server: running.address().expect("a coordinator of remote tasks has a server").clone(),
            scope: None,
        })
    }

    /// How many tasks the host must run; their numbers start at 0.
    pub fn tasks(&self) -> usize {
        self.0.sizes.0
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
    pub(super) async fn join(
        &self,
        number: usize,
        store: Option<Arc<dyn ObjectStore>>,
    ) -> Result<(Context, Arc<Remote>)> {
        let (plan, (storage, client)) = (self.plan()?, self.connect(store)?);
        let remote = Arc::new(Remote(client));
        remote.enlist(number).await?;
        let (ids, failure, gaps) = (Arc::new(RandomIds), Failure::default(), Arc::default());
        Ok((Context { plan, storage, control: remote.clone(), ids, failure, gaps }, remote))
    }

    pub(crate) fn connect(
        &self,
        store: Option<Arc<dyn ObjectStore>>,
    ) -> Result<(Storage, ServerClient)> {
        let storage = open_storage(&self.0.location, store)?.scoped(self.0.scope);
        Ok((storage.clone(), ServerClient::new(self.0.server.clone(), storage)?))
    }

    pub(crate) fn plan(&self) -> Result<Arc<Plan>> {
        let TicketContent { options, table, schema, field_ids, sizes, .. } = &self.0;
        let schema = TableSchema::from_avro(schema)?.with_field_ids(Some(field_ids))?;
        Plan::new(Settings::new(options)?, table.clone(), schema, *sizes)
    }
}
