//! Real Elasticsearch with its security, as Elastic publishes it for the tests of plugins. That
//! build lacks `GET /` and API keys, and reads its users only from files.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use openssl::base64::encode_block;
use openssl::hash::MessageDigest;
use openssl::pkcs5::pbkdf2_hmac;
use tempfile::TempDir;

use crate::forwarder::{tail, text_of};
use crate::{PATIENCE, Search, cached, free_port, run_ok};

const VERSION: &str = "8.19.21";
const ROLES: &str = include_str!("../elasticsearch/roles.yml");
const ADMINISTRATOR: &str = "superuser";
/// The user `nobody`. Elasticsearch does not run as root.
const UNPRIVILEGED: u32 = 65_534;
const JVM_OPTIONS: &str = "-Xms512m\n-Xmx512m\n-XX:+UseSerialGC\n-XX:TieredStopAtLevel=1\n\
    -XX:-UsePerfData\n-Djava.io.tmpdir=${ES_TMPDIR}\n";
/// When its input closes, as it does when the tests end, it stops the server and tidies up.
const SUPERVISOR: &str = r#"
    java=$(readlink -f "$(command -v java)")
    ES_JAVA_HOME=${java%/bin/java} ES_TMPDIR=$1/tmp bash bin/elasticsearch &
    server=$!
    read -r _
    kill $server
    wait $server
    rm -rf "$1"
"#;

pub struct Elasticsearch(Search);

struct Node {
    search: Search,
    _supervisor: Child,
    _folder: TempDir,
}

impl Elasticsearch {
    /// That of every user. `elasticsearch/roles.yml` lists them.
    pub const PASSWORD: &str = "secret";

    /// The test process's one server.
    pub fn shared() -> Self {
        static NODE: LazyLock<Node> = LazyLock::new(Node::start);
        Self(NODE.search)
    }
}

impl Deref for Elasticsearch {
    type Target = Search;

    fn deref(&self) -> &Search {
        &self.0
    }
}

impl Node {
    fn start() -> Self {
        let folder = TempDir::with_prefix("sdp-elasticsearch-").unwrap();
        let home = folder.path().join(format!("elasticsearch-{VERSION}"));
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        unpack_into(folder.path());
        configure(&home.join("config"), address);
        fs::create_dir(folder.path().join("tmp")).unwrap();

        let log_path = folder.path().join("log");
        let log = File::create(&log_path).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", SUPERVISOR, "sh"]).arg(folder.path());
        command.current_dir(home).stdin(Stdio::piped());
        command.stdout(log.try_clone().unwrap()).stderr(log);
        if rustix::process::geteuid().is_root() {
            let owner = UNPRIVILEGED.to_string();
            run_ok(
                Command::new("chown")
                    .args(["-R", &owner])
                    .arg(folder.path()),
            );
            command.uid(UNPRIVILEGED).gid(UNPRIVILEGED);
        }
        let node = Self {
            search: Search::new(address, Some((ADMINISTRATOR, Elasticsearch::PASSWORD))),
            _supervisor: command.spawn().unwrap(),
            _folder: folder,
        };
        let began = Instant::now();
        while !node.search.is_ready() {
            let log = text_of(&log_path, 0);
            let is_starting = !log.contains("ERROR: ") && began.elapsed() < 3 * PATIENCE;
            assert!(is_starting, "Elasticsearch does not start:\n{}", tail(&log));
            std::thread::sleep(Duration::from_millis(200));
        }
        node
    }
}

/// The server gets a copy of its own, since its user may not be able to reach the cache.
fn unpack_into(folder: &Path) {
    let artifact =
        format!("org.elasticsearch.distribution.integ-test-zip:elasticsearch:{VERSION}:zip");
    let cache = cached("elasticsearch", &artifact, |folder| {
        run_ok(Command::new("mvn").current_dir(folder).args([
            "--batch-mode",
            "--quiet",
            "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy",
            &format!("-Dartifact={artifact}"),
            "-DoutputDirectory=.",
        ]));
    });
    let archive = cache.join(format!("elasticsearch-{VERSION}.zip"));
    run_ok(
        Command::new("jar")
            .current_dir(folder)
            .arg("xf")
            .arg(archive),
    );
}

fn configure(config: &Path, address: SocketAddr) {
    // With the disk thresholds off, the server lifts every flood-stage block when it first refreshes
    // its cluster info, 30 s after its start. Tests set such blocks, so the refresh is put off.
    let settings = format!(
        "network.host: {}\nhttp.port: {}\ntransport.port: 0\ndiscovery.type: single-node\n\
         cluster.routing.allocation.disk.threshold_enabled: false\n\
         cluster.info.update.interval: 1d\n\
         xpack.security.enabled: true\nxpack.security.autoconfiguration.enabled: false\n",
        address.ip(),
        address.port()
    );
    let unindented = ROLES.lines().filter(|line| !line.starts_with([' ', '#']));
    let roles = unindented.filter_map(|line| line.strip_suffix(':'));
    let names = Vec::from_iter(roles.chain([ADMINISTRATOR]));
    let hash = password_hash();
    let users = Vec::from_iter(names.iter().map(|name| format!("{name}:{hash}\n")));
    let own_roles = Vec::from_iter(names.iter().map(|name| format!("{name}:{name}\n")));
    for (name, text) in [
        ("elasticsearch.yml", settings),
        ("jvm.options", JVM_OPTIONS.into()),
        ("roles.yml", ROLES.into()),
        ("users", users.concat()),
        ("users_roles", own_roles.concat()),
    ] {
        fs::write(config.join(name), text).unwrap();
    }
}

/// The server's own tool for this would start a JVM for each user.
fn password_hash() -> String {
    const ROUNDS: usize = 1000;
    let (password, salt, mut key) = (Elasticsearch::PASSWORD.as_bytes(), [0; 32], [0; 32]);
    pbkdf2_hmac(password, &salt, ROUNDS, MessageDigest::sha512(), &mut key).unwrap();
    format!(
        "{{PBKDF2}}{ROUNDS}${}${}",
        encode_block(&salt),
        encode_block(&key)
    )
}
