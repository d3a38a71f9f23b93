//! Background jobs that run in the order in which they were queued.
//!
//! Checkpoints must be prepared and committed in order, whether or not the host awaits them. Spawned
//! tokio tasks have no order, and an ordered stream only runs while it is polled.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use weir_storage::{Result, error};

/// The outcome of work that has started. The work continues whether this is awaited or dropped.
#[derive(Debug)]
#[must_use = "only its outcome says whether the rows are safe"]
pub struct Pending<T>(oneshot::Receiver<Result<T>>);

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let stopped = |_| Err(error!(Unavailable, "the sink has stopped. Open it again"));
        self.0.poll_unpin(context).map(|outcome| outcome.unwrap_or_else(stopped))
    }
}

/// Runs jobs one after another.
#[derive(Debug)]
pub(crate) struct SerialQueue(mpsc::UnboundedSender<BoxFuture<'static, ()>>);

impl SerialQueue {
    pub(crate) fn start(runtime: &Handle) -> Self {
        let (jobs, mut queue) = mpsc::unbounded_channel::<BoxFuture<'static, ()>>();
        runtime.spawn(async move {
            while let Some(job) = queue.recv().await {
                job.await;
            }
        });
        Self(jobs)
    }

    pub(crate) fn push<T: Send + 'static>(
        &self,
        job: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Pending<T> {
        let (reply, outcome) = oneshot::channel();
        // If the queue has stopped, the `Pending` reports that.
        let _ = self.0.send(job.map(|outcome| drop(reply.send(outcome))).boxed());
        Pending(outcome)
    }

    /// Waits for the jobs so far.
    pub(crate) async fn drain(&self) {
        // This fails only if the queue has stopped, and then no job is left to wait for.
        let _ = self.push(async { Ok(()) }).await;
    }
}
