//! The results of checkpoints: handles and statistics.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use weir_storage::Result;
use weir_timeline::PreparedCommit;

/// A prepared checkpoint. Its files are durable, but readers see none of it until it is committed.
///
/// A handle covers every earlier checkpoint that was not yet committed when it was made, so a host
/// need only keep its latest. It lists files, never rows, and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handle {
    pub(crate) commits: Vec<PreparedCommit>,
}

impl Handle {
    /// Serialises the handle. The format has a version, and every later release can read it.
    pub fn to_bytes(&self) -> Vec<u8> {
        PreparedCommit::to_json(&self.commits).into_bytes()
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        PreparedCommit::from_json(bytes).map(|commits| Self { commits })
    }
}

/// What a sink has committed since it was opened, apart from restored handles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Input rows. This is the sum of the next three fields.
    pub rows_in: u64,
    /// Rows written as inserts or upserts.
    pub rows_written: u64,
    /// Rows written as deletes.
    pub rows_deleted: u64,
    /// Rows that were dropped before they reached a file, because another change of their key won.
    /// It includes the partial rows that were skipped.
    pub rows_merged: u64,
    /// Partial rows that were written with a null, because there was no older row to take a value
    /// from. Only `write.unfilled=null` allows that.
    pub rows_unfilled: u64,
    /// Rows that changed their key's partition, and so deleted its row in the old one.
    pub rows_moved: u64,
    /// Commits.
    pub commits: u64,
    /// Data files.
    pub files: u64,
    /// The bytes of those files.
    pub bytes: u64,
}

impl AddAssign for Stats {
    fn add_assign(&mut self, other: Self) {
        self.rows_in += other.rows_in;
        self.rows_written += other.rows_written;
        self.rows_deleted += other.rows_deleted;
        self.rows_merged += other.rows_merged;
        self.rows_unfilled += other.rows_unfilled;
        self.rows_moved += other.rows_moved;
        self.commits += other.commits;
        self.files += other.files;
        self.bytes += other.bytes;
    }
}
