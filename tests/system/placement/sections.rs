//! Every section of the file and the keys that have an effect in it, as the manual gives them.
//!
//! Nothing here is taken from the product, so that a fault in its table shows.

use std::collections::BTreeSet;

use sdp_harness::{Config, free_port};

pub const TYPES: [&str; 7] = [
    "kafka",
    "pulsar",
    "eventhub",
    "file",
    "parquet",
    "elasticsearch",
    "splunk",
];
pub const PUBLISHER: &str = "output.publishers[0]";

const BATCHING: &str = "enable-batching batch-size batch-max-wait-ms batch-max-bytes batch-format \
    batch-compression batch-lanes";
const INDEX_BATCHING: &str = "batch-size batch-max-wait-ms batch-max-bytes batch-compression";
const LIMITS: &str = "max-bytes dead-max-bytes min-free when-full retain-ms";
const PACING: &str = "max-in-flight max-bytes-per-second max-messages-per-second";
const POINT_KEY: &str = "key-fields key-delimiter";
const LOGIN: &str = "username password password-file";
const KAFKA_CLIENT: &str = "bootstrap.servers security.protocol ssl.ca.location sasl.mechanism sasl.password-file client.id";
const KAFKA_PRODUCER: &str =
    "acks compression.type enable.idempotence partitioner linger.ms batch.size";
const PULSAR_CLIENT: &str = "serviceUrl useTls tlsTrustCertsFilePath tlsHostnameVerificationEnable \
    tlsAllowInsecureConnection token token-file authParams authParams-file oauth2 \
    tlsCertificateFilePath tlsKeyFilePath listenerName authPluginClassName";
const PULSAR_PRODUCER: &str = "compressionType maxMessageSize hashingScheme \
    autoUpdatePartitionsIntervalSeconds initialSubscriptionName";
const OF_SDPS_TYPES: &str = "producer kafka-producer pulsar-producer client tenant namespace \
    topic-type connection-string";

type Keys = BTreeSet<&'static str>;

#[derive(Clone)]
pub struct Section {
    /// As a message names it.
    pub path: String,
    /// That of the publisher or fallback that it speaks of.
    pub kind: Option<&'static str>,
    pub heeded: Keys,
    /// The keys of SDP's other types, which load and do nothing.
    pub sdps: Keys,
    /// Whether a start outlives a stranger in it.
    pub is_lenient: bool,
    base: Config,
}

