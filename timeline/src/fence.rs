//! Telling a run that has been replaced from one that has met a real fault.
//!
//! A newer run rolls back the older one's files, and cleans and archives as it goes. An older run
//! that wakes from a pause so finds files missing and commits undone. Those errors would send its
//! operator after damage that does not exist, so each is checked against the decision log first.

use std::time::Duration;

use uuid::Uuid;
use weir_storage::{Error, ErrorKind, Result, Storage, error};

use crate::decisions::{DecisionLog, Owner, table_replaced};

/// How long the check may delay an error, which it does in full when the store is down.
const CHECK_TIME_MAX: Duration = Duration::from_secs(5);

/// What a run knows of its own place, by which it finds out whether it has lost it.
#[derive(Clone, Debug)]
pub struct Fence {
    pub(crate) storage: Storage,
    pub(crate) table: Option<Uuid>,
    pub(crate) owner: Owner,
    /// The owner that this run is to replace, until it has done so.
    pub(crate) predecessor: Option<Owner>,
}

impl Fence {
    /// The outcome of some work. If that has failed and the run has been replaced, the error says so.
    pub async fn explained<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let error = match work.await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        Err(self.explain(error).await)
    }

    /// An error of the kind [`ErrorKind::Fenced`] if the run has been replaced, and else `error`.
    pub async fn explain(&self, error: Error) -> Error {
        use ErrorKind::{Conflict, Corrupt, NotFound, Unavailable};
        if !matches!(error.kind(), Conflict | Corrupt | NotFound | Unavailable) {
            return error;
        }
        let log = tokio::time::timeout(CHECK_TIME_MAX, DecisionLog::load(&self.storage)).await;
        let Ok(Ok(log)) = log else { return error };
        match &log.log_state().owner {
            _ if self.table.is_some() && log.log_state().table != self.table => {
                table_replaced(&self.storage)
            }
            Some(other) if *other != self.owner && Some(other) != self.predecessor.as_ref() => {
                taken_over(&self.storage, &self.owner, Some(other))
            }
            _ => error,
        }
    }
}

/// The error of a run whose table has another owner.
pub(crate) fn taken_over(storage: &Storage, owner: &Owner, successor: Option<&Owner>) -> Error {
    let successor = match successor {
        Some(other) if other.job != owner.job => format!("the job `{}`", other.job),
        _ => format!("a newer run of the job `{}`", owner.job),
    };
    error!(
        Fenced,
        "this writer is fenced: {successor} has taken over {}. What was committed stays, and this \
         process must stop",
        storage.location()
    )
}
