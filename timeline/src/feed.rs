//! A table's commits in the order of their completion, for a reader that follows it.

use std::collections::{BTreeMap, BTreeSet};

use weir_storage::{Result, Storage, Term, fail};

use crate::{Action, FileSystemView, Instant, InstantTime, State, TableVersion, Timeline};

/// Finds the commits that have completed since the last poll.
#[derive(Debug)]
pub struct CommitFeed {
    storage: Storage,
    version: TableVersion,
    /// The completion time of the last commit that was found.
    cursor: InstantTime,
    /// Every instant before this one has been handled. As long as it is on the active timeline, no
    /// later instant has been archived.
    oldest_open: Option<InstantTime>,
    /// A commit that was seen earlier. If it disappears, the table was replaced or restored.
    known_commit: Option<InstantTime>,
    /// The instants up to the cursor that were pending at the last poll. Without stored completion
    /// times, a compaction among them counts as completed before the cursor once it is done.
    overdue: BTreeSet<InstantTime>,
}

impl CommitFeed {
    /// Starts with the commits completed after `cursor`. Fails unless `timeline` belongs to the table
    /// that had the `known_commit`.
    pub async fn open(
        storage: Storage,
        timeline: &Timeline,
        cursor: InstantTime,
        known_commit: Option<InstantTime>,
    ) -> Result<Self> {
        let (version, overdue) = (timeline.version, overdue(timeline, cursor));
        let mut feed = Self { storage, version, cursor, oldest_open: None, known_commit, overdue };
        feed.check_same_table(timeline).await?;
        Ok(feed)
    }

    /// The completion time of the newest commit that no pending write can still come before.
    pub fn newest(timeline: &Timeline) -> Option<InstantTime> {
        // Without a stored completion time, a pending write would later count as completed when it began.
        let first_write = timeline.pending().find(|it| it.action.is_commit()).map(|it| it.time);
        let limit = first_write.filter(|_| !timeline.version.layout().has_completion_times());
        let settled = timeline.commits().filter(|it| limit.is_none_or(|limit| it.time < limit));
        settled.filter_map(Instant::completed).max()
    }

    /// Spares the first poll a look at the history. `view` must have all commits up to the cursor.
    pub fn skip_history(&mut self, view: &FileSystemView) {
        let first_active = view.commits().keys().next().copied();
        let first_active = first_active.min(self.overdue.first().copied().or(first_active));
        self.oldest_open = first_active.filter(|_| !view.has_archived_after(self.cursor));
    }

    /// Fails unless `timeline` belongs to the same table as the previous one.
    async fn check_same_table(&mut self, timeline: &Timeline) -> Result<()> {
        if let Some(time) = self.known_commit.filter(|time| timeline.get(*time).is_none())
            && !FileSystemView::archived_commits(
                &self.storage,
                self.version,
                Some(time),
                Some(time),
            )
            .await?
            .contains_key(&time)
        {
            fail!(
                Fenced,
                "this reader is fenced: {} no longer has commit {time}, so the table was deleted, \
                 replaced or restored. Begin again with read.start-commit=earliest",
                self.storage.location()
            );
        }
        self.known_commit =
            timeline.commits().next_back().map(|commit| commit.time).or(self.known_commit);
        Ok(())
    }

    /// The new commits, oldest first.
    pub async fn poll(&mut self) -> Result<Vec<Instant>> {
        let timeline = Timeline::load(&self.storage, self.version).await?;
        self.check_same_table(&timeline).await?;
        let Some(newest) = Self::newest(&timeline).filter(|newest| *newest > self.cursor) else {
            return Ok(Vec::new());
        };
        // A listing can miss a file that appears while it runs, and yet show a later one. A second
        // listing has every commit up to `newest`.
        let timeline = Timeline::load(&self.storage, self.version).await?;
        let mut commits: BTreeMap<_, _> =
            timeline.commits().filter_map(|it| Some((it.completed()?, *it))).collect();
        if self.oldest_open.is_none_or(|time| timeline.get(time).is_none()) {
            for (time, completed) in FileSystemView::archived_commits(
                &self.storage,
                self.version,
                self.oldest_open,
                None,
            )
            .await?
            {
                let state = State::Completed(completed);
                commits.entry(completed).or_insert(Instant {
                    time,
                    action: Action::Commit,
                    state,
                    version: self.version,
                });
            }
        }
        let is_new =
            |it: &Instant| it.completed() > Some(self.cursor) || self.overdue.contains(&it.time);
        commits.retain(|completed, commit| is_new(commit) && *completed <= newest);
        self.overdue = overdue(&timeline, newest);
        let is_open = |it: &&Instant| it.completed().is_none_or(|completed| completed >= newest);
        self.oldest_open = timeline.instants().find(is_open).map(|it| it.time).or(self.oldest_open);
        self.cursor = newest;
        Ok(commits.into_values().collect())
    }
}

fn overdue(timeline: &Timeline, cursor: InstantTime) -> BTreeSet<InstantTime> {
    timeline.pending().map(|it| it.time).filter(|time| *time <= cursor).collect()
}

/// Fails if a commit of `view` that completed after `cursor` has altered the columns or the key.
pub fn check_not_reshaped(
    storage: &Storage,
    view: &FileSystemView,
    cursor: InstantTime,
) -> Result<()> {
    let Some(completed) = view.last_reshaping().filter(|completed| *completed > cursor) else {
        return Ok(());
    };
    let table = storage.location();
    fail!(
        Conflict,
        [
            "the columns or the key of {table} were altered by the commit completed at {completed}, \
             so its changes cannot be followed across that. Begin again with \
             read.start-commit=earliest, or go on with the new columns by giving that time as ",
            Term::Since
        ]
    )
}