impl Section {
    fn new(base: &Config, path: &str, heeded: &[&'static str]) -> Self {
        Self {
            path: path.into(),
            kind: None,
            heeded: keys(heeded),
            sdps: Keys::new(),
            is_lenient: false,
            base: base.clone(),
        }
    }

    fn lenient(mut self) -> Self {
        self.is_lenient = true;
        self
    }

    fn of(mut self, kind: &'static str) -> Self {
        self.kind = Some(kind);
        self
    }

    /// A broker's address is tolerated unless this type has it too, and so has a place for it.
    fn tolerating(mut self, sdps: &[&'static str]) -> Self {
        let addresses = [("kafka", "bootstrap.servers"), ("pulsar", "serviceUrl")];
        let others = addresses.iter().filter(|it| Some(it.0) != self.kind);
        self.sdps = keys(sdps);
        self.sdps.extend(others.map(|it| it.1));
        self.sdps.retain(|key| !self.heeded.contains(key));
        self
    }

    pub fn name_of(&self, key: &str) -> String {
        format!("{}.{key}", self.path)
            .trim_start_matches('.')
            .into()
    }

    /// A file that is right, but for these keys in this section.
    pub fn with(&self, keys: &[&str]) -> Config {
        // The values of these are checked even where they have no effect.
        let value = |key: &str| match key {
            "acks" | "linger.ms" | "batch.size" => "1",
            "batch-size" | "batch-max-wait-ms" | "batch-max-bytes" | "batch-lanes" => "2",
            "max-in-flight" | "max-bytes-per-second" | "max-messages-per-second" => "2",
            "enable.idempotence" | "enable-batching" => "false",
            "compression.type" | "batch-compression" => "none",
            "batch-format" => "array",
            "partitioner" => "java",
            "auto.offset.reset" => "latest",
            _ => "x",
        };
        let line = |key: &&str| format!("{key}: {}\n", value(key));
        let lines: String = keys.iter().map(line).collect();
        put(self.base.clone(), &self.path, &lines)
    }
}

fn keys(lists: &[&'static str]) -> Keys {
    lists.iter().flat_map(|it| it.split_whitespace()).collect()
}

/// Adds `lines` to the section at `path`.
fn put(config: Config, path: &str, lines: &str) -> Config {
    let below = path.strip_prefix(PUBLISHER);
    let steps = below
        .unwrap_or(path)
        .replace("sources[0]", "sources.- topic");
    let yaml = steps.rsplit('.').filter(|it| !it.is_empty());
    let yaml = yaml.fold(lines.to_owned(), |inner, step| {
        let value = if step == "- topic" { " in" } else { "" };
        format!("{step}:{value}\n  {}", inner.replace('\n', "\n  "))
    });
    match below {
        Some(_) => config.publisher("out", &yaml),
        None => config.with(&yaml),
    }
}

/// The least that a destination needs. Nothing listens at its address.
pub fn destination(kind: &str) -> String {
    let at = format!("127.0.0.1:{}", free_port());
    let own = match kind {
        "kafka" => format!("producer:\n  bootstrap.servers: {at}"),
        "pulsar" => format!("client:\n  serviceUrl: pulsar://{at}"),
        "eventhub" => format!(
            "connection-string: Endpoint=sb://{at}/;SharedAccessKeyName=n;SharedAccessKey=k"
        ),
        "file" | "parquet" => format!("path: out.{kind}"),
        "elasticsearch" => format!("url: https://{at}"),
        _ => format!("url: https://{at}\ntoken: t"),
    };
    format!("type: {kind}\n{own}\n")
}

pub fn publishing_to(kind: &str) -> Config {
    let config = Config::new().forwarder("shutdown-timeout-ms: 0");
    config.publisher("out", &(destination(kind) + "topic: sdp"))
}

fn own_keys(kind: &str) -> &'static str {
    match kind {
        "kafka" => "producer kafka-producer",
        "pulsar" => "tenant namespace topic-type client producer pulsar-producer",
        "eventhub" => {
            "connection-string connection-string-file custom-endpoint entra-id transport proxy"
        }
        "file" => "path",
        "parquet" => "path flush-size flush-max-wait-ms time-fields columns s3 azure",
        "elasticsearch" => {
            "url time-fields tls api-key api-key-file username password password-file add-timestamp \
             manage-template"
        }
        _ => "url time-fields tls token token-file sourcetype source host acknowledgement",
    }
}

fn batching(kind: &str) -> &'static str {
    match kind {
        "parquet" => "",
        "elasticsearch" | "splunk" => INDEX_BATCHING,
        _ => BATCHING,
    }
}

/// What a publisher may also inherit from `output.default`.
fn inheritable(kind: &str) -> Vec<&'static str> {
    let of_all = "type topic input-topics send-timeout-ms delivery backlog include exclude \
        avro-fields-off avro-schema sdp queue";
    let more: &[&str] = match kind {
        "kafka" | "pulsar" | "eventhub" => &[PACING, POINT_KEY, "dead-letter-topic"],
        "file" => &[PACING, POINT_KEY],
        "parquet" => &[POINT_KEY],
        _ => &[PACING],
    };
    [&[of_all, LIMITS, batching(kind), own_keys(kind)], more].concat()
}

pub fn all() -> Vec<Section> {
    let mut sections = of_the_forwarder();
    let built = TYPES.into_iter();
    for kind in built.filter(|it| *it != "parquet" || cfg!(feature = "parquet")) {
        sections.extend(of_type(kind).into_iter().map(|it| it.of(kind)));
    }
    sections
}

fn of_the_forwarder() -> Vec<Section> {
    let plain = publishing_to("file");
    let consumer = format!("consumer:\n  bootstrap.servers: 127.0.0.1:{}", free_port());
    let source = put(plain.clone(), "forwarder.sources[0]", &consumer);
    let forwarder = "queue http kafka sources schema shutdown-timeout-ms max-memory log-format \
        input-silence-ms";
    let http = "listen metrics-listen tls bearer-token bearer-token-file metrics-token \
        metrics-token-file";
    let kafka = "listen advertise max-connections tls sasl format avro-schema";
    let of_source = "name topic topic-pattern commit publishers consumer schema dead-letter-topic";
    let of_consumer = [KAFKA_CLIENT, "group.id auto.offset.reset"];
    let mut sections = vec![
        Section::new(&plain, "", &["sdp output forwarder"]).lenient(),
        Section::new(&plain, "sdp", &[BATCHING]).lenient(),
        Section::new(&plain, "output", &["default publishers"]).lenient(),
        Section::new(&plain, "forwarder", &[forwarder]),
        Section::new(&plain, "forwarder.queue", &["dir", LIMITS]),
        Section::new(&plain, "forwarder.http", &[http]),
        Section::new(&plain, "forwarder.http.tls", &["cert-file key-file"]),
        Section::new(&plain, "forwarder.kafka", &[kafka]),
        Section::new(&plain, "forwarder.kafka.tls", &["cert-file key-file"]),
        Section::new(&plain, "forwarder.kafka.sasl", &[LOGIN]),
        Section::new(&source, "forwarder.sources[0]", &[of_source]),
        Section::new(&source, "forwarder.sources[0].consumer", &of_consumer).lenient(),
    ];
    for (base, owner) in [(&plain, "forwarder"), (&source, "forwarder.sources[0]")] {
        let (schema, registry) = (
            format!("{owner}.schema"),
            format!("{owner}.schema.registry"),
        );
        sections.push(Section::new(base, &schema, &["file registry"]));
        sections.push(Section::new(base, &registry, &["url subject", LOGIN]));
    }
    sections
}

