//! A folder for each destination: its settings, its check and its connection.
//!
//! A new one is listed here, and nowhere else.

pub mod elasticsearch;
pub mod eventhub;
pub mod file;
mod indexing;
pub mod kafka;
mod keys;
pub mod lake;
mod outbox;
pub mod pulsar;
pub mod splunk;
pub mod table;

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sdp_engine::Schema;
use sdp_engine::connection::{Connecting, Connection, HasPoints, Topic};
use sdp_engine::settings::PublisherSettings;
use sdp_formats::batching::Batching;

use self::table::Table;
use crate::kafka_client::KafkaSettings;
use crate::yaml::address::Address;
use crate::yaml::keys::{Keys, Place};
use crate::yaml::{self, Section, Value};

/// The first is the default.
pub const TYPES: [&Type; 7] = [
    &kafka::TYPE,
    &pulsar::TYPE,
    &eventhub::TYPE,
    &file::TYPE,
    &lake::TYPE,
    &elasticsearch::TYPE,
    &splunk::TYPE,
];

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    Kafka(KafkaSettings),
    Pulsar(pulsar::PulsarSettings),
    EventHub(eventhub::EventHubSettings),
    File(file::FileSettings),
    Parquet(lake::LakeSettings),
    Elasticsearch(elasticsearch::ElasticsearchSettings),
    Splunk(splunk::SplunkSettings),
}

impl Destination {
    /// For `admin`, which may lack what it takes to read the real one, and never connects.
    pub fn unresolved() -> Self {
        Self::File(file::FileSettings { path: None })
    }
}

impl Deref for Destination {
    type Target = dyn Settings;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Kafka(settings) => settings,
            Self::Pulsar(settings) => settings,
            Self::EventHub(settings) => settings,
            Self::File(settings) => settings,
            Self::Parquet(settings) => settings,
            Self::Elasticsearch(settings) => settings,
            Self::Splunk(settings) => settings,
        }
    }
}

/// What is known of a publisher's `type` before its settings are read.
pub struct Type {
    pub name: &'static str,
    pub keys: Keys,
    /// The mappings below those keys, but for one whose keys the user chooses.
    pub sections: &'static [Place],
    /// Those of `keys` that SDP's publisher of this type has too. None, if SDP lacks the type.
    pub sdp_keys: Keys,
    /// The keys that other publishers have in common, and that have no effect on this type.
    pub ignored_keys: &'static [Keys],
    pub read: fn(&Entry<'_, '_>) -> yaml::Result<Destination>,
    pub check_topic: fn(&Value<'_>) -> yaml::Result<()>,
    pub needs_topic: bool,
    /// Only a broker can have a dead-letter topic.
    pub is_broker: bool,
    /// It reads each point, so it gets batches whatever `enable-batching` says.
    pub takes_only_points: bool,
    pub has_transactions: bool,
    pub can_be_fallback: bool,
    /// Unless `send-timeout-ms` is set.
    pub send_timeout: Duration,
    /// Unless `batch-size` is set.
    pub batch_size: usize,
    /// Its keys are such plain words that one of SDP's, on another type, may look like a slip for one.
    pub has_plain_keys: bool,
}

impl Type {
    /// What a type has unless it says otherwise.
    pub const BROKER: Self = Self {
        name: "",
        keys: &[],
        sections: &[],
        sdp_keys: &[],
        ignored_keys: &[],
        read: |_| Ok(Destination::unresolved()),
        check_topic: |_| Ok(()),
        needs_topic: true,
        is_broker: true,
        takes_only_points: false,
        has_transactions: false,
        can_be_fallback: true,
        send_timeout: Duration::from_secs(30),
        batch_size: 100,
        has_plain_keys: false,
    };
}

/// One publisher in the configuration file.
pub struct Entry<'s, 'a> {
    pub own: &'s Section<'a>,
    /// `output.default`.
    pub default: &'s Section<'a>,
    pub is_default_type: bool,
    pub send_timeout: Duration,
    pub batching: &'s Batching,
    pub is_exactly_once: bool,
}

impl<'a> Entry<'_, 'a> {
    pub fn all(&self) -> Section<'a> {
        self.own.over(self.default)
    }

    /// The client's settings, under `producer` or `typed_key`.
    pub fn producer(&self, typed_key: &str) -> yaml::Result<Section<'a>> {
        let typed = self
            .own
            .section("producer")?
            .over(&self.all().section(typed_key)?);
        // The keys of a bare `producer` under `default` mean something to one client only.
        Ok(match self.is_default_type {
            true => typed.over(&self.default.section("producer")?),
            false => typed,
        })
    }
}

pub const DEFAULT_TIME_FIELDS: [&str; 2] = ["time", "timestamp"];

pub fn time_fields(section: &Section) -> yaml::Result<Vec<String>> {
    match section.find("time-fields") {
        Some(fields) => fields.list()?.iter().map(Value::string).collect(),
        None => Ok(DEFAULT_TIME_FIELDS.map(String::from).into()),
    }
}

