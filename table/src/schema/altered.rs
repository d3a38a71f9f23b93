//! A table's schema after columns were renamed, dropped, retyped or added.

use arrow::datatypes::{DataType, FieldRef, Fields};
use serde_json::Value;
use weir_storage::Result;

use super::field_ids::FieldIds;
use super::{TableSchema, check_not_reserved, stored_types, to_avro};

impl TableSchema {
    /// The schema with these `columns`. Each comes with the name of the column that it continues,
    /// if there is one, whose field id it keeps. The ids of all other columns are retired.
    pub(crate) fn altered(&self, columns: &[(Option<&str>, FieldRef)]) -> Result<Self> {
        let fields: Fields = columns.iter().map(|(_, field)| field.clone()).collect();
        let is_same = |(old, field): &(Option<&str>, FieldRef)| *old == Some(field.name());
        if fields == *self.arrow.fields() && columns.iter().all(is_same) {
            return Ok(self.clone());
        }
        let named = columns.iter().filter(|it| !is_same(it)).map(|(_, field)| field.clone());
        check_not_reserved(&named.collect::<Vec<_>>())?;

        // Named types are written anew. Each is named after its column, and the name must be free for a
        // later column.
        let mut avro = Value::clone(&self.avro);
        let text = |key: &str| self.avro[key].as_str();
        let namespace = [text("namespace"), text("name")].into_iter().flatten();
        let namespace = namespace.collect::<Vec<_>>().join(".");
        let entry = |(old, field): &(Option<&str>, FieldRef)| {
            let mut entry = to_avro::entry(field, &namespace);
            let at = old.and_then(|name| self.arrow.index_of(name).ok());
            // A column of an unnamed type that stays as it was keeps its default too.
            let keeps_type = |at: &usize| {
                let stored = self.arrow.field(*at);
                let is_named = field.data_type().is_nested()
                    || matches!(
                        field.data_type(),
                        DataType::Decimal128(..) | DataType::FixedSizeBinary(_)
                    );
                !is_named
                    && (stored.data_type(), stored.is_nullable())
                        == (field.data_type(), field.is_nullable())
            };
            if let Some(at) = at.filter(keeps_type) {
                entry = self.avro["fields"][at].clone();
                entry["name"] = field.name().as_str().into();
            } else if let Some(doc) = at.and_then(|at| self.avro["fields"][at].get("doc")) {
                entry["doc"] = doc.clone();
            }
            entry
        };
        avro["fields"] = columns.iter().map(entry).collect();

        let mut ids = FieldIds::clone(&self.field_ids);
        ids.rename_columns(|name| {
            let column = columns.iter().find(|(old, _)| *old == Some(name));
            column.map(|(_, field)| field.name().clone())
        });
        // The limits are those of a new table.
        stored_types::stored_fields(&fields)?;
        let schema = Self::from_avro(&avro.to_string())?;
        ids.retire_all_but(&schema.fields_with_meta());
        Ok(schema.numbered(ids))
    }
}
