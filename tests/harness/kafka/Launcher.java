import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.ScramCredentialInfo;
import org.apache.kafka.clients.admin.ScramMechanism;
import org.apache.kafka.clients.admin.UserScramCredentialUpsertion;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.quota.ClientQuotaFilter;
import org.apache.kafka.common.utils.Utils;

/**
 * Formats, runs and administers one Kafka node in one JVM, because each JVM start costs seconds.
 * It answers each line of standard input with "ok" or an error. The end of input means that the
 * test process is gone, so it deletes its folder and halts.
 */
public final class Launcher {
    private static final String RATE = "producer_byte_rate";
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

        String[] format = {"format", "-t", Uuid.randomUuid().toString(), "-c", properties};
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
            case "configure" -> admin.incrementalAlterConfigs(Map.of(
                    new ConfigResource(ConfigResource.Type.TOPIC, words[1]),
                    List.of(new AlterConfigOp(new ConfigEntry(words[2], words[3]), AlterConfigOp.OpType.SET))))
                    .all().get();
            case "user" -> admin.alterUserScramCredentials(List.of(new UserScramCredentialUpsertion(
                    words[1], new ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096), words[2]))).all().get();
            case "quota" -> setQuota(words[1], Double.parseDouble(words[2]));
            default -> throw new IllegalArgumentException("unknown command " + words[0]);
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
