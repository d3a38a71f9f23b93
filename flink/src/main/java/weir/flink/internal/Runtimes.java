package weir.flink.internal;

import org.apache.flink.FlinkVersion;
import org.apache.flink.configuration.ConfigConstants;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.ConfigurationUtils;
import org.apache.flink.configuration.GlobalConfiguration;

/** Facts about the Flink that runs this process. */
public final class Runtimes {
  private Runtimes() {}

  /** Flink 2.2 adds no materializer before a sink that takes retractions, even if one is needed. */
  public static boolean materializesRetractions() {
    return FlinkVersion.current().toString().startsWith("1.");
  }

  /** The settings in this process's {@code config.yaml}. */
  public static Configuration storedConfiguration() {
    String folder = System.getenv(ConfigConstants.ENV_FLINK_CONF_DIR);
    return folder == null ? new Configuration() : GlobalConfiguration.loadConfiguration(folder);
  }

  /** The folder in {@code io.tmp.dirs} that a subtask uses. */
  public static String temporaryFolder(Configuration taskManager, int subtask) {
    String[] folders = ConfigurationUtils.parseTempDirectories(taskManager);
    return folders[subtask % folders.length];
  }
}
