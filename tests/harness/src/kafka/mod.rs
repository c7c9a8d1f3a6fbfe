//! Real Apache Kafka.

mod cluster;
mod consumer;
mod issuer;
mod kdc;
mod node;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

pub use cluster::{KafkaCluster, Replicas};
pub use issuer::KafkaIssuer;
pub use kdc::Kdc;
pub use node::kafka_classpath;
use node::{Node, Plan};

use crate::{Broker, Certificates, Message, Mode, Proxy, Signal};

const THROTTLED_BYTES_PER_SECOND: u64 = 4096;
const UNTHROTTLED_BYTES_PER_SECOND: u64 = 1 << 50;

/// A broker as one test sees it: through its own proxy, as its own SCRAM user.
pub struct Kafka {
    node: Arc<Mutex<Node>>,
    is_private: bool,
    proxy: Proxy,
    user: String,
}

impl Kafka {
    pub const PASSWORD: &str = "correct-horse-battery";
    pub const CONNECTION_STRING: &str =
        "Endpoint=sb://localhost/;SharedAccessKeyName=send;SharedAccessKey=a2V5+/8=";

    /// The file in which a partition's first records lie.
    pub fn first_segment(&self, topic: &str, partition: u32) -> PathBuf {
        let data = lock(&self.node).data_folder();
        data.join(format!("{topic}-{partition}/{:020}.log", 0))
    }

    /// The test process's one broker. [`Broker::stop`] closes only this value's proxy.
    pub fn shared() -> Self {
        static NODE: LazyLock<Arc<Mutex<Node>>> =
            LazyLock::new(|| Mutex::new(Node::new(Plan::alone())).into());
        Self::on(NODE.clone(), false)
    }

    /// A broker of its own, which [`Broker::stop`] really shuts down. It takes seconds to start.
    pub fn private() -> Self {
        Self::on(Mutex::new(Node::new(Plan::alone())).into(), true)
    }

    /// A second shared broker. As Kafka does by default, it creates a topic that a client asks
    /// about, here with three partitions.
    pub fn creating_topics() -> Self {
        static NODE: LazyLock<Arc<Mutex<Node>>> = LazyLock::new(|| {
            let plan = Plan {
                settings: "auto.create.topics.enable=true\nnum.partitions=3\n".into(),
                ..Plan::alone()
            };
            Mutex::new(Node::new(plan)).into()
        });
        Self::on(NODE.clone(), false)
    }

    /// A private broker on which the SCRAM user may do only what [`Kafka::allow`] grants.
    pub fn with_acls() -> Self {
        let settings = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n\
                        super.users=User:ANONYMOUS\n";
        let plan = Plan {
            settings: settings.into(),
            ..Plan::alone()
        };
        Self::on(Mutex::new(Node::new(plan)).into(), true)
    }

    /// A private broker whose proxy leads to a listener that takes only the KDC's tickets.
    pub fn with_kerberos(kdc: &Kdc) -> Self {
        Self::with_login(kdc.broker_plan())
    }

    /// A private broker whose proxy leads to a listener that takes only the issuer's tokens.
    pub fn with_oauth(issuer: &KafkaIssuer) -> Self {
        Self::with_login(issuer.broker_plan())
    }

    /// It creates topics on use, which takes a login of its own.
    fn with_login(mut plan: Plan) -> Self {
        plan.settings += "auto.create.topics.enable=true\n";
        let mut kafka = Self::on(Mutex::new(Node::new(plan)).into(), true);
        let login = lock(&kafka.node).login;
        kafka.proxy = Proxy::to_kafka(login);
        kafka
    }

    fn on(node: Arc<Mutex<Node>>, is_private: bool) -> Self {
        let proxy = Proxy::to_kafka(lock(&node).scram);
        let kafka = Self {
            node,
            is_private,
            proxy,
            user: unique("user"),
        };
        kafka.set_password(Self::PASSWORD);
        kafka
    }

    /// The PLAINTEXT listener, with no proxy and no login.
    pub fn address(&self) -> SocketAddr {
        lock(&self.node).plaintext
    }

