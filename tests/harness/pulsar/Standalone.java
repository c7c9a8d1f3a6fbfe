import com.fasterxml.jackson.core.JsonGenerator;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.commons.io.FileUtils;
import org.apache.logging.log4j.Level;
import org.apache.logging.log4j.core.config.Configurator;
import org.apache.pulsar.PulsarStandaloneStarter;
import org.apache.pulsar.broker.ServiceConfiguration;
import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.HashingScheme;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerAccessMode;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.common.util.ObjectMapperFactory;

/**
 * A light standalone Pulsar on loopback, with Pulsar's own Java client beside it.
 *
 * <p>Usage: Standalone.java FOLDER BOOKIE_PORT [setting=value ...]
 *
 * <p>It prints "ready", answers each line of input with a line of JSON, and halts when its input
 * ends, so it cannot outlive a test. The log goes to standard error.
 */
public class Standalone {
    private static final String SETTINGS = """
        clusterName=standalone
        bindAddress=127.0.0.1
        brokerServicePort=6650
        webServicePort=8080
        managedLedgerDefaultEnsembleSize=1
        managedLedgerDefaultWriteQuorum=1
        managedLedgerDefaultAckQuorum=1
        managedLedgerCacheSizeMB=16
        defaultNumberOfNamespaceBundles=1
        defaultRetentionTimeInMinutes=-1
        defaultRetentionSizeInMB=-1
        brokerDeleteInactiveTopicsEnabled=false
        brokerShutdownTimeoutMs=20000
        loadBalancerEnabled=false
        loadManagerClassName=org.apache.pulsar.broker.loadbalance.NoopLoadManager
        advertisedAddress=127.0.0.1
        allowLoopback=true
        listeningInterface=lo
        allowEphemeralPorts=true
        journalWriteData=true
        journalSyncData=false
        diskUsageThreshold=0.999
        diskUsageWarnThreshold=0.998
        """;

    private static final Map<String, Producer<byte[]>> EXCLUSIVE = new HashMap<>();

