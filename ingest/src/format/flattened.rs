//! Handles deletes flattened by Debezium's `ExtractNewRecordState`, which are the old row with a
//! `__deleted` field.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::util::display::array_value_to_string;
use weir_writer::is_same_column;

use crate::error::bail_input;
use crate::names::{ADDED_PREFIX, DELETED, IS_DELETED, quoted};
use crate::record::chunk::Chunk;
use crate::setting;
use crate::syntax::stand_ins::{PLACEHOLDER, is_zero_text};
use crate::target::Rules;

pub(crate) struct Flattened {
    table: Rules,
    /// Whether the table has a `__deleted` column, which then continues to be filled.
    stores_mark: bool,
}

impl Flattened {
    pub(crate) fn new(rules: &Rules, table: &Schema) -> Option<Self> {
        let stores_mark = table.fields().find(DELETED).is_some();
        rules.deletes_flattened().then(|| Self { table: rules.clone(), stores_mark })
    }

    /// Turns the rows whose `__deleted` is true into deletes.
    pub(crate) fn mark_deletes(&self, chunk: &mut Chunk) -> Result<()> {
        let schema = chunk.batch.schema();
        if chunk.is_of_events() {
            return Ok(());
        }
        let Some((at, _)) = schema.fields().find(DELETED) else {
            // A file of typed rows is only taken for flattened events if it has that column.
            let is_checked = chunk.has_raw_records() && !self.table.deletes_all;
            return if is_checked { check_placeholders(chunk, None) } else { Ok(()) };
        };
        let is_deleted = marks(chunk, chunk.batch.column(at))?;
        if !self.table.deletes_all {
            check_placeholders(chunk, Some(&is_deleted))?;
        }
        if !self.stores_mark {
            chunk.batch.remove_column(at);
        }
        if is_deleted.true_count() > 0 {
            self.check_partitions(chunk, &is_deleted)?;
            chunk.batch = self.with_deletes(&chunk.batch, is_deleted)?;
        }
        Ok(())
    }

    /// Returns `batch` with Hudi's delete flag set on the `is_deleted` rows.
    ///
    /// A delete carries the old row's ordering value or one that PostgreSQL made up, and neither
    /// says when the row was deleted. So that value is set to null, and the delete always wins.
    /// Ordering fields that the transformation added, or that are part of the key or partition, are
    /// kept.
    fn with_deletes(
        &self,
        batch: &RecordBatch,
        mut is_deleted: BooleanArray,
    ) -> Result<RecordBatch> {
        let Rules { key, partition, ordering, .. } = &self.table;
        let finds_row = |name: &String| has(key, name) || has(partition, name);
        let is_ordered = ordering.iter().all(|it| it.starts_with(ADDED_PREFIX) || finds_row(it));
        let (mut fields, mut columns, mut others) = (Vec::new(), Vec::new(), None);
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let name = field.name();
            if name == IS_DELETED {
                others = Some(cast(column, &DataType::Boolean)?);
            } else if has(ordering, name) && !is_ordered && !finds_row(name) {
                fields.push(Arc::new(Field::clone(field).with_nullable(true)));
                columns.push(nullif(column, &is_deleted)?);
            } else {
                fields.push(field.clone());
                columns.push(column.clone());
            }
        }
        if let Some(others) = others {
            is_deleted = arrow::compute::or_kleene(&is_deleted, others.as_boolean())?;
        }
        fields.push(Arc::new(Field::new(IS_DELETED, DataType::Boolean, true)));
        columns.push(Arc::new(is_deleted));
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }

    /// Fails if a delete may lack its real partition value, which it needs unless keys are global.
    /// By default PostgreSQL sends only the key, and nulls, zeros or defaults for the other
    /// columns.
    fn check_partitions(&self, chunk: &Chunk, is_deleted: &BooleanArray) -> Result<()> {
        let Rules { key, partition, is_global, debezium, unpacker, .. } = &self.table;
        if *is_global || debezium.whole_old_rows || partition.iter().all(|name| key.contains(name))
        {
            return Ok(());
        }
        let names = chunk.batch.schema_ref().fields().iter().map(|field| field.name());
        let (placing, others): (Vec<_>, Vec<_>) = (names.zip(chunk.batch.columns()))
            .filter(|(name, _)| {
                !has(key, name) && !name.starts_with(ADDED_PREFIX) && *name != IS_DELETED
            })
            .map(|(name, column)| (name, (column, unpacker.hashed_zeros(name))))
            .partition(|(name, _)| has(partition, name));
        for row in is_deleted.values().set_indices() {
            let blanks = others.iter().filter(|(_, column)| is_blank(column, row)).count();
            let is_nearly_empty = blanks > 0 && blanks + 1 >= others.len();
            let is_suspect = placing.iter().any(|(_, column)| is_blank(column, row));
            if (is_suspect || is_nearly_empty) && 2 * blanks >= others.len() {
                bail_input!(
                    format!(
                        "{}: the delete may not tell the row's true partition, so the row would \
                 stay. Have the source send whole old rows (PostgreSQL: ALTER TABLE ... \
                 REPLICA IDENTITY FULL), or write to a new table without ",
                        chunk.origin(row)
                    ),
                    setting::BUCKETS,
                    ", whose index finds a key in any partition. If it sends them, and this row \
                 is true, pass ",
                    setting::WHOLE_OLD_ROWS
                );
            }
        }
        Ok(())
    }
}

