//! The local folder for spill files and the index, and the quota on its size.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use weir_storage::{Result, fail};

/// The bytes that this process uses in each folder that has a quota. It is global because the
/// subtasks in one Flink TaskManager share nothing else: each parses the options for itself.
static USED: Mutex<BTreeMap<PathBuf, Weak<AtomicU64>>> = Mutex::new(BTreeMap::new());

/// A local folder.
#[derive(Clone, Debug)]
pub struct Disk {
    folder: Arc<Path>,
    /// The quota in bytes, and the usage counter that every `Disk` for this folder shares.
    quota: Option<(u64, Arc<AtomicU64>)>,
}

impl Disk {
    /// Takes the quota in bytes. The folder is created when it is first needed.
    pub fn new(folder: PathBuf, quota: Option<u64>) -> Self {
        let quota = quota.map(|quota| (quota, used_of(&folder)));
        Self { folder: folder.into(), quota }
    }

    /// Its path.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Creates an empty claim on the quota.
    pub fn claim(&self) -> DiskClaim {
        DiskClaim { disk: self.clone(), bytes: 0 }
    }
}

fn used_of(folder: &Path) -> Arc<AtomicU64> {
    let mut folders = USED.lock();
    folders.retain(|_, used| used.strong_count() > 0);
    let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
    let used = folders.get(&folder).and_then(Weak::upgrade).unwrap_or_default();
    folders.insert(folder, Arc::downgrade(&used));
    used
}

/// Bytes of a disk's quota, returned when this is dropped.
#[derive(Debug)]
pub struct DiskClaim {
    disk: Disk,
    bytes: u64,
}

impl DiskClaim {
    /// Adds `bytes` to the claim.
    pub fn grow(&mut self, bytes: u64) -> Result<()> {
        self.set(self.bytes + bytes)
    }

    /// Sets the size of the claim. Fails if it grows, and the total of all claims then exceeds the
    /// quota.
    pub fn set(&mut self, bytes: u64) -> Result<()> {
        let before = std::mem::replace(&mut self.bytes, bytes);
        let Some((limit, used)) = &self.disk.quota else { return Ok(()) };
        let change = bytes.wrapping_sub(before);
        if used.fetch_add(change, Relaxed).wrapping_add(change) > *limit && bytes > before {
            fail!(
                Unavailable,
                "the index and spill files in {} have reached state.local-dir.max-size. Raise it, or set \
                 index.state.ttl, or commit more often, and run again. The table has lost nothing",
                self.disk.folder.display()
            );
        }
        Ok(())
    }
}

impl Drop for DiskClaim {
    fn drop(&mut self) {
        // Shrinking a claim cannot fail.
        let _ = self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disks_that_were_made_apart_share_the_limit_of_their_folder() {
        let claim = |folder: &str| Disk::new(folder.into(), Some(100)).claim();
        let (mut first, mut second) = (claim("/quota/a"), claim("/quota/a/"));
        first.set(60).unwrap();
        assert!(second.set(60).is_err());
        claim("/quota/b").set(60).unwrap();
        drop(first);
        second.set(100).unwrap();
    }
}
