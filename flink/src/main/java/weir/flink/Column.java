package weir.flink;

import java.math.BigInteger;
import java.util.Arrays;
import java.util.BitSet;
import java.util.List;
import java.util.function.Consumer;
import org.apache.flink.table.data.ArrayData;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.MapData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.types.logical.DecimalType;
import org.apache.flink.table.types.logical.LogicalType;
import weir.flink.internal.DataTypes;

/**
 * Collects the values of one field of Flink's rows, nearly as Arrow lays them out. {@code columns.rs}
 * makes an array of them. Arrow's own vectors take several times as long for each value.
 */
final class Column {
  private enum Kind {
    BOOLEAN(1), BYTE(4), SHORT(4), INT(4), LONG(8), FLOAT(4), DOUBLE(8), DECIMAL(16), TIMESTAMP(8),
    TEXT(0), BINARY(0), ARRAY(0), MAP(0), ROW(0);

    /** The bytes of a value, if all have the same size. */
    final int width;

    Kind(int width) {
      this.width = width;
    }
  }

  private final Kind kind;
  private final String path;
  private final int precision;
  private final int scale;
  private final Column[] children;

  private final BitSet nulls = new BitSet();
  /** Where each string, array or map ends. */
  private final Bytes ends = new Bytes();

  private final Bytes values = new Bytes();
  private int count;

  /** Arrays and rows share no interface, so an element passes through a row of one field. */
  private final GenericRowData element = new GenericRowData(1);

  private final ArrayData.ElementGetter elementGetter;

  Column(LogicalType type, String path) {
    this.path = path;
    kind = kindOf(type);
    precision = kind == Kind.DECIMAL || kind == Kind.TIMESTAMP ? DataTypes.precision(type) : 0;
    scale = kind == Kind.DECIMAL ? ((DecimalType) type).getScale() : 0;
    elementGetter = ArrayData.createElementGetter(type.copy(true));
    if (kind == Kind.ROW) {
      children = fields(type, path + ".");
    } else if (kind == Kind.MAP) {
      Column keys = new Column(type.getChildren().get(0), path);
      children = new Column[] {keys, new Column(ArrowTypes.mapValue(type), path)};
    } else {
      children = type.getChildren().stream().map(it -> new Column(it, path)).toArray(Column[]::new);
    }
  }

  static Column[] fields(LogicalType record, String parent) {
    List<LogicalType> types = DataTypes.fieldTypes(record);
    List<String> names = DataTypes.fieldNames(record);
    Column[] fields = new Column[types.size()];
    Arrays.setAll(fields, it -> new Column(types.get(it), parent + names.get(it)));
    return fields;
  }

  private static Kind kindOf(LogicalType type) {
    switch (type.getTypeRoot()) {
      case BOOLEAN:
        return Kind.BOOLEAN;
      case TINYINT:
        return Kind.BYTE;
      case SMALLINT:
        return Kind.SHORT;
      case INTEGER:
      case DATE:
        return Kind.INT;
      case BIGINT:
        return Kind.LONG;
      case FLOAT:
        return Kind.FLOAT;
      case DOUBLE:
        return Kind.DOUBLE;
      case DECIMAL:
        return Kind.DECIMAL;
      case TIMESTAMP_WITHOUT_TIME_ZONE:
      case TIMESTAMP_WITH_LOCAL_TIME_ZONE:
        return Kind.TIMESTAMP;
      case CHAR:
      case VARCHAR:
        return Kind.TEXT;
      case BINARY:
      case VARBINARY:
        return Kind.BINARY;
      case ARRAY:
        return Kind.ARRAY;
      case MAP:
      case MULTISET:
        return Kind.MAP;
      default:
        return Kind.ROW;
    }
  }

  /** Adds a row's fields to {@code columns}, and returns about how many bytes they take. */
  static long addAll(Column[] columns, RowData row) {
    long bytes = 0;
    for (int field = 0; field < columns.length; field++) {
      bytes += columns[field].add(row, field);
    }
    return bytes;
  }

