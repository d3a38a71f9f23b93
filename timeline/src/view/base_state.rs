//! Finds the latest committed state of a table that base files alone hold.
//!
//! The live base files of a MOR table are usually no such state. One group may be compacted and
//! another not, or a new group may have a key whose old row waits for its delete in a log. So this
//! goes back to a time at which every log so far has been merged, and no later one with it.

use super::{FileSystemView, LiveFile, OldFile};
use crate::InstantTime;

/// The base files that hold exactly the rows of one committed state.
#[derive(Debug)]
pub struct BaseState<'a> {
    /// The completion time of the last commit that has changed those rows or files.
    pub as_of: InstantTime,
    /// The completion time of the first commit that the state lacks, unless it lacks none.
    pub lacks_from: Option<InstantTime>,
    /// The latest compaction that has written one of the files.
    pub compaction: Option<InstantTime>,
    /// The files that have rows.
    pub files: Vec<&'a LiveFile>,
}

impl FileSystemView {
    /// The completion time of the oldest live log, from which on readers of base files are behind.
    pub fn oldest_log(&self) -> Option<InstantTime> {
        let slices = self.slices().filter(|_| self.totals.log_bytes > 0);
        slices.flat_map(|(_, _, slice)| &slice.logs).map(|log| log.completed).min()
    }

    /// States from before this time cannot be read any more, since their files are cleaned, are
    /// unknown, or do not fit the table's columns.
    pub fn earliest_state(&self) -> InstantTime {
        let unknown = self.all_old_files().filter(|old| old.period.is_none()).map(|old| old.at);
        let cleaned = self.totals.cleaned_through.or(self.totals.readable_from);
        unknown.chain(cleaned).chain(self.last_reshaping()).max().unwrap_or_default()
    }

    /// Returns `None` if the table needs a compaction to have such a state. The view's scope must
    /// include old files.
    pub fn base_state(&self) -> Option<BaseState<'_>> {
        let mut lacks_from = self.oldest_log();
        // A compaction may have merged earlier logs together with some that the state lacks.
        while let Some(end) = lacks_from {
            let spans_end = |old: &&OldFile| old.file.completed < end && end <= old.superseded();
            let logs = self.all_old_files().filter(spans_end).filter(|old| old.file.is_log());
            let Some(earlier) = logs.map(|old| old.file.completed).min() else { break };
            lacks_from = Some(earlier);
        }
        let is_included = |time: InstantTime| lacks_from.is_none_or(|end| time < end);

        let live = self.slices().filter_map(|(_, _, it)| Some((it.base.as_ref()?, it.base_as_of)));
        let old =
            self.all_old_files().filter(|old| !old.file.is_log() && !is_included(old.superseded()));
        let old = old.filter_map(|old| Some((&old.file, old.period.as_ref()?.start)));
        let bases: Vec<_> = live.chain(old).filter(|(_, as_of)| is_included(*as_of)).collect();

        let removals = self.all_old_files().map(OldFile::superseded).filter(|it| is_included(*it));
        let changes = bases.iter().map(|(_, as_of)| *as_of).chain(removals);
        let as_of = changes.fold(self.earliest_state(), Ord::max);
        let precedes_all_commits = as_of == InstantTime::default() && lacks_from.is_some();
        let compacted = bases.iter().filter(|(base, as_of)| *as_of < base.completed);
        (is_included(as_of) && !precedes_all_commits).then(|| BaseState {
            as_of,
            lacks_from,
            compaction: compacted.map(|(base, _)| base.instant).max(),
            files: bases.iter().map(|(base, _)| *base).filter(|base| base.rows > 0).collect(),
        })
    }
}
