package weir.flink.internal;

import java.util.List;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.core.memory.MemorySegment;
import org.apache.flink.core.memory.MemorySegmentFactory;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.binary.BinarySegmentUtils;
import org.apache.flink.table.data.binary.BinaryStringData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.utils.LogicalTypeChecks;
import org.apache.flink.table.types.logical.utils.LogicalTypeUtils;

/** Flink's types, and its strings without a copy of each. */
public final class DataTypes {
  private DataTypes() {}

  /** Makes strings that share one array of bytes. */
  public static final class Strings {
    private final MemorySegment[] segments;

    public Strings(byte[] bytes) {
      segments = new MemorySegment[] {MemorySegmentFactory.wrap(bytes)};
    }

    public StringData get(int start, int length) {
      return BinaryStringData.fromAddress(segments, start, length);
    }
  }

  public static int utf8Length(StringData text) {
    return ((BinaryStringData) text).getSizeInBytes();
  }

  public static void copyUtf8(StringData text, byte[] to, int at) {
    BinaryStringData binary = (BinaryStringData) text;
    MemorySegment[] segments = binary.getSegments();
    if (segments.length == 1 && !segments[0].isOffHeap()) {
      // For a short string, this is quicker than the segment's own copy.
      System.arraycopy(segments[0].getArray(), binary.getOffset(), to, at, binary.getSizeInBytes());
    } else {
      BinarySegmentUtils.copyToBytes(segments, binary.getOffset(), to, at, binary.getSizeInBytes());
    }
  }

  public static TypeInformation<RowData> ofRows(RowType columns) {
    return InternalTypeInfo.of(columns);
  }

  /** The names of a row's or a structured type's fields. */
  public static List<String> fieldNames(LogicalType record) {
    return LogicalTypeChecks.getFieldNames(record);
  }

  public static List<LogicalType> fieldTypes(LogicalType record) {
    return LogicalTypeChecks.getFieldTypes(record);
  }

  /** The class of a type's values. Flink's converters expect an array to have it as its own. */
  public static Class<?> valueClass(LogicalType type) {
    return LogicalTypeUtils.toInternalConversionClass(type);
  }

  public static int precision(LogicalType type) {
    return LogicalTypeChecks.getPrecision(type);
  }
}
