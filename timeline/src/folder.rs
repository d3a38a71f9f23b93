//! A table's folder in storage.

use std::collections::BTreeSet;
use std::sync::Arc;

use object_store::ObjectStore;
use weir_storage::{Result, Storage};

use crate::InstantTime;

/// The folder of the table at `location`, in the caller's store if there is one.
pub fn open_storage(location: &str, store: Option<Arc<dyn ObjectStore>>) -> Result<Storage> {
    let storage = match store {
        Some(store) => Storage::in_store(store, location),
        None => Storage::open(location),
    };
    Ok(storage?.with_work_folder(".hoodie/.weir/"))
}

/// The instants that name the folders in a folder.
pub(crate) async fn instant_folders(
    storage: &Storage,
    folder: &str,
) -> Result<BTreeSet<InstantTime>> {
    let files = storage.list_deep(folder).await?;
    Ok(files.iter().filter_map(|file| file.path.split_once('/')?.0.parse().ok()).collect())
}
