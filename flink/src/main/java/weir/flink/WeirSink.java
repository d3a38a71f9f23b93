package weir.flink;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.flink.api.common.RuntimeExecutionMode;
import org.apache.flink.api.common.functions.Partitioner;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.configuration.ExecutionOptions;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.core.execution.CheckpointingMode;
import org.apache.flink.core.memory.ManagedMemoryUseCase;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamSink;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.CheckpointConfig;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.transformations.PhysicalTransformation;
import org.apache.flink.streaming.api.transformations.UnionTransformation;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Writes a stream of rows to an Apache Hudi table, exactly once.
 *
 * <pre>{@code
 * WeirSink.to("s3a://lake/orders", rowType)
 *     .option("table.type", "MERGE_ON_READ")
 *     .option("hoodie.datasource.write.recordkey.field", "id")
 *     .sinkFrom(rows);
 * }</pre>
 */
public final class WeirSink {
  private static final Logger LOG = LoggerFactory.getLogger(WeirSink.class);
  private static final TypeInformation<byte[]> MESSAGE_TYPE =
      PrimitiveArrayTypeInfo.BYTE_PRIMITIVE_ARRAY_TYPE_INFO;

  private final Map<String, String> options = new HashMap<>();
  private final RowType columns;

  private WeirSink(RowType columns) {
    this.columns = columns;
  }

  /** Begins a sink for the table at {@code path}, for rows of this type. */
  public static WeirSink to(String path, RowType columns) {
    return new WeirSink(columns).option("path", path);
  }

  /** Sets an option, as a {@code WITH} clause would. */
  public WeirSink option(String name, String value) {
    options.put(Objects.requireNonNull(name), Objects.requireNonNull(value, name));
    return this;
  }

  /** Sets several options. */
  public WeirSink options(Map<String, String> more) {
    more.forEach(this::option);
    return this;
  }

  /**
   * Adds the sink's operators after {@code rows}. Deletes and retractions delete their key.
   *
   * @throws ValidationException if an option or a type cannot work
   */
  public DataStreamSink<?> sinkFrom(DataStream<RowData> rows) {
    return sinkFrom(rows, rows.getExecutionEnvironment().getConfiguration());
  }

  DataStreamSink<?> sinkFrom(DataStream<RowData> rows, ReadableConfig settings) {
    Map<String, String> all = new HashMap<>(options);
    int parallelism = Math.max(1, rows.getExecutionEnvironment().getParallelism());
    all.putIfAbsent("write.tasks", Integer.toString(parallelism));
    Job job = new Job(all, columns, true);
    CheckpointConfig checkpoints = rows.getExecutionEnvironment().getCheckpointConfig();
    var mode = settings.get(ExecutionOptions.RUNTIME_MODE);
    if (checkpoints.isCheckpointingEnabled() && mode == RuntimeExecutionMode.STREAMING) {
      boolean isExact = checkpoints.getCheckpointingConsistencyMode() == CheckpointingMode.EXACTLY_ONCE;
      checkCheckpoints(job, isExact && !checkpoints.isUnalignedCheckpointsEnabled());
    }

    ChangelogOrder changes = ChangelogOrder.from(rows.getTransformation(), settings);
    if (changes == ChangelogOrder.MATERIALIZED && job.layout.needsRetractions) {
      LOG.warn(
          "Flink's materializer passes no retraction on, so a row that changes partition stays in "
              + "the old one too. Use the state index, or table.exec.sink.upsert-materialize=none");
    }
    DataStream<byte[]> last = route(rows, job, changes, job.uid(Role.ROUTE));
    for (Role role : List.of(Role.ASSIGN, Role.WRITE)) {
      if (job.layout.size(role).parallelism > 0) {
        DataStream<byte[]> shuffled = last.partitionCustom(new ByAddress(), new ByAddress());
        SubtaskOperator subtask = new SubtaskOperator(job, role);
        last = sized(shuffled.transform(role.operatorName(), MESSAGE_TYPE, subtask), job, role);
      }
    }
    var commit = new CommitOperator.Factory(job);
    var committer = last.global().transform(Role.COMMIT.operatorName(), MESSAGE_TYPE, commit);
    last = sized(committer, job, Role.COMMIT);
    if (job.layout.size(Role.SERVICES).parallelism > 0) {
      var operator = new ServicesOperator(job);
      var services = last.rebalance().transform(Role.SERVICES.operatorName(), MESSAGE_TYPE, operator);
      last = sized(services, job, Role.SERVICES);
    }
    return last.sinkTo(new DiscardingSink<>())
        .name("weir")
        .uid(job.uid(Role.COMMIT) + ":end")
        .setParallelism(last.getParallelism());
  }

  /** Each input has routers of its own parallelism, since a shuffle could reorder a key's rows. */
  private static DataStream<byte[]> route(
      DataStream<RowData> rows, Job job, ChangelogOrder changes, String uid) {
    if (!(rows.getTransformation() instanceof UnionTransformation)) {
      var routed =
          rows.transform(Role.ROUTE.operatorName(), MESSAGE_TYPE, new RouteOperator(job, changes));
      routed.uid(uid).getTransformation().setParallelism(rows.getParallelism(), false);
      return routed;
    }
    List<Transformation<byte[]>> routed = new ArrayList<>();
    for (Transformation<?> input : rows.getTransformation().getInputs()) {
      @SuppressWarnings("unchecked")
      var some = new DataStream<>(rows.getExecutionEnvironment(), (Transformation<RowData>) input);
      routed.add(route(some, job, changes, uid + ":" + routed.size()).getTransformation());
    }
    return new DataStream<>(rows.getExecutionEnvironment(), new UnionTransformation<>(routed));
  }

  private static DataStream<byte[]> sized(
      SingleOutputStreamOperator<byte[]> operator, Job job, Role role) {
    operator.uid(job.uid(role)).setParallelism(job.layout.size(role).parallelism);
    ((PhysicalTransformation<?>) operator.getTransformation())
        .setSupportsConcurrentExecutionAttempts(false);
    if (job.layout.isManaged && job.layout.size(role).maxBytes > 0) {
      operator
          .getTransformation()
          .declareManagedMemoryUseCaseAtOperatorScope(
              ManagedMemoryUseCase.OPERATOR, role.memoryWeight);
    }
    return operator;
  }

  static void checkCheckpoints(Job job, boolean areAligned) {
    if (!areAligned) {
      throw new WeirException.NonRecoverable(
          "weir needs aligned barriers. Set execution.checkpointing.mode=EXACTLY_ONCE and "
              + "execution.checkpointing.unaligned.enabled=false");
    }
    if (job.overwrites()) {
      throw new WeirException.NonRecoverable(
          "each checkpoint would overwrite the last. Set execution.runtime-mode=BATCH");
    }
  }

  /** Sends a message to the subtask whose number is in its first four bytes. */
  private static final class ByAddress
      implements KeySelector<byte[], Integer>, Partitioner<Integer> {
    private static final long serialVersionUID = 1L;

    @Override
    public Integer getKey(byte[] message) {
      return ByteBuffer.wrap(message).getInt();
    }

    @Override
    public int partition(Integer subtask, int subtasks) {
      return subtask;
    }
  }
}
