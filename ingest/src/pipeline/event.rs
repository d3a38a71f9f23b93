//! The events and the summary that a pipeline reports to its host.

use std::time::Duration;

use weir_writer::{DryRun, Stats};

/// A step of a pipeline's run, for a host that shows its progress.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// There is no table, and no record has come from which one could be inferred.
    NoRecords,
    /// All input files are loaded already.
    AlreadyLoaded {
        /// The number of input files.
        files: usize,
    },
    /// The pipeline was cancelled while it waited for its source.
    Cancelled,
    /// There is something to load, and nothing has been written yet.
    Planned {
        /// The existing table, or the one that will be created.
        table: &'a DryRun,
        /// The inferred columns whose names had to change, as given and as stored.
        renamed: &'a [(String, String)],
    },
    /// The state index is reading the table's keys.
    KeysRead {
        /// The number of keys read so far.
        keys: u64,
        /// The total number of keys.
        total: u64,
    },
    /// Reading begins.
    Started {
        /// The size of the input, unless it is a stream.
        total_bytes: Option<u64>,
    },
    /// More of the input has been read.
    Progress {
        /// The bytes read so far, out of `total_bytes`.
        bytes: u64,
        /// The rows so far.
        rows: u64,
        /// The commits so far.
        commits: u64,
    },
    /// The last pass of the table services is running a plan.
    Maintaining {
        /// The bytes of the plan's input that have been read.
        bytes: u64,
        /// The total bytes of the plan's input.
        total: u64,
    },
    /// The run has failed, and these commits stay in the table.
    Aborted(&'a Stats),
    /// A pass over the input has ended. Another may follow if this one held back files that were
    /// being moved.
    Finished(&'a Summary),
}

/// What a run has done, or in a dry run would do.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// What was committed. A dry run has only `rows_in`.
    pub stats: Stats,
    /// The number of bad records that went to the dead letters.
    pub rejected: u64,
    /// Whether the table has a key.
    pub is_keyed: bool,
    /// The number of different keys, in a dry run for a table with a key.
    pub distinct_keys: Option<u64>,
    /// The keys that have each had a tenth of the rows or more, with their shares.
    pub hot_keys: Vec<(String, f64)>,
    /// Whether the pipeline was cancelled, so that input may be left.
    pub is_cancelled: bool,
    /// How long the run took.
    pub elapsed: Duration,
}
