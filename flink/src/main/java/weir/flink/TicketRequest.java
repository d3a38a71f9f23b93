package weir.flink;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.Serializable;
import java.util.zip.DeflaterInputStream;
import java.util.zip.InflaterInputStream;

/**
 * An operator's request for the job's ticket. The operator repeats it until the reply has a ticket.
 */
final class TicketRequest implements Serializable {
  private static final long serialVersionUID = 1L;

  final Role role;
  final int subtask;
  final int attempt;
  final boolean isBatch;

  /** The parallelism of the operators before and after this one, as the scheduler has set it. */
  final int parallelismBefore;

  final int parallelismAfter;

  /** Whether the restored checkpoint was taken after the end of the input. */
  final boolean hasInputEnded;

  /** The state is compressed, because Flink's RPC messages are limited to 10 MB by default. */
  private final byte[] restored;

  TicketRequest(PartOperator<?> operator, byte[] restored) throws IOException {
    role = operator.role;
    hasInputEnded = operator.hasInputEnded;
    subtask = operator.taskInfo().getIndexOfThisSubtask();
    attempt = operator.taskInfo().getAttemptNumber();
    isBatch = operator.isBatch();
    // Between the sink's operators, every subtask is connected to every subtask.
    parallelismBefore = operator.inputChannels();
    parallelismAfter = operator.outputChannels();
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
}
