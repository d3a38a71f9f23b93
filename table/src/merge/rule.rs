//! Reduces the rows of one key to the ones that a merge keeps.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::order::{compare_values, supersedes};
use super::{At, HeldBatch, Picks, kind};
use crate::{IfUnfilled, Kind, Layout, PAYLOAD};

/// What a merge keeps of several rows with the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduce {
    /// Keeps them all, in their order.
    Nothing,
    /// Keeps the winner, even if it is a delete. If it is a partial update, the rows that can fill
    /// it are kept too.
    ToChanges,
    /// Like [`Self::ToChanges`], but fills a partial winner from earlier changes or the stored row,
    /// and keeps only the winner.
    ToFilledChanges,
    /// Keeps what a new base file holds: the winner, unless it is a delete without an ordering value.
    ToRewrittenRows,
    /// Like [`Self::ToRewrittenRows`], for changes from logs. A logged row always wins over a
    /// delete that the base file keeps, because readers have already returned that row. Only other
    /// engines log such rows.
    ToCompactedRows,
    /// Like [`Self::ToCompactedRows`], but tells what the logs have done to the base file's keys. A
    /// row is [`Kind::UPSERT`] only if that file lacks its key. A stored row that an unordered
    /// delete has removed is kept, with that delete's kind.
    ToMarkedRows,
    /// Keeps the row that Hudi's readers return. They compare the stored row only with the winner
    /// of the logs. So the stored row survives an unordered delete if a row with a lower ordering
    /// value follows that delete.
    ToReadRows,
}

/// The effect of a merge on one key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Inserted,
    Updated,
    Deleted,
    Unchanged,
    /// A partial row has lost the value of the payload column with this index.
    Unfilled(usize),
}

/// Picks from `rows`, which are all of one key and come oldest first.
#[inline]
pub(super) fn reduce(
    layout: &Layout,
    reduce: Reduce,
    held: &[HeldBatch],
    rows: &[At],
    picks: &mut Picks,
) -> Outcome {
    // Most keys have just one row.
    if let [only] = rows
        && kind(held, *only) == Kind::UPSERT
    {
        picks.push(held, *only, Kind::UPSERT);
        return Outcome::Inserted;
    }
    reduce_several(layout, reduce, held, rows, picks)
}

fn reduce_several(
    layout: &Layout,
    reduce: Reduce,
    held: &[HeldBatch],
    rows: &[At],
    picks: &mut Picks,
) -> Outcome {
    let stored = rows.iter().take_while(|row| kind(held, **row).is(Kind::STORED)).count();
    let (stored, changes) = rows.split_at(stored);
    let stored = fold(layout, held, stored).map(|(row, _)| row);
    let (winner, winner_kind) = match (stored, fold(layout, held, changes)) {
        (_, None) if reduce == Reduce::ToFilledChanges => return Outcome::Unchanged,
        (_, Some((change, kind)))
            if matches!(reduce, Reduce::ToChanges | Reduce::ToFilledChanges) =>
        {
            if kind.column_mask().is_some() {
                return match reduce {
                    Reduce::ToChanges => keep_fillers(layout, held, changes, picks),
                    _ => fill_change(layout, held, stored, changes, picks),
                };
            }
            picks.push(held, change, kind);
            return Outcome::Inserted;
        }
        (Some(stored), Some((change, change_kind))) => {
            let stored_kind = kind(held, stored);
            let judged_as = match reduce {
                Reduce::ToReadRows if !change_kind.is(Kind::UNORDERED_DELETE) => Kind::UPSERT,
                Reduce::ToCompactedRows | Reduce::ToMarkedRows
                    if stored_kind.is(Kind::DELETE) && !change_kind.is(Kind::DELETE) =>
                {
                    Kind::FORCED
                }
                _ => change_kind,
            };
            if supersedes(judged_as, stored_kind, || compare(layout, held, change, stored)) {
                (change, change_kind)
            } else {
                (stored, stored_kind)
            }
        }
        (None, Some(change)) => change,
        (Some(stored), None) => (stored, kind(held, stored)),
        (None, None) => return Outcome::Unchanged,
    };
    let stored_row = stored.filter(|stored| !kind(held, *stored).is(Kind::DELETE));
    let marked_row = stored_row.filter(|_| reduce == Reduce::ToMarkedRows);
    if winner_kind.is(Kind::DELETE) {
        if reduce != Reduce::ToReadRows && winner_kind.is_ordered_delete() {
            picks.push(held, winner, Kind::DELETE);
        } else if let Some(removed) = marked_row {
            picks.push(held, removed, Kind::UNORDERED_DELETE);
        }
        return if stored_row.is_some() { Outcome::Deleted } else { Outcome::Unchanged };
    }
    if winner_kind.column_mask().is_some() {
        fill_partial(layout, held, stored_row, changes, picks);
    }
    let is_stored = winner_kind == Kind::STORED || marked_row.is_some();
    picks.push(held, winner, if is_stored { Kind::STORED } else { Kind::UPSERT });
    match stored_row {
        None => Outcome::Inserted,
        Some(stored) if stored == winner => Outcome::Unchanged,
        Some(_) => Outcome::Updated,
    }
}

