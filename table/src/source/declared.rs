//! The columns and the key that a reader declares, against those of the table.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use weir_storage::{Error, Result, Term, error, fail};

use crate::conform::may_fit;
use crate::{
    Origin, TableConfig, TableSchema, TimeZone, column_name, conform_columns, find_columns,
    is_same_column, map_value, terms, type_name,
};

/// Returns the stored names of the `declared` columns. Fails if the table lacks one, or has it with
/// a type of another kind.
pub(super) fn check_columns(table: &TableSchema, declared: &Fields) -> Result<Vec<String>> {
    let stored = Schema::new(table.fields_with_meta());
    let names: Vec<_> = declared.iter().map(|field| field.name().clone()).collect();
    let names = find_columns(&stored, &names, Term::Schema)?;
    for (name, declared) in names.iter().zip(declared) {
        if let Some((_, field)) = stored.fields().find(name)
            && !is_readable(field.data_type(), declared.data_type())
        {
            let (stored, declared) =
                (type_name(field.data_type()), type_name(declared.data_type()));
            fail!(
                InvalidOptions,
                [
                    "the table's column `{name}` has type {stored}, which cannot be read as {declared}. Correct ",
                    Term::Schema
                ]
            );
        }
    }
    Ok(names)
}

fn is_readable(stored: &DataType, declared: &DataType) -> bool {
    use DataType::*;
    match (stored, declared) {
        (Struct(stored), Struct(declared)) => declared.iter().all(|field| {
            let mut named = stored.iter().filter(|it| is_same_column(it.name(), field.name()));
            named.any(|it| is_readable(it.data_type(), field.data_type()))
        }),
        (List(stored), List(declared)) => is_readable(stored.data_type(), declared.data_type()),
        (Map(stored, _), Map(declared, _)) => {
            is_readable(map_value(stored).data_type(), map_value(declared).data_type())
        }
        _ => may_fit(stored, declared),
    }
}

/// A query's plan relies on the primary key. So that must have the table's key, and no more than
/// the partition columns besides.
pub(super) fn check_key(table: &TableConfig, primary_key: &[String]) -> Result<()> {
    let is_declared = |stored: &String| primary_key.iter().any(|it| is_same_column(stored, it));
    let is_stored = |it: &String| {
        table.key.iter().chain(&table.partition).any(|stored| is_same_column(stored, it))
    };
    let fits = table.key.iter().all(is_declared) && primary_key.iter().all(is_stored);
    if !fits && !primary_key.is_empty() && table.is_keyed() {
        let (declared, stored) = (primary_key.join(", "), table.key.join(", "));
        fail!(
            InvalidOptions,
            [terms::KEY, " is ({declared}), but the table's key is ({stored}). Declare that one"]
        );
    }
    Ok(())
}

/// Converts the first columns of `rows`, which are in the order of the `declared` ones.
pub(super) fn converted(
    rows: &RecordBatch,
    declared: &Fields,
    zone: TimeZone,
) -> Result<Vec<ArrayRef>> {
    let convert = |(column, field): (&ArrayRef, &FieldRef)| {
        let name = field.name();
        // The stored name is the one that Hudi allows, which may differ from the declared one.
        let stored = field.as_ref().clone().with_name(column_name(name));
        let one = RecordBatch::try_from_iter([(stored.name(), column.clone())])
            .map_err(Error::internal)?;
        let converted = conform_columns(&one, &vec![stored].into(), Origin::Table(zone));
        converted.map(|mut columns| columns.remove(0)).map_err(|cause| {
            let (stored, declared) = (type_name(column.data_type()), type_name(field.data_type()));
            error!(
                InvalidInput,
                ["the table's column `{name}` has type {stored}, and a value that does not fit {declared} ({cause}). Give it a wider type in ", Term::Schema]
            )
        })
    };
    rows.columns().iter().zip(declared).map(convert).collect()
}
