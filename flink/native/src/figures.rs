//! Keeps each part's metrics, until its operator fetches them for Flink's metric group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use metrics::atomics::AtomicU64;
use metrics::{
    Counter, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};
use parking_lot::{Mutex, MutexGuard};
use weir_writer::distributed::SCOPE_LABEL;

/// The operator's group says as much.
const IMPLIED_LABELS: [&str; 3] = [SCOPE_LABEL, "table", "task"];

/// By name, with whether it is a whole number and not the bits of a fraction.
type Values = BTreeMap<String, (bool, Arc<AtomicU64>)>;

/// Metrics without a part's label are the process's, and show in every part.
const PROCESS: u64 = 0;

static SCOPES: Mutex<BTreeMap<u64, Values>> = Mutex::new(BTreeMap::new());

fn scopes() -> MutexGuard<'static, BTreeMap<u64, Values>> {
    SCOPES.lock()
}

/// A part's metrics are kept for as long as this is.
#[derive(Debug)]
pub(crate) struct Scope(pub(crate) u64);

impl Scope {
    pub(crate) fn new(number: u64) -> Self {
        scopes().insert(number, Values::new());
        Self(number)
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        scopes().remove(&self.0);
    }
}

/// The path and the value of each metric of a part.
pub(crate) fn values(scope: u64) -> Vec<(String, f64)> {
    let scopes = scopes();
    let value = |(name, (is_whole, bits)): (&String, &(bool, Arc<AtomicU64>))| match is_whole {
        true => (name.clone(), bits.load(Relaxed) as f64),
        false => (name.clone(), f64::from_bits(bits.load(Relaxed))),
    };
    [scope, PROCESS].iter().filter_map(|scope| scopes.get(scope)).flatten().map(value).collect()
}

fn value(key: &Key, suffix: &str, is_whole: bool) -> Arc<AtomicU64> {
    let scope = key.labels().find(|label| label.key() == SCOPE_LABEL);
    let scope = scope.and_then(|label| label.value().parse().ok()).unwrap_or(PROCESS);
    let labels = key.labels().filter(|label| !IMPLIED_LABELS.contains(&label.key()));
    let groups: String =
        labels.map(|label| format!("{}/{}/", label.key(), label.value())).collect();
    let name = format!("{groups}{}{suffix}", key.name());
    let kept =
        |values: &mut Values| values.entry(name).or_insert((is_whole, Arc::default())).1.clone();
    scopes().get_mut(&scope).map(kept).unwrap_or_default()
}

struct Totals {
    count: Arc<AtomicU64>,
    sum: Arc<AtomicU64>,
}

impl HistogramFn for Totals {
    fn record(&self, value: f64) {
        self.count.fetch_add(1, Relaxed);
        GaugeFn::increment(&*self.sum, value);
    }
}

struct Figures;

impl Recorder for Figures {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(value(key, "", true))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(value(key, "", false))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Arc::new(Totals {
            count: value(key, "_count", true),
            sum: value(key, "_sum", false),
        }))
    }
}

pub(crate) fn start() -> anyhow::Result<()> {
    scopes().insert(PROCESS, Values::new());
    metrics::set_global_recorder(Figures).map_err(|cause| anyhow::anyhow!("{cause}"))
}
