package weir.flink;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.function.BooleanSupplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The Rust half. A part is held by its number until it is closed. Every method throws {@link
 * WeirException} for an error or a panic, and one that waits gives up when its thread is interrupted.
 */
final class Native {
  private static final Logger LOG = LoggerFactory.getLogger("weir");

  /** For a wait in an operator's {@code close}, which Flink does not interrupt. */
  static final ThreadLocal<BooleanSupplier> IS_CANCELLED =
      ThreadLocal.withInitial(() -> () -> false);

  static {
    load();
    start(LOG.isDebugEnabled());
  }

  private Native() {}

  private static void load() {
    String name = System.mapLibraryName("weir_flink");
    String system = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
    try (InputStream library = Native.class.getResourceAsStream(system + "/" + name)) {
      if (library == null) {
        throw new WeirException("this jar was not built for " + system + ". Build it on one");
      }
      Path copy = Files.createTempDirectory("weir").resolve(name);
      try {
        Files.copy(library, copy);
        System.load(copy.toString());
      } finally {
        Files.deleteIfExists(copy);
        Files.delete(copy.getParent());
      }
    } catch (IOException cause) {
      throw new UncheckedIOException("cannot unpack " + name + " into java.io.tmpdir", cause);
    }
  }

  /** Called from Rust. */
  private static void log(String level, String line) {
    switch (level) {
      case "ERROR":
        LOG.error(line);
        break;
      case "WARN":
        LOG.warn(line);
        break;
      case "INFO":
        LOG.info(line);
        break;
      default:
        LOG.debug(line);
    }
  }

  /** Called from Rust. */
  private static boolean isInterrupted() {
    return Thread.currentThread().isInterrupted() || IS_CANCELLED.get().getAsBoolean();
  }

  private static native void start(boolean isDebug);

  /** Checks the options, which are names and values in turn. */
  static native JobLayout layout(String[] options, byte[] schema, boolean warns);

  /** Takes the table over. {@code restored} is empty if there is no state. */
  static native long openCoordinator(
      String[] options, byte[] schema, String submission, byte[] restored);

  static native byte[] ticket(long coordinator);

  static native long openRouter(byte[] ticket, Changes changes);

  /** Takes a batch by the C data interface. A parcel's first four bytes say whom it is for. */
  static native byte[][] route(long router, long array, long schema);

  static native long open(
      Role role, String[] options, byte[] ticket, int number, long memoryBytes, String folder);

  /** Gives a parcel to an assigner, which returns those for write tasks, or to one of those. */
  static native byte[][] process(long subtask, byte[] parcel);

  /** Tells an assigner or a write task of a barrier. Its files are written in the background. */
  static native void notifyBarrier(long subtask, long checkpoint, boolean isAborted);

  /** Returns the sink's state, once all before the barrier is durable. */
  static native byte[] snapshot(long committer, long checkpoint, boolean hasInputEnded);

  static native void commit(long committer, long checkpoint);

  /** Writes a member's last files, or makes a worker's last pass. */
  static native void finish(long part);

  /** Calls {@link NativeMetrics#show} for each metric of a part. */
  static native void metrics(long part, NativeMetrics shown);

  /** Ends the part's threads and frees its memory. Does nothing to 0. */
  static native void close(long part);
}
