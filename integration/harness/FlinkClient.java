package weir.flink;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.GlobalConfiguration;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.util.ExceptionUtils;

/**
 * Submits the SQL scripts whose paths come on standard input, and leaves each outcome beside its
 * script. One JVM serves all tests, since the planner is slow to start.
 */
public final class FlinkClient {
  private FlinkClient() {}

  public static void main(String[] none) throws Exception {
    var paths = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String path; (path = paths.readLine()) != null; ) {
      String outcome;
      try {
        outcome = run(Files.readString(Path.of(path)).split(";\n"));
      } catch (RuntimeException refusal) {
        outcome = ExceptionUtils.stringifyException(refusal);
      }
      Path partial = Files.writeString(Path.of(path + ".partial"), outcome);
      Files.move(partial, Path.of(path + ".outcome"));
    }
  }

  /** Returns the id of the job that the last statement submits. */
  private static String run(String[] statements) {
    Configuration settings = GlobalConfiguration.loadConfiguration();
    settings.setString("execution.target", "remote");
    int next = 0;
    for (; statements[next].startsWith("SET "); next++) {
      String[] setting = statements[next].substring("SET ".length()).split("=", 2);
      if (setting[1].isEmpty()) {
        settings.removeKey(setting[0]);
      } else {
        settings.setString(setting[0], setting[1]);
      }
    }
    if (statements[next].equals("PANIC")) {
      // No input makes the sink panic, but using a part that is not open does.
      Native.ticket(-1);
    }
    TableEnvironment tables = TableEnvironment.create(settings);
    TableResult result = null;
    for (; next < statements.length; next++) {
      result = tables.executeSql(statements[next]);
    }
    return result.getJobClient().orElseThrow().getJobID().toString();
  }
}
