//! A view as of an archived instant, stored so that opening a table does not replay its history.

use weir_storage::{ErrorKind, Result, Storage};

use super::{FileSystemView, Scope};
use crate::{InstantTime, from_versioned};

const FOLDER: &str = ".hoodie/.weir/snapshots";

pub(super) fn path(through: InstantTime) -> String {
    format!("{FOLDER}/{through}.json")
}

pub(super) async fn times(storage: &Storage) -> Result<Vec<InstantTime>> {
    let files = storage.list(FOLDER).await?;
    Ok(files.iter().filter_map(|file| file.path.strip_suffix(".json")?.parse().ok()).collect())
}

/// Reads the latest snapshot that fits `scope`. Returns an empty view if there is none.
pub(super) async fn read(storage: &Storage, scope: Scope) -> Result<FileSystemView> {
    let is_of_use = |time: &InstantTime| scope.as_of.is_none_or(|as_of| *time <= as_of);
    // If the snapshot is gone, it was deleted after the listing, so list again to find a later one.
    while let Some(time) = times(storage).await?.into_iter().rfind(is_of_use) {
        let Some(content) = storage.get(&path(time)).await? else { continue };
        match from_versioned::<FileSystemView>(&storage.absolute(&path(time)), &content) {
            Ok(view) if !scope.admits(view.archived.last_completed) => break,
            Ok(view) if scope.has_old_files => return Ok(view),
            Ok(view) => return Ok(FileSystemView { old_files: Default::default(), ..view }),
            Err(error) if error.kind() != ErrorKind::Corrupt => return Err(error),
            Err(_) => {
                let file = storage.absolute(&path(time));
                tracing::warn!("{file} is damaged, so the whole history is read in its place");
                break;
            }
        }
    }
    Ok(FileSystemView::default())
}
