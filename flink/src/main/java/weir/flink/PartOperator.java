package weir.flink;

import weir.flink.internal.Runtimes;
import weir.flink.internal.TaskOperator;

/**
 * The base of the operators that wrap one native part. It handles the ticket, memory, metrics and
 * closing.
 */
abstract class PartOperator<T> extends TaskOperator<T> {
  private static final long serialVersionUID = 1L;
  private static final long JOIN_PAUSE_MILLIS = 50;

  final Job job;
  final Role role;

  /** The native part's number, or 0. */
  transient long part;

  transient boolean hasInputEnded;

  PartOperator(Job job, Role role) {
    this.job = job;
    this.role = role;
  }

  /** Returns null while the table is being opened. */
  final byte[] askForTicket(byte[] restored) throws Exception {
    return ask(job.uid(job.host), new TicketRequest(this, restored));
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
  final long reserveMemory() throws Exception {
    JobLayout.OperatorSize size = job.layout.size(role);
    if (!job.layout.isManaged || size.maxBytes == 0) {
      return size.maxBytes;
    }
    return managedMemory().reserve(role.operatorName(), size.minBytes, size.maxBytes);
  }

  final void openPart(byte[] ticket, long memoryBytes) {
    int subtask = taskInfo().getIndexOfThisSubtask();
    String folder = Runtimes.temporaryFolder(taskManagerConfiguration(), subtask);
    part = Native.open(role, job.options(), ticket, subtask, memoryBytes, folder);
    NativeMetrics shown = new NativeMetrics(getMetricGroup());
    long pause = NativeMetrics.REFRESH_MILLIS;
    getProcessingTimeService().scheduleWithFixedDelay(now -> shown.refresh(part), pause, pause);
  }

  @Override
  public void close() throws Exception {
    try {
      Native.close(part);
      part = 0;
    } finally {
      managedMemory().release();
      super.close();
    }
  }
}
