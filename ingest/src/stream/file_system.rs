//! Looks at files by their paths, whether they are on local disk or in an object store.
//!
//! The path of an object is its URL.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::stream::file_info::{FileInfo, FileKind};
use crate::stream::objects::{self, Entry, is_url};
use crate::stream::shared_file::SharedFile;

/// Describes a file or a folder. Within a listed folder of a store, the answer is from that listing.
pub(crate) fn info(path: &Path) -> io::Result<FileInfo> {
    if !is_url(path) {
        return fs::metadata(path).map(|file| FileInfo::of_local(&file));
    }
    Ok(match objects::entry(path)? {
        Entry::Object(object) => FileInfo::of_object(path, &object),
        Entry::Folder => FileInfo::FOLDER,
    })
}

/// Returns the size that a file has now, whatever any listing says.
pub(crate) fn current_bytes(path: &Path) -> Option<u64> {
    if is_url(path) {
        objects::ask(path).ok().map(|it| it.bytes)
    } else {
        info(path).ok().map(|it| it.bytes)
    }
}

pub(crate) fn exists(path: &Path) -> bool {
    info(path).is_ok()
}

pub(crate) fn is_folder(path: &Path) -> bool {
    info(path).is_ok_and(|it| it.kind == FileKind::Folder)
}

pub(crate) fn canonical(path: &Path) -> io::Result<PathBuf> {
    if is_url(path) { Ok(path.to_owned()) } else { fs::canonicalize(path) }
}

pub(crate) fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    if is_url(folder) {
        return Ok(objects::children(folder));
    }
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// Opens a regular file. Fails for a pipe, since opening it could block.
pub(crate) fn open(path: &Path) -> io::Result<SharedFile> {
    if is_url(path) {
        return objects::open(path).map(SharedFile::of_object);
    } else if info(path)?.kind != FileKind::File {
        return Err(io::Error::other("it is no longer a file"));
    }
    SharedFile::new(File::open(path)?)
}