    /// The TLS listener, which demands a client certificate.
    pub fn tls_address(&self) -> SocketAddr {
        lock(&self.node).tls
    }

    /// A listener that, like Event Hubs', takes SASL PLAIN over TLS from the user
    /// `$ConnectionString`, whose password is [`Kafka::CONNECTION_STRING`].
    pub fn event_hubs_address(&self) -> SocketAddr {
        lock(&self.node).plain_over_tls
    }

    pub fn certificates(&self) -> Certificates {
        lock(&self.node).certificates.clone()
    }

    /// What [`Broker::publisher_yaml`] connects through.
    pub fn proxy(&mut self) -> &mut Proxy {
        &mut self.proxy
    }

    pub fn create_named_topic(&self, topic: &str, partitions: u32) {
        self.command(&format!("topic {topic} {partitions}"));
    }

    /// Writes each body as a message, taking the partitions in turn.
    pub fn produce(&self, topic: &str, partitions: usize, bodies: &[impl AsRef<[u8]>]) {
        self.produce_compressed(topic, partitions, bodies, "none");
    }

    pub fn produce_compressed(
        &self,
        topic: &str,
        partitions: usize,
        bodies: &[impl AsRef<[u8]>],
        codec: &str,
    ) {
        use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
        let producer: BaseProducer = rdkafka::ClientConfig::new()
            .set("bootstrap.servers", self.address().to_string())
            .set("enable.idempotence", "true")
            .set("queue.buffering.max.messages", "0")
            .set("message.max.bytes", "100000000")
            .set("compression.type", codec)
            .create()
            .unwrap();
        for (at, body) in bodies.iter().enumerate() {
            let record = BaseRecord::<(), _>::to(topic).partition((at % partitions) as i32);
            let sent = producer.send(record.payload(body.as_ref()));
            sent.map_err(|(error, _)| error).unwrap();
        }
        producer.flush(crate::PATIENCE).unwrap();
    }

    /// Writes these again to partition 0, with their headers.
    pub fn produce_again(&self, topic: &str, messages: &[Message]) {
        use rdkafka::message::{Header, OwnedHeaders};
        use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
        let mut config = rdkafka::ClientConfig::new();
        let producer: BaseProducer = config
            .set("bootstrap.servers", self.address().to_string())
            .create()
            .unwrap();
        for message in messages {
            let headers = message.headers.iter().map(|(key, value)| Header {
                key,
                value: value.as_ref(),
            });
            let record = BaseRecord::<(), _>::to(topic)
                .partition(0)
                .payload(message.body());
            let sent = producer
                .send(record.headers(headers.fold(OwnedHeaders::new(), OwnedHeaders::insert)));
            sent.map_err(|(error, _)| error).unwrap();
        }
        producer.flush(crate::PATIENCE).unwrap();
    }

    /// Asked in a way that creates none, once the broker has applied all earlier changes.
    pub fn has_topic(&self, topic: &str) -> bool {
        use rdkafka::consumer::{BaseConsumer, Consumer};
        self.command("ping");
        let consumer: BaseConsumer = rdkafka::ClientConfig::new()
            .set("bootstrap.servers", self.address().to_string())
            .create()
            .unwrap();
        let all = consumer.fetch_metadata(None, crate::PATIENCE).unwrap();
        all.topics().iter().any(|it| it.name() == topic)
    }

    pub fn delete_topic(&self, topic: &str) {
        self.command(&format!("delete {topic}"));
    }

    /// Of partition 0, as retention does.
    pub fn delete_before(&self, topic: &str, offset: u64) {
        self.command(&format!("delete-before {topic} {offset}"));
    }

    /// Resets a group that has no members to offset 0.
    pub fn rewind(&self, group: &str) {
        self.command(&format!("rewind {group}"));
    }

    pub fn configure_topic(&self, topic: &str, setting: &str, value: &str) {
        self.command(&format!("configure {topic} {setting} {value}"));
    }

