//! The configuration once it is validated and every default is filled in.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use sdp_destination::Destination;
use sdp_engine::settings::{OwnAvro, PublisherSettings, RecordFormat};
use sdp_kafka_client::KafkaSettings;
use sdp_settings::{ConfigError, Contents, Login, Secret};

use super::origin::{Listener, Origin};
use super::topic_pattern::{Namesake, TopicPattern};
use crate::schema::SchemaSource;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub queue_dir: PathBuf,
    pub max_memory_bytes: usize,
    /// `None` when the listener is switched off.
    pub http: Option<HttpListener>,
    /// `forwarder.http.metrics-listen`, which takes no points. It has a copy of the section's TLS
    /// and tokens, since a reload may hold back the changes to one listener alone.
    pub metrics: Option<HttpListener>,
    pub kafka: Option<KafkaListener>,
    /// `forwarder.kafka.format`. It outlives the listener, because queued records need it.
    pub record_format: RecordFormat,
    /// The text of `forwarder.kafka.avro-schema`; `None` means SDP's 18 fields.
    pub avro_schema: Option<String>,
    pub shutdown_timeout: Duration,
    /// How long a listener that has had points may have none. Zero means any time.
    pub input_silence: Duration,
    pub logs_json: bool,
    pub schema: Option<SchemaSource>,
    pub sources: Vec<SourceConfig>,
    pub publishers: Vec<PublisherConfig>,
    pub origin: Origin,
    /// The listeners that wait for a restart, each with the origin of the settings that it keeps.
    pub held_back: BTreeMap<Listener, Origin>,
    /// Things the operator should know that do not stop the service.
    pub notices: Vec<String>,
    /// Faults that `check` and a reload refuse. A start goes on with them, and fails health.
    pub refusals: Vec<ConfigError>,
}

impl Config {
    /// The names of the publishers that a source feeds.
    pub fn fed_by_sources(&self) -> Vec<String> {
        (self.sources.iter().flat_map(|it| it.publishers.clone())).collect()
    }

    /// The text of the Avro schema of the first of `names` that is a publisher's. If none is, that
    /// which all publishers have, or else the forwarder's. `None` means SDP's 18 fields.
    pub fn avro_schema_of<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> Option<String> {
        let named = names.find_map(|name| self.publishers.iter().find(|it| it.name == name));
        let is_typical =
            |one: &&PublisherConfig| self.publishers.iter().all(|it| it.avro == one.avro);
        let publisher = named.or_else(|| self.publishers.first().filter(is_typical));
        let own = publisher.and_then(|it| it.avro.as_ref().map(OwnAvro::text));
        own.or_else(|| self.avro_schema.clone())
    }

    /// Itself, unless it has refusals. The error then gives them all.
    pub fn accepted(self) -> Result<Self, ConfigError> {
        match self.refusals.first() {
            Some(first) => Err(first.clone().along_with(&self.refusals)),
            None => Ok(self),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct HttpListener {
    pub listen: SocketAddr,
    pub tls: Option<ServerTls>,
    pub bearer_token: Option<Secret>,
    /// Reads `/metrics`, and nothing else.
    pub metrics_token: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct KafkaListener {
    pub listen: SocketAddr,
    /// The host and port given to clients; `None` means the address that each one connected to.
    pub advertise: Option<(String, u16)>,
    /// As it is written; see [`Self::max_connections`].
    pub written_max_connections: Option<usize>,
    pub tls: Option<ServerTls>,
    pub sasl_plain: Option<Login>,
}

impl KafkaListener {
    /// Two for each of two SDP publishers on each of a cluster's 200 peers, and some to spare.
    pub const DEFAULT_MAX_CONNECTIONS: usize = 1024;

    pub fn max_connections(&self) -> usize {
        (self.written_max_connections).unwrap_or(Self::DEFAULT_MAX_CONNECTIONS)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceConfig {
    pub name: String,
    /// Or its `topic-pattern`, as that is written.
    pub topic: String,
    pub pattern: Option<TopicPattern>,
    pub commit: Commit,
    pub consumer: KafkaSettings,
    pub publishers: Vec<String>,
    /// Those of them that are lakes, which tell resends by what they hold.
    pub lakes: Vec<String>,
    pub namesakes: Vec<Namesake>,
    /// In place of the forwarder's.
    pub schema: Option<SchemaSource>,
    /// The way to its `dead-letter-topic`: a publisher that has no queue.
    pub dead_letters: Option<PublisherConfig>,
    /// Set, with the cause, if a refusal means that reading could leak or misroute points.
    pub hold: Option<String>,
}

impl SourceConfig {
    /// By the name alone. It may yet turn out to be one of the [`Self::namesakes`].
    pub fn reads(&self, topic: &str) -> bool {
        (self.pattern.as_ref()).map_or(self.topic == topic, |it| it.matches(topic))
    }
}

/// When a source commits an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    /// Once the queues have its points.
    Stored,
    /// Once the destinations have them.
    Delivered,
}

impl Commit {
    pub const CHOICES: [(&str, Self); 2] =
        [("delivered", Self::Delivered), ("stored", Self::Stored)];
}

/// PEM files.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerTls {
    pub chain: Contents,
    pub key: Contents,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PublisherConfig {
    pub settings: PublisherSettings,
    pub destination: Destination,
    /// How long the first destination may go without an ack, and the second.
    pub fallback: Option<(Duration, Box<PublisherConfig>)>,
    /// Set, with the cause, if a refusal means that delivering could leak or misroute points.
    /// They are then accepted, and wait.
    pub hold: Option<String>,
    /// The refusal of its `avro-fields-off` or `avro-schema`, which holds it only if it reads records.
    pub avro_mistake: Option<String>,
}

impl PublisherConfig {
    /// Itself, and then its fallback.
    pub fn destinations(&self) -> impl Iterator<Item = &Self> {
        [self]
            .into_iter()
            .chain(self.fallback.as_ref().map(|(_, it)| &**it))
    }
}

impl Deref for PublisherConfig {
    type Target = PublisherSettings;

    fn deref(&self) -> &PublisherSettings {
        &self.settings
    }
}
