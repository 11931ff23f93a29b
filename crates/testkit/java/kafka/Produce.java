import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends records with the Java client and its default partitioner. */
public final class Produce {
  private Produce() {}

  /** Takes the broker and the topic, and sends one record for each line of a file of keys. */
  public static void main(String[] arguments) throws IOException {
    Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0]);
    StringSerializer text = new StringSerializer();
    try (KafkaProducer<String, String> producer = new KafkaProducer<>(settings, text, text)) {
      for (String key : Files.readAllLines(Path.of(arguments[2]))) {
        producer.send(new ProducerRecord<>(arguments[1], key, "java"));
      }
    }
  }
}
