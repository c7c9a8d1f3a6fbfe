//! The names that SDP, the Java client and librdkafka have for the same property.

use super::properties::is_secret_property;
use super::{issuer, librdkafka, oauth};

/// Another name, and the one used here.
const ALIASES: &[(&str, &str)] = &[
    // librdkafka's own, folded so that no spelling escapes a default or an override.
    ("compression.codec", "compression.type"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("message.send.max.retries", "retries"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
    // The Java client's.
    ("max.request.size", "message.max.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    (
        "sasl.oauthbearer.client.credentials.client.id",
        oauth::CLIENT_ID,
    ),
    (
        "sasl.oauthbearer.client.credentials.client.secret",
        oauth::CLIENT_SECRET,
    ),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    // SDP's.
    ("sasl.gssapi.keytab", "sasl.kerberos.keytab"),
    ("sasl.gssapi.keytabpath", "sasl.kerberos.keytab"),
    ("sasl.gssapi.principal", "sasl.kerberos.principal"),
    ("sasl.gssapi.service.name", "sasl.kerberos.service.name"),
    ("sasl.gssapi.servicename", "sasl.kerberos.service.name"),
    ("sasl.gssapi.username", "sasl.kerberos.principal"),
    ("ssl.ca.cert.location", "ssl.ca.location"),
    ("ssl.client.cert.location", "ssl.certificate.location"),
    ("ssl.client.key.location", "ssl.key.location"),
    ("ssl.client.key.password", "ssl.key.password"),
];

/// Unknown to librdkafka, and turned into its properties by more than a change of name.
const TRANSLATED: &[&str] = &[
    "partitioner.class",
    "sasl.gssapi.kerberosconfigpath",
    "sasl.gssapi.realm",
    "sasl.jaas.config",
    "ssl.keystore.type",
    "ssl.truststore.location",
    "ssl.truststore.password",
    "ssl.truststore.type",
];

/// What a misspelt name is compared with, as librdkafka does not list its properties.
const COMMON: &[&str] = &[
    "acks",
    "batch.num.messages",
    "batch.size",
    "client.id",
    "compression.level",
    "connections.max.idle.ms",
    "enable.idempotence",
    "enable.ssl.certificate.verification",
    "metadata.max.age.ms",
    "partitioner",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "request.timeout.ms",
    "retry.backoff.ms",
    "sasl.jaas.config-file",
    "sasl.password",
    "sasl.password-file",
    "sasl.username",
    "security.protocol",
    "socket.keepalive.enable",
    "socket.timeout.ms",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.password-file",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.keystore.password-file",
];

/// The properties in the manual that only one kind of client has. The other kind ignores them.
const PRODUCER_ONLY: &[&str] = &[
    "acks",
    "batch.size",
    "compression.type",
    "enable.idempotence",
    "linger.ms",
    "partitioner",
];
const CONSUMER_ONLY: &[&str] = &["auto.offset.reset", "group.id"];

pub fn is_producer_property(key: &str) -> bool {
    property(key).is_some_and(|name| !CONSUMER_ONLY.contains(&name.as_str()))
}

pub fn is_consumer_property(key: &str) -> bool {
    property(key).is_some_and(|name| !PRODUCER_ONLY.contains(&name.as_str()))
}

/// The property that `key` sets. A plain word such as `debug` does not count, since outside a
/// client's section it could as well be one of SDP's keys.
fn property(key: &str) -> Option<String> {
    let name = canonical(secret_in_file(key).unwrap_or(key));
    let is_known = || is_translated(&name) || librdkafka::knows(&name);
    (PRODUCER_ONLY.contains(&name.as_str()) || (key.contains('.') && is_known())).then_some(name)
}

pub fn canonical(written: &str) -> String {
    // SDP's are in camel case, such as `sasl.gssapi.keyTab`.
    let name = match written.starts_with("sasl.gssapi.") {
        true => written.to_ascii_lowercase(),
        false => written.to_owned(),
    };
    // librdkafka also takes `topic.acks` for `acks`.
    let name = match name.strip_prefix("topic.") {
        Some(rest) if !rest.starts_with("metadata.") && rest != "blacklist" => rest,
        _ => &name,
    };
    let alias = ALIASES.iter().find(|(alias, _)| *alias == name);
    alias.map_or(name, |(_, ours)| ours).to_owned()
}

pub fn is_translated(name: &str) -> bool {
    [TRANSLATED, oauth::NAMES, issuer::NAMES]
        .iter()
        .any(|it| it.contains(&name))
}

pub fn well_known() -> Vec<&'static str> {
    let aliases = ALIASES.iter().flat_map(|(alias, ours)| [ours, alias]);
    COMMON
        .iter()
        .chain(TRANSLATED)
        .chain(oauth::NAMES)
        .chain(issuer::NAMES)
        .chain(aliases)
        .copied()
        .collect()
}

/// The secret property that a key such as `sasl.password-file` supplies.
pub fn secret_in_file(key: &str) -> Option<&str> {
    (key.strip_suffix("-file")).filter(|name| is_secret_property(&canonical(name)))
}
