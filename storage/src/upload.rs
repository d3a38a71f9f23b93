//! Data files on their way to storage, while the next bytes are encoded.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use object_store::{MultipartUpload, PutMultipartOptions, PutPayload};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;

use crate::{Error, ErrorKind, Result, Storage, error, retry};

/// The size of every part of a multipart upload but the last: the least that S3 takes.
pub const PART_BYTES: usize = 5 << 20;

/// Bounds a task's connections: each request is charged at least its share of the bytes.
const REQUESTS_MAX: usize = 32;

/// S3 copies up to 5 GiB in one request, but that much would outlast the request's time limit.
const COPY_BYTES_MAX: u64 = 1 << 30;

/// The uploads of one task. At most a set number of bytes are in flight; then writers wait.
#[derive(Debug)]
pub struct Uploads {
    storage: Storage,
    room: Arc<Semaphore>,
    request_bytes: usize,
    running: JoinSet<Result<()>>,
}

/// One file being written. It appears whole once finished, and never if it is dropped before.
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
    _room: OwnedSemaphorePermit,
}

impl Uploads {
    /// Uploads that keep `in_flight_bytes`, and at least one part, on their way.
    pub fn new(storage: Storage, in_flight_bytes: usize) -> Self {
        let bytes = in_flight_bytes.max(PART_BYTES);
        let room = Arc::new(Semaphore::new(bytes));
        Self { storage, room, request_bytes: bytes / REQUESTS_MAX, running: JoinSet::new() }
    }

    /// Begins a file. Nothing of it is stored until `marker_created` has succeeded.
    pub fn start(
        &mut self,
        path: String,
        marker_created: BoxFuture<'static, Result<()>>,
    ) -> Upload {
        self.start_with(move |storage, queue| async move {
            marker_created.await?;
            send(&storage, &path, queue).await
        })
    }

    /// Begins a file that is stored only if none is there. Multipart uploads cannot promise that,
    /// so a large one goes to `staging` first.
    pub fn start_once(&mut self, path: String, staging: String) -> Upload {
        self.start_with(move |storage, mut queue| async move {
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

    /// Fails if an upload that has ended did.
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
        if let Ok(room) = self.room.clone().acquire_many_owned(charge).await {
            let _upload_failed = self.parts.send(QueuedPart { content, is_last, _room: room });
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
    mut queue: mpsc::UnboundedReceiver<QueuedPart>,
) -> Result<()> {
    let Some(first) = queue.recv().await else { return Ok(()) };
    if first.is_last {
        return storage.put(path, first.content).await;
    }
    send_multipart(storage, path, first, queue).await.map(drop)
}

/// Says whether the file is stored, which it is not if its writer gave it up.
async fn send_multipart(
    storage: &Storage,
    path: &str,
    first: QueuedPart,
    queue: mpsc::UnboundedReceiver<QueuedPart>,
) -> Result<bool> {
    let mut multipart = storage
        .request("write", path, |store, key| async move {
            let options =
                PutMultipartOptions::default().with_retry_policy(Arc::new(retry::PartRetryPolicy));
            store.put_multipart_opts(&key, options).await
        })
        .await?;
    let failure = |cause: object_store::Error| storage.failure("write", path, &cause);
    let size = match send_parts(multipart.as_mut(), first, queue).await {
        Ok(Some(size)) => size,
        unfinished => {
            let _left_to_the_store = multipart.abort().await;
            return unfinished.map(|_| false).map_err(failure);
        }
    };
    match multipart.complete().await {
        Ok(_) => Ok(true),
        // The reply alone may have been lost.
        Err(_) if storage.size(path).await? == Some(size) => Ok(true),
        Err(cause) => {
            let _left_to_the_store = multipart.abort().await;
            Err(failure(cause))
        }
    }
}

/// Returns the file's size, or nothing if its writer gave it up.
async fn send_parts(
    multipart: &mut dyn MultipartUpload,
    first: QueuedPart,
    mut queue: mpsc::UnboundedReceiver<QueuedPart>,
) -> object_store::Result<Option<u64>> {
    let mut in_flight = JoinSet::new();
    let (mut size, mut is_whole) = (0, false);
    let mut next = Some(first);
    while let Some(QueuedPart { content, is_last, _room }) = next {
        size += content.content_length() as u64;
        is_whole = is_last;
        let request = multipart.put_part(content);
        in_flight.spawn(async move {
            let _held_until_stored = _room;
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
    /// Copies a file, unless one is at `to`.
    ///
    /// Where the store cannot do that in one step, the bytes pass through this process, and only a
    /// look just before the last part keeps them from replacing a file that has come meanwhile.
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
