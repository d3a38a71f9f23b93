//! A write task in a process of its own.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use tokio::time::Instant;
use weir_storage::{Result, fail};
use weir_table::{MemoryPool, compact};

use super::{Keyed, Report, Ticket};
use crate::control::Remote;
use crate::pending::Queue;
use crate::router::Routed;
use crate::task::{Context, Resources, Tasks};
use crate::{Pending, rate};

/// How often a busy task asks whether compaction is too far behind.
const BACKLOG_POLL: Duration = Duration::from_millis(500);

/// Opens a [`Task`].
#[must_use]
pub struct TaskBuilder {
    ticket: Ticket,
    number: usize,
    store: Option<Arc<dyn ObjectStore>>,
    resources: Resources,
}

impl TaskBuilder {
    /// As [`SinkBuilder::store`](crate::SinkBuilder::store).
    pub fn store(self, store: Arc<dyn ObjectStore>) -> Self {
        Self { store: Some(store), ..self }
    }

    /// As [`SinkBuilder::memory_pool`](crate::SinkBuilder::memory_pool).
    pub fn memory_pool(mut self, pool: Arc<dyn MemoryPool>) -> Self {
        self.resources.pool = Some(pool);
        self
    }

    /// Joins the job. Each number can join a coordinator once.
    pub async fn open(self) -> Result<Task> {
        let Self { ticket, number, store, resources } = self;
        if number >= ticket.tasks() {
            fail!(
                InvalidOptions,
                "there is no task {number}: the job has {}, numbered from 0",
                ticket.tasks()
            );
        }
        resources.check(&ticket.plan()?.settings, 1)?;
        let (context, remote) = ticket.join(number, store).await?;
        let tasks = Tasks::start(&context, number..number + 1, resources)?;
        Ok(Task {
            number,
            tasks,
            remote,
            flushes: Queue::start(context.storage.io()),
            context,
            next_backlog_poll: Instant::now(),
        })
    }
}

/// Buffers and writes the rows of some file groups.
pub struct Task {
    number: usize,
    context: Context,
    remote: Arc<Remote>,
    tasks: Tasks,
    flushes: Queue,
    next_backlog_poll: Instant,
}

impl Task {
    /// Begins to open the task with this number.
    pub fn builder(ticket: &Ticket, number: usize) -> TaskBuilder {
        TaskBuilder { ticket: ticket.clone(), number, store: None, resources: Resources::default() }
    }

    /// Takes rows in. Waits while memory is spent, the job's rate limit holds rows back, or
    /// compaction is too far behind. Cancelling it fails the task.
    pub async fn write(&mut self, rows: Keyed) -> Result<()> {
        let Context { plan, failure, gaps, .. } = &self.context;
        let (missing, mut routed) = (rows.missing.clone(), rows.open(plan, self.number, false)?);
        if let Some(missing) = missing {
            routed.rows = gaps.mark_all(routed.rows, &missing)?;
        }
        let unfinished = failure.unless_finished();
        if Instant::now() >= self.next_backlog_poll {
            while self.remote.pushes_back().await? {
                tokio::time::sleep(BACKLOG_POLL).await;
            }
            self.next_backlog_poll = Instant::now() + BACKLOG_POLL;
        }
        let step_rows = rate::step_rows(plan.settings.rate_limit);
        for piece in routed.pieces(step_rows.unwrap_or(usize::MAX), self.tasks.piece_bytes()) {
            if step_rows.is_some() {
                self.remote.admit(piece.rows.num_rows()).await?;
            }
            self.tasks.write(0, Routed { rows: compact(piece.rows)?, ..piece }).await?;
        }
        unfinished.finish();
        Ok(())
    }

    /// Ends a checkpoint behind the rows written so far. Writing can go on at once, and the result
    /// comes when those rows are durable.
    pub fn flush(&mut self) -> Pending<Report> {
        let reports = self.tasks.barrier();
        self.flushes.push(async { Ok(Report(reports.await?.remove(0))) })
    }

    /// Drops the rows that no report holds, and waits until no upload is under way.
    pub async fn close(self) {
        self.tasks.stop().await;
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("number", &self.number).finish_non_exhaustive()
    }
}
