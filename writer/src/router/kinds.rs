//! Tells upserts from deletes, and refuses a row that lacks a value which its kind needs.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use weir_storage::{Result, error, fail};
use weir_table::options::Operation;
use weir_table::{DELETE_FLAG, Kind, PAYLOAD, terms, type_name};

use super::Router;

impl Router {
    /// Returns a function that says whether a row of `batch` is a delete.
    pub(super) fn is_delete<'a>(
        &self,
        batch: &'a RecordBatch,
    ) -> Result<impl Fn(usize) -> bool + use<'a>> {
        let deletes_all = self.config.settings.operation == Some(Operation::Delete);
        let flags = delete_flags(batch)?;
        Ok(move |row| deletes_all || flags.is_some_and(|it| it.is_valid(row) && it.value(row)))
    }

    /// The kind of each row. `columns` are those of `batch` in the table's order and types.
    pub(super) fn kinds(&self, batch: &RecordBatch, columns: &[ArrayRef]) -> Result<Vec<u16>> {
        let is_delete = self.is_delete(batch)?;
        self.check_required(columns, &is_delete)?;
        let mut kinds = vec![Kind::UPSERT.0; batch.num_rows()];
        let ordering: Vec<_> =
            self.config.layout.ordering().iter().map(|column| &columns[column - PAYLOAD]).collect();
        for (row, kind) in kinds.iter_mut().enumerate().filter(|(row, _)| is_delete(*row)) {
            if !self.config.table.is_keyed() {
                let error = error!(
                    InvalidInput,
                    [
                        "field `{DELETE_FLAG}` is true, but the table is append-only. Create one \
                 with ",
                        terms::KEY
                    ]
                );
                return Err(error.at_row(row));
            }
            let is_ordered = !ordering.is_empty() && ordering.iter().all(|it| it.is_valid(row));
            if !is_ordered {
                self.check_unordered(&ordering, row)?;
            }
            *kind = if is_ordered { Kind::DELETE.0 } else { Kind::UNORDERED_DELETE.0 };
        }
        let has_upserts = kinds.contains(&Kind::UPSERT.0);
        let absent = if kinds.is_empty() { Vec::new() } else { self.config.absent_columns(batch) };
        if let Some(name) = self.config.table.absent_partition_field(&absent, has_upserts) {
            fail!(
                InvalidInput,
                "the partition field `{name}` is missing, so rows and keys cannot be placed. Add it"
            );
        }
        self.check_null_partitions(columns, &is_delete).map(|()| kinds)
    }

    /// Refuses a delete that has only some of its ordering fields. A delete with none always wins,
    /// but one with the first was probably meant to be ordered. Key and partition fields do not
    /// count, because every delete needs those.
    fn check_unordered(&self, ordering: &[&ArrayRef], row: usize) -> Result<()> {
        let table = &self.config.table;
        let fields = table.ordering.iter().zip(ordering);
        let mut fields =
            fields.filter(|(name, _)| !table.key.contains(name) && !table.partition.contains(name));
        if let Some((first, _)) = fields.next().filter(|(_, column)| column.is_valid(row))
            && let Some((name, _)) = fields.find(|(_, column)| column.is_null(row))
        {
            let error = error!(
                InvalidInput,
                "field `{name}` is null or missing in a delete that has `{first}`, so its order is \
                 unknown. Give it a value, or leave out `{first}` too to delete whatever is stored"
            );
            return Err(error.at_row(row));
        }
        Ok(())
    }

    fn check_required(
        &self,
        columns: &[ArrayRef],
        is_delete: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let fields = self.config.schema.arrow().fields().iter();
        for (field, column) in fields.zip(columns).filter(|(_, column)| column.null_count() > 0) {
            let (name, is_ordering) =
                (field.name(), self.config.table.ordering.contains(field.name()));
            if (is_ordering || !field.is_nullable())
                && let Some(row) =
                    (0..column.len()).find(|it| column.is_null(*it) && !is_delete(*it))
            {
                let role = if is_ordering {
                    "orders the rows of a key"
                } else {
                    "the table's schema requires"
                };
                return Err(error!(
                    InvalidInput,
                    "field `{name}`, which {role}, is null or missing. Give it a value"
                )
                .at_row(row));
            }
        }
        Ok(())
    }

    /// Refuses a delete with a null partition value, if keys are looked up within their partition.
    /// It could only match a row of the null partition. More likely the source has left the value
    /// out, and the delete would silently do nothing.
    fn check_null_partitions(
        &self,
        columns: &[ArrayRef],
        is_delete: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let table = &self.config.table;
        if !table.is_keyed() || table.is_global || self.config.settings.deletes_null_partition {
            return Ok(());
        }
        let fields = self.config.schema.arrow().fields().iter().zip(columns);
        let first = fields
            .filter(|(it, column)| column.null_count() > 0 && table.partition.contains(it.name()))
            .filter_map(|(field, column)| {
                Some(((0..column.len()).find(|it| column.is_null(*it) && is_delete(*it))?, field))
            })
            .min_by_key(|(row, _)| *row);
        let Some((row, field)) = first else { return Ok(()) };
        Err(error!(
            InvalidInput,
            "field `{}` is null or missing in a delete, which then cannot find its row: a key is \
             looked up in its partition. Give the delete that value, or set \
             write.delete.null-partition=true if it is meant for the null partition",
            table.source_of(field.name())
        )
        .at_row(row))
    }
}

fn delete_flags(batch: &RecordBatch) -> Result<Option<&BooleanArray>> {
    let Some(column) = batch.column_by_name(DELETE_FLAG) else { return Ok(None) };
    if column.as_boolean_opt().is_none() && column.logical_null_count() < column.len() {
        fail!(
            InvalidInput,
            "field `{DELETE_FLAG}` has type {}. Make it a boolean",
            type_name(column.data_type())
        );
    }
    Ok(column.as_boolean_opt())
}
