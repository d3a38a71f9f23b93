package weir.flink.internal;

import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.transformations.PartitionTransformation;
import org.apache.flink.streaming.api.transformations.WithBoundedness;

/** Questions about the operators that make a stream. */
public final class Graphs {
  private Graphs() {}

  public static boolean isBounded(DataStream<?> rows) {
    return rows.getTransformation().getTransitivePredecessors().stream()
        .filter(WithBoundedness.class::isInstance)
        .allMatch(source -> ((WithBoundedness) source).getBoundedness() == Boundedness.BOUNDED);
  }

  public static boolean isShuffled(DataStream<?> rows) {
    return rows.getTransformation().getTransitivePredecessors().stream()
        .filter(PartitionTransformation.class::isInstance)
        .anyMatch(it -> !((PartitionTransformation<?>) it).getPartitioner().isPointwise());
  }

  /** The only sign that the planner has added an upsert materializer is the name of that operator. */
  public static boolean isMaterialized(DataStream<?> rows) {
    Transformation<?> last = rows.getTransformation();
    while (last.getName().startsWith("StreamRecordTimestampInserter")) {
      last = last.getInputs().get(0);
    }
    return last.getName().startsWith("SinkMaterializer");
  }

  /** Gives {@code rows} the parallelism of its {@code input}, which a scheduler may change for both. */
  public static void inheritParallelism(DataStream<?> rows, DataStream<?> input) {
    rows.getTransformation().setParallelism(input.getParallelism(), false);
  }
}
