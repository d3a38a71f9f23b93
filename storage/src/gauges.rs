//! Helpers for metrics that measure time.

use std::sync::Arc;
use std::time::Duration;

use metrics::{Gauge, Histogram, histogram};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::Storage;

const TICK: Duration = Duration::from_secs(1);

/// A gauge of an age in seconds. It keeps rising by itself, even while its owner is stuck.
#[derive(Clone, Debug)]
pub struct Age(Arc<AgeState>);

#[derive(Debug)]
struct AgeState {
    gauge: Gauge,
    /// The age that was last set, and when it was set.
    known: Mutex<Option<(Duration, Instant)>>,
}

impl AgeState {
    fn show(&self) {
        let known = self.known.lock();
        self.gauge.set(known.map(|(age, at)| age + at.elapsed()).unwrap_or_default());
    }
}

impl Age {
    /// Creates a gauge that shows 0 until it is set.
    pub fn new(runtime: &Handle, gauge: Gauge) -> Self {
        let aging = Arc::new(AgeState { gauge, known: Mutex::default() });
        let shown = Arc::downgrade(&aging);
        runtime.spawn(async move {
            while shown.upgrade().map(|aging| aging.show()).is_some() {
                tokio::time::sleep(TICK).await;
            }
        });
        Self(aging)
    }

    /// Sets the current age. With `None` the gauge shows 0 and stops rising.
    pub fn set(&self, age: Option<Duration>) {
        *self.0.known.lock() = age.map(|age| (age, Instant::now()));
        self.0.show();
    }
}

/// Times a period in which no rows are accepted. The duration is recorded when this is dropped.
#[derive(Debug)]
pub struct Stall(Histogram, Instant);

impl Stall {
    /// The histogram of a table's stalls for one reason.
    pub fn of(storage: &Storage, reason: &str) -> Histogram {
        histogram!("weir_stall_seconds", storage.labels(Some(("reason", reason.to_owned()))))
    }

    /// Starts timing a stall.
    pub fn begin(stalls: &Histogram) -> Self {
        Self(stalls.clone(), Instant::now())
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.record(self.1.elapsed());
    }
}
