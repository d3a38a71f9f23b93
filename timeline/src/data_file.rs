//! The names of file groups and data files, and the folders that hold them.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_storage::{Ids, Result, Storage, new_uuid};

use crate::InstantTime;

/// The id of a file group within its partition. Treat it as opaque, since other engines create ids
/// too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId(Arc<str>);

impl FileId {
    /// A new id. Under the bucket index it starts with the bucket's number.
    pub fn new(ids: &(dyn Ids + 'static), bucket: Option<u32>) -> Self {
        let uuid = new_uuid(ids).to_string();
        let id = match bucket {
            Some(bucket) => format!("{bucket:08}{}-0", &uuid[8..]),
            None => format!("{uuid}-0"),
        };
        Self(id.into())
    }

    /// The id of a clustering's output, which is the same in every attempt at its plan.
    pub fn of_output(plan: InstantTime, number: usize) -> Self {
        Self(format!("{}-0", uuid::Uuid::from_u64_pair(plan.digits(), number as u64)).into())
    }

    /// The bucket number at the start of the id, if the id has the bucket index's form.
    pub fn bucket(&self) -> Option<u32> {
        self.0.get(..8)?.parse().ok()
    }
}

impl From<&str> for FileId {
    fn from(id: &str) -> Self {
        Self(id.into())
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The parts of the name of a base file or a log file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataFileName {
    /// The file's group.
    pub file_id: FileId,
    /// The instant that wrote it. Java's logs of version 6 do not tell, and give their slice's instead.
    pub instant: InstantTime,
    /// For a log that weir has named after its slice, the base instant of that slice as it is spelt.
    pub slice: Option<String>,
    /// For a log file, its number among those that are named after the same instant, from 1.
    pub log_version: Option<u32>,
    /// Hudi's write token: three numbers that distinguish attempts to write the file.
    pub write_token: String,
}

impl DataFileName {
    /// Parses the last segment of a path. Returns `None` if it is not the name of a data file.
    pub fn parse(path: &str) -> Option<Self> {
        let (file_id, named, log_version, write_token) = split(name_of(path))?;
        let (instant, writer) = (named.parse().ok()?, log_version.and(writer_of(write_token)));
        let (slice, instant) = (writer.map(|_| named.to_owned()), writer.unwrap_or(instant));
        Some(Self {
            file_id: file_id.into(),
            instant,
            slice,
            log_version,
            write_token: write_token.to_owned(),
        })
    }

    /// The name of a log that `task` writes for `instant`, and that comes after `last` in its slice.
    ///
    /// The next write would reuse the number of one that has failed. So the write token holds the instant,
    /// in two halves that each fit a Java `int`.
    pub fn of_log_after(
        last: &LogPlace,
        file_id: FileId,
        instant: InstantTime,
        task: usize,
    ) -> Self {
        let digits = instant.to_string();
        let write_token = format!("{task}-{}-{}", &digits[..8], &digits[8..]);
        Self {
            file_id,
            instant,
            slice: Some(last.slice.clone()),
            log_version: Some(last.number + 1),
            write_token,
        }
    }

    /// The instant that the file is named after.
    pub(crate) fn named_instant(&self) -> InstantTime {
        self.slice.as_ref().and_then(|it| it.parse().ok()).unwrap_or(self.instant)
    }

    /// In a table whose logs are named after their slices, whether this is a log of another engine's.
    pub(crate) fn is_foreign_log(&self) -> bool {
        self.log_version.is_some() && self.slice.is_none()
    }
}

/// The instant in the write token of [`DataFileName::of_log_after`].
fn writer_of(write_token: &str) -> Option<InstantTime> {
    let (day, time) = write_token.split_once('-')?.1.split_once('-')?;
    (day.len() == 8 && time.len() == 9).then(|| format!("{day}{time}").parse().ok())?
}

/// Splits a name into its file id, its instant, a log's number and its write token.
fn split(name: &str) -> Option<(&str, &str, Option<u32>, &str)> {
    Some(match name.strip_prefix('.') {
        // Hadoop's checksum files and Hudi's CDC files have names that begin like a log's.
        Some(log) if log.ends_with(".crc") || log.ends_with(".cdc") => return None,
        Some(log) => {
            let (start, end) = log.split_once(".log.")?;
            let (file_id, instant) = start.rsplit_once('_')?;
            let (version, token) = end.split_once('_').unwrap_or((end, ""));
            (file_id, instant, Some(version.parse().ok()?), token)
        }
        None => {
            let (start, instant) = name.strip_suffix(".parquet")?.rsplit_once('_')?;
            let (file_id, token) = start.rsplit_once('_')?;
            (file_id, instant, None, token)
        }
    })
}

/// A place in a file group's order of slices and logs, where logs are named after their slices.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPlace {
    /// The base instant of the slice. Hudi compares it as text, and an old one has only 14 digits.
    pub(crate) slice: String,
    /// The number of a log, or 0 for the start of the slice.
    number: u32,
}

impl LogPlace {
    /// The start of the slice with this base instant.
    pub fn start_of(slice: InstantTime) -> Self {
        Self { slice: slice.to_string(), number: 0 }
    }

