import io.debezium.embedded.Connect;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import java.util.HexFormat;
import java.util.Map;
import java.util.Properties;
import java.util.StringJoiner;
import org.apache.kafka.connect.converters.ByteArrayConverter;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.header.Header;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.storage.Converter;
import org.apache.kafka.connect.storage.HeaderConverter;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;
import org.apache.kafka.connect.storage.StringConverter;

/**
 * Runs Debezium's outbox router, and prints each record as Kafka Connect would send it: once
 * for each of the usual converters, as {@code record CONVERTER TOPIC KEY VALUE NAME=HEADER...}.
 * Bytes are in hexadecimal, and null is {@code -}. The arguments are the engine's properties.
 */
public final class Router {
  private static final HeaderConverter HEADERS = new SimpleHeaderConverter();
  private static final Converter TEXT = new StringConverter();
  private static final JsonConverter JSON = new JsonConverter();

  private Router() {}

  /** Runs until it is killed. */
  public static void main(String[] arguments) {
    Properties properties = new Properties();
    for (String argument : arguments) {
      String[] pair = argument.split("=", 2);
      properties.setProperty(pair[0], pair[1]);
    }
    JSON.configure(Map.of("schemas.enable", false), false);
    DebeziumEngine.create(Connect.class).using(properties).notifying(Router::print).build().run();
  }

  private static void print(ChangeEvent<SourceRecord, SourceRecord> event) {
    SourceRecord record = event.value();
    boolean binary = record.valueSchema().type() == Schema.Type.BYTES;
    print(record, "plain", TEXT, binary ? new ByteArrayConverter() : TEXT);
    print(record, "json", JSON, JSON);
  }

  private static void print(SourceRecord record, String name, Converter keys, Converter values) {
    String topic = record.topic();
    StringJoiner line = new StringJoiner(" ").add("record").add(name).add(topic);
    line.add(hex(keys.fromConnectData(topic, record.keySchema(), record.key())));
    line.add(hex(values.fromConnectData(topic, record.valueSchema(), record.value())));
    for (Header header : record.headers()) {
      String key = header.key();
      byte[] value = HEADERS.fromConnectHeader(topic, key, header.schema(), header.value());
      line.add(key + "=" + hex(value));
    }
    System.out.println(line);
  }

  private static String hex(byte[] bytes) {
    return bytes == null ? "-" : HexFormat.of().formatHex(bytes);
  }
}
