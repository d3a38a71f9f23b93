//! A write task in a process of its own.

use std::fmt;
use std::sync::Arc;

use object_store::ObjectStore;
use weir_storage::{Ids, Result, fail};
use weir_table::MemoryPool;

use super::{Keyed, Report, Ticket};
use crate::environment::Environment;
use crate::intake::Intake;
use crate::pending::{Pending, SerialQueue};
use crate::task::{Resources, Tasks};

/// Opens a [`Task`].
#[must_use]
pub struct TaskBuilder {
    ticket: Ticket,
    number: usize,
    pub(crate) environment: Environment,
    resources: Resources,
}

impl TaskBuilder {
    /// See [`SinkBuilder::store`](crate::SinkBuilder::store).
    pub fn store(mut self, store: Arc<dyn ObjectStore>) -> Self {
        self.environment.store = Some(store);
        self
    }

    /// Sets the source of the ids of new file groups. No two parts may produce the same id.
    pub fn ids(mut self, ids: Arc<dyn Ids>) -> Self {
        self.environment.ids = ids;
        self
    }

    /// See [`SinkBuilder::memory_pool`](crate::SinkBuilder::memory_pool).
    pub fn memory_pool(mut self, pool: Arc<dyn MemoryPool>) -> Self {
        self.resources.pool = Some(pool);
        self
    }

    /// Joins the job. Each number can join a coordinator only once.
    pub async fn open(self) -> Result<Task> {
        let Self { ticket, number, environment, resources } = self;
        if number >= ticket.tasks() {
            fail!(
                InvalidOptions,
                "there is no task {number}: the job has {}, numbered from 0",
                ticket.tasks()
            );
        }
        resources.check(&ticket.config()?.settings, 1)?;
        let context = ticket.join(number, &environment).await?;
        let tasks = Tasks::start(&context, number..number + 1, resources)?;
        let flushes = SerialQueue::start(context.storage.io());
        Ok(Task { number, intake: Intake::new(context, None, Some(tasks)), flushes })
    }
}

/// Buffers and writes the rows of the file groups that it owns.
pub struct Task {
    number: usize,
    intake: Intake,
    flushes: SerialQueue,
}

impl Task {
    /// Starts to build the task with this number.
    pub fn builder(ticket: &Ticket, number: usize) -> TaskBuilder {
        let (environment, resources) = Default::default();
        TaskBuilder { ticket: ticket.clone(), number, environment, resources }
    }

    /// Buffers rows. It waits while memory is full, the job's rate limit is reached, or compaction
    /// is too far behind. Cancelling the call fails the task.
    pub async fn write(&mut self, rows: Keyed) -> Result<()> {
        rows.write_to(&mut self.intake, self.number, false).await
    }

    /// Ends a checkpoint after the rows written so far. Writing can continue at once, and the
    /// report comes when those rows are durable.
    pub fn flush(&mut self) -> Pending<Report> {
        let reports = self.intake.barrier();
        self.flushes.push(async { Ok(Report(reports.await?.remove(0))) })
    }

    /// Drops the rows that were not flushed, and waits until no upload is under way.
    pub async fn close(self) {
        // Only an assigner can fail to close, and this intake has none.
        let _ = self.intake.close().await;
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("number", &self.number).finish_non_exhaustive()
    }
}
