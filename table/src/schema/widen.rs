//! Schema evolution: new columns and wider numbers, with which old files can still be read.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use serde_json::Value;
use weir_storage::Result;

use super::stored_types::stored_fields;
use super::untyped::typed_part;
use super::{DELETE_FLAG, check_not_reserved, is_meta, map_value, to_avro, type_name};
use crate::column_name;

/// A table's columns after widening, and a description of each change.
#[derive(Debug)]
pub struct Widened {
    /// The columns. New ones come last.
    pub fields: Fields,
    /// The changes, such as `` `qty` is widened from int to long``.
    pub changes: Vec<String>,
}

/// Which numbers may get a wider type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// Only top-level columns. Spark's default reader throws on an older file in which a number
    /// inside a record, a list or a map has a different type than in the table.
    Columns,
    /// Also nested numbers. This is for rows that have already been written to files.
    AnyDepth,
}

/// Widens `table` to hold `given`, or returns `None` if it already does. Fields are added at any
/// depth, and numbers are widened only in top-level columns. The `fixed` columns keep their types.
pub fn widen(table: &Fields, given: &Fields, fixed: &[String]) -> Result<Option<Widened>> {
    widen_within(Reach::Columns, table, given, fixed)
}

pub(super) fn widen_within(
    reach: Reach,
    table: &Fields,
    given: &Fields,
    fixed: &[String],
) -> Result<Option<Widened>> {
    let is_data = |field: &&FieldRef| {
        let name = column_name(field.name());
        name != DELETE_FLAG
            && !is_meta(&name)
            && !fixed.iter().any(|fixed| fixed.eq_ignore_ascii_case(&name))
    };
    let mut growth = Growth { reach, changes: Vec::new() };
    let fields = growth.record(table, given.iter().filter(is_data), "")?;
    let changes = growth.changes;
    if changes.is_empty() {
        return Ok(None);
    }
    check_not_reserved(&fields[table.len()..])?;
    // The limits are those of a new table.
    stored_fields(&fields).map(|_| Some(Widened { fields, changes }))
}

struct Growth {
    reach: Reach,
    changes: Vec<String>,
}

impl Growth {
    fn record<'a>(
        &mut self,
        table: &Fields,
        given: impl Iterator<Item = &'a FieldRef>,
        parent: &str,
    ) -> Result<Fields> {
        let mut fields = table.to_vec();
        let known: HashMap<_, _> =
            table.iter().map(|it| it.name().to_lowercase()).zip(0..).collect();
        for field in given {
            let name = column_name(field.name());
            if let Some(&at) = known.get(&name.to_lowercase()) {
                let path = format!("{parent}{}", table[at].name());
                fields[at] =
                    self.wider(&fields[at], field.data_type(), &path, parent.is_empty())?;
            } else if let Some(field) = typed_part(field) {
                let new = stored_fields(&Fields::from([field]))?;
                let added_as = type_name(new[0].data_type());
                self.changes.push(format!("`{parent}{name}` is added as {added_as}"));
                fields.push(Arc::new(Field::clone(&new[0]).with_nullable(true)));
            }
        }
        Ok(fields.into())
    }

    fn wider(
        &mut self,
        field: &FieldRef,
        given: &DataType,
        path: &str,
        is_column: bool,
    ) -> Result<FieldRef> {
        use DataType::*;
        let may_widen = is_column || self.reach == Reach::AnyDepth;
        let data_type = match (field.data_type(), given) {
            (_, Dictionary(_, values)) => return self.wider(field, values, path, is_column),
            (_, RunEndEncoded(_, values)) => {
                return self.wider(field, values.data_type(), path, is_column);
            }
            (Struct(fields), Struct(given)) => {
                Struct(self.record(fields, given.iter(), &format!("{path}."))?)
            }
            (
                List(element),
                List(item)
                | LargeList(item)
                | FixedSizeList(item, _)
                | ListView(item)
                | LargeListView(item),
            ) => List(self.wider(element, item.data_type(), path, false)?),
            (Map(entries, _), Map(given, _)) => {
                let value =
                    self.wider(map_value(entries), map_value(given).data_type(), path, false)?;
                super::map_of(value.data_type().clone(), value.is_nullable())
            }
            (Int32, UInt32) => return self.wider(field, &Int64, path, is_column),
            (narrow, wide) if may_widen && is_wider_number(wide, narrow) => {
                let (from, to) = (type_name(narrow), type_name(wide));
                self.changes.push(format!("`{path}` is widened from {from} to {to}"));
                wide.clone()
            }
            _ => return Ok(field.clone()),
        };
        Ok(Arc::new(Field::clone(field).with_data_type(data_type)))
    }
}

/// Whether `narrow` can be widened to `wide`. Long to double is not allowed, since it would change
/// large values in old files.
fn is_wider_number(wide: &DataType, narrow: &DataType) -> bool {
    use DataType::*;
    match (wide, narrow) {
        (Decimal128(more, scale), Decimal128(fewer, same)) => more > fewer && scale == same,
        _ => matches!((wide, narrow), (Int64, Int32) | (Float64, Float32)),
    }
}

