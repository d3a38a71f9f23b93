//! A table's folder in storage.

use std::collections::BTreeSet;
use std::sync::Arc;

use object_store::ObjectStore;
use weir_storage::{Listed, Result, Storage};

use crate::InstantTime;

/// The folder of the table at `location`, in the caller's store if there is one.
pub fn open_storage(location: &str, store: Option<Arc<dyn ObjectStore>>) -> Result<Storage> {
    let storage = match store {
        Some(store) => Storage::in_store(store, location),
        None => Storage::open(location),
    };
    Ok(storage?.with_work_folder(".hoodie/.weir/"))
}

/// The instant times among the names of a folder's subfolders.
pub(crate) async fn instant_folders(
    storage: &Storage,
    folder: &str,
) -> Result<BTreeSet<InstantTime>> {
    let files = storage.list_deep(folder).await?;
    Ok(files.iter().filter_map(|file| file.path.split_once('/')?.0.parse().ok()).collect())
}

/// The files outside `.hoodie`, except those of other tables that are nested in the folder.
pub(crate) async fn own_files(storage: &Storage) -> Result<Vec<Listed>> {
    let mut files = storage.list_deep("").await?;
    let inner = files.iter().filter_map(|file| file.path.split_once("/.hoodie/"));
    let inner: BTreeSet<_> = inner.map(|(folder, _)| folder.to_owned()).collect();
    files.retain(|Listed { path, .. }| {
        let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        !folders.any(|folder| folder == ".hoodie" || inner.contains(folder))
    });
    Ok(files)
}
