package weir.flink;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.UUID;
import org.apache.flink.api.connector.source.SourceSplit;

/** Some rows of one file group, and how many of them a reader has passed on. */
final class Split implements SourceSplit {
  /** Only the native library knows what this says. It is empty once the enumerator has dropped it. */
  byte[] description;

  final long passedRows;

  Split(byte[] description, long passedRows) {
    this.description = description;
    this.passedRows = passedRows;
  }

  @Override
  public String splitId() {
    return UUID.nameUUIDFromBytes(description).toString();
  }

  byte[] toBytes() {
    return ByteBuffer.allocate(Long.BYTES + description.length).putLong(passedRows).put(description).array();
  }

  static Split fromBytes(byte[] bytes) {
    return new Split(Arrays.copyOfRange(bytes, Long.BYTES, bytes.length), ByteBuffer.wrap(bytes).getLong());
  }

  @Override
  public String toString() {
    return splitId();
  }
}
