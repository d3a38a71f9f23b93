//! The two records that tie the host's checkpoints to the table's commits.
//!
//! The host's checkpoint ids restart with every fresh submission, so they are never stored. A job
//! instead continues the count of commits that it finds in the table.

use serde::{Deserialize, Serialize};
use weir_storage::Result;
use weir_timeline::{Positions, PreparedCommit, from_versioned, to_versioned};

use crate::Handle;

const POSITION_NAME: &str = "flink";

/// The state that the host stores at a barrier. Savepoints hold its field names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CommitterState {
    pub(super) job: String,
    /// The table's count of commits from Flink, once `commits` are committed.
    pub(super) sequence: u64,
    pub(super) commits: Vec<PreparedCommit>,
}

impl CommitterState {
    pub(super) fn read(stored: &[u8]) -> Result<Self> {
        from_versioned("the sink's state", stored)
    }

    pub(super) fn handle(&self) -> Handle {
        Handle { commits: self.commits.clone() }
    }
}

/// The source position that each commit stores in the table.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct FlinkPosition {
    pub(super) sequence: u64,
    pub(super) submission: String,
}

impl FlinkPosition {
    pub(super) fn read(positions: Option<&Positions>) -> Result<Self> {
        let stored = positions.and_then(|positions| positions.get(POSITION_NAME));
        stored.map_or(Ok(Self::default()), |it| {
            from_versioned("the table's position `flink`", it.as_bytes())
        })
    }

    pub(super) fn to_positions(&self) -> Positions {
        Positions::from([(POSITION_NAME.to_owned(), to_versioned(self))])
    }
}
