//! A sink's parts, for a host that runs them in separate processes.
//!
//! The parts share nothing but the messages in this module, which the host carries as bytes:
//!
//! 1. One process opens the [`Coordinator`], and hands its [`Ticket`] to all others.
//! 2. Each [`Router`] turns batches into [`Keyed`] rows, which the host brings to the [`Task`] that
//!    they name. Rows of one key must keep their order.
//!    Where the ticket has [`Assigner`]s, a router's rows name one of those, which gives them their tasks.
//! 3. At a checkpoint every assigner and then every task is flushed, and all their [`Report`]s go to
//!    the coordinator.
//!
//! If any part fails, the host stops them all, and starts again with a new coordinator. Messages
//! pass between processes of one release, and are not for storing.

mod assigner;
mod rows;
mod task;
mod ticket;

use serde::Serialize;
use serde::de::DeserializeOwned;
use weir_storage::{Error, Result, error};
use weir_timeline::Positions;

use crate::coordinator::running::RunningCoordinator;
use crate::{Handle, Pending, Stats};

pub use self::assigner::{Assigner, AssignerBuilder};
pub use self::rows::{Keyed, Router};
pub use self::task::{Task, TaskBuilder};
pub use self::ticket::Ticket;

const RELEASE: &str = env!("CARGO_PKG_VERSION");

fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&(RELEASE, message)).expect("messages have string keys")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match serde_json::from_slice::<(String, T)>(bytes) {
        Ok((release, message)) if release == RELEASE => Ok(message),
        _ => Err(unreadable()),
    }
}

fn unreadable() -> Error {
    error!(
        InvalidOptions,
        "a message is damaged, or from another job or release of weir. Run the same release in every process"
    )
}

/// Opens instants, keeps markers, commits, and runs the table services. It is opened by
/// [`SinkBuilder::open_coordinator`](crate::SinkBuilder::open_coordinator).
///
/// Tasks reach it over HTTP, on loopback unless `hoodie.embed.timeline.server.host` is set.
#[derive(Debug)]
pub struct Coordinator {
    running: RunningCoordinator,
    ticket: Ticket,
}

impl Coordinator {
    pub(crate) fn new(ticket: Ticket, running: RunningCoordinator) -> Self {
        Self { running, ticket }
    }

    /// The ticket with which routers, assigners and tasks join this job.
    pub fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    /// See [`Sink::positions`](crate::Sink::positions).
    pub fn positions(&self) -> &Positions {
        &self.running.positions
    }

    /// Prepares the next checkpoint from one report of each task and assigner. See
    /// [`Sink::prepare`](crate::Sink::prepare).
    pub fn prepare(
        &mut self,
        reports: impl IntoIterator<Item = Report>,
        positions: Positions,
    ) -> Pending<Handle> {
        let reports = reports.into_iter().map(|report| report.0).collect();
        self.running.prepare(std::future::ready(Ok(reports)), positions, true)
    }

    /// See [`Sink::commit`](crate::Sink::commit).
    pub fn commit(&self, handle: &Handle) -> Pending<()> {
        self.running.commit(std::future::ready(Ok(handle.clone())))
    }

    /// Waits for the commits that have begun, rolls back what is not prepared, and releases the
    /// table. It then makes one full pass of the table services. Close the tasks first.
    pub async fn close(self) -> Result<Stats> {
        match self.running.settle().await {
            Ok(()) => {
                self.running.release().await?;
                self.running.finish(std::future::pending()).await
            }
            Err(error) => Err(self.running.abort_because(error).await),
        }
    }
}

/// What one task or assigner has done for one checkpoint.
#[derive(Clone, Debug)]
pub struct Report(pub(crate) crate::report::Report);

impl Report {
    /// Serialises the report for another process.
    pub fn to_bytes(&self) -> Vec<u8> {
        encode(&self.0)
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        decode(bytes).map(Self)
    }
}
