package weir.flink;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.flink.metrics.Gauge;
import org.apache.flink.metrics.MetricGroup;

/** Shows a native part's metrics in one of Flink's groups. */
final class NativeMetrics {
  static final long REFRESH_MILLIS = 1000;

  private final MetricGroup group;
  private final Map<String, Double> values = new ConcurrentHashMap<>();

  NativeMetrics(MetricGroup group) {
    this.group = group;
  }

  void refresh(long part) {
    Native.metrics(part, this);
  }

  /** Called from Rust. The path is each label's name and value, and then the metric's name. */
  void show(String path, double value) {
    if (values.put(path, value) != null) {
      return;
    }
    String[] names = path.split("/");
    MetricGroup labelled = group;
    for (int at = 0; at + 1 < names.length; at += 2) {
      labelled = labelled.addGroup(names[at], names[at + 1]);
    }
    labelled.gauge(names[names.length - 1], (Gauge<Double>) () -> values.get(path));
  }
}
