//! A table's commits in the order of their completion, for a reader that follows it.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use weir_storage::{Error, Result, Storage, Term, error, fail};

use crate::history::History;
use crate::{
    Action, CommitMetadata, DataFileName, FileId, FileSlice, FileSystemView, Instant, InstantTime,
    LiveFile, RowEffect, Scope, State, Timeline, commit_file, file_path,
};

/// Finds the commits that have completed since the last poll.
#[derive(Debug)]
pub struct CommitFeed {
    storage: Storage,
    /// The completion time of the last commit that was found.
    cursor: InstantTime,
    /// Every instant before this one has been handled. As long as it is on the active timeline, no
    /// later instant has been archived.
    oldest_open: Option<InstantTime>,
    /// A commit that was seen earlier. If it disappears, the table was replaced or restored.
    known_commit: Option<InstantTime>,
}

impl CommitFeed {
    /// Starts with the commits completed after `cursor`. `view` must be up to date. Fails
    /// if one of them has altered the columns or the key.
    pub fn new(storage: Storage, cursor: InstantTime, view: &FileSystemView) -> Result<Self> {
        if let Some(completed) = view.last_reshaping().filter(|completed| *completed > cursor) {
            return Err(reshaped(&storage, completed));
        }
        let first_active = view.commits().keys().next().copied();
        let oldest_open = first_active.filter(|_| !view.has_archived_after(cursor));
        let known_commit = view.commits().keys().next_back().copied();
        Ok(Self { storage, cursor, oldest_open, known_commit })
    }

    /// Fails unless `timeline` belongs to the same table as the previous one.
    async fn check_same_table(&mut self, timeline: &Timeline) -> Result<()> {
        if let Some(time) = self.known_commit.filter(|time| timeline.get(*time).is_none())
            && !FileSystemView::archived_commits(&self.storage, Some(time), Some(time))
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
        let timeline = Timeline::load(&self.storage).await?;
        self.check_same_table(&timeline).await?;
        let newest = timeline.commits().filter_map(Instant::completed).max();
        let Some(newest) = newest.filter(|newest| *newest > self.cursor) else {
            return Ok(Vec::new());
        };
        // A listing can miss a file that appears while it runs, and yet show a later one. A second
        // listing has every commit up to `newest`.
        let timeline = Timeline::load(&self.storage).await?;
        let mut commits: BTreeMap<_, _> =
            timeline.commits().filter_map(|it| Some((it.completed()?, *it))).collect();
        if self.oldest_open.is_none_or(|time| timeline.get(time).is_none()) {
            for (time, completed) in
                FileSystemView::archived_commits(&self.storage, self.oldest_open, None).await?
            {
                let state = State::Completed(completed);
                commits.entry(completed).or_insert(Instant { time, action: Action::Commit, state });
            }
        }
        commits.retain(|completed, _| self.cursor < *completed && *completed <= newest);
        let is_open = |it: &&Instant| it.completed().is_none_or(|completed| completed >= newest);
        self.oldest_open = timeline.instants().find(is_open).map(|it| it.time).or(self.oldest_open);
        self.cursor = newest;
        Ok(commits.into_values().collect())
    }
}

fn reshaped(storage: &Storage, completed: InstantTime) -> Error {
    let table = storage.location();
    error!(
        Conflict,
        [
            "the columns or the key of {table} were altered by the commit completed at {completed}, \
             so its changes cannot be followed across that. Begin again with \
             read.start-commit=earliest, or go on with the new columns by giving that time as ",
            Term::Since
        ]
    )
}

/// What a commit has done to one file group.
#[derive(Clone, Debug, Default)]
pub struct GroupChange {
    /// The group's partition.
    pub partition: String,
    /// The files that the commit has replaced. Their rows are deleted, unless the written files
    /// have them too.
    pub replaced: FileSlice,
    /// The files that the commit has written.
    pub written: FileSlice,
}

/// Reads what a feed's commits have done.
#[derive(Debug)]
pub struct CommitReader {
    storage: Storage,
    /// The commits of the history file that was read last.
    archived: BTreeMap<InstantTime, Bytes>,
    /// The base files that are known to be sorted, so that they need no sort when they are compared
    /// with their successors.
    sorted: HashSet<String>,
}

