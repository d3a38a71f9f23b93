//! Parquet field ids, by which Iceberg's readers find a column in a file.
//!
//! Every field has one: Hudi's meta columns, the table's columns, the fields of records, a list's
//! `element`, and a map's `key` and `value`. A new field takes the next free id, and none is ever
//! changed or used again. Each commit stores the list, since the schema alone does not tell in which
//! order nested fields were added.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};

/// The id that stands for the parent of a top-level column.
const ROOT: usize = 0;

/// The name of a field that was dropped. No field has it, so the id is never used again.
const RETIRED: &str = "";

/// Returns the id of one of a schema's [fields with ids](super::TableSchema::fields_with_ids).
pub fn field_id(field: &Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

/// The ids that a table has given out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct FieldIds {
    /// The parent's id and the name of each field. The first field has the id 1, the second 2, and
    /// so on.
    fields: Vec<(usize, String)>,
}

impl FieldIds {
    /// Gives an id to each field that has none. Returns the fields with their ids as metadata.
    pub(super) fn assign(&mut self, fields: &Fields) -> Fields {
        let known = self.fields.iter().cloned().zip(1..).collect();
        Assigner { ids: self, known, used: HashSet::new() }.children(ROOT, fields)
    }

    /// Gives each of the table's columns its `new_name`, and retires those that have none.
    pub(super) fn rename_columns(&mut self, new_name: impl Fn(&str) -> Option<String>) {
        let is_column = |it: &&mut (usize, String)| it.0 == ROOT && !super::is_meta(&it.1);
        for (_, name) in self.fields.iter_mut().filter(is_column) {
            *name = new_name(name).unwrap_or_else(|| RETIRED.to_owned());
        }
    }

    /// Retires every id that none of `fields` has, at any depth.
    pub(super) fn retire_all_but(&mut self, fields: &Fields) {
        let known = self.fields.iter().cloned().zip(1..).collect();
        let mut assigner = Assigner { ids: self, known, used: HashSet::new() };
        assigner.children(ROOT, fields);
        let used = assigner.used;
        for ((_, name), _) in self.fields.iter_mut().zip(1..).filter(|(_, id)| !used.contains(id)) {
            RETIRED.clone_into(name);
        }
    }

    /// Whether this list begins with all the fields of `earlier`.
    pub(super) fn extends(&self, earlier: &Self) -> bool {
        self.fields.starts_with(&earlier.fields)
    }
}

struct Assigner<'a> {
    ids: &'a mut FieldIds,
    known: HashMap<(usize, String), usize>,
    /// The ids of the fields that it has seen.
    used: HashSet<usize>,
}

impl Assigner<'_> {
    fn children(&mut self, parent: usize, fields: &Fields) -> Fields {
        fields.iter().map(|field| self.field(parent, field)).collect()
    }

    fn field(&mut self, parent: usize, field: &Field) -> FieldRef {
        let key = (parent, field.name().clone());
        let id = self.known.get(&key).copied().unwrap_or_else(|| {
            self.ids.fields.push(key);
            self.ids.fields.len()
        });
        self.used.insert(id);
        let data_type = match field.data_type() {
            DataType::List(element) => DataType::List(self.field(id, element)),
            // The group that holds a map's key and value has no id of its own.
            DataType::Map(entries, is_sorted) => {
                let pair = self.record(id, entries.data_type());
                DataType::Map(Arc::new(Field::clone(entries).with_data_type(pair)), *is_sorted)
            }
            other => self.record(id, other),
        };
        let metadata = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]);
        Arc::new(field.clone().with_data_type(data_type).with_metadata(metadata))
    }

    /// A record with ids for its fields. Any other type stays as it is.
    fn record(&mut self, id: usize, data_type: &DataType) -> DataType {
        match data_type {
            DataType::Struct(fields) => DataType::Struct(self.children(id, fields)),
            other => other.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Schema;
    use weir_timeline::{CommitMetadata, CommitNote};

    use super::*;
    use crate::TableSchema;

    fn number(name: &str) -> Field {
        Field::new(name, DataType::Int64, true)
    }

    fn record_of(name: &str) -> Fields {
        vec![Field::new_struct("box", vec![number(name)], true)].into()
    }

    #[test]
    fn a_prepared_commit_brings_the_ids_that_its_files_have() {
        let stored = TableSchema::for_new_table("t", &Schema::new(record_of("kg"))).unwrap();
        let mut grown = stored.clone();
        // Not the order in which these two stand in the schema.
        for added in [vec![number("later")].into(), record_of("cm")] {
            grown = grown.widened(&added, &[]).unwrap().unwrap().0;
        }
        let mut commit =
            CommitMetadata::new("UPSERT", &grown.avro(), &CommitNote::default(), Vec::new());
        commit.set_field_ids(grown.field_ids());

        let restored = stored.with_prepared(&commit, &[]).unwrap();

        assert_eq!(restored.fields_with_ids(), grown.fields_with_ids());
        let ids = r#"[0,"box"],[6,"kg"],[0,"later"],[6,"cm"]]}"#;
        assert!(restored.field_ids().ends_with(ids), "{}", restored.field_ids());
    }
}
