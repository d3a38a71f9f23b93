//! Tells the positions that say how far an input is loaded from the pipeline's other state.

use crate::cdc::{delivery, mirror, order, source_table};
use crate::pipeline::{changed_keys, dead_letters, rejected_keys, retraction, steps};
use crate::retype;
use crate::source::files::{loaded, position};
use crate::source::kafka::{cursor, tombstone};
use crate::transform::remembered;

/// Returns whether a position is only the pipeline's bookkeeping, and of no use to a person.
pub fn is_bookkeeping(key: &str, value: &str) -> bool {
    let state = [
        changed_keys::STORED,
        delivery::STORED,
        mirror::STORED,
        order::STORED,
        rejected_keys::STORED,
        remembered::STORED,
        retraction::STORED,
        retype::STORED,
        source_table::STORED,
        steps::SNAPSHOT_START,
    ];
    let prefixes = [
        cursor::ID_PREFIX,
        dead_letters::POSITION_PREFIX,
        position::FOLDER,
        tombstone::KEYS_PREFIX,
    ];
    state.contains(&key)
        || prefixes.iter().any(|prefix| key.starts_with(prefix))
        || loaded::is_bookkeeping(key, value)
}
