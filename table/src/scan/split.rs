//! The unit of reading: what to take from the files of one file group.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use weir_storage::{Result, Storage};
use weir_timeline::{FileId, FileSlice, FileSystemView, GroupChanges, InstantTime, LiveFile};

/// Some rows of one file group. They come in the same order whenever they are read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Split {
    /// The rows of a slice, or those of them that have changed since some time.
    Rows { slice: FileSlice, since: Option<Since> },
    /// The changes that lead from one slice to another.
    Changes {
        before: FileSlice,
        after: FileSlice,
        part: Part,
        /// Other engines log partial updates, and a late one changes a row but not its commit time.
        compares_values: bool,
    },
}

/// Which of a group's changes a split has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    All,
    Deletes,
    Upserts,
}

/// A split, with the partition and the id of its file group.
pub(crate) type GroupSplit = ((String, FileId), Split);

impl Split {
    pub(crate) fn files(&self) -> impl Iterator<Item = &LiveFile> {
        let slices = match self {
            Self::Rows { slice, .. } => [Some(slice), None],
            Self::Changes { before, after, .. } => [Some(before), Some(after)],
        };
        slices.into_iter().flatten().flat_map(FileSlice::files)
    }

    /// One split for each file group that has any of the rows.
    pub(crate) fn of_rows(
        view: &FileSystemView,
        is_read_optimized: bool,
        since: Option<&Since>,
    ) -> Vec<GroupSplit> {
        let split = |(partition, id, slice): (&str, &FileId, &FileSlice)| {
            let mut slice = slice.clone();
            slice.logs.retain(|_| !is_read_optimized);
            let has_rows =
                slice.files().any(|it| since.is_none_or(|since| it.completed > since.time));
            let split = Self::Rows { slice, since: since.cloned() };
            has_rows.then(|| ((partition.to_owned(), id.clone()), split))
        };
        view.slices().filter_map(split).collect()
    }

    /// The splits of some changes, in the order in which they must be applied. A key may have left one
    /// group and joined another, so the deletes of all groups come first.
    pub(crate) fn of_changes(changes: GroupChanges) -> Vec<GroupSplit> {
        let is_empty = |slice: &FileSlice| slice.files().next().is_none();
        let (mut deletes, mut upserts, is_alone) = (Vec::new(), Vec::new(), changes.len() == 1);
        for (group, change) in changes {
            let split = |part| {
                let (before, after) = (change.before.clone(), change.after.clone());
                (
                    group.clone(),
                    Self::Changes { before, after, part, compares_values: change.has_foreign_logs },
                )
            };
            if is_empty(&change.before) {
                upserts.push((group, Self::Rows { slice: change.after, since: None }));
            } else if is_empty(&change.after) {
                deletes.push(split(Part::All));
            } else if is_alone || !change.may_delete {
                upserts.push(split(Part::All));
            } else {
                deletes.push(split(Part::Deletes));
                upserts.push(split(Part::Upserts));
            }
        }
        deletes.extend(upserts);
        deletes
    }
}

/// The commits that completed after a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Since {
    pub(super) time: InstantTime,
    /// Those of them that were requested by then.
    pending: BTreeSet<InstantTime>,
}

impl Since {
    /// Like [`Self::completed_after`], but a commit's requested time stands for its completion time.
    pub(crate) async fn named(
        storage: &Storage,
        view: &FileSystemView,
        time: InstantTime,
    ) -> Result<Self> {
        let commits = commits_from(storage, view, time).await?;
        Ok(Self::among(&commits, commits.get(&time).copied().unwrap_or(time)))
    }

    pub(crate) async fn completed_after(
        storage: &Storage,
        view: &FileSystemView,
        time: InstantTime,
    ) -> Result<Self> {
        Ok(Self::among(&commits_from(storage, view, time).await?, time))
    }

    fn among(commits: &Commits, time: InstantTime) -> Self {
        let pending = commits.range(..=time).filter(|(_, completed)| **completed > time);
        Self { time, pending: pending.map(|(requested, _)| *requested).collect() }
    }

    /// Whether the commit with this requested time is one of them.
    pub(crate) fn includes(&self, requested: InstantTime) -> bool {
        requested > self.time || self.pending.contains(&requested)
    }
}

/// Maps each commit's requested time to its completion time.
type Commits = BTreeMap<InstantTime, InstantTime>;

/// At least the commits that completed after `time`.
async fn commits_from(
    storage: &Storage,
    view: &FileSystemView,
    time: InstantTime,
) -> Result<Commits> {
    let mut commits = view.commits().clone();
    if view.has_archived_after(time) {
        let through = view.archived_through();
        commits.extend(
            FileSystemView::archived_commits(storage, view.version(), None, through).await?,
        );
    }
    Ok(commits)
}
