//! The outcome of the last sync with the catalog. It is stored in the table, so that it is known without
//! a call to the catalog.

use serde::{Deserialize, Serialize};
use weir_storage::{ErrorKind, Message, Result, Storage};
use weir_timeline::{CatalogAddress, InstantTime, read_versioned, to_versioned};

const PATH: &str = ".hoodie/.weir/catalog.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SyncRecord {
    /// The fingerprint of what was last registered in full.
    pub(crate) registered: Option<u64>,
    /// The catalog of those entries, and the database and the name of each.
    pub(crate) entries: Option<(CatalogAddress, Vec<(String, String)>)>,
    /// When the table had got its catalog, as of that registration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) catalog_after: Option<InstantTime>,
    /// The version of the Iceberg metadata that its entry names.
    pub(crate) iceberg_version: Option<i64>,
    /// Since when every attempt has failed, and why the latest did.
    pub(crate) failure: Option<(InstantTime, Message)>,
}

impl SyncRecord {
    pub(crate) async fn load(storage: &Storage) -> Result<Self> {
        match read_versioned(storage, PATH).await {
            // The next sync writes it anew.
            Err(error) if error.kind() == ErrorKind::Corrupt => Ok(Self::default()),
            outcome => outcome.map(Option::unwrap_or_default),
        }
    }

    pub(crate) async fn store(&self, storage: &Storage) -> Result<()> {
        storage.put(PATH, to_versioned(self)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_record_of_format_2_is_read_and_a_later_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let storage = Storage::open(folder.path().to_str().unwrap()).unwrap();
        let load = async |json: &str| {
            storage.put(PATH, json.to_owned()).await.unwrap();
            SyncRecord::load(&storage).await
        };
        let record = load(FORMAT_2).await.unwrap();
        assert_eq!(to_versioned(&record), FORMAT_2);
        assert_eq!(load("{").await.unwrap(), SyncRecord::default());
        assert_eq!(load(r#"{"version":3}"#).await.unwrap_err().kind(), ErrorKind::Unsupported);
    }

    const FORMAT_2: &str = r#"{"version":2,"registered":7,"entries":[{"metastore":["host:9083"]},[["lake","orders"]]],"iceberg_version":3,"failure":["20270101000000000",[{"Text":"run "},{"Term":"Sync"}]]}"#;
}
