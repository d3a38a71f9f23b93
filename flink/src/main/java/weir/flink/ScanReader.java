package weir.flink;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.core.io.InputStatus;
import org.apache.flink.table.data.RowData;
import org.apache.flink.types.RowKind;
import weir.flink.internal.ManagedMemory;
import weir.flink.internal.Runtimes;

/** Reads one split at a time. A second thread fetches the next batch while this one's rows go on. */
final class ScanReader implements SourceReader<RowData, Split> {
  private final Scan scan;
  private final SourceReaderContext context;
  private final Deque<Split> splits = new ArrayDeque<>();

  /** Only this thread uses {@link #reader}. */
  private final ExecutorService thread =
      Executors.newSingleThreadExecutor(work -> new Thread(work, Scan.OPERATOR));

  private final ManagedMemory memory;
  private final long reader;

  /**
   * The pending fetch of the current split's next batch, which gives null at the split's end. The
   * field is null between splits.
   */
  private CompletableFuture<Rows> fetched;

  private CompletableFuture<Void> assigned = new CompletableFuture<>();
  private Rows rows;
  private long passedOfSplit;
  private long passed;
  private boolean hasAllSplits;
  private volatile boolean isClosed;
  private volatile boolean isReading;
  private volatile long commitMillis;

  ScanReader(Scan scan, SourceReaderContext context) throws Exception {
    this.scan = scan;
    this.context = context;
    JobLayout.OperatorSize size = scan.plan.readers;
    memory = scan.plan.isManaged ? ManagedMemory.of(context) : null;
    long bytes = memory == null ? size.maxBytes : memory.reserve(Scan.OPERATOR, size.minBytes, size.maxBytes);
    try {
      String folder = Runtimes.temporaryFolder(context.getConfiguration(), context.getIndexOfSubtask());
      reader = Native.openReader(scan.options(), scan.schema(), scan.changes, bytes, folder);
    } catch (Exception failure) {
      // Flink gets no reader to close.
      if (memory != null) {
        memory.release();
      }
      throw failure;
    }
  }

  @Override
  public void start() {
    thread.execute(() -> Native.IS_CANCELLED.set(() -> isClosed));
    Scan.showLag(context.metricGroup(), "splitLatestCommit", () -> commitMillis, () -> isReading);
    if (splits.isEmpty()) {
      context.sendSplitRequest();
    }
  }

  @Override
  public InputStatus pollNext(ReaderOutput<RowData> output) throws Exception {
    if (passed >= scan.limit) {
      return InputStatus.END_OF_INPUT;
    }
    if (rows != null && rows.hasNext()) {
      if (scan.announcesDeletes && rows.nextKind() == RowKind.DELETE) {
        output.collect(rows.peekAsInsert());
      }
      // No checkpoint comes between the two rows of an update.
      while (pass(rows.next(), output) == RowKind.UPDATE_BEFORE) {}
      return InputStatus.MORE_AVAILABLE;
    }
    if (splits.isEmpty()) {
      return hasAllSplits ? InputStatus.END_OF_INPUT : InputStatus.NOTHING_AVAILABLE;
    }
    if (fetched == null) {
      begin(splits.getFirst());
    }
    if (!fetched.isDone()) {
      return InputStatus.NOTHING_AVAILABLE;
    }
    closeRows();
    rows = fetched.get();
    fetched = rows == null ? null : CompletableFuture.supplyAsync(this::fetch, thread);
    if (rows == null) {
      endSplit();
    }
    return InputStatus.MORE_AVAILABLE;
  }

  private RowKind pass(RowData row, ReaderOutput<RowData> output) {
    RowKind kind = row.getRowKind();
    output.collect(row);
    passedOfSplit++;
    passed++;
    return kind;
  }

  private void begin(Split split) {
    fetched =
        CompletableFuture.supplyAsync(
            () -> {
              commitMillis = Native.openSplit(reader, split.description, split.passedRows);
              isReading = true;
              return fetch();
            },
            thread);
  }

  private Rows fetch() {
    byte[] batch = Native.nextRows(reader);
    return batch == null ? null : new Rows(scan.columns, batch);
  }

  private void endSplit() {
    splits.removeFirst();
    passedOfSplit = 0;
    isReading = false;
    if (splits.isEmpty()) {
      assigned = new CompletableFuture<>();
      context.sendSplitRequest();
    }
  }

  @Override
  public CompletableFuture<Void> isAvailable() {
    if (splits.isEmpty() && !hasAllSplits) {
      return assigned;
    }
    boolean waits = fetched != null && (rows == null || !rows.hasNext());
    return waits ? fetched.handle((batch, error) -> null) : CompletableFuture.completedFuture(null);
  }

  @Override
  public void addSplits(List<Split> more) {
    splits.addAll(more);
    assigned.complete(null);
  }

  @Override
  public void notifyNoMoreSplits() {
    hasAllSplits = true;
    assigned.complete(null);
  }

  @Override
  public List<Split> snapshotState(long checkpoint) {
    List<Split> state = new ArrayList<>(splits);
    if (!state.isEmpty()) {
      state.set(0, new Split(state.get(0).description, state.get(0).passedRows + passedOfSplit));
    }
    return state;
  }

  private void closeRows() {
    if (rows != null) {
      rows.close();
      rows = null;
    }
  }

  @Override
  public void close() {
    isClosed = true;
    closeRows();
    if (fetched != null) {
      fetched.thenAccept(batch -> Optional.ofNullable(batch).ifPresent(Rows::close));
    }
    thread.execute(() -> Native.close(reader));
    thread.shutdown();
    Threads.awaitEnd(thread);
    if (memory != null) {
      memory.release();
    }
  }
}
