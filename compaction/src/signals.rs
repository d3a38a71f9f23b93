//! The signals between a sink and its services: commits, flushes, backlog and progress.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use async_trait::async_trait;
use metrics::{Gauge, Histogram, gauge};
use tokio::sync::Notify;
use weir_storage::rate::RateLimit;
use weir_storage::{Age, Meter, Result, Stall, Storage};
use weir_timeline::{MetaClient, SyncSettings};

use crate::flushes::{FlushGuard, Flushes};
use crate::iceberg::{Publication, Publisher};

/// The rate limit for services while a checkpoint is being flushed.
const YIELDING_BYTES_PER_SECOND: u64 = 64 << 20;

/// A limit on bytes a second. It counts in units of several bytes if the rate is high, because
/// `governor` rounds the time of one unit to whole nanoseconds.
#[derive(Debug)]
struct Throttle {
    limit: RateLimit,
    unit_bytes: u64,
}

impl Throttle {
    fn new(bytes_per_second: u64) -> Option<Self> {
        let unit_bytes = bytes_per_second.div_ceil(1 << 20);
        Some(Self { limit: RateLimit::new((bytes_per_second / unit_bytes) as u32)?, unit_bytes })
    }
}

/// The state that a sink and its services share.
#[derive(Debug, Default)]
pub struct Signals {
    /// The gauge of the log backlog, and the histogram of the stalls that it causes.
    metrics: Option<(Gauge, Histogram)>,
    staleness: Option<Age>,
    pub(crate) woken: Notify,
    pub(crate) iceberg_woken: Notify,
    pub(crate) catalog_woken: Notify,
    sync_settings: parking_lot::Mutex<SyncSettings>,
    /// The sync loop and the cleaner both publish, and share what they know of the metadata.
    publisher: tokio::sync::Mutex<Publisher>,
    throttle: Option<Throttle>,
    /// Applies in place of `throttle` while a checkpoint is being flushed.
    yielding_throttle: Option<Throttle>,
    backlog_bytes: Option<u64>,
    flushes: Flushes,
    is_behind: AtomicBool,
    is_awaited: AtomicBool,
    is_compacting: AtomicBool,
    relieved: Notify,
    bytes_read: AtomicU64,
    bytes_to_read: AtomicU64,
}

impl Signals {
    /// Creates the signals for services with these settings. `None` is for a sink that runs no
    /// services.
    pub fn new(settings: Option<&crate::Settings>, storage: &Storage) -> Arc<Self> {
        let log_bytes = gauge!("weir_log_bytes", storage.labels(None));
        let rate = settings.map(|settings| settings.bytes_per_second).filter(|rate| *rate > 0);
        let staleness = gauge!("weir_base_file_staleness_seconds", storage.labels(None));
        Arc::new(Self {
            staleness: Some(Age::new(storage.io(), staleness)),
            metrics: Some((log_bytes, Stall::of(storage, "compaction"))),
            throttle: rate.and_then(Throttle::new),
            yielding_throttle: Throttle::new(
                rate.unwrap_or(u64::MAX).min(YIELDING_BYTES_PER_SECOND),
            ),
            backlog_bytes: settings.map(|settings| settings.compaction.backlog_bytes),
            ..Self::default()
        })
    }

    /// Reports a commit, after which the table has `log_bytes` of logs.
    pub fn committed(&self, log_bytes: u64) {
        self.set_backlog(log_bytes);
        self.woken.notify_one();
        self.wake_sync();
    }

    pub(crate) fn wake_sync(&self) {
        self.iceberg_woken.notify_one();
        self.catalog_woken.notify_one();
    }

    /// Reports the table's sync settings, which another process may have changed.
    pub fn set_sync_settings(&self, settings: &SyncSettings) {
        if std::mem::replace(&mut *self.sync_settings.lock(), settings.clone()) != *settings {
            self.wake_sync();
        }
    }

    pub(crate) fn sync_settings(&self) -> SyncSettings {
        self.sync_settings.lock().clone()
    }

