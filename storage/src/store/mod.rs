//! The files of one folder, on local disk or in an object store.
//!
//! A write can succeed, fail, or have an unknown outcome. [`Storage::create`] resolves an unknown
//! outcome by reading the file back.

mod create;
mod labels;

use std::fmt::Debug;
use std::ops::Range;
use std::path::{Component, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutOptions, PutPayload};
use tokio::runtime::Handle;
use url::Url;

pub use self::create::Created;
pub use self::labels::SCOPE_LABEL;
use crate::faults::{MonitoringConnector, advice, explain, is_of_http, is_outage, lacks_bucket};
use crate::local::{self, LocalFolder};
use crate::log_warning;
use crate::retry;
use crate::s3::s3_store;
use crate::{Error, Result, error, fail};

type Store = Arc<dyn ObjectStore>;

/// The pause between two rounds of retries, while waiting for an outage to end.
const OUTAGE_PAUSE: Duration = Duration::from_secs(1);

/// A folder, such as a table's. Paths are relative to it, and requests run on the I/O runtime.
#[derive(Clone, Debug)]
pub struct Storage {
    store: Store,
    root: Path,
    location: Arc<str>,
    local: Option<Arc<PathBuf>>,
    io: Handle,
    meter: Option<Arc<dyn Meter>>,
    scope: Option<u64>,
    /// The subfolder for temporary files and the probe. It ends in `/`, or is empty for the root.
    work_folder: &'static str,
    /// Set once the store has rejected a duplicate create-only write, which proves that it supports
    /// them.
    has_conditional_writes: Arc<AtomicBool>,
    waits_out_outages: bool,
}

/// Counts the bytes that are read from data files, and may throttle the reads.
#[async_trait]
pub trait Meter: Debug + Send + Sync {
    /// Waits until `bytes` more may be read.
    async fn read(&self, bytes: u64);
}

/// A file in a listing.
#[derive(Debug)]
pub struct Listed {
    /// The path, relative to the listed folder.
    pub path: String,
    /// Its length in bytes.
    pub size: u64,
    /// When it was last written.
    pub modified: SystemTime,
    /// The entity tag, which changes when the file is rewritten.
    pub e_tag: Option<String>,
}

impl Storage {
    /// Opens a local path or a URL. Credentials and endpoints come from the environment.
    pub fn open(location: &str) -> Result<Self> {
        let Some((scheme, _)) = location.split_once("://") else {
            return Self::local(location.as_ref());
        };
        let url = parse_url(location)?;
        let bucket = &url[..url::Position::BeforePath];
        let store = match url.scheme() {
            "file" => {
                let path = url.to_file_path();
                let path =
                    path.map_err(|()| error!(InvalidOptions, "{url} names no local path"))?;
                return Self::local(&path);
            }
            "s3" | "s3a" => Ok(shared(s3_store(AmazonS3Builder::from_env().with_url(bucket))?)),
            "gs" => GoogleCloudStorageBuilder::from_env()
                .with_http_connector(MonitoringConnector)
                .with_retry(retry::config())
                .with_url(bucket)
                .build()
                .map(shared),
            "az" | "abfs" | "abfss" => MicrosoftAzureBuilder::from_env()
                .with_http_connector(MonitoringConnector)
                .with_retry(retry::config())
                .with_url(bucket)
                .build()
                .map(shared),
            _ => fail!(
                InvalidOptions,
                "a table cannot be at `{scheme}://`. Give a local path, or an s3://, s3a://, gs://, \
                 az:// or abfss:// URL"
            ),
        };
        let store = store.map_err(|cause| {
            error!(InvalidOptions, "cannot use {url}: {cause}").with_source(&cause)
        })?;
        Self::in_store(store, location)
    }

    /// The folder at the path of the URL `location`, in the caller's own store, which makes its
    /// own retries.
    pub fn in_store(store: Store, location: &str) -> Result<Self> {
        let url = parse_url(location)?;
        let root = Path::from_url_path(url.path()).map_err(|cause| {
            error!(InvalidOptions, "cannot use {url}: {cause}").with_source(&cause)
        })?;
        let bucket = &url[..url::Position::BeforePath];
        let location = format!("{bucket}/{root}").trim_end_matches('/').into();
        Ok(Self::new(store, root, location))
    }

    /// The client of the folder's bucket, which other folders there can share. Local disk has none.
    pub fn client(&self) -> Option<Store> {
        self.local.is_none().then(|| self.store.clone())
    }

