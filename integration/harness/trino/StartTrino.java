import io.trino.server.Server;

/** Starts Trino's server, whose jars have no main method. The argument is the version to report. */
public final class StartTrino {
  private StartTrino() {}

  public static void main(String[] arguments) {
    new Server().start(arguments[0]);
  }
}
