//! Finds where the source's snapshots begin and end.
//!
//! Debezium marks the first and the last row of a table's snapshot. A snapshot of an empty table
//! sends nothing, and one that is interrupted has no last row.

use serde::{Deserialize, Serialize};

use crate::cdc::header::Moment;
use crate::cdc::log_position::SourceMark;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Snapshots {
    latest: Option<Snapshot>,
    /// Whether the latest snapshot has ended, and the stored rows that it lacks have yet to be
    /// dealt with.
    is_due: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub(crate) start: Moment,
    /// Whether the table may have had rows from before the snapshot.
    pub(crate) is_later: bool,
    /// Whether it has ended after its first row without a mark, as one that is interrupted does too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) may_be_cut_short: bool,
    progress: Progress,
}

impl Snapshot {
    /// Returns whether the snapshot's rows may already show this change from the log. One that a signal
    /// starts has the signal's position, but reads the table later, so only the times can tell.
    pub(crate) fn may_include(&self, change: &SourceMark) -> bool {
        let is_older = change.compare_times(&self.start.source).is_some_and(|it| it.is_lt());
        change.precedes(&self.start.source) || self.is_later && !change.is_snapshot && is_older
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Progress {
    /// It has sent only its first row. If that is the table's only row, Debezium may not mark it as
    /// the last too, so the next change from the log ends the snapshot.
    OneRow,
    /// It began without a mark, as in old versions of Debezium. The next change ends it too.
    Unmarked,
    Running,
    /// It should have marked its last row, but this change from the log came first. So it says
    /// nothing about the rows that it lacks, unless its last row was only delayed.
    Interrupted(Moment),
    /// It was over at this event.
    Over(Moment),
}

/// The snapshot that a row belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Membership {
    /// One that has ended. The row is late, or is being read again.
    Past,
    Current,
    New,
}

impl Snapshots {
    pub(crate) fn latest(&self) -> Option<&Snapshot> {
        self.latest.as_ref()
    }

    /// Returns whether all rows of the table come from a first snapshot that has not ended.
    pub(crate) fn is_first_unfinished(&self) -> bool {
        self.latest.is_some_and(|it| !it.is_later && it.progress == Progress::Running)
    }

    pub(crate) fn is_later_interrupted(&self) -> bool {
        self.latest.is_some_and(|it| it.is_later && matches!(it.progress, Progress::Interrupted(_)))
    }

    pub(crate) fn membership(&self, row: &Moment, is_first: bool) -> Membership {
        let Some(Snapshot { start, progress, .. }) = &self.latest else { return Membership::New };
        let is_same = row.source.position == start.source.position;
        match progress {
            Progress::Interrupted(_) if is_same && !is_first => Membership::Current,
            Progress::Interrupted(end) | Progress::Over(end)
                if row.stamp.compare_times(end.stamp).is_lt() =>
            {
                Membership::Past
            }
            Progress::Over(end) if is_same && row.stamp.compare_times(end.stamp).is_eq() => {
                Membership::Past
            }
            // A table's rows in one snapshot also share their time, whatever the connector's clock does.
            Progress::Over(_)
                if !is_first && row.source == start.source && row.source.micros.is_some() =>
            {
                Membership::Past
            }
            Progress::Interrupted(_) | Progress::Over(_) => Membership::New,
            _ if row.stamp < start.stamp && !is_same => Membership::Past,
            _ if row.stamp < start.stamp || is_same && !is_first => Membership::Current,
            _ => Membership::New,
        }
    }

    pub(crate) fn begin(&mut self, start: Moment, is_marked: bool, is_later: bool) {
        let progress = if is_marked { Progress::OneRow } else { Progress::Unmarked };
        self.latest = Some(Snapshot { start, is_later, may_be_cut_short: false, progress });
    }

    /// Notes another row of the current snapshot, and returns whether that changes the state.
    pub(crate) fn go_on(&mut self, row: Moment) -> bool {
        let Some(snapshot) = &mut self.latest else { return false };
        let before = *snapshot;
        if snapshot.progress == Progress::OneRow {
            snapshot.progress = Progress::Running;
        }
        // The row is from a partition that was delayed.
        if row.stamp < snapshot.start.stamp {
            snapshot.start = row;
        }
        *snapshot != before
    }

    /// Notes the current snapshot's last row.
    pub(crate) fn end(&mut self, at: Moment) {
        if let Some(snapshot) = &mut self.latest {
            (snapshot.progress, self.is_due) = (Progress::Over(at), snapshot.is_later);
        }
    }

    /// Notes a change from the log, and returns whether that changes the state.
    pub(crate) fn resume_streaming(&mut self, at: &Moment) -> bool {
        let Some(snapshot) = self.latest.as_mut().filter(|it| it.start.stamp < at.stamp) else {
            return false;
        };
        match snapshot.progress {
            Progress::Interrupted(_) | Progress::Over(_) => return false,
            Progress::Running => snapshot.progress = Progress::Interrupted(*at),
            Progress::OneRow | Progress::Unmarked => {
                snapshot.may_be_cut_short = snapshot.progress == Progress::OneRow;
                self.end(*at);
            }
        }
        true
    }

    /// Returns a later snapshot that has ended, once.
    pub(crate) fn take_due(&mut self) -> Option<Snapshot> {
        self.latest.filter(|_| std::mem::take(&mut self.is_due))
    }
}