    fn new(store: Store, root: Path, location: Arc<str>) -> Self {
        Self {
            store,
            root,
            location,
            local: None,
            io: Handle::current(),
            meter: None,
            scope: None,
            work_folder: "",
            has_conditional_writes: Arc::default(),
            waits_out_outages: false,
        }
    }

    fn local(path: &std::path::Path) -> Result<Self> {
        let unusable = |cause: &dyn std::error::Error| {
            error!(InvalidOptions, "cannot use `{}` as a table's folder: {cause}", path.display())
                .with_source(cause)
        };
        let mut folder = PathBuf::new();
        for part in std::path::absolute(path).map_err(|e| unusable(&e))?.components() {
            if part == Component::ParentDir {
                folder = folder.canonicalize().unwrap_or(folder);
                folder.pop();
            } else {
                folder.push(part);
            }
        }
        if folder.is_file() {
            return Err(unusable(&std::io::Error::other(
                "it is a file. The table comes first, and then the inputs",
            )));
        }
        let root = Path::from_absolute_path(&folder).map_err(|e| unusable(&e))?;
        let storage = Self::new(shared(local_disk()), root, folder.to_string_lossy().into());
        Ok(Self { local: Some(Arc::new(folder)), ..storage })
    }

    /// Sets the subfolder for temporary files, whose path must end in `/`. On local disk, each file
    /// is then written there and moved into place once it is complete.
    #[must_use]
    pub fn with_work_folder(mut self, work_folder: &'static str) -> Self {
        self.work_folder = work_folder;
        if let Some(unfinished) = self.unfinished_folder() {
            self.store = shared(LocalFolder::new(local_disk(), Arc::new(unfinished)));
        }
        self
    }

    fn unfinished_folder(&self) -> Option<PathBuf> {
        let root = self.local.as_ref().filter(|_| !self.work_folder.is_empty())?;
        Some(root.join(self.work_folder).join("unfinished"))
    }

    /// Returns a copy whose requests are retried for as long as an object store is down or
    /// throttling.
    #[must_use]
    pub fn waiting_out_outages(&self) -> Self {
        Self { waits_out_outages: true, ..self.clone() }
    }

    /// Returns a copy whose reads of data files go through `meter`.
    #[must_use]
    pub fn metered(&self, meter: Arc<dyn Meter>) -> Self {
        Self { meter: Some(meter), ..self.clone() }
    }

    /// The table's absolute path or URL.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// The table's location as a URL, as catalogs have it. A local path is not escaped, since Hadoop
    /// would not undo that. Its links are resolved, so that every process has the same URL.
    pub fn url(&self) -> String {
        if !self.is_local() {
            return self.location.to_string();
        }
        let resolved = std::fs::canonicalize(&*self.location);
        format!("file://{}", resolved.unwrap_or_else(|_| (*self.location).into()).display())
    }

    /// Whether the table is on local disk.
    pub fn is_local(&self) -> bool {
        self.local.is_some()
    }

    /// The runtime that requests run on.
    pub fn io(&self) -> &Handle {
        &self.io
    }

    /// The absolute path or URL of a file.
    pub fn absolute(&self, path: &str) -> String {
        format!("{}/{path}", self.location)
    }

    // `parse` keeps `%XX` as it is, which URL-encoded partitions need.
    pub(crate) fn key(&self, path: &str) -> Result<Path> {
        Path::parse(format!("{}/{path}", self.root).trim_start_matches('/')).map_err(|cause| {
            error!(Unsupported, "cannot name {}: {cause}", self.absolute(path)).with_source(&cause)
        })
    }

    pub(crate) fn failure(
        &self,
        verb: &str,
        path: &str,
        cause: &(dyn std::error::Error + 'static),
    ) -> Error {
        let advice = if self.is_local() {
            "Check the disk's free space and the folder's permissions".into()
        } else {
            advice(cause)
        };
        let (file, explained) = (self.absolute(path), explain(cause));
        error!(Unavailable, ["cannot {verb} {file}: {explained}. ", advice]).with_source(cause)
    }

    /// Sends a request, which must be idempotent. The store's client retries it.
    pub(crate) async fn request<T, F>(
        &self,
        verb: &str,
        path: &str,
        send: impl Fn(Store, Path) -> F + Send + Sync,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let labels = self.labels(Some(("verb", verb.to_owned())));
        metrics::counter!("weir_store_requests_total", labels).increment(1);
        let mut has_warned = false;
        loop {
            let request = self.io.spawn(send(self.store.clone(), self.key(path)?));
            let outcome = request.await.map_err(|cause| self.failure(verb, path, &cause))?;
            let waits = self.waits_out_outages && !self.is_local();
            if !(waits && outcome.as_ref().is_err_and(is_outage)) {
                return outcome.map_err(|cause| self.failure(verb, path, &cause));
            }
            if let Some(cause) = outcome.err().filter(|it| !has_warned && !is_of_http(it)) {
                log_warning![
                    self.failure(verb, path, &cause).message(),
                    ". weir waits for the store"
                ];
                has_warned = true;
            }
            tokio::time::sleep(OUTAGE_PAUSE).await;
        }
    }

    /// Reads a whole file, if it exists.
    pub async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.request("read", path, |store, key| async move { read(&store, &key).await }).await
    }

