//! Threads for CPU-heavy work, kept apart from the threads that wait for storage.
//!
//! They are a tokio runtime rather than a `rayon` pool, because the work is async: a merge awaits
//! its reads and uploads. A host can lend its own runtime, as the simulation does.

use tokio::runtime::{Builder, Handle, Runtime};
use weir_storage::{Result, error};

/// A runtime that the host has lent, or one of our own that shuts down when this is dropped.
#[derive(Debug)]
pub struct Threads {
    handle: Handle,
    own: Option<Runtime>,
}

impl Threads {
    /// Uses the `lent` runtime if there is one, and otherwise starts up to `count` threads.
    pub fn start(lent: Option<Handle>, count: usize, name: &str) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self::start_with(lent, count.min(cores), name, || ())
    }

    /// Like [`Self::start`], but with exactly `count` threads, each of which first calls `prepare`.
    pub(crate) fn start_with(
        lent: Option<Handle>,
        count: usize,
        name: &str,
        prepare: fn(),
    ) -> Result<Self> {
        if let Some(handle) = lent {
            return Ok(Self { handle, own: None });
        }
        let runtime = Builder::new_multi_thread()
            .worker_threads(count)
            .thread_name(name)
            .on_thread_start(prepare)
            .enable_time()
            .build();
        let runtime = runtime.map_err(|cause| {
            error!(Unavailable, "cannot start the threads `{name}`: {cause}").with_source(&cause)
        })?;
        Ok(Self { handle: runtime.handle().clone(), own: Some(runtime) })
    }

    /// Where to spawn the work.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // Dropping a runtime blocks, which is not allowed in async code.
        if let Some(runtime) = self.own.take() {
            runtime.shutdown_background();
        }
    }
}
