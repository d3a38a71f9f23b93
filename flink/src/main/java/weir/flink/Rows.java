package weir.flink;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.reflect.Array;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.BaseVariableWidthVector;
import org.apache.arrow.vector.BitVector;
import org.apache.arrow.vector.DecimalVector;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.Float4Vector;
import org.apache.arrow.vector.IntVector;
import org.apache.arrow.vector.UInt1Vector;
import org.apache.arrow.vector.complex.ListVector;
import org.apache.arrow.vector.complex.MapVector;
import org.apache.arrow.vector.ipc.ArrowStreamReader;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.GenericMapData;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.RowKind;
import weir.flink.internal.DataTypes;

/** Makes Flink's rows of one Arrow batch. They refer only to the heap, so they outlive the batch. */
final class Rows implements AutoCloseable {
  private static final BufferAllocator ALLOCATOR = new RootAllocator();
  private static final RowKind[] KINDS = {
    RowKind.INSERT, RowKind.UPDATE_BEFORE, RowKind.UPDATE_AFTER, RowKind.DELETE
  };
  private static final int MICROSECOND_DIGITS = 6;

  /** Gets the value at one position of a vector. */
  private interface Getter {
    Object get(int at);
  }

  private final ArrowStreamReader stream;
  private final Getter[] columns;
  private final UInt1Vector kinds;
  private final int count;
  private int next;

  Rows(RowType type, byte[] bytes) {
    stream = new ArrowStreamReader(new ByteArrayInputStream(bytes), ALLOCATOR);
    try {
      stream.loadNextBatch();
      List<FieldVector> vectors = stream.getVectorSchemaRoot().getFieldVectors();
      columns = getters(type, vectors, "");
      kinds = (UInt1Vector) vectors.get(columns.length);
      count = kinds.getValueCount();
    } catch (IOException cause) {
      throw new UncheckedIOException(cause);
    }
  }

  boolean hasNext() {
    return next < count;
  }

  RowKind nextKind() {
    return KINDS[kinds.get(next)];
  }

  RowData peekAsInsert() {
    return row(columns, next);
  }

  RowData next() {
    RowData row = peekAsInsert();
    row.setRowKind(nextKind());
    next++;
    return row;
  }

  @Override
  public void close() {
    try {
      stream.close();
    } catch (IOException cause) {
      throw new UncheckedIOException(cause);
    }
  }

  private static GenericRowData row(Getter[] fields, int at) {
    GenericRowData row = new GenericRowData(fields.length);
    for (int field = 0; field < fields.length; field++) {
      row.setField(field, fields[field].get(at));
    }
    return row;
  }

  private static Getter[] getters(LogicalType record, List<FieldVector> vectors, String parent) {
    List<LogicalType> types = DataTypes.fieldTypes(record);
    Getter[] fields = new Getter[types.size()];
    Arrays.setAll(fields, it -> getter(types.get(it), vectors.get(it), parent + vectors.get(it).getName()));
    return fields;
  }

  private static Getter getter(LogicalType type, FieldVector from, String path) {
    Getter values = values(type, from, path);
    if (from.getNullCount() == 0) {
      return values;
    }
    return at -> {
      if (from.isNull(at) && !type.isNullable()) {
        throw new WeirException.NonRecoverable(
            "the table has a null in `" + path + "`, which is declared NOT NULL. Let it have nulls");
      }
      return from.isNull(at) ? null : values.get(at);
    };
  }

