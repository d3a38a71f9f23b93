//! The rows that a commit has changed in one file group, with its deletes marked.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{and, cast, filter_record_batch, is_null};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use weir_storage::{Error, Result, Storage};
use weir_timeline::{FileSlice, GroupChange, InstantTime, Properties};

use super::rows::Projection;
use super::table::Table;
use crate::config::columns::check_ordering;
use crate::config::properties;
use crate::{
    COMMIT_TIME, DELETE_FLAG, KEY, Kind, Layout, META_COLUMNS, PAYLOAD, Run, Scratch, SliceReader,
    TableSchema, first_incompatible, key_part, partition_value,
};

pub(super) struct ChangedRows {
    context: ReadContext,
    table: TableSchema,
    reader: SliceReader,
    /// The wanted columns, and the delete flag.
    schema: SchemaRef,
}

#[derive(Clone)]
struct ReadContext {
    storage: Storage,
    scratch: Scratch,
    properties: Properties,
    wanted: Projection,
}

impl ChangedRows {
    pub(super) fn new(table: &Table, storage: Storage, wanted: Projection) -> Result<Self> {
        let scratch = table.scratch.clone();
        let context =
            ReadContext { storage, scratch, properties: table.properties.clone(), wanted };
        Self::with_schema(context, table.schema.clone())
    }

    fn with_schema(context: ReadContext, table: TableSchema) -> Result<Self> {
        let (all, ordering) = (table.fields_with_meta(), properties::ordering(&context.properties));
        check_ordering(table.arrow(), &ordering)?;
        let mut names = context.wanted.names(&table)?;
        names.retain(|name| name != DELETE_FLAG);
        let is_read =
            |name: &String| names.contains(name) || ordering.contains(name) || name == COMMIT_TIME;
        let layout = Layout::new(all.iter().filter(|it| is_read(it.name())).cloned(), &ordering);
        let wanted = names.iter().filter_map(|name| Some(layout.payload().find(name)?.1.clone()));
        let flag = Arc::new(Field::new(DELETE_FLAG, DataType::Boolean, false));
        let schema = Arc::new(Schema::new(wanted.chain([flag]).collect::<Vec<_>>()));
        let reader = SliceReader::new(context.storage.clone(), layout, context.scratch.clone(), 0);
        Ok(Self { context, table, reader, schema })
    }

    /// Returns a reader for a commit's schema, if that is wider than the current one.
    pub(super) fn widened(&self, schema: &TableSchema) -> Result<Option<Self>> {
        let has_more =
            first_incompatible(self.table.arrow().fields(), schema.arrow().fields(), false);
        has_more.map(|_| Self::with_schema(self.context.clone(), schema.clone())).transpose()
    }

    pub(super) fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// The rows that `commit` changed in a group. Without a commit, all rows of the group.
    pub(super) fn of(
        self: Arc<Self>,
        group: GroupChange,
        commit: Option<InstantTime>,
    ) -> Run<'static> {
        let (GroupChange { partition, replaced, written }, reader) = (group, self.reader.clone());
        let is_removed = written == FileSlice::default();
        let rewrites = commit.filter(|_| !is_removed && replaced.base.is_some());
        let rows = if is_removed {
            reader.snapshot(replaced)
        } else if commit.is_none() || replaced.base.is_none() && written.logs.is_empty() {
            reader.snapshot(written)
        } else {
            stream::once(reader.changes(replaced.base, written)).try_flatten().boxed()
        };
        rows.map(move |batch| self.output(batch?, &partition, is_removed, rewrites)).boxed()
    }

    fn output(
        &self,
        mut rows: RecordBatch,
        partition: &str,
        is_removed: bool,
        rewritten_by: Option<InstantTime>,
    ) -> Result<RecordBatch> {
        let column = |rows: &RecordBatch, name: &str| {
            let at = self.reader.layout().payload().find(name).map_or(0, |(at, _)| at);
            rows.column(PAYLOAD + at).clone()
        };
        if let Some(commit) = rewritten_by.map(|commit| commit.to_string()) {
            let times = column(&rows, COMMIT_TIME);
            let kinds_and_times = Kind::of(&rows).zip(times.as_string::<i32>());
            let is_changed: BooleanArray = kinds_and_times
                .map(|(kind, time)| Some(kind.is(Kind::DELETE) || time == Some(&commit)))
                .collect();
            rows = filter_record_batch(&rows, &is_changed).map_err(Error::internal)?;
        }
        let deletes: BooleanArray =
            Kind::of(&rows).map(|kind| Some(is_removed || kind.is(Kind::DELETE))).collect();
        let mut columns = Vec::new();
        for field in &self.schema.fields()[..self.schema.fields().len() - 1] {
            let mut values = column(&rows, field.name());
            if !is_removed && deletes.true_count() > 0 && values.null_count() > 0 {
                values = self
                    .restored(values, field, &rows, partition, &deletes)
                    .map_err(Error::internal)?;
            }
            columns.push(values);
        }
        columns.push(Arc::new(deletes));
        RecordBatch::try_new(self.schema.clone(), columns).map_err(Error::internal)
    }

    /// Restores a delete's key and partition columns from its record key and partition path, which
    /// are all that a log stores of it.
    fn restored(
        &self,
        values: ArrayRef,
        field: &Field,
        rows: &RecordBatch,
        partition: &str,
        deletes: &BooleanArray,
    ) -> Result<ArrayRef, arrow::error::ArrowError> {
        let (stored, name) = (&self.context.properties, field.name());
        let (key, folders) = (stored.list(properties::KEY), properties::plain_partition(stored));
        let keys = rows.column(KEY).as_binary::<i32>().iter();
        let keys = keys.map(|key| str::from_utf8(key?).ok());
        let same = |text: Option<String>| std::iter::repeat_n(text, rows.num_rows()).collect();
        let texts: StringArray = if let Some(at) = key.iter().position(|it| it == name) {
            let is_named = properties::may_name_key(stored);
            keys.map(|text| key_part(text?, &key, at, is_named)).collect()
        } else if let Some(at) = folders.iter().position(|it| it == name) {
            same(partition_value(partition, &folders, at, &properties::style(stored)))
        } else if name == META_COLUMNS[2] {
            keys.collect()
        } else if name == META_COLUMNS[3] {
            same(Some(partition.to_owned()))
        } else {
            return Ok(values);
        };
        let spelt = match field.data_type() {
            to @ DataType::Timestamp(..) => cast(&cast(&texts, &DataType::Int64)?, to)?,
            DataType::Binary => Arc::new(crate::keys::parse::key_bytes(&texts)),
            to => cast(&texts, to)?,
        };
        zip(&and(deletes, &is_null(&values)?)?, &spelt, &values)
    }
}
