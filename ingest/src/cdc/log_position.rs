//! The position of a change in the source database's log.

use serde::{Deserialize, Serialize};

/// An event's position in the source database's log. Positions do not order snapshot events or
/// events from different servers, so a lower position does not prove that an event is older.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LogPosition {
    Lsn(u64),
    Binlog { server: Option<u64>, file: u64, pos: u64, row: u64 },
}

impl LogPosition {
    pub(crate) fn follows(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Lsn(lsn), Self::Lsn(other)) => lsn > other,
            (
                Self::Binlog { server, file, pos, row },
                Self::Binlog {
                    server: other_server,
                    file: other_file,
                    pos: other_pos,
                    row: other_row,
                },
            ) => server == other_server && (file, pos, row) > (other_file, other_pos, other_row),
            _ => false,
        }
    }
}
