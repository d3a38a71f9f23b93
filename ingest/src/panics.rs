//! Turns the panics of other crates' decoders into errors.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use anyhow::{Result, anyhow};

/// Runs `decode`, and turns a panic into an error. Decoders of binary formats can panic on corrupt
/// data, and a dead thread must not be taken for the end of the input.
pub(crate) fn without_panic<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local!(static IS_CAUGHT: Cell<bool> = const { Cell::new(false) });
    // A panic that becomes an error need not print a backtrace too. All others still do.
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CAUGHT.get() {
                print(info);
            }
        }));
    });
    let was_caught = IS_CAUGHT.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_CAUGHT.set(was_caught);
    outcome.unwrap_or_else(|panic| {
        let text = (panic.downcast_ref::<String>().map(String::as_str))
            .or_else(|| panic.downcast_ref::<&str>().copied());
        Err(anyhow!("decoding failed: {}", text.unwrap_or("no reason given")))
    })
}
