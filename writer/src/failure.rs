//! The first error of a sink, which stops all its parts.
//!
//! This is not a `watch` channel, because those wake their waiters in a random order, which the
//! seeded simulation could not replay.

use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;
use weir_storage::{Error, Result, error};

#[derive(Clone, Debug, Default)]
pub(crate) struct Failure(Arc<(OnceLock<Error>, Notify)>);

impl Failure {
    /// Records an error unless one is recorded already, and returns the first.
    pub(crate) fn set(&self, error: Error) -> Error {
        let (first, waiters) = &*self.0;
        let first = first.get_or_init(|| error).clone();
        waiters.notify_waiters();
        first
    }

    /// Stops the parts although nothing has gone wrong.
    pub(crate) fn stop(&self) -> Error {
        self.set(error!(Unavailable, "the sink has stopped. Open it again"))
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.0.0.get().cloned().map_or(Ok(()), Err)
    }

    pub(crate) async fn wait(&self) -> Error {
        loop {
            let is_set = self.0.1.notified();
            match self.check() {
                Ok(()) => is_set.await,
                Err(error) => return error,
            }
        }
    }

    /// Runs a write. If that fails or is cancelled, the whole sink fails, because nobody knows which
    /// of its rows were taken.
    pub(crate) async fn unless_finished(
        &self,
        write: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let mut unfinished = Unfinished(Some(self));
        let outcome = write.await;
        unfinished.0 = None;
        outcome.map_err(|error| self.set(error))
    }

    /// Runs `work` until it ends or the sink fails.
    pub(crate) async fn or<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            error = self.wait() => Err(error),
            outcome = work => outcome,
        }
    }
}

/// Stops a sink's parts when their owner is dropped.
#[derive(Debug)]
pub(crate) struct StopOnDrop(pub(crate) Failure);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// Fails the sink if it is dropped in the middle of a write.
struct Unfinished<'a>(Option<&'a Failure>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(failure) = &self.0 {
            failure.set(error!(
                Unavailable,
                "a write ended with only some of its rows taken. Open the sink again"
            ));
        }
    }
}
