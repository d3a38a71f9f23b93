//! Records each part's metrics, until its operator fetches them for Flink's metric group.
//!
//! The storage is `metrics-util`'s registry. A histogram becomes a count and a sum, because Flink
//! shows every one of these metrics as a gauge.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use metrics::{
    Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Label, Metadata, Recorder, SharedString,
    Unit,
};
use metrics_util::registry::{AtomicStorage, Registry};
use weir_writer::distributed::SCOPE_LABEL;

/// Labels that the operator's metric group already has.
const IMPLIED_LABELS: [&str; 4] = [SCOPE_LABEL, "table", "location", "task"];

/// The scope of metrics that belong to no part. They are shown in every part.
const PROCESS: u64 = 0;

/// A key's name here is the metric's path within Flink's group, and its only label is the scope.
static REGISTRY: LazyLock<Registry<Key, AtomicStorage>> = LazyLock::new(Registry::atomic);

/// Removes the metrics of the part with this number when it is dropped.
#[derive(Debug)]
pub(crate) struct Scope(pub(crate) u64);

impl Drop for Scope {
    fn drop(&mut self) {
        REGISTRY.retain_counters(|key, _| scope_of(key) != self.0);
        REGISTRY.retain_gauges(|key, _| scope_of(key) != self.0);
    }
}

/// The path and the value of each metric of a part.
pub(crate) fn values(part: u64) -> Vec<(String, f64)> {
    let mut values = Vec::new();
    for wanted in [part, PROCESS] {
        let mut add = |key: &Key, value| {
            values.extend((scope_of(key) == wanted).then(|| (key.name().to_owned(), value)));
        };
        REGISTRY.visit_counters(|key, count| add(key, count.load(Relaxed) as f64));
        REGISTRY.visit_gauges(|key, bits| add(key, f64::from_bits(bits.load(Relaxed))));
    }
    values
}

fn scope_of(key: &Key) -> u64 {
    let scope = key.labels().find(|label| label.key() == SCOPE_LABEL);
    scope.and_then(|label| label.value().parse().ok()).unwrap_or(PROCESS)
}

fn scoped_path(key: &Key, suffix: &str) -> Key {
    let labels = key.labels().filter(|label| !IMPLIED_LABELS.contains(&label.key()));
    let groups: String = labels.map(|it| format!("{}/{}/", it.key(), it.value())).collect();
    let scope = Label::new(SCOPE_LABEL, scope_of(key).to_string());
    Key::from_parts(format!("{groups}{}{suffix}", key.name()), vec![scope])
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_shows_its_own_metrics_until_it_is_closed() {
        let scope = Scope(7);
        metrics::with_local_recorder(&FlinkRecorder, || {
            for seconds in [0.5, 2.0] {
                metrics::histogram!("wait", SCOPE_LABEL => "7", "table" => "t", "reason" => "memory").record(seconds);
            }
            metrics::counter!("rows", SCOPE_LABEL => "8").increment(1);
        });
        let expected = [("reason/memory/wait_count", 2.0), ("reason/memory/wait_sum", 2.5)];
        assert_eq!(values(7), expected.map(|(path, value)| (path.to_owned(), value)));
        drop(scope);
        assert_eq!(values(7), []);
    }
}
