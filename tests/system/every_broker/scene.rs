//! What the scenarios share.

use sdp_harness::{Broker, Config, Forwarder, Message};

pub const OUT: &str = "out";
/// A wait that no test outlasts.
pub const FOR_EVER_MS: u64 = 3_600_000;

pub fn run(config: Config, broker: &dyn Broker, topic: &str) -> Forwarder {
    Forwarder::run(&config.publish_to(OUT, broker, topic))
}

/// What the topic holds once the queue is empty.
#[track_caller]
pub fn drained(forwarder: &Forwarder, broker: &dyn Broker, topic: &str) -> Vec<Message> {
    forwarder.wait_drained(OUT);
    broker.read(topic)
}
