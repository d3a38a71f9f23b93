package weir.flink;

import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.ConfigOptions;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.streaming.api.datastream.DataStream;
import weir.flink.internal.Graphs;

/**
 * The order in which a key's changes reach the sink, which decides what a retraction or a delete
 * means.
 */
enum ChangelogOrder {
  /** The changes are in order. An update's retraction only counts if the row moves elsewhere. */
  IN_ORDER,
  /**
   * The changes come from Flink's upsert materializer. Its delete means that the key has no row
   * left, whichever version it carries.
   */
  MATERIALIZED,
  /**
   * The changes can be in any order, because the materializer is off. A retraction deletes its own
   * version and older ones.
   */
  REORDERED;

  private static final ConfigOption<String> MATERIALIZE =
      ConfigOptions.key("table.exec.sink.upsert-materialize").stringType().defaultValue("AUTO");

  static ChangelogOrder from(DataStream<?> rows, ReadableConfig settings) {
    if (Graphs.isMaterialized(rows)) {
      return MATERIALIZED;
    }
    return settings.get(MATERIALIZE).equalsIgnoreCase("NONE") ? REORDERED : IN_ORDER;
  }
}
