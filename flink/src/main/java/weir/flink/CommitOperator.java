package weir.flink;

import java.util.List;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.runtime.jobgraph.JobType;
import org.apache.flink.runtime.jobgraph.OperatorID;
import org.apache.flink.runtime.operators.coordination.OperatorCoordinator;
import org.apache.flink.runtime.state.StateInitializationContext;
import org.apache.flink.runtime.state.StateSnapshotContext;
import org.apache.flink.streaming.api.graph.StreamConfig;
import org.apache.flink.streaming.api.operators.AbstractStreamOperatorFactory;
import org.apache.flink.streaming.api.operators.CoordinatedOperatorFactory;
import org.apache.flink.streaming.api.operators.OneInputStreamOperatorFactory;
import org.apache.flink.streaming.api.operators.StreamOperator;
import org.apache.flink.streaming.api.operators.StreamOperatorParameters;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.util.Preconditions;

/**
 * Receives barriers from all write tasks, but no records. It has the sink's only state, which lists
 * the files that are durable but not yet committed.
 */
final class CommitOperator extends PartOperator<byte[]> {
  private static final long serialVersionUID = 1L;

  private transient ListState<byte[]> state;
  private transient boolean hasInputEnded;

  private CommitOperator(Job job, StreamOperatorParameters<byte[]> parameters) {
    super(job, Role.COMMIT);
    processingTimeService = parameters.getProcessingTimeService();
    setup(parameters.getContainingTask(), parameters.getStreamConfig(), parameters.getOutput());
    // Flink acknowledges a checkpoint to a coordinator only for an operator that listens to it.
    parameters.getOperatorEventDispatcher().registerEventHandler(getOperatorID(), event -> {});
  }

  @Override
  public void initializeState(StateInitializationContext context) throws Exception {
    var bytes = PrimitiveArrayTypeInfo.BYTE_PRIMITIVE_ARRAY_TYPE_INFO;
    state = context.getOperatorStateStore().getListState(new ListStateDescriptor<>("weir", bytes));
  }

  @Override
  public void open() throws Exception {
    // A DataStream program may set these after it has added the sink.
    StreamConfig flink = getContainingTask().getConfiguration();
    if (flink.isCheckpointingEnabled()) {
      boolean isAligned = !flink.isUnalignedCheckpointsEnabled();
      WeirSink.checkCheckpoints(job, isAligned && flink.isExactlyOnceCheckpointMode());
    } else if (task().getJobType() != JobType.BATCH) {
      LOG.warn(
          "weir commits only at the end of input, and a savepoint of the running job may repeat "
              + "rows. Set execution.checkpointing.interval");
    }
    byte[] restored = new byte[0];
    for (byte[] only : state.get()) {
      restored = only;
    }
    long memoryBytes = reserveMemory();
    openPart(waitForTicket(restored), memoryBytes);
  }

  @Override
  public void processElement(StreamRecord<byte[]> never) {}

  @Override
  public void snapshotState(StateSnapshotContext context) throws Exception {
    state.update(List.of(Native.snapshot(part, context.getCheckpointId(), hasInputEnded)));
  }

  @Override
  public void notifyCheckpointComplete(long checkpoint) {
    Native.commit(part, checkpoint);
  }

  @Override
  public void finish() {
    hasInputEnded = true;
    StreamConfig flink = getContainingTask().getConfiguration();
    if (!flink.isCheckpointingEnabled()
        || !flink.getConfiguration().get(CheckpointingOptions.ENABLE_CHECKPOINTS_AFTER_TASKS_FINISH)) {
      Native.snapshot(part, Long.MAX_VALUE, true);
      Native.commit(part, Long.MAX_VALUE);
    }
  }

  static final class Factory extends AbstractStreamOperatorFactory<byte[]>
      implements OneInputStreamOperatorFactory<byte[], byte[]>, CoordinatedOperatorFactory<byte[]> {
    private static final long serialVersionUID = 1L;

    private final Job job;

    Factory(Job job) {
      this.job = job;
    }

    @Override
    @SuppressWarnings("unchecked")
    public <T extends StreamOperator<byte[]>> T createStreamOperator(
        StreamOperatorParameters<byte[]> parameters) {
      return (T) new CommitOperator(job, parameters);
    }

    @Override
    public OperatorCoordinator.Provider getCoordinatorProvider(String name, OperatorID id) {
      Preconditions.checkState(id.equals(job.coordinator()), "unsupported Flink: unknown uid hash");
      return new SinkCoordinator.CoordinatorProvider(job);
    }

    @Override
    public Class<CommitOperator> getStreamOperatorClass(ClassLoader loader) {
      return CommitOperator.class;
    }
  }
}
