//! One shard of the state index, in a process of its own.

use std::sync::Arc;

use object_store::ObjectStore;
use weir_storage::{Clock, Ids, Result, fail};

use super::{Keyed, Report, Ticket};
use crate::environment::Environment;
use crate::index::{self, IndexSetup, Shard};
use crate::intake::Intake;

/// Opens an [`Assigner`].
#[must_use]
pub struct AssignerBuilder {
    ticket: Ticket,
    number: usize,
    pub(crate) environment: Environment,
}

impl AssignerBuilder {
    /// See [`SinkBuilder::store`](crate::SinkBuilder::store).
    pub fn store(mut self, store: Arc<dyn ObjectStore>) -> Self {
        self.environment.store = Some(store);
        self
    }

    /// Sets the clock by which index entries expire.
    pub fn clock(mut self, clock: Arc<dyn Clock>) -> Self {
        self.environment.clock = clock;
        self
    }

    /// Sets the source of the ids of new file groups. No two parts may produce the same id.
    pub fn ids(mut self, ids: Arc<dyn Ids>) -> Self {
        self.environment.ids = ids;
        self
    }

    /// Joins the job and bootstraps this shard of the index from the table, which may take long.
    /// Each number can join a coordinator only once.
    pub async fn open(self) -> Result<Assigner> {
        let Self { ticket, number, environment } = self;
        let count = ticket.assigners();
        if number >= count {
            fail!(
                InvalidOptions,
                "there is no assigner {number}: the job has {count}, numbered from 0"
            );
        }
        let context = ticket.join(ticket.tasks() + number, &environment).await?;
        let setup = IndexSetup::remote(context.clone(), Shard { number, count });
        let index = index::Assigner::open(setup, None).await?;
        Ok(Assigner { intake: Intake::new(context, Some(index), None), number })
    }
}

/// Finds the file group of each key in its shard. It uses the memory that the write tasks leave to
/// the index.
#[derive(Debug)]
pub struct Assigner {
    pub(crate) intake: Intake,
    number: usize,
}

impl Assigner {
    /// Starts to build the assigner with this number.
    pub fn builder(ticket: &Ticket, number: usize) -> AssignerBuilder {
        AssignerBuilder { ticket: ticket.clone(), number, environment: Environment::default() }
    }

    /// Splits a router's rows by write task. The results for one task must reach it in this order.
    /// Cancelling the call fails the assigner.
    pub async fn assign(&mut self, rows: Keyed) -> Result<Vec<Keyed>> {
        rows.write_to(&mut self.intake, self.number, true).await?;
        self.intake.settle_moves().await?;
        // Every value of a key passes through its assigner, so a column that the assigner does not
        // know has no stored value to keep.
        Ok(Keyed::each(self.intake.take_outbox(), &self.intake.context().masks, false))
    }

    /// Ends a checkpoint after the rows so far. Those must reach their tasks before the tasks are
    /// flushed.
    pub fn flush(&mut self) -> Result<Report> {
        self.intake.context().failure.check()?;
        Ok(Report(self.intake.assigner_barrier().expect("this intake has an assigner")))
    }

    /// Saves the index on local disk for the next run. Call this after the last commit, and before
    /// the coordinator is closed.
    pub async fn close(self) -> Result<()> {
        self.intake.close().await
    }
}
