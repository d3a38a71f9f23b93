//! SIGTERM and Ctrl-C.

use anyhow::Result;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// Completes once the process has been asked to stop.
pub(crate) type Stop = Shared<BoxFuture<'static, ()>>;

/// Returns a future that completes at the first signal, which also calls `on_stop`. A second signal
/// ends the process at once, as a crash would.
pub(crate) fn stop_signal(on_stop: impl FnOnce() + Send + 'static) -> Result<Stop> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (stop, stopped) = oneshot::channel();
    tokio::spawn(async move {
        let mut next = async || {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        next().await;
        tracing::info!("stopping. A second signal ends the run at once");
        // Nobody listens if the run has ended already.
        let _ = stop.send(());
        on_stop();
        next().await;
        std::process::exit(1);
    });
    Ok(stopped.map(drop).boxed().shared())
}
