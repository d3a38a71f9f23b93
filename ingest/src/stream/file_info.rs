//! What is known of a file without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use xxhash_rust::xxh3::xxh3_64;

use crate::stream::objects::Object;

/// Distinguishes a file from another that has since taken its name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileIdentity(u64, u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileKind {
    File,
    Folder,
    /// A pipe, a socket or a device.
    Other,
}

#[derive(Clone, Copy)]
pub(crate) struct FileInfo {
    pub(crate) kind: FileKind,
    pub(crate) bytes: u64,
    pub(crate) modified: Option<SystemTime>,
    /// The inode's number and its creation time, if it is known. An object has none.
    pub(crate) inode: Option<(u64, SystemTime)>,
    pub(crate) identity: FileIdentity,
    /// A hash that changes whenever the file does.
    pub(crate) version: u64,
}

impl FileInfo {
    pub(super) const FOLDER: Self = Self {
        kind: FileKind::Folder,
        bytes: 0,
        modified: None,
        inode: None,
        identity: FileIdentity(0, 0),
        version: 0,
    };

    pub(super) fn of_local(file: &Metadata) -> Self {
        let kind = match (file.is_file(), file.is_dir()) {
            (true, _) => FileKind::File,
            (_, true) => FileKind::Folder,
            _ => FileKind::Other,
        };
        // No program can set the time of the last change back, as it can the modification time.
        let state = [file.ino(), file.len(), file.ctime() as u64, file.ctime_nsec() as u64];
        Self {
            kind,
            bytes: file.len(),
            modified: file.modified().ok(),
            inode: file.created().ok().map(|created| (file.ino(), created)),
            identity: FileIdentity(file.dev(), file.ino()),
            version: xxh3_64(state.map(u64::to_le_bytes).as_flattened()),
        }
    }

    pub(super) fn of_object(path: &Path, object: &Object) -> Self {
        let version = xxh3_64(format!("{} {:?}", object.bytes, object.e_tag).as_bytes());
        let identity = FileIdentity(xxh3_64(path.as_os_str().as_encoded_bytes()), version);
        Self {
            kind: FileKind::File,
            bytes: object.bytes,
            modified: Some(object.modified),
            inode: None,
            identity,
            version,
        }
    }
}
