//! Create-only writes, on which every decision between two processes rests.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use object_store::Error::{AlreadyExists, NotImplemented, NotSupported};
use object_store::{ObjectStoreExt, PutMode, PutPayload};

use object_store::path::Path;

use super::{Storage, Store, if_found, read};
use crate::faults::lacks_feature;
use crate::{Result, fail, retry};

/// An empty file that a store must refuse to create a second time.
const PROBE: &str = "probe";

/// The outcome of a create-only write.
#[derive(Debug, PartialEq, Eq)]
pub enum Created {
    /// The file has the content that we wrote.
    Ours,
    /// Someone else made the file first.
    Theirs,
}

impl Storage {
    /// Writes a file atomically, unless it exists.
    pub async fn create(&self, path: &str, content: impl Into<Bytes>) -> Result<Created> {
        let content = content.into();
        self.check_conditional_writes().await?;
        self.until_decided(path, move |store, key| {
            let content = content.clone();
            async move {
                match store.put_opts(&key, content.clone().into(), PutMode::Create.into()).await {
                    Ok(_) => Ok(Some(Created::Ours)),
                    // A store also reports this when our own earlier attempt landed, and when
                    // racing writes all failed. Reading the file back tells which case it is.
                    Err(AlreadyExists { .. }) => Ok(read(&store, &key).await?.map(|stored| {
                        if stored == content { Created::Ours } else { Created::Theirs }
                    })),
                    Err(other) => Err(other),
                }
            }
        })
        .await
    }

    /// A store may refuse all of several racing writes. `send` then returns `None`, and the race is
    /// run again.
    async fn until_decided<T: Send + 'static, F>(
        &self,
        path: &str,
        send: impl Fn(Store, Path) -> F + Send + Sync,
    ) -> Result<T>
    where
        F: Future<Output = object_store::Result<Option<T>>> + Send + 'static,
    {
        for _ in 0..=retry::RETRIES_MAX {
            if let Some(outcome) = self.request("write", path, &send).await? {
                return Ok(outcome);
            }
            tokio::time::sleep(retry::PAUSE).await;
        }
        let file = self.absolute(path);
        fail!(Unavailable, "the store keeps refusing to create {file}, which it lacks. Run again")
    }

    /// Some S3-compatible stores ignore `If-None-Match`, and would let two writers both win. So
    /// before its first create-only write, a process checks that the store rejects a duplicate.
    async fn check_conditional_writes(&self) -> Result<()> {
        if self.is_local() || self.has_conditional_writes.load(Ordering::Relaxed) {
            return Ok(());
        }
        let probe = format!("{}{PROBE}", self.work_folder);
        // In a new folder the first write creates the probe, so only the second can be rejected.
        for _ in 0..2 {
            let is_refused = self.request("write", &probe, |store, key| async move {
                match store.put_opts(&key, PutPayload::new(), PutMode::Create.into()).await {
                    Err(AlreadyExists { .. }) => Ok(true),
                    Err(error) if !lacks_feature(&error) => Err(error),
                    _ => Ok(false),
                }
            });
            if is_refused.await? {
                self.has_conditional_writes.store(true, Ordering::Relaxed);
                return Ok(());
            }
        }
        // A failure only leaves an empty file behind, and must not hide the error below.
        let _ = self.delete(&[probe]).await;
        fail!(
            Unsupported,
            "the store of {} does not honour conditional writes (If-None-Match), so two writers \
             could overwrite each other's commits. Upgrade the store, or use another; if \
             AWS_CONDITIONAL_PUT is set, unset it",
            self.location
        )
    }

    /// Copies a file within the store, unless `to` exists. Returns false if the store does not
    /// support that.
    pub(crate) async fn copy_once(&self, from: &str, to: &str) -> Result<bool> {
        let (from, is_local) = (self.key(from)?, self.is_local());
        self.until_decided(to, move |store, to| {
            let from = from.clone();
            async move {
                match store.copy_if_not_exists(&from, &to).await {
                    Err(NotSupported { .. } | NotImplemented { .. }) => Ok(Some(false)),
                    Err(AlreadyExists { .. }) => Ok(if_found(store.head(&to).await)?.map(|_| true)),
                    // A local copy may exist and not be synced.
                    Err(cause) if is_local => Err(cause),
                    // The copy may have been completed although its reply was lost.
                    Err(cause) => store.head(&to).await.map(|_| Some(true)).map_err(|_| cause),
                    Ok(()) => Ok(Some(true)),
                }
            }
        })
        .await
    }
}