/// Returns the winner and its kind, which is forced if any of the rows was.
#[inline]
fn fold(layout: &Layout, held: &[HeldBatch], rows: &[At]) -> Option<(At, Kind)> {
    let (mut winner, later) = rows.split_first()?;
    let mut forced = kind(held, *winner).0 & Kind::FORCED.0;
    for row in later {
        forced |= kind(held, *row).0 & Kind::FORCED.0;
        if beats(layout, held, *row, *winner) {
            winner = row;
        }
    }
    Some((*winner, Kind(kind(held, *winner).0 | forced)))
}

fn beats(layout: &Layout, held: &[HeldBatch], later: At, earlier: At) -> bool {
    supersedes(kind(held, later), kind(held, earlier), || compare(layout, held, later, earlier))
}

/// The rows that were the winner at some point, oldest first.
fn successive_winners(
    layout: &Layout,
    held: &[HeldBatch],
    rows: impl Iterator<Item = At>,
) -> Vec<At> {
    let mut line = Vec::new();
    for row in rows {
        if line.last().is_none_or(|last| beats(layout, held, row, *last)) {
            line.push(row);
        }
    }
    line
}

/// Keeps as few of `changes` as give the same result after any earlier row.
///
/// Whether a partial update applies may depend on its [`IfUnfilled`] and on rows that this merge
/// does not see. So after the last winner that is no partial update, a row only displaces
/// neighbours with the same rule.
#[cold]
fn keep_fillers(layout: &Layout, held: &[HeldBatch], changes: &[At], picks: &mut Picks) -> Outcome {
    let later = keep_last_whole(layout, held, changes, picks);
    for rows in later.chunk_by(|a, b| kind(held, *a).rule() == kind(held, *b).rule()) {
        let partial = keep_last_whole(layout, held, rows, picks);
        let line = successive_winners(layout, held, partial.iter().copied());
        let mut column_masks = HashSet::new();
        let is_last_of_mask = |row: &&At| column_masks.insert(kind(held, **row).0);
        let kept: Vec<_> = line.iter().rev().filter(is_last_of_mask).collect();
        kept.into_iter().rev().for_each(|row| picks.push(held, *row, kind(held, *row)));
    }
    Outcome::Inserted
}

/// Picks the last winner that is a whole row or a delete, and returns the rows after it.
fn keep_last_whole<'a>(
    layout: &Layout,
    held: &[HeldBatch],
    rows: &'a [At],
    picks: &mut Picks,
) -> &'a [At] {
    let line = successive_winners(layout, held, rows.iter().copied());
    let whole = line.iter().rfind(|row| kind(held, **row).column_mask().is_none());
    let end = rows.iter().position(|row| Some(row) == whole).map_or(0, |at| at + 1);
    if let Some((row, kind)) = fold(layout, held, &rows[..end]) {
        picks.push(held, row, kind);
    }
    &rows[end..]
}