/// Reads the `__deleted` column as Booleans. The transformation writes it as a string, and other
/// tools as a Boolean.
fn marks(chunk: &Chunk, column: &ArrayRef) -> Result<BooleanArray> {
    if column.null_count() == column.len() {
        return Ok(BooleanArray::from(vec![false; column.len()]));
    }
    let mark = |(row, text): (usize, Option<&str>)| match text.unwrap_or_default().trim() {
        text if text.eq_ignore_ascii_case("true") || text == "1" => Ok(true),
        text if text.eq_ignore_ascii_case("false") || matches!(text, "0" | "") => Ok(false),
        text => bail_input!(
            format!(
                "{}, field `{DELETED}`: {} is neither true nor false, so it cannot tell \
                 whether the row is deleted. If this is a column like any other, pass ",
                chunk.origin(row),
                quoted(text)
            ),
            setting::SOFT_DELETES
        ),
    };
    let texts = cast(column, &DataType::Utf8)?;
    let marks: Result<Vec<_>> = texts.as_string::<i32>().iter().enumerate().map(mark).collect();
    Ok(marks?.into())
}

/// A file of typed rows may spell a column's name in another way than the table does.
fn has(names: &[String], name: &str) -> bool {
    names.iter().any(|it| is_same_column(it, name))
}

fn is_blank((column, hashed_zeros): &(&ArrayRef, Vec<String>), row: usize) -> bool {
    column.is_null(row)
        || array_value_to_string(column, row).is_ok_and(|text| {
            matches!(&*text, "[]" | "false" | "1970-01-01")
                || is_zero_text(&text)
                || hashed_zeros.contains(&text)
        })
}

/// Fails if a row would overwrite a large value with the text that Debezium sends in its place.
fn check_placeholders(chunk: &Chunk, is_deleted: Option<&BooleanArray>) -> Result<()> {
    let flags = chunk.batch.column_by_name(IS_DELETED).and_then(|it| it.as_boolean_opt());
    let is_delete =
        |row| is_deleted.into_iter().chain(flags).any(|it| it.is_valid(row) && it.value(row));
    for (field, column) in chunk.batch.schema_ref().fields().iter().zip(chunk.batch.columns()) {
        let Some(texts) = column.as_string_opt::<i32>() else { continue };
        let is_lost =
            |(row, text): (usize, Option<&str>)| text == Some(PLACEHOLDER) && !is_delete(row);
        if let Some(row) = texts.iter().enumerate().position(is_lost) {
            bail_input!(
                format!(
                    "{}, field {}: Debezium has left out a large value that has not changed, and the row \
                     would overwrite it. Have the source send whole rows (PostgreSQL: ALTER TABLE ... \
                     REPLICA IDENTITY FULL), or load events that are not flattened. To store this text, \
                     pass ",
                    chunk.origin(row),
                    quoted(field.name())
                ),
                setting::SOFT_DELETES
            );
        }
    }
    Ok(())
}
