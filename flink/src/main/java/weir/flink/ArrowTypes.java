package weir.flink;

import java.util.ArrayList;
import java.util.List;
import org.apache.arrow.vector.types.DateUnit;
import org.apache.arrow.vector.types.FloatingPointPrecision;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.FieldType;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.types.logical.DecimalType;
import org.apache.flink.table.types.logical.IntType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.LogicalTypeFamily;
import org.apache.flink.table.types.logical.LogicalTypeRoot;
import org.apache.flink.table.types.logical.RowType;
import weir.flink.internal.DataTypes;

/** Flink's types as Arrow's, in the forms that Hudi stores. */
final class ArrowTypes {
  static final String DELETE_FLAG = "_hoodie_is_deleted";
  static final String UPDATE_HALF = "_weir_update_half";

  private static final int MICROSECOND_DIGITS = 6;

  private final boolean isOfBatches;

  private ArrowTypes(boolean isOfBatches) {
    this.isOfBatches = isOfBatches;
  }

  static Schema declared(RowType columns) {
    return new Schema(new ArrowTypes(false).fields(columns, ""));
  }

  /**
   * The schema of the batches. Every field is nullable, because a delete may have only its key. The
   * native sink refuses other nulls, and names the field.
   */
  static Schema ofBatches(RowType columns) {
    List<Field> fields = new ArrowTypes(true).fields(columns, "");
    if (columns.getFieldIndex(DELETE_FLAG) < 0) {
      fields.add(Field.nullable(DELETE_FLAG, ArrowType.Bool.INSTANCE));
    }
    fields.add(Field.nullable(UPDATE_HALF, ArrowType.Bool.INSTANCE));
    return new Schema(fields);
  }

  /** The schema in which the source gets its rows. Nulls are refused when they become Flink's rows. */
  static Schema ofSource(RowType columns) {
    return new Schema(new ArrowTypes(true).fields(columns, ""));
  }

  /** A multiset is a map from its elements to their counts. */
  static LogicalType mapValue(LogicalType map) {
    return map.getChildren().size() > 1 ? map.getChildren().get(1) : new IntType(false);
  }

  private List<Field> fields(LogicalType record, String parent) {
    List<Field> fields = new ArrayList<>();
    for (String name : DataTypes.fieldNames(record)) {
      LogicalType type = DataTypes.fieldTypes(record).get(fields.size());
      if (parent.isEmpty() && name.equals(DELETE_FLAG) && !type.is(LogicalTypeRoot.BOOLEAN)) {
        throw refusal(name, type, "Make it a BOOLEAN");
      }
      fields.add(field(name, type, parent + name));
    }
    return fields;
  }

  private Field field(String name, LogicalType type, String path) {
    List<Field> children = List.of();
    ArrowType arrow;
    switch (type.getTypeRoot()) {
      case ARRAY:
        arrow = ArrowType.List.INSTANCE;
        children = List.of(field("element", type.getChildren().get(0), path));
        break;
      case MAP:
      case MULTISET:
        if (!type.getChildren().get(0).is(LogicalTypeFamily.CHARACTER_STRING)) {
          throw refusal(path, type, "Cast its keys to STRING");
        }
        arrow = new ArrowType.Map(false);
        Field key = Field.notNullable("key", ArrowType.Utf8.INSTANCE);
        List<Field> pair = List.of(key, field("value", mapValue(type), path));
        FieldType entry = FieldType.notNullable(ArrowType.Struct.INSTANCE);
        children = List.of(new Field("entries", entry, pair));
        break;
      case ROW:
      case STRUCTURED_TYPE:
        arrow = ArrowType.Struct.INSTANCE;
        children = fields(type, path + ".");
        break;
      default:
        arrow = scalar(type, path);
    }
    boolean isNullable = isOfBatches || type.isNullable();
    return new Field(name, new FieldType(isNullable, arrow, null), children);
  }

  private ArrowType scalar(LogicalType type, String path) {
    switch (type.getTypeRoot()) {
      case BOOLEAN:
        return ArrowType.Bool.INSTANCE;
      case TINYINT:
      case SMALLINT:
      case INTEGER:
        return new ArrowType.Int(Integer.SIZE, true);
      case BIGINT:
        return new ArrowType.Int(Long.SIZE, true);
      case FLOAT:
        return new ArrowType.FloatingPoint(FloatingPointPrecision.SINGLE);
      case DOUBLE:
        return new ArrowType.FloatingPoint(FloatingPointPrecision.DOUBLE);
      case DECIMAL:
        DecimalType decimal = (DecimalType) type;
        return new ArrowType.Decimal(decimal.getPrecision(), decimal.getScale(), 128);
      case CHAR:
      case VARCHAR:
        return ArrowType.Utf8.INSTANCE;
      case BINARY:
      case VARBINARY:
        return ArrowType.Binary.INSTANCE;
      case DATE:
        return new ArrowType.Date(DateUnit.DAY);
      case TIMESTAMP_WITHOUT_TIME_ZONE:
      case TIMESTAMP_WITH_LOCAL_TIME_ZONE:
        if (DataTypes.precision(type) > MICROSECOND_DIGITS) {
          throw refusal(path, type, "Cast it to 6 digits or fewer");
        }
        // The table stores instants. A TIMESTAMP comes without a zone, and so gets the table's.
        boolean isLocal = isOfBatches && type.is(LogicalTypeRoot.TIMESTAMP_WITHOUT_TIME_ZONE);
        return new ArrowType.Timestamp(
            org.apache.arrow.vector.types.TimeUnit.MICROSECOND, isLocal ? null : "UTC");
      default:
        throw refusal(path, type, "Cast it to a string or a number");
    }
  }

  private static ValidationException refusal(String path, LogicalType type, String remedy) {
    return new ValidationException(
        String.format(
            "column `%s` has type %s, which Hudi on Spark cannot store. %s",
            path, type.asSummaryString(), remedy));
  }
}
