//! Tells the positions that say how far an input is loaded from the pipeline's other state.

use crate::cdc::{delivery, order, source_table};
use crate::pipeline::{changed_keys, rejected_keys, steps};
use crate::retype;
use crate::source::files::loaded;
use crate::transform::remembered;

/// Returns whether a position is only the pipeline's bookkeeping, and of no use to a person.
pub fn is_bookkeeping(key: &str, value: &str) -> bool {
    let state = [
        changed_keys::STORED,
        delivery::STORED,
        order::STORED,
        rejected_keys::STORED,
        remembered::STORED,
        retype::STORED,
        source_table::STORED,
        steps::SNAPSHOT_START,
    ];
    state.contains(&key) || loaded::is_bookkeeping(key, value)
}
