//! Deletes the logs of a failed write of Java Hudi's.
//!
//! Their names have the base instant of their slice, so only the headers of their blocks show who wrote
//! them. If they stayed, readers would take them for committed once archival has passed that write.

use memchr::memmem;
use weir_storage::{Result, Storage, fail};

use crate::folder::own_files;
use crate::layout::LogSizes;
use crate::{DataFileName, InstantTime};

/// A block's header holds the table's schema, which is assumed to be smaller than this.
const HEADER_BYTES_MAX: u64 = 2 << 20;

pub(super) async fn delete(
    storage: &Storage,
    live: &LogSizes<'_>,
    failed: InstantTime,
) -> Result<()> {
    // The header's entry has the key 0, and the length of its text.
    let entry = [&[0, 0, 0, 0, 0, 0, 0, 17][..], failed.to_string().as_bytes()].concat();
    for file in own_files(storage).await? {
        let start = live.get(&*file.path).copied().unwrap_or(0);
        if start >= file.size
            || !DataFileName::parse(&file.path).is_some_and(|it| it.is_foreign_log())
        {
            continue;
        }
        let header = start..file.size.min(start + HEADER_BYTES_MAX);
        let header = storage.get_ranges(&file.path, Vec::from([header])).await?.concat();
        match memmem::find(&header, &entry) {
            None => {}
            Some(_) if start == 0 => storage.delete(&[file.path]).await?,
            Some(_) => fail!(
                Unsupported,
                "the unfinished write {failed} has appended to {}, which weir cannot undo. Roll it \
                 back with Java Hudi, whose next write does that",
                storage.absolute(&file.path)
            ),
        }
    }
    Ok(())
}
