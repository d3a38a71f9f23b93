//! The streaming merge of sorted runs.

use std::cmp::Ordering;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use prefetch_index::prefetch_index;
use weir_storage::Result;

use super::difference::Difference;
use super::rule::{Outcome, Reduce, reduce};
use super::tournament::{Rank, Tournament};
use super::{At, HeldBatch, Picks, kind};
use crate::{Layout, Run};

/// How far ahead of a run's next key its later keys are fetched.
const PREFETCHED_BYTES: usize = 128;

/// Counts how a merge has changed the stored rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MergeStats {
    /// Rows whose key was new.
    pub inserted: u64,
    /// Stored rows that a change replaced.
    pub updated: u64,
    /// Stored rows that a change deleted.
    pub deleted: u64,
    /// Partial updates that have lost a value, because no older row could supply it.
    pub unfilled: u64,
}

impl std::ops::AddAssign for MergeStats {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.unfilled += other.unfilled;
    }
}

/// Merges runs, which are given oldest first. It holds one batch of each run at a time.
pub struct Merge<'a> {
    layout: Layout,
    reduce: Reduce,
    difference: Option<Difference>,
    batch_bytes: usize,
    runs: Vec<Run<'a>>,
    /// Each run's next row, while it has one.
    heads: Vec<Option<At>>,
    tournament: Tournament,
    /// The common prefix of all keys so far, which is left out of the ranks.
    prefix: Option<Vec<u8>>,
    /// The batches that the heads or the picks point into.
    held: Vec<HeldBatch>,
    spent_bytes: usize,
    is_started: bool,
    tally: MergeStats,
    first_unfilled: Option<(Vec<u8>, usize)>,
}

impl<'a> Merge<'a> {
    /// A merge that makes batches of about `batch_bytes`.
    pub fn new(layout: &Layout, reduce: Reduce, batch_bytes: usize, runs: Vec<Run<'a>>) -> Self {
        let (heads, tournament, prefix, held, tally) = Default::default();
        Self {
            layout: layout.clone(),
            reduce,
            difference: None,
            batch_bytes: batch_bytes.max(layout.least_batch_bytes()),
            runs,
            heads,
            tournament,
            prefix,
            held,
            spent_bytes: 0,
            is_started: false,
            tally,
            first_unfilled: None,
        }
    }

    /// Yields a changelog instead of the reduced rows.
    pub(crate) fn with_difference(self, difference: Difference) -> Self {
        Self { difference: Some(difference), ..self }
    }

    /// The counts for the batches that have been returned so far.
    pub fn tally(&self) -> MergeStats {
        self.tally
    }

    /// The key and the column's name of the first row that [`MergeStats::unfilled`] counts.
    pub fn first_unfilled(&self) -> Option<(&[u8], &str)> {
        let (key, column) = self.first_unfilled.as_ref()?;
        Some((key, self.layout.payload()[*column].name()))
    }

