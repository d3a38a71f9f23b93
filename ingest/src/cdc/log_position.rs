//! The position of a change in the source database's log.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// An event's position in the source database's log. Positions do not order snapshot events or
/// events from different servers, so a lower position does not prove that an event is older.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LogPosition {
    /// PostgreSQL's.
    Lsn(u64),
    /// MySQL's.
    Binlog { server: Option<u64>, file: u64, pos: u64, row: u64 },
    /// SQL Server's or Oracle's: the position of the transaction's commit, and that of the change.
    Committed { commit: u128, change: u128 },
}

impl LogPosition {
    /// Compares two positions, if they are in the same log.
    pub(crate) fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Lsn(lsn), Self::Lsn(other)) => Some(lsn.cmp(other)),
            (
                Self::Binlog { server, file, pos, row },
                Self::Binlog {
                    server: other_server,
                    file: other_file,
                    pos: other_pos,
                    row: other_row,
                },
            ) => (server == other_server || server.and(*other_server).is_none())
                .then(|| (file, pos, row).cmp(&(other_file, other_pos, other_row))),
            (
                Self::Committed { commit, change },
                Self::Committed { commit: other_commit, change: other_change },
            ) => Some((commit, change).cmp(&(other_commit, other_change))),
            _ => None,
        }
    }

    pub(crate) fn follows(&self, other: &Self) -> bool {
        self.compare(other) == Some(Ordering::Greater)
    }
}

/// Where and when a change happened, according to the source database. An event that is delivered
/// again has a new emit time, but the same mark.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourceMark {
    /// A hash of the names of the connector and of the source table.
    pub(crate) origin: u64,
    pub(crate) position: Option<LogPosition>,
    /// The LSN of the commit before this transaction's. PostgreSQL sends transactions in the order
    /// of their commits, so its own LSNs go back where transactions overlap.
    pub(crate) previous_commit: u64,
    /// The time of the commit, or of the snapshot, in microseconds since 1970.
    pub(crate) micros: Option<i64>,
    /// Whether the row was read by a snapshot of any kind, and not from the log.
    pub(crate) is_snapshot: bool,
}

impl SourceMark {
    /// Compares the places of two changes in the stream, if they are from the same log.
    pub(crate) fn compare(&self, other: &Self) -> Option<Ordering> {
        // The statements of a compressed transaction in MySQL share a position, and each counts its
        // rows from 0.
        let without_row = |position| match position {
            LogPosition::Binlog { server, file, pos, .. } => {
                LogPosition::Binlog { server, file, pos, row: 0 }
            }
            position => position,
        };
        let by_position = without_row(self.position?).compare(&without_row(other.position?))?;
        let by_commit = match self.is_snapshot || other.is_snapshot {
            true => Ordering::Equal,
            false => self.previous_commit.cmp(&other.previous_commit),
        };
        (self.origin == other.origin).then_some(by_commit.then(by_position))
    }

    /// Returns whether the two changes may be from overlapping transactions, whose positions do not say
    /// which was sent first.
    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        use LogPosition::{Committed, Lsn};
        match (self.position, other.position) {
            (Some(Lsn(_)), _) => self.previous_commit == 0 && other.previous_commit == 0,
            (Some(Committed { commit, .. }), Some(Committed { commit: same, .. })) => {
                commit == same
            }
            _ => false,
        }
    }

    /// Returns the row's number within its statement, which only MySQL tells.
    pub(crate) fn row(&self) -> Option<u64> {
        if let LogPosition::Binlog { row, .. } = self.position? { Some(row) } else { None }
    }

    pub(crate) fn compare_times(&self, other: &Self) -> Option<Ordering> {
        Some(self.micros?.cmp(&other.micros?))
    }

    /// Returns whether this is a change from the log that certainly happened before `other`. A lower
    /// position is not enough, since positions start again after a failover or a restore.
    pub(crate) fn precedes(&self, other: &Self) -> bool {
        !self.is_snapshot
            && match (self.compare(other), self.compare_times(other)) {
                (Some(by_place), Some(by_time)) => by_place.is_lt() && by_time.is_le(),
                // The rows of an incremental snapshot have no position.
                (None, Some(by_time)) => other.is_snapshot && by_time.is_lt(),
                (_, None) => false,
            }
    }

    /// Returns whether this is a change from the log that certainly happened after `other`.
    pub(crate) fn follows(&self, other: &Self) -> bool {
        !self.is_snapshot
            && self.compare(other).is_some_and(Ordering::is_gt)
            && self.compare_times(other).is_some_and(Ordering::is_ge)
    }
}
