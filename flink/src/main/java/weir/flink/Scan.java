package weir.flink;

import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.function.LongSupplier;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.metrics.Gauge;
import org.apache.flink.metrics.MetricGroup;
import org.apache.flink.streaming.api.datastream.DataStreamSource;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;
import weir.flink.internal.DataTypes;
import weir.flink.internal.ManagedMemory;

/** One read of a table, as a source of Flink's. The planner's pushdowns change it. */
final class Scan implements Source<RowData, Split, byte[]>, Cloneable {
  private static final long serialVersionUID = 1L;

  static final String OPERATOR = "weir-read";

  /** The reader's weight in a slot's managed memory. */
  private static final int MEMORY_WEIGHT = 160;

  /** The kinds of row that a scan gives. */
  enum Changes {
    INSERT_ONLY,
    UPSERT,
    /** Each update's old row comes too. */
    RETRACT
  }

  private final TreeMap<String, String> options;
  final SourcePlan plan;
  RowType columns;
  Changes changes;
  String[][] filter = {};

  /**
   * Whether each deleted row is first given as an insert. The operator that SQL puts after an upsert
   * source drops the delete of a key that it has not seen.
   */
  boolean announcesDeletes;

  long limit = Long.MAX_VALUE;
  boolean hasCheckpoints;

  private Scan(Map<String, String> options, RowType columns, SourcePlan plan) {
    this.options = new TreeMap<>(options);
    this.columns = columns;
    this.plan = plan;
    changes = plan.hasUpdates ? Changes.UPSERT : Changes.INSERT_ONLY;
  }

  /** Fails if an option, a column or the key does not fit the table, and names it. */
  static Scan plan(Map<String, String> options, RowType columns, List<String> primaryKey) {
    byte[] schema = ArrowTypes.ofSource(columns).serializeAsMessage();
    try {
      String[] key = primaryKey.toArray(String[]::new);
      return new Scan(options, columns, Native.planSource(Job.pairs(options), schema, key));
    } catch (WeirException fault) {
      throw new ValidationException(fault.getMessage());
    }
  }

  Scan copy() {
    try {
      return (Scan) clone();
    } catch (CloneNotSupportedException never) {
      throw new AssertionError(never);
    }
  }

  String[] options() {
    return Job.pairs(options);
  }

  byte[] schema() {
    return ArrowTypes.ofSource(columns).serializeAsMessage();
  }

  /** Adds the source's operator to a job that has these settings. */
  DataStreamSource<RowData> addTo(StreamExecutionEnvironment flink, ReadableConfig settings) {
    var interval = settings.getOptional(CheckpointingOptions.CHECKPOINTING_INTERVAL);
    Scan scan = copy();
    scan.hasCheckpoints = interval.filter(it -> it.toMillis() > 0).isPresent();
    if (plan.hasUpdates && scan.hasCheckpoints && settings.get(CheckpointingOptions.ENABLE_UNALIGNED)) {
      throw new ValidationException(
          "weir needs aligned barriers to keep each key's changes in order. "
              + "Set execution.checkpointing.unaligned.enabled=false");
    }
    var rows = flink.fromSource(scan, WatermarkStrategy.noWatermarks(), OPERATOR, DataTypes.ofRows(columns));
    if (plan.isManaged) {
      ManagedMemory.declare(rows, MEMORY_WEIGHT);
    }
    return plan.readers.parallelism > 0 ? rows.setParallelism(plan.readers.parallelism) : rows;
  }

  /** Adds the gauges of a commit's completion time and of its age, both in seconds. */
  static void showLag(MetricGroup group, String name, LongSupplier millis, BooleanSupplier isBehind) {
    group.gauge(name, (Gauge<Long>) () -> millis.getAsLong() / 1000);
    LongSupplier age = () -> Math.max(0, System.currentTimeMillis() - millis.getAsLong()) / 1000;
    group.gauge(name + "Delay", (Gauge<Long>) () -> isBehind.getAsBoolean() ? age.getAsLong() : 0);
  }

  @Override
  public Boundedness getBoundedness() {
    return plan.isStreaming ? Boundedness.CONTINUOUS_UNBOUNDED : Boundedness.BOUNDED;
  }

  @Override
  public SourceReader<RowData, Split> createReader(SourceReaderContext context) throws Exception {
    return new ScanReader(this, context);
  }

  @Override
  public SplitEnumerator<Split, byte[]> createEnumerator(SplitEnumeratorContext<Split> context) {
    return restoreEnumerator(context, plan.state);
  }

  @Override
  public SplitEnumerator<Split, byte[]> restoreEnumerator(SplitEnumeratorContext<Split> context, byte[] state) {
    return new ScanEnumerator(this, context, state);
  }

  @Override
  public SimpleVersionedSerializer<Split> getSplitSerializer() {
    return serializer(Split::toBytes, Split::fromBytes);
  }

  @Override
  public SimpleVersionedSerializer<byte[]> getEnumeratorCheckpointSerializer() {
    return serializer(state -> state, state -> state);
  }

  /** The native library's part of the state has a version of its own. */
  private static <T> SimpleVersionedSerializer<T> serializer(Function<T, byte[]> write, Function<byte[], T> read) {
    return new SimpleVersionedSerializer<>() {
      @Override
      public int getVersion() {
        return 1;
      }

      @Override
      public byte[] serialize(T state) {
        return write.apply(state);
      }

      @Override
      public T deserialize(int version, byte[] state) {
        if (version > getVersion()) {
          throw new WeirException.NonRecoverable("the source's state is from a newer weir. Upgrade weir");
        }
        return read.apply(state);
      }
    };
  }
}
