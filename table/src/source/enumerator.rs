//! Hands splits out, so that each is read once and the changes of each key stay in order.
//!
//! A subtask reads one split at a time, so the splits of one lane are in order. When keys go to other
//! subtasks, as after the snapshot or a rescaling, the enumerator first waits for a checkpoint that
//! begins while all readers are idle. Once that is complete, every operator has seen all earlier rows.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::Duration;

use futures::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use weir_storage::{Error, Result, Term, fail};
use weir_timeline::{from_versioned, to_versioned};

use super::planner::{Planner, Progress, Round, Routing};
use super::reader::{SourceSplit, SplitContext};
use super::{ChangelogMode, Source};
use crate::scan::split::Split;

/// The answer to a subtask that asks for a split.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Assignment {
    /// A split for [`SourceReader::open`](super::SourceReader::open).
    Split(Vec<u8>),
    /// There is none now, so the host asks again a little later.
    Wait,
    /// There will be no more.
    End,
}

/// What a checkpoint stores.
#[derive(Clone, Serialize, Deserialize)]
struct State {
    progress: Progress,
    /// The routing of the last round that had splits.
    routing: Routing,
    /// The parallelism with which splits were last handed out, or 0 if it has changed since.
    parallelism: usize,
    /// Whether the rows of all splits that were handed out are behind a completed checkpoint.
    is_settled: bool,
    /// The splits that failed subtasks have given back, oldest first.
    returned: VecDeque<SourceSplit>,
    /// The completion time of the last split's commit, in milliseconds since 1970.
    issued_millis: Option<u64>,
}

pub(super) fn first_state(progress: Progress) -> Vec<u8> {
    let (routing, returned) = (Routing::Any, VecDeque::new());
    let state = State {
        progress,
        routing,
        parallelism: 0,
        is_settled: true,
        returned,
        issued_millis: None,
    };
    to_versioned(&state).into_bytes()
}

/// Lists a source's splits in the background, and assigns them to its subtasks. No method waits.
pub struct SplitEnumerator {
    state: State,
    parallelism: usize,
    is_ordered: bool,
    has_checkpoints: bool,
    /// The splits of the current round that are left, and what they share.
    lanes: BTreeMap<u32, VecDeque<Split>>,
    context: Option<SplitContext>,
    next: Next,
    /// The first checkpoint that has found all readers idle since a split was last handed out.
    settling: Option<u64>,
    failure: Option<Error>,
}

/// The round after the current one. It is listed only when it is needed, so that it has all commits up to
/// then.
enum Next {
    Unlisted(Box<Planner>),
    Listing(JoinSet<(Box<Planner>, Result<Option<Round>>)>),
    Listed(Box<Planner>, Box<Round>),
    None,
}

impl SplitEnumerator {
    /// Goes on from a [`snapshot`](Self::snapshot), or from the [plan's](super::SourcePlan::state) state.
    /// Checkpoints must be aligned. All methods must be called within a tokio runtime.
    pub fn new(
        source: Source,
        state: &[u8],
        parallelism: usize,
        has_checkpoints: bool,
    ) -> Result<Self> {
        let mut state: State = from_versioned("the source's state", state)?;
        // The host has moved the splits in progress, and a return to the old parallelism does not undo that.
        state.parallelism = if state.parallelism == parallelism { parallelism } else { 0 };
        let is_ordered = source.changelog != ChangelogMode::InsertOnly;
        let next = Next::Unlisted(Box::new(Planner::new(
            source,
            has_checkpoints,
            state.progress.clone(),
        )?));
        let (lanes, context, settling, failure) = Default::default();
        Ok(Self {
            state,
            parallelism,
            is_ordered,
            has_checkpoints,
            lanes,
            context,
            next,
            settling,
            failure,
        })
    }

    /// Finds a split for a subtask that has passed on all rows of its earlier ones.
    /// After an error, it always fails.
    pub fn assign(&mut self, subtask: usize) -> Result<Assignment> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.try_assign(subtask).inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn try_assign(&mut self, subtask: usize) -> Result<Assignment> {
        if self.state.parallelism != self.parallelism && !self.may_reroute()? {
            return Ok(Assignment::Wait);
        }
        self.state.parallelism = self.parallelism;
        self.advance()?;
        let Some(split) = self.take(subtask) else {
            let is_over = matches!(self.next, Next::None);
            return Ok(if is_over { Assignment::End } else { Assignment::Wait });
        };
        (self.state.is_settled, self.settling) = (false, None);
        self.state.issued_millis =
            self.state.issued_millis.max(Some(split.context.completed_millis));
        let assignment = Assignment::Split(split.to_bytes());
        self.advance()?;
        Ok(assignment)
    }

    /// Takes back the splits that a failed subtask got after the last completed checkpoint, in the order
    /// in which it got them.
    pub fn add_back(&mut self, splits: &[Vec<u8>]) -> Result<()> {
        self.settling = None;
        for split in splits.iter().rev() {
            self.state.returned.push_front(SourceSplit::from_bytes(split)?);
        }
        Ok(())
    }

