//! The first error of a sink, which stops all its parts.

use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;
use weir_storage::{Error, Result, error};

// Not a `watch` channel, whose waiters wake in a random order that no seed replays.
#[derive(Clone, Debug, Default)]
pub(crate) struct Failure(Arc<(OnceLock<Error>, Notify)>);

impl Failure {
    /// Records an error, unless there is one. Returns the first.
    pub(crate) fn set(&self, error: Error) -> Error {
        let (first, waiters) = &*self.0;
        let first = first.get_or_init(|| error).clone();
        waiters.notify_waiters();
        first
    }

    /// Stops the parts without a fault of their own.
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

    /// Fails the sink if a write ends half way, since nobody then knows which rows were taken.
    pub(crate) fn unless_finished(&self) -> Unfinished {
        Unfinished(Some(self.clone()))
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

/// A write that is under way.
pub(crate) struct Unfinished(Option<Failure>);

impl Unfinished {
    pub(crate) fn finish(mut self) {
        self.0 = None;
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(failure) = &self.0 {
            failure.set(error!(
                Unavailable,
                "a write ended with only some of its rows taken. Open the sink again"
            ));
        }
    }
}
