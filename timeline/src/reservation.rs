//! Keeps a table for a job that has it open only from time to time.
//!
//! Like a heartbeat, a reservation only prevents an accidental take-over. It lasts much longer, so that an idle
//! table costs few requests.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use weir_storage::{Clock, Result, Storage, Term, fail, new_uuid};

use crate::heartbeat::unix_seconds;
use crate::{TableContext, read_versioned, to_versioned};

const PATH: &str = ".hoodie/.weir/reserved.json";
const LIFETIME: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Record {
    job: String,
    run: Uuid,
    unix_seconds: u64,
}

impl Record {
    async fn load(storage: &Storage) -> Result<Option<Self>> {
        read_versioned(storage, PATH).await
    }

    fn age(&self, clock: &dyn Clock) -> Duration {
        crate::heartbeat::Heartbeat { unix_seconds: self.unix_seconds }.age(clock)
    }
}

/// Makes other jobs, alterations and restores refuse a table while its job has no sink open.
#[derive(Debug)]
pub struct TableReservation {
    context: TableContext,
    record: Record,
}

impl TableReservation {
    /// How often [`Self::renew`] must be called.
    pub const RENEWAL: Duration = Duration::from_secs(120);

    /// Reserves a table that `job` has just had open. This replaces any other reservation.
    pub async fn take(context: TableContext, job: String) -> Result<Self> {
        let record = Record {
            job,
            run: new_uuid(&*context.ids),
            unix_seconds: unix_seconds(&*context.clock),
        };
        context.storage.put(PATH, to_versioned(&record)).await.map(|()| Self { context, record })
    }

    /// Extends the reservation. Fails with [`Fenced`](weir_storage::ErrorKind::Fenced) if another job or a command has
    /// taken it away. Another run of the same job makes it fail with [`Owned`](weir_storage::ErrorKind::Owned), until
    /// that run has ended.
    pub async fn renew(&mut self) -> Result<()> {
        let TableContext { storage, clock, .. } = &self.context;
        let Some(stored) = Record::load(storage).await?.filter(|it| it.job == self.record.job)
        else {
            fail!(
                Fenced,
                "this job is fenced: another has taken {} over, or the table was deleted",
                storage.location()
            );
        };
        if stored.run != self.record.run && stored.age(&**clock) < LIFETIME {
            fail!(
                Owned,
                "another process runs the same job on {}. Stop one of the two",
                storage.location()
            );
        }
        if stored.age(&**clock) >= Self::RENEWAL / 2 {
            let renewed = Record { unix_seconds: unix_seconds(&**clock), ..self.record.clone() };
            storage.put(PATH, to_versioned(&renewed)).await?;
            self.record = renewed;
        }
        Ok(())
    }

    /// Gives the table up. The record stays as an expired one, so that an earlier run of the job can tell that nothing
    /// else has had the table.
    pub async fn release(self) -> Result<()> {
        let storage = &self.context.storage;
        if Record::load(storage).await?.is_some_and(|it| it.run == self.record.run) {
            storage.put(PATH, to_versioned(&Record { unix_seconds: 0, ..self.record })).await?;
        }
        Ok(())
    }
}

/// Fails if a job other than `job` has reserved the table. With `take_over`, it ends that reservation instead.
pub(crate) async fn clear_for(
    storage: &Storage,
    clock: &dyn Clock,
    job: &str,
    take_over: bool,
) -> Result<()> {
    match Record::load(storage).await?.filter(|it| it.job != job) {
        Some(other) if !take_over && other.age(clock) < LIFETIME => fail!(
            Owned,
            [
                format!(
                    "{} belongs to the job `{}`. Stop that job first. If it was killed, wait 5 minutes, or ",
                    storage.location(),
                    other.job
                ),
                Term::TakeOver
            ]
        ),
        Some(_) => storage.delete(&[PATH.to_owned()]).await,
        None => Ok(()),
    }
}