    /// Returns a data file's size, if it exists. The same request reads the file if it has at most
    /// `bytes_max`.
    pub async fn get_if_small(
        &self,
        path: &str,
        bytes_max: u64,
    ) -> Result<Option<(u64, Option<Bytes>)>> {
        let read = move |store: Store, key| async move {
            let Some(file) = if_found(store.get(&key).await)? else { return Ok(None) };
            let size = file.meta.size;
            Ok(Some((size, if size <= bytes_max { Some(file.bytes().await?) } else { None })))
        };
        let found = self.request("read", path, read).await?;
        if let (Some(meter), Some((size, Some(_)))) = (&self.meter, &found) {
            meter.read(*size).await;
        }
        Ok(found)
    }

    /// Reads a range of a file, if that still has this entity tag.
    pub async fn get_version(
        &self,
        path: &str,
        e_tag: Option<String>,
        range: Range<u64>,
    ) -> Result<Option<Bytes>> {
        self.request("read", path, move |store, key| {
            let options = GetOptions {
                if_match: e_tag.clone(),
                range: Some(range.clone().into()),
                ..GetOptions::default()
            };
            async move {
                match store.get_opts(&key, options).await {
                    Err(
                        object_store::Error::NotFound { .. }
                        | object_store::Error::Precondition { .. },
                    ) => Ok(None),
                    found => found?.bytes().await.map(Some),
                }
            }
        })
        .await
    }

    /// A file as a listing would have it, if it exists.
    pub async fn describe(&self, path: &str) -> Result<Option<Listed>> {
        Ok(relative_to(&Path::default(), Vec::from_iter(self.head(path).await?)).pop())
    }

    /// Reads byte ranges of a file.
    pub async fn get_ranges(&self, path: &str, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        if let Some(meter) = &self.meter {
            meter.read(ranges.iter().map(|range| range.end - range.start).sum()).await;
        }
        self.request("read", path, move |store, key| {
            let ranges = ranges.clone();
            async move { store.get_ranges(&key, &ranges).await }
        })
        .await
    }

    /// A file's size, if it exists.
    pub async fn size(&self, path: &str) -> Result<Option<u64>> {
        Ok(self.head(path).await?.map(|meta| meta.size))
    }

    /// When a file was last written, if it exists.
    pub async fn modified(&self, path: &str) -> Result<Option<SystemTime>> {
        Ok(self.head(path).await?.map(|meta| meta.last_modified.into()))
    }

    async fn head(&self, path: &str) -> Result<Option<ObjectMeta>> {
        self.request("read", path, |store, key| async move { if_found(store.head(&key).await) })
            .await
    }

    /// Writes a file atomically, and replaces any existing one.
    pub async fn put(&self, path: &str, content: impl Into<PutPayload>) -> Result<()> {
        self.put_with(path, content.into(), PutOptions::default()).await
    }

    pub(crate) async fn put_with(
        &self,
        path: &str,
        content: PutPayload,
        how: PutOptions,
    ) -> Result<()> {
        self.remove_checksum(path);
        self.request("write", path, move |store, key| {
            let (content, how) = (content.clone(), how.clone());
            async move { store.put_opts(&key, content, how).await.map(drop) }
        })
        .await
    }

    /// On local disk, Hadoop keeps a `.crc` file beside each file, and refuses to read a file whose
    /// checksum is stale.
    fn remove_checksum(&self, path: &str) {
        if let (Some(folder), Some(name)) = (&self.local, path.rsplit('/').next()) {
            // Usually there is no such file.
            let _ = std::fs::remove_file(folder.join(path).with_file_name(format!(".{name}.crc")));
        }
    }