    /// Publishes the table's Iceberg metadata, and has the catalog follow.
    pub(crate) async fn publish(&self, client: &mut MetaClient) -> Result<Publication> {
        let publication = self.publisher.lock().await.publish(client).await?;
        publication.change.iter().for_each(|_| self.catalog_woken.notify_one());
        Ok(publication)
    }

    /// Reports how long the table's oldest log has waited for compaction.
    pub fn set_staleness(&self, client: &MetaClient) {
        let age = client.view().oldest_log().map(|completed| client.age(completed));
        self.staleness.iter().for_each(|staleness| staleness.set(age));
    }

    pub(crate) fn set_backlog(&self, log_bytes: u64) {
        self.metrics.iter().for_each(|(shown, _)| shown.set(log_bytes as f64));
        let is_behind = self.backlog_bytes.is_some_and(|limit| log_bytes > limit);
        if !self.is_behind.swap(is_behind, Relaxed) && is_behind {
            tracing::warn!(
                "compaction is behind: {} MiB of logs wait, which is over compaction.backlog.max_size. \
                 Intake waits while this job compacts. Raise compaction.tasks or compaction.rate.limit",
                log_bytes >> 20
            );
        }
        self.relieved.notify_waiters();
    }

    /// Slows the services down for a checkpoint's flush, until the guard is dropped.
    pub fn flushing(&self) -> FlushGuard {
        self.flushes.begin()
    }

    /// Records whether a checkpoint waits for a compaction, which then does not slow down for it.
    pub fn set_awaited(&self, is_awaited: bool) {
        self.is_awaited.store(is_awaited, Relaxed);
    }

    /// Whether a checkpoint waits for a compaction.
    pub fn is_awaited(&self) -> bool {
        self.is_awaited.load(Relaxed)
    }

    /// Whether backpressure applies: the backlog is over its limit, and a compaction is running.
    pub fn pushes_back(&self) -> bool {
        self.is_behind.load(Relaxed) && self.is_compacting.load(Relaxed)
    }

    /// Whether a compaction is running.
    pub fn is_compacting(&self) -> bool {
        self.is_compacting.load(Relaxed)
    }

    /// Records whether a compaction is running in another process.
    pub fn set_compacting(&self, is_compacting: bool) {
        self.is_compacting.store(is_compacting, Relaxed);
    }

    /// Waits until there is no backpressure.
    pub async fn room(&self) {
        let mut _stall = None;
        loop {
            let relieved = self.relieved.notified();
            if !self.pushes_back() {
                return;
            }
            _stall = _stall.or_else(|| self.metrics.as_ref().map(|(_, it)| Stall::begin(it)));
            relieved.await;
        }
    }

    /// Marks a plan as running, until the result is dropped.
    pub(crate) fn running(self: &Arc<Self>, is_compaction: bool, bytes: u64) -> Running {
        self.bytes_read.store(0, Relaxed);
        self.bytes_to_read.store(bytes, Relaxed);
        self.is_compacting.store(is_compaction, Relaxed);
        Running(self.clone())
    }

    /// The bytes that the running plan has read, and has to read in all.
    pub fn progress(&self) -> (u64, u64) {
        let total = self.bytes_to_read.load(Relaxed);
        (self.bytes_read.load(Relaxed).min(total), total)
    }

    /// Waits until the rate limit allows `bytes` more to be read or written.
    pub(crate) async fn throttle_io(&self, bytes: u64) {
        let yields =
            self.flushes.are_running() && !self.is_behind.load(Relaxed) && !self.is_awaited();
        if let Some(throttle) = if yields { &self.yielding_throttle } else { &self.throttle } {
            throttle.limit.admit(bytes.div_ceil(throttle.unit_bytes) as usize).await;
        }
    }
}

#[async_trait]
impl Meter for Signals {
    async fn read(&self, bytes: u64) {
        self.throttle_io(bytes).await;
        self.bytes_read.fetch_add(bytes, Relaxed);
    }
}

pub(crate) struct Running(Arc<Signals>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.is_compacting.store(false, Relaxed);
        self.0.bytes_to_read.store(0, Relaxed);
        self.0.relieved.notify_waiters();
    }
}
