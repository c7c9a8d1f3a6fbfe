//! A Kafka publisher's `producer` or a source's `consumer`, turned into librdkafka's properties.

mod consumer;
mod files;
mod issuer;
mod jaas;
mod librdkafka;
mod names;
mod oauth;
mod promise;
mod properties;
mod sasl;
mod tls;

use std::collections::BTreeMap;
use std::time::Duration;

use sdp_oauth::azure;
use sdp_settings::address::{self, Address};
use sdp_settings::{Result, Secret, Section, Setting, Value};

pub use self::names::{is_consumer_property, is_producer_property};
pub use self::properties::KafkaSettings;
pub use self::properties::is_secret_property;
use self::properties::{Properties, Security};

impl KafkaSettings {
    /// Each property, and its value unless that is a secret.
    pub fn shown(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let properties = self.properties.iter();
        properties
            .map(|(name, value)| (&**name, (!is_secret_property(name)).then(|| value.expose())))
    }
}

const DEFAULT_PORT: u16 = 9092;

const DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "sdp-forwarder"),
    ("compression.type", "lz4"),
    ("enable.idempotence", "true"),
    ("partitioner", "fnv1a_random"),
    ("reconnect.backoff.max.ms", "5000"),
    ("socket.keepalive.enable", "true"),
    // Points gather while the flight before theirs is under way.
    ("linger.ms", "0"),
];

/// Event Hubs' Kafka endpoint closes the connection on a request over 1,046,528 bytes or after
/// four idle minutes, and does not take LZ4.
const EVENT_HUBS_DEFAULTS: &[(&str, &str)] = &[
    ("compression.type", "none"),
    ("connections.max.idle.ms", "180000"),
    ("message.max.bytes", "1000000"),
    ("metadata.max.age.ms", "180000"),
];

pub fn read(producer: &Section, send_timeout: Duration) -> Result<KafkaSettings> {
    let (mut given, brokers) = translate(producer)?;
    let fixed = promise::enforce(&mut given, send_timeout)?;

    let is_event_hubs = |broker: &Address| azure::is_namespace(&broker.host);
    let endpoint_defaults = match brokers.iter().any(is_event_hubs) {
        true => EVENT_HUBS_DEFAULTS,
        false => &[],
    };
    combine(
        producer,
        &[DEFAULTS, endpoint_defaults].concat(),
        given,
        &fixed,
    )
}

pub fn read_consumer(section: &Section) -> Result<KafkaSettings> {
    let (mut given, _) = translate(section)?;
    consumer::enforce(&mut given);
    combine(section, consumer::DEFAULTS, given, consumer::FIXED)
}

/// A producer that reaches the consumer's cluster as the same user.
pub fn producer_beside(consumer: &KafkaSettings) -> KafkaSettings {
    const OF_THE_CONNECTION: [&str; 8] = [
        "bootstrap.",
        "client.id",
        "security.",
        "ssl.",
        "sasl.",
        "enable.ssl.",
        "broker.",
        "api.version.",
    ];
    let is_shared = |name: &str| {
        name.starts_with(oauth::FAMILY) || OF_THE_CONNECTION.iter().any(|it| name.starts_with(it))
    };
    let shared = consumer
        .properties
        .iter()
        .filter(|(name, _)| is_shared(name));
    // Event Hubs' limits do no harm elsewhere, at the rate of dead letters.
    let ours = DEFAULTS
        .iter()
        .chain(EVENT_HUBS_DEFAULTS)
        .chain(&[("acks", "all")]);
    let ours = ours.map(|(name, text)| (name.to_string(), Secret::new(*text)));
    KafkaSettings {
        properties: ours
            .chain(shared.map(|(name, it)| (name.clone(), it.clone())))
            .collect(),
        files: consumer.files.clone(),
        issuer_authorities: consumer.issuer_authorities.clone(),
    }
}

fn translate<'a>(section: &Section<'a>) -> Result<(Properties<'a>, Vec<Address>)> {
    let mut given = gather(section)?;
    let brokers = bootstrap_servers(section, &mut given)?;
    translate_values(&mut given)?;
    let security = Security::of(&mut given)?;
    tls::translate(&mut given, security.tls)?;
    sasl::translate(section, &mut given, security, &brokers)?;
    Ok((given, brokers))
}

fn combine(
    section: &Section,
    defaults: &[(&str, &str)],
    mut given: Properties,
    fixed: &[(&str, &str)],
) -> Result<KafkaSettings> {
    let files = files::read(&mut given, section.reader)?;
    let issuer_authorities = issuer::authorities(&mut given)?;
    let given = librdkafka::accepted(given)?;
    let ours = |(name, text): &(&str, &str)| (name.to_string(), Secret::new(*text));
    let properties = (defaults.iter().map(ours))
        .chain(
            given
                .iter()
                .map(|(name, value)| (name.clone(), value.secret())),
        )
        .chain(fixed.iter().map(ours))
        .collect();
    let settings = KafkaSettings {
        properties,
        files,
        issuer_authorities,
    };
    librdkafka::try_client(&settings)
        .map_err(|cause| section.error(format!("is refused by the Kafka client: {cause}")))?;
    Ok(settings)
}

