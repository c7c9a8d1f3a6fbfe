//! Pulsar and Event Hubs as they are in the field: sick in part, far away, or behind a narrow link.

mod bounds;
mod links;
mod sick_partition;

use std::time::Duration;

use sdp_harness::{Broker, Config, Forwarder};

const OUT: &str = "out";
const SEND_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs with a short timeout, once `first` are delivered. A cold broker may take longer for those.
fn warmed_up(config: Config, broker: &dyn Broker, topic: &str, first: &[String]) -> Forwarder {
    warmed_up_with(SEND_TIMEOUT, config, broker, topic, first)
}

fn warmed_up_with(
    send_timeout: std::time::Duration,
    config: Config,
    broker: &dyn Broker,
    topic: &str,
    first: &[String],
) -> Forwarder {
    let config = config.publish_to(OUT, broker, topic);
    let mut forwarder = Forwarder::run(&config);
    forwarder.send(first);
    forwarder.wait_drained(OUT);
    let timeout = format!("send-timeout-ms: {}", send_timeout.as_millis());
    forwarder.configure(&config.publisher(OUT, &timeout));
    forwarder.restart();
    forwarder
}

fn batched() -> Config {
    Config::new().batching(20, 50).sdp("batch-lanes: 3")
}

fn unbatched() -> Config {
    Config::new().sdp("enable-batching: false")
}
