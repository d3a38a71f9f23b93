//! The native objects that Java refers to by number. Each has its own threads, which end when it is
//! closed.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::{Builder, Runtime};
use weir_writer::distributed::{CheckpointCoordinator, Committer, ServiceWorker, Subtask};
use weir_writer::source::{SourceReader, SplitEnumerator};

use crate::recorder::Scope;
use crate::routing::Routing;

/// The time limit for each step of closing a part. Flink kills a task manager whose task does not
/// end.
const CLOSING_TIME: Duration = Duration::from_secs(10);

pub(crate) enum NativePart {
    Coordinator(Box<CheckpointCoordinator>),
    Router(Box<Routing>),
    Subtask(Box<Subtask>),
    Committer(Box<Committer>),
    ServiceWorker(Box<ServiceWorker>),
    Enumerator(Box<SplitEnumerator>),
    Reader(Box<SourceReader>),
    Done,
}

pub(crate) struct Hosted {
    pub(crate) part: NativePart,
    pub(crate) runtime: Runtime,
    _scope: Scope,
}

static OPEN: parking_lot::Mutex<BTreeMap<u64, Arc<Mutex<Hosted>>>> =
    parking_lot::Mutex::new(BTreeMap::new());
static NEXT: AtomicU64 = AtomicU64::new(1);

pub(crate) fn runtime() -> Result<Runtime> {
    Ok(Builder::new_multi_thread().worker_threads(1).thread_name("weir-io").enable_all().build()?)
}

/// `make` gets the part's number, which also labels its metrics.
pub(crate) fn open(make: impl FnOnce(&Runtime, u64) -> Result<NativePart>) -> Result<i64> {
    let (scope, runtime) = (Scope(NEXT.fetch_add(1, Relaxed)), runtime()?);
    let (number, entered) = (scope.0, runtime.enter());
    let made = make(&runtime, number);
    drop(entered);
    match made {
        Ok(part) => OPEN
            .lock()
            .insert(number, Arc::new(Mutex::new(Hosted { part, runtime, _scope: scope }))),
        Err(error) => {
            runtime.shutdown_timeout(CLOSING_TIME);
            return Err(error);
        }
    };
    Ok(number as i64)
}

pub(crate) fn with<T>(
    number: i64,
    work: impl FnOnce(&mut NativePart, &Runtime) -> Result<T>,
) -> Result<T> {
    let hosted = OPEN.lock().get(&(number as u64)).cloned().expect("Java uses only open parts");
    let Hosted { part, runtime, .. } = &mut *hosted.lock().expect("a panic ends its task");
    work(part, runtime)
}

pub(crate) fn close(number: i64) {
    let Some(hosted) = OPEN.lock().remove(&(number as u64)).and_then(Arc::into_inner) else {
        return;
    };
    let Hosted { part, runtime, _scope } =
        hosted.into_inner().unwrap_or_else(PoisonError::into_inner);
    let closing = async {
        match part {
            NativePart::Coordinator(coordinator) => coordinator.close().await,
            NativePart::Subtask(subtask) => subtask.close().await,
            _ => Ok(()),
        }
    };
    if let Ok(Err(error)) =
        runtime.block_on(async { tokio::time::timeout(CLOSING_TIME, closing).await })
    {
        tracing::debug!("closing failed, so the next run cleans up: {error}");
    }
    runtime.shutdown_timeout(CLOSING_TIME);
    mimalloc::collect(true);
}
