//! The objects of a store, as files and folders.
//!
//! A folder is listed once, with all below it. Every later question about its files is answered from
//! that listing, for as long as the listing is in use.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::{Bound, Range};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Weak};
use std::time::SystemTime;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use weir_storage::{Listed, Storage};

use crate::blocking::wait_for;

/// Each bucket that has been read, under its URL.
static BUCKETS: LazyLock<Mutex<HashMap<String, Storage>>> = LazyLock::new(Mutex::default);
/// The listings that are in use, oldest first.
static LISTINGS: Mutex<Vec<Weak<Listing>>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub(crate) struct Object {
    pub(super) bytes: u64,
    pub(super) modified: SystemTime,
    pub(super) e_tag: Option<String>,
}

#[derive(Clone)]
pub(super) enum Entry {
    Object(Object),
    Folder,
}

/// All that is in a folder and below it.
pub(crate) struct Listing {
    root: PathBuf,
    entries: BTreeMap<PathBuf, Entry>,
}

/// One version of an object, which is read by ranges.
pub(crate) struct OpenObject {
    pub(super) path: PathBuf,
    pub(super) object: Object,
    bucket: Storage,
    key: String,
}

/// The error for a file that has changed or gone since it was listed.
pub(crate) fn changed(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("{problem}. Run it again."))
}

pub(crate) fn is_url(path: &Path) -> bool {
    let scheme = path.to_str().and_then(|text| text.split_once("://")).map(|(scheme, _)| scheme);
    scheme.is_some_and(|it| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

/// Returns the bucket of a URL, and the key in it.
fn locate(path: &Path) -> io::Result<(Storage, String)> {
    let url = path.to_string_lossy();
    let (bucket, key) = url.split_at(url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at));
    let mut buckets = BUCKETS.lock();
    // A bucket's client belongs to the runtime that has opened it, which may have stopped since.
    let is_usable =
        |it: &&Storage| Handle::try_current().ok().is_none_or(|own| own.id() == it.io().id());
    let storage = match buckets.get(bucket).filter(is_usable) {
        Some(storage) => storage.clone(),
        None => {
            Handle::try_current().map_err(io::Error::other)?;
            Storage::open(bucket).map_err(io::Error::other)?
        }
    };
    buckets.insert(bucket.to_owned(), storage.clone());
    Ok((storage, key.trim_matches('/').to_owned()))
}

fn request<T: Send + 'static, F: Future<Output = weir_storage::Result<T>> + Send + 'static>(
    (bucket, key): (Storage, String),
    send: impl FnOnce(Storage, String) -> F,
) -> io::Result<T> {
    wait_for(&bucket.io().clone(), send(bucket, key))?.map_err(io::Error::other)
}

impl Object {
    pub(crate) fn has_bytes(&self) -> bool {
        self.bytes > 0
    }
}

impl From<Listed> for Object {
    fn from(Listed { size, modified, e_tag, .. }: Listed) -> Self {
        Self { bytes: size, modified, e_tag }
    }
}

impl Listing {
    pub(crate) fn of(root: &Path) -> io::Result<Arc<Self>> {
        let listed =
            request(locate(root)?, |bucket, key| async move { bucket.list_deep(&key).await })?;
        let mut entries = BTreeMap::from([(root.to_owned(), Entry::Folder)]);
        // Some tools make an empty object for each folder.
        let is_marker = |it: &Listed| {
            it.size == 0 && !it.path.rsplit('/').next().is_some_and(|name| name.contains('.'))
        };
        for file in listed.into_iter().filter(|it| !is_marker(it)) {
            let path = root.join(&file.path);
            let folders = path.ancestors().skip(1).take_while(|it| !entries.contains_key(*it));
            entries.extend(Vec::from_iter(folders.map(|it| (it.to_owned(), Entry::Folder))));
            entries.insert(path, Entry::Object(file.into()));
        }
        let (listing, mut all) =
            (Arc::new(Self { root: root.to_owned(), entries }), LISTINGS.lock());
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&listing));
        Ok(listing)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.len() == 1
    }

    fn around(path: &Path) -> Option<Arc<Self>> {
        LISTINGS.lock().iter().rev().filter_map(Weak::upgrade).find(|it| path.starts_with(&it.root))
    }
}

fn missing() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "the store has no such file or folder")
}

/// Asks the store for an object.
pub(crate) fn ask(path: &Path) -> io::Result<Object> {
    let location = Some(locate(path)?).filter(|(_, key)| !key.is_empty()).ok_or_else(missing)?;
    let found = request(location, |bucket, key| async move { bucket.describe(&key).await })?;
    found.map(Object::from).ok_or_else(missing)
}

pub(super) fn entry(path: &Path) -> io::Result<Entry> {
    match Listing::around(path) {
        Some(listing) => listing.entries.get(path).cloned().ok_or_else(missing),
        None => ask(path).map(Entry::Object),
    }
}

/// Returns nothing for a folder that is not listed.
pub(super) fn children(folder: &Path) -> Vec<PathBuf> {
    let Some(listing) = Listing::around(folder) else { return Vec::new() };
    let below = listing
        .entries
        .range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded))
        .map(|(path, _)| path);
    below
        .take_while(|it| it.starts_with(folder))
        .filter(|it| it.parent() == Some(folder))
        .cloned()
        .collect()
}

pub(super) fn open(path: &Path) -> io::Result<OpenObject> {
    let Entry::Object(object) = entry(path)? else { return Err(missing()) };
    locate(path).map(|(bucket, key)| OpenObject { path: path.to_owned(), object, bucket, key })
}

impl OpenObject {
    pub(super) fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let (location, e_tag) =
            ((self.bucket.clone(), self.key.clone()), self.object.e_tag.clone());
        let read = request(location, |bucket, key| async move {
            bucket.get_version(&key, e_tag, range).await
        })?;
        read.ok_or_else(|| changed("it was replaced or deleted while it was being read"))
    }
}