/// Returns the first of the `narrow` columns whose values do not all fit into the `wide` columns.
/// Nullability is compared only if `nulls_count`.
pub fn first_incompatible<'a>(
    wide: &Fields,
    narrow: &'a Fields,
    nulls_count: bool,
) -> Option<&'a Field> {
    let is_held = |field: &Field| {
        wide.find(field.name()).is_some_and(|(_, wide)| holds(wide, field, nulls_count))
    };
    let is_same = |at: usize| wide.get(at) == narrow.get(at);
    (0..narrow.len()).find(|at| !is_same(*at) && !is_held(&narrow[*at])).map(|at| &*narrow[at])
}

fn holds(wide: &Field, narrow: &Field, nulls_count: bool) -> bool {
    use DataType::*;
    (wide.is_nullable() || !narrow.is_nullable() || !nulls_count)
        && match (wide.data_type(), narrow.data_type()) {
            (Struct(wide), Struct(narrow)) => {
                first_incompatible(wide, narrow, nulls_count).is_none()
            }
            (List(wide), List(narrow)) | (Map(wide, _), Map(narrow, _)) => {
                holds(wide, narrow, nulls_count)
            }
            (wide, narrow) => wide == narrow || is_wider_number(wide, narrow),
        }
}

/// Updates an Avro record from the `old` fields to the `new` ones, and leaves everything else in it
/// unchanged.
pub(super) fn patch_record(avro: &mut Value, old: &Fields, new: &Fields, namespace: &str) {
    let inner = format!(
        "{}.{}",
        avro["namespace"].as_str().unwrap_or(namespace),
        avro["name"].as_str().unwrap_or_default()
    );
    let Some(entries) = avro["fields"].as_array_mut() else { return };
    for ((entry, old), new) in entries.iter_mut().zip(old).zip(new) {
        patch(&mut entry["type"], old, new, new.name(), &inner);
    }
    entries.extend(new[old.len()..].iter().map(|field| to_avro::entry(field, &inner)));
}

fn patch(avro: &mut Value, old: &Field, new: &Field, name: &str, namespace: &str) {
    use DataType::*;
    if old == new {
        return;
    }
    if let Some(branches) = avro.as_array_mut() {
        let others = branches.iter_mut().filter(|branch| *branch != "null");
        return others.for_each(|branch| patch(branch, old, new, name, namespace));
    }
    match (old.data_type(), new.data_type()) {
        (Struct(old), Struct(new)) if avro.is_object() => patch_record(avro, old, new, namespace),
        (List(old), List(new)) if avro.is_object() => {
            patch(&mut avro["items"], old, new, name, namespace)
        }
        (Map(old, _), Map(new, _)) if avro.is_object() => {
            patch(&mut avro["values"], map_value(old), map_value(new), name, namespace)
        }
        // This is a reference to a named type that is defined elsewhere, so it cannot be changed
        // here alone.
        (Struct(_) | List(_) | Map(..), _) => {}
        (_, wide) => *avro = to_avro::bare_type(wide, name, namespace),
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Schema;
    use weir_timeline::{CommitMetadata, CommitNote};

    use super::super::{TableSchema, list_of};
    use super::*;

    fn fields(types: &[(&str, DataType)]) -> Fields {
        types.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect()
    }

    fn table_of(fields: &Fields) -> TableSchema {
        TableSchema::for_new_table("t", &Schema::new(fields.clone())).unwrap()
    }

    fn items(types: &[(&str, DataType)]) -> DataType {
        list_of(DataType::Struct(fields(types)), true)
    }

    #[test]
    fn fields_are_added_at_any_depth_and_only_whole_columns_are_widened() {
        use DataType::*;
        let (narrow, wide, tax) =
            (("price", Float32), ("price", Float64), ("tax", Decimal128(5, 2)));
        let old = [
            ("ts", Int32),
            ("n", Int64),
            ("x", Float32),
            ("items", items(std::slice::from_ref(&narrow))),
        ];
        let given = [
            ("New one", Int8),
            ("ITEMS", items(&[wide, tax.clone()])),
            ("n", Float64),
            ("x", Float64),
            ("ts", Int64),
        ];
        let old = fields(&old);

        let (grown, changes) =
            table_of(&old).widened(&fields(&given), &["ts".into()]).unwrap().unwrap();

        let expected = fields(&[
            ("ts", Int32),
            ("n", Int64),
            ("x", Float64),
            ("items", items(&[narrow, tax])),
            ("New_one", Int32),
        ]);
        assert_eq!(grown.avro(), table_of(&expected).avro());
        assert_eq!(changes[2], "`x` is widened from float to double");
        assert!(grown.widened(&old, &[]).unwrap().is_none());
        assert!(first_incompatible(&expected, &old, true).is_none());
        assert_eq!(first_incompatible(&old, &expected, true).unwrap().name(), "x");
    }

    #[test]
    fn a_prepared_commit_of_format_1_keeps_the_nested_numbers_that_it_has_widened() {
        let [narrow, wide] = [DataType::Int32, DataType::Int64]
            .map(|number| table_of(&fields(&[("items", items(&[("count", number)]))])));
        let commit =
            CommitMetadata::new("UPSERT", &wide.avro(), &CommitNote::default(), Vec::new());

        assert_eq!(narrow.with_prepared(&commit, &[]).unwrap().avro(), wide.avro());
    }
}
