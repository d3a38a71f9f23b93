//! Records each part's metrics, until its operator fetches them for Flink's metric group.
//!
//! The storage is `metrics-util`'s registry. A histogram becomes a count and a sum, because Flink
//! shows every one of these metrics as a gauge.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use metrics::{
    Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit,
};
use metrics_util::DefaultHashable;
use metrics_util::registry::{AtomicStorage, Registry};
use weir_writer::distributed::SCOPE_LABEL;

/// Labels that the operator's metric group already has.
const IMPLIED_LABELS: [&str; 3] = [SCOPE_LABEL, "table", "task"];

/// The scope of metrics that belong to no part. They are shown in every part.
const PROCESS: u64 = 0;

/// A metric's scope, and its path within Flink's metric group.
type ScopedPath = DefaultHashable<(u64, String)>;

static REGISTRY: LazyLock<Registry<ScopedPath, AtomicStorage>> =
    LazyLock::new(|| Registry::new(AtomicStorage));

/// Removes the metrics of the part with this number when it is dropped.
#[derive(Debug)]
pub(crate) struct Scope(pub(crate) u64);

impl Drop for Scope {
    fn drop(&mut self) {
        REGISTRY.retain_counters(|DefaultHashable((scope, _)), _| *scope != self.0);
        REGISTRY.retain_gauges(|DefaultHashable((scope, _)), _| *scope != self.0);
    }
}

/// The path and the value of each metric of a part.
pub(crate) fn values(part: u64) -> Vec<(String, f64)> {
    let mut values = Vec::new();
    for wanted in [part, PROCESS] {
        let mut add = |DefaultHashable((scope, path)): &ScopedPath, value| {
            values.extend((*scope == wanted).then(|| (path.clone(), value)));
        };
        REGISTRY.visit_counters(|key, count| add(key, count.load(Relaxed) as f64));
        REGISTRY.visit_gauges(|key, bits| add(key, f64::from_bits(bits.load(Relaxed))));
    }
    values
}

fn scoped_path(key: &Key, suffix: &str) -> ScopedPath {
    let scope = key.labels().find(|label| label.key() == SCOPE_LABEL);
    let scope = scope.and_then(|label| label.value().parse().ok()).unwrap_or(PROCESS);
    let labels = key.labels().filter(|label| !IMPLIED_LABELS.contains(&label.key()));
    let groups: String = labels.map(|it| format!("{}/{}/", it.key(), it.value())).collect();
    DefaultHashable((scope, format!("{groups}{}{suffix}", key.name())))
}

fn counter(key: &Key, suffix: &str) -> Counter {
    REGISTRY.get_or_create_counter(&scoped_path(key, suffix), |it| it.clone().into())
}

fn gauge(key: &Key, suffix: &str) -> Gauge {
    REGISTRY.get_or_create_gauge(&scoped_path(key, suffix), |it| it.clone().into())
}

struct CountAndSum(Counter, Gauge);

impl HistogramFn for CountAndSum {
    fn record(&self, value: f64) {
        self.0.increment(1);
        self.1.increment(value);
    }
}

struct FlinkRecorder;

impl Recorder for FlinkRecorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        counter(key, "")
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        gauge(key, "")
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Arc::new(CountAndSum(counter(key, "_count"), gauge(key, "_sum"))))
    }
}

pub(crate) fn install() -> anyhow::Result<()> {
    metrics::set_global_recorder(FlinkRecorder).map_err(|cause| anyhow::anyhow!("{cause}"))
}
