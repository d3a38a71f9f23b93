package weir.flink;

import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;

/** Passes the native enumerator's splits to the readers that ask. Flink calls it on one thread. */
final class ScanEnumerator implements SplitEnumerator<Split, byte[]> {
  private static final long POLL_MILLIS = 50;
  private static final byte[] DROPPED = {};

  private final SplitEnumeratorContext<Split> context;
  private final long enumerator;

  /**
   * Flink keeps each split that it has sent until the next checkpoint. A stream without checkpoints
   * would fill the heap with them, so it keeps none of their content, and restarts whole after a failure.
   */
  private final boolean dropsDescriptions;

  /** The subtasks that have passed all their rows on. */
  private final Set<Integer> idle = new TreeSet<>();

  private volatile long issuedMillis;
  private volatile long unassigned;

  ScanEnumerator(Scan scan, SplitEnumeratorContext<Split> context, byte[] state) {
    this.context = context;
    dropsDescriptions = scan.plan.isStreaming && !scan.hasCheckpoints;
    int parallelism = context.currentParallelism();
    enumerator =
        Native.openEnumerator(
            scan.options(), scan.schema(), scan.changes, scan.filter, state, parallelism, scan.hasCheckpoints);
  }

  @Override
  public void start() {
    context.metricGroup().setUnassignedSplitsGauge(() -> unassigned);
    Scan.showLag(context.metricGroup(), "issuedInstant", () -> issuedMillis, () -> issuedMillis > 0);
    context.callAsync(() -> null, (nothing, error) -> assign(), 0, POLL_MILLIS);
  }

  private void assign() {
    for (int subtask : List.copyOf(idle)) {
      // A subtask that has failed stays here until its splits come back.
      byte[] split = context.registeredReaders().containsKey(subtask) ? Native.assign(enumerator, subtask) : null;
      if (split == null) {
        continue;
      }
      idle.remove(subtask);
      if (split.length == 0) {
        context.signalNoMoreSplits(subtask);
      } else {
        Split given = new Split(split, 0);
        context.assignSplit(given, subtask);
        if (dropsDescriptions) {
          given.description = DROPPED;
        }
      }
    }
    issuedMillis = Native.issuedMillis(enumerator);
    unassigned = Native.unassignedSplits(enumerator);
  }

  @Override
  public void handleSplitRequest(int subtask, String host) {
    idle.add(subtask);
    assign();
  }

  @Override
  public void addSplitsBack(List<Split> splits, int subtask) {
    if (dropsDescriptions && !splits.isEmpty()) {
      throw new WeirException("a reader has failed in a job without checkpoints, so all tasks start again");
    }
    idle.remove(subtask);
    Native.addSplitsBack(enumerator, splits.stream().map(it -> it.description).toArray(byte[][]::new));
  }

  @Override
  public void addReader(int subtask) {}

  @Override
  public byte[] snapshotState(long checkpoint) {
    return Native.snapshotEnumerator(enumerator, checkpoint, idle.size() == context.currentParallelism());
  }

  @Override
  public void notifyCheckpointComplete(long checkpoint) {
    Native.completeCheckpoint(enumerator, checkpoint);
  }

  @Override
  public void close() {
    Native.close(enumerator);
  }
}
