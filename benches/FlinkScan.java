import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.types.Row;

/**
 * Runs the statements in its arguments on Flink inside this JVM. The last is a query with one row,
 * which goes to the file {@code result}. The seconds of its job go to the file {@code timing}.
 */
public final class FlinkScan {
  private FlinkScan() {}

  public static void main(String[] statements) throws Exception {
    Configuration settings = FlinkJob.flinkSettings();
    settings.setString("execution.runtime-mode", "BATCH");
    settings.removeKey("execution.checkpointing.interval");
    TableEnvironment tables = TableEnvironment.create(settings);
    TableResult result = null;
    for (String statement : statements) {
      result = tables.executeSql(statement);
    }
    var end = result.getJobClient().orElseThrow().getJobExecutionResult();
    Row row = result.collect().next();
    var values = IntStream.range(0, row.getArity()).mapToObj(at -> String.valueOf(row.getField(at)));
    Files.writeString(Path.of("result"), values.collect(Collectors.joining("\n")));
    Files.writeString(Path.of("timing"), Double.toString(end.get().getNetRuntime() / 1000.0));
  }
}
