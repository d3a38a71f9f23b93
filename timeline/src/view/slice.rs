//! The files of one file group.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::data_file::{is_log, name_of};
use crate::{DataFileName, InstantTime, KeptDeletes, WriteStat};

/// A committed data file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveFile {
    /// Its path, relative to the table.
    pub path: String,
    /// Its size in bytes, according to its commit.
    pub size: u64,
    /// Its rows, without deletes.
    pub rows: u64,
    /// The instant that wrote it.
    pub instant: InstantTime,
    /// When that instant completed.
    pub completed: InstantTime,
    /// Whether weir wrote it to a keyed table, and so sorted it by key.
    pub is_sorted: bool,
    /// The number of deletes in a log file. It is unknown in a snapshot of format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logged_deletes: Option<u64>,
    /// The deletes of a base file, if it keeps any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_deletes: Option<KeptDeletes>,
    /// The instant in its name, in a table whose logs are named after their slices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named_after: Option<InstantTime>,
    /// The earlier commits that have blocks in this log. Hudi 0.x appends to its logs on HDFS.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_instants: Vec<InstantTime>,
}

impl LiveFile {
    /// The file that `stat` describes, which `instant` has written.
    pub fn of(stat: &WriteStat, instant: InstantTime, completed: InstantTime) -> Self {
        Self {
            path: stat.path.clone(),
            size: stat.file_size_in_bytes,
            rows: stat.num_writes,
            instant,
            completed,
            is_sorted: false,
            logged_deletes: is_log(&stat.path).then_some(stat.num_deletes),
            kept_deletes: stat.kept_deletes,
            ..Self::default()
        }
    }

    /// The file belongs to the last slice whose base instant is not after this time. So a compaction with
    /// a later instant time merges it.
    pub fn slice_time(&self) -> InstantTime {
        self.named_after.unwrap_or(self.completed)
    }

    /// This log, to which a later commit has appended `more`.
    fn extended_by(self, more: Self) -> Self {
        let earlier_instants = self.earlier_instants.into_iter().chain([self.instant]).collect();
        let logged_deletes = self.logged_deletes.zip(more.logged_deletes).map(|(a, b)| a + b);
        Self { rows: self.rows + more.rows, logged_deletes, earlier_instants, ..more }
    }

    /// Whether it is a log file rather than a base file.
    pub fn is_log(&self) -> bool {
        is_log(&self.path)
    }

    /// The last segment of its path.
    pub fn name(&self) -> &str {
        name_of(&self.path)
    }
}

/// A committed file that has been replaced and not yet cleaned. Only reads as of an earlier instant
/// need it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OldFile {
    /// The file.
    pub file: LiveFile,
    /// The instant that replaced it.
    pub by: InstantTime,
    /// When that instant completed.
    pub at: InstantTime,
    /// Whether its whole group was replaced. Hudi's readers know that only while the replace commit
    /// is on the active timeline.
    pub is_replaced: bool,
    /// From the [`FileSlice::base_as_of`] of the file's slice to that of the next one, or to the
    /// replacement of its group. It is unknown in a snapshot of format 1.
    #[serde(default)]
    pub(crate) period: Option<Range<InstantTime>>,
}

impl OldFile {
    /// The completion time of the first write whose state has no need of the file.
    pub fn superseded(&self) -> InstantTime {
        self.period.as_ref().map_or(self.at, |period| period.end)
    }
}

/// The files that hold a file group's current rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileSlice {
    /// The newest base file.
    pub base: Option<LiveFile>,
    /// The logs that the base file lacks, in merge order.
    pub logs: Vec<LiveFile>,
    /// The completion time of the last write whose rows are in the base file. A compaction does not
    /// count as a write.
    #[serde(default)]
    pub base_as_of: InstantTime,
}

impl FileSlice {
    /// The base file, then the logs.
    pub fn files(&self) -> impl Iterator<Item = &LiveFile> {
        self.base.iter().chain(&self.logs)
    }

    /// The logs that have deletes, or are not known to have none.
    pub fn logs_with_deletes(&self) -> impl Iterator<Item = &LiveFile> {
        self.logs.iter().filter(|log| log.logged_deletes != Some(0))
    }

    /// The deletes that the base file keeps.
    pub fn kept_deletes(&self) -> KeptDeletes {
        self.base.as_ref().and_then(|base| base.kept_deletes).unwrap_or_default()
    }

    /// The size of all files.
    pub fn bytes(&self) -> u64 {
        self.files().map(|file| file.size).sum()
    }

    /// The size of the logs.
    pub fn log_bytes(&self) -> u64 {
        self.logs.iter().map(|file| file.size).sum()
    }

    /// Adds a file, and returns the files that are now obsolete. The new file may be one of them.
    pub(crate) fn add(&mut self, file: LiveFile, is_log: bool) -> Vec<OldFile> {
        let base_instant = self.base.as_ref().map(|base| base.instant);
        let displaced = if is_log && base_instant <= Some(file.slice_time()) {
            let order = |log: &LiveFile| {
                DataFileName::parse(&log.path)
                    .map(|n| (n.named_instant(), n.log_version, n.write_token))
            };
            let new = order(&file);
            match self.logs.binary_search_by(|log| order(log).cmp(&new)) {
                Ok(at) if self.logs[at].instant == file.instant => self.logs[at] = file,
                Ok(at) => self.logs[at] = self.logs[at].clone().extended_by(file),
                Err(at) => self.logs.insert(at, file),
            }
            Vec::new()
        } else if !is_log && base_instant <= Some(file.instant) {
            let logs = self.logs.extract_if(.., |log| log.slice_time() < file.instant);
            let base = self.base.take().filter(|base| base.path != file.path);
            let displaced = base.into_iter().chain(logs).collect();
            self.base = Some(file);
            displaced
        } else {
            vec![file]
        };
        let Some(base) = &self.base else { return Vec::new() };
        let old = |file| OldFile {
            file,
            by: base.instant,
            at: base.completed,
            is_replaced: false,
            period: None,
        };
        displaced.into_iter().map(old).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(name: &str, requested: u64, completed: u64) -> LiveFile {
        let time = |time: u64| format!("{time:017}").parse().unwrap();
        let path = name.replace('T', &format!("{requested:017}"));
        LiveFile {
            path,
            size: 1,
            rows: 1,
            instant: time(requested),
            completed: time(completed),
            ..LiveFile::default()
        }
    }

    #[test]
    fn a_log_that_completes_after_a_compaction_was_planned_outlives_it() {
        let (early, late) = (file(".g_T.log.1_0-0-0", 20, 25), file(".g_T.log.1_0-0-0", 28, 35));
        let compacted = file("g_0-0-0_T.parquet", 30, 40);
        let mut slice = FileSlice::default();
        slice.add(file("g_0-0-0_T.parquet", 10, 11), false);
        slice.add(early, true);
        slice.add(late.clone(), true);
        slice.add(compacted.clone(), false);
        assert_eq!(
            slice,
            FileSlice { base: Some(compacted), logs: vec![late], ..FileSlice::default() }
        );
    }

    #[test]
    fn logs_merge_by_requested_time_and_then_by_number() {
        let logs = [
            file(".g_T.log.2_0-0-0", 20, 50),
            file(".g_T.log.10_0-0-0", 20, 50),
            file(".g_T.log.1_0-0-0", 30, 40),
        ];
        let mut slice = FileSlice::default();
        logs.iter().rev().for_each(|log| drop(slice.add(log.clone(), true)));
        assert_eq!(slice.logs, logs);
    }
}
