//! Reads splits.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt8Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use weir_storage::{Error, ErrorKind, Result, Storage};
use weir_timeline::{FileSlice, InstantTime, Properties};

use super::split::{Part, Since, Split};
use crate::config::columns::check_ordering;
use crate::merge::difference::RowKind;
use crate::{
    COMMIT_TIME, Kind, Layout, META_COLUMNS, PAYLOAD, Run, Scratch, SliceReader, TableConfig,
    TableSchema,
};

/// How a changelog shows the rows that are replaced or deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OldRows {
    /// Only deleted rows show, and may lack all but their key and partition columns.
    DeletedKeys,
    /// Only deleted rows show, whole.
    Deleted,
    /// Both show, whole.
    All,
}

/// The columns that merging and comparing rows depends on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KeyColumns {
    key: Vec<String>,
    partition: Vec<String>,
    ordering: Vec<String>,
}

impl KeyColumns {
    pub(crate) fn of(properties: &Properties) -> Self {
        let TableConfig { key, partition, ordering, .. } = TableConfig::for_reading(properties);
        Self { key, partition, ordering }
    }

    /// The top-level columns that identify and rank a row, unless the table does not record its key.
    fn names(&self) -> Option<HashSet<String>> {
        let fields = [&self.key, &self.partition, &self.ordering].into_iter().flatten();
        let columns = fields.filter_map(|field| field.split('.').next()).chain(META_COLUMNS);
        (!self.key.is_empty()).then(|| columns.map(str::to_owned).collect())
    }
}

/// Reads splits into batches of the wanted columns, followed by one with each row's [`RowKind`].
#[derive(Clone)]
pub(crate) struct SplitReader {
    pub(crate) storage: Storage,
    pub(crate) scratch: Scratch,
    pub(crate) schema: TableSchema,
    pub(crate) keys: KeyColumns,
    /// The stored names of the wanted columns.
    pub(crate) columns: Vec<String>,
    pub(crate) old_rows: OldRows,
}

impl SplitReader {
    /// The wanted columns, as the table declares them.
    pub(crate) fn fields(&self) -> Fields {
        let all = self.schema.fields_with_meta();
        self.columns.iter().filter_map(|name| Some(all.find(name)?.1.clone())).collect()
    }

    pub(crate) fn read(&self, split: Split) -> Run<'static> {
        self.try_read(split).unwrap_or_else(|error| stream::iter([Err(error)]).boxed())
    }

    /// Like [`Self::read`], for a reader that may have fallen behind. It has read all commits that
    /// completed before `completed`.
    pub(crate) fn read_in_time(&self, split: Split, completed: InstantTime) -> Run<'static> {
        let paths: Arc<[_]> = split.files().map(|file| file.path.clone()).collect();
        let storage = self.storage.clone();
        let explain = move |error| explained(error, storage.clone(), paths.clone(), completed);
        self.read(split).or_else(explain).boxed()
    }

    fn try_read(&self, split: Split) -> Result<Run<'static>> {
        let has_logs = split.files().any(|file| file.is_log());
        let ordering = if has_logs { &self.keys.ordering[..] } else { &[] };
        check_ordering(self.schema.arrow(), ordering)?;
        let needs_time = !matches!(split, Split::Rows { since: None, .. });
        let names = self.columns.iter().chain(ordering).map(String::as_str);
        let names: HashSet<_> = names.chain(needs_time.then_some(COMMIT_TIME)).collect();
        let all = self.schema.fields_with_meta();
        let payload = all.iter().filter(|field| names.contains(field.name().as_str()));
        let layout = Layout::new(payload.cloned(), ordering);
        let output = Output::new(&layout, &self.columns)?;
        let reader = SliceReader::new(self.storage.clone(), layout, self.scratch.clone(), 0);

        let whole = |slice: FileSlice, since: Option<Since>, kind: RowKind, output: Output| {
            let convert = move |rows| {
                let rows = changed_since(rows, since.as_ref())?;
                output.of(&rows, UInt8Array::from_value(kind as u8, rows.num_rows()))
            };
            reader.snapshot(slice).map(move |rows| convert(rows?)).boxed()
        };
        Ok(match split {
            Split::Rows { slice, since } => whole(slice, since, RowKind::Insert, output),
            Split::Changes { before, after, .. } if after.files().next().is_none() => {
                whole(before, None, RowKind::Delete, output)
            }
            Split::Changes { before, after, part, compares_values } => {
                let old_columns = match (self.old_rows, part) {
                    (OldRows::DeletedKeys, _) | (OldRows::Deleted, Part::Upserts) => {
                        self.keys.names()
                    }
                    _ => None,
                };
                let has_retractions = self.old_rows == OldRows::All;
                let convert = move |rows| {
                    let rows = Kind::filter(&rows, |kind| match row_kind(kind) {
                        kind if kind == RowKind::Delete as u8 => part != Part::Upserts,
                        kind if kind == RowKind::UpdateBefore as u8 && !has_retractions => false,
                        _ => part != Part::Deletes,
                    })?;
                    output.of(&rows, Kind::of(&rows).map(row_kind).collect())
                };
                let rows = match compares_values {
                    true => reader.changelog_by_values(before, after),
                    false => reader.changelog(before, after, old_columns.map(Arc::new)),
                };
                rows.map(move |rows| convert(rows?)).boxed()
            }
        })
    }
}

