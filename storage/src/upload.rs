//! Uploads data files in the background, while their next bytes are encoded.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use object_store::{MultipartUpload, ObjectStoreExt, PutOptions, PutPayload};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;

use crate::local::RolledBackOnCrash;
use crate::{Error, ErrorKind, Result, Storage, error};

/// The size of each part of a multipart upload except the last. It is the minimum that S3 accepts.
pub const PART_BYTES: usize = 5 << 20;

/// Limits a task's concurrent requests. Each one counts as at least this fraction of the in-flight
/// bytes.
const REQUESTS_MAX: usize = 32;

/// S3 copies up to 5 GiB in one request, but that much would outlast the request's time limit.
const COPY_BYTES_MAX: u64 = 1 << 30;

/// The uploads of one task. Writers wait once a set number of bytes are in flight.
#[derive(Debug)]
pub struct Uploads {
    storage: Storage,
    room: Arc<Semaphore>,
    request_bytes: usize,
    running: JoinSet<Result<()>>,
    /// How a file of one part is written.
    how: PutOptions,
}

/// A file that is being written. It appears atomically once it is finished, and never appears if it
/// is dropped before that. [`Uploads::rolled_back_on_crash`] makes an exception for power failures.
#[derive(Debug)]
pub struct Upload {
    parts: mpsc::UnboundedSender<QueuedPart>,
    room: Arc<Semaphore>,
    request_bytes: usize,
    filling: Vec<Bytes>,
    size: u64,
}

#[derive(Debug)]
struct QueuedPart {
    content: PutPayload,
    is_last: bool,
    permit: OwnedSemaphorePermit,
}

impl Uploads {
    /// Allows `in_flight_bytes` to be in flight, and always at least one part.
    pub fn new(storage: Storage, in_flight_bytes: usize) -> Self {
        let bytes = in_flight_bytes.max(PART_BYTES);
        let room = Arc::new(Semaphore::new(bytes));
        let (running, how) = Default::default();
        Self { storage, room, request_bytes: bytes / REQUESTS_MAX, running, how }
    }

    /// Promises that after a crash, a file is deleted unread unless [`Self::settle`] had returned for
    /// it. A power failure may then leave such a file cut short, which makes local disk faster.
    #[must_use]
    pub fn rolled_back_on_crash(mut self) -> Self {
        self.how.extensions.insert(RolledBackOnCrash);
        self
    }

    /// Begins a file. Nothing of it is stored until `marker_created` has succeeded.
    pub fn start(
        &mut self,
        path: String,
        marker_created: BoxFuture<'static, Result<()>>,
    ) -> Upload {
        let how = self.how.clone();
        self.start_with(move |storage, queue| async move {
            marker_created.await?;
            send(&storage, &path, how, queue).await
        })
    }

    /// Like [`Self::start`], for a create-only file. A multipart upload cannot be create-only, so a
    /// large file is uploaded to `staging` and then copied.
    pub fn start_once(
        &mut self,
        path: String,
        staging: String,
        marker_created: BoxFuture<'static, Result<()>>,
    ) -> Upload {
        self.start_with(move |storage, mut queue| async move {
            marker_created.await?;
            match queue.recv().await {
                None => Ok(()),
                Some(whole) if whole.is_last => {
                    storage.create(&path, whole.content).await.map(drop)
                }
                Some(first) => {
                    if send_multipart(&storage, &staging, first, queue).await? {
                        storage.publish(&staging, &path).await?;
                    }
                    storage.delete(&[staging]).await
                }
            }
        })
    }

    fn start_with<F: Future<Output = Result<()>> + Send + 'static>(
        &mut self,
        send: impl FnOnce(Storage, mpsc::UnboundedReceiver<QueuedPart>) -> F,
    ) -> Upload {
        let (parts, queue) = mpsc::unbounded_channel();
        let upload = send(self.storage.clone(), queue);
        self.running.spawn_on(upload, self.storage.io());
        Upload {
            parts,
            room: self.room.clone(),
            request_bytes: self.request_bytes,
            filling: Vec::new(),
            size: 0,
        }
    }

    /// Returns the error of any upload that has already failed, without waiting.
    pub fn check(&mut self) -> Result<()> {
        while let Some(ended) = self.running.try_join_next() {
            ended.map_err(stopped)??;
        }
        Ok(())
    }

    /// Waits for every upload to end. On success the finished files are durable.
    pub async fn settle(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        while let Some(ended) = self.running.join_next().await {
            outcome = outcome.and(ended.map_err(stopped).flatten());
        }
        outcome
    }
}