    public static void main(String[] args) throws Exception {
        var answers = System.out;
        System.setOut(System.err);
        Configurator.setAllLevels("", Level.WARN);
        Path folder = Path.of(args[0]).toAbsolutePath();
        BlockingQueue<String> commands = new LinkedBlockingQueue<>();
        new Thread(() -> readCommands(commands, folder)).start();
        try {
            Files.createDirectories(folder);
            Map<String, String> settings = new HashMap<>();
            List<String> lines = new ArrayList<>(SETTINGS.lines().toList());
            lines.addAll(List.of(args).subList(2, args.length));
            lines.forEach(line -> settings.put(line.split("=", 2)[0], line));
            Path file = Files.write(folder.resolve("broker.conf"), settings.values());

            var standalone = new PulsarStandaloneStarter(new String[] {
                "--config", file.toString(),
                "--metadata-dir", folder.resolve("metadata").toString(),
                "--bookkeeper-dir", folder.resolve("bookie").toString(),
                "--bookkeeper-port", args[1],
                "--no-functions-worker", "--no-stream-storage",
            });
            standalone.start();
            try (PulsarClient client = client(standalone.getConfig())) {
                answers.println("\"ready\"");
                while (true) {
                    Object answer = answer(client, commands.take().split(" "));
                    // Streamed, as a topic's text may not fit in the heap beside its messages.
                    ObjectMapperFactory.getMapper().writer()
                            .without(JsonGenerator.Feature.AUTO_CLOSE_TARGET).writeValue(answers, answer);
                    answers.println();
                }
            }
        } catch (Throwable error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private static void readCommands(BlockingQueue<String> commands, Path folder) {
        try {
            new BufferedReader(new InputStreamReader(System.in)).lines().forEach(commands::add);
            if (Boolean.getBoolean("deleteFolder")) {
                FileUtils.deleteQuietly(folder.toFile());
            }
        } finally {
            Runtime.getRuntime().halt(0);
        }
    }

    private static PulsarClient client(ServiceConfiguration config) throws Exception {
        ClientBuilder builder = PulsarClient.builder()
            .serviceUrl("pulsar://127.0.0.1:" + config.getBrokerServicePort().get())
            .operationTimeout(2, TimeUnit.MINUTES);
        if (config.isAuthenticationEnabled()) {
            builder.authentication(
                config.getBrokerClientAuthenticationPlugin(), config.getBrokerClientAuthenticationParameters());
        }
        return builder.build();
    }

    private static Object answer(PulsarClient client, String[] words) {
        try {
            return switch (words[0]) {
                case "read" -> read(client, words[1], false);
                case "read-compacted" -> read(client, words[1], true);
                case "send" -> send(client, words[1], words[2], List.of(words).subList(3, words.length));
                case "send-bodies" -> sendBodies(client, words[1], words[2], List.of(words).subList(3, words.length));
                case "hold" -> hold(client, words[1]);
                case "release" -> release(words[1]);
                default -> throw new IllegalArgumentException(words[0]);
            };
        } catch (Exception error) {
            return Map.of("error", error.toString());
        }
    }

    /** Every message, partition after partition. Bytes travel as Base64. */
    private static Object read(PulsarClient client, String topic, boolean isCompacted) throws Exception {
        List<Map<String, Object>> messages = new ArrayList<>();
        List<String> partitions = client.getPartitionsForTopic(topic, false).get();
        for (String partition : partitions) {
            var builder = client.newReader().topic(partition).readCompacted(isCompacted);
            try (var reader = builder.startMessageId(MessageId.earliest).create()) {
                while (reader.hasMessageAvailable()) {
                    Message<byte[]> message = reader.readNext(1, TimeUnit.MINUTES);
                    Map<String, Object> fields = new HashMap<>();
                    fields.put("partition", partitions.indexOf(partition));
                    fields.put("key", message.hasKey() ? message.getKeyBytes() : null);
                    fields.put("ordering_key", message.hasOrderingKey() ? message.getOrderingKey() : null);
                    fields.put("value", message.getData());
                    fields.put("properties", message.getProperties());
                    fields.put("event_time", message.getEventTime());
                    messages.add(fields);
                }
            }
        }
        return Map.of("messages", messages);
    }

    /** Closes the topic's other producers, and keeps new ones out. */
    private static Object hold(PulsarClient client, String topic) throws Exception {
        var builder = client.newProducer().topic(topic).accessMode(ProducerAccessMode.ExclusiveWithFencing);
        EXCLUSIVE.put(topic, builder.create());
        return Map.of();
    }

    private static Object release(String topic) throws Exception {
        EXCLUSIVE.remove(topic).close();
        return Map.of();
    }

    private static Object sendBodies(PulsarClient client, String topic, String key, List<String> bodies)
            throws Exception {
        try (var producer = client.newProducer().topic(topic).enableBatching(false).create()) {
            for (String body : bodies) {
                producer.newMessage().key(key).value(body.getBytes(StandardCharsets.UTF_8)).send();
            }
        }
        return Map.of();
    }

    /** An empty message for each key, on the partition that this client picks. */
    private static Object send(PulsarClient client, String topic, String scheme, List<String> keys) throws Exception {
        var builder = client.newProducer().topic(topic).enableBatching(false);
        if (!scheme.equals("default")) {
            builder.hashingScheme(HashingScheme.valueOf(scheme));
        }
        try (var producer = builder.create()) {
            for (String key : keys) {
                byte[] bytes = Base64.getDecoder().decode(key);
                String text = new String(bytes, StandardCharsets.UTF_8);
                var message = producer.newMessage().value(new byte[0]);
                (text.contains("\uFFFD") ? message.keyBytes(bytes) : message.key(text)).send();
            }
        }
        return Map.of();
    }
}
