//! What ties the host's checkpoints to the table's commits.
//!
//! The host's own numbers begin anew with every fresh start, so they are never stored. A job counts
//! its commits on from the table's count instead.

use serde::{Deserialize, Serialize};
use weir_storage::Result;
use weir_timeline::{Positions, PreparedCommit, from_versioned, to_versioned};

use crate::Handle;

const SOURCE: &str = "flink";

/// What the host stores for a barrier.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Saved {
    pub(super) job: String,
    /// The table's count once `commits` are committed.
    pub(super) sequence: u64,
    pub(super) commits: Vec<PreparedCommit>,
}

impl Saved {
    pub(super) fn read(stored: &[u8]) -> Result<Self> {
        from_versioned("the sink's state", stored)
    }

    pub(super) fn handle(&self) -> Handle {
        Handle { commits: self.commits.clone() }
    }
}

/// What each commit stores.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) sequence: u64,
    pub(super) submission: String,
}

impl Mark {
    pub(super) fn read(positions: Option<&Positions>) -> Result<Self> {
        let stored = positions.and_then(|positions| positions.get(SOURCE));
        stored.map_or(Ok(Self::default()), |it| {
            from_versioned("the table's position `flink`", it.as_bytes())
        })
    }

    pub(super) fn to_positions(&self) -> Positions {
        Positions::from([(SOURCE.to_owned(), to_versioned(self))])
    }
}
