//! The allocator, set so that what it keeps for reuse fits the memory ceiling.

// Built without huge pages, each of which would stay resident for its last used byte.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A busy task frees up to about this much in a millisecond.
const FREED_BYTES_PER_MS: usize = 1 << 20;

/// Has freed memory go back to the system before it exceeds the sixteenth of a task that the
/// budget leaves for it. Giving it back at once would cost a fifth of the speed.
pub(crate) fn fit(task_bytes: usize) {
    let delay_ms = (task_bytes / 16 / FREED_BYTES_PER_MS).min(1000);
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, delay_ms as _);
}
