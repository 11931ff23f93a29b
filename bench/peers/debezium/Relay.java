import io.debezium.embedded.Connect;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.DebeziumEngine.RecordCommitter;
import io.nats.client.Connection;
import io.nats.client.Message;
import io.nats.client.Nats;
import io.nats.client.Options;
import io.nats.client.Subscription;
import io.nats.client.impl.Headers;
import java.io.IOException;
import java.io.StringReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Debezium's engine with a JetStream sink, which pipelines a batch and awaits its acknowledgements.
 * The arguments are the engine's properties, {@code nats.url} and {@code nats.subject}.
 */
public final class Relay
    implements DebeziumEngine.ChangeConsumer<ChangeEvent<SourceRecord, SourceRecord>> {
  private static final byte[] STORED = "{\"stream\"".getBytes(StandardCharsets.UTF_8);
  private static final Duration PATIENCE = Duration.ofMinutes(30);

  private final Connection nats;
  private final String subject;
  private final String inbox;
  private final Subscription acknowledgements;

  private Relay(Properties properties) throws IOException, InterruptedException {
    Options.Builder options = Options.builder().server(properties.getProperty("nats.url"));
    // The process is frozen between its turns, which missed pings would take for an outage.
    nats = Nats.connect(options.bufferSize(1 << 20).pingInterval(Duration.ofDays(1)).build());
    subject = properties.getProperty("nats.subject");
    inbox = nats.createInbox();
    acknowledgements = nats.subscribe(inbox);
  }

  /** Runs until it is killed. */
  public static void main(String[] arguments) throws IOException, InterruptedException {
    Properties properties = new Properties();
    properties.load(new StringReader(String.join("\n", arguments)));
    DebeziumEngine.create(Connect.class)
        .using(properties)
        .using((success, message, error) -> exit(message, error))
        .notifying(new Relay(properties))
        .build()
        .run();
  }

  private static void exit(String message, Throwable error) {
    System.err.println(message + ": " + error);
    Runtime.getRuntime().halt(1);
  }

  @Override
  public void handleBatch(
      List<ChangeEvent<SourceRecord, SourceRecord>> events,
      RecordCommitter<ChangeEvent<SourceRecord, SourceRecord>> committer)
      throws InterruptedException {
    for (ChangeEvent<SourceRecord, SourceRecord> event : events) {
      SourceRecord record = event.value();
      byte[] data = ((String) record.value()).getBytes(StandardCharsets.UTF_8);
      nats.publish(subject, inbox, headers(record), data);
    }
    for (int left = events.size(); left > 0; left--) {
      Message answer = acknowledgements.nextMessage(PATIENCE);
      byte[] start = answer == null ? null : Arrays.copyOf(answer.getData(), STORED.length);
      if (!Arrays.equals(start, STORED)) {
        throw new IllegalStateException("JetStream answered " + answer);
      }
    }
    // The last offset stands for the batch, and marking one is cheaper than marking each.
    if (!events.isEmpty()) {
      committer.markProcessed(events.get(events.size() - 1));
    }
    committer.markBatchFinished();
  }

  /** The headers that Counterfoil sends. */
  private static Headers headers(SourceRecord record) {
    String id = header(record, "id");
    return new Headers()
        .put("Nats-Msg-Id", id.substring(12))
        .put("ce-specversion", "1.0")
        .put("ce-id", id)
        .put("ce-source", "bench")
        .put("ce-type", header(record, "type"))
        .put("ce-subject", record.key().toString())
        .put("ce-time", header(record, "occurred_at"))
        .put("ce-topic", "audit")
        .put("ce-position", header(record, "seq"))
        .put("ce-datacontenttype", "application/json");
  }

  private static String header(SourceRecord record, String name) {
    return record.headers().lastWithName(name).value().toString();
  }
}
