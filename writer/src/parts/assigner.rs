//! The state index of a sink that runs in several processes.

use std::sync::Arc;

use object_store::ObjectStore;
use weir_storage::{Result, SystemClock, error, fail};

use super::{Keyed, Report, Ticket};
use crate::failure::Failure;
use crate::index::{self, Setting};
use crate::plan::Plan;

/// Opens an [`Assigner`].
#[must_use]
pub struct AssignerBuilder {
    ticket: Ticket,
    number: usize,
    store: Option<Arc<dyn ObjectStore>>,
}

impl AssignerBuilder {
    /// As [`SinkBuilder::store`](crate::SinkBuilder::store).
    pub fn store(self, store: Arc<dyn ObjectStore>) -> Self {
        Self { store: Some(store), ..self }
    }

    /// Joins the job, and brings its share of the index up to the table, which may take long. Each
    /// number can join a coordinator once.
    pub async fn open(self) -> Result<Assigner> {
        let (Self { ticket, number, store }, clock) = (self, Arc::new(SystemClock));
        let count = ticket.assigners();
        if number >= count {
            fail!(
                InvalidOptions,
                "there is no assigner {number}: the job has {count}, numbered from 0"
            );
        }
        let (context, _) = ticket.join(ticket.tasks() + number, store).await?;
        let (plan, failure) = (context.plan.clone(), context.failure.clone());
        let setting = Setting {
            context,
            clock,
            shard: (number, count),
            progress: None,
            flushes: Arc::default(),
        };
        Ok(Assigner { index: index::Assigner::open(setting, None).await?, plan, number, failure })
    }
}

/// Knows the file groups of some keys. Its memory is that which the tasks leave to the index.
#[derive(Debug)]
pub struct Assigner {
    index: index::Assigner,
    plan: Arc<Plan>,
    number: usize,
    failure: Failure,
}

impl Assigner {
    /// Begins to open the assigner with this number.
    pub fn builder(ticket: &Ticket, number: usize) -> AssignerBuilder {
        AssignerBuilder { ticket: ticket.clone(), number, store: None }
    }

    /// Splits a router's rows by task. Cancelling it fails the assigner.
    pub async fn assign(&mut self, rows: Keyed) -> Result<Vec<Keyed>> {
        self.failure.check()?;
        let (missing, routed) = (rows.missing.clone(), rows.open(&self.plan, self.number, true)?);
        let unfinished = self.failure.unless_finished();
        let placed = self.index.assign(routed).await.map_err(|error| self.failure.set(error))?;
        if self.index.holds_rows() {
            // Only the task of the old partition has those values, and no rows flow back from it.
            return Err(self.failure.set(error!(
                Unsupported,
                "a row changes its partition and lacks the column(s) `{}`, whose stored values a job \
                 of several processes cannot move. Give the rows those columns, or set \
                 write.missing.columns=null",
                missing.unwrap_or_default()
            )));
        }
        let shares = placed.by_task(self.plan.tasks)?;
        unfinished.finish();
        Ok(Keyed::each(shares, missing))
    }

    /// Ends a checkpoint behind the rows so far, which must reach their tasks before those are flushed.
    pub fn flush(&mut self) -> Result<Report> {
        self.failure.check().map(|()| Report(self.index.barrier()))
    }

    /// The index's compaction yields for as long as the result is held.
    pub(crate) fn flushing(&mut self) -> Arc<()> {
        self.index.flushing()
    }

    /// Keeps the index on local disk for the next run. Call it after the last commit, and before
    /// the coordinator is closed.
    pub async fn close(self) -> Result<()> {
        self.index.close().await
    }
}
