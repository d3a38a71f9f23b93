//! Finds where Hudi Streamer has stopped reading a topic.

use weir_timeline::STREAMER_POSITION;
use weir_writer::Positions;

use crate::config::kafka::{Offsets, PartitionOffsets};

/// Returns Streamer's checkpoint, if it has made a commit since weir last read its topic.
pub(super) fn checkpoint(stored: &Positions) -> Option<&String> {
    stored.get(STREAMER_POSITION)
}

/// Returns the next offsets of `topic`, if the checkpoint is of that. It is such as `orders,0:120,1:98`.
pub(super) fn offsets(topic: &str, stored: &Positions) -> Option<Offsets> {
    let listed = checkpoint(stored)?.strip_prefix(topic)?.strip_prefix(',')?;
    listed.parse().ok().map(|PartitionOffsets(offsets)| offsets)
}

/// Returns the position that removes the checkpoint, once weir's own positions have taken it up.
pub(super) fn taken_up() -> (String, String) {
    (STREAMER_POSITION.to_owned(), String::new())
}