/// The last column of the batches that a split gives.
pub(crate) fn row_kind_field() -> FieldRef {
    Arc::new(Field::new("_weir_row_kind", DataType::UInt8, false))
}

fn row_kind(kind: Kind) -> u8 {
    (kind.0 & !Kind::STORED.0) as u8
}

fn changed_since(rows: RecordBatch, since: Option<&Since>) -> Result<RecordBatch> {
    let Some((since, times)) = since.zip(rows.column_by_name(COMMIT_TIME)) else { return Ok(rows) };
    let is_wanted = BooleanArray::from_unary(times.as_string::<i32>(), |time| {
        time.parse().is_ok_and(|time| since.includes(time))
    });
    filter_record_batch(&rows, &is_wanted).map_err(Error::internal)
}

/// Selects the wanted columns of a layout.
struct Output {
    schema: Arc<Schema>,
    columns: Vec<usize>,
}

impl Output {
    fn new(layout: &Layout, names: &[String]) -> Result<Self> {
        // A table's column may have the name of one of the layout's own, so only the payload is searched.
        let column = |name: &String| Some(PAYLOAD + layout.payload().find(name)?.0);
        let columns: Option<Vec<_>> = names.iter().map(column).collect();
        let columns = columns.ok_or_else(|| Error::internal("a wanted column is not read"))?;
        let fields = columns.iter().map(|column| layout.schema().fields()[*column].clone());
        Ok(Self {
            schema: Arc::new(Schema::new(Fields::from_iter(fields.chain([row_kind_field()])))),
            columns,
        })
    }

    fn of(&self, rows: &RecordBatch, kinds: UInt8Array) -> Result<RecordBatch> {
        let columns = self.columns.iter().map(|column| rows.column(*column).clone());
        let columns = columns.chain([Arc::new(kinds) as ArrayRef]).collect();
        RecordBatch::try_new(self.schema.clone(), columns).map_err(Error::internal)
    }
}

/// Fails with `error`, or with the cleaning that has caused it.
async fn explained(
    error: Error,
    storage: Storage,
    paths: Arc<[String]>,
    completed: InstantTime,
) -> Result<RecordBatch> {
    for path in paths.iter() {
        if matches!(storage.size(path).await, Ok(None)) {
            let message = format!(
                "the cleaner has overtaken this reader, which has missed the changes from the commit \
                 completed at {completed} on: {} is gone. Begin again with read.start-commit=earliest, \
                 and raise clean.retain_commits",
                storage.absolute(path)
            );
            return Err(Error::new(ErrorKind::NotFound, message).with_source(&error));
        }
    }
    Err(error)
}