    /// The place of a data file.
    pub fn of(path: &str) -> Option<Self> {
        let (_, slice, number, _) = split(name_of(path))?;
        Some(Self { slice: slice.to_owned(), number: number.unwrap_or(0) })
    }
}

impl fmt::Display for DataFileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file_id, instant, slice, log_version, write_token } = self;
        match (log_version, slice) {
            (Some(version), Some(slice)) => {
                write!(f, ".{file_id}_{slice}.log.{version}_{write_token}")
            }
            (Some(version), None) => write!(f, ".{file_id}_{instant}.log.{version}_{write_token}"),
            (None, _) => write!(f, "{file_id}_{write_token}_{instant}.parquet"),
        }
    }
}

/// Joins a partition path and a file name. The partition path is empty in an unpartitioned table.
pub fn file_path(partition: &str, name: impl fmt::Display) -> String {
    if partition.is_empty() { name.to_string() } else { format!("{partition}/{name}") }
}

/// The partition of a file in the table.
pub fn partition_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(partition, _)| partition)
}

/// The last segment of a path.
pub(crate) fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// Whether the data file at `path` is a log file, whose name begins with a dot.
pub(crate) fn is_log(path: &str) -> bool {
    name_of(path).starts_with('.')
}

pub(crate) const PARTITION_FILE: &str = ".hoodie_partition_metadata";

/// Creates `.hoodie_partition_metadata`, by which Java Hudi recognises a partition, unless it
/// exists.
pub async fn create_partition(
    storage: &Storage,
    partition: &str,
    instant: InstantTime,
) -> Result<()> {
    let depth = partition.split_terminator('/').count();
    let content = format!("commitTime={instant}\npartitionDepth={depth}\n");
    storage.create(&file_path(partition, PARTITION_FILE), content).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_as_they_are_written() {
        for name in [
            "00000003-7e5c-4b1c-bb9a-d13433f75557-0_1-3-7_20260307135657661.parquet",
            ".00000003-7e5c-4b1c-bb9a-d13433f75557_20260307135657661.log.12_0-0-0",
            ".00000003-7e5c-4b1c-bb9a-d13433f75557_20210307135657.log.2_1-20260307-035657661",
        ] {
            let parsed = DataFileName::parse(&format!("a/b/{name}")).unwrap();
            assert_eq!(parsed.to_string(), name);
            assert_eq!(parsed.file_id.bucket(), Some(3));
        }
        let log = "a/.g-0_20260307135657661.log.1_0-0-0";
        for other in ["a/.hoodie_partition_metadata", &format!("{log}.crc"), &format!("{log}.cdc")]
        {
            assert_eq!(DataFileName::parse(other), None);
        }
    }
}
