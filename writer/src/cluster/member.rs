//! A write task or an assigner, which ends its checkpoints where the leader says.

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use weir_storage::Result;
use weir_timeline::ServerClient;

use super::cuts::Cut;
use super::protocol::{DELIVER, DUE, Delivery, PREPARED};
use super::{Host, outline};
use crate::failure::Failure;
use crate::parts::{Assigner, Keyed, Report, Task, Ticket};
use crate::pending::Queue;

/// What the host tells a member.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Event {
    /// The barrier with this number has come behind the rows so far. Numbers rise.
    Barrier(u64),
    /// That one will never complete, and may never come.
    Aborted(u64),
    /// No more rows come.
    End,
}

#[derive(Debug)]
enum Part {
    Assigner(Box<Assigner>),
    Task(Box<Task>),
}

/// Takes keyed rows, and reports to the leader in the background.
#[derive(Debug)]
pub struct Member {
    part: Part,
    leader: ServerClient,
    /// How many checkpoints it has ended.
    ended: u64,
    has_ended: bool,
    deliveries: Queue,
    failure: Failure,
}

impl Member {
    /// Joins the job as the write task, or the assigner, with this number.
    pub async fn open(
        ticket: &Ticket,
        number: usize,
        is_assigner: bool,
        host: Host,
    ) -> Result<Self> {
        let mut ticket = host.adapt(ticket);
        ticket.0.sizes.1 = outline::task_bytes(&*ticket.plan()?, is_assigner, host.memory_bytes);
        let (storage, leader) = ticket.connect(&host.environment)?;
        let part = if is_assigner {
            let mut builder = Assigner::builder(&ticket, number);
            builder.environment = host.environment;
            Part::Assigner(builder.open().await?.into())
        } else {
            let mut builder = Task::builder(&ticket, number);
            builder.environment = host.environment;
            Part::Task(builder.open().await?.into())
        };
        let (deliveries, failure) = (Queue::start(storage.io()), Failure::default());
        Ok(Self { part, leader, ended: 0, has_ended: false, deliveries, failure })
    }

    /// Returns the rows that go on to write tasks, which is none from one of those.
    pub async fn take(&mut self, rows: Keyed) -> Result<Vec<Keyed>> {
        self.failure.check()?;
        match &mut self.part {
            Part::Assigner(assigner) => assigner.assign(rows).await,
            Part::Task(task) => task.write(rows).await.map(|()| Vec::new()),
        }
    }

    /// Rows can follow at once. Only at the end does this wait until the leader has all reports.
    pub async fn pass(&mut self, event: Event) -> Result<()> {
        self.failure.check()?;
        if self.has_ended {
            return Ok(());
        }
        for cut in self.leader.post_json::<Vec<Cut>>(DUE, &(event, self.ended)).await? {
            self.ended += 1;
            let (report, leader, failure) =
                (self.flush(), self.leader.clone(), self.failure.clone());
            let _shows_as_the_failure = self.deliveries.push(async move {
                let delivery = Delivery { cut, report: report.await.map(|report| report.0) };
                leader.post_json::<()>(DELIVER, &delivery).await.map_err(|error| failure.set(error))
            });
        }
        if matches!(event, Event::End) {
            self.has_ended = true;
            self.deliveries.drain().await;
        }
        self.failure.check()
    }

    fn flush(&mut self) -> BoxFuture<'static, Result<Report>> {
        match &mut self.part {
            Part::Task(task) => task.flush().boxed(),
            Part::Assigner(assigner) => {
                let report = assigner.flush();
                let (flushing, leader, ended) =
                    (assigner.intake.pause_index_compaction(), self.leader.clone(), self.ended);
                tokio::spawn(async move {
                    let _the_index_yields = flushing;
                    leader.post_json::<bool>(PREPARED, &ended).await
                });
                std::future::ready(report).boxed()
            }
        }
    }

    /// Drops the rows that no report holds. An assigner keeps its index if that is all committed.
    pub async fn close(self) -> Result<()> {
        match self.part {
            Part::Assigner(assigner) => assigner.close().await,
            Part::Task(task) => task.close().map(Ok).await,
        }
    }
}
