package weir.flink;

import java.net.InetAddress;
import java.net.UnknownHostException;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.flink.configuration.ConfigConstants;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.GlobalConfiguration;
import org.apache.flink.configuration.JobManagerOptions;
import org.apache.flink.runtime.jobgraph.OperatorID;
import org.apache.flink.runtime.operators.coordination.CoordinationRequest;
import org.apache.flink.runtime.operators.coordination.CoordinationRequestHandler;
import org.apache.flink.runtime.operators.coordination.CoordinationResponse;
import org.apache.flink.runtime.operators.coordination.OperatorCoordinator;
import org.apache.flink.runtime.operators.coordination.OperatorEvent;
import org.apache.flink.util.ExecutorUtils;

/**
 * Runs the native coordinator in the job manager, where it outlives the stages of a batch job. It
 * hands out tickets, and reopens the coordinator after each failover. All other requests go
 * straight to the native coordinator's timeline server.
 */
final class SinkCoordinator implements OperatorCoordinator, CoordinationRequestHandler {
  private static final String HOST = "hoodie.embed.timeline.server.host";
  private static final long CLOSING_SECONDS = 30;

  private final Job job;
  private final Context context;
  private final NativeMetrics metrics;

  /**
   * Flink calls this class on its main thread, which must not block. Only this thread uses {@link
   * #coordinator}.
   */
  private final ScheduledExecutorService thread =
      Executors.newSingleThreadScheduledExecutor(work -> new Thread(work, "weir-checkpoint"));

  private long coordinator;

  /** For each subtask that buffers rows, the number of the attempt that got the current ticket. */
  private final Map<String, Integer> attempts = new HashMap<>();

  private CompletableFuture<byte[]> ticket = new CompletableFuture<>();
  private Future<?> opening;
  private int lastFailedAttempt = -1;
  private boolean isBatch;
  private int commitRetries;

  SinkCoordinator(Job job, Context context) {
    this.job = job;
    this.context = context;
    metrics = new NativeMetrics(context.metricGroup());
  }

  @Override
  public void start() {
    long pause = NativeMetrics.REFRESH_MILLIS;
    thread.scheduleWithFixedDelay(
        () -> metrics.refresh(coordinator), pause, pause, TimeUnit.MILLISECONDS);
  }

  @Override
  public CompletableFuture<CoordinationResponse> handleCoordinationRequest(
      CoordinationRequest request) {
    TicketRequest join = (TicketRequest) request;
    isBatch = join.isBatch;
    // A streaming job must wait for the commit operator's restored state. A batch job has none.
    if (opening == null
        && (isBatch || join.role == Role.COMMIT && join.attempt > lastFailedAttempt)) {
      CompletableFuture<byte[]> wanted = ticket;
      opening = thread.submit(() -> open(join, wanted));
    }
    byte[] ready = ticket.getNow(null);
    if (ready != null && (join.role == Role.ASSIGN || join.role == Role.WRITE)) {
      String subtask = join.role.operatorName() + " " + join.subtask;
      if (attempts.computeIfAbsent(subtask, it -> join.attempt) != join.attempt) {
        context.failJob(new WeirException(subtask + " has lost its rows, so all tasks start again"));
        ready = null;
      }
    }
    return CompletableFuture.completedFuture(new TicketRequest.Reply(ready));
  }

  private void open(TicketRequest join, CompletableFuture<byte[]> wanted) {
    try {
      String[] options = job.optionsWith(HOST, ownAddress());
      coordinator = Native.openCoordinator(options, job.schema(), job.submission, join.restored());
      wanted.complete(Native.ticket(coordinator));
    } catch (Throwable fault) {
      if (!wanted.isCancelled()) {
        context.failJob(fault);
      }
    }
  }

  /**
   * Returns the job manager's bind address, or its host's address if it listens on all interfaces.
   */
  private static String ownAddress() throws UnknownHostException {
    String folder = System.getenv(ConfigConstants.ENV_FLINK_CONF_DIR);
    Configuration flink =
        folder == null ? new Configuration() : GlobalConfiguration.loadConfiguration(folder);
    InetAddress bound = InetAddress.getByName(flink.get(JobManagerOptions.BIND_HOST, "0.0.0.0"));
    if (!bound.isAnyLocalAddress()) {
      return bound.getHostAddress();
    }
    // Debian names its own host 127.0.1.1.
    InetAddress host = InetAddress.getLocalHost();
    String own = host.getHostAddress();
    return host.isLoopbackAddress() ? flink.get(JobManagerOptions.ADDRESS, own) : own;
  }

  private void reset() {
    ticket.cancel(false);
    if (opening != null) {
      opening.cancel(true);
    }
    thread.execute(
        () -> {
          Native.close(coordinator);
          coordinator = 0;
        });
    ticket = new CompletableFuture<>();
    opening = null;
    attempts.clear();
    commitRetries = 0;
  }

  @Override
  public void resetToCheckpoint(long checkpoint, byte[] state) {
    reset();
  }

  /**
   * In a streaming job all operators fail together. In a batch job the commit alone is retried
   * once.
   */
  @Override
  public void subtaskReset(int subtask, long checkpoint) {
    if (!isBatch) {
      reset();
    } else if (++commitRetries > 1) {
      context.failJob(new WeirException("the commit has failed twice, so all tasks start again"));
    }
  }

  @Override
  public void executionAttemptFailed(int subtask, int attempt, Throwable reason) {
    lastFailedAttempt = Math.max(lastFailedAttempt, attempt);
  }

  @Override
  public void close() {
    if (!thread.isShutdown()) {
      reset();
      ExecutorUtils.gracefulShutdown(CLOSING_SECONDS, TimeUnit.SECONDS, thread);
    }
  }

  /**
   * Flink calls this before the tasks see the barrier, so the commit operator holds the state
   * instead.
   */
  @Override
  public void checkpointCoordinator(long checkpoint, CompletableFuture<byte[]> state) {
    state.complete(new byte[0]);
  }

  @Override
  public void notifyCheckpointComplete(long checkpoint) {}

  @Override
  public void executionAttemptReady(int subtask, int attempt, SubtaskGateway gateway) {}

  @Override
  public void handleEventFromOperator(int subtask, int attempt, OperatorEvent event) {}

  static final class CoordinatorProvider implements Provider {
    private static final long serialVersionUID = 1L;

    private final Job job;

    CoordinatorProvider(Job job) {
      this.job = job;
    }

    @Override
    public OperatorID getOperatorId() {
      return job.coordinator();
    }

    @Override
    public OperatorCoordinator create(Context context) {
      return new SinkCoordinator(job, context);
    }
  }
}
