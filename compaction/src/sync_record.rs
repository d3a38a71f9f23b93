//! The outcome of the last sync with the catalog. It is stored in the table, so that it is known without
//! a call to the catalog.

use serde::{Deserialize, Serialize};
use weir_storage::{Message, Result, Storage};
use weir_timeline::{CatalogAddress, InstantTime, from_versioned, to_versioned};

const PATH: &str = ".hoodie/.weir/catalog.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SyncRecord {
    /// The fingerprint of what was last registered in full.
    pub(crate) registered: Option<u64>,
    /// The catalog of those entries, and the database and the name of each.
    pub(crate) entries: Option<(CatalogAddress, Vec<(String, String)>)>,
    /// The version of the Iceberg metadata that its entry names.
    pub(crate) iceberg_version: Option<i64>,
    /// Since when every attempt has failed, and why the latest did.
    pub(crate) failure: Option<(InstantTime, Message)>,
}

impl SyncRecord {
    pub(crate) async fn load(storage: &Storage) -> Result<Self> {
        let content = storage.get(PATH).await?;
        Ok(content.and_then(|json| from_versioned(PATH, &json).ok()).unwrap_or_default())
    }

    pub(crate) async fn store(&self, storage: &Storage) -> Result<()> {
        storage.put(PATH, to_versioned(self)).await
    }
}
