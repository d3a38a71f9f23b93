//! Checks the schema of typed rows against the limits.

use arrow::datatypes::{DataType, FieldRef, Fields};

use crate::limits::{COLUMNS_MAX, NESTING_MAX, TOO_DEEP, TOO_MANY_COLUMNS};
use crate::names;

/// Fails if a schema has too many columns or levels, or two names that map to the same column.
pub(crate) fn check(fields: &Fields) -> Result<(), String> {
    if count_leaves(&DataType::Struct(fields.clone()), 1)? > COLUMNS_MAX {
        return Err(format!("{TOO_MANY_COLUMNS}. Leave some out."));
    }
    Ok(())
}

fn count_leaves(data_type: &DataType, level: usize) -> Result<usize, String> {
    let children = match data_type {
        // A map's entries are not a level of their own.
        DataType::Map(entries, _) => return count_leaves(entries.data_type(), level),
        DataType::Struct(fields) => fields,
        other => match element(other) {
            Some(element) => std::slice::from_ref(element),
            None => return Ok(1),
        },
    };
    if level > NESTING_MAX {
        return Err(TOO_DEEP.to_owned());
    }
    names::check_distinct(children.iter().map(|child| child.name().as_str()))?;
    (children.iter()).map(|child| count_leaves(child.data_type(), level + 1)).sum()
}

/// Returns the element of any kind of list.
pub(crate) fn element(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::ListView(element)
        | DataType::LargeListView(element)
        | DataType::FixedSizeList(element, _) => Some(element),
        _ => None,
    }
}
