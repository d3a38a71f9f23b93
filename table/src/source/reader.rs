//! Reads the splits that one subtask gets.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Fields, Schema, SchemaRef, UInt8Type};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use weir_storage::{Error, Result, Storage, error};
use weir_timeline::{InstantTime, Properties, from_versioned, to_versioned};

use super::{ChangelogMode, Source, declared};
use crate::config::properties;
use crate::merge::difference::RowKind;
use crate::options::Settings;
use crate::scan::split::Split;
use crate::scan::split_reader::{KeyColumns, OldRows, SplitReader, row_kind_field};
use crate::{Run, Scratch, TableSchema, TimeZone, terms};

/// A split with all that its reader needs to know of the table.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SourceSplit {
    pub(super) lane: u32,
    pub(super) context: SplitContext,
    pub(super) split: Split,
}

impl SourceSplit {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        to_versioned(self).into_bytes()
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        from_versioned("a split of the source", bytes)
    }
}

/// What the splits of a round share.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SplitContext {
    /// The table's Avro schema.
    schema: String,
    keys: KeyColumns,
    zone: TimeZone,
    /// When the round's last commit completed.
    completed: InstantTime,
    pub(super) completed_millis: u64,
}

impl SplitContext {
    pub(super) fn new(
        schema: &TableSchema,
        stored: &Properties,
        completed: InstantTime,
    ) -> Result<Self> {
        Ok(Self {
            schema: schema.avro().to_string(),
            keys: KeyColumns::of(stored),
            zone: properties::time_zone(stored)?,
            completed,
            completed_millis: completed.since_1970(stored.zone()).as_millis() as u64,
        })
    }
}

/// Reads one split at a time.
pub struct SourceReader {
    source: Source,
    storage: Storage,
    scratch: Scratch,
    schema: SchemaRef,
    rows: Run<'static>,
}

impl SourceReader {
    /// A reader that stays within `memory_bytes`. Unless `state.local-dir` is set, it spills to `folder`.
    pub fn new(source: Source, memory_bytes: usize, folder: impl Into<PathBuf>) -> Result<Self> {
        let mut settings = Settings::new(&source.options)?;
        settings.local_dir.get_or_insert(folder.into().display().to_string());
        // The rest is for the batches on their way to the host.
        let scratch = Scratch::new(settings.disk(), memory_bytes / 4 * 3);
        let schema = Arc::new(Schema::new(Fields::from_iter(
            source.columns.iter().cloned().chain([row_kind_field()]),
        )));
        let (storage, rows) = (source.running_storage()?, stream::empty().boxed());
        Ok(Self { source, storage, scratch, schema, rows })
    }

    /// Begins a split, of which the first `skipped` rows were passed on earlier. Returns the completion
    /// time of its newest commit, since 1970.
    pub fn open(&mut self, split: &[u8], mut skipped: usize) -> Result<Duration> {
        let SourceSplit { context, split, .. } = SourceSplit::from_bytes(split)?;
        let SplitContext { schema, keys, zone, completed, completed_millis } = context;
        let (schema, mode) = (TableSchema::from_avro(&schema)?, self.source.changelog);
        let reader = SplitReader {
            storage: self.storage.clone(),
            scratch: self.scratch.clone(),
            columns: declared::check_columns(&schema, &self.source.columns)?,
            schema,
            keys,
            old_rows: if mode == ChangelogMode::Retract { OldRows::All } else { OldRows::Deleted },
        };
        let (declared, schema) = (self.source.columns.clone(), self.schema.clone());
        let mut convert = move |rows: RecordBatch| {
            let count = skipped.min(rows.num_rows());
            skipped -= count;
            let rows = rows.slice(count, rows.num_rows() - count);
            let kinds = rows.column(declared.len());
            let mut each = kinds.as_primitive::<UInt8Type>().values().iter();
            if mode == ChangelogMode::InsertOnly && each.any(|kind| *kind != RowKind::Insert as u8)
            {
                return Err(not_only_inserts(completed));
            }
            let mut columns = declared::converted(&rows, &declared, zone)?;
            columns.push(kinds.clone());
            RecordBatch::try_new(schema.clone(), columns).map_err(Error::internal)
        };
        let rows = reader.read_in_time(split, completed).map(move |rows| convert(rows?));
        self.rows = rows.try_filter(|rows| std::future::ready(rows.num_rows() > 0)).boxed();
        Ok(Duration::from_millis(completed_millis))
    }

    /// The split's next rows. They have the source's columns, and then one of bytes with Flink's
    /// number for each row's kind: 0 is an insert, 1 and 2 are an update's old and new row, and 3 is a
    /// delete. The two rows of an update are in one batch.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        self.rows.try_next().await
    }
}

fn not_only_inserts(completed: InstantTime) -> Error {
    error!(
        Conflict,
        [
            "a commit completed by {completed} has removed or changed rows, but this stream has only \
             inserts, since the table has no key. Set read.streaming.skip_insertoverwrite=true and \
             begin again without the state, or declare a unique column as the ",
            terms::KEY
        ]
    )
}

impl fmt::Debug for SourceReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceReader").field("source", &self.source).finish_non_exhaustive()
    }
}
