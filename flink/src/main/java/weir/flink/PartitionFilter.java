package weir.flink;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.flink.table.expressions.CallExpression;
import org.apache.flink.table.expressions.FieldReferenceExpression;
import org.apache.flink.table.expressions.ResolvedExpression;
import org.apache.flink.table.expressions.ValueLiteralExpression;
import org.apache.flink.table.functions.BuiltInFunctionDefinitions;
import org.apache.flink.table.functions.FunctionDefinition;
import org.apache.flink.table.types.logical.LogicalTypeRoot;

/**
 * Turns a query's conditions into clauses by which partitions are skipped. A clause holds if any of
 * its comparisons does, and lists the column, the operator and the value of each in turn.
 */
final class PartitionFilter {
  private static final Map<FunctionDefinition, String> OPERATORS =
      Map.of(
          BuiltInFunctionDefinitions.EQUALS, "=",
          BuiltInFunctionDefinitions.NOT_EQUALS, "<>",
          BuiltInFunctionDefinitions.LESS_THAN, "<",
          BuiltInFunctionDefinitions.LESS_THAN_OR_EQUAL, "<=",
          BuiltInFunctionDefinitions.GREATER_THAN, ">",
          BuiltInFunctionDefinitions.GREATER_THAN_OR_EQUAL, ">=");
  private static final Map<String, String> MIRRORED = Map.of("<", ">", "<=", ">=", ">", "<", ">=", "<=");

  /** The types whose values compare as those in the names of folders do. */
  private static final LogicalTypeRoot[] TYPES = {
    LogicalTypeRoot.VARCHAR, LogicalTypeRoot.BOOLEAN, LogicalTypeRoot.DATE, LogicalTypeRoot.TINYINT,
    LogicalTypeRoot.SMALLINT, LogicalTypeRoot.INTEGER, LogicalTypeRoot.BIGINT
  };

  private PartitionFilter() {}

  /** Returns null unless the condition is a comparison, or several joined by OR. */
  static String[] clause(ResolvedExpression condition) {
    List<String> clause = new ArrayList<>();
    return add(condition, clause) ? clause.toArray(String[]::new) : null;
  }

  private static boolean add(ResolvedExpression condition, List<String> clause) {
    if (!(condition instanceof CallExpression)) {
      return false;
    }
    FunctionDefinition function = ((CallExpression) condition).getFunctionDefinition();
    List<ResolvedExpression> sides = condition.getResolvedChildren();
    if (function.equals(BuiltInFunctionDefinitions.OR)) {
      return sides.stream().allMatch(side -> add(side, clause));
    }
    String operator = OPERATORS.get(function);
    return operator != null
        && (compare(sides.get(0), operator, sides.get(1), clause)
            || compare(sides.get(1), MIRRORED.getOrDefault(operator, operator), sides.get(0), clause));
  }

  private static boolean compare(
      ResolvedExpression column, String operator, ResolvedExpression value, List<String> clause) {
    if (!(column instanceof FieldReferenceExpression && value instanceof ValueLiteralExpression)
        || !column.getOutputDataType().getLogicalType().isAnyOf(TYPES)) {
      return false;
    }
    Optional<?> text = ((ValueLiteralExpression) value).getValueAs(value.getOutputDataType().getConversionClass());
    String name = ((FieldReferenceExpression) column).getName();
    return text.isPresent() && clause.addAll(List.of(name, operator, text.get().toString()));
  }
}