    /// Whether there is a file in a folder or below it.
    pub async fn has_files(&self, folder: &str) -> Result<bool> {
        Ok(!self.list_deep(folder).await?.is_empty())
    }

    /// The files directly in a folder.
    pub async fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        self.request("list", folder, |store, key| async move {
            let listing = store.list_with_delimiter(Some(&key)).await?;
            Ok(relative_to(&key, listing.objects))
        })
        .await
    }

    /// The files in a folder and below it.
    pub async fn list_deep(&self, folder: &str) -> Result<Vec<Listed>> {
        self.request("list", folder, |store, key| async move {
            Ok(relative_to(&key, store.list(Some(&key)).try_collect().await?))
        })
        .await
    }

    /// The names of the files directly in a folder.
    pub async fn names(&self, folder: &str) -> Result<Vec<String>> {
        let Some(root) = self.local.as_ref().map(|root| root.join(folder)) else {
            return Ok(self.list(folder).await?.into_iter().map(|file| file.path).collect());
        };
        // The store's own listing would `stat` each file, which is many times slower.
        self.request("list", folder, move |_, _| local::names(root.clone())).await
    }

    /// Deletes files. Missing ones are ignored.
    pub async fn delete(&self, paths: &[String]) -> Result<()> {
        let Some(first) = paths.first() else { return Ok(()) };
        paths.iter().for_each(|path| self.remove_checksum(path));
        let keys = paths.iter().map(|path| self.key(path)).collect::<Result<Vec<_>>>()?;
        self.request("delete", first, move |store, _| {
            let deletions = store.delete_stream(stream::iter(keys.clone()).map(Ok).boxed());
            deletions.map(if_found).try_for_each(|_| async { Ok(()) })
        })
        .await
    }

    /// Deletes the files that killed processes were writing to local disk.
    pub fn delete_unfinished(&self) {
        if let Some(folder) = self.unfinished_folder() {
            local::delete_unfinished(&folder);
        }
    }

    /// Deletes a folder with all that is in it.
    pub async fn delete_folder(&self, folder: &str) -> Result<()> {
        if let Some(root) = &self.local {
            return match std::fs::remove_dir_all(root.join(folder)) {
                Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => {
                    Err(self.failure("delete", folder, &cause))
                }
                _ => Ok(()),
            };
        }
        let files = self.list_deep(folder).await?;
        let paths: Vec<_> = files.iter().map(|file| format!("{folder}/{}", file.path)).collect();
        self.delete(&paths).await
    }
}

fn local_disk() -> LocalFileSystem {
    LocalFileSystem::new().with_fsync(true)
}

fn shared(store: impl ObjectStore) -> Store {
    Arc::new(store)
}

// The error messages do not show the URL, which may contain a secret.
fn parse_url(location: &str) -> Result<Url> {
    let url = Url::parse(location).map_err(|cause| {
        error!(InvalidOptions, "the table's URL is malformed: {cause}").with_source(&cause)
    })?;
    // In Azure's `container@account`, the part before the `@` is a container and not a user.
    let is_azure = matches!(url.scheme(), "az" | "abfs" | "abfss");
    let has_credentials = !url.username().is_empty() && !is_azure || url.password().is_some();
    if has_credentials || url.query().is_some() || url.fragment().is_some() {
        fail!(
            InvalidOptions,
            "a table's URL holds only a bucket and a path, with `?` and `#` written as %3F and \
             %23. Give credentials in the environment, such as AWS_ACCESS_KEY_ID"
        );
    }
    Ok(url)
}

async fn read(store: &Store, key: &Path) -> object_store::Result<Option<Bytes>> {
    match if_found(store.get(key).await)? {
        Some(file) => Ok(Some(file.bytes().await?)),
        None => Ok(None),
    }
}

fn if_found<T>(outcome: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match outcome {
        Err(error @ object_store::Error::NotFound { .. }) if !lacks_bucket(&error) => Ok(None),
        other => other.map(Some),
    }
}

fn relative_to(folder: &Path, files: Vec<ObjectMeta>) -> Vec<Listed> {
    let relative = |file: ObjectMeta| {
        let path = file.location.as_ref().strip_prefix(folder.as_ref())?.trim_start_matches('/');
        Some(Listed {
            path: path.to_owned(),
            size: file.size,
            modified: file.last_modified.into(),
            e_tag: file.e_tag,
        })
    };
    let mut listed: Vec<_> = files.into_iter().filter_map(relative).collect();
    listed.sort_by(|a, b| a.path.cmp(&b.path));
    listed
}
