package weir.flink;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.flink.annotation.Internal;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.ConfigOptions;
import org.apache.flink.table.catalog.ResolvedCatalogTable;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.factories.DynamicTableSinkFactory;
import org.apache.flink.table.factories.DynamicTableSourceFactory;
import org.apache.flink.table.types.logical.LogicalTypeFamily;
import org.apache.flink.table.types.logical.RowType;

/** The factory that Flink discovers for {@code 'connector' = 'weir'}. */
@Internal
public final class WeirTableFactory implements DynamicTableSinkFactory, DynamicTableSourceFactory {
  private static final ConfigOption<String> PATH =
      ConfigOptions.key("path").stringType().noDefaultValue();

  /** Called by Flink. */
  public WeirTableFactory() {}

  @Override
  public String factoryIdentifier() {
    return "weir";
  }

  @Override
  public Set<ConfigOption<?>> requiredOptions() {
    return Set.of(PATH);
  }

  /** This is empty, because the native library declares and checks the options. */
  @Override
  public Set<ConfigOption<?>> optionalOptions() {
    return Set.of();
  }

  @Override
  public DynamicTableSource createDynamicTableSource(Context context) {
    RowType columns = (RowType) context.getPhysicalRowDataType().getLogicalType();
    var key = context.getCatalogTable().getResolvedSchema().getPrimaryKey();
    List<String> keyColumns = key.map(it -> it.getColumns()).orElse(List.of());
    return new WeirTableSource(Scan.plan(options(context), columns, keyColumns), context.getConfiguration());
  }

  private static Map<String, String> options(Context context) {
    Map<String, String> options = new HashMap<>(context.getCatalogTable().getOptions());
    options.remove("connector");
    options.computeIfAbsent("write.tasks", name -> options.get("sink.parallelism"));
    options.computeIfAbsent("read.tasks", name -> options.get("scan.parallelism"));
    options.keySet().removeAll(Set.of("sink.parallelism", "scan.parallelism"));
    return options;
  }

  /** As in Hudi, the PRIMARY KEY and PARTITIONED BY clauses override the equivalent options. */
  @Override
  public DynamicTableSink createDynamicTableSink(Context context) {
    ResolvedCatalogTable table = context.getCatalogTable();
    RowType columns = (RowType) context.getPhysicalRowDataType().getLogicalType();
    Map<String, String> options = options(context);
    table
        .getResolvedSchema()
        .getPrimaryKey()
        .map(key -> String.join(",", key.getColumns()))
        .ifPresent(key -> options.put("hoodie.datasource.write.recordkey.field", key));
    List<String> partition = table.getPartitionKeys();
    if (!partition.isEmpty()) {
      options.put("hoodie.datasource.write.partitionpath.field", String.join(",", partition));
    }
    if (partition.size() == 1
        && columns.getTypeAt(columns.getFieldIndex(partition.get(0))).is(LogicalTypeFamily.TIMESTAMP)) {
      options.putIfAbsent("write.partition.format", "yyyyMMddHH");
    }
    boolean hasPrimaryKey = table.getResolvedSchema().getPrimaryKey().isPresent();
    return new WeirTableSink(options, columns, hasPrimaryKey, context.getConfiguration());
  }
}
