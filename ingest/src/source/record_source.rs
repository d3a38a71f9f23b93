//! The interface between a pipeline and its source.

use std::sync::Arc;

use anyhow::Result;
use arrow::datatypes::{Fields, SchemaRef};
use async_trait::async_trait;
use futures::future::LocalBoxFuture;
use weir_writer::{DryRun, Positions};

use crate::format::columnar::schema::SchemaUnion;
use crate::format::flattened::Flattened;
use crate::format::infer::column_types;
use crate::limits::ReadMemory;
use crate::read_options::ReadOptions;
use crate::target::{Rules, Target};
use crate::workers::{Chunks, Jobs, Transform};

/// Finds records, has a [`Format`](crate::format::record_format::Format) parse them, and knows how
/// far they are loaded. A pipeline calls these methods in their order, and any of them may block.
#[async_trait(?Send)]
pub(crate) trait RecordSource {
    fn describe(&self) -> SourceInfo;

    /// Returns whether the registry's schemas say that the records are Debezium's events in Avro.
    async fn has_avro_events(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Returns the fields of the source's own key, if its records tell them.
    async fn infer_key(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Infers the columns of a new table. The result is empty if no record has a column.
    async fn infer_schema(&mut self) -> Result<InferredSchema>;

    /// Skips what the `stored` positions say that the table has loaded. It is called again if they
    /// change before the pipeline owns the table.
    async fn resume(
        &mut self,
        stored: &Positions,
        table: &DryRun,
        rules: &Rules,
    ) -> Result<Resumed>;

    /// Starts decoding. Text is parsed into the types of `schema`, and typed inputs keep theirs.
    fn read(self: Box<Self>, schema: SchemaRef, rules: Rules) -> Result<Chunks>;
}

pub(crate) struct SourceInfo {
    /// The default job name for this source.
    pub(crate) job_name: String,
    pub(crate) kind: SourceKind,
    /// The bytes that are left to read, if that is known.
    pub(crate) total_bytes: Option<u64>,
    /// Whether any record may be one of Debezium's.
    pub(crate) may_hold_events: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SourceKind {
    /// The source has an end, and can be read again.
    Files,
    /// The source can be read only once.
    Pipe,
    /// The source can be read again, but a bad record in it cannot be corrected.
    Log { is_bounded: bool },
}

#[derive(Default)]
pub(crate) struct InferredSchema {
    pub(crate) fields: Fields,
    /// The names that had to change, as given and as stored.
    pub(crate) renamed: Vec<(String, String)>,
    /// The columns whose types an input declares.
    pub(crate) declared: Vec<String>,
}

impl InferredSchema {
    /// Takes the columns of `union`, except those whose type is neither inferred nor stated.
    pub(crate) fn of(union: SchemaUnion, options: &ReadOptions) -> Result<Self> {
        let mut renamed = Vec::new();
        let fields = column_types::settle(&union.finish(&mut renamed)?, options)?;
        Ok(Self { fields, renamed, declared: Vec::new() })
    }
}

/// What the pipeline must do for a resumed source, besides reading it.
#[derive(Default)]
pub(crate) struct Resumed {
    /// Positions to store with the first commit.
    pub(crate) first: Positions,
    /// Whether that commit is made at once.
    pub(crate) is_urgent: bool,
    /// Positions to store once all is read. They are committed even if there is no record.
    pub(crate) last: Positions,
    /// Whether nothing is left to read.
    pub(crate) is_exhausted: bool,
    /// The number of files, if all of them are loaded already.
    pub(crate) all_loaded: Option<usize>,
    pub(crate) deferred: Option<Deferred>,
    pub(crate) listener: Option<Box<dyn CheckpointListener>>,
}

/// Input that is left out of this pass, and may be read by a later one.
pub(crate) struct Deferred {
    /// Whether this pass must write nothing at all.
    pub(crate) blocks_all: bool,
    /// Waits until the input is ready, and returns whether another pass can read it.
    pub(crate) ready: LocalBoxFuture<'static, Result<bool>>,
}

/// Hooks by which a source takes part in checkpoints and commits.
#[async_trait(?Send)]
pub(crate) trait CheckpointListener {
    /// Lets the source change the positions that a checkpoint is about to store.
    async fn before_checkpoint(&mut self, _positions: &mut Positions) -> Result<()> {
        Ok(())
    }

    /// Reports that these positions are committed. It is first called with none, when the pipeline
    /// takes over the table.
    fn committed(&mut self, _positions: &Positions) {}

    /// Reports that the last commit is complete.
    async fn close(&mut self) {}
}

/// Starts a source's workers, and runs `submit` to give them their jobs.
pub(crate) fn start_reading(
    schema: &SchemaRef,
    rules: Rules,
    memory: ReadMemory,
    submit: impl FnOnce(&Arc<Target>, &Jobs) -> Result<()> + Send + 'static,
) -> Result<Chunks> {
    let mark_deletes = |flattened: Flattened| -> Transform {
        Arc::new(move |chunk| flattened.mark_deletes(chunk))
    };
    let transform = Flattened::new(&rules, schema).map(mark_deletes);
    let target = Arc::new(Target::new(schema, rules));
    Chunks::start(memory, transform, move |jobs| submit(&target, jobs))
}
