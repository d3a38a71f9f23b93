//! Distinguishes the errors of a run that was replaced from real faults.
//!
//! A newer run rolls back the older one's files, and goes on to clean and archive. So an older run
//! that wakes from a pause finds files missing and commits undone. Such errors would suggest damage
//! that does not exist, so each is first checked against the decision log.

use std::time::Duration;

use uuid::Uuid;
use weir_storage::{Error, ErrorKind, Result, Storage, error};

use crate::decisions::{DecisionLog, Owner, table_replaced};

/// The longest that the check may delay an error. It takes this long when the store is down.
const CHECK_TIME_MAX: Duration = Duration::from_secs(5);

/// Lets a run find out whether it has lost the table to another run.
#[derive(Clone, Debug)]
pub struct Fence {
    pub(crate) storage: Storage,
    pub(crate) table: Option<Uuid>,
    pub(crate) owner: Owner,
    /// The owner that this run is to replace, until it has done so.
    pub(crate) predecessor: Option<Owner>,
}

impl Fence {
    /// Runs `work`, and passes its error through [`Self::explain`].
    pub async fn explained<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let error = match work.await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        Err(self.explain(error).await)
    }

    /// Returns an [`ErrorKind::Fenced`] error if the run has been replaced, and otherwise `error`.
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

/// The error for a run whose table has been taken over.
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