pub fn brokers(settings: &KafkaSettings) -> Vec<Address> {
    let servers = settings.properties.get("bootstrap.servers");
    (servers.map_or("", Secret::expose).split(','))
        .filter_map(broker)
        .collect()
}

pub fn have_a_broker_in_common(one: &KafkaSettings, other: &KafkaSettings) -> bool {
    let others = brokers(other);
    (brokers(one).iter()).any(|a| {
        others
            .iter()
            .any(|b| (&a.host, a.port) == (&b.host, b.port))
    })
}

pub fn check_topic(topic: &Value) -> Result<()> {
    let name = topic.text();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if name.len() > 249 || matches!(name, "." | "..") || !name.chars().all(is_allowed) {
        return Err(topic.expected("a Kafka topic: up to 249 letters, digits and . _ -"));
    }
    Ok(())
}

fn broker(text: &str) -> Option<Address> {
    let mut broker = address::parse(text)?;
    broker.port.get_or_insert(DEFAULT_PORT);
    Some(broker)
}

/// Every property under its librdkafka name, a publisher's own hiding those it inherits.
fn gather<'a>(producer: &Section<'a>) -> Result<Properties<'a>> {
    let mut chosen: BTreeMap<String, &Setting> = BTreeMap::new();
    for setting in producer.settings().iter().filter(|s| !s.is_null()) {
        let name = names::canonical(names::secret_in_file(setting.key()).unwrap_or(setting.key()));
        if !names::is_translated(&name) && !librdkafka::knows(&name) {
            setting.pass_over(&names::well_known())?;
            continue;
        }
        let first = *chosen.entry(name).or_insert(setting);
        if first.layer == setting.layer && first.key() != setting.key() {
            return Err(setting.error(format!(
                "`{}` sets the same thing; remove one of the two",
                first.key()
            )));
        }
    }
    let mut given = Properties::new();
    for (name, setting) in chosen {
        let value = if names::secret_in_file(setting.key()).is_some() {
            setting.value()?.secret_in_file()?
        } else if name == "bootstrap.servers" {
            let servers = setting.list()?;
            let servers: Vec<&str> = servers.iter().map(Value::text).collect();
            setting.with_text(servers.join(","))
        } else {
            setting.value()?
        };
        match value.text() {
            // To the Java client this is how the check is switched off.
            "" if name == "ssl.endpoint.identification.algorithm" => {
                given.insert(name, value.with_text("none"))
            }
            "" => None,
            _ if is_secret_property(&name) => given.insert(name, value),
            text => given.insert(name, value.with_text(text)),
        };
    }
    Ok(given)
}

fn bootstrap_servers(producer: &Section, given: &mut Properties) -> Result<Vec<Address>> {
    let servers = given.get("bootstrap.servers");
    let servers = servers.ok_or_else(|| producer.missing("bootstrap.servers"))?;
    let parse = |server: &Value| {
        broker(server.text())
            .ok_or_else(|| server.expected("HOST:PORT, with commas between brokers"))
    };
    servers.split(',').iter().map(parse).collect()
}

/// Values that the Java client or Sarama spell differently.
fn translate_values(given: &mut Properties) -> Result<()> {
    if let Some(class) = given.remove("partitioner.class") {
        if !class.text().ends_with(".DefaultPartitioner") {
            return Err(class.error("a Java class cannot be loaded; set `partitioner` instead"));
        }
        given
            .entry("partitioner".into())
            .or_insert(class.with_text("java"));
    }
    if let Some(value) = given.get_mut("partitioner") {
        *value = value.with_text(value.choice(&[
            ("sarama", "fnv1a_random"),
            ("java", "murmur2_random"),
            ("fnv1a_random", "fnv1a_random"),
            ("fnv1a", "fnv1a"),
            ("murmur2_random", "murmur2_random"),
            ("murmur2", "murmur2"),
            ("consistent_random", "consistent_random"),
            ("consistent", "consistent"),
            ("random", "random"),
        ])?);
    }
    if let Some(value) = given.get_mut("compression.type") {
        let codecs = ["none", "gzip", "snappy", "lz4", "zstd"].map(|codec| (codec, codec));
        *value = value.with_text(value.choice(&codecs)?);
    }
    if let Some(value) = given.get_mut("message.max.bytes") {
        *value = value.with_text(value.bytes::<u64>(1000..=1_000_000_000)?.to_string());
    }
    for name in ["socket.send.buffer.bytes", "socket.receive.buffer.bytes"] {
        if let Some(value) = given.get_mut(name).filter(|value| value.text() == "-1") {
            *value = value.with_text("0");
        }
    }
    Ok(())
}
