//! Reaching a source's topic, and making sure that it is not our own output.

use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use sdp_kafka_client::consumer::{self, Consumer};

use super::first_start::starts_at_newest;
use crate::config::SourceConfig;

/// What librdkafka keeps for each message that it has fetched.
const BYTES_BESIDE_MESSAGE: usize = 512;
const LEAST_FETCH_BYTES: usize = 16 * 1024;

/// The consumer has not joined its group yet.
pub fn connect(config: &SourceConfig, patience: Duration) -> Result<Consumer, String> {
    connect_with(config, &[], patience)
}

/// As [`connect`], with a client that fetches no further ahead than `memory_bytes` allow.
pub(super) fn connect_within(
    config: &SourceConfig,
    memory_bytes: usize,
    patience: Duration,
) -> Result<Consumer, String> {
    // The client looks at its queue only between fetches, and what it fetched then expands.
    let fetch_bytes = LEAST_FETCH_BYTES.max(memory_bytes / 12);
    let limits = [
        ("queued.max.messages.kbytes", memory_bytes / 3 / 1024),
        (
            "queued.min.messages",
            memory_bytes / 3 / BYTES_BESIDE_MESSAGE,
        ),
        ("fetch.max.bytes", fetch_bytes),
    ];
    let lowered = limits.map(|(name, limit)| {
        let given = config.consumer.properties.get(name);
        let given = given.and_then(|value| value.expose().parse().ok());
        limit.max(1).min(given.unwrap_or(usize::MAX)).to_string()
    });
    let mut overrides: Vec<_> = (limits.iter().zip(&lowered))
        .map(|((name, _), value)| (*name, value.as_str()))
        .collect();
    // The client refuses a `fetch.max.bytes` below this, which limits only its own requests.
    overrides.push(("message.max.bytes", &lowered[2]));
    if starts_at_newest(config) {
        // The client would apply `latest` to each partition that lacks an offset, at any time.
        overrides.push(("auto.offset.reset", "earliest"));
    }
    connect_with(config, &overrides, patience)
}

fn connect_with(
    config: &SourceConfig,
    overrides: &[(&str, &str)],
    patience: Duration,
) -> Result<Consumer, String> {
    let consumer = consumer::create(&config.consumer, overrides)?;
    consumer::partitions(&consumer, &config.topic, patience)?;
    refuse_own_output(config, &consumer, patience)?;
    Ok(consumer)
}

/// The configuration cannot tell that two addresses lead to one cluster.
fn refuse_own_output(
    config: &SourceConfig,
    ours: &Consumer,
    patience: Duration,
) -> Result<(), String> {
    let cluster = |client: &Consumer| client.client().fetch_cluster_id(patience);
    for (publisher, settings) in &config.namesakes {
        let topic = &config.topic;
        match (cluster(ours), cluster(&consumer::create(settings, &[])?)) {
            (Some(ours), Some(theirs)) if ours != theirs => {}
            (Some(_), Some(_)) => {
                return Err(format!(
                    "refused, as it would read its own output: publisher {publisher} writes to \
                     {topic} on the same cluster; give that publisher another topic"
                ));
            }
            _ => {
                return Err(format!(
                    "waiting for the brokers of publisher {publisher}, to be sure that its topic \
                     {topic} is on another cluster"
                ));
            }
        }
    }
    Ok(())
}
