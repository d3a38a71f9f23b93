import java.net.InetSocketAddress;
import java.net.URI;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.hive.metastore.IHMSHandler;
import org.apache.hadoop.hive.metastore.TSetIpAddressProcessor;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/**
 * Serves a metastore on loopback, since Hive's own main method listens on every address. The
 * arguments are the port and Hive's major version.
 */
public final class StartMetastore {
  private static final String PACKAGE = "org.apache.hadoop.hive.metastore.";

  private StartMetastore() {}

  /** Stands in for S3. A metastore wants no more of a store than that its folders exist. */
  public static final class Folders extends RawLocalFileSystem {
    @Override
    public URI getUri() {
      return URI.create("s3://lake");
    }

    @Override
    public FileStatus getFileStatus(Path path) {
      return new FileStatus(0, true, 0, 0, 0, path);
    }

    @Override
    public FileStatus[] listStatus(Path path) {
      return new FileStatus[0];
    }

    @Override
    public boolean delete(Path path, boolean recursive) {
      throw new AssertionError("the metastore was told to delete " + path);
    }
  }

  public static void main(String[] arguments) throws Exception {
    Thread.currentThread().setContextClassLoader(Folders.class.getClassLoader());
    IHMSHandler handler = arguments[1].equals("2") ? handlerOfHive2() : handlerOfHive4();
    var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0]));
    var settings = new TThreadPoolServer.Args(new TServerSocket(address));
    new TThreadPoolServer(settings.processor(new TSetIpAddressProcessor<>(handler))).serve();
  }

  private static IHMSHandler handlerOfHive2() throws ReflectiveOperationException {
    Class<?> settings = Class.forName("org.apache.hadoop.hive.conf.HiveConf");
    return (IHMSHandler)
        Class.forName(PACKAGE + "HiveMetaStore")
            .getMethod("newRetryingHMSHandler", String.class, settings, boolean.class)
            .invoke(null, "tests", settings.getConstructor().newInstance(), false);
  }

  private static IHMSHandler handlerOfHive4() throws ReflectiveOperationException {
    Object settings =
        Class.forName(PACKAGE + "conf.MetastoreConf").getMethod("newMetastoreConf").invoke(null);
    Object handler =
        Class.forName(PACKAGE + "HMSHandler")
            .getConstructor(String.class, Configuration.class)
            .newInstance("tests", settings);
    return (IHMSHandler)
        Class.forName(PACKAGE + "HMSHandlerProxyFactory")
            .getMethod("getProxy", Configuration.class, IHMSHandler.class, boolean.class)
            .invoke(null, settings, handler, false);
  }
}