  private static Getter values(LogicalType type, FieldVector from, String path) {
    switch (type.getTypeRoot()) {
      case BOOLEAN:
        return at -> ((BitVector) from).get(at) != 0;
      case TINYINT:
        return at -> (byte) narrow(((IntVector) from).get(at), Byte.MAX_VALUE, path);
      case SMALLINT:
        return at -> (short) narrow(((IntVector) from).get(at), Short.MAX_VALUE, path);
      case INTEGER:
      case DATE:
        int[] ints = new int[from.getValueCount()];
        data(from, Integer.BYTES * ints.length).asIntBuffer().get(ints);
        return at -> ints[at];
      case BIGINT:
        long[] longs = longs(from);
        return at -> longs[at];
      case FLOAT:
        return ((Float4Vector) from)::get;
      case DOUBLE:
        double[] doubles = new double[from.getValueCount()];
        data(from, Double.BYTES * doubles.length).asDoubleBuffer().get(doubles);
        return at -> doubles[at];
      case DECIMAL:
        return decimals((DecimalVector) from);
      case CHAR:
      case VARCHAR:
        return strings((BaseVariableWidthVector) from);
      case BINARY:
      case VARBINARY:
        return from::getObject;
      case TIMESTAMP_WITHOUT_TIME_ZONE:
      case TIMESTAMP_WITH_LOCAL_TIME_ZONE:
        return timestamps(longs(from), DataTypes.precision(type));
      case ARRAY:
        return arrays(type, (ListVector) from, path);
      case MAP:
      case MULTISET:
        return maps(type, (MapVector) from, path);
      default:
        Getter[] fields = getters(type, from.getChildrenFromFields(), path + ".");
        return at -> row(fields, at);
    }
  }

  /** Copying a whole buffer is faster than Arrow's getters, which check each position twice. */
  private static ByteBuffer data(FieldVector from, int length) {
    return from.getDataBuffer().nioBuffer(0, length).order(ByteOrder.nativeOrder());
  }

  private static long[] longs(FieldVector from) {
    long[] values = new long[from.getValueCount()];
    data(from, Long.BYTES * values.length).asLongBuffer().get(values);
    return values;
  }

  private static int narrow(int value, int max, String path) {
    if (value > max || value < -max - 1) {
      throw new WeirException.NonRecoverable(
          "the table has " + value + " in `" + path + "`, which does not fit its type. Declare it as INT");
    }
    return value;
  }

  private static Getter decimals(DecimalVector from) {
    int precision = from.getPrecision();
    int scale = from.getScale();
    if (!DecimalData.isCompact(precision)) {
      return at -> DecimalData.fromBigDecimal(from.getObject(at), precision, scale);
    }
    // The value fits into the first half of its 128 bits.
    long width = DecimalVector.TYPE_WIDTH;
    return at -> DecimalData.fromUnscaledLong(from.getDataBuffer().getLong(at * width), precision, scale);
  }

  private static Getter strings(BaseVariableWidthVector from) {
    int[] offsets = new int[from.getValueCount() + 1];
    if (from.getValueCount() > 0) {
      ByteBuffer buffer = from.getOffsetBuffer().nioBuffer(0, Integer.BYTES * offsets.length);
      buffer.order(ByteOrder.nativeOrder()).asIntBuffer().get(offsets);
    }
    byte[] bytes = new byte[offsets[offsets.length - 1]];
    data(from, bytes.length).get(bytes);
    DataTypes.Strings strings = new DataTypes.Strings(bytes);
    return at -> strings.get(offsets[at], offsets[at + 1] - offsets[at]);
  }

  /** As in a cast, the digits beyond the declared precision are dropped. */
  private static Getter timestamps(long[] micros, int precision) {
    long step = (long) Math.pow(10, MICROSECOND_DIGITS - precision);
    return at -> {
      long time = Math.floorDiv(micros[at], step) * step;
      return TimestampData.fromEpochMillis(Math.floorDiv(time, 1000), Math.floorMod(time, 1000) * 1000);
    };
  }

  private static Getter arrays(LogicalType type, ListVector from, String path) {
    Getter elements = getter(type.getChildren().get(0), from.getDataVector(), path);
    Class<?> elementClass = DataTypes.valueClass(type.getChildren().get(0));
    return at -> {
      int start = from.getElementStartIndex(at);
      var values = (Object[]) Array.newInstance(elementClass, from.getElementEndIndex(at) - start);
      Arrays.setAll(values, index -> elements.get(start + index));
      return new GenericArrayData(values);
    };
  }

  private static Getter maps(LogicalType type, MapVector from, String path) {
    List<FieldVector> pair = from.getDataVector().getChildrenFromFields();
    Getter keys = getter(type.getChildren().get(0), pair.get(0), path);
    Getter values = getter(ArrowTypes.mapValue(type), pair.get(1), path);
    return at -> {
      Map<Object, Object> map = new LinkedHashMap<>();
      for (int entry = from.getElementStartIndex(at); entry < from.getElementEndIndex(at); entry++) {
        map.put(keys.get(entry), values.get(entry));
      }
      return new GenericMapData(map);
    };
  }
}
