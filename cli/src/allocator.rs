//! The allocator, configured so that the memory it keeps for reuse fits under the ceiling.

// It is built without huge pages, since one used byte would keep a whole huge page resident.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A busy task frees up to about this much in a millisecond.
const FREED_BYTES_PER_MS: usize = 1 << 20;
/// A task of this size has room for the gaps between its allocations, and reuses what it frees.
const LARGE_TASK_BYTES: usize = 1 << 30;

/// Sets the purge delay so that freed memory goes back to the system before it exceeds its budget,
/// which is a sixteenth of a task. Returning it at once would cost a fifth of the throughput.
pub(crate) fn fit(task_bytes: usize) {
    let delay_ms = match task_bytes {
        ..LARGE_TASK_BYTES => task_bytes / 16 / FREED_BYTES_PER_MS,
        _ => 1000,
    };
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, delay_ms as _);
}