/// Applies `changes` to the `stored` row in turn, and picks the result unless none of them wins.
#[cold]
fn fill_change(
    layout: &Layout,
    held: &[HeldBatch],
    stored: Option<At>,
    changes: &[At],
    picks: &mut Picks,
) -> Outcome {
    let is_delete = |row: &At| kind(held, *row).is(Kind::DELETE);
    let mut line = Vec::from_iter(stored);
    for &row in changes {
        let last = line.last();
        let is_skipped = kind(held, row).rule() == IfUnfilled::Skip && last.is_none_or(is_delete);
        if !is_skipped && last.is_none_or(|last| beats(layout, held, row, *last)) {
            line.push(row);
        }
    }
    let Some((winner, winner_kind)) = fold(layout, held, &line).filter(|it| Some(it.0) != stored)
    else {
        return Outcome::Unchanged;
    };
    if winner_kind.column_mask().is_none() {
        picks.push(held, winner, winner_kind);
        return Outcome::Inserted;
    }
    let alive = &line[line.iter().rposition(is_delete).map_or(0, |at| at + 1)..];
    let mut outcome = Outcome::Inserted;
    for column in (0..layout.payload().len()).rev() {
        let has_column = |row: &&At| {
            kind(held, **row)
                .column_mask()
                .is_none_or(|column_mask| layout.column_masks()[column_mask][column])
        };
        match alive.iter().rfind(has_column) {
            Some(&source) if source == winner => {}
            Some(&source) => picks.fills.push((picks.rows.len(), PAYLOAD + column, source)),
            // The row that has inserted the key decides whether its null is a loss.
            None if kind(held, alive[0]).rule() == IfUnfilled::Null => {}
            None => outcome = Outcome::Unfilled(column),
        }
    }
    picks.push(held, winner, Kind(winner_kind.0 & Kind::FORCED.0));
    outcome
}

/// Records which row supplies each column that the winning partial update lacks.
#[cold]
fn fill_partial(
    layout: &Layout,
    held: &[HeldBatch],
    stored: Option<At>,
    changes: &[At],
    picks: &mut Picks,
) {
    let mut by_rank: Vec<At> = Vec::new();
    for &row in changes {
        let is_delete = kind(held, row).is(Kind::DELETE);
        match by_rank.first() {
            Some(&first) if !beats(layout, held, row, first) => {
                by_rank.extend((!is_delete).then_some(row))
            }
            Some(&first) if is_delete || kind(held, first).is(Kind::DELETE) => by_rank = vec![row],
            _ => by_rank.insert(0, row),
        }
    }
    by_rank.extend(stored);
    for column in 0..layout.payload().len() {
        let has_column = |row: &&At| {
            kind(held, **row)
                .column_mask()
                .is_none_or(|column_mask| layout.column_masks()[column_mask][column])
        };
        if let Some(&source) =
            by_rank.iter().find(has_column).filter(|source| **source != by_rank[0])
        {
            picks.fills.push((picks.rows.len(), PAYLOAD + column, source));
        }
    }
}

#[inline]
fn compare(layout: &Layout, held: &[HeldBatch], a: At, b: At) -> Ordering {
    match (held[a.0].plain_ordering(layout), held[b.0].plain_ordering(layout)) {
        (Some(of_a), Some(of_b)) => of_a[a.1].cmp(&of_b[b.1]),
        _ => compare_columns(layout, held, a, b),
    }
}

fn compare_columns(layout: &Layout, held: &[HeldBatch], a: At, b: At) -> Ordering {
    let column = |column: &usize| {
        compare_values(held[a.0].batch.column(*column), a.1, held[b.0].batch.column(*column), b.1)
    };
    layout.ordering().iter().map(column).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}
