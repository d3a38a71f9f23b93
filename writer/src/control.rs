//! What a write task asks of the coordinator: by a call, or through the timeline server.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use weir_storage::Result;
use weir_table::TableSchema;
use weir_timeline::{FileId, FileSlice, InstantTime, LiveFile, Marker};

use crate::router::GroupKey;

/// The instant that a checkpoint's files belong to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) instant: InstantTime,
    /// The files of this job's instants up to this one show in look-ups.
    pub(crate) committed_through: InstantTime,
}

/// What the table has committed of a file group.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Lookup {
    pub(crate) has_partition: bool,
    pub(crate) file_id: Option<FileId>,
    pub(crate) base: Option<LiveFile>,
    /// Whether any of its files may have deletes.
    pub(crate) has_deletes: bool,
}

/// A table's state, by its last commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) instant: InstantTime,
    pub(crate) completed: InstantTime,
    /// How many writes the table has had.
    pub(crate) writes: u64,
}

/// The table before a run has committed anything.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Listing {
    pub(crate) stamp: Stamp,
    pub(crate) now: InstantTime,
    pub(crate) row_bytes: Option<f64>,
    pub(crate) groups: Vec<(Arc<str>, FileId, FileSlice)>,
}

/// How far a run has come.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct News {
    /// How many of its checkpoints are committed.
    pub(crate) committed: u64,
    /// The table after the checkpoints that were asked about, unless that is long ago.
    pub(crate) stamp: Option<Stamp>,
    /// What a row takes in a base file.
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
    /// The instant of the checkpoint with this number; a run counts them from 0.
    async fn instant(&self, checkpoint: u64) -> Result<Grant>;

    async fn look_up(&self, group: &GroupKey) -> Result<Lookup>;

    /// A group's committed files, and the last of this job's instants that they include.
    async fn slice(&self, group: &GroupKey) -> Result<(FileSlice, InstantTime)>;

    async fn groups(&self) -> Result<Listing>;

    /// Whether the table has come from that state by commits alone.
    async fn follows(&self, stamp: Stamp) -> Result<bool>;

    async fn news(&self, checkpoints: u64) -> Result<News>;

    /// Returns once the marker is durable.
    async fn mark(&self, marker: Marker) -> Result<()>;

    /// Waits while compaction is too far behind.
    async fn wait_for_compaction(&self) -> Result<()>;

    /// Waits until the job's rate limit lets this many more rows pass.
    async fn admit(&self, rows: usize) -> Result<()>;

    /// Merges `wanted` into the job's schema, and returns the result.
    async fn evolve_schema(&self, wanted: &TableSchema) -> Result<TableSchema>;
}
