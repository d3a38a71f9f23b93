import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.BigIntType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.VarCharType;
import weir.flink.WeirSink;
import weir.flink.WeirSource;

/**
 * A DataStream job that copies the table of {@code OrdersJob}. With the options {@code
 * read.streaming.enabled=true} and {@code read.start-commit=earliest}, it would keep the copy current.
 *
 * <pre>flink run --class CopyJob orders.jar /lake/orders /lake/copy</pre>
 */
public final class CopyJob {
  private CopyJob() {}

  public static void main(String[] arguments) throws Exception {
    RowType columns =
        RowType.of(
            new LogicalType[] {new BigIntType(false), new BigIntType(), VarCharType.STRING_TYPE},
            new String[] {"id", "version", "region"});
    StreamExecutionEnvironment flink = StreamExecutionEnvironment.getExecutionEnvironment();
    flink.enableCheckpointing(1000);

    DataStream<RowData> rows =
        WeirSource.from(arguments[0], columns).option("read.tasks", "2").addTo(flink).uid("orders");

    WeirSink.to(arguments[1], columns)
        .option("hoodie.datasource.write.recordkey.field", "id")
        .sinkFrom(rows);
    flink.execute("copy");
  }
}
