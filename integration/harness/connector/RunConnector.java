import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.RecordChangeEvent;
import io.debezium.engine.format.ChangeEventFormat;
import java.io.OutputStream;
import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.connect.header.Header;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;

/**
 * Runs a connector in Debezium's embedded engine, and sends its records to Kafka as a Kafka Connect
 * worker does. The argument is a properties file. It stops in good order when its input ends.
 *
 * <p>It prints the topic and the key of each record that the broker has taken. Two properties are
 * the tests' own: no offsets are stored while the file {@code test.hold.offsets} exists, and the
 * process dies once it has sent {@code test.halt.after} records.
 */
public final class RunConnector {
  private final JsonConverter keys = new JsonConverter();
  private final JsonConverter values = new JsonConverter();
  // Kafka Connect's default for headers, whatever the other converters are.
  private final SimpleHeaderConverter headers = new SimpleHeaderConverter();
  private final KafkaProducer<byte[], byte[]> producer;
  private long recordsLeft;

  private RunConnector(Properties settings) {
    keys.configure(under("key.converter.", settings), true);
    values.configure(under("value.converter.", settings), false);
    ByteArraySerializer bytes = new ByteArraySerializer();
    producer = new KafkaProducer<>(under("producer.", settings), bytes, bytes);
    recordsLeft = Long.parseLong(settings.getProperty("test.halt.after", "-1"));
  }

  public static void main(String[] arguments) throws Exception {
    Properties settings = new Properties();
    try (Reader file = Files.newBufferedReader(Path.of(arguments[0]))) {
      settings.load(file);
    }
    Path hold = Path.of(settings.getProperty("test.hold.offsets"));
    RunConnector worker = new RunConnector(settings);
    try (DebeziumEngine<RecordChangeEvent<SourceRecord>> engine =
        DebeziumEngine.create(ChangeEventFormat.of(Connect.class))
            .using(settings)
            .using((records, elapsed) -> !Files.exists(hold))
            .using(RunConnector::exit)
            .notifying(worker::send)
            .build()) {
      new Thread(engine).start();
      System.in.transferTo(OutputStream.nullOutputStream());
    }
  }

  private static void exit(boolean isSuccess, String message, Throwable error) {
    System.err.println(message);
    if (error != null) {
      error.printStackTrace();
    }
    Runtime.getRuntime().halt(isSuccess ? 0 : 1);
  }

  private static Map<String, Object> under(String prefix, Properties settings) {
    Map<String, Object> found = new HashMap<>();
    for (String name : settings.stringPropertyNames()) {
      if (name.startsWith(prefix)) {
        found.put(name.substring(prefix.length()), settings.getProperty(name));
      }
    }
    return found;
  }

  private void send(
      List<RecordChangeEvent<SourceRecord>> batch,
      DebeziumEngine.RecordCommitter<RecordChangeEvent<SourceRecord>> committer)
      throws InterruptedException {
    List<Future<RecordMetadata>> replies = new ArrayList<>();
    for (RecordChangeEvent<SourceRecord> event : batch) {
      replies.add(producer.send(convert(event.record())));
      if (--recordsLeft == 0) {
        producer.flush();
        Runtime.getRuntime().halt(9);
      }
    }
    for (int index = 0; index < batch.size(); index++) {
      try {
        replies.get(index).get();
      } catch (ExecutionException error) {
        throw new IllegalStateException("The broker did not take a record", error);
      }
      committer.markProcessed(batch.get(index));
    }
    committer.markBatchFinished();
    batch.forEach(event -> System.out.println(event.record().topic() + " " + event.record().key()));
  }

  private ProducerRecord<byte[], byte[]> convert(SourceRecord record) {
    String topic = record.topic();
    RecordHeaders converted = new RecordHeaders();
    for (Header header : record.headers()) {
      String name = header.key();
      converted.add(name, headers.fromConnectHeader(topic, name, header.schema(), header.value()));
    }
    return new ProducerRecord<>(
        topic,
        record.kafkaPartition(),
        record.timestamp(),
        keys.fromConnectData(topic, record.keySchema(), record.key()),
        values.fromConnectData(topic, record.valueSchema(), record.value()),
        converted);
  }
}
