//! A store on local disk that keeps unfinished files in a folder where no other engine looks.
//!
//! `object_store` writes a temporary `name#1` beside each file, which stays if the process is
//! killed. Another engine may mistake it for one of its own files, and fail.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
    UploadPart,
};
use tempfile::NamedTempFile;

#[derive(Debug)]
pub(crate) struct LocalFolder {
    disk: LocalFileSystem,
    /// Where files are while they are written.
    folder: Arc<PathBuf>,
}

impl LocalFolder {
    pub(crate) fn new(disk: LocalFileSystem, folder: Arc<PathBuf>) -> Self {
        Self { disk, folder }
    }
}

/// Deletes the unfinished files of killed processes. A live process locks its file before it writes
/// the first byte, so a file that has bytes and no lock is abandoned.
pub(crate) fn delete_unfinished(folder: &std::path::Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let has_bytes = entry.metadata().is_ok_and(|file| file.len() > 0);
        if has_bytes && File::open(entry.path()).is_ok_and(|file| file.try_lock_shared().is_ok()) {
            // The file may have been finished or deleted in the meantime.
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

/// The sorted names of the files directly in a folder, without those that the store is still writing.
pub(crate) async fn names(folder: PathBuf) -> Result<Vec<String>> {
    blocking(move || {
        let entries = match std::fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut names = Vec::new();
        for entry in entries {
            let entry = entry?;
            if !entry.file_type().is_ok_and(|it| it.is_dir()) {
                names.extend(entry.file_name().into_string().ok().filter(|it| !it.contains('#')));
            }
        }
        names.sort_unstable();
        Ok(names)
    })
    .await
}

/// Marks a write that is rolled back after a power failure, so that it need not survive one whole or
/// not at all. Its file gets its name before it is synced, which saves a quarter of the disk's work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RolledBackOnCrash;

/// A file that is deleted when dropped, unless it was finished.
#[derive(Debug)]
struct UnfinishedFile(NamedTempFile);

impl UnfinishedFile {
    fn begin(folder: &std::path::Path) -> io::Result<Self> {
        create_durably(folder)?;
        let as_umask_allows = Permissions::from_mode(0o666);
        let file = tempfile::Builder::new().permissions(as_umask_allows).tempfile_in(folder)?;
        // Locking may be unsupported. That is harmless, since no file then counts as abandoned
        // either.
        let _ = file.as_file().lock();
        Ok(Self(file))
    }

    fn write(file: &File, content: &PutPayload, mut offset: u64) -> io::Result<()> {
        for bytes in content {
            file.write_all_at(bytes, offset)?;
            offset += bytes.len() as u64;
        }
        Ok(())
    }

    fn finish(self, path: &std::path::Path, how: &PutOptions) -> io::Result<PutResult> {
        let folder = path.parent().unwrap_or(path);
        let is_named_first = how.extensions.get::<RolledBackOnCrash>().is_some();
        if !is_named_first {
            self.0.as_file().sync_all()?;
        }
        create_durably(folder)?;
        let file = match how.mode {
            PutMode::Overwrite => self.0.persist(path)?,
            _ => self.0.persist_noclobber(path)?,
        };
        if is_named_first {
            file.sync_all()?;
        }
        File::open(folder)?.sync_all()?;
        Ok(PutResult { e_tag: None, version: None, extensions: Default::default() })
    }
}

fn create_durably(folder: &std::path::Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_durably(parent)?;
    // The error's kind is dropped, because `AlreadyExists` would be read as "the file exists".
    std::fs::create_dir_all(folder).map_err(io::Error::other)?;
    File::open(parent)?.sync_all()
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?.map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => {
            Error::AlreadyExists { path: String::new(), source: cause.into() }
        }
        _ => Error::Generic { store: "disk", source: cause.into() },
    })
}

#[derive(Debug)]
struct LocalUpload {
    unfinished: Option<UnfinishedFile>,
    file: Arc<File>,
    path: PathBuf,
    size: u64,
}

#[async_trait]
impl MultipartUpload for LocalUpload {
    fn put_part(&mut self, content: PutPayload) -> UploadPart {
        let (file, offset) = (self.file.clone(), self.size);
        self.size += content.content_length() as u64;
        Box::pin(blocking(move || UnfinishedFile::write(&file, &content, offset)))
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let (file, path) = (self.unfinished.take(), self.path.clone());
        blocking(move || file.ok_or(ErrorKind::NotFound)?.finish(&path, &PutOptions::default()))
            .await
    }

    async fn abort(&mut self) -> Result<()> {
        self.unfinished = None;
        Ok(())
    }
}

#[async_trait]
impl ObjectStore for LocalFolder {
    async fn put_opts(&self, at: &Path, content: PutPayload, how: PutOptions) -> Result<PutResult> {
        let (folder, path) = (self.folder.clone(), self.disk.path_to_filesystem(at)?);
        blocking(move || {
            let file = UnfinishedFile::begin(&folder)?;
            UnfinishedFile::write(file.0.as_file(), &content, 0)?;
            file.finish(&path, &how)
        })
        .await
    }

    async fn put_multipart_opts(
        &self,
        at: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let (folder, path) = (self.folder.clone(), self.disk.path_to_filesystem(at)?);
        blocking(move || {
            let unfinished = UnfinishedFile::begin(&folder)?;
            let file = Arc::new(unfinished.0.as_file().try_clone()?);
            Ok(Box::new(LocalUpload { unfinished: Some(unfinished), file, path, size: 0 }) as _)
        })
        .await
    }

    async fn get_opts(&self, at: &Path, options: GetOptions) -> Result<GetResult> {
        self.disk.get_opts(at, options).await
    }

    async fn get_ranges(&self, at: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.disk.get_ranges(at, ranges).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.disk.delete_stream(paths)
    }

    fn list(&self, folder: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.disk.list(folder)
    }

    async fn list_with_delimiter(&self, folder: Option<&Path>) -> Result<ListResult> {
        self.disk.list_with_delimiter(folder).await
    }

    /// weir only makes create-only copies. They are hard links, and need no temporary file.
    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.disk.copy_opts(from, to, options).await
    }
}

impl std::fmt::Display for LocalFolder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.folder.display().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use object_store::ObjectStoreExt;

    use super::*;

    #[tokio::test]
    async fn a_file_shows_only_when_whole_and_only_abandoned_ones_are_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let unfinished = folder.path().join("unfinished");
        let table = LocalFolder::new(LocalFileSystem::new(), Arc::new(unfinished.clone()));
        let path = folder.path().join("p/data");
        let key = Path::from_absolute_path(&path).unwrap();
        let mut upload = table.put_multipart(&key).await.unwrap();
        let (first, second) = (upload.put_part("ab".into()), upload.put_part("c".into()));
        second.await.and(first.await).unwrap();
        let abandoned = unfinished.join("abandoned");
        std::fs::write(&abandoned, "x").unwrap();

        delete_unfinished(&unfinished);
        assert!(!abandoned.exists() && !folder.path().join("p").exists());

        upload.complete().await.unwrap();
        let again = table.put_opts(&key, "other".into(), PutMode::Create.into()).await;
        assert!(matches!(again, Err(Error::AlreadyExists { .. })));
        assert_eq!(std::fs::read(path).unwrap(), b"abc");
        assert_eq!(std::fs::read_dir(unfinished).unwrap().count(), 0);
    }
}
