package weir.flink;

import java.io.Serializable;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.UUID;
import java.util.stream.Stream;
import org.apache.commons.codec.digest.MurmurHash3;
import org.apache.flink.runtime.jobgraph.OperatorID;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.types.logical.RowType;

/**
 * The configuration that all operators of one sink share: its options, its columns and its layout.
 */
final class Job implements Serializable {
  private static final long serialVersionUID = 1L;

  final RowType columns;
  final String submission = UUID.randomUUID().toString();
  final JobLayout layout;
  private final TreeMap<String, String> options;

  /** Fails if an option or a column's type cannot work, and names it. */
  Job(Map<String, String> options, RowType columns, boolean warns) {
    this.options = new TreeMap<>(options);
    this.columns = columns;
    try {
      layout = Native.layout(options(), schema(), warns);
    } catch (WeirException fault) {
      throw new ValidationException(fault.getMessage());
    }
  }

  String[] options() {
    return options.entrySet().stream()
        .flatMap(option -> Stream.of(option.getKey(), option.getValue()))
        .toArray(String[]::new);
  }

  /** Returns the options, with a default value for one more. */
  String[] optionsWith(String name, String value) {
    Stream<String> more = options.containsKey(name) ? Stream.of() : Stream.of(name, value);
    return Stream.concat(Arrays.stream(options()), more).toArray(String[]::new);
  }

  byte[] schema() {
    return ArrowTypes.declared(columns).serializeAsMessage();
  }

  boolean overwrites() {
    return Stream.of("write.operation", "hoodie.datasource.write.operation")
        .anyMatch(it -> options.getOrDefault(it, "").toLowerCase(Locale.ROOT).contains("overwrite"));
  }

  /**
   * The operator's uid. Flink finds the sink's state by it, so it depends only on the table's path.
   */
  String uid(Role role) {
    return role.operatorName() + ":" + options.get("path").trim().replaceAll("^\\w+:/*|^/+|/+$", "");
  }

  /** The commit operator's id, computed the way in which Flink derives it from the uid. */
  OperatorID coordinator() {
    long[] hash = MurmurHash3.hash128x64(uid(Role.COMMIT).getBytes(StandardCharsets.UTF_8));
    ByteBuffer bytes = ByteBuffer.allocate(16).order(ByteOrder.LITTLE_ENDIAN);
    return new OperatorID(bytes.putLong(hash[0]).putLong(hash[1]).array());
  }
}