fn of_type(kind: &'static str) -> Vec<Section> {
    let base = publishing_to(kind);
    let own = [&["name renamed-from fallback"], &inheritable(kind)[..]].concat();
    let mut publisher = Section::new(&base, PUBLISHER, &own).of(kind).lenient();
    if TYPES[..3].contains(&kind) {
        publisher = publisher.tolerating(&[OF_SDPS_TYPES]);
    }
    let typed = put(base.clone(), "output.default", &format!("type: {kind}"));
    let default = Section::new(&typed, "output.default", &inheritable(kind)).of(kind);
    let default = default.lenient().tolerating(&[OF_SDPS_TYPES, POINT_KEY]);
    let mut sections = vec![publisher, default];
    for (base, owner) in [(&base, PUBLISHER), (&typed, "output.default")] {
        sections.push(Section::new(
            base,
            &format!("{owner}.sdp"),
            &[batching(kind)],
        ));
        sections.push(Section::new(base, &format!("{owner}.queue"), &[LIMITS]));
        sections.extend(nested(base, owner, kind));
    }
    if kind == "kafka" {
        let unused = Section::new(&base, "output.default.pulsar-producer", &[]).lenient();
        let sdps = keys(&[PULSAR_PRODUCER]);
        sections.push(Section { sdps, ..unused });
        let unused = Section::new(&base, &format!("{PUBLISHER}.client"), &[]).lenient();
        sections.push(unused.of(kind).tolerating(&[PULSAR_CLIENT]));
    }
    if kind != "parquet" {
        let path = format!("{PUBLISHER}.fallback");
        let base = put(publishing_to("kafka"), &path, &destination(kind));
        let topic = if kind == "file" { "" } else { "topic" };
        let heeded = ["after-ms type send-timeout-ms", topic, own_keys(kind)];
        sections.push(Section::new(&base, &path, &heeded));
        sections.extend(nested(&base, &path, kind));
    }
    sections
}

/// The sections that only this type has, below `owner`.
fn nested(base: &Config, owner: &str, kind: &'static str) -> Vec<Section> {
    let section = |name, heeded| Section::new(base, &format!("{owner}.{name}"), heeded).of(kind);
    let store = |name, scheme, heeded| Section {
        base: put(base.clone(), PUBLISHER, &format!("path: {scheme}://b/p")),
        ..section(name, heeded)
    };
    match kind {
        "kafka" => vec![
            (section("producer", &[KAFKA_CLIENT, KAFKA_PRODUCER]).lenient())
                .tolerating(&[PULSAR_PRODUCER]),
            section("kafka-producer", &[KAFKA_CLIENT, KAFKA_PRODUCER]).lenient(),
        ],
        "pulsar" => vec![
            section("client", &[PULSAR_CLIENT])
                .lenient()
                .tolerating(&[]),
            (section("producer", &[PULSAR_PRODUCER]).lenient())
                .tolerating(&[KAFKA_CLIENT, KAFKA_PRODUCER]),
            section("pulsar-producer", &[PULSAR_PRODUCER]).lenient(),
            section(
                "client.oauth2",
                &["issuer-url client-id client-secret client-secret-file audience scope ca-file"],
            ),
        ],
        "eventhub" => vec![
            section("proxy", &["url", LOGIN]),
            section(
                "entra-id",
                &[
                    "credential namespace client-id tenant-id client-secret client-secret-file",
                    "authority-url token-url",
                ],
            ),
        ],
        "parquet" => vec![
            store(
                "s3",
                "s3",
                &["endpoint region access-key-id secret-access-key secret-access-key-file"],
            ),
            store(
                "azure",
                "az",
                &["endpoint account access-key access-key-file sas-token sas-token-file"],
            ),
        ],
        "file" => Vec::new(),
        _ => vec![section("tls", &["ca-file cert-file key-file server-name"])],
    }
}
