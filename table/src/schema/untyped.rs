//! Columns whose type is not known yet, because they have held only nulls.
//!
//! Arrow gives a column of only nulls the type `Null`. Any type that a table chose for it would be
//! a permanent guess, so the column is left out until a batch shows its type.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};

/// Returns `field` without its parts of unknown type, or `None` if nothing is left.
pub fn typed_part(field: &FieldRef) -> Option<FieldRef> {
    use DataType::*;
    let data_type = match field.data_type() {
        Null => return None,
        Dictionary(_, values) if **values == Null => return None,
        Struct(fields) => Struct(Some(typed_fields(fields)).filter(|it| !it.is_empty())?),
        List(item)
        | LargeList(item)
        | FixedSizeList(item, _)
        | ListView(item)
        | LargeListView(item) => List(typed_part(item)?),
        Map(entries, is_sorted) => match entries.data_type() {
            Struct(pair) if pair.len() == 2 => {
                let pair = Struct([typed_part(&pair[0])?, typed_part(&pair[1])?].into());
                Map(Arc::new(Field::clone(entries).with_data_type(pair)), *is_sorted)
            }
            _ => return Some(field.clone()),
        },
        _ => return Some(field.clone()),
    };
    Some(Arc::new(Field::clone(field).with_data_type(data_type)))
}

/// The [`typed_part`] of each of `fields` that has one.
pub(crate) fn typed_fields(fields: &Fields) -> Fields {
    fields.iter().filter_map(typed_part).collect()
}
