//! Tells upserts from deletes, and refuses a row that lacks a value which its kind needs.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use weir_storage::{Result, error, fail};
use weir_table::options::Operation;
use weir_table::{DELETE_FLAG, Kind, PAYLOAD, terms, type_name};

use super::Router;

impl Router {
    /// Tells of each row of `batch` whether it deletes its key.
    pub(super) fn is_delete<'a>(
        &self,
        batch: &'a RecordBatch,
    ) -> Result<impl Fn(usize) -> bool + use<'a>> {
        let deletes_all = self.plan.settings.operation == Some(Operation::Delete);
        let flags = delete_flags(batch)?;
        Ok(move |row| deletes_all || flags.is_some_and(|it| it.is_valid(row) && it.value(row)))
    }

    /// The kind of each row. `columns` are those of `batch` in the table's order and types.
    pub(super) fn kinds(&self, batch: &RecordBatch, columns: &[ArrayRef]) -> Result<Vec<u16>> {
        let is_delete = self.is_delete(batch)?;
        self.check_required(columns, &is_delete)?;
        let mut kinds = vec![Kind::UPSERT.0; batch.num_rows()];
        let ordering: Vec<_> =
            self.plan.layout.ordering().iter().map(|column| &columns[column - PAYLOAD]).collect();
        for (row, kind) in kinds.iter_mut().enumerate().filter(|(row, _)| is_delete(*row)) {
            if !self.plan.table.is_keyed() {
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
        let absent = if kinds.is_empty() { Vec::new() } else { self.plan.absent_columns(batch) };
        if let Some(name) = self.plan.table.absent_partition_field(&absent, has_upserts) {
            fail!(
                InvalidInput,
                "the partition field `{name}` is missing, so rows and keys cannot be placed. Add it"
            );
        }
        self.check_null_partitions(columns, &is_delete).map(|()| kinds)
    }

    /// A delete without an ordering value always deletes. One that has the first of several ordering
    /// fields is meant to compete, unless it has that field only to find its row.
    fn check_unordered(&self, ordering: &[&ArrayRef], row: usize) -> Result<()> {
        let table = &self.plan.table;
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
        let fields = self.plan.schema.arrow().fields().iter();
        for (field, column) in fields.zip(columns).filter(|(_, column)| column.null_count() > 0) {
            let (name, is_ordering) =
                (field.name(), self.plan.table.ordering.contains(field.name()));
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

    /// Where a key is looked up within its partition, a delete with a null partition value finds
    /// only a row of the null partition. More often it has lost the value, and would do nothing.
    fn check_null_partitions(
        &self,
        columns: &[ArrayRef],
        is_delete: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let table = &self.plan.table;
        if !table.is_keyed() || table.is_global || self.plan.settings.deletes_null_partition {
            return Ok(());
        }
        let fields = self.plan.schema.arrow().fields().iter().zip(columns);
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
