//! Loads a view from the snapshot, then the history after the snapshot, and then the active
//! timeline.
//!
//! The timeline is listed before any of them is read. So an instant that is archived in the
//! meantime is still found in one of them. If a file is gone by the time it is read, the load
//! starts again.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use weir_storage::{Error, Result, Storage, fail};

use super::{FileSystemView, Scope, snapshot};
use crate::{CommitMetadata, Instant, InstantTime, TableVersion, Timeline, to_versioned};

const READS_IN_FLIGHT: usize = 16;
const ATTEMPTS: usize = 10;

impl FileSystemView {
    /// Loads the view for the instants in `timeline`. If archival has made that listing stale, it
    /// is replaced with a new one.
    pub async fn load(storage: &Storage, timeline: &mut Timeline, scope: Scope) -> Result<Self> {
        let (mut missing, version) = (String::new(), timeline.version);
        for _ in 0..ATTEMPTS {
            let mut view = Self { scope, version, ..snapshot::read(storage, scope).await? };
            let gone = match view.read_history(storage).await? {
                None => view.read_new_instants(storage, timeline).await?,
                gone => gone,
            };
            let Some(gone) = gone else { return view.check_whole(storage).map(|()| view) };
            (missing, *timeline) =
                (storage.absolute(&gone), Timeline::load(storage, version).await?);
        }
        fail!(Corrupt, "{missing} is missing. Restore it from a backup")
    }

    /// Stores a snapshot as of `through`, unless a later one exists. No instant up to that time may
    /// be pending.
    pub(crate) async fn store_snapshot(
        storage: &Storage,
        version: TableVersion,
        through: InstantTime,
    ) -> Result<()> {
        let earlier = snapshot::times(storage).await?;
        if earlier.last() >= Some(&through) {
            return Ok(());
        }
        let scope = Scope { as_of: Some(through), has_old_files: true, ..Scope::default() };
        let mut view =
            Self::load(storage, &mut Timeline::load(storage, version).await?, scope).await?;
        view.forget_through(through);
        storage.create(&snapshot::path(through), to_versioned(&view)).await?;
        storage.delete(&earlier.into_iter().map(snapshot::path).collect::<Vec<_>>()).await
    }

    fn check_whole(&self, storage: &Storage) -> Result<()> {
        match self.named_first.filter(|named| self.first_commit() > Some(*named)) {
            Some(first) => fail!(
                Corrupt,
                "commit {first} is neither on the timeline nor in {}, so rows would be missing. \
                 Restore both from a backup",
                storage.absolute(self.version.layout().history_folder())
            ),
            None => Ok(()),
        }
    }

    pub(crate) fn empty(scope: Scope) -> Self {
        Self { scope, ..Self::default() }
    }

    /// Catches up with a later listing.
    pub(crate) async fn update(
        &mut self,
        storage: &Storage,
        timeline: &mut Timeline,
    ) -> Result<()> {
        self.version = timeline.version;
        // If a known instant is gone, it was rolled back, or it was archived along with later ones
        // that this view has not seen. Either case needs a full load.
        let is_continuous = match self.commits.keys().next_back() {
            Some(newest) => timeline.get(*newest).and_then(Instant::completed).is_some(),
            None => !timeline.instants().any(|instant| self.lacks(instant)),
        };
        let is_continuous = is_continuous
            && self.oldest_pending.is_none_or(|pending| timeline.get(pending).is_some());
        if !is_continuous || self.read_new_instants(storage, timeline).await?.is_some() {
            *self = Self::load(storage, timeline, self.scope).await?;
        }
        let first = timeline.instants().next().map(|instant| instant.time).unwrap_or_default();
        if let Some((&archived, _)) = self.commits.range(..first).next_back() {
            self.forget_through(archived);
        }
        Ok(())
    }

    /// Applies the instants that the view lacks. If a file is missing, it stops and returns that
    /// file's path.
    async fn read_history(&mut self, storage: &Storage) -> Result<Option<String>> {
        let history = self.version.history(storage).await?;
        for file in history.files_between(self.archived.through, self.scope.as_of).await? {
            let name = storage.absolute(&file);
            let mut read = |instant: Instant, content: &[u8]| {
                match content {
                    _ if !self.lacks(&instant) => {}
                    // Some empty commits are archived without metadata.
                    [] if instant.action.is_commit() => {
                        self.apply(&instant, &CommitMetadata::default(), &name)?
                    }
                    _ => self.read(&instant, content, &name)?,
                }
                Ok(())
            };
            if !history.visit(&file, &mut read).await? {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// Applies the instants that the view lacks. If a file is missing, it stops and returns that
    /// file's path.
    async fn read_new_instants(
        &mut self,
        storage: &Storage,
        timeline: &mut Timeline,
    ) -> Result<Option<String>> {
        let mut new: Vec<_> =
            timeline.latest_files().filter(|(instant, _)| self.lacks(instant)).cloned().collect();
        new.sort_by_key(|(instant, _)| instant.state);
        let reads = stream::iter(new).map(|(instant, path)| async move {
            Ok::<_, Error>((instant, storage.get(&path).await?, path))
        });
        let mut reads = reads.buffered(READS_IN_FLIGHT).boxed();
        while let Some((instant, content, path)) = reads.try_next().await? {
            let Some(content) = content else { return Ok(Some(path)) };
            self.read(&instant, &content, &storage.absolute(&path))?;
        }
        timeline.hide_through(self.archived.through);
        self.oldest_pending = timeline.pending().next().map(|instant| instant.time);
        Ok(None)
    }

    /// Maps the requested time of each archived commit from `from` to `to` to its completion time,
    /// and may include other commits. The active timeline is read too, since a commit counts as
    /// archived before its files are deleted there.
    pub async fn archived_commits(
        storage: &Storage,
        version: TableVersion,
        from: Option<InstantTime>,
        to: Option<InstantTime>,
    ) -> Result<BTreeMap<InstantTime, InstantTime>> {
        let mut commits = BTreeMap::new();
        let mut note = |instant: &Instant| {
            let completed = instant.completed().filter(|_| instant.action.is_commit());
            commits.extend(completed.map(|completed| (instant.time, completed)));
        };
        'attempts: for _ in 0..ATTEMPTS {
            Timeline::load(storage, version).await?.instants().for_each(&mut note);
            let (history, before) =
                (version.history(storage).await?, from.and_then(InstantTime::previous));
            for file in history.files_between(before, to).await? {
                let mut visit = |instant, _: &[u8]| {
                    note(&instant);
                    Ok(())
                };
                if !history.visit(&file, &mut visit).await? {
                    continue 'attempts;
                }
            }
            return Ok(commits);
        }
        fail!(Corrupt, "a file of the history of {} is missing", storage.location())
    }
}
