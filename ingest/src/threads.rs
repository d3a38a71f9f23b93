//! The threads that read and decode, which all pipelines of a process share.
//!
//! Such a thread blocks while its source is quiet or its sink is full, and one table that is stuck
//! must not hold the others up. So the pool has no fixed size: it reuses an idle thread, and
//! otherwise starts one. It is never shut down, since a thread may be waiting for standard input.

use std::io;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

/// This matches the stack of a main thread.
const STACK_BYTES: usize = 8 << 20;
const THREADS_MAX: usize = 1 << 16;
const START_TIME_MAX: Duration = Duration::from_secs(60);

/// Only the runtime's pool for blocking work is used.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_current_thread()
        .max_blocking_threads(THREADS_MAX)
        .thread_name("weir-read")
        .thread_stack_size(STACK_BYTES)
        .build()
        .expect("a runtime without drivers asks nothing of the system")
});

/// Starts `work`, and does not wait for its end. Its requests go to the caller's runtime.
pub(crate) fn spawn<T>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<()> {
    let (runtime, (started, has_started)) = (Handle::try_current().ok(), mpsc::sync_channel(0));
    POOL.spawn_blocking(move || {
        let _entered = runtime.as_ref().map(Handle::enter);
        started.send(()).map(|()| drop(work()))
    });
    // If the system refuses a thread, the pool queues the work behind threads that may wait for it.
    has_started.recv_timeout(START_TIME_MAX).map_err(|_| {
        io::Error::other("no thread could be started. Raise the process's limit on threads")
    })
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier};

    use super::*;

    #[tokio::test]
    async fn blocked_work_holds_no_other_work_up_and_has_the_callers_runtime() {
        let (all_started, (done, runtimes)) = (Arc::new(Barrier::new(20)), mpsc::channel());
        for _ in 0..20 {
            let (all_started, done) = (all_started.clone(), done.clone());
            spawn(move || {
                all_started.wait();
                done.send(Handle::current().id())
            })
            .unwrap();
        }
        assert_eq!(Vec::from_iter(runtimes.iter().take(20)), [Handle::current().id(); 20]);
    }
}
