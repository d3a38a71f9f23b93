//! Helpers for what is reported through the `metrics` facade.

use std::sync::Arc;
use std::time::Duration;

use metrics::{Gauge, Histogram, histogram};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::Storage;

const TICK: Duration = Duration::from_secs(1);

/// A gauge of seconds that keeps rising by itself, also while its owner is stuck.
#[derive(Clone, Debug)]
pub struct Age(Arc<AgeState>);

#[derive(Debug)]
struct AgeState {
    gauge: Gauge,
    /// The age at some moment.
    known: Mutex<Option<(Duration, Instant)>>,
}

impl AgeState {
    fn show(&self) {
        let known = self.known.lock();
        self.gauge.set(known.map(|(age, at)| age + at.elapsed()).unwrap_or_default());
    }
}

impl Age {
    /// It shows 0 until it is set.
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

    /// Sets the age as of now, or that there is nothing to have one.
    pub fn set(&self, age: Option<Duration>) {
        *self.0.known.lock() = age.map(|age| (age, Instant::now()));
        self.0.show();
    }
}

/// A time in which no rows are taken in. It is recorded when it is dropped.
#[derive(Debug)]
pub struct Stall(Histogram, Instant);

impl Stall {
    /// Where a table's stalls for one reason are recorded.
    pub fn of(storage: &Storage, reason: &str) -> Histogram {
        histogram!("weir_stall_seconds", storage.labels(Some(("reason", reason.to_owned()))))
    }

    /// One that begins now.
    pub fn begin(stalls: &Histogram) -> Self {
        Self(stalls.clone(), Instant::now())
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.record(self.1.elapsed());
    }
}
