//! The file system metadata by which a file is recognised after a move.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// The metadata that a file keeps when it is renamed, moved or compressed.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StatSignature {
    /// The inode number and its creation time, since a deleted file's inode is soon reused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    inode: Option<(u64, u64)>,
    /// The modification time, which `mv`, `gzip` and `zstd` preserve even when they create a new
    /// file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    modified: Option<u64>,
}

impl StatSignature {
    pub(crate) fn of(file: &Metadata) -> Self {
        let nanos = |time: std::io::Result<SystemTime>| {
            let nanos = time.ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos();
            u64::try_from(nanos).ok().filter(|nanos| *nanos > 0)
        };
        let inode = nanos(file.created()).map(|created| (file.ino(), created));
        Self { inode, modified: nanos(file.modified()) }
    }

    pub(crate) fn are_shared_with(self, other: Self) -> bool {
        self.has_inode_of(other) || self.modified.is_some() && self.modified == other.modified
    }

    pub(crate) fn has_inode_of(self, other: Self) -> bool {
        self.inode.is_some() && self.inode == other.inode
    }

    /// Returns whether this file was modified later than `other`, or `None` if either time is
    /// unknown.
    pub(crate) fn is_later_than(self, other: Self) -> Option<bool> {
        Some(self.modified? > other.modified?)
    }
}
