//! Runs a request on the runtime, from a thread that may block.

use std::sync::mpsc;

use tokio::runtime::Handle;

/// Waits for `work`. Unlike the runtime's own `block_on`, this may be called within an `async` block.
pub(crate) fn wait_for<T: Send + 'static>(
    runtime: &Handle,
    work: impl Future<Output = T> + Send + 'static,
) -> std::io::Result<T> {
    let (done, outcome) = mpsc::channel();
    runtime.spawn(async move { done.send(work.await).is_ok() });
    outcome.recv().map_err(|_| std::io::Error::other("the runtime has stopped"))
}
