//! A write task or an assigner, which ends its checkpoints where the coordinator says.

use futures::FutureExt;
use futures::future::BoxFuture;
use weir_storage::Result;
use weir_timeline::ServerClient;

use super::barriers::{CheckpointBoundary, CheckpointEvent};
use super::host::Host;
use super::layout;
use super::protocol::{BOUNDARIES, REPORT, ReportMessage};
use crate::failure::Failure;
use crate::parts::{Assigner, Keyed, Report, Task, Ticket};
use crate::pending::SerialQueue;

#[derive(Debug)]
enum Stage {
    Assign(Box<Assigner>),
    Write(Box<Task>),
}

/// One parallel instance of the assign or the write operator. It takes keyed rows, and reports each
/// checkpoint to the coordinator in the background.
#[derive(Debug)]
pub struct Subtask {
    stage: Stage,
    coordinator: ServerClient,
    /// The number of checkpoints that this subtask has ended.
    checkpoints: u64,
    has_input_ended: bool,
    reports: SerialQueue,
    failure: Failure,
}

impl Subtask {
    /// Joins the job as the assigner with this number, and bootstraps its shard of the index.
    pub async fn open_assigner(ticket: &Ticket, number: usize, host: Host) -> Result<Self> {
        let mut ticket = host.adapt(ticket);
        ticket.0.sizes.bytes =
            layout::task_bytes_for_assigner(&*ticket.config()?, host.memory_bytes);
        let mut builder = Assigner::builder(&ticket, number);
        builder.environment = host.environment.clone();
        Self::new(Stage::Assign(builder.open().await?.into()), &ticket, &host)
    }

    /// Joins the job as the write task with this number.
    pub async fn open_write_task(ticket: &Ticket, number: usize, host: Host) -> Result<Self> {
        let mut ticket = host.adapt(ticket);
        ticket.0.sizes.bytes = layout::task_bytes_for_writer(&*ticket.config()?, host.memory_bytes);
        let mut builder = Task::builder(&ticket, number);
        builder.environment = host.environment.clone();
        Self::new(Stage::Write(builder.open().await?.into()), &ticket, &host)
    }

    fn new(stage: Stage, ticket: &Ticket, host: &Host) -> Result<Self> {
        let (storage, coordinator) = ticket.connect(&host.environment)?;
        let (reports, failure) = (SerialQueue::start(storage.io()), Failure::default());
        Ok(Self { stage, coordinator, checkpoints: 0, has_input_ended: false, reports, failure })
    }

    /// Takes rows in. An assigner returns them split by write task, and a write task returns none.
    /// Cancelling the call fails the subtask.
    pub async fn process(&mut self, rows: Keyed) -> Result<Vec<Keyed>> {
        self.failure.check()?;
        match &mut self.stage {
            Stage::Assign(assigner) => assigner.assign(rows).await,
            Stage::Write(task) => task.write(rows).await.map(|()| Vec::new()),
        }
    }

    /// Handles a checkpoint event. Files are written in the background, so rows can follow at once.
    /// Only at the end of the input does this wait until the coordinator has all reports.
    pub async fn notify(&mut self, event: CheckpointEvent) -> Result<()> {
        self.failure.check()?;
        if self.has_input_ended {
            return Ok(());
        }
        let boundaries: Vec<CheckpointBoundary> =
            self.coordinator.post_json(BOUNDARIES, &(event, self.checkpoints)).await?;
        for boundary in boundaries {
            self.checkpoints += 1;
            let (report, coordinator, failure) =
                (self.flush(), self.coordinator.clone(), self.failure.clone());
            // An error is recorded in `failure`, so nobody needs to await the outcome.
            drop(self.reports.push(async move {
                let message = ReportMessage { boundary, report: report.await.map(|it| it.0) };
                coordinator.post_json::<()>(REPORT, &message).await.map_err(|it| failure.set(it))
            }));
        }
        if matches!(event, CheckpointEvent::End) {
            self.has_input_ended = true;
            self.reports.drain().await;
        }
        self.failure.check()
    }

    fn flush(&mut self) -> BoxFuture<'static, Result<Report>> {
        match &mut self.stage {
            Stage::Write(task) => task.flush().boxed(),
            Stage::Assign(assigner) => std::future::ready(assigner.flush()).boxed(),
        }
    }

    /// Drops the rows that no checkpoint holds. An assigner saves its index on local disk if all of
    /// it is committed.
    pub async fn close(self) -> Result<()> {
        match self.stage {
            Stage::Assign(assigner) => assigner.close().await,
            Stage::Write(task) => task.close().map(Ok).await,
        }
    }
}