  /** Returns about how many bytes the value takes. */
  private long add(RowData row, int field) {
    if (row.isNullAt(field)) {
      return addNull();
    }
    count++;
    switch (kind) {
      case BOOLEAN:
        values.putBoolean(row.getBoolean(field));
        break;
      case BYTE:
        values.putInt(row.getByte(field));
        break;
      case SHORT:
        values.putInt(row.getShort(field));
        break;
      case INT:
        values.putInt(row.getInt(field));
        break;
      case LONG:
        values.putLong(row.getLong(field));
        break;
      case FLOAT:
        values.putInt(Float.floatToRawIntBits(row.getFloat(field)));
        break;
      case DOUBLE:
        values.putLong(Double.doubleToRawLongBits(row.getDouble(field)));
        break;
      case DECIMAL:
        putDecimal(row.getDecimal(field, precision, scale));
        break;
      case TIMESTAMP:
        TimestampData time = row.getTimestamp(field, precision);
        values.putLong(Math.multiplyExact(time.getMillisecond(), 1000) + time.getNanoOfMillisecond() / 1000);
        break;
      case TEXT:
        return endValue(values.putText(row.getString(field)));
      case BINARY:
        return endValue(values.put(row.getBinary(field)));
      case ARRAY:
        return addArray(row.getArray(field));
      case MAP:
        return addMap(row.getMap(field));
      default:
        return addAll(children, row.getRow(field, children.length));
    }
    return Long.BYTES;
  }

  long addNull() {
    nulls.set(count++);
    values.putZeros(kind.width);
    long bytes = Long.BYTES;
    if (kind == Kind.ROW) {
      for (Column child : children) {
        bytes += child.addNull();
      }
    } else if (kind.width == 0) {
      ends.putInt(children.length == 0 ? values.size() : children[0].count);
    }
    return bytes;
  }

  void addBoolean(boolean value) {
    count++;
    values.putBoolean(value);
  }

  /** Makes the last value of a column of booleans true. */
  void setLastTrue() {
    nulls.clear(count - 1);
    values.array()[count - 1] = 1;
  }

  private long endValue(int length) {
    ends.putInt(values.size());
    return Long.BYTES + (long) length;
  }

  private void putDecimal(DecimalData value) {
    if (value.isCompact() && value.scale() == scale) {
      long unscaled = value.toUnscaledLong();
      values.putLong(unscaled);
      values.putLong(unscaled >> (Long.SIZE - 1));
      return;
    }
    BigInteger unscaled = value.toBigDecimal().setScale(scale).unscaledValue();
    values.putLong(unscaled.longValue());
    values.putLong(unscaled.shiftRight(Long.SIZE).longValueExact());
  }

  private long addArray(ArrayData array) {
    long bytes = children[0].addElements(array);
    ends.putInt(children[0].count);
    return Long.BYTES + bytes;
  }

  private long addMap(MapData map) {
    long bytes = addArray(map.keyArray()) + children[1].addElements(map.valueArray());
    if (!children[0].nulls.isEmpty()) {
      throw new WeirException("field `" + path + "` has a null key. Give it a value");
    }
    return bytes;
  }

  private long addElements(ArrayData array) {
    long bytes = 0;
    for (int index = 0; index < array.size(); index++) {
      element.setField(0, elementGetter.getElementOrNull(array, index));
      bytes += add(element, 0);
    }
    return bytes;
  }

  /** Passes on the bits of the nulls, the ends and the values, and then those of each child. */
  void visitBuffers(Consumer<Bytes> visitor) {
    visitor.accept(new Bytes(nulls.toByteArray()));
    visitor.accept(ends);
    visitor.accept(values);
    Arrays.stream(children).forEach(child -> child.visitBuffers(visitor));
  }

  void clear() {
    count = 0;
    nulls.clear();
    ends.clear();
    values.clear();
    Arrays.stream(children).forEach(Column::clear);
  }
}