/// What to connect to, and for whom.
#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
pub struct Request<'a> {
    pub publisher: &'a PublisherSettings,
    /// The publisher's own, or its dead-letter topic.
    pub topic: &'a str,
    pub is_dead_letter_topic: bool,
    pub is_replay: bool,
    pub is_transactional: bool,
    /// Those that its points may have been checked against.
    pub schemas: Vec<Arc<dyn Schema>>,
    /// The folder of the publisher's queue, for what must outlast the cursor store.
    pub own_dir: PathBuf,
    /// What a destination that gathers may hold.
    pub memory_bytes: usize,
    /// Only a point may make a broker create a missing topic. A check has none.
    pub has_points: HasPoints,
}

impl<'a> Request<'a> {
    pub fn new(publisher: &'a PublisherSettings, topic: Topic) -> Self {
        let name = match topic {
            Topic::DeadLetters => &publisher.dead_letter_topic,
            _ => &publisher.topic,
        };
        Self {
            publisher,
            topic: name.as_deref().unwrap_or_default(),
            is_dead_letter_topic: topic == Topic::DeadLetters,
            is_replay: topic == Topic::Replay,
            is_transactional: topic == Topic::Own && publisher.is_exactly_once,
            schemas: Vec::new(),
            own_dir: PathBuf::new(),
            memory_bytes: 0,
            has_points: Arc::new(|| false),
        }
    }
}

/// Where what was delivered can be read again.
pub enum ReadBack<'a> {
    Topic(&'a KafkaSettings),
    Lines(PathBuf),
    Folder(PathBuf),
}

/// One destination's settings, and what can be done with them.
#[async_trait]
pub trait Settings: Send + Sync {
    fn kind(&self) -> &'static Type;

    fn describe(&self, table: &mut Table);

    /// Success means that the broker answered and took the credentials.
    async fn connect(&self, request: Request<'_>) -> Result<Box<dyn Connection>, String>;

    /// For `check --connect`. It leaves nothing behind.
    async fn check(&self, request: Request<'_>) -> Result<(), String> {
        self.connect(request).await.map(drop)
    }

    /// Asked once [`Settings::check`] has passed: whether a message would be taken, without
    /// sending one. It returns warnings, among them what could not be found out.
    async fn would_accept(&self, _request: Request<'_>) -> Result<Vec<String>, String> {
        Ok(Vec::new())
    }

    /// If it refuses a server that cannot confirm what it stores: settings that do not refuse it.
    fn unconfirmed(&self) -> Option<Destination> {
        None
    }

    /// Replaces those of a publisher's settings that the destination decides itself.
    fn adjust(&self, _publisher: &mut PublisherSettings) {}

    /// The topic to use if none is written.
    fn own_topic(&self) -> Option<String> {
        None
    }

    /// Those that could be the forwarder's own listener, by mistake.
    fn addresses(&self) -> Vec<Address> {
        Vec::new()
    }

    /// Those that it dates points by, if it does.
    fn time_fields(&self) -> Option<&[String]> {
        None
    }

    fn read_back(&self, _topic: &str) -> Option<ReadBack<'_>> {
        None
    }
}

/// A destination as the engine sees it.
#[derive(Clone)]
pub struct Connector {
    pub publisher: PublisherSettings,
    pub destination: Destination,
    pub schemas: Vec<Arc<dyn Schema>>,
    pub own_dir: PathBuf,
    /// Why nothing may be sent. Live delivery, a replay and the dead letters then all wait.
    pub hold: Option<String>,
}

impl Connector {
    fn connect_to(&self, topic: Topic, memory_bytes: usize, has_points: HasPoints) -> Connecting {
        let own = self.clone();
        Box::pin(async move {
            if let Some(cause) = own.hold {
                return Err(format!("held until the configuration is mended: {cause}"));
            }
            let request = Request {
                schemas: own.schemas,
                own_dir: own.own_dir,
                memory_bytes,
                has_points,
                ..Request::new(&own.publisher, topic)
            };
            own.destination.connect(request).await
        })
    }
}

impl sdp_engine::connection::Connector for Connector {
    /// A replay, a probe and the dead letters connect only with a message in hand.
    fn connect(&self, topic: Topic, memory_bytes: usize) -> Connecting {
        self.connect_to(topic, memory_bytes, Arc::new(|| true))
    }

    fn connect_live(&self, memory_bytes: usize, has_points: HasPoints) -> Connecting {
        self.connect_to(Topic::Own, memory_bytes, has_points)
    }

    fn unconfirmed(&self) -> Option<Arc<dyn sdp_engine::connection::Connector>> {
        Some(Arc::new(Self {
            destination: self.destination.unconfirmed()?,
            ..self.clone()
        }))
    }
}
