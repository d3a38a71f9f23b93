//! The operator after all subtasks, whose state the host stores.

use weir_storage::Result;
use weir_timeline::ServerClient;

use super::barriers::CheckpointBoundary;
use super::host::Host;
use super::protocol::{COMMIT, SNAPSHOT};
use crate::parts::Ticket;

/// Fetches the job's state at each barrier, and commits it once the host has stored it.
#[derive(Debug)]
pub struct Committer {
    coordinator: ServerClient,
    /// The first barrier that arrived after the end of the input.
    final_barrier: Option<u64>,
}

impl Committer {
    /// Creates the job's committer, without contacting the coordinator.
    pub fn new(ticket: &Ticket, host: Host) -> Result<Self> {
        Ok(Self { coordinator: ticket.connect(&host.environment)?.1, final_barrier: None })
    }

    /// Waits until all rows before a barrier are durable, and returns the state that the host must
    /// store for it. The state lists the files that are not committed yet.
    pub async fn snapshot(&mut self, barrier: u64, has_input_ended: bool) -> Result<Vec<u8>> {
        if has_input_ended {
            // A host that made its final commit under a made-up barrier may still take a savepoint.
            self.final_barrier = Some(self.final_barrier.map_or(barrier, |it| it.min(barrier)));
        }
        loop {
            let state: Option<String> =
                self.coordinator.post_json(SNAPSHOT, &self.boundary(barrier)).await?;
            if let Some(state) = state {
                return Ok(state.into_bytes());
            }
        }
    }

    /// Commits all rows before a barrier whose state the host has stored. It is safe to repeat.
    /// The commit after the end of the input also releases the table.
    pub async fn commit(&self, barrier: u64) -> Result<()> {
        self.coordinator.post_json(COMMIT, &self.boundary(barrier)).await
    }

    fn boundary(&self, barrier: u64) -> CheckpointBoundary {
        match self.final_barrier {
            Some(last) if last <= barrier => CheckpointBoundary::End,
            _ => CheckpointBoundary::Barrier(barrier),
        }
    }
}
