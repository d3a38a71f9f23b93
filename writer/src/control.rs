//! The requests that write tasks and assigners make of the coordinator, and its replies.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use weir_storage::Result;
use weir_table::TableSchema;
use weir_timeline::{FileId, FileSlice, InstantTime, LiveFile, LogPlace, Marker};

use crate::router::GroupKey;

/// The instant that a checkpoint's files belong to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct InstantGrant {
    pub(crate) instant: InstantTime,
    /// Look-ups include the files of this job's instants up to this one.
    pub(crate) committed_through: InstantTime,
    /// Whether each instant must look a group up before it names a log.
    pub(crate) looks_up_logs: bool,
    /// Whether a write must leave each key in the base file that has it, for the sake of a catalog's readers.
    pub(crate) guards_base_files: bool,
}

/// The committed state of a file group.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Lookup {
    pub(crate) has_partition: bool,
    pub(crate) file_id: Option<FileId>,
    pub(crate) base: Option<LiveFile>,
    /// Whether any of its files may have deletes.
    pub(crate) has_deletes: bool,
    /// The place after which the instant's logs go, in a table whose logs are named after their slices.
    pub(crate) last_log: Option<LogPlace>,
}

/// A compaction that is not completed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct PendingCompaction {
    pub(crate) time: InstantTime,
    /// Whether any process runs it now.
    pub(crate) is_running: bool,
}

/// Identifies a state of the table by its last commit. The index's cache stores these field names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TableStamp {
    pub(crate) instant: InstantTime,
    pub(crate) completed: InstantTime,
    /// How many writes the table has had.
    pub(crate) writes: u64,
}

/// The table's file groups before this run has committed anything.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct FileGroupListing {
    pub(crate) stamp: TableStamp,
    pub(crate) now: InstantTime,
    pub(crate) row_bytes: Option<f64>,
    pub(crate) groups: Vec<(Arc<str>, FileId, FileSlice)>,
}

/// How far this run's commits have come.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CommitProgress {
    /// The number of this run's checkpoints that are committed.
    pub(crate) committed: u64,
    /// The table's state after the requested number of checkpoints, if the coordinator still knows
    /// it.
    pub(crate) stamp: Option<TableStamp>,
    /// The average size of a row in a base file.
    pub(crate) row_bytes: Option<f64>,
}

/// A table's schema on its way between processes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SchemaMessage {
    avro: String,
    field_ids: String,
}

impl SchemaMessage {
    pub(crate) fn new(schema: &TableSchema) -> Self {
        Self { avro: schema.avro(), field_ids: schema.field_ids() }
    }

    pub(crate) fn parse(&self) -> Result<TableSchema> {
        TableSchema::from_avro(&self.avro)?.with_field_ids(Some(&self.field_ids))
    }
}

#[async_trait]
pub(crate) trait Control: Debug + Send + Sync {
    /// Returns the instant of the checkpoint with this number. Each run numbers its checkpoints
    /// from 0.
    async fn instant(&self, checkpoint: u64) -> Result<InstantGrant>;

    async fn look_up(&self, group: &GroupKey, instant: InstantTime) -> Result<Lookup>;

    /// Returns a group's committed files, and the last of this job's instants that they include.
    async fn slice(&self, group: &GroupKey) -> Result<(FileSlice, InstantTime)>;

    async fn groups(&self) -> Result<FileGroupListing>;

    /// Makes later answers include what the table's services have done. Only an open instant keeps the cleaner
    /// from a group's files, so the index may find one gone that a compaction has replaced.
    async fn refresh(&self) -> Result<()>;

    /// Reads the table again, and returns a compaction from before `instant` that is still pending.
    async fn pending_compaction(&self, instant: InstantTime) -> Result<Option<PendingCompaction>>;

    /// Whether the table has changed only by further commits since it had this state.
    async fn descends_from(&self, stamp: TableStamp) -> Result<bool>;

    async fn commit_progress(&self, checkpoints: u64) -> Result<CommitProgress>;

    /// Returns once the marker is durable.
    async fn mark(&self, marker: Marker) -> Result<()>;

    /// Waits while compaction is too far behind.
    async fn wait_for_compaction(&self) -> Result<()>;

    /// Waits until the job's rate limit lets this many more rows pass.
    async fn admit(&self, rows: usize) -> Result<()>;

    /// Merges `wanted` into the job's schema, and returns the result.
    async fn evolve_schema(&self, wanted: &TableSchema) -> Result<TableSchema>;
}
