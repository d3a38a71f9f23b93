package weir.flink;

import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.flink.api.common.RuntimeExecutionMode;
import org.apache.flink.configuration.ExecutionOptions;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamSource;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.ProviderContext;
import org.apache.flink.table.connector.source.DataStreamScanProvider;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.connector.source.ScanTableSource;
import org.apache.flink.table.connector.source.abilities.SupportsFilterPushDown;
import org.apache.flink.table.connector.source.abilities.SupportsLimitPushDown;
import org.apache.flink.table.connector.source.abilities.SupportsProjectionPushDown;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.expressions.ResolvedExpression;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.logical.RowType;

/** A table in the {@code FROM} clause of a query. */
final class WeirTableSource
    implements ScanTableSource, SupportsProjectionPushDown, SupportsFilterPushDown, SupportsLimitPushDown {
  private final Scan scan;
  private final ReadableConfig settings;

  /**
   * After an upsert source, Flink keeps every row in state to make the retractions. A scan that has
   * given all rows can spare it that, whereas any other would retract rows that it never gave.
   */
  WeirTableSource(Scan scan, ReadableConfig settings) {
    this.scan = scan;
    this.settings = settings;
    if (scan.plan.hasUpdates && scan.plan.hasSnapshot) {
      scan.changes = Scan.Changes.RETRACT;
    }
    scan.announcesDeletes = scan.changes == Scan.Changes.UPSERT;
    if (scan.plan.isStreaming && settings.get(ExecutionOptions.RUNTIME_MODE) == RuntimeExecutionMode.BATCH) {
      throw new ValidationException(
          "a batch job cannot follow a table. Set read.streaming.enabled=false, or execution.runtime-mode=STREAMING");
    }
  }

  /** With {@link ChangelogMode#upsert}, Flink 2 would take the deletes to have only their key. */
  @Override
  public ChangelogMode getChangelogMode() {
    switch (scan.changes) {
      case RETRACT:
        return ChangelogMode.all();
      case UPSERT:
        return WeirTableSink.UPSERTS;
      default:
        return ChangelogMode.insertOnly();
    }
  }

  @Override
  public ScanRuntimeProvider getScanRuntimeProvider(ScanContext context) {
    return new DataStreamScanProvider() {
      @Override
      public DataStream<RowData> produceDataStream(ProviderContext ids, StreamExecutionEnvironment flink) {
        DataStreamSource<RowData> rows = scan.addTo(flink, settings);
        ids.generateUid(Scan.OPERATOR).ifPresent(rows::uid);
        return rows;
      }

      @Override
      public boolean isBounded() {
        return !scan.plan.isStreaming;
      }
    };
  }

  @Override
  public boolean supportsNestedProjection() {
    return false;
  }

  @Override
  public void applyProjection(int[][] fields, DataType produced) {
    scan.columns = (RowType) produced.getLogicalType();
  }

  /** Only whole partitions are skipped, so Flink still applies every condition. */
  @Override
  public Result applyFilters(List<ResolvedExpression> conditions) {
    List<ResolvedExpression> used =
        conditions.stream().filter(it -> PartitionFilter.clause(it) != null).collect(Collectors.toList());
    Stream<String[]> clauses = used.stream().map(PartitionFilter::clause);
    scan.filter = Stream.concat(Arrays.stream(scan.filter), clauses).toArray(String[][]::new);
    return Result.of(used, conditions);
  }

  /** Each reader stops after this many rows, unless some of them could be retracted later. */
  @Override
  public void applyLimit(long limit) {
    if (!scan.plan.hasUpdates) {
      scan.limit = limit;
    }
  }

  @Override
  public DynamicTableSource copy() {
    return new WeirTableSource(scan.copy(), settings);
  }

  @Override
  public String asSummaryString() {
    return "weir";
  }
}
