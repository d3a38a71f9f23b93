package weir.flink;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.datastream.DataStreamSource;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;

/**
 * Reads an Apache Hudi table as a stream of rows, exactly once.
 *
 * <pre>{@code
 * DataStream<RowData> rows =
 *     WeirSource.from("s3a://lake/orders", rowType)
 *         .option("read.streaming.enabled", "true")
 *         .option("read.start-commit", "earliest")
 *         .addTo(environment);
 * }</pre>
 */
public final class WeirSource {
  private final Map<String, String> options = new HashMap<>();
  private final RowType columns;

  private WeirSource(RowType columns) {
    this.columns = columns;
  }

  /** Begins a source of these columns of the table at {@code path}. */
  public static WeirSource from(String path, RowType columns) {
    return new WeirSource(columns).option("path", path);
  }

  /** Sets an option, as a {@code WITH} clause would. */
  public WeirSource option(String name, String value) {
    options.put(Objects.requireNonNull(name), Objects.requireNonNull(value, name));
    return this;
  }

  /** Sets several options. */
  public WeirSource options(Map<String, String> more) {
    more.forEach(this::option);
    return this;
  }

  /**
   * Adds the source to a job, whose checkpointing must be set up by now. A stream of a table with a
   * key has the kinds {@code INSERT}, {@code UPDATE_AFTER} and {@code DELETE}.
   *
   * @throws ValidationException if an option or a column does not fit the table
   */
  public DataStreamSource<RowData> addTo(StreamExecutionEnvironment flink) {
    Configuration settings = Configuration.fromMap(flink.getConfiguration().toMap());
    settings.addAll(flink.getCheckpointConfig().toConfiguration());
    return Scan.plan(options, columns, List.of()).addTo(flink, settings);
  }
}
