import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Map;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.flink.FlinkRowData;
import org.apache.paimon.flink.LogicalTypeConversion;
import org.apache.paimon.flink.action.CompactAction;
import org.apache.paimon.flink.sink.FlinkSinkBuilder;
import org.apache.paimon.format.FileFormat;
import org.apache.paimon.format.FormatReaderContext;
import org.apache.paimon.fs.Path;
import org.apache.paimon.fs.local.LocalFileIO;
import org.apache.paimon.options.Options;
import org.apache.paimon.reader.RecordReader;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.schema.SchemaManager;
import org.apache.paimon.table.FileStoreTableFactory;
import org.apache.paimon.types.DataTypeJsonParser;
import org.apache.paimon.types.RowType;
import weir.flink.WeirSink;

/**
 * Streams the Parquet files named as arguments into a new table, on Flink inside this JVM. With no
 * file, it compacts a Paimon table fully. The {@code bench.*} system properties describe it.
 */
public final class FlinkJob {
  private static final int TASKS = Integer.getInteger("bench.tasks");

  /** One permit for each row read. Sources and driver share the JVM, so a static reaches both. */
  private static final Semaphore UNCOMMITTED_ROWS = new Semaphore(0);

  private FlinkJob() {}

  public static void main(String[] files) throws Exception {
    Configuration settings = flinkSettings();
    settings.setString("execution.runtime-mode", files.length == 0 ? "BATCH" : "STREAMING");
    var flink = new StreamExecutionEnvironment(settings);
    if (files.length == 0) {
      compact(flink);
    } else {
      stream(flink, files, schema());
    }

    var cluster =
        new MiniCluster(
            new MiniClusterConfiguration.Builder()
                .setConfiguration(settings)
                .setNumSlotsPerTaskManager(TASKS)
                .build());
    try {
      cluster.start();
      double seconds = runToEnd(cluster, flink, files.length);
      Files.writeString(Paths.get(System.getProperty("bench.timing")), Double.toString(seconds));
    } finally {
      cluster.close();
    }
  }

  static Configuration flinkSettings() {
    var settings = new Configuration();
    settings.setString("parallelism.default", Integer.toString(TASKS));
    settings.setString("pipeline.object-reuse", "true");
    settings.setString("restart-strategy.type", "none");
    // Checkpoints follow the row count, as weir's commits do, and not the clock.
    settings.setString("execution.checkpointing.interval", "1 d");
    settings.setString("execution.checkpointing.dir", Paths.get("checkpoints").toUri().toString());
    // That of a stock task manager.
    settings.setString("taskmanager.memory.managed.size", "512m");
    settings.setString("rest.bind-port", "0");
    for (String key :
        new String[] {
          "rest.address", "rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host"
        }) {
      settings.setString(key, "127.0.0.1");
    }
    return settings;
  }

  private static Schema schema() {
    // "write-only" turns compaction off, as weir's table services are.
    var schema = Schema.newBuilder().option("write-only", "true");
    for (String column : System.getProperty("bench.columns").split(";")) {
      String[] nameAndType = column.split(" ");
      schema.column(nameAndType[0], DataTypeJsonParser.parseAtomicTypeSQLString(nameAndType[1]));
    }
    String key = System.getProperty("bench.key");
    if (key != null) {
      schema
          .primaryKey(key.split(","))
          .option("sequence.field", System.getProperty("bench.ordering"))
          .option("bucket", System.getProperty("bench.buckets"));
    }
    return schema.build();
  }

  @SuppressWarnings("deprecation")
  private static void stream(StreamExecutionEnvironment flink, String[] files, Schema schema)
      throws Exception {
    var columns = LogicalTypeConversion.toLogicalType(schema.rowType());
    var rows =
        flink.addSource(new FileSource(files, schema.rowType()), InternalTypeInfo.of(columns));
    var path = new Path(System.getProperty("bench.table"));
    if (Boolean.getBoolean("bench.weir")) {
      WeirSink.to(path.toString(), columns)
          .option("table.type", "MERGE_ON_READ")
          .option("hoodie.datasource.write.recordkey.field", System.getProperty("bench.key"))
          .option("ordering.fields", System.getProperty("bench.ordering"))
          .option("hoodie.bucket.index.num.buckets", System.getProperty("bench.buckets"))
          .option("hoodie.table.services.enabled", "false")
          .option("hoodie.embed.timeline.server.host", "127.0.0.1")
          .sinkFrom(rows);
    } else {
      new SchemaManager(LocalFileIO.create(), path).createTable(schema);
      var table = FileStoreTableFactory.create(LocalFileIO.create(), path);
      new FlinkSinkBuilder(table).forRowData(rows).build();
    }
  }