    /// `operation` is such as `WRITE`.
    pub fn allow(&self, topic: &str, operation: &str) {
        self.command(&format!("allow {} {topic} {operation}", self.user));
    }

    /// `kind` is `GROUP` or `TRANSACTIONAL_ID`.
    pub fn allow_prefix(&self, kind: &str, prefix: &str, operation: &str) {
        self.command(&format!("allow {} {prefix} {operation} {kind}", self.user));
    }

    pub fn add_partitions(&self, topic: &str, total: u32) {
        self.command(&format!("grow {topic} {total}"));
    }

    /// While it lacks one, Kafka refuses writes to this partition and takes them for the others.
    pub fn set_lacking_replica(&self, topic: &str, partition: u32, lacking: bool) {
        // Kafka asks of a partition no more replicas in sync than it has replicas.
        let (replicas, least) = if lacking { ("1,2", "2") } else { ("1", "1") };
        lock(&self.node).add_absent_peer();
        self.configure_topic(topic, "min.insync.replicas", least);
        self.command(&format!("reassign {topic} {partition} {replicas}"));
    }

    /// As [`Broker::stop`], with SIGKILL.
    pub fn kill(&mut self) {
        self.stop_with(Signal::KILL);
    }

    fn stop_with(&mut self, signal: Signal) {
        if self.is_private {
            lock(&self.node).stop(signal);
        }
        self.proxy.set(Mode::Refuse);
    }

    fn set_password(&self, password: &str) {
        self.command(&format!("user {} {password}", self.user));
    }

    fn command(&self, command: &str) {
        lock(&self.node).command(command);
    }
}

impl Broker for Kafka {
    fn kind(&self) -> &'static str {
        "kafka"
    }

    fn create_topic(&mut self, partitions: u32) -> String {
        let topic = unique("topic");
        self.create_named_topic(&topic, partitions);
        topic
    }

    fn publisher_yaml(&self, topic: &str) -> String {
        scram_publisher_yaml(topic, &self.proxy.address().to_string(), &self.user)
    }

    fn stop(&mut self) {
        self.stop_with(Signal::TERM);
    }

    fn start(&mut self) {
        lock(&self.node).start();
        self.proxy.set(Mode::Forward);
    }

    fn set_silent(&mut self, silent: bool) {
        self.proxy.set(if silent {
            Mode::BlackHole
        } else {
            Mode::Forward
        });
    }

    fn set_throttled(&mut self, _topic: &str, throttled: bool) {
        self.command(&format!("quota {} {}", self.user, quota(throttled)));
    }

    fn set_refusing_credentials(&mut self, refusing: bool) {
        self.set_password(if refusing { "changed" } else { Self::PASSWORD });
        // Kafka checks a password only when a connection opens.
        self.proxy.cut();
    }

    /// Kafka measures a record batch after compression.
    fn limit_message_bytes(&mut self, topic: &str, max_bytes: usize) {
        self.configure_topic(topic, "max.message.bytes", &max_bytes.to_string());
    }

    fn read(&self, topic: &str) -> Vec<Message> {
        consumer::read(self.address(), topic, |_| true)
    }
}

fn scram_publisher_yaml(topic: &str, servers: &str, user: &str) -> String {
    [
        "type: kafka",
        &format!("topic: {topic}"),
        "producer:",
        &format!("  bootstrap.servers: {servers}"),
        "  security.protocol: SASL_PLAINTEXT",
        "  sasl.mechanism: SCRAM-SHA-256",
        &format!("  sasl.username: {user}"),
        &format!("  sasl.password: {}\n", Kafka::PASSWORD),
    ]
    .join("\n")
}

fn quota(is_throttled: bool) -> u64 {
    match is_throttled {
        true => THROTTLED_BYTES_PER_SECOND,
        false => UNTHROTTLED_BYTES_PER_SECOND,
    }
}

/// One test's failure must not fail the others.
fn lock(node: &Mutex<Node>) -> MutexGuard<'_, Node> {
    node.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unique(prefix: &str) -> String {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}
