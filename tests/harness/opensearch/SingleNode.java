import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Stream;
import org.opensearch.common.settings.Settings;
import org.opensearch.env.Environment;
import org.opensearch.node.Node;
import org.opensearch.transport.Netty4Plugin;

/** One OpenSearch node on loopback: FOLDER PORT. When its input closes, it deletes the folder and ends. */
public final class SingleNode extends Node {
    private SingleNode(Settings settings) {
        super(new Environment(settings, null), List.of(Netty4Plugin.class), true);
    }

    public static void main(String[] arguments) throws Exception {
        Settings settings = Settings.builder()
                .put("path.home", arguments[0])
                .put("node.name", "test")
                .put("cluster.name", "test")
                .put("network.host", "127.0.0.1")
                .put("http.port", arguments[1])
                .put("http.max_content_length", "2mb")
                .put("transport.port", "0")
                .put("discovery.type", "single-node")
                .put("cluster.routing.allocation.disk.threshold_enabled", false)
                .build();
        try {
            new SingleNode(settings).start();
            System.in.readAllBytes();
            try (Stream<Path> paths = Files.walk(Path.of(arguments[0]))) {
                paths.sorted(Comparator.reverseOrder()).forEach(path -> path.toFile().delete());
            }
        } catch (Throwable failure) {
            failure.printStackTrace();
        } finally {
            Runtime.getRuntime().halt(0);
        }
    }
}
