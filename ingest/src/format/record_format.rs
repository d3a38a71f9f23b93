//! The interface of a text format, which parses records that a source has already delimited.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Error;
use arrow::array::{RecordBatch, RecordBatchOptions, make_array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};

use crate::format::infer::inference::Inference;
use crate::format::value::column::StructBuilder;
use crate::format::value::values::ParseContext;
use crate::limits::{RECORD_BYTES_MAX, RECORD_TOO_LONG};
use crate::names::{DELETED, IS_DELETED};
use crate::record::dead_letter::RecordFormat;
use crate::record::record_error::{RecordError, utf8};
use crate::record::records::{Record, Records};
use crate::record::rows::Rows;
use crate::target::Rules;

/// Turns records into rows. It knows nothing of files or topics.
pub(crate) trait Format: Send + Sync {
    /// Returns what a dead letter must store about this format, so that its record can be parsed
    /// again.
    fn describe(&self) -> RecordFormat;

    /// Tells `inference` what one record says about the columns.
    fn observe(&self, record: Record<'_>, inference: &mut Inference) -> Result<(), RecordError>;

    /// Parses the records that `reader` gives into the columns of `table`.
    fn parse(
        &self,
        reader: &mut RecordReader<'_>,
        table: &Fields,
        rules: &Rules,
    ) -> Result<Rows, RecordError>;

    /// Tells `inference` what the header of the input `name` says, if the format has one.
    fn observe_header(&self, _name: &str, _inference: &mut Inference) -> Result<(), Error> {
        Ok(())
    }
}

impl dyn Format {
    /// Starts the input `name` in `inference`.
    pub(crate) fn begin_input(&self, name: &str, inference: &mut Inference) -> Result<(), Error> {
        inference.begin_input();
        self.observe_header(name, inference)
    }

    /// Adds the records in `range` to `inference`. An error carries the index of its record.
    pub(crate) fn infer(
        &self,
        records: &dyn Records,
        range: Range<usize>,
        inference: &mut Inference,
    ) -> Result<(), (usize, Error)> {
        inference.observe_each(records, range, |record, inference| self.observe(record, inference))
    }
}

/// Feeds a format one chunk's worth of records, and tracks which record made each row.
pub(crate) struct RecordReader<'a> {
    pub(crate) records: &'a dyn Records,
    /// The records that are left. After an error, the first of them is the bad one.
    pub(crate) range: Range<usize>,
    pub(crate) bytes_max: usize,
    pub(crate) context: ParseContext,
    /// The index of each row's record.
    pub(crate) of_row: Vec<u64>,
}

impl<'a> RecordReader<'a> {
    pub(crate) fn new(
        records: &'a dyn Records,
        range: Range<usize>,
        bytes_max: usize,
        context: ParseContext,
    ) -> Self {
        Self { records, of_row: Vec::with_capacity(range.len()), range, bytes_max, context }
    }

    /// Builds a batch of `fields` by calling `push` for each record, which returns how many rows it
    /// added. The fields after the first `own` are delete flags, and are dropped if they are all
    /// null.
    pub(crate) fn read(
        &mut self,
        fields: Vec<FieldRef>,
        own: usize,
        mut push: impl FnMut(
            Record<'a>,
            &mut StructBuilder,
            &mut ParseContext,
        ) -> Result<usize, RecordError>,
    ) -> Result<RecordBatch, RecordError> {
        let (mut builder, records) =
            (StructBuilder::new(&fields).map_err(RecordError::fatal)?, self.records);
        builder.count_from_1970(&self.context.epochs, "");
        let first = self.range.start;
        while !self.range.is_empty() && self.context.bytes < self.bytes_max {
            let index = self.range.start;
            if let Some(bytes) = records.raw(index as u64) {
                if let Some(fault) = records.fault(index as u64) {
                    return Err(fault.clone());
                } else if bytes.len() > RECORD_BYTES_MAX {
                    return Err(RecordError::new(format!("{RECORD_TOO_LONG}.")));
                }
                let rows = push(
                    Record { text: utf8(bytes)?, index, records },
                    &mut builder,
                    &mut self.context,
                )?;
                self.of_row.extend(std::iter::repeat_n(index as u64, rows));
            }
            self.range.start += 1;
        }
        let rows = self.of_row.len();
        let batch = builder.finish().and_then(|arrays| {
            let columns = fields.into_iter().zip(arrays.into_iter().map(make_array)).enumerate();
            let kept =
                columns.filter(|(index, (_, array))| *index < own || array.null_count() < rows);
            let (fields, arrays): (Vec<_>, _) = kept.map(|(_, column)| column).unzip();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)
        });
        batch.map_err(|cause| {
            self.range.start = first;
            RecordError::new(cause.to_string()).fatal()
        })
    }
}

/// Returns the table's columns, followed by those with which a record can mark its row as deleted.
pub(crate) fn with_delete_marks(table: &Fields, is_flattened: bool) -> Vec<FieldRef> {
    let marks =
        [Some((IS_DELETED, DataType::Boolean)), is_flattened.then_some((DELETED, DataType::Utf8))];
    let new = marks.into_iter().flatten().filter(|(name, _)| table.find(name).is_none());
    table
        .iter()
        .cloned()
        .chain(new.map(|(name, of)| Arc::new(Field::new(name, of, true))))
        .collect()
}
