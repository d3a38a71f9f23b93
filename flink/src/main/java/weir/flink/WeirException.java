package weir.flink;

import org.apache.flink.runtime.throwable.ThrowableAnnotation;
import org.apache.flink.runtime.throwable.ThrowableType;

/** An error of the sink, with a message that names the cause and the remedy. */
public class WeirException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  WeirException(String message) {
    super(message);
  }

  /** An error that a restart cannot fix, so Flink does not try one. */
  @ThrowableAnnotation(ThrowableType.NonRecoverableError)
  static final class NonRecoverable extends WeirException {
    private static final long serialVersionUID = 1L;

    NonRecoverable(String message) {
      super(message);
    }
  }
}
