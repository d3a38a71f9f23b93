package weir.flink;

import org.apache.arrow.c.ArrowArray;
import org.apache.arrow.c.ArrowSchema;
import org.apache.arrow.c.Data;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.util.AutoCloseables;
import org.apache.arrow.vector.BitVector;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.flink.table.data.RowData;
import org.apache.flink.types.RowKind;

/** Gathers rows into Arrow batches, and sends each task its share of one as a single record. */
final class RouteOperator extends PartOperator<RowData> {
  private static final long serialVersionUID = 1L;
  private static final int ROWS_MAX = 8192;
  private static final int BYTES_MAX = 2 << 20;

  private final ChangelogOrder changes;
  private transient BufferAllocator allocator;
  private transient VectorSchemaRoot batch;
  private transient Columns columns;
  private transient BitVector deletes;
  private transient BitVector updateHalves;
  private transient int rows;

  RouteOperator(Job job, ChangelogOrder changes) {
    super(job, Role.ROUTE);
    this.changes = changes;
  }

  @Override
  public void open() throws Exception {
    part = Native.openRouter(waitForTicket(new byte[0]), changes);
    allocator = new RootAllocator();
    batch = VectorSchemaRoot.create(ArrowTypes.ofBatches(job.columns), allocator);
    batch.allocateNew();
    columns = new Columns(job.columns, batch.getFieldVectors());
    deletes = (BitVector) batch.getVector(ArrowTypes.DELETE_FLAG);
    updateHalves = (BitVector) batch.getVector(ArrowTypes.UPDATE_HALF);
  }

  @Override
  protected boolean mayRunTwice() {
    return true;
  }

  @Override
  protected void process(RowData row) {
    RowKind kind = row.getRowKind();
    boolean isRetraction = kind == RowKind.UPDATE_BEFORE;
    columns.set(rows, row);
    if (isRetraction || kind == RowKind.DELETE) {
      deletes.setSafe(rows, 1);
    }
    if (isRetraction || kind == RowKind.UPDATE_AFTER) {
      updateHalves.setSafe(rows, isRetraction ? 1 : 0);
    }
    // A retraction stays in one batch with its update, unless none follows.
    int slack = isRetraction ? 2 : 1;
    if (++rows >= slack * ROWS_MAX || columns.bytes() >= slack * BYTES_MAX) {
      send();
    }
  }

  private void send() {
    if (rows == 0) {
      return;
    }
    batch.setRowCount(rows);
    byte[][] messages;
    try (ArrowArray array = ArrowArray.allocateNew(allocator);
        ArrowSchema schema = ArrowSchema.allocateNew(allocator)) {
      Data.exportVectorSchemaRoot(allocator, batch, null, array, schema);
      messages = Native.route(part, array.memoryAddress(), schema.memoryAddress());
    }
    batch.getFieldVectors().forEach(FieldVector::reset);
    columns.resetCount();
    rows = 0;
    emit(messages);
  }

  @Override
  public void prepareSnapshotPreBarrier(long checkpoint) {
    send();
  }

  @Override
  public void finish() {
    send();
  }

  @Override
  public void close() throws Exception {
    AutoCloseables.close(super::close, batch, allocator);
  }
}
