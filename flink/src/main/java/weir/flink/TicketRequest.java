package weir.flink;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.util.zip.DeflaterInputStream;
import java.util.zip.InflaterInputStream;
import org.apache.flink.runtime.execution.Environment;
import org.apache.flink.runtime.jobgraph.JobType;
import org.apache.flink.runtime.operators.coordination.CoordinationRequest;
import org.apache.flink.runtime.operators.coordination.CoordinationResponse;

/**
 * An operator's request for the job's ticket. The operator repeats it until the reply has a ticket.
 */
final class TicketRequest implements CoordinationRequest {
  private static final long serialVersionUID = 1L;

  final Role role;
  final int subtask;
  final int attempt;
  final boolean isBatch;

  /** The state is compressed, because Flink's RPC messages are limited to 10 MB by default. */
  private final byte[] restored;

  TicketRequest(Role role, Environment task, byte[] restored) throws IOException {
    this.role = role;
    subtask = task.getTaskInfo().getIndexOfThisSubtask();
    attempt = task.getTaskInfo().getAttemptNumber();
    isBatch = task.getJobType() == JobType.BATCH;
    try (InputStream deflated = new DeflaterInputStream(new ByteArrayInputStream(restored))) {
      this.restored = deflated.readAllBytes();
    }
  }

  /** The commit operator's state, or no bytes. */
  byte[] restored() throws IOException {
    try (InputStream state = new InflaterInputStream(new ByteArrayInputStream(restored))) {
      return state.readAllBytes();
    }
  }

  static final class Reply implements CoordinationResponse {
    private static final long serialVersionUID = 1L;

    /** Null while the table is being opened. */
    final byte[] ticket;

    Reply(byte[] ticket) {
      this.ticket = ticket;
    }
  }
}