  /** The action finds its table in a catalog, so the path must end in {@code bench.db/NAME}. */
  private static void compact(StreamExecutionEnvironment flink) throws Exception {
    var table = new Path(System.getProperty("bench.table"));
    var catalog = Map.of("warehouse", table.getParent().getParent().toString());
    var action = new CompactAction("bench", table.getName(), catalog, Map.of());
    action.withFullCompaction(true).withStreamExecutionEnvironment(flink).build();
  }

  /** Returns the seconds from the job's submission to its end, which makes the last commit. */
  private static double runToEnd(MiniCluster cluster, StreamExecutionEnvironment flink, int commits)
      throws Exception {
    var graph = flink.getStreamGraph().getJobGraph();
    int commitRows = Integer.getInteger("bench.commit.rows");
    long start = System.nanoTime();
    var job = cluster.submitJob(graph).get().getJobID();
    var end = cluster.requestJobResult(job);
    int remaining = commits - 1;
    while (remaining > 0 && !end.isDone()) {
      if (UNCOMMITTED_ROWS.tryAcquire(commitRows, 10, TimeUnit.MILLISECONDS)) {
        // This fails if the job ends first, and then the job's own result tells.
        cluster.triggerCheckpoint(job).handle((checkpoint, failure) -> checkpoint).get();
        remaining--;
      }
    }
    var failure = end.get().getSerializedThrowable();
    if (failure.isPresent()) {
      throw failure.get();
    }
    return (System.nanoTime() - start) / 1e9;
  }

  /** Each task reads its share of the files with Paimon's columnar reader, the fastest at hand. */
  @SuppressWarnings("deprecation")
  private static final class FileSource
      extends org.apache.flink.streaming.api.functions.source.RichParallelSourceFunction<RowData> {
    private static final long serialVersionUID = 1L;
    private final String[] files;
    private final RowType columns;

    FileSource(String[] files, RowType columns) {
      this.files = files;
      this.columns = columns;
    }

    @Override
    public void run(SourceContext<RowData> context) throws Exception {
      var disk = LocalFileIO.create();
      var parquet = FileFormat.fromIdentifier("parquet", new Options());
      int task = getRuntimeContext().getTaskInfo().getIndexOfThisSubtask();
      for (int index = task; index < files.length; index += TASKS) {
        var path = new Path(files[index]);
        var file = new FormatReaderContext(disk, path, disk.getFileSize(path));
        try (var reader = parquet.createReaderFactory(columns, columns, null).createReader(file)) {
          RecordReader.RecordIterator<InternalRow> batch;
          while ((batch = reader.readBatch()) != null) {
            UNCOMMITTED_ROWS.release(emit(batch, context));
            batch.releaseBatch();
          }
        }
      }
    }

    private static int emit(
        RecordReader.RecordIterator<InternalRow> batch, SourceContext<RowData> context)
        throws Exception {
      int count = 0;
      synchronized (context.getCheckpointLock()) {
        for (InternalRow row; (row = batch.next()) != null; count++) {
          context.collect(asFlinkRow(row));
        }
      }
      return count;
    }

    /** Paimon's own adapter makes a BigDecimal of each decimal, a cost that is not the sink's. */
    private static RowData asFlinkRow(InternalRow row) {
      return new FlinkRowData(row) {
        @Override
        public DecimalData getDecimal(int position, int precision, int scale) {
          var decimal = row.getDecimal(position, precision, scale);
          return DecimalData.fromUnscaledLong(decimal.toUnscaledLong(), precision, scale);
        }
      };
    }

    /** The input is finite, and a failure ends the JVM. */
    @Override
    public void cancel() {}
  }
}