    /// Returns the state for a checkpoint. The readers are idle if each has asked for a split.
    pub fn snapshot(&mut self, checkpoint: u64, are_readers_idle: bool) -> Vec<u8> {
        if are_readers_idle {
            self.settling.get_or_insert(checkpoint);
        }
        // Only a completed checkpoint is ever restored.
        let is_settled = self.state.is_settled || are_readers_idle;
        to_versioned(&State { is_settled, ..self.state.clone() }).into_bytes()
    }

    /// Tells the enumerator that a checkpoint is complete.
    pub fn complete(&mut self, checkpoint: u64) {
        self.state.is_settled |= self.settling.is_some_and(|first| first <= checkpoint);
    }

    /// How many splits are listed and not handed out.
    pub fn unassigned(&self) -> usize {
        let listed =
            if let Next::Listed(_, round) = &self.next { Some(&round.lanes) } else { None };
        let lanes = listed.into_iter().chain([&self.lanes]).flat_map(BTreeMap::values);
        self.state.returned.len() + lanes.map(VecDeque::len).sum::<usize>()
    }

    /// The completion time of the newest commit of which a split was handed out, since 1970.
    pub fn issued(&self) -> Option<Duration> {
        self.state.issued_millis.map(Duration::from_millis)
    }

    /// Whether keys may now go to other subtasks than before.
    fn may_reroute(&self) -> Result<bool> {
        let may = !self.is_ordered || self.state.is_settled;
        if !may && !self.has_checkpoints {
            fail!(
                InvalidOptions,
                [
                    "the source needs checkpoints to keep each key in order when its parallelism or its settings change. Set ",
                    Term::CommitInterval
                ]
            );
        }
        Ok(may)
    }

    /// Moves on to the next round, if the current one is used up and that one is ready.
    fn advance(&mut self) -> Result<()> {
        while self.lanes.is_empty() {
            self.next = match std::mem::replace(&mut self.next, Next::None) {
                Next::Unlisted(mut planner) => {
                    let mut task = JoinSet::new();
                    task.spawn(async move {
                        let round = planner.next().await;
                        (planner, round)
                    });
                    Next::Listing(task)
                }
                Next::Listing(mut task) => match task.join_next().now_or_never().flatten() {
                    Some(joined) => match joined.map_err(Error::internal)? {
                        (planner, Ok(Some(round))) => Next::Listed(planner, Box::new(round)),
                        (_, outcome) => return outcome.map(drop),
                    },
                    None => {
                        self.next = Next::Listing(task);
                        return Ok(());
                    }
                },
                Next::Listed(planner, round) => {
                    let is_rerouted =
                        round.routing != self.state.routing && !round.lanes.is_empty();
                    if is_rerouted && !(self.state.returned.is_empty() && self.may_reroute()?) {
                        self.next = Next::Listed(planner, round);
                        return Ok(());
                    }
                    self.begin(*round)?;
                    Next::Unlisted(planner)
                }
                Next::None => break,
            };
        }
        Ok(())
    }

    fn begin(&mut self, Round { mut progress, routing, context, mut lanes }: Round) -> Result<()> {
        if let Some(stored) = &self.state.progress.unfinished {
            if progress.unfinished.as_ref().is_none_or(|listed| listed.hash != stored.hash) {
                fail!(
                    Conflict,
                    "the source's state is from the middle of other splits than it has now, so its filter, \
                     its options or its checkpointing have changed. Restore it as it was, or begin \
                     without the state"
                );
            }
            for (lane, taken) in &stored.taken {
                lanes.entry(*lane).and_modify(|splits| drop(splits.drain(..*taken)));
            }
            lanes.retain(|_, splits| !splits.is_empty());
            progress.unfinished = Some(stored.clone());
        }
        match lanes.is_empty() {
            true => progress.unfinished = None,
            false => self.state.routing = routing,
        }
        (self.state.progress, self.lanes, self.context) = (progress, lanes, Some(context));
        Ok(())
    }

    /// Takes the subtask's oldest returned split, or else the next one of its first lane.
    fn take(&mut self, subtask: usize) -> Option<SourceSplit> {
        let (routing, parallelism) = (self.state.routing, self.parallelism);
        let is_own = |lane: u32| routing == Routing::Any || lane as usize % parallelism == subtask;
        if let Some(at) = self.state.returned.iter().position(|split| is_own(split.lane)) {
            return self.state.returned.remove(at);
        }
        let (&lane, splits) = self.lanes.iter_mut().find(|(lane, _)| is_own(**lane))?;
        let split =
            SourceSplit { lane, context: self.context.clone()?, split: splits.pop_front()? };
        if splits.is_empty() {
            self.lanes.remove(&lane);
        }
        let unfinished = &mut self.state.progress.unfinished;
        let taken = &mut unfinished.as_mut()?.taken;
        match taken.binary_search_by_key(&lane, |(lane, _)| *lane) {
            Ok(at) => taken[at].1 += 1,
            Err(at) => taken.insert(at, (lane, 1)),
        }
        unfinished.take_if(|_| self.lanes.is_empty());
        Some(split)
    }
}

impl fmt::Debug for SplitEnumerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SplitEnumerator")
            .field("progress", &self.state.progress)
            .finish_non_exhaustive()
    }
}
