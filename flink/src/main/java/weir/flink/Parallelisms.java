package weir.flink;

import java.util.HashMap;
import java.util.Map;

/**
 * The parallelisms that the sink's operators run with, as their requests tell. The adaptive
 * scheduler may give a streaming job others than were planned, and makes a new coordinator then.
 */
final class Parallelisms {
  private static final String ASSIGNERS = "write.bucket_assign.tasks";

  private final JobLayout layout;
  private final Map<String, String> options = new HashMap<>();

  Parallelisms(JobLayout layout) {
    this.layout = layout;
  }

  /** Returns whether the request tells a parallelism that was not known before. */
  boolean learnFrom(TicketRequest request) {
    Map<String, String> before = asOptions();
    if (request.role == Role.COMMIT) {
      options.put("write.tasks", Integer.toString(request.parallelismBefore));
      // Services that neither compact nor cluster take no memory, and have no workers.
      if (layout.size(Role.SERVICES).maxBytes > 0) {
        options.put("compaction.tasks", Integer.toString(request.parallelismAfter));
      }
    } else if (request.role == Role.WRITE && hasAssigners()) {
      options.put(ASSIGNERS, Integer.toString(request.parallelismBefore));
    }
    return !asOptions().equals(before);
  }

  /** Whether a write task has yet to tell how many assigners there are. */
  boolean lacksAssigners() {
    return hasAssigners() && !options.containsKey(ASSIGNERS);
  }

  Map<String, String> asOptions() {
    Map<String, String> all = new HashMap<>(options);
    if (lacksAssigners()) {
      all.put(ASSIGNERS, Integer.toString(layout.size(Role.ASSIGN).parallelism));
    }
    return all;
  }

  private boolean hasAssigners() {
    return layout.size(Role.ASSIGN).parallelism > 0;
  }
}
