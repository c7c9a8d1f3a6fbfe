//! Making the client that reads, so that it fits its source's memory.

use sdp_kafka_client::consumer::{self, Consumer};

use super::first_start::starts_at_newest;
use crate::config::SourceConfig;

/// What librdkafka keeps for each message that it has fetched.
const BYTES_BESIDE_MESSAGE: usize = 512;
/// What a source and its clients keep for each partition, however idle.
const BYTES_FOR_A_PARTITION: usize = 4096;
const LEAST_FETCH_BYTES: usize = 16 * 1024;
const STRATEGY: &str = "partition.assignment.strategy";

/// How many partitions a pattern may have in all, if its source has `own_bytes`.
pub(super) fn max_partitions(own_bytes: usize) -> usize {
    (own_bytes / BYTES_FOR_A_PARTITION).clamp(512, 16_384)
}

/// The client fetches no further ahead than `memory_bytes` allow beside that many `partitions`. It
/// has not joined its group yet.
pub(super) fn connect_within(
    config: &SourceConfig,
    memory_bytes: usize,
    partitions: usize,
) -> Result<Consumer, String> {
    let left = memory_bytes.saturating_sub(partitions * BYTES_FOR_A_PARTITION);
    // Each fetch names every partition, so with many of them a small one would be mostly names.
    let memory_bytes = left.max(memory_bytes / 2);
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
    let is_chosen = |name| config.consumer.get(name).is_some();
    if config.pattern.is_some() && !is_chosen(STRATEGY) && !is_chosen("group.protocol") {
        // The default would give one member the first partition of every topic.
        overrides.push((STRATEGY, "roundrobin,range"));
    }
    consumer::create(&config.consumer, &overrides)
}
