import java.io.BufferedReader;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.File;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.admin.ScramCredentialInfo;
import org.apache.kafka.clients.admin.ScramMechanism;
import org.apache.kafka.clients.admin.UserScramCredentialUpsertion;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.message.BrokerRegistrationRequestData;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.quota.ClientQuotaFilter;
import org.apache.kafka.common.requests.AbstractResponse;
import org.apache.kafka.common.requests.BrokerRegistrationRequest;
import org.apache.kafka.common.requests.BrokerRegistrationResponse;
import org.apache.kafka.common.requests.RequestHeader;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;
import org.apache.kafka.common.utils.Utils;

/**
 * Formats, runs and administers one Kafka node in one JVM, because each JVM start costs seconds.
 * It answers each line of standard input with "ok" and any result, or an error. The end of input
 * means that the test process is gone, so it deletes its folder and halts.
 */
public final class Launcher {
    private static final String RATE = "producer_byte_rate";
    private static final String CLUSTER_ID = System.getProperty("cluster.id", Uuid.randomUuid().toString());
    private static Admin admin;
    private static double marker = System.currentTimeMillis();

    public static void main(String[] args) throws Exception {
        Path folder = Path.of(args[0]);
        String properties = folder.resolve("server.properties").toString();
        PrintStream answers = System.out;
        System.setOut(System.err);
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        BlockingQueue<String> commands = new LinkedBlockingQueue<>();
        new Thread(() -> readCommands(commands, folder)).start();

        String[] format = {"format", "-t", CLUSTER_ID, "-c", properties};
        boolean isNew = !Files.exists(folder.resolve("data"));
        if (isNew && kafka.tools.StorageTool.execute(format, System.err) != 0) {
            Runtime.getRuntime().halt(1);
        }
        var config = kafka.server.KafkaConfig.fromProps(Utils.loadProps(properties), false);
        var server = new kafka.server.KafkaRaftServer(config, org.apache.kafka.common.utils.Time.SYSTEM);
        Runtime.getRuntime().addShutdownHook(new Thread(server::shutdown));
        try {
            server.startup();
        } catch (Throwable error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
        admin = Admin.create(Map.of("bootstrap.servers", args[1],
                "request.timeout.ms", 120_000, "default.api.timeout.ms", 120_000));

        while (true) {
            String[] words = commands.take().split(" ");
            try {
                if (words[0].equals("leaders")) {
                    answers.println("ok" + leaders(words[1]));
                    continue;
                }
                run(words);
                // The controller answers before the broker has applied a change. The broker applies
                // them in order, so when it shows a second later change, it has finished this one.
                awaitMarker();
                awaitMarker();
                answers.println("ok");
            } catch (Exception error) {
                answers.println(error.toString().replace('\n', ' '));
            }
        }
    }

    private static void run(String[] words) throws Exception {
        switch (words[0]) {
            case "ping" -> { }
            case "topic" -> admin.createTopics(
                    List.of(new NewTopic(words[1], Integer.parseInt(words[2]), (short) 1))).all().get();
            case "placed-topic" -> {
                var replicas = new HashMap<Integer, List<Integer>>();
                for (int at = 2; at < words.length; at++) {
                    replicas.put(at - 2, nodes(words[at]));
                }
                admin.createTopics(List.of(new NewTopic(words[1], replicas))).all().get();
            }
            case "delete" -> admin.deleteTopics(List.of(words[1])).all().get();
            case "delete-before" -> admin.deleteRecords(Map.of(
                    new TopicPartition(words[1], 0), RecordsToDelete.beforeOffset(Long.parseLong(words[2])))).all().get();
            case "rewind" -> {
                var offsets = new HashMap<>(admin.listConsumerGroupOffsets(words[1]).partitionsToOffsetAndMetadata().get());
                offsets.replaceAll((partition, offset) -> new OffsetAndMetadata(0));
                admin.alterConsumerGroupOffsets(words[1], offsets).all().get();
            }
            case "grow" -> admin.createPartitions(
                    Map.of(words[1], NewPartitions.increaseTo(Integer.parseInt(words[2])))).all().get();
            case "reassign" -> admin.alterPartitionReassignments(Map.of(
                    new TopicPartition(words[1], Integer.parseInt(words[2])),
                    Optional.of(new NewPartitionReassignment(nodes(words[3]))))).all().get();
            case "register" -> register(Integer.parseInt(words[1]), Integer.parseInt(words[2]));
            case "configure" -> admin.incrementalAlterConfigs(Map.of(
                    new ConfigResource(ConfigResource.Type.TOPIC, words[1]),
                    List.of(new AlterConfigOp(new ConfigEntry(words[2], words[3]), AlterConfigOp.OpType.SET))))
                    .all().get();
            case "user" -> admin.alterUserScramCredentials(List.of(new UserScramCredentialUpsertion(
                    words[1], new ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096), words[2]))).all().get();
            case "allow" -> admin.createAcls(List.of(new AclBinding(
                    words.length > 4
                            ? new ResourcePattern(ResourceType.valueOf(words[4]), words[2], PatternType.PREFIXED)
                            : new ResourcePattern(ResourceType.TOPIC, words[2], PatternType.LITERAL),
                    new AccessControlEntry("User:" + words[1], "*", AclOperation.valueOf(words[3]),
                            AclPermissionType.ALLOW)))).all().get();
            case "quota" -> setQuota(words[1], Double.parseDouble(words[2]));
            default -> throw new IllegalArgumentException("unknown command " + words[0]);
        }
    }

