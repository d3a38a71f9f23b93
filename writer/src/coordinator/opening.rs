//! Opens the instant of each checkpoint, when its turn has come.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::MutexGuard;
use tokio::time::timeout;
use weir_storage::{Error, Result, fail};
use weir_timeline::InstantTime;

use super::{Checkpoints, Coordination, CoordinatorState};
use crate::control::InstantGrant;

/// For a gap between writes, a new one waits this long until the earlier checkpoints are prepared, and
/// then [`GAP_COMMIT_WAIT`] until they are committed. Both are limited, since the host may itself be
/// waiting for the new write.
const GAP_PREPARE_WAIT: Duration = Duration::from_secs(240);
const GAP_COMMIT_WAIT: Duration = Duration::from_secs(10);

/// Each missed gap doubles the wait for the commit, and the job stops when it has missed this many in a row.
/// Both waits together must stay within the 10 minutes for which a task waits for the timeline server.
const MISSED_GAPS_MAX: u32 = 6;

/// The waits for a gap that have run out since the last gap.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MissedGaps {
    count: u32,
    /// The job's newest commit when it last missed a gap. It waits for no gap until it has committed again,
    /// because a host may need several checkpoints for that.
    after: Option<InstantTime>,
}

impl Checkpoints {
    /// Instants are opened in the order of their checkpoints, and two at most are written at once.
    fn may_open(&self, checkpoint: u64) -> bool {
        checkpoint <= self.next
            || checkpoint == self.next + 1 && self.instants.contains_key(&self.next)
    }

    fn has_opened(&self, checkpoint: u64) -> bool {
        checkpoint < self.next || self.instants.contains_key(&checkpoint)
    }
}

impl Coordination {
    pub(crate) async fn instant(self: Arc<Self>, checkpoint: u64) -> Result<InstantGrant> {
        loop {
            let has_waited_in_vain = self.turn_of(checkpoint).await?;
            let this = self.clone();
            // This runs on its own task, so that a cancelled caller cannot leave the instant half
            // opened.
            let opening = self.storage.io().spawn(async move {
                let state = &mut *this.state.lock().await;
                let opened = this.open(state, checkpoint, has_waited_in_vain).await;
                let instant = opened.map_err(|error| this.failure.set(error))?;
                let client = state.committer.meta_client();
                Ok(instant.map(|instant| InstantGrant {
                    instant,
                    committed_through: state.committed_through,
                    looks_up_logs: client.last_log(None, instant).is_some(),
                    guards_base_files: client.guards_base_files(),
                }))
            });
            if let Some(grant) = opening.await.map_err(Error::internal)?.transpose() {
                return grant;
            }
        }
    }

    /// Like [`Self::instant`], for a caller that is never cancelled and goes on to use the state.
    pub(super) async fn open_and_lock(
        &self,
        checkpoint: u64,
    ) -> Result<MutexGuard<'_, CoordinatorState>> {
        loop {
            let has_waited_in_vain = self.turn_of(checkpoint).await?;
            let mut state = self.state.lock().await;
            if self.open(&mut state, checkpoint, has_waited_in_vain).await?.is_some() {
                return Ok(state);
            }
        }
    }

    /// Whether a compaction waits until the open writes are committed.
    pub(crate) async fn owes_gap(&self) -> bool {
        self.state.lock().await.committer.meta_client().owes_gap()
    }

    async fn until(&self, holds: impl Fn(&CoordinatorState) -> bool) {
        loop {
            let advanced = self.advanced.notified();
            if holds(&*self.state.lock().await) {
                return;
            }
            advanced.await;
        }
    }

    fn must_wait_for_gap(&self, state: &CoordinatorState, checkpoint: u64) -> bool {
        state.committer.meta_client().owes_gap()
            && !state.checkpoints.has_opened(checkpoint)
            && !self.config.overwrites()
            && state.missed_gaps.after != Some(state.committed_through)
    }

    /// Waits until the checkpoint's instant may be opened. Returns whether it has waited in vain for the
    /// gap between writes that a compaction has asked for.
    async fn turn_of(&self, checkpoint: u64) -> Result<bool> {
        let is_free = |state: &CoordinatorState| !self.must_wait_for_gap(state, checkpoint);
        let turn = async {
            self.until(|state| state.checkpoints.may_open(checkpoint)).await;
            let patience = 1 << self.state.lock().await.missed_gaps.count;
            let prepared = self.until(|it| is_free(it) || it.checkpoints.next == checkpoint);
            Ok(timeout(GAP_PREPARE_WAIT, prepared).await.is_err()
                || timeout(GAP_COMMIT_WAIT * patience, self.until(is_free)).await.is_err())
        };
        self.failure.or(turn).await
    }

    /// Returns `None` if the caller must wait for its turn again, since a service has asked for a gap or
    /// decided something else.
    async fn open(
        &self,
        state: &mut CoordinatorState,
        checkpoint: u64,
        has_waited_in_vain: bool,
    ) -> Result<Option<InstantTime>> {
        self.failure.check()?;
        if let Some(instant) = state.checkpoints.instants.get(&checkpoint) {
            return Ok(Some(*instant));
        }
        if checkpoint < state.checkpoints.next {
            fail!(
                InvalidOptions,
                "a task wrote to checkpoint {checkpoint}, which is already prepared"
            );
        }
        state.committer.refresh_for_decision().await?;
        self.check_table(state)?;
        if self.must_wait_for_gap(state, checkpoint) {
            if !has_waited_in_vain {
                return Ok(None);
            }
            state.miss_gap()?;
        } else if !state.committer.meta_client().has_open_writes() {
            state.missed_gaps = MissedGaps::default();
        }
        let instant = state.committer.open_instant(self.config.overwrites()).await?;
        state.checkpoints.instants.extend(instant.map(|instant| (checkpoint, instant)));
        self.advanced.notify_waiters();
        Ok(instant)
    }
}

impl CoordinatorState {
    fn miss_gap(&mut self) -> Result<()> {
        let MissedGaps { count, .. } = self.missed_gaps;
        if count + 1 == MISSED_GAPS_MAX {
            fail!(
                Conflict,
                "the table cannot be compacted, because this job always begins a write before it has \
                 committed the last one. It has waited for that commit {MISSED_GAPS_MAX} times, the last \
                 time for {:?}. Commit each checkpoint without waiting for the next, and make checkpoints \
                 complete within that time. Then restore the job",
                GAP_COMMIT_WAIT * (1 << count)
            );
        }
        self.missed_gaps = MissedGaps { count: count + 1, after: Some(self.committed_through) };
        Ok(())
    }
}
