//! A store that fails on purpose, on either side of a call.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use weir_writer::object_store::memory::InMemory;
use weir_writer::object_store::path::Path;
use weir_writer::object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult,
    Result, UploadPart,
};

use super::Lake;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verb {
    Get,
    List,
    Put,
    Create,
    Delete,
    StartParts,
    PutPart,
    CompleteParts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    /// Counts this process's calls from 0.
    pub(crate) number: usize,
    pub(crate) verb: Verb,
    pub(crate) path: String,
}

impl Call {
    pub(crate) fn writes(&self, part: &str) -> bool {
        matches!(self.verb, Verb::Put | Verb::Create) && self.path.contains(part)
    }

    pub(crate) fn writes_data(&self) -> bool {
        self.writes("") && !self.path.contains(".hoodie")
    }

    pub(crate) fn completes_a_commit(&self) -> bool {
        self.writes(".hoodie/") && self.path.ends_with("commit")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    None,
    /// A 503: nothing happens.
    Throttle,
    /// A 403, which is not worth a retry.
    Deny,
    /// A 409: nothing is stored, and the caller hears that the file exists.
    Conflict,
    LoseReply,
    /// The caller hears of a time-out, and the call takes effect this much later.
    Late(Duration),
    /// The whole process stands still, before or after the call.
    PauseBefore(Duration),
    PauseAfter(Duration),
    /// Only this call is slow.
    Delay(Duration),
    CrashBefore,
    CrashAfter,
    /// Breaks the store's contract: says that a write succeeded, and drops it.
    Swallow,
}

type Script = Box<dyn FnMut(&Call) -> Fault + Send>;

struct State {
    script: Script,
    calls: Vec<Call>,
    is_dead: bool,
    wakes: tokio::time::Instant,
}

/// One process's connection to the store.
#[derive(Clone)]
pub(crate) struct Process {
    lake: Lake,
    store: Arc<InMemory>,
    state: Arc<Mutex<State>>,
}

impl Process {
    pub(super) fn new(
        lake: Lake,
        script: impl FnMut(&Call) -> Fault + Send + 'static,
    ) -> Arc<Self> {
        let state = State {
            script: Box::new(script),
            calls: Vec::new(),
            is_dead: false,
            wakes: tokio::time::Instant::now(),
        };
        Arc::new(Self { store: lake.store.clone(), lake, state: Arc::new(Mutex::new(state)) })
    }

    pub(crate) fn calls(&self) -> Vec<Call> {
        self.state.lock().unwrap().calls.clone()
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.state.lock().unwrap().is_dead
    }

    pub(crate) fn kill(&self) {
        self.state.lock().unwrap().is_dead = true;
    }

    async fn stand_still(&self, pause: Duration) {
        let wakes = {
            let mut state = self.state.lock().unwrap();
            state.wakes = state.wakes.max(tokio::time::Instant::now() + pause);
            state.wakes
        };
        if wakes > tokio::time::Instant::now() {
            tokio::time::sleep_until(wakes).await;
        }
    }

    /// Repeats a call after a passing fault, as the client of a real store does.
    async fn retried<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        verb: Verb,
        path: &Path,
        effect: impl Fn(Arc<InMemory>, Path) -> F,
    ) -> Result<Option<T>> {
        for retry in 0..16 {
            match self.call(verb, path, effect(self.store.clone(), path.clone())).await {
                Err(Error::Generic { .. }) => {}
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_millis(1000.min(20 << retry))).await;
        }
        self.call(verb, path, effect(self.store.clone(), path.clone())).await
    }

    /// The result is `None` if the call was swallowed.
    async fn call<T: Send + 'static>(
        &self,
        verb: Verb,
        path: &Path,
        effect: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<Option<T>> {
        let passing = |what: &str| Error::Generic { store: "test", source: what.into() };
        let lasting =
            |what: &str| Error::PermissionDenied { path: path.to_string(), source: what.into() };
        self.stand_still(Duration::ZERO).await;
        let fault = {
            let state = &mut *self.state.lock().unwrap();
            if state.is_dead {
                return Err(lasting("the process has crashed"));
            }
            let call = Call { number: state.calls.len(), verb, path: path.to_string() };
            let fault = (state.script)(&call);
            state.calls.push(call);
            state.is_dead = matches!(fault, Fault::CrashBefore | Fault::CrashAfter);
            fault
        };
        match fault {
            Fault::Conflict if verb == Verb::Create => {
                return Err(Error::AlreadyExists { path: path.to_string(), source: "409".into() });
            }
            Fault::Throttle | Fault::Conflict => return Err(passing("503")),
            Fault::Deny | Fault::CrashBefore => return Err(lasting("403")),
            Fault::Swallow => return Ok(None),
            Fault::Late(delay) => {
                tokio::spawn(tokio::time::sleep(delay).then(|()| effect));
                return Err(passing("timed out"));
            }
            Fault::PauseBefore(pause) => self.stand_still(pause).await,
            Fault::Delay(delay) => tokio::time::sleep(delay).await,
            _ => {}
        }
        let outcome = effect.await;
        match fault {
            Fault::LoseReply => return Err(passing("500")),
            Fault::CrashAfter => return Err(lasting("the process has crashed")),
            Fault::PauseAfter(pause) => self.stand_still(pause).await,
            _ => {}
        }
        outcome.map(Some)
    }
}

