//! A Pulsar publisher. `client` and `producer` use the Java client's names, as SDP's file does.

mod login;
mod tls;

use std::time::Duration;

use sdp_destination::table::Table;
use sdp_formats::hash::KeyHash;
use sdp_settings::keys::Keys;
use sdp_settings::{ConfigError, Result, Section, Value};

pub(super) use self::login::PULSAR_OAUTH2;
pub use self::login::PulsarAuth;
pub use self::tls::PulsarTls;

pub(super) const KEYS: Keys = &[
    "tenant",
    "namespace",
    "topic-type",
    "client",
    "producer",
    "pulsar-producer",
];
pub(super) const PULSAR_CLIENT: Keys = &[
    "serviceUrl",
    "useTls",
    "tlsTrustCertsFilePath",
    "tlsAllowInsecureConnection",
    "tlsHostnameVerificationEnable",
    "tlsCertificateFilePath",
    "tlsKeyFilePath",
    "listenerName",
    "authPluginClassName",
    "authParams",
    "authParams-file",
    "token",
    "token-file",
    "oauth2",
];
pub(super) const PULSAR_PRODUCER: Keys = &[
    "compressionType",
    "maxMessageSize",
    "hashingScheme",
    "autoUpdatePartitionsIntervalSeconds",
    "initialSubscriptionName",
];

/// The broker's own default.
const DEFAULT_MAX_MESSAGE_BYTES: usize = 5 << 20;
/// The Java client's default.
const DEFAULT_PARTITIONS_INTERVAL: Duration = Duration::from_secs(60);
const HASHING_SCHEMES: [(&str, KeyHash); 3] = [
    ("JavaStringHash", KeyHash::JavaString),
    ("GoStringHash", KeyHash::GoString),
    ("Murmur3_32Hash", KeyHash::Murmur3),
];
const NOT_STORED: &str = "a non-persistent topic acknowledges messages that it has not stored";

#[derive(Clone, Debug, PartialEq)]
pub struct PulsarSettings {
    /// One scheme, and then hosts with commas between them.
    pub service_url: String,
    pub tenant: String,
    pub namespace: String,
    /// `None` for plain text.
    pub tls: Option<PulsarTls>,
    pub auth: PulsarAuth,
    /// Picks among the addresses that a broker advertises.
    pub listener_name: Option<String>,
    /// A subscription that the broker creates before it takes a message.
    pub initial_subscription: Option<String>,
    pub compression: PulsarCompression,
    pub max_message_bytes: usize,
    pub key_hash: KeyHash,
    /// How often the topic's partitions are counted again.
    pub partitions_interval: Duration,
}

impl PulsarSettings {
    /// A URL for each host.
    pub fn service_urls(&self) -> impl Iterator<Item = String> {
        urls_in(&self.service_url)
    }
}

/// The Java client's form has one scheme for all hosts. People repeat it too.
pub(super) fn urls_in(service_url: &str) -> impl Iterator<Item = String> {
    let (scheme, hosts) = service_url.split_once("://").unwrap_or(("", service_url));
    hosts
        .split(',')
        .map(str::trim)
        .map(move |host| match host.contains("://") {
            true => host.into(),
            false => format!("{scheme}://{host}"),
        })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PulsarCompression {
    None,
    Lz4,
    Zlib,
    Zstd,
}

pub(super) fn read(publisher: &Section, producer: &Section) -> Result<PulsarSettings> {
    let client = publisher.section("client")?;
    client.allow_foreign_and(&[PULSAR_CLIENT], &[tls::USE_TRUST_STORE, tls::TRUST_STORE])?;
    producer.allow_foreign(&[PULSAR_PRODUCER])?;
    publisher.read("topic-type", topic_type)?;

    let service_url = service_url(&client)?;
    let (auth, certificate) = login::read(&client)?;
    let tls = tls::read(&client, service_url.starts_with("pulsar+ssl:"), certificate)?;
    login::check_plugin(&client, &auth, tls.as_ref());
    let compression = producer.read("compressionType", compression)?;
    let max_message_bytes = producer.read("maxMessageSize", |v| v.bytes(1024..=1 << 30))?;
    let key_hash = or_default(producer, "hashingScheme", |v| v.choice(&HASHING_SCHEMES));
    let seconds = |value: &Value| value.number(1..=86_400).map(Duration::from_secs);
    let partitions_interval = or_default(producer, "autoUpdatePartitionsIntervalSeconds", seconds);
    Ok(PulsarSettings {
        service_url,
        tenant: (publisher.read("tenant", path_part)?).unwrap_or("public".into()),
        namespace: (publisher.read("namespace", path_part)?).unwrap_or("default".into()),
        tls,
        auth,
        listener_name: or_default(&client, "listenerName", |it| it.string()),
        initial_subscription: or_default(producer, "initialSubscriptionName", |it| it.string()),
        compression: compression.unwrap_or(PulsarCompression::None),
        max_message_bytes: max_message_bytes.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES),
        key_hash: key_hash.unwrap_or(KeyHash::JavaString),
        partitions_interval: partitions_interval.unwrap_or(DEFAULT_PARTITIONS_INTERVAL),
    })
}

