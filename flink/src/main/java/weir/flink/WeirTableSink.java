package weir.flink;

import java.util.HashMap;
import java.util.Map;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamSink;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.ProviderContext;
import org.apache.flink.table.connector.sink.DataStreamSinkProvider;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.sink.abilities.SupportsOverwrite;
import org.apache.flink.table.connector.sink.abilities.SupportsPartitioning;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;

/** The sink of an {@code INSERT} statement. */
final class WeirTableSink implements DynamicTableSink, SupportsPartitioning, SupportsOverwrite {
  private static final String OVERWRITE_MODE = "write.partition.overwrite.mode";

  private final Map<String, String> options;
  private final RowType columns;
  private final boolean hasPrimaryKey;
  private final ReadableConfig settings;
  private final Job checked;
  private boolean overwrites;

  /** Whether an overwrite replaces only the partitions that get rows. */
  private boolean keepsOtherPartitions;

  WeirTableSink(
      Map<String, String> given, RowType columns, boolean hasPrimaryKey, ReadableConfig settings) {
    options = new HashMap<>(given);
    this.columns = columns;
    this.hasPrimaryKey = hasPrimaryKey;
    this.settings = settings;
    keepsOtherPartitions = options.getOrDefault(OVERWRITE_MODE, "").equalsIgnoreCase("DYNAMIC");
    if (options.getOrDefault(OVERWRITE_MODE, "").equalsIgnoreCase("STATIC")) {
      options.remove(OVERWRITE_MODE);
    }
    checked = new Job(options, columns, false);
  }

  /** Even in upsert mode, Flink sends retractions if the stream's key is not the primary key. */
  @Override
  public ChangelogMode getChangelogMode(ChangelogMode offered) {
    if (!checked.layout.isKeyed) {
      return ChangelogMode.insertOnly();
    }
    boolean isSafe = hasPrimaryKey && !checked.layout.needsRetractions;
    return isSafe ? ChangelogMode.upsert() : ChangelogMode.all();
  }

  @Override
  public SinkRuntimeProvider getSinkRuntimeProvider(Context context) {
    WeirSink sink = WeirSink.to(options.get("path"), columns).options(options);
    if (overwrites) {
      String operation = keepsOtherPartitions ? "insert_overwrite" : "insert_overwrite_table";
      sink.option("write.operation", operation);
    }
    return new DataStreamSinkProvider() {
      @Override
      public DataStreamSink<?> consumeDataStream(ProviderContext ids, DataStream<RowData> rows) {
        return sink.sinkFrom(rows, settings);
      }
    };
  }

  /** The planner puts the values into the rows. */
  @Override
  public void applyStaticPartition(Map<String, String> partition) {
    keepsOtherPartitions |= !partition.isEmpty();
  }

  @Override
  public void applyOverwrite(boolean overwrite) {
    overwrites = overwrite;
  }

  @Override
  public DynamicTableSink copy() {
    WeirTableSink copy = new WeirTableSink(options, columns, hasPrimaryKey, settings);
    copy.overwrites = overwrites;
    copy.keepsOtherPartitions = keepsOtherPartitions;
    return copy;
  }

  @Override
  public String asSummaryString() {
    return "weir";
  }
}
