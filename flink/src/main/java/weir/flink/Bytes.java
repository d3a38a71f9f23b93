package weir.flink;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;
import java.util.Arrays;
import org.apache.flink.table.data.StringData;
import weir.flink.internal.DataTypes;

/** An array of bytes that grows at its end. Numbers are little-endian, as the native library's are. */
final class Bytes {
  private static final VarHandle INTS = viewAs(int[].class);
  private static final VarHandle LONGS = viewAs(long[].class);

  private byte[] array;
  private int size;

  Bytes() {
    this(new byte[0]);
  }

  Bytes(byte[] content) {
    array = content;
    size = content.length;
  }

  private static VarHandle viewAs(Class<?> numbers) {
    return MethodHandles.byteArrayViewVarHandle(numbers, ByteOrder.LITTLE_ENDIAN);
  }

  /** Only the first {@link #size} bytes count. */
  byte[] array() {
    return array;
  }

  int size() {
    return size;
  }

  /** Keeps the array, unless it is much larger than what it has just held. */
  void clear() {
    if (array.length / 4 > size) {
      array = new byte[size];
    }
    size = 0;
  }

  void putBoolean(boolean value) {
    int at = extend(1);
    array[at] = (byte) (value ? 1 : 0);
  }

  void putInt(int value) {
    int at = extend(Integer.BYTES);
    INTS.set(array, at, value);
  }

  void putLong(long value) {
    int at = extend(Long.BYTES);
    LONGS.set(array, at, value);
  }

  void putZeros(int length) {
    int at = extend(length);
    Arrays.fill(array, at, size, (byte) 0);
  }

  /** Returns the value's length. */
  int put(byte[] value) {
    int at = extend(value.length);
    System.arraycopy(value, 0, array, at, value.length);
    return value.length;
  }

  /** Returns the text's length in UTF-8. */
  int putText(StringData text) {
    int length = DataTypes.utf8Length(text);
    int at = extend(length);
    DataTypes.copyUtf8(text, array, at);
    return length;
  }

  /** Adds room for this many bytes, and returns where it begins. It may replace the array. */
  private int extend(int length) {
    int at = size;
    if (length > array.length - at) {
      array = Arrays.copyOf(array, Math.max(Math.addExact(at, length), 2 * at));
    }
    size = at + length;
    return at;
  }
}
