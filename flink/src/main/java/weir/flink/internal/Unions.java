package weir.flink.internal;

import java.lang.reflect.Field;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.runtime.plugable.SerializationDelegate;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.transformations.PartitionTransformation;
import org.apache.flink.streaming.api.transformations.UnionTransformation;
import org.apache.flink.streaming.runtime.partitioner.RescalePartitioner;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Keeps the order of rows through a union. If an input has another parallelism than the operator
 * after the union, Flink deals its rows out in turn, and a key's changes overtake each other.
 */
public final class Unions {
  private Unions() {}

  /** The inputs of a union, or none if {@code rows} is no union. */
  @SuppressWarnings("unchecked")
  public static <T> List<DataStream<T>> inputsOf(DataStream<T> rows) {
    Transformation<T> last = rows.getTransformation();
    List<Transformation<?>> inputs = last instanceof UnionTransformation ? last.getInputs() : List.of();
    return inputs.stream()
        .map(input -> new DataStream<>(rows.getExecutionEnvironment(), (Transformation<T>) input))
        .collect(Collectors.toList());
  }

  /**
   * Keeps the order in all unions that {@code rows} come through. It adds no operator, so the ids
   * by which Flink finds the job's state stay the same.
   */
  public static void keepOrderBefore(DataStream<?> rows) {
    for (Transformation<?> earlier : rows.getTransformation().getTransitivePredecessors()) {
      if (earlier instanceof UnionTransformation) {
        keepOrderIn(earlier);
      }
    }
  }

  private static <T> void keepOrderIn(Transformation<T> union) {
    editableInputs(union)
        .replaceAll(
            input ->
                input instanceof PartitionTransformation || input instanceof UnionTransformation
                    ? input
                    : inOrder(input));
  }

  /** Sends all rows of one subtask to one subtask, whatever the parallelism of either operator. */
  private static <T> Transformation<T> inOrder(Transformation<T> rows) {
    return new PartitionTransformation<>(rows, new FirstChannel<>());
  }

  /** The rows of a union in order, for an operator with as many tasks as its widest input. */
  public static <T> DataStream<T> merged(DataStream<T> stream) {
    Transformation<T> union = stream.getTransformation();
    var sizes = union.getInputs().stream().mapToInt(Transformation::getParallelism).summaryStatistics();
    Transformation<T> rows = inOrder(union);
    // A negative parallelism is left to the scheduler.
    rows.setParallelism(sizes.getMin() < 0 ? sizes.getMin() : sizes.getMax(), false);
    return new DataStream<>(stream.getExecutionEnvironment(), rows);
  }

  /** The planner has made the union before it calls the sink, and there is no method to edit it. */
  @SuppressWarnings("unchecked")
  private static <T> List<Transformation<T>> editableInputs(Transformation<T> union) {
    try {
      Field inputs = UnionTransformation.class.getDeclaredField("inputs");
      inputs.setAccessible(true);
      return (List<Transformation<T>>) inputs.get(union);
    } catch (ReflectiveOperationException cause) {
      throw new IllegalStateException("unsupported Flink: a union has no list of inputs", cause);
    }
  }

  /** Flink gives each sender its own few receivers, of which this always takes the first. */
  private static final class FirstChannel<T> extends RescalePartitioner<T> {
    private static final long serialVersionUID = 1L;

    @Override
    public int selectChannel(SerializationDelegate<StreamRecord<T>> record) {
      return 0;
    }
  }
}
