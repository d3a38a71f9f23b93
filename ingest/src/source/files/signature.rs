//! The file system metadata by which a file is recognised after a move.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::stream::file_info::FileInfo;
use crate::stream::fingerprint::Digest;
use crate::stream::tail::age;

/// A file system's clock is coarse, so a change within this time of another may not show.
const CLOCK_TICK: Duration = Duration::from_millis(20);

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
    /// The [`FileInfo::version`], by which a file is known to be unchanged without reading it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    version: Option<Digest>,
}

impl StatSignature {
    pub(crate) fn of(file: &FileInfo) -> Self {
        let nanos = |time: SystemTime| {
            let nanos = time.duration_since(UNIX_EPOCH).ok()?.as_nanos();
            u64::try_from(nanos).ok().filter(|nanos| *nanos > 0)
        };
        let inode = file.inode.and_then(|(number, created)| Some((number, nanos(created)?)));
        let is_settled = file.inode.is_none() || age(file.modified) > CLOCK_TICK;
        Self {
            inode,
            modified: file.modified.and_then(nanos),
            version: is_settled.then_some(Digest(file.version)),
        }
    }

    pub(crate) fn version(self) -> Option<u64> {
        self.version.map(|digest| digest.0)
    }

    pub(crate) fn is_unchanged_since(self, other: Self) -> bool {
        self.version.is_some() && self.version == other.version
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
