package weir.flink;

import java.util.Locale;

/** The sink's operators, in the order in which rows and barriers pass them. */
enum Role {
  ROUTE(0),
  ASSIGN(96),
  WRITE(320),
  COMMIT(0),
  SERVICES(160);

  /**
   * The operator's weight in a slot's managed memory. With these weights, 128 MiB covers the
   * minimum of all three.
   */
  final int memoryWeight;

  Role(int memoryWeight) {
    this.memoryWeight = memoryWeight;
  }

  String operatorName() {
    return "weir-" + name().toLowerCase(Locale.ROOT);
  }
}