    /// The merged rows as one run.
    pub fn into_run(self) -> Run<'a> {
        stream::try_unfold(self, |mut merge| async {
            Ok(merge.next().await?.map(|batch| (batch, merge)))
        })
        .boxed()
    }

    /// The next batch.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        if !std::mem::replace(&mut self.is_started, true) {
            for run in 0..self.runs.len() {
                let first = self.load(run).await?;
                self.heads.push(first);
            }
            self.rank_heads();
            self.tournament.start(compare_heads(&self.held, &self.heads));
        }
        while self.tournament.winner().is_some() {
            let picks = self.pick().await?;
            let batch = picks.gather(&self.held, &self.layout)?;
            self.drop_spent_batches();
            if batch.is_some() {
                return Ok(batch);
            }
        }
        Ok(None)
    }

    async fn pick(&mut self) -> Result<Picks> {
        let mut picks = Picks::default();
        let (mut rows, mut old_rows) = (Vec::new(), 0);
        let old_runs = self.difference.map_or(0, |it| it.old_runs);
        while let Some((run, at)) = self.least() {
            rows.push(at);
            old_rows += usize::from(run < old_runs);
            let rank = if at.1 + 1 < self.held[at.0].kinds.len() {
                self.heads[run] = Some((at.0, at.1 + 1));
                self.tournament.ranks[run]
            } else {
                self.spent_bytes += self.held[at.0].mean_row_bytes * (at.1 + 1);
                self.heads[run] = self.load(run).await?;
                // The prefix may be shorter now.
                self.rank_heads();
                self.rank(run, Some(at))
            };
            let next = self.rank(run, self.heads[run]);
            self.tournament.replay(next, compare_heads(&self.held, &self.heads));
            let has_same_key = |(run, next): (usize, At)| {
                (self.tournament.ranks[run].has_key_of(rank))
                    .unwrap_or_else(|| key(&self.held, next) == key(&self.held, at))
            };
            if self.reduce == Reduce::Nothing {
                picks.push(&self.held, at, kind(&self.held, at));
            } else if self.least().is_some_and(has_same_key) {
                continue;
            } else if let Some(difference) = self.difference {
                let old_rows = std::mem::take(&mut old_rows);
                difference.pick(&self.layout, &self.held, &rows, old_rows, &mut picks);
            } else {
                match reduce(&self.layout, self.reduce, &self.held, &rows, &mut picks) {
                    Outcome::Inserted => self.tally.inserted += 1,
                    Outcome::Updated => self.tally.updated += 1,
                    Outcome::Deleted => self.tally.deleted += 1,
                    Outcome::Unfilled(column) => {
                        self.tally.unfilled += 1;
                        let first = || (key(&self.held, at).to_vec(), column);
                        self.first_unfilled.get_or_insert_with(first);
                    }
                    Outcome::Unchanged => {}
                }
            }
            rows.clear();
            if picks.is_full(self.batch_bytes) || self.spent_bytes >= 2 * self.batch_bytes {
                break;
            }
        }
        Ok(picks)
    }

    /// Loads a run's next batch, and returns its first row.
    async fn load(&mut self, run: usize) -> Result<Option<At>> {
        while let Some(batch) = self.runs[run].try_next().await? {
            if batch.num_rows() > 0 {
                self.held.push(HeldBatch::new(batch));
                self.shorten_prefix();
                return Ok(Some((self.held.len() - 1, 0)));
            }
        }
        // A run that has ended gives its memory back at once.
        self.runs[run] = stream::empty().boxed();
        Ok(None)
    }

    fn drop_spent_batches(&mut self) {
        let mut all: Vec<_> = self.held.drain(..).map(Some).collect();
        for (batch, _) in self.heads.iter_mut().flatten() {
            self.held.extend(all[*batch].take());
            *batch = self.held.len() - 1;
        }
        self.spent_bytes = 0;
    }

    /// Shortens the common prefix so that it also covers the newest batch.
    fn shorten_prefix(&mut self) {
        let Some(HeldBatch { groups, keys, .. }) = self.held.last() else { return };
        let prefix = self.prefix.get_or_insert_with(|| keys.value(0).to_vec());
        let last = groups.len() - 1;
        // Within one group the keys are sorted, so checking the first and the last is enough.
        for row in (0..=last).step_by(if groups[0] == groups[last] { last.max(1) } else { 1 }) {
            let shared = prefix.iter().zip(keys.value(row)).take_while(|(a, b)| a == b).count();
            prefix.truncate(shared);
        }
    }

    fn rank_heads(&mut self) {
        let ranks = self.heads.iter().enumerate().map(|(run, head)| self.rank(run, *head));
        self.tournament.ranks = ranks.collect();
    }

    #[inline(always)]
    fn rank(&self, run: usize, head: Option<At>) -> Rank {
        let Some((batch, row)) = head else { return Rank::END };
        let HeldBatch { groups, keys, .. } = &self.held[batch];
        let start = keys.value_offsets()[row] as usize + self.prefix.as_ref().map_or(0, Vec::len);
        let end = keys.value_offsets()[row + 1] as usize;
        // The processor does not follow so many runs by itself.
        prefetch_index(keys.value_data(), end + PREFETCHED_BYTES);
        Rank::new(groups[row], &keys.value_data()[start..], end - start, run)
    }

    #[inline]
    fn least(&self) -> Option<(usize, At)> {
        self.tournament.winner().and_then(|run| Some((run, self.heads[run]?)))
    }
}

fn key(held: &[HeldBatch], (batch, row): At) -> &[u8] {
    held[batch].keys.value(row)
}

#[inline(never)]
fn compare_keys(held: &[HeldBatch], a: Option<At>, b: Option<At>) -> Ordering {
    a.map(|at| key(held, at)).cmp(&b.map(|at| key(held, at)))
}

fn compare_heads(held: &[HeldBatch], heads: &[Option<At>]) -> impl Fn(usize, usize) -> Ordering {
    move |a, b| compare_keys(held, heads[a], heads[b])
}
