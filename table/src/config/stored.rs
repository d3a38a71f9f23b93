//! A table's configuration and schema, as they are stored.

use weir_storage::{Result, Storage, error};
use weir_timeline::{FileSystemView, Properties};

use super::columns::check_ordering;
use super::features::{Access, check_features};
use super::table_config::TableConfig;
use crate::TableSchema;

/// The configuration and the schema that are needed to read and merge a table's rows.
#[derive(Clone, Debug)]
pub struct StoredTable {
    /// Its configuration.
    pub config: TableConfig,
    /// Its columns.
    pub schema: TableSchema,
}

impl StoredTable {
    /// Fails if the table does not allow `access`. Returns `None` if it has no schema yet.
    pub fn new(
        storage: &Storage,
        properties: &Properties,
        view: &FileSystemView,
        access: Access,
    ) -> Result<Option<Self>> {
        check_features(storage, properties, view, access)?;
        let Some(schema) = stored_schema(storage, properties, view)? else { return Ok(None) };
        let config = TableConfig::for_reading(properties);
        check_ordering(schema.arrow(), config.log_ordering())?;
        Ok(Some(Self { config, schema }))
    }

    /// Changes the `properties` of the table `before` to those of this one.
    pub(crate) fn record_alteration(&self, before: &Self, properties: &mut Properties) {
        self.config.record_changes(&before.config, properties);
        if self.schema.arrow() != before.schema.arrow() {
            properties.set(Properties::CREATE_SCHEMA, self.schema.avro());
        }
    }
}

/// The schema of the newest commit, or the one that the table was created with.
pub fn stored_schema(
    storage: &Storage,
    properties: &Properties,
    view: &FileSystemView,
) -> Result<Option<TableSchema>> {
    let json = view.schema().or(properties.get(Properties::CREATE_SCHEMA));
    json.map(|json| TableSchema::from_avro(json)?.with_field_ids(view.field_ids()))
        .transpose()
        .map_err(|cause| error!(Unsupported, "{}: {cause}", storage.location()).with_source(&cause))
}
