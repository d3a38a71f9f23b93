//! The terms of a table's partitioning: plain columns, and functions of a time such as `day(at)`.

use arrow::datatypes::{DataType, Field, Schema};
use weir_storage::{Result, fail};

use super::columns::find_columns;
use crate::options::Settings;
use crate::{DerivedColumn, TimePart, terms, type_name};

/// One level of a table's folders.
pub(super) enum PartitionTerm {
    Column(String),
    Derived(DerivedColumn),
}

impl PartitionTerm {
    /// Parses a term. If a column has exactly this name, brackets included, the term is that column
    /// and not a function.
    pub(super) fn resolve(text: &str, schema: &Schema) -> Result<Self> {
        let find =
            |name: &str| Ok(find_columns(schema, &[name.to_owned()], terms::PARTITION)?.remove(0));
        match (find(text), split_call(text)) {
            (Err(_), Some((function, argument))) => {
                let Some(part) = TimePart::of_function(function) else {
                    fail!(
                        InvalidOptions,
                        [
                            terms::PARTITION,
                            " names `{text}`, which is no column, and `{function}` is not a known function. Use \
                 year, month, day or hour, as in day({argument})"
                        ]
                    );
                };
                Ok(Self::Derived(DerivedColumn { source: find(argument)?, part }))
            }
            (column, _) => column.map(Self::Column),
        }
    }

    /// The name of the column whose values name the folders.
    pub(super) fn column(&self) -> String {
        match self {
            Self::Column(name) => name.clone(),
            Self::Derived(derived) => derived.name(),
        }
    }

    /// The canonical form of the term, which the table stores.
    pub(super) fn text(&self) -> String {
        match self {
            Self::Column(name) => name.clone(),
            Self::Derived(derived) => derived.to_string(),
        }
    }
}

/// Splits a call such as `day(at)` into `day` and `at`.
pub(super) fn split_call(text: &str) -> Option<(&str, &str)> {
    let (function, argument) = text.strip_suffix(')')?.split_once('(')?;
    Some((function.trim(), argument.trim()))
}

/// The partition columns that the options give a new table, and those of them that are derived.
pub(super) fn for_new_table(
    settings: &Settings,
    schema: &Schema,
) -> Result<(Vec<String>, Vec<DerivedColumn>)> {
    let texts = settings.partition.iter().flatten();
    let mut terms =
        texts.map(|text| PartitionTerm::resolve(text, schema)).collect::<Result<Vec<_>>>()?;
    if let Some(pattern) = &settings.partition_format {
        let [PartitionTerm::Column(source)] = &terms[..] else {
            fail!(
                InvalidOptions,
                "write.partition.format needs one partition column, a date or a timestamp"
            );
        };
        let part = TimePart::Formatted(pattern.clone());
        terms = vec![PartitionTerm::Derived(DerivedColumn { source: source.clone(), part })];
    }
    let (mut columns, mut derived) = (Vec::new(), Vec::new());
    for term in terms {
        if columns.contains(&term.column()) {
            fail!(
                InvalidOptions,
                [terms::PARTITION, format!(" names `{}` twice. Remove one", term.text())]
            );
        }
        columns.push(term.column());
        if let PartitionTerm::Derived(column) = term {
            derived.push(column);
        }
    }
    Ok((columns, derived))
}

/// The columns of a new table: the given ones, and then those that its partitioning derives.
///
/// The input may have a derived column already, as a copy of another table does.
pub fn with_derived_columns(settings: &Settings, given: &Schema) -> Result<Schema> {
    let mut fields: Vec<_> = given.fields().iter().map(|field| Field::clone(field)).collect();
    for column in for_new_table(settings, given)?.1 {
        let derived = column.field();
        let is_same_kind = |own: &DataType| {
            own == derived.data_type() || own.is_integer() && derived.data_type().is_integer()
        };
        match fields.iter_mut().find(|own| own.name().eq_ignore_ascii_case(derived.name())) {
            None => fields.push(derived),
            Some(own) if is_same_kind(own.data_type()) => *own = derived,
            Some(own) => fail!(
                InvalidOptions,
                [
                    terms::PARTITION,
                    format!(
                        " {column} adds the column `{}` of type {}, but the input has one of that \
                 name, of type {}. Rename that, or partition by it",
                        derived.name(),
                        type_name(derived.data_type()),
                        type_name(own.data_type())
                    )
                ]
            ),
        }
    }
    Ok(Schema::new(fields))
}
