//! Compares the row that a key had with the one that it has now.

use arrow::array::{Array, AsArray};

use super::rule::{Reduce, reduce};
use super::{At, HeldBatch, Picks};
use crate::{Kind, Layout};

/// The kinds of row in a changelog, with the names and the numbers that Flink gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RowKind {
    Insert = 0,
    /// The row that the next one replaces.
    UpdateBefore = 1,
    UpdateAfter = 2,
    Delete = 3,
}

/// Makes a merge yield a changelog. Each row's kind is then a [`RowKind`], with [`Kind::STORED`] added if
/// the row is a key's new one and comes from a base file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Difference {
    /// How many of the runs, from the first, give the old rows.
    pub(crate) old_runs: usize,
    pub(crate) new_runs: NewRuns,
}

/// How the other runs give the new rows.
#[derive(Clone, Copy, Debug)]
pub(crate) enum NewRuns {
    /// They are logs on top of the old runs.
    Appended,
    /// They hold all rows. One that has the old row's value in this column is unchanged. Without a column,
    /// every row counts as updated.
    Whole { commit_time: Option<usize> },
}

impl Difference {
    /// Picks from `rows`, which are all of one key. The first `old_rows` are from the old runs.
    #[inline]
    pub(super) fn pick(
        self,
        layout: &Layout,
        held: &[HeldBatch],
        rows: &[At],
        old_rows: usize,
        picks: &mut Picks,
    ) {
        let now = match self.new_runs {
            NewRuns::Appended if old_rows == rows.len() => return,
            NewRuns::Appended => rows,
            NewRuns::Whole { .. } => &rows[old_rows..],
        };
        let (start, bytes) = (picks.rows.len(), picks.bytes);
        let [before, after] = [&rows[..old_rows], now].map(|rows| {
            let next = picks.rows.len();
            reduce(layout, Reduce::ToReadRows, held, rows, picks);
            picks.rows.get(next).copied()
        });
        let kinds: &[RowKind] = match (before, after) {
            (Some(before), Some(after)) if self.is_unchanged(held, before, after) => {
                picks.bytes = bytes;
                return picks.truncate(start);
            }
            (Some(_), Some(_)) => &[RowKind::UpdateBefore, RowKind::UpdateAfter],
            (Some(_), None) => &[RowKind::Delete],
            (None, _) => &[RowKind::Insert],
        };
        for (picked, kind) in picks.kinds[start..].iter_mut().zip(kinds) {
            let is_new = matches!(kind, RowKind::Insert | RowKind::UpdateAfter);
            *picked = *kind as u16 | if is_new { *picked & Kind::STORED.0 } else { 0 };
        }
    }

    fn is_unchanged(self, held: &[HeldBatch], before: At, after: At) -> bool {
        let NewRuns::Whole { commit_time } = self.new_runs else { return before == after };
        let Some(commit_time) = commit_time else { return false };
        let time = |(batch, row): At| {
            let times = held[batch].batch.column(commit_time).as_string::<i32>();
            times.is_valid(row).then(|| times.value(row))
        };
        time(before).is_some_and(|before| Some(before) == time(after))
    }
}
