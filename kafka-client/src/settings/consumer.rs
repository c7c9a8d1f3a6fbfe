//! The properties of a source's `consumer` that are not the operator's to choose, and defaults.

use super::promise::overridden;
use super::properties::Properties;

pub const DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "sdp-forwarder"),
    ("group.id", "sdp-forwarder"),
    ("auto.offset.reset", "earliest"),
    ("auto.commit.interval.ms", "1000"),
    // How long a dead forwarder's partitions wait for the others.
    ("session.timeout.ms", "10000"),
    // Points wait in the topic, so little is fetched ahead, and the next fetch comes soon.
    ("queued.max.messages.kbytes", "8192"),
    ("queued.min.messages", "20000"),
    ("fetch.max.bytes", "1048576"),
    ("fetch.queue.backoff.ms", "10"),
    ("reconnect.backoff.max.ms", "5000"),
    // A name's other addresses are tried only after this.
    ("socket.connection.setup.timeout.ms", "10000"),
    ("socket.keepalive.enable", "true"),
];

pub const FIXED: &[(&str, &str)] = &[
    ("enable.auto.offset.store", "false"),
    ("enable.auto.commit", "true"),
    ("enable.partition.eof", "false"),
];

pub fn enforce(given: &mut Properties) {
    for (name, fixed) in FIXED {
        if let Some(value) = given.remove(*name)
            && !value.text().eq_ignore_ascii_case(fixed)
        {
            overridden(
                &value,
                "the source's `commit` setting decides when offsets are committed",
            );
        }
    }
}
