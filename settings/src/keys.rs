//! The keys of the file, by the place where each may stand. A destination lists its own.

use super::spelling;

pub type Keys = &'static [&'static str];

/// A section of the file, and the keys that have an effect in it.
pub struct Place {
    /// The keys that lead to it, with dots between them.
    pub path: &'static str,
    keys: &'static [Keys],
    is_property: fn(&str) -> bool,
}

impl Place {
    pub const fn new(path: &'static str, keys: &'static [Keys]) -> Self {
        Self {
            path,
            keys,
            is_property: |_| false,
        }
    }

    /// For a client library's properties, which only the library can tell.
    pub const fn of_properties(path: &'static str, is_property: fn(&str) -> bool) -> Self {
        Self {
            path,
            keys: &[],
            is_property,
        }
    }

    pub fn takes(&self, key: &str) -> bool {
        self.keys.iter().any(|keys| keys.contains(&key)) || (self.is_property)(key)
    }
}

pub const ROOT: Keys = &["sdp", "output", "forwarder"];
pub const OUTPUT: Keys = &["default", "publishers"];

pub const BATCHING: Keys = &[
    "enable-batching",
    "batch-size",
    "batch-max-wait-ms",
    "batch-max-bytes",
    "batch-format",
    "batch-compression",
    "batch-lanes",
];

pub const FORWARDER: Keys = &[
    "queue",
    "http",
    "kafka",
    "sources",
    "schema",
    "shutdown-timeout-ms",
    "max-memory",
    "log-format",
    "input-silence-ms",
];
pub const QUEUE_DIR: Keys = &["dir"];
pub const QUEUE_LIMITS: Keys = &[
    "max-bytes",
    "dead-max-bytes",
    "min-free",
    "when-full",
    "retain-ms",
];
pub const HTTP_LISTENER: Keys = &[
    "listen",
    "metrics-listen",
    "tls",
    "bearer-token",
    "bearer-token-file",
    "metrics-token",
    "metrics-token-file",
];
pub const KAFKA_LISTENER: Keys = &[
    "listen",
    "advertise",
    "max-connections",
    "tls",
    "sasl",
    "format",
    "avro-schema",
];
pub const LISTENER_TLS: Keys = &["cert-file", "key-file"];
pub const LOGIN: Keys = &["username", "password", "password-file"];
pub const SOURCE: Keys = &[
    "name",
    "topic",
    "topic-pattern",
    "commit",
    "publishers",
    "consumer",
    "schema",
    "dead-letter-topic",
];
pub const SCHEMA: Keys = &["file", "registry"];
pub const SCHEMA_REGISTRY: Keys = &["url", "subject"];

/// On a publisher, but not under `output.default`.
pub const PUBLISHER_OWN: Keys = &["name", "renamed-from", "fallback"];
pub const FALLBACK: Keys = &["after-ms", "type", "topic", "send-timeout-ms"];
/// On a publisher of any type, or under `output.default`.
pub const PUBLISHER: Keys = &[
    "type",
    "topic",
    "input-topics",
    "key-fields",
    "key-delimiter",
    "send-timeout-ms",
    "max-in-flight",
    "max-bytes-per-second",
    "max-messages-per-second",
    "dead-letter-topic",
    "delivery",
    "backlog",
    "include",
    "exclude",
    "avro-fields-off",
    "avro-schema",
    "sdp",
    "queue",
];

/// Which points a publisher takes.
pub const FILTER: Keys = &["include", "exclude"];

/// The key of [`FILTER`] that `written` is, or is a slip for, as are `exlude` and `include.units`.
pub fn filter_meant_by(written: &str) -> Option<&'static str> {
    let before_field = written.split('.').next()?;
    spelling::near_miss(before_field, FILTER.iter().copied())
}

/// What a publisher reads Avro by.
pub const AVRO: Keys = &["avro-fields-off", "avro-schema"];

/// SDP's keys for a publisher that gets other points than its neighbours.
pub const OWN_FEED: Keys = &["filters", "isLive"];
/// What makes a point's key. SDP's own file has them too.
pub const POINT_KEY: Keys = &["key-fields", "key-delimiter"];

/// SDP's own keys that look like slips for ours.
pub const LOOKALIKES: Keys = &["clientId", "topicName", "outputFormat"];

/// The keys that a file which an earlier version loads may hold, or nearly hold, as unknown ones.
/// A slip in one is therefore refused, and does not stop a start.
pub const ADDED_SINCE_0_1: Keys = &[
    "renamed-from",
    "acknowledgement",
    "backlog",
    "table-format",
    "flush-max-bytes",
    "manage-template",
    "include",
    "exclude",
    "avro-fields-off",
    "avro-schema",
    "tlsCertificateFilePath",
    "tlsKeyFilePath",
    "listenerName",
    "authPluginClassName",
    "initialSubscriptionName",
];

/// The way to the queue folder. A start never guesses it, so one of these out of place stops it.
pub const TO_QUEUE_DIR: [&str; 3] = ["forwarder", "queue", "dir"];
