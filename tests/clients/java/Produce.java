import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicReference;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Sends a file of points through Kafka's own producer, one a record, and prints the rate.
 *
 * <p>Usage: Produce FILE ADDRESS TOPIC [--labelled] [PROPERTY=VALUE]...
 *
 * <p>With --labelled, line n (from 0) has the header "line: n" and the timestamp 1790000000000 + n.
 */
public final class Produce {
    private static final long FIRST_TIMESTAMP_MS = 1_790_000_000_000L;
    private static final Pattern KEY = Pattern.compile("\"deviceId\":(\\d+).*?\"objectId\":(\\d+)");

    public static void main(String[] arguments) throws Exception {
        if (arguments.length < 3) {
            System.err.println("usage: Produce FILE ADDRESS TOPIC [--labelled] [PROPERTY=VALUE]...");
            System.exit(2);
        }
        Properties properties = new Properties();
        properties.put("bootstrap.servers", arguments[1]);
        boolean labelled = false;
        for (String argument : List.of(arguments).subList(3, arguments.length)) {
            if (argument.equals("--labelled")) {
                labelled = true;
            } else {
                String[] pair = argument.split("=", 2);
                properties.put(pair[0], pair[1]);
            }
        }
        send(read(Path.of(arguments[0]), arguments[2], labelled), properties);
    }

    private static List<ProducerRecord<byte[], byte[]>> read(Path file, String topic, boolean labelled)
            throws Exception {
        List<ProducerRecord<byte[], byte[]>> records = new ArrayList<>();
        try (var lines = Files.newBufferedReader(file)) {
            for (String point; (point = lines.readLine()) != null; ) {
                Matcher fields = KEY.matcher(point);
                byte[] key = fields.find() ? utf8(fields.group(1) + ":" + fields.group(2)) : null;
                Long timestamp = labelled ? FIRST_TIMESTAMP_MS + records.size() : null;
                var record = new ProducerRecord<>(topic, null, timestamp, key, utf8(point));
                if (labelled) {
                    record.headers().add("line", utf8(Integer.toString(records.size())));
                }
                records.add(record);
            }
        }
        return records;
    }

    private static void send(List<ProducerRecord<byte[], byte[]>> records, Properties properties)
            throws Exception {
        var failure = new AtomicReference<Exception>();
        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(properties, bytes, bytes)) {
            long start = System.nanoTime();
            for (int i = 0; i < records.size() && failure.get() == null; i++) {
                producer.send(records.get(i), (metadata, error) -> failure.compareAndSet(null, error));
            }
            producer.flush();
            if (failure.get() != null) {
                throw failure.get();
            }
            double seconds = (System.nanoTime() - start) / 1e9;
            System.out.printf(
                    "%d points acked in %.2f s: %.0f points/s%n",
                    records.size(), seconds, records.size() / seconds);
        }
    }

    private static byte[] utf8(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }
}