/// For a key that SDP's own file may hold with a value that we do not know. That must load.
fn or_default<T>(section: &Section, key: &str, read: impl Fn(&Value) -> Result<T>) -> Option<T> {
    let value = section.filled(key).ok()??;
    let warn =
        |error: &ConfigError| value.notice(format!("the default is used ({})", error.message));
    read(&value).inspect_err(warn).ok()
}

pub(super) fn check_topic(topic: &Value) -> Result<()> {
    let text = topic.text();
    if text.starts_with("non-persistent://") {
        return Err(topic.error(format!("{NOT_STORED}; use a persistent:// one")));
    }
    let (path, parts) = match text.strip_prefix("persistent://") {
        Some(path) => (path, 3..=4),
        None if text.contains('/') => (text, 3..=3),
        None => (text, 1..=1),
    };
    if !parts.contains(&path.split('/').count()) || path.split('/').any(str::is_empty) {
        return Err(topic.expected("a name, or persistent://TENANT/NAMESPACE/NAME"));
    }
    Ok(())
}

fn topic_type(value: &Value) -> Result<()> {
    if !value.choice(&[("persistent", true), ("non-persistent", false)])? {
        value.notice(format!(
            "overridden with `persistent`, because {NOT_STORED}"
        ));
    }
    Ok(())
}

fn path_part(value: &Value) -> Result<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_=:.".contains(c);
    match value.text().chars().all(is_allowed) {
        true => value.string(),
        false => Err(value.expected("a name of letters, digits and - _ = : .")),
    }
}

fn service_url(client: &Section) -> Result<String> {
    let value = client.require("serviceUrl")?;
    let urls: Vec<String> = urls_in(value.text())
        .map(|url| value.with_text(&url).url(&["pulsar", "pulsar+ssl"]))
        .collect::<Result<_>>()?;
    let parts = urls.iter().filter_map(|url| url.split_once("://"));
    let (schemes, hosts): (Vec<_>, Vec<_>) = parts.unzip();
    let scheme = schemes.first().copied().unwrap_or_default();
    if !schemes
        .iter()
        .all(|other| other.eq_ignore_ascii_case(scheme))
    {
        return Err(value.error("give all hosts one scheme: pulsar://HOST:6650,HOST:6650"));
    }
    let hosts = hosts.join(",");
    let use_tls = client.read("useTls", Value::boolean)?.unwrap_or(false);
    Ok(match use_tls || scheme.eq_ignore_ascii_case("pulsar+ssl") {
        true => format!("pulsar+ssl://{hosts}"),
        false => format!("pulsar://{hosts}"),
    })
}

fn compression(value: &Value) -> Result<PulsarCompression> {
    let chosen = value.choice(&[
        ("none", Some(PulsarCompression::None)),
        ("lz4", Some(PulsarCompression::Lz4)),
        ("zlib", Some(PulsarCompression::Zlib)),
        ("zstd", Some(PulsarCompression::Zstd)),
        ("snappy", None),
    ])?;
    Ok(chosen.unwrap_or_else(|| {
        value.notice(
            "overridden with `lz4`, because this client's Snappy format is not compatible with \
             Pulsar's",
        );
        PulsarCompression::Lz4
    }))
}

pub(super) fn describe(table: &mut Table, settings: &PulsarSettings) {
    table.row("serviceUrl", &settings.service_url);
    table.row("tenant", &settings.tenant);
    table.row("namespace", &settings.namespace);
    table.optional("listenerName", settings.listener_name.as_ref());
    if let Some(tls) = &settings.tls {
        tls.describe(table);
    }
    settings.auth.describe(table);
    let subscription = settings.initial_subscription.as_ref();
    table.optional("initialSubscriptionName", subscription);
    let compression = format!("{:?}", settings.compression).to_lowercase();
    table.row("compressionType", compression);
    table.row("maxMessageSize", settings.max_message_bytes);
    let mut schemes = HASHING_SCHEMES.iter();
    let scheme = schemes.find(|(_, hash)| *hash == settings.key_hash);
    // The two clients have different hashes under one name, so the name alone would mislead.
    let whose = match settings.key_hash {
        KeyHash::JavaString => "Java client; for Go's, which SDP probably uses, set GoStringHash",
        KeyHash::GoString => "Go client",
        _ => "Java and Go clients",
    };
    let scheme = scheme.map(|(name, _)| format!("{name}, as Pulsar's {whose}"));
    table.optional("hashingScheme", scheme);
}