#[async_trait]
impl ObjectStore for Process {
    async fn put_opts(
        &self,
        path: &Path,
        content: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let verb = if options.mode == PutMode::Create { Verb::Create } else { Verb::Put };
        let put = |_, key: Path| {
            let (lake, content, options) = (self.lake.clone(), content.clone(), options.clone());
            async move {
                lake.note_if_late(key.as_ref()).await;
                lake.store.put_opts(&key, content, options).await
            }
        };
        match self.retried(verb, path, put).await? {
            Some(result) => Ok(result),
            None => InMemory::new().put(path, PutPayload::new()).await,
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let start = |store: Arc<InMemory>, key| {
            let options = options.clone();
            async move { store.put_multipart_opts(&key, options).await }
        };
        let upload = self.retried(Verb::StartParts, path, start).await?;
        Ok(Box::new(Parts { process: self.clone(), path: path.clone(), upload }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let get = |store: Arc<InMemory>, key| {
            let options = options.clone();
            async move { store.get_opts(&key, options).await }
        };
        self.retried(Verb::Get, path, get).await.map(Option::unwrap)
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let process = self.clone();
        let delete = move |path: Path| {
            let process = process.clone();
            let delete = |store: Arc<InMemory>, key| async move { store.delete(&key).await };
            async move { process.retried(Verb::Delete, &path, delete).await.map(|_| path) }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, folder: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (process, folder) = (self.clone(), folder.cloned().unwrap_or_default());
        let list = |store: Arc<InMemory>, key| store.list(Some(&key)).try_collect::<Vec<_>>();
        stream::once(async move { process.retried(Verb::List, &folder, list).await })
            .map_ok(|files| stream::iter(files.unwrap_or_default()).map(Ok))
            .try_flatten()
            .boxed()
    }

    async fn list_with_delimiter(&self, folder: Option<&Path>) -> Result<ListResult> {
        let list =
            |store: Arc<InMemory>, key| async move { store.list_with_delimiter(Some(&key)).await };
        match self.retried(Verb::List, &folder.cloned().unwrap_or_default(), list).await? {
            Some(listing) => Ok(listing),
            None => InMemory::new().list_with_delimiter(None).await,
        }
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let copy = |store: Arc<InMemory>, key| {
            let (from, options) = (from.clone(), options.clone());
            async move { store.copy_opts(&from, &key, options).await }
        };
        self.retried(Verb::Create, to, copy).await.map(drop)
    }
}

#[derive(Debug)]
struct Parts {
    process: Process,
    path: Path,
    upload: Option<Box<dyn MultipartUpload>>,
}

#[async_trait]
impl MultipartUpload for Parts {
    fn put_part(&mut self, content: PutPayload) -> UploadPart {
        let (process, path, part) = (
            self.process.clone(),
            self.path.clone(),
            self.upload.as_mut().unwrap().put_part(content),
        );
        async move { process.call(Verb::PutPart, &path, part).await.map(drop) }.boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let mut upload = self.upload.take().unwrap();
        self.process
            .call(Verb::CompleteParts, &self.path, async move { upload.complete().await })
            .await
            .map(Option::unwrap)
    }

    async fn abort(&mut self) -> Result<()> {
        self.upload = None;
        Ok(())
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Process")
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Process")
    }
}

/// A script that gives `fault` to the first call that `is_wanted`, and lets all others pass.
pub(crate) fn once(
    fault: Fault,
    is_wanted: impl Fn(&Call) -> bool + Send + 'static,
) -> impl FnMut(&Call) -> Fault + Send + 'static {
    let mut fault = Some(fault);
    move |call| fault.take_if(|_| is_wanted(call)).unwrap_or(Fault::None)
}
