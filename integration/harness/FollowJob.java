import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.types.logical.BigIntType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.VarCharType;
import weir.flink.WeirSink;
import weir.flink.WeirSource;

/** Starts a DataStream job that keeps a copy of a table current, and leaves it running. */
public final class FollowJob {
  private FollowJob() {}

  public static void main(String[] arguments) throws Exception {
    LogicalType[] types = {new BigIntType(false), new BigIntType(), VarCharType.STRING_TYPE};
    RowType columns = RowType.of(types, new String[] {"id", "version", "region"});
    var flink = StreamExecutionEnvironment.getExecutionEnvironment();
    var rows =
        WeirSource.from(arguments[0], columns)
            .option("read.streaming.enabled", "true")
            .option("read.start-commit", "earliest")
            .addTo(flink);

    WeirSink.to(arguments[1], columns)
        .option("hoodie.datasource.write.recordkey.field", "id")
        .sinkFrom(rows);
    flink.executeAsync();
  }
}
