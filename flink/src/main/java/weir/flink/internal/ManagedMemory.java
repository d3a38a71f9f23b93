package weir.flink.internal;

import java.lang.reflect.Field;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.core.memory.ManagedMemoryUseCase;
import org.apache.flink.runtime.execution.Environment;
import org.apache.flink.runtime.memory.MemoryManager;
import org.apache.flink.runtime.memory.MemoryReservationException;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** An operator's share of its slot's managed memory. */
public final class ManagedMemory {
  private static final Logger LOG = LoggerFactory.getLogger("weir");
  private static final int MIB_SHIFT = 20;

  private final AbstractStreamOperator<?> operator;

  ManagedMemory(AbstractStreamOperator<?> operator) {
    this.operator = operator;
  }

  /** A reader's context is an inner class of its operator, and has no method that tells which. */
  public static ManagedMemory of(SourceReaderContext context) throws IllegalAccessException {
    for (Field field : context.getClass().getDeclaredFields()) {
      if (AbstractStreamOperator.class.isAssignableFrom(field.getType())) {
        field.setAccessible(true);
        return new ManagedMemory((AbstractStreamOperator<?>) field.get(context));
      }
    }
    throw new NonRecoverableException(
        "this Flink gives a source no managed memory. Set write.buffer.memory.type=ON_HEAP");
  }

  /** Gives the operator that makes {@code rows} a weight in the division of the memory. */
  public static void declare(DataStream<?> rows, int weight) {
    rows.getTransformation()
        .declareManagedMemoryUseCaseAtOperatorScope(ManagedMemoryUseCase.OPERATOR, weight);
  }

  /** Reserves as much as the share and {@code maxBytes} allow, and returns that amount. */
  public long reserve(String name, long minBytes, long maxBytes) throws MemoryReservationException {
    Environment task = operator.getContainingTask().getEnvironment();
    MemoryManager memory = task.getMemoryManager();
    double share =
        operator
            .getOperatorConfig()
            .getManagedMemoryFractionOperatorUseCaseOfSlot(
                ManagedMemoryUseCase.OPERATOR,
                task.getJobConfiguration(),
                task.getTaskManagerInfo().getConfiguration(),
                operator.getUserCodeClassloader());
    long bytes = Math.min(share > 0 ? memory.computeMemorySize(share) : 0, maxBytes);
    if (bytes < minBytes) {
      throw new NonRecoverableException(
          String.format(
              "%s needs %d MiB of managed memory, and its share of the slot is %d MiB. "
                  + "Raise taskmanager.memory.managed.size, or have fewer slots",
              name, minBytes >> MIB_SHIFT, bytes >> MIB_SHIFT));
    }
    memory.reserveMemory(operator, bytes);
    LOG.info("{} reserves {} MiB of managed memory", name, bytes >> MIB_SHIFT);
    return bytes;
  }

  public void release() {
    operator.getContainingTask().getEnvironment().getMemoryManager().releaseAllMemory(operator);
  }
}
