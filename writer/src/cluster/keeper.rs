//! The part behind all members, whose state the host stores.

use weir_storage::Result;
use weir_timeline::ServerClient;

use super::Host;
use super::cuts::Cut;
use super::protocol::{COMMIT, SAVE};
use crate::parts::Ticket;

/// Fetches the job's state at each barrier, and has it committed.
#[derive(Debug)]
pub struct Keeper {
    leader: ServerClient,
    /// The first barrier that came behind the last row.
    last_barrier: Option<u64>,
}

impl Keeper {
    /// Makes no request.
    pub fn new(ticket: &Ticket, host: Host) -> Result<Self> {
        Ok(Self { leader: ticket.connect(&host.environment)?.1, last_barrier: None })
    }

    /// Waits until all before a barrier is durable, and returns what the host must store for it:
    /// the files that are not yet committed.
    pub async fn save(&mut self, barrier: u64, has_input_ended: bool) -> Result<Vec<u8>> {
        if has_input_ended {
            // A host that has committed at the end, under a barrier of its own, may still take a savepoint.
            self.last_barrier = Some(self.last_barrier.map_or(barrier, |last| last.min(barrier)));
        }
        loop {
            if let Some(saved) =
                self.leader.post_json::<Option<String>>(SAVE, &self.cut(barrier)).await?
            {
                return Ok(saved.into_bytes());
            }
        }
    }

    /// The host has stored the state of this barrier.
    pub async fn commit(&self, barrier: u64) -> Result<()> {
        self.leader.post_json(COMMIT, &self.cut(barrier)).await
    }

    fn cut(&self, barrier: u64) -> Cut {
        if self.last_barrier.is_some_and(|last| last <= barrier) {
            Cut::End
        } else {
            Cut::Barrier(barrier)
        }
    }
}
