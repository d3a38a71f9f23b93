//! The parts that Java holds by number. Each has threads of its own, which end with it.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::{Builder, Runtime};
use weir_writer::distributed::{CheckpointCoordinator, Committer, ServiceWorker, Subtask};

use crate::recorder::Scope;
use crate::routing::Routing;

/// For each of a part's last steps. Flink kills a task manager whose task does not end.
const CLOSING_TIME: Duration = Duration::from_secs(10);

pub(crate) enum Part {
    Coordinator(Box<CheckpointCoordinator>),
    Router(Box<Routing>),
    Subtask(Box<Subtask>),
    Committer(Box<Committer>),
    ServiceWorker(Box<ServiceWorker>),
    Done,
}

pub(crate) struct Hosted {
    pub(crate) part: Part,
    pub(crate) runtime: Runtime,
    _scope: Scope,
}

type Open = BTreeMap<u64, Arc<Mutex<Hosted>>>;

static OPEN: Mutex<Open> = Mutex::new(BTreeMap::new());
static NEXT: AtomicU64 = AtomicU64::new(1);

fn open_parts() -> MutexGuard<'static, Open> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn runtime() -> Result<Runtime> {
    Ok(Builder::new_multi_thread().worker_threads(1).thread_name("weir-io").enable_all().build()?)
}

/// `make` gets the part's number, which also labels its metrics.
pub(crate) fn open(make: impl FnOnce(&Runtime, u64) -> Result<Part>) -> Result<i64> {
    let (scope, runtime) = (Scope(NEXT.fetch_add(1, Relaxed)), runtime()?);
    let (number, within) = (scope.0, runtime.enter());
    let made = make(&runtime, number);
    drop(within);
    match made {
        Ok(part) => open_parts()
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
    work: impl FnOnce(&mut Part, &Runtime) -> Result<T>,
) -> Result<T> {
    let hosted = open_parts().get(&(number as u64)).cloned().expect("Java uses only open parts");
    let Hosted { part, runtime, .. } = &mut *hosted.lock().expect("a panic ends its task");
    work(part, runtime)
}

pub(crate) fn close(number: i64) {
    let Some(hosted) = open_parts().remove(&(number as u64)).and_then(Arc::into_inner) else {
        return;
    };
    let Hosted { part, runtime, _scope } =
        hosted.into_inner().unwrap_or_else(PoisonError::into_inner);
    let closing = async {
        match part {
            Part::Coordinator(coordinator) => coordinator.close().await,
            Part::Subtask(subtask) => subtask.close().await,
            _ => Ok(()),
        }
    };
    if let Ok(Err(error)) =
        runtime.block_on(async { tokio::time::timeout(CLOSING_TIME, closing).await })
    {
        tracing::debug!("the next run tidies up: {error}");
    }
    runtime.shutdown_timeout(CLOSING_TIME);
    mimalloc::collect(true);
}
