package weir.flink;

import org.apache.flink.core.memory.ManagedMemoryUseCase;
import org.apache.flink.runtime.execution.Environment;
import org.apache.flink.runtime.memory.MemoryManager;
import org.apache.flink.runtime.memory.MemoryReservationException;
import org.apache.flink.runtime.operators.coordination.CoordinationRequest;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.ChainingStrategy;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.util.SerializedValue;

/**
 * The base of the operators that wrap one native part. It handles the ticket, memory, metrics and
 * closing.
 */
abstract class PartOperator<T> extends AbstractStreamOperator<byte[]>
    implements OneInputStreamOperator<T, byte[]> {
  private static final long serialVersionUID = 1L;
  private static final long JOIN_PAUSE_MILLIS = 50;
  private static final int MIB_SHIFT = 20;

  final Job job;
  final Role role;

  /** The native part's number, or 0. */
  transient long part;

  PartOperator(Job job, Role role) {
    this.job = job;
    this.role = role;
    chainingStrategy = ChainingStrategy.ALWAYS;
  }

  final Environment task() {
    return getContainingTask().getEnvironment();
  }

  /** Returns null while the table is being opened. */
  final byte[] askForTicket(byte[] restored) throws Exception {
    SerializedValue<CoordinationRequest> join =
        new SerializedValue<>(new TicketRequest(role, task(), restored));
    var gateway = task().getOperatorCoordinatorEventGateway();
    var reply = gateway.sendRequestToCoordinator(job.coordinator(), join).get();
    return ((TicketRequest.Reply) reply).ticket;
  }

  final byte[] waitForTicket(byte[] restored) throws Exception {
    byte[] ticket;
    while ((ticket = askForTicket(restored)) == null) {
      Thread.sleep(JOIN_PAUSE_MILLIS);
    }
    return ticket;
  }

  /**
   * Call this before asking for the ticket, so that a job that cannot run does not take the table
   * over.
   */
  final long reserveMemory() throws MemoryReservationException {
    JobLayout.OperatorSize size = job.layout.size(role);
    int subtasks = task().getTaskInfo().getNumberOfParallelSubtasks();
    if (subtasks != size.parallelism) {
      // The adaptive scheduler tries again, until it has the slots.
      throw new WeirException(
          String.format(
              "%s was planned with %d tasks, and runs with %d. Only weir's options can set that",
              role.operatorName(), size.parallelism, subtasks));
    }
    if (!job.layout.isManaged || size.maxBytes == 0) {
      return size.maxBytes;
    }
    MemoryManager memory = task().getMemoryManager();
    double share =
        getOperatorConfig()
            .getManagedMemoryFractionOperatorUseCaseOfSlot(
                ManagedMemoryUseCase.OPERATOR,
                task().getJobConfiguration(),
                task().getTaskManagerInfo().getConfiguration(),
                getUserCodeClassloader());
    long bytes = Math.min(share > 0 ? memory.computeMemorySize(share) : 0, size.maxBytes);
    if (bytes < size.minBytes) {
      throw new WeirException.NonRecoverable(
          String.format(
              "%s needs %d MiB of managed memory, and its share of the slot is %d MiB. "
                  + "Raise taskmanager.memory.managed.size, or have fewer slots",
              role.operatorName(), size.minBytes >> MIB_SHIFT, bytes >> MIB_SHIFT));
    }
    memory.reserveMemory(this, bytes);
    LOG.info("{} reserves {} MiB of managed memory", role.operatorName(), bytes >> MIB_SHIFT);
    return bytes;
  }

  final void openPart(byte[] ticket, long memoryBytes) {
    int subtask = task().getTaskInfo().getIndexOfThisSubtask();
    String[] folders = task().getTaskManagerInfo().getTmpDirectories();
    String folder = folders[subtask % folders.length];
    part = Native.open(role, job.options(), ticket, subtask, memoryBytes, folder);
    NativeMetrics shown = new NativeMetrics(getMetricGroup());
    long pause = NativeMetrics.REFRESH_MILLIS;
    getProcessingTimeService().scheduleWithFixedDelay(now -> shown.refresh(part), pause, pause);
  }

  final void emit(byte[][] messages) {
    for (byte[] message : messages) {
      output.collect(new StreamRecord<>(message));
    }
  }

  @Override
  public void close() throws Exception {
    try {
      Native.close(part);
      part = 0;
    } finally {
      task().getMemoryManager().releaseAllMemory(this);
      super.close();
    }
  }
}