    private static List<Integer> nodes(String list) {
        return Arrays.stream(list.split(",")).map(Integer::valueOf).toList();
    }

    /** For each partition, its leader and then its replicas in sync, such as " 2,1,2". */
    private static String leaders(String topic) throws Exception {
        var text = new StringBuilder();
        for (var partition : admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions()) {
            text.append(' ').append(Optional.ofNullable(partition.leader()).map(Node::id).orElse(-1));
            partition.isr().forEach(node -> text.append(',').append(node.id()));
        }
        return text.toString();
    }

    /** Registers a broker that never starts. To the cluster it is a node that is down. */
    private static void register(int id, int controllerPort) throws Exception {
        var data = new BrokerRegistrationRequestData().setBrokerId(id).setRack(null)
                .setClusterId(admin.describeCluster().clusterId().get())
                .setIncarnationId(Uuid.randomUuid()).setLogDirs(List.of(Uuid.randomUuid()));
        data.listeners().add(new BrokerRegistrationRequestData.Listener()
                .setName("PLAINTEXT").setHost("127.0.0.1").setPort(controllerPort));
        admin.describeFeatures().featureMetadata().get().supportedFeatures().forEach((name, range) ->
                data.features().add(new BrokerRegistrationRequestData.Feature().setName(name)
                        .setMinSupportedVersion(range.minVersion()).setMaxSupportedVersion(range.maxVersion())));
        short version = ApiKeys.BROKER_REGISTRATION.latestVersion();
        var header = new RequestHeader(ApiKeys.BROKER_REGISTRATION, version, "launcher", 1);
        byte[] request = Utils.toArray(new BrokerRegistrationRequest(data, version).serializeWithHeader(header));
        try (var socket = new Socket("127.0.0.1", controllerPort)) {
            var output = new DataOutputStream(socket.getOutputStream());
            output.writeInt(request.length);
            output.write(request);
            var input = new DataInputStream(socket.getInputStream());
            var answer = AbstractResponse.parseResponse(ByteBuffer.wrap(input.readNBytes(input.readInt())), header);
            if (((BrokerRegistrationResponse) answer).data().errorCode() != 0) {
                throw new IllegalStateException(answer.toString());
            }
        }
    }

    private static ClientQuotaEntity setQuota(String user, double bytesPerSecond) throws Exception {
        var entity = new ClientQuotaEntity(Map.of(ClientQuotaEntity.USER, user));
        var change = new ClientQuotaAlteration.Op(RATE, bytesPerSecond);
        admin.alterClientQuotas(List.of(new ClientQuotaAlteration(entity, List.of(change)))).all().get();
        return entity;
    }

    private static void awaitMarker() throws Exception {
        var entity = setQuota("marker", ++marker);
        var expected = Map.of(RATE, marker);
        while (!expected.equals(admin.describeClientQuotas(ClientQuotaFilter.all()).entities().get().get(entity))) {
            Thread.sleep(5);
        }
    }

    private static void readCommands(BlockingQueue<String> commands, Path folder) {
        try {
            new BufferedReader(new InputStreamReader(System.in)).lines().forEach(commands::add);
            try (var paths = Files.walk(folder)) {
                paths.sorted(Comparator.reverseOrder()).map(Path::toFile).forEach(File::delete);
            }
        } catch (Exception error) {
            error.printStackTrace();
        } finally {
            Runtime.getRuntime().halt(0);
        }
    }
}
