package weir.flink;

import java.util.concurrent.ExecutorService;
import java.util.concurrent.TimeUnit;

/** Ends the connector's own threads. */
final class Threads {
  private static final long CLOSING_SECONDS = 30;

  private Threads() {}

  /** Waits for an executor that has been shut down, and interrupts it if that takes too long. */
  static void awaitEnd(ExecutorService thread) {
    try {
      thread.awaitTermination(CLOSING_SECONDS, TimeUnit.SECONDS);
    } catch (InterruptedException interrupt) {
      Thread.currentThread().interrupt();
    } finally {
      thread.shutdownNow();
    }
  }
}
