//! Applies a feed's commits to a view in turn, and tells how they change each file group.

use std::collections::BTreeMap;

use bytes::Bytes;
use weir_storage::{Result, Storage, fail};

use crate::{
    CommitMetadata, DataFileName, FileId, FileSlice, FileSystemView, Instant, InstantTime,
    RowEffect, check_not_reshaped, commit_file,
};

/// What a commit means for the table's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It changes no row, and leaves each in its file group.
    Compaction,
    /// It changes no row, but may move rows to other file groups.
    Rearrangement,
    /// It inserts, updates or deletes rows by their keys.
    Write,
    /// It is an overwrite, or an alteration that removes or changes rows.
    Overwrite,
}

/// A completed commit, with its content.
#[derive(Debug)]
pub struct Commit {
    instant: Instant,
    metadata: CommitMetadata,
    /// What it means for the table's rows.
    pub effect: Effect,
}

/// How one or several commits have changed a file group.
#[derive(Clone, Debug, Default)]
pub struct GroupChange {
    /// The group's files before the first of those commits.
    pub before: FileSlice,
    /// Its files after the last.
    pub after: FileSlice,
    /// Whether a row may have left the group.
    pub may_delete: bool,
    /// Whether the group has had another engine's logs after one of the commits.
    pub has_foreign_logs: bool,
}

/// The changes of file groups, by partition and id.
pub type GroupChanges = BTreeMap<(String, FileId), GroupChange>;

/// A view that moves on one commit at a time.
#[derive(Debug)]
pub struct Replay {
    storage: Storage,
    view: FileSystemView,
    /// The commits of the history file that was read last.
    archived: BTreeMap<InstantTime, Bytes>,
}

impl Replay {
    /// `view` must have all commits before the feed's first, and no others.
    pub fn new(storage: Storage, view: FileSystemView) -> Self {
        Self { storage, view, archived: BTreeMap::new() }
    }

    /// The table after the commits that have been applied.
    pub fn view(&self) -> &FileSystemView {
        &self.view
    }

    /// Reads a commit without applying it.
    pub async fn read(&mut self, instant: Instant) -> Result<Commit> {
        let metadata = self.metadata(&instant).await?;
        let alteration = metadata.note("a commit")?.and_then(|note| note.alteration);
        let replaces = metadata.partition_to_replace_file_ids.values().any(|ids| !ids.is_empty());
        let effect = match alteration.map(|it| it.rows) {
            Some(RowEffect::Kept) => Effect::Rearrangement,
            Some(RowEffect::Changed | RowEffect::Reshaped) => Effect::Overwrite,
            None if metadata.is_service() && replaces => Effect::Rearrangement,
            None if metadata.is_service() => Effect::Compaction,
            None if replaces => Effect::Overwrite,
            None => Effect::Write,
        };
        Ok(Commit { instant, metadata, effect })
    }

    /// Applies a commit, and adds what it does to the rows to `changes`. Fails if it has altered the
    /// columns or the key.
    pub fn apply(&mut self, commit: &Commit, changes: &mut GroupChanges) -> Result<()> {
        let Commit { instant, metadata, effect } = commit;
        let written = metadata.files().filter_map(|stat| {
            let id = DataFileName::parse(&stat.path)?.file_id;
            Some(((stat.partition_path.clone(), id), stat.num_deletes > 0))
        });
        let replaced =
            metadata.partition_to_replace_file_ids.iter().flat_map(|(partition, ids)| {
                ids.iter().map(|id| ((partition.clone(), FileId::from(id.as_str())), true))
            });
        let changes_rows = matches!(effect, Effect::Write | Effect::Overwrite);
        let touched: Vec<_> = written.chain(replaced).filter(|_| changes_rows).collect();
        // Other engines do not always count their deletes.
        let counts_deletes = *effect == Effect::Write && metadata.note("a commit")?.is_some();

        for (group, has_deletes) in &touched {
            let first = || GroupChange { before: self.slice(group), ..GroupChange::default() };
            changes.entry(group.clone()).or_insert_with(first).may_delete |=
                *has_deletes || !counts_deletes;
        }
        let reshaped = self.view.last_reshaping().unwrap_or_default();
        self.view.apply(instant, metadata, &self.storage.absolute(&instant.path(instant.state)))?;
        self.view.forget_through(instant.time);
        for (group, _) in touched {
            let after = self.slice(&group);
            let change = changes.entry(group).or_default();
            change.has_foreign_logs |= after.logs.iter().any(|log| !log.is_sorted);
            change.after = after;
        }
        check_not_reshaped(&self.storage, &self.view, reshaped)
    }

    fn slice(&self, (partition, id): &(String, FileId)) -> FileSlice {
        self.view.slice(partition, id).cloned().unwrap_or_default()
    }

    async fn metadata(&mut self, commit: &Instant) -> Result<CommitMetadata> {
        let (time, path) = (commit.time, commit.path(commit.state));
        let mut content = match self.archived.remove(&time) {
            None => self.storage.get(&path).await?,
            cached => cached,
        };
        // Try twice, since an archiver may move or merge a file in the meantime.
        for _ in 0..2 {
            if content.is_none() {
                content = self.read_archived(commit).await?;
            }
        }
        match content {
            Some(content) if content.is_empty() => Ok(CommitMetadata::default()),
            Some(content) => commit_file::decode(&self.storage.absolute(&path), &content),
            None => fail!(
                Conflict,
                "commit {time} was undone while the table was followed. Read it again from the start"
            ),
        }
    }

    async fn read_archived(&mut self, commit: &Instant) -> Result<Option<Bytes>> {
        self.archived.clear();
        let (history, time) = (commit.version.history(&self.storage).await?, commit.time);
        for file in history.files_between(time.previous(), Some(time)).await? {
            let mut keep = |instant: Instant, content: &[u8]| {
                if instant.action.is_commit() && instant.time >= time {
                    self.archived.insert(instant.time, Bytes::copy_from_slice(content));
                }
                Ok(())
            };
            history.visit(&file, &mut keep).await?;
            if self.archived.contains_key(&time) {
                break;
            }
        }
        Ok(self.archived.remove(&time))
    }
}
