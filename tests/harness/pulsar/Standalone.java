import com.fasterxml.jackson.core.JsonGenerator;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.InetSocketAddress;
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
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.common.util.ObjectMapperFactory;
import org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.zookeeper.server.ZooKeeperServer;

/**
 * A light standalone Pulsar on loopback, with Pulsar's own Java client beside it.
 *
 * <p>Usage: Standalone.java FOLDER BOOKIE_PORT [setting=value ...]
 *
 * <p>For a cluster, one process gets the setting hostZooKeeper=PORT. Each further one gets
 * joinZooKeeper=PORT, and runs only a broker.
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

    private static final int ZOOKEEPER_TICK_MS = 1500;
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
            List<String> options = clusterOptions(settings, folder);
            boolean isClustered = !options.isEmpty();
            Path file = Files.write(folder.resolve("broker.conf"), settings.values());

            options.addAll(List.of(
                "--config", file.toString(),
                "--metadata-dir", folder.resolve("metadata").toString(),
                "--bookkeeper-dir", folder.resolve("bookie").toString(),
                "--bookkeeper-port", args[1],
                "--no-functions-worker", "--no-stream-storage"));
            var standalone = new PulsarStandaloneStarter(options.toArray(String[]::new));
            standalone.start();
            // A standalone broker tells clients to reach every broker through itself.
            standalone.getConfig().setRunningStandalone(!isClustered);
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

    /** Pulsar's own ZooKeeper would listen on every address, and be slow to notice a dead broker. */
    private static List<String> clusterOptions(Map<String, String> settings, Path folder) throws Exception {
        List<String> options = new ArrayList<>();
        String hosted = settings.remove("hostZooKeeper");
        String joined = settings.remove("joinZooKeeper");
        if (hosted != null) {
            int port = Integer.parseInt(hosted.split("=")[1]);
            var data = folder.resolve("zookeeper").toFile();
            System.setProperty("zookeeper.forceSync", "no");
            ServerCnxnFactory.createFactory(new InetSocketAddress("127.0.0.1", port), 100)
                    .startup(new ZooKeeperServer(data, data, ZOOKEEPER_TICK_MS));
            options.addAll(List.of("--metadata-url", "zk:127.0.0.1:" + port));
        } else if (joined != null) {
            settings.put("metadataStoreUrl", "metadataStoreUrl=zk:127.0.0.1:" + joined.split("=")[1]);
            options.add("--only-broker");
        }
        return options;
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
                case "read" -> read(client, words[1], Schema.BYTES, false);
                case "read-compacted" -> read(client, words[1], Schema.BYTES, true);
                case "read-decoded" -> read(client, words[1], Schema.AUTO_CONSUME(), false);
                case "consume" -> consume(client, words[1], words[2], Integer.parseInt(words[3]));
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
    private static Object read(PulsarClient client, String topic, Schema<?> schema, boolean isCompacted)
            throws Exception {
        List<Map<String, Object>> messages = new ArrayList<>();
        List<String> partitions = client.getPartitionsForTopic(topic, false).get();
        for (String partition : partitions) {
            var builder = client.newReader(schema).topic(partition).readCompacted(isCompacted);
            try (var reader = builder.startMessageId(MessageId.earliest).create()) {
                while (reader.hasMessageAvailable()) {
                    messages.add(fields(reader.readNext(1, TimeUnit.MINUTES), partitions.indexOf(partition)));
                }
            }
        }
        return Map.of("messages", messages);
    }

    /** A subscription that this has to create begins at the topic's end, and so gets nothing. */
    private static Object consume(PulsarClient client, String topic, String subscription, int count)
            throws Exception {
        List<Map<String, Object>> messages = new ArrayList<>();
        try (var consumer = client.newConsumer().topic(topic).subscriptionName(subscription).subscribe()) {
            Message<byte[]> message;
            while (messages.size() < count && (message = consumer.receive(20, TimeUnit.SECONDS)) != null) {
                messages.add(fields(message, 0));
            }
        }
        return Map.of("messages", messages);
    }

    /** A value that a schema has decoded travels as its text, which for a record is JSON. */
    private static Map<String, Object> fields(Message<?> message, int partition) {
        Object value = message.getValue();
        if (value instanceof GenericRecord decoded) {
            Object inner = decoded.getNativeObject();
            if (inner instanceof byte[]) {
                throw new IllegalStateException("a message names no schema");
            }
            value = inner == null ? null : inner.toString().getBytes(StandardCharsets.UTF_8);
        }
        Map<String, Object> fields = new HashMap<>();
        fields.put("partition", partition);
        fields.put("key", message.hasKey() ? message.getKeyBytes() : null);
        fields.put("ordering_key", message.hasOrderingKey() ? message.getOrderingKey() : null);
        fields.put("value", value);
        fields.put("properties", message.getProperties());
        fields.put("event_time", message.getEventTime());
        return fields;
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
