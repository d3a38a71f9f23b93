package weir.flink;

import java.util.Arrays;
import java.util.List;
import org.apache.arrow.vector.BaseVariableWidthVector;
import org.apache.arrow.vector.BigIntVector;
import org.apache.arrow.vector.BitVector;
import org.apache.arrow.vector.DateDayVector;
import org.apache.arrow.vector.DecimalVector;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.Float4Vector;
import org.apache.arrow.vector.Float8Vector;
import org.apache.arrow.vector.IntVector;
import org.apache.arrow.vector.TimeStampVector;
import org.apache.arrow.vector.complex.ListVector;
import org.apache.arrow.vector.complex.MapVector;
import org.apache.arrow.vector.complex.StructVector;
import org.apache.flink.table.data.ArrayData;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.MapData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import weir.flink.internal.DataTypes;

/** Copies the values of Flink's rows into Arrow's vectors, which start out all null. */
final class Columns {
  /** Sets one position of a vector from a field that is not null. */
  private interface Setter {
    void set(int at, RowData row, int field);
  }

  /** Sets one position of a vector from an element of an array. */
  private interface ElementSetter {
    void set(int at, ArrayData array, int element);
  }

  /** The assumed size of a value, not counting the bytes of a string. */
  private static final int VALUE_BYTES = 8;

  private final Setter[] setters;
  private final DataTypes.StringBytes text = new DataTypes.StringBytes();
  private long bytes;

  Columns(RowType columns, List<FieldVector> vectors) {
    setters = setters(columns, vectors, "");
  }

  void set(int at, RowData row) {
    setAll(setters, at, row);
  }

  /** The approximate number of bytes that have been set since the count was last reset. */
  long bytes() {
    return bytes;
  }

  void resetCount() {
    bytes = 0;
  }

  private void setAll(Setter[] fields, int at, RowData row) {
    for (int field = 0; field < fields.length; field++) {
      if (!row.isNullAt(field)) {
        fields[field].set(at, row, field);
      }
    }
    bytes += (long) VALUE_BYTES * fields.length;
  }

  private Setter[] setters(LogicalType record, List<FieldVector> vectors, String parent) {
    List<LogicalType> types = DataTypes.fieldTypes(record);
    Setter[] fields = new Setter[types.size()];
    Arrays.setAll(
        fields, it -> setter(types.get(it), vectors.get(it), parent + vectors.get(it).getName()));
    return fields;
  }

  private Setter setter(LogicalType type, FieldVector to, String path) {
    switch (type.getTypeRoot()) {
      case BOOLEAN:
        return (at, row, field) -> ((BitVector) to).setSafe(at, row.getBoolean(field) ? 1 : 0);
      case TINYINT:
        return (at, row, field) -> ((IntVector) to).setSafe(at, row.getByte(field));
      case SMALLINT:
        return (at, row, field) -> ((IntVector) to).setSafe(at, row.getShort(field));
      case INTEGER:
        return (at, row, field) -> ((IntVector) to).setSafe(at, row.getInt(field));
      case BIGINT:
        return (at, row, field) -> ((BigIntVector) to).setSafe(at, row.getLong(field));
      case FLOAT:
        return (at, row, field) -> ((Float4Vector) to).setSafe(at, row.getFloat(field));
      case DOUBLE:
        return (at, row, field) -> ((Float8Vector) to).setSafe(at, row.getDouble(field));
      case DATE:
        return (at, row, field) -> ((DateDayVector) to).setSafe(at, row.getInt(field));
      case DECIMAL:
        return decimals((DecimalVector) to);
      case CHAR:
      case VARCHAR:
        return (at, row, field) -> setText((BaseVariableWidthVector) to, at, row.getString(field));
      case BINARY:
      case VARBINARY:
        return (at, row, field) -> {
          byte[] value = row.getBinary(field);
          setBytes((BaseVariableWidthVector) to, at, value, 0, value.length);
        };
      case TIMESTAMP_WITHOUT_TIME_ZONE:
      case TIMESTAMP_WITH_LOCAL_TIME_ZONE:
        return timestamps(DataTypes.precision(type), (TimeStampVector) to);
      case ARRAY:
        return arrays(type.getChildren().get(0), (ListVector) to, path);
      case MAP:
      case MULTISET:
        return maps(type, (MapVector) to, path);
      default:
        Setter[] fields = setters(type, to.getChildrenFromFields(), path + ".");
        return (at, row, field) -> {
          ((StructVector) to).setIndexDefined(at);
          setAll(fields, at, row.getRow(field, fields.length));
        };
    }
  }

  private static Setter decimals(DecimalVector to) {
    return (at, row, field) -> {
      DecimalData value = row.getDecimal(field, to.getPrecision(), to.getScale());
      if (value.isCompact() && value.scale() == to.getScale()) {
        to.setSafe(at, value.toUnscaledLong());
      } else {
        to.setSafe(at, value.toBigDecimal().setScale(to.getScale()));
      }
    };
  }

  private static Setter timestamps(int precision, TimeStampVector to) {
    return (at, row, field) -> {
      TimestampData value = row.getTimestamp(field, precision);
      long micros = Math.multiplyExact(value.getMillisecond(), 1000);
      to.setSafe(at, micros + value.getNanoOfMillisecond() / 1000);
    };
  }

  private void setText(BaseVariableWidthVector to, int at, StringData value) {
    text.load(value);
    setBytes(to, at, text.array, text.start, text.length);
  }

  private void setBytes(BaseVariableWidthVector to, int at, byte[] value, int start, int length) {
    to.setSafe(at, value, start, length);
    bytes += length;
  }

  private Setter arrays(LogicalType element, ListVector to, String path) {
    ElementSetter elements = elements(element, to.getDataVector(), path);
    return (at, row, field) -> {
      ArrayData array = row.getArray(field);
      int start = to.startNewValue(at);
      for (int index = 0; index < array.size(); index++) {
        elements.set(start + index, array, index);
      }
      to.endValue(at, array.size());
    };
  }

  private Setter maps(LogicalType type, MapVector to, String path) {
    StructVector entries = (StructVector) to.getDataVector();
    List<FieldVector> pair = entries.getChildrenFromFields();
    ElementSetter keys = elements(type.getChildren().get(0), pair.get(0), path);
    ElementSetter values = elements(ArrowTypes.mapValue(type), pair.get(1), path);
    return (at, row, field) -> {
      MapData map = row.getMap(field);
      ArrayData keyArray = map.keyArray();
      ArrayData valueArray = map.valueArray();
      int start = to.startNewValue(at);
      for (int index = 0; index < map.size(); index++) {
        if (keyArray.isNullAt(index)) {
          throw new WeirException("field `" + path + "` has a null key. Give it a value");
        }
        entries.setIndexDefined(start + index);
        keys.set(start + index, keyArray, index);
        values.set(start + index, valueArray, index);
      }
      to.endValue(at, map.size());
    };
  }

  /** Arrays and rows share no interface, so an element passes through a row of one field. */
  private ElementSetter elements(LogicalType type, FieldVector to, String path) {
    ArrayData.ElementGetter getter = ArrayData.createElementGetter(type.copy(true));
    Setter[] only = {setter(type, to, path)};
    GenericRowData holder = new GenericRowData(1);
    return (at, array, element) -> {
      holder.setField(0, getter.getElementOrNull(array, element));
      setAll(only, at, holder);
    };
  }
}
