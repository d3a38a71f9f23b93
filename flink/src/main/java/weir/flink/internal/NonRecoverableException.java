package weir.flink.internal;

import org.apache.flink.runtime.throwable.ThrowableAnnotation;
import org.apache.flink.runtime.throwable.ThrowableType;

/** An error that a restart cannot fix, so Flink does not try one. */
@ThrowableAnnotation(ThrowableType.NonRecoverableError)
public final class NonRecoverableException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  public NonRecoverableException(String message) {
    super(message);
  }
}
