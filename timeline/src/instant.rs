//! The instants of the active timeline, parsed from the names of its files.

use std::collections::BTreeMap;

use crate::{InstantTime, TableVersion};

/// What an instant does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are Hudi's names")]
pub enum Action {
    Commit,
    DeltaCommit,
    ReplaceCommit,
    Compaction,
    LogCompaction,
    Clustering,
    Clean,
    Rollback,
    Savepoint,
    Restore,
    Indexing,
}

const ACTIONS: [(Action, &str); 11] = [
    (Action::Commit, "commit"),
    (Action::DeltaCommit, "deltacommit"),
    (Action::ReplaceCommit, "replacecommit"),
    (Action::Compaction, "compaction"),
    (Action::LogCompaction, "logcompaction"),
    (Action::Clustering, "clustering"),
    (Action::Clean, "clean"),
    (Action::Rollback, "rollback"),
    (Action::Savepoint, "savepoint"),
    (Action::Restore, "restore"),
    (Action::Indexing, "indexing"),
];

impl Action {
    /// The action's name on the timeline.
    pub fn name(self) -> &'static str {
        ACTIONS.iter().find(|(action, _)| *action == self).map_or("", |(_, name)| name)
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        ACTIONS.iter().find(|(_, known)| *known == name).map(|(action, _)| *action)
    }

    /// Whether this is a commit of any kind. A pending one belongs to a writer and not to a table
    /// service. A completed one lists data files.
    pub fn is_commit(self) -> bool {
        matches!(self, Self::Commit | Self::DeltaCommit | Self::ReplaceCommit)
    }
}

/// The state of an instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// Planned, with no data written yet.
    Requested,
    /// Running, or failed.
    Inflight,
    /// Done, at this time.
    Completed(InstantTime),
}

impl State {
    /// The state's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Requested => "requested",
            Self::Inflight => "inflight",
            Self::Completed(_) => "completed",
        }
    }
}

/// An action on the timeline, in one of its states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instant {
    /// When it was requested.
    pub time: InstantTime,
    /// What it does. A completed compaction is a commit, and a clustering a replace commit.
    pub action: Action,
    /// Its state.
    pub state: State,
    /// The version of its table.
    pub version: TableVersion,
}

impl Instant {
    /// Parses a [`Self::name`]. One without a completion time is completed at its requested time.
    pub(crate) fn parse(file_name: &str, version: TableVersion) -> Option<Self> {
        let (times, ending) = file_name.split_once('.')?;
        let (time, completed) = times.split_once('_').unwrap_or((times, times));
        let (action, state) = match ending.split_once('.') {
            None if ending == "inflight" => ("commit", State::Inflight),
            None => (ending, State::Completed(completed.parse().ok()?)),
            Some((action, "requested")) => (action, State::Requested),
            Some((action, "inflight")) => (action, State::Inflight),
            Some(_) => return None,
        };
        Some(Self { time: time.parse().ok()?, action: Action::named(action)?, state, version })
    }

    /// When it completed, if it has.
    pub fn completed(&self) -> Option<InstantTime> {
        match self.state {
            State::Completed(time) => Some(time),
            _ => None,
        }
    }

    /// The name of a state's file in layout 2, by which the decision log knows it in any layout.
    pub(crate) fn name(&self, state: State) -> String {
        let (time, action) = (self.time, self.action.name());
        match state {
            State::Requested => format!("{time}.{action}.requested"),
            State::Inflight if self.action == Action::Commit => format!("{time}.inflight"),
            State::Inflight => format!("{time}.{action}.inflight"),
            State::Completed(completed) => format!("{time}_{completed}.{action}"),
        }
    }
}

/// The files in a timeline's folder.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    /// The path of each state of each instant, oldest first.
    pub(crate) files: Vec<(Instant, String)>,
    /// The paths of weir's own files, which are deleted when their instants are archived.
    pub(crate) companions: Vec<(InstantTime, String)>,
}

/// One listing of the active timeline.
#[derive(Debug)]
pub struct Timeline {
    pub(crate) version: TableVersion,
    /// The files that weir keeps beside those of an instant.
    pub(crate) companions: Vec<(InstantTime, String)>,
    /// Every file, oldest first.
    files: Vec<(Instant, String)>,
    /// The index in `files` of each instant's latest state. The flag in the key marks a savepoint,
    /// which has the same time as the commit that it saves.
    latest: BTreeMap<(InstantTime, bool), usize>,
}

impl Timeline {
    pub(crate) fn of(Listing { files, companions }: Listing, version: TableVersion) -> Self {
        let mut latest = BTreeMap::new();
        for (index, (instant, _)) in files.iter().enumerate() {
            let key = (instant.time, instant.action == Action::Savepoint);
            if latest.get(&key).is_none_or(|known: &usize| files[*known].0.state < instant.state) {
                latest.insert(key, index);
            }
        }
        Self { version, companions, files, latest }
    }

    /// Hides archived instants whose files are not deleted yet, or were written again by a paused
    /// process.
    pub(crate) fn hide_through(&mut self, archived: Option<InstantTime>) {
        self.latest.retain(|(time, _), _| Some(*time) > archived);
    }

    /// Each instant in its latest state, oldest first.
    pub fn instants(&self) -> impl DoubleEndedIterator<Item = &Instant> {
        self.latest_files().map(|(instant, _)| instant)
    }

    /// Each instant with the file of its latest state.
    pub(crate) fn latest_files(&self) -> impl DoubleEndedIterator<Item = &(Instant, String)> {
        self.latest.values().map(|index| &self.files[*index])
    }

    /// The files of all states, and of hidden instants too.
    pub(crate) fn all_files(&self) -> impl Iterator<Item = &(Instant, String)> {
        self.files.iter()
    }

    /// The instants that are not completed.
    pub fn pending(&self) -> impl DoubleEndedIterator<Item = &Instant> {
        self.instants().filter(|it| it.completed().is_none() && it.action != Action::Savepoint)
    }

    /// The completed instants that list data files.
    pub fn commits(&self) -> impl DoubleEndedIterator<Item = &Instant> {
        self.instants().filter(|it| it.completed().is_some() && it.action.is_commit())
    }

    /// The times of the commits that have a savepoint, whether it is completed or pending.
    pub fn savepoints(&self) -> impl Iterator<Item = InstantTime> {
        self.instants().filter(|it| it.action == Action::Savepoint).map(|it| it.time)
    }

    /// The instant with this time.
    pub fn get(&self, time: InstantTime) -> Option<&Instant> {
        self.latest.get(&(time, false)).map(|index| &self.files[*index].0)
    }

    /// Whether there is an instant with this time that is not completed.
    pub fn is_pending(&self, time: InstantTime) -> bool {
        self.get(time).is_some_and(|instant| instant.completed().is_none())
    }

    /// The greatest requested or completion time.
    pub(crate) fn latest_time(&self) -> InstantTime {
        let times =
            self.files.iter().map(|(it, _)| it.completed().unwrap_or_default().max(it.time));
        times.max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_as_they_are_written() {
        for name in [
            "20240101000000001.commit.requested",
            "20240101000000001.inflight",
            "20240101000000001.deltacommit.inflight",
            "20240101000000001_20240101000000002.deltacommit",
        ] {
            let instant = Instant::parse(name, TableVersion::Nine).unwrap();
            assert_eq!(instant.path(instant.state), format!(".hoodie/timeline/{name}"));
        }
        for name in ["20240101000000001.weir", "20240101000000001.commit#1", ".x.commit.crc"] {
            assert_eq!(Instant::parse(name, TableVersion::Nine), None);
        }
    }
}
