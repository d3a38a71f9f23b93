//! A table as it is stored: what it is, whether weir can serve it, and its rows.

pub(crate) mod adopt;
mod changed_rows;
pub(crate) mod definition;
pub(crate) mod features;
pub(crate) mod follow;
pub(crate) mod partitioning;
pub(crate) mod properties;
pub(crate) mod read;
pub(crate) mod scan;
pub(crate) mod stored_keys;

use weir_slice::TableSchema;
use weir_storage::{Result, Storage, error};
use weir_timeline::{Properties, View};

/// The schema of the newest commit, or the one that the table was created with.
pub(crate) fn stored_schema(
    storage: &Storage,
    properties: &Properties,
    view: &View,
) -> Result<Option<TableSchema>> {
    let json = view.schema().or(properties.get(properties::CREATE_SCHEMA));
    json.map(|json| TableSchema::from_avro(json)?.with_field_ids(view.field_ids()))
        .transpose()
        .map_err(|cause| error!(Unsupported, "{}: {cause}", storage.location()).with_source(&cause))
}
