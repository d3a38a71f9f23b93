package weir.flink;

import java.util.HashMap;
import java.util.Map;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamSink;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.ProviderContext;
import org.apache.flink.table.connector.sink.DataStreamSinkProvider;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.sink.abilities.SupportsOverwrite;
import org.apache.flink.table.connector.sink.abilities.SupportsPartitioning;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.RowKind;
import weir.flink.internal.Graphs;
import weir.flink.internal.Runtimes;

/** The sink of an {@code INSERT} statement. */
final class WeirTableSink implements DynamicTableSink, SupportsPartitioning, SupportsOverwrite {
  private static final String OVERWRITE_MODE = "write.partition.overwrite.mode";

  /** With {@link ChangelogMode#upsert}, Flink 2 would send deletes that have only their key. */
  static final ChangelogMode UPSERTS =
      ChangelogMode.newBuilder()
          .addContainedKind(RowKind.INSERT)
          .addContainedKind(RowKind.UPDATE_AFTER)
          .addContainedKind(RowKind.DELETE)
          .build();

  private final Map<String, String> options;
  private final RowType columns;
  private final boolean hasPrimaryKey;
  private final ReadableConfig settings;
  private final Job checked;
  private boolean overwrites;

  /**
   * Whether the query may have updates or deletes. The planner's last offer is the query's own, and
   * a compiled plan makes none.
   */
  private boolean mayUpdate = true;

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
    mayUpdate = !offered.containsOnly(RowKind.INSERT);
    if (!checked.layout.isKeyed) {
      return ChangelogMode.insertOnly();
    }
    boolean isSafe = hasPrimaryKey && !checked.layout.needsRetractions;
    return isSafe ? UPSERTS : ChangelogMode.all();
  }

  /** Refuses changes that may be out of order although Flink has added no materializer. */
  private void checkOrder(DataStream<?> rows) {
    if (!mayUpdate || ChangelogOrder.from(rows, settings) != ChangelogOrder.IN_ORDER) {
      return;
    }
    // Flink compares the query's key only with a declared one.
    if (checked.layout.isKeyed && !hasPrimaryKey && Graphs.isShuffled(rows)) {
      throw new ValidationException(
          "the query shuffles its changes, so a late retraction could delete a newer row. Declare "
              + "the table's key as its PRIMARY KEY, or set table.exec.sink.upsert-materialize=none "
              + "and give the table ordering.fields");
    }
    if (!Runtimes.materializesRetractions() && hasPrimaryKey && checked.layout.needsRetractions) {
      throw new ValidationException(
          "Flink does not tell whether this query's changes are in order, and a late retraction "
              + "would delete a newer row. Add the partition columns to the PRIMARY KEY, or set "
              + "table.exec.sink.upsert-materialize=none and give the table ordering.fields, or use "
              + "the state index with index.global.enabled=true");
    }
  }

  @Override
  public SinkRuntimeProvider getSinkRuntimeProvider(Context context) {
    mayUpdate &= !context.isBounded();
    WeirSink sink = WeirSink.to(options.get("path"), columns).options(options);
    if (overwrites) {
      String operation = keepsOtherPartitions ? "insert_overwrite" : "insert_overwrite_table";
      sink.option("write.operation", operation);
    }
    return new DataStreamSinkProvider() {
      @Override
      public DataStreamSink<?> consumeDataStream(ProviderContext ids, DataStream<RowData> rows) {
        checkOrder(rows);
        return sink.sinkFrom(rows, settings, true);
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
    copy.mayUpdate = mayUpdate;
    copy.keepsOtherPartitions = keepsOtherPartitions;
    return copy;
  }

  @Override
  public String asSummaryString() {
    return "weir";
  }
}
