//! Resolves the column names in options, and checks that the columns have suitable types.

use arrow::datatypes::{DataType, Fields, Schema};
use weir_storage::{Message, Result, Term, fail};
use weir_timeline::TableVersion;

use crate::log::deletes::DECIMAL_SCALE;
use crate::{column_name, terms, type_name};

const COLUMNS_LISTED: usize = 30;

/// Fails unless rows, and deletes in a log, can be ordered by these columns.
pub(crate) fn check_ordering(schema: &Schema, ordering: &[String]) -> Result<()> {
    use DataType::*;
    for name in ordering {
        match schema.field_with_name(name).map(|field| field.data_type()) {
            Ok(Boolean | Int32 | Int64 | Float32 | Float64 | Utf8 | Date32 | Timestamp(..)) => {}
            Ok(Decimal128(_, scale)) if *scale <= DECIMAL_SCALE => {}
            Ok(other) => fail!(
                InvalidOptions,
                "`{name}` has type {}, which rows cannot be ordered by. Choose a number with up to \
                 {DECIMAL_SCALE} decimals, a date, a timestamp or a string",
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

/// Fails if the `new` columns have a type that the `old` ones lack, and that readers of this table
/// version cannot take.
pub(crate) fn check_new_columns(version: TableVersion, old: &Fields, new: &Fields) -> Result<()> {
    fn local_timestamps(data_type: &DataType) -> usize {
        match data_type {
            DataType::Struct(fields) => {
                fields.iter().map(|it| local_timestamps(it.data_type())).sum()
            }
            DataType::List(inner) | DataType::Map(inner, _) => local_timestamps(inner.data_type()),
            other => usize::from(matches!(other, DataType::Timestamp(_, None))),
        }
    }
    let had = |name: &str| old.find(name).map_or(0, |(_, it)| local_timestamps(it.data_type()));
    let mut checked = new.iter().filter(|_| !version.has_local_timestamps());
    if let Some(field) = checked.find(|it| local_timestamps(it.data_type()) > had(it.name())) {
        fail!(
            InvalidInput,
            [
                format!(
                    "`{}` has a timestamp without a zone, which Hudi's readers of table version \
                     {version} get wrong. Give it a type with a zone in ",
                    field.name()
                ),
                Term::Schema,
                ", and that zone as ",
                terms::TIME_ZONE
            ]
        );
    }
    Ok(())
}

/// Finds `name` among the `stored` names. The exact one comes first, since another engine's table may have
/// names that differ only in letter case.
pub(crate) fn position_of<'a>(
    mut stored: impl Iterator<Item = &'a str> + Clone,
    name: &str,
) -> Option<usize> {
    let wanted = column_name(name);
    let exact = stored.clone().position(|it| it == wanted);
    exact.or_else(|| stored.position(|it| it.eq_ignore_ascii_case(&wanted)))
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
        let Some(column) =
            position_of(stored().map(String::as_str), name).map(|at| schema.field(at).name())
        else {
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
