//! What the services are told.

use std::time::Duration;

use tokio::runtime::Handle;
use weir_slice::{Codec, Disk, TableSchema};
use weir_storage::{Result, Storage};
use weir_timeline::{Properties, View};

/// The least memory in which a worker can merge, encode and upload at once.
pub const MEMORY_BYTES_MIN: usize = 32 << 20;

/// When a compaction is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// After so many commits since the last completed one.
    Commits,
    /// After so many commits since the last one that was planned.
    CommitsAfterRequest,
    /// After so much time since the last one.
    Time,
    /// After both.
    CommitsAndTime,
    /// After either.
    CommitsOrTime,
}

/// The `compaction.*` options.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the options describe them")]
pub struct Compaction {
    pub is_planned: bool,
    pub is_run: bool,
    pub trigger: Trigger,
    pub delta_commits: u64,
    pub delta_time: Duration,
    pub target_io_bytes: u64,
    pub backlog_bytes: u64,
    pub tasks: usize,
}

/// The `clustering.*` options.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the options describe them")]
pub struct Clustering {
    pub is_planned: bool,
    pub is_run: bool,
    pub delta_commits: u64,
    pub target_bytes: u64,
    pub small_bytes: u64,
    pub groups_max: usize,
    pub sort_by: Vec<String>,
    pub tasks: usize,
}

/// All that the services are told. Retention is not among it, since the table stores that.
#[derive(Clone, Debug)]
pub struct Settings {
    /// This process's number among those that share each plan's files, and how many they are.
    /// The first leads, and the others only assist.
    pub share: (usize, usize),
    /// For MOR tables.
    pub compaction: Compaction,
    /// For append-only tables.
    pub clustering: Clustering,
    /// Whether a pass cleans.
    pub cleans: bool,
    /// What one worker may use.
    pub memory_bytes: usize,
    /// What all workers together may read and write, or 0 for any amount.
    pub bytes_per_second: u64,
    /// How long another engine's attempt at a plan is left alone.
    pub timeout: Duration,
    /// How long a base file keeps a delete, if not for good.
    pub delete_retention: Option<Duration>,
    /// How new files are compressed.
    pub codec: Codec,
    /// Where merges spill.
    pub disk: Disk,
    /// Where workers run, if not on threads of their own.
    pub runtime: Option<Handle>,
    /// Says what a table is, or refuses it.
    pub describe: Describe,
}

/// What the services need to know of a table.
#[derive(Clone, Debug)]
pub struct Shape {
    /// Its columns.
    pub schema: TableSchema,
    /// The fields that decide between two rows of a key.
    pub ordering: Vec<String>,
    /// Whether it has a key.
    pub is_keyed: bool,
    /// Whether a key is unique across its partitions.
    pub is_global: bool,
    /// Whether it is MOR.
    pub has_logs: bool,
}

/// Refuses a table that weir does not maintain. One without a schema has no shape yet.
pub type Describe = fn(&Storage, &Properties, &View) -> Result<Option<Shape>>;
