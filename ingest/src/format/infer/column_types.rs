//! Handles column types that are not inferred from values: those that the user states, and those
//! that are still unknown.

use std::sync::Arc;

use anyhow::Result;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use weir_storage::message;
use weir_table::{type_name, typed_part};
use weir_writer::Message;
use weir_writer::column_name;

use crate::config::format::ColumnType;
use crate::error::{bail_input, bail_usage};
use crate::names::quoted;
use crate::read_options::ReadOptions;
use crate::{names, setting};

/// Returns whether two paths name one field, each in the input's spelling or the stored one.
pub(crate) fn is_same_path(one: &str, other: &str) -> bool {
    let whole = |path| column_name(path).to_ascii_lowercase();
    let by_part = |path| str::split(path, '.').map(whole).collect::<Vec<_>>();
    whole(one) == whole(other) || by_part(one) == by_part(other)
}

/// Returns the type that is stated for the field at `path`, or for its elements if it is an array.
pub(crate) fn stated<'a>(types: &'a [ColumnType], path: &str) -> Option<&'a DataType> {
    types.iter().find(|it| is_same_path(&it.path, path)).map(|it| &it.data_type)
}

/// Formats the setting that gives the field at `path` a type, in a form that needs no shell
/// quoting.
pub(crate) fn column_type_setting(path: &str, type_name: &str) -> Message {
    let is_plain = path.chars().all(|it| it.is_ascii_alphanumeric() || "_.".contains(it));
    let stored = path.split('.').map(column_name).collect::<Vec<_>>().join(".");
    message!(
        setting::COLUMN_TYPE,
        format!(" {}={type_name}", if is_plain && !path.is_empty() { path } else { &stored })
    )
}

/// Returns the columns of a new table, which are the `inferred` ones whose type is known or stated.
/// Fails if a column of unknown type could not be added later.
pub(crate) fn settle(inferred: &Fields, options: &ReadOptions) -> Result<Fields> {
    let mut unknown = Vec::new();
    let with_stated = |field| with_stated(field, "", &options.format.column_types, &mut unknown);
    let fields: Vec<_> = inferred.iter().map(with_stated).collect();
    let typed: Fields = fields.iter().filter_map(typed_part).collect();
    for path in &unknown {
        let why = if options.defining_columns.iter().any(|name| is_same_path(name, path)) {
            "the table's key, order or partitions rest on it"
        } else if options.is_frozen {
            "a frozen schema could not get it later"
        } else if typed.is_empty() {
            "neither has any other column"
        } else {
            continue;
        };
        bail_input!(
            format!(
                "the column {} has no value that tells its type, and {why}. State the type, \
                 as with ",
                quoted(path)
            ),
            column_type_setting(path, "string"),
            ", or give ",
            setting::SCHEMA,
            "."
        );
    }
    Ok(typed)
}

/// Gives each untyped part of `field` its stated type, or adds its path to `unknown` if none is
/// stated.
fn with_stated(
    field: &FieldRef,
    parent: &str,
    types: &[ColumnType],
    unknown: &mut Vec<String>,
) -> FieldRef {
    let path = names::path(parent, field.name());
    let data_type = stated_within(field.data_type(), &path, types, unknown);
    Arc::new(Field::clone(field).with_data_type(data_type))
}

fn stated_within(
    data_type: &DataType,
    path: &str,
    types: &[ColumnType],
    unknown: &mut Vec<String>,
) -> DataType {
    match data_type {
        DataType::Struct(fields) if !fields.is_empty() => DataType::Struct(
            fields.iter().map(|it| with_stated(it, path, types, unknown)).collect(),
        ),
        DataType::List(item) | DataType::LargeList(item) => {
            let data_type = stated_within(item.data_type(), path, types, unknown);
            DataType::List(Arc::new(Field::clone(item).with_data_type(data_type)))
        }
        DataType::Null | DataType::Struct(_) => stated(types, path).cloned().unwrap_or_else(|| {
            unknown.push(path.to_owned());
            DataType::Null
        }),
        known => known.clone(),
    }
}

/// Fails if a stated type conflicts with another or with `table`, or names no column of a new
/// table.
pub(crate) fn check_column_types(types: &[ColumnType], table: &Fields, is_new: bool) -> Result<()> {
    for ColumnType { path, data_type } in types {
        let (given, name) = (type_name(data_type), quoted(path));
        match type_at(table, "", path).map(type_name) {
            _ if stated(types, path) != Some(data_type) => {
                bail_usage!(setting::COLUMN_TYPE, " gives {name} two types. Keep one")
            }
            Some(found) if found != given => bail_usage!(
                setting::COLUMN_TYPE,
                " makes {name} {given}, but the table, its ",
                setting::SCHEMA,
                " or a typed input has {found}. Leave it out, or write text to a new \
                 table"
            ),
            None if is_new => bail_usage!(
                setting::COLUMN_TYPE,
                " names {name}, which is no column of the input. Correct the name"
            ),
            _ => {}
        }
    }
    Ok(())
}

fn type_at<'a>(fields: &'a Fields, parent: &str, wanted: &str) -> Option<&'a DataType> {
    fields.iter().find_map(|field| {
        let (path, mut data_type) = (names::path(parent, field.name()), field.data_type());
        while let DataType::List(item) = data_type {
            data_type = item.data_type();
        }
        match data_type {
            _ if is_same_path(&path, wanted) => Some(data_type),
            DataType::Struct(inner) => type_at(inner, &path, wanted),
            _ => None,
        }
    })
}
