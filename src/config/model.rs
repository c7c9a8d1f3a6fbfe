//! The configuration once it is validated and every default is filled in.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub queue_dir: PathBuf,
    /// `None` when the listener is switched off.
    pub http: Option<HttpListener>,
    pub kafka: Option<KafkaListener>,
    /// `forwarder.kafka.format`. It outlives the listener, because queued records need it.
    pub record_format: RecordFormat,
    /// The text of `forwarder.kafka.avro-schema`; `None` means SDP's 18 fields.
    pub avro_schema: Option<String>,
    pub shutdown_timeout: Duration,
    pub schema: Option<SchemaSource>,
    pub sources: Vec<SourceConfig>,
    pub publishers: Vec<PublisherConfig>,
    /// Things the operator should know that do not stop the service.
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HttpListener {
    pub listen: SocketAddr,
    pub tls: Option<ServerTls>,
    pub bearer_token: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct KafkaListener {
    pub listen: SocketAddr,
    /// The host and port given to clients; `None` means the address that each one connected to.
    pub advertise: Option<(String, u16)>,
    pub tls: Option<ServerTls>,
    pub sasl_plain: Option<Login>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceConfig {
    pub name: String,
    pub topic: String,
    pub consumer: KafkaSettings,
    pub publishers: Vec<String>,
    /// Those of them that write to a Kafka topic of the same name, at other addresses.
    pub namesakes: Vec<(String, KafkaSettings)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SchemaSource {
    File(PathBuf),
    Registry(SchemaRegistry),
    /// For `admin`, which may lack the service's secrets: why the settings cannot be read.
    Unresolved(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SchemaRegistry {
    pub url: String,
    pub subject: String,
    pub login: Option<Login>,
}

/// PEM files.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerTls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub username: String,
    pub password: Secret,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordFormat {
    Json,
    Avro,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PublisherConfig {
    /// Safe as a folder name and as a metric label.
    pub name: String,
    /// As written in the file. Inputs route by it; only a `file` publisher may lack one.
    pub topic: Option<String>,
    pub batching: Batching,
    pub queue: QueueLimits,
    pub key: KeyFields,
    pub send_timeout: Duration,
    pub max_in_flight: usize,
    pub max_bytes_per_second: Option<u64>,
    pub max_messages_per_second: Option<u64>,
    pub dead_letter_topic: Option<String>,
    pub destination: Destination,
}

impl PublisherConfig {
    /// How long a point may be held back on purpose.
    pub fn longest_wait(&self) -> Duration {
        match &self.destination {
            Destination::Parquet(lake) => lake.flush_max_wait,
            _ => self.batching.max_wait,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Batching {
    pub enabled: bool,
    pub size: usize,
    pub max_wait: Duration,
    pub max_bytes: usize,
    pub format: BatchFormat,
    pub compression: BatchCompression,
    pub lanes: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchFormat {
    Array,
    Envelope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchCompression {
    None,
    Gzip,
}

#[derive(Clone, Debug, PartialEq)]
pub struct KeyFields {
    pub fields: Vec<String>,
    pub delimiter: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueueLimits {
    pub max_bytes: u64,
    pub dead_max_bytes: u64,
    pub min_free: MinFree,
    pub when_full: WhenFull,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MinFree {
    Percent(f64),
    Bytes(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Block,
    DropOldest,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    Kafka(KafkaSettings),
    Pulsar(PulsarSettings),
    EventHub(EventHubSettings),
    File(FileSettings),
    Parquet(LakeSettings),
}

#[derive(Clone, Debug, PartialEq)]
pub struct KafkaSettings {
    /// librdkafka properties: our defaults, then the file's, then those the delivery promise fixes.
    pub properties: BTreeMap<String, Secret>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PulsarSettings {
    pub service_url: String,
    pub tenant: String,
    pub namespace: String,
    pub trust_certs_file: Option<PathBuf>,
    pub verify_hostname: bool,
    pub allow_insecure_tls: bool,
    pub auth: PulsarAuth,
    pub compression: PulsarCompression,
    pub max_message_bytes: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PulsarAuth {
    None,
    Token(Secret),
    OAuth2 {
        issuer_url: String,
        client_id: String,
        client_secret: Secret,
        audience: Option<String>,
        scope: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PulsarCompression {
    None,
    Lz4,
    Zlib,
    Zstd,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EventHubSettings {
    pub auth: EventHubAuth,
    pub custom_endpoint: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EventHubAuth {
    ConnectionString(Secret),
    ClientSecret {
        /// Such as `example.servicebus.windows.net`.
        namespace: String,
        authority_url: String,
        tenant_id: String,
        client_id: String,
        client_secret: Secret,
    },
    ManagedIdentity {
        namespace: String,
        token_url: String,
        /// Picks a user-assigned identity.
        client_id: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileSettings {
    /// `None` is standard output.
    pub path: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LakeSettings {
    pub place: LakePlace,
    pub flush_size: u64,
    pub flush_max_wait: Duration,
    pub time_fields: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LakePlace {
    Folder(PathBuf),
    S3 {
        bucket: String,
        prefix: String,
        endpoint: Option<String>,
        region: String,
        access_key_id: String,
        secret_access_key: Secret,
    },
    Azure {
        container: String,
        prefix: String,
        endpoint: Option<String>,
        account: String,
        credential: AzureCredential,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum AzureCredential {
    AccessKey(Secret),
    SasToken(Secret),
}

/// Text that must not reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}
