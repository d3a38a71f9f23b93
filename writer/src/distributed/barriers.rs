//! Decides which of the host's barriers end a checkpoint.
//!
//! A barrier that the host aborts may reach some subtasks and not others. All subtasks must still
//! end the same number of checkpoints, so one that missed a barrier ends that checkpoint later, at
//! whatever row it has reached. That is safe, because the next barrier's state covers both.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// What the host tells a [`Subtask`](super::Subtask) about checkpoints.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CheckpointEvent {
    /// The barrier with this id has arrived after the rows so far. Ids must increase.
    Barrier(u64),
    /// The checkpoint with this id is aborted, and its barrier may never arrive.
    Aborted(u64),
    /// The input has ended.
    End,
}

/// Where a subtask ends a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum CheckpointBoundary {
    Barrier(u64),
    /// At any row, to make up for a barrier that the subtask missed.
    Late,
    /// After the subtask's last row.
    End,
}

#[derive(Debug, Default)]
pub(super) struct Barriers {
    /// For each barrier that ends a checkpoint, the number of checkpoints up to and including it.
    counts: BTreeMap<u64, u64>,
    aborted: BTreeSet<u64>,
}

impl Barriers {
    /// Returns the checkpoints that a subtask must end at a barrier, if it has `ended` so many.
    pub(super) fn at_barrier(&mut self, barrier: u64, ended: u64) -> Vec<CheckpointBoundary> {
        // If another subtask has passed a later barrier without this one, this one cannot complete.
        let is_newest = self.counts.last_key_value().is_none_or(|(last, _)| *last < barrier);
        if is_newest && !self.aborted.contains(&barrier) {
            self.counts.insert(barrier, self.begun() + 1);
        }
        self.due(ended, Some(barrier))
    }

    /// Like [`Self::at_barrier`], for a subtask that is told that a barrier is aborted.
    pub(super) fn at_abort(&mut self, barrier: u64, ended: u64) -> Vec<CheckpointBoundary> {
        self.aborted.insert(barrier);
        self.due(ended, None)
    }

    fn due(&self, ended: u64, reached: Option<u64>) -> Vec<CheckpointBoundary> {
        let ahead = self.counts.iter().filter(|(_, count)| **count > ended).map(|(id, _)| *id);
        ahead
            .take_while(|id| Some(*id) <= reached || self.aborted.contains(id))
            .map(|id| {
                if Some(id) == reached {
                    CheckpointBoundary::Barrier(id)
                } else {
                    CheckpointBoundary::Late
                }
            })
            .collect()
    }

    /// The number of checkpoints that the fastest subtask has ended at a barrier.
    pub(super) fn begun(&self) -> u64 {
        self.ended_by(u64::MAX)
    }

    /// The number of checkpoints that end at or before this barrier.
    pub(super) fn ended_by(&self, barrier: u64) -> u64 {
        self.counts.range(..=barrier).next_back().map_or(0, |(_, count)| *count)
    }

    /// Forgets the barriers before one that every subtask has passed.
    pub(super) fn complete(&mut self, barrier: u64) {
        let count = self.ended_by(barrier);
        self.counts.retain(|_, later| *later >= count);
        self.aborted.retain(|later| *later > barrier);
    }
}

#[cfg(test)]
mod tests {
    use super::CheckpointBoundary::{Barrier, Late};
    use super::*;

    #[test]
    fn a_subtask_makes_up_for_a_missed_barrier_at_the_next() {
        let mut barriers = Barriers::default();
        assert_eq!(barriers.at_barrier(5, 0), [Barrier(5)]);
        assert_eq!(barriers.at_barrier(7, 0), [Late, Barrier(7)]);
        assert_eq!(barriers.at_barrier(6, 1), []);
        assert_eq!(barriers.at_barrier(7, 1), [Barrier(7)]);
        barriers.complete(7);
        assert_eq!((barriers.at_barrier(8, 2), barriers.ended_by(8)), (vec![Barrier(8)], 3));
    }

    #[test]
    fn an_abort_never_ends_a_checkpoint_whose_barrier_is_still_to_come() {
        let mut barriers = Barriers::default();
        barriers.at_barrier(1, 0);
        barriers.at_barrier(2, 1);
        assert_eq!(barriers.at_abort(2, 0), []);
        assert_eq!(barriers.at_barrier(1, 0), [Barrier(1), Late]);
        assert_eq!(barriers.at_abort(3, 2), []);
        assert_eq!(barriers.at_barrier(3, 2), []);
    }
}
