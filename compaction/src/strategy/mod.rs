//! The strategies that choose each service's work. They are pure functions of a table's state.

pub(crate) mod cleaning;
pub(crate) mod clustering;
pub(crate) mod compaction;

use std::collections::HashSet;

use serde::Serialize;
use weir_timeline::{LiveFile, WriteStat};

/// A plan is held whole in memory, so more files than this make several plans.
const PLAN_FILES_MAX: usize = 5000;

/// How many operations fit into one plan, given the number of files in each.
fn plan_length(file_counts: impl Iterator<Item = usize>) -> usize {
    let before_each = file_counts.scan(0, |sum, files| Some(std::mem::replace(sum, *sum + files)));
    before_each.take_while(|files| *files < PLAN_FILES_MAX).count()
}

/// The files that pending plans read.
pub(crate) type PlannedFiles = HashSet<String>;

/// A number of files, and their total size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Size {
    /// The number of files.
    pub files: u64,
    /// Their total size in bytes.
    pub bytes: u64,
}

impl<'a> FromIterator<&'a LiveFile> for Size {
    fn from_iter<T: IntoIterator<Item = &'a LiveFile>>(files: T) -> Self {
        files
            .into_iter()
            .fold(Self::default(), |size, file| size + Self { files: 1, bytes: file.size })
    }
}

impl Size {
    pub(crate) fn of_written<'a>(files: impl Iterator<Item = &'a WriteStat>) -> Self {
        let sizes = files.map(|file| Self { files: 1, bytes: file.file_size_in_bytes });
        sizes.fold(Self::default(), |sum, size| sum + size)
    }
}

impl std::ops::Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { files: self.files + other.files, bytes: self.bytes + other.bytes }
    }
}