impl CommitReader {
    /// Creates a reader. `view` must be up to date.
    pub fn new(storage: Storage, view: &FileSystemView) -> Self {
        let bases = view.slices().filter_map(|(_, _, slice)| slice.base.as_ref());
        let sorted = bases.filter(|base| base.is_sorted).map(|base| base.path.clone()).collect();
        Self { storage, archived: BTreeMap::new(), sorted }
    }

    /// Returns a commit's schema and its changes, with the replaced groups first. A table service
    /// changes nothing. Fails if the commit has altered the columns or the key.
    pub async fn read(&mut self, commit: &Instant) -> Result<(Option<String>, Vec<GroupChange>)> {
        let metadata = self.metadata(commit).await?;
        if metadata.is_service() {
            return Ok((None, Vec::new()));
        }
        let (instant, completed) = (commit.time, commit.completed().unwrap_or(commit.time));
        let (note, schema) = (metadata.note("a commit")?, metadata.schema().map(str::to_owned));
        match note.as_ref().and_then(|note| Some(note.alteration.as_ref()?.rows)) {
            Some(RowEffect::Kept) => return Ok((schema, Vec::new())),
            Some(RowEffect::Reshaped) => return Err(reshaped(&self.storage, completed)),
            Some(RowEffect::Changed) | None => {}
        }
        let is_sorted = note.is_some_and(|note| note.says_sorted());
        let mut groups = BTreeMap::<_, GroupChange>::new();
        for stat in metadata.files() {
            let Some(name) = DataFileName::parse(&stat.path) else {
                fail!(Unsupported, "{} is not a Parquet base file or log file", stat.path);
            };
            let file = LiveFile { is_sorted, ..LiveFile::of(stat, instant, completed) };
            let group = groups.entry((&stat.partition_path, name.file_id)).or_default();
            group.partition.clone_from(&stat.partition_path);
            if name.log_version.is_none() {
                if let Some(previous) = stat.prev_base_file.as_ref().filter(|it| !it.is_empty()) {
                    let path = file_path(&stat.partition_path, previous);
                    let is_sorted = self.sorted.remove(&path);
                    group.replaced.base =
                        Some(LiveFile { path, size: 0, is_sorted, ..file.clone() });
                }
                let is_rewritten_next = is_sorted && commit.action == Action::Commit;
                self.sorted.extend(is_rewritten_next.then(|| file.path.clone()));
            }
            group.written.add(file, name.log_version.is_some());
        }
        // If weir writes both logs and a new base file for a group, the base file only repeats the
        // logs' changes.
        for group in groups.values_mut().filter(|it| is_sorted && !it.written.logs.is_empty()) {
            if group.replaced.base.take().is_some() {
                group.written.base = None;
            }
        }
        let mut changes = self.replaced_groups(commit, &metadata).await?;
        changes.extend(groups.into_values());
        Ok((schema, changes))
    }

    async fn replaced_groups(
        &self,
        commit: &Instant,
        metadata: &CommitMetadata,
    ) -> Result<Vec<GroupChange>> {
        let replaced = &metadata.partition_to_replace_file_ids;
        if replaced.values().all(Vec::is_empty) {
            return Ok(Vec::new());
        }
        let scope = Scope { as_of: commit.time.previous(), has_old_files: false };
        let before =
            FileSystemView::load(&self.storage, &mut Timeline::load(&self.storage).await?, scope)
                .await?;
        let groups =
            replaced.iter().flat_map(|(partition, ids)| ids.iter().map(move |id| (partition, id)));
        let change = |(partition, id): (&String, &String)| {
            let replaced = before.slice(partition, &FileId::from(id.as_str()))?.clone();
            Some(GroupChange {
                partition: partition.clone(),
                replaced,
                written: FileSlice::default(),
            })
        };
        Ok(groups.filter_map(change).collect())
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
                content = self.read_archived(time).await?;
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

    async fn read_archived(&mut self, time: InstantTime) -> Result<Option<Bytes>> {
        self.archived.clear();
        for file in History::load(&self.storage).await?.files_between(time.previous(), Some(time)) {
            let keep = |instant: Instant, content: &[u8]| {
                if instant.action.is_commit() && instant.time >= time {
                    self.archived.insert(instant.time, Bytes::copy_from_slice(content));
                }
                Ok(())
            };
            History::visit(&self.storage, &file, keep).await?;
        }
        Ok(self.archived.remove(&time))
    }
}