impl Upload {
    /// The bytes written so far.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Adds bytes to the file. A failure shows in [`Uploads::check`] and [`Uploads::settle`].
    pub async fn write(&mut self, mut bytes: Bytes) {
        while !bytes.is_empty() {
            let missing = PART_BYTES - (self.size % PART_BYTES as u64) as usize;
            if missing == PART_BYTES && !self.filling.is_empty() {
                self.hand_over(false).await;
            }
            let piece = bytes.split_to(missing.min(bytes.len()));
            self.size += piece.len() as u64;
            self.filling.push(piece);
        }
    }

    /// Ends the file, and returns its size.
    pub async fn finish(mut self) -> u64 {
        self.hand_over(true).await;
        self.size
    }

    async fn hand_over(&mut self, is_last: bool) {
        let content = PutPayload::from_iter(std::mem::take(&mut self.filling));
        let charge = content.content_length().max(self.request_bytes) as u32;
        if let Ok(permit) = self.room.clone().acquire_many_owned(charge).await {
            // If the upload has failed, `check` and `settle` report its error.
            let _ = self.parts.send(QueuedPart { content, is_last, permit });
        }
    }
}

fn stopped(cause: tokio::task::JoinError) -> Error {
    let kind = if cause.is_panic() { ErrorKind::Internal } else { ErrorKind::Unavailable };
    Error::new(kind, format!("an upload stopped: {cause}")).with_source(&cause)
}

async fn send(
    storage: &Storage,
    path: &str,
    how: PutOptions,
    mut queue: mpsc::UnboundedReceiver<QueuedPart>,
) -> Result<()> {
    let Some(first) = queue.recv().await else { return Ok(()) };
    if first.is_last {
        return storage.put_with(path, first.content, how).await;
    }
    send_multipart(storage, path, first, queue).await.map(drop)
}

/// Returns whether the file was stored, which it is not if its writer dropped it.
async fn send_multipart(
    storage: &Storage,
    path: &str,
    first: QueuedPart,
    queue: mpsc::UnboundedReceiver<QueuedPart>,
) -> Result<bool> {
    let mut multipart = storage
        .request("write", path, |store, key| async move { store.put_multipart(&key).await })
        .await?;
    let failure = |cause: object_store::Error| storage.failure("write", path, &cause);
    let size = match send_parts(multipart.as_mut(), first, queue).await {
        Ok(Some(size)) => size,
        unfinished => {
            // If the abort fails, the parts are left to the bucket's lifecycle rule.
            let _ = multipart.abort().await;
            return unfinished.map(|_| false).map_err(failure);
        }
    };
    match multipart.complete().await {
        Ok(_) => Ok(true),
        // The upload may have completed although its reply was lost. A local file may exist and not be synced.
        Err(_) if !storage.is_local() && storage.size(path).await? == Some(size) => Ok(true),
        Err(cause) => {
            // If the abort fails, the parts are left to the bucket's lifecycle rule.
            let _ = multipart.abort().await;
            Err(failure(cause))
        }
    }
}

/// Returns the file's size, or `None` if its writer dropped it.
async fn send_parts(
    multipart: &mut dyn MultipartUpload,
    first: QueuedPart,
    mut queue: mpsc::UnboundedReceiver<QueuedPart>,
) -> object_store::Result<Option<u64>> {
    let mut in_flight = JoinSet::new();
    let (mut size, mut is_whole) = (0, false);
    let mut next = Some(first);
    while let Some(QueuedPart { content, is_last, permit }) = next {
        size += content.content_length() as u64;
        is_whole = is_last;
        let request = multipart.put_part(content);
        in_flight.spawn(async move {
            // Hold the permit until the part is stored.
            let _permit = permit;
            request.await
        });
        while let Some(ended) = in_flight.try_join_next() {
            ended??;
        }
        next = queue.recv().await;
    }
    while let Some(ended) = in_flight.join_next().await {
        ended??;
    }
    Ok(is_whole.then_some(size))
}

impl Storage {
    /// Copies a file, unless `to` exists.
    ///
    /// If the store has no create-only copy, the bytes pass through this process. That is not
    /// atomic: it only checks that `to` is still missing just before it sends the last part.
    pub async fn publish(&self, from: &str, to: &str) -> Result<()> {
        let gone = || error!(Unavailable, "{} was deleted meanwhile", self.absolute(from));
        let size = self.size(from).await?.ok_or_else(gone)?;
        if (self.is_local() || size <= COPY_BYTES_MAX) && self.copy_once(from, to).await? {
            return Ok(());
        }
        let mut uploads = Uploads::new(self.clone(), PART_BYTES);
        let mut upload = uploads.start(to.to_owned(), Box::pin(async { Ok(()) }));
        for start in (0..size).step_by(PART_BYTES) {
            let part = start..size.min(start + PART_BYTES as u64);
            upload.write(self.get_ranges(from, vec![part]).await?.remove(0)).await;
            uploads.check()?;
        }
        if self.size(to).await?.is_none() {
            upload.finish().await;
        } else {
            drop(upload);
        }
        uploads.settle().await
    }
}
