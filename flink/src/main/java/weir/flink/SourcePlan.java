package weir.flink;

import java.io.Serializable;

/** What the native library has found out about a source and its table. */
final class SourcePlan implements Serializable {
  private static final long serialVersionUID = 1L;

  final boolean isStreaming;

  /** Whether the source gives updates and deletes. */
  final boolean hasUpdates;

  /** Whether it gives every row before it updates or deletes that row. */
  final boolean hasSnapshot;

  /** Whether the readers' memory comes out of Flink's managed memory. */
  final boolean isManaged;

  /** The parallelism, which is 0 for the job's, and the memory of each reader. */
  final JobLayout.OperatorSize readers;

  /** The enumerator's first state. */
  final byte[] state;

  /** Called from Rust. */
  SourcePlan(
      boolean isStreaming,
      boolean hasUpdates,
      boolean hasSnapshot,
      boolean isManaged,
      JobLayout.OperatorSize readers,
      byte[] state) {
    this.isStreaming = isStreaming;
    this.hasUpdates = hasUpdates;
    this.hasSnapshot = hasSnapshot;
    this.isManaged = isManaged;
    this.readers = readers;
    this.state = state;
  }
}
