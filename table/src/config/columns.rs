//! Resolves the column names in options, and checks that the columns have suitable types.

use arrow::datatypes::{DataType, Schema};
use weir_storage::{Message, Result, fail};

use crate::{column_name, type_name};

/// A delete stores a decimal ordering value at this scale.
const ORDERING_SCALE_MAX: i8 = 15;

const COLUMNS_LISTED: usize = 30;

/// Fails unless rows, and deletes in a log, can be ordered by these columns.
pub(crate) fn check_ordering(schema: &Schema, ordering: &[String]) -> Result<()> {
    use DataType::*;
    for name in ordering {
        match schema.field_with_name(name).map(|field| field.data_type()) {
            Ok(Boolean | Int32 | Int64 | Float32 | Float64 | Utf8 | Date32 | Timestamp(..)) => {}
            Ok(Decimal128(_, scale)) if *scale <= ORDERING_SCALE_MAX => {}
            Ok(other) => fail!(
                InvalidOptions,
                "`{name}` has type {}, which rows cannot be ordered by. Choose a number with up to \
                 {ORDERING_SCALE_MAX} decimals, a date, a timestamp or a string",
                type_name(other)
            ),
            Err(_) => fail!(
                Unsupported,
                "the table's ordering field `{name}` is not a top-level column. Use Java Hudi"
            ),
        }
    }
    Ok(())
}

/// Resolves the column `names` that `option` gives to their stored names. A name may be in its
/// original or its stored form, and in any letter case.
pub fn find_columns(
    schema: &Schema,
    names: &[String],
    option: impl Into<Message>,
) -> Result<Vec<String>> {
    let option = option.into();
    let stored = || schema.fields().iter().map(|field| field.name());
    let mut found = Vec::new();
    for name in names {
        let wanted = column_name(name);
        let Some(column) = stored().find(|stored| stored.eq_ignore_ascii_case(&wanted)) else {
            let mut known: Vec<_> = stored().map(String::as_str).collect();
            if known.len() > COLUMNS_LISTED {
                known.sort_by_key(|known| strsim::damerau_levenshtein(known, &wanted));
                known.splice(COLUMNS_LISTED.., ["..."]);
            }
            fail!(
                InvalidOptions,
                [
                    &option,
                    format!(
                        " names `{name}`, which is no column. The columns are {}",
                        known.join(", ")
                    )
                ]
            );
        };
        if found.contains(column) {
            fail!(InvalidOptions, [&option, " names `{name}` twice. Remove one"]);
        }
        found.push(column.clone());
    }
    Ok(found)
}
