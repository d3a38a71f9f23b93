package weir.flink;

import weir.flink.internal.NonRecoverableException;

/** An error of the sink or the source, with a message that names the cause and the remedy. */
public class WeirException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  WeirException(String message) {
    super(message);
  }

  /** An error that a restart cannot fix. Flink tells that by its cause. */
  static final class NonRecoverable extends WeirException {
    private static final long serialVersionUID = 1L;

    NonRecoverable(String message) {
      super(message);
      initCause(new NonRecoverableException("a restart would not help"));
    }
  }
}
