//! Reads a whole topic back, as a `read_committed` consumer.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};

use crate::{Message, PATIENCE, wait_for};

pub(super) fn read(
    broker: SocketAddr,
    topic: &str,
    is_wanted: impl Fn(i32) -> bool,
) -> Vec<Message> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", broker.to_string())
        .set("group.id", "never-joined")
        .set("enable.auto.commit", "false")
        .set("check.crcs", "true")
        .set("isolation.level", "read_committed")
        .set("enable.partition.eof", "true")
        .set("fetch.wait.max.ms", "10")
        .set("fetch.queue.backoff.ms", "10")
        .create()
        .unwrap();
    let metadata = consumer.fetch_metadata(Some(topic), PATIENCE).unwrap();
    let partitions = metadata.topics()[0].partitions();
    assert!(!partitions.is_empty(), "Kafka has no topic {topic}");

    let mut ends = vec![0; partitions.len()];
    let mut assignment = TopicPartitionList::new();
    for (partition, end) in (0..).zip(&mut ends).filter(|(it, _)| is_wanted(*it)) {
        let watermarks = || consumer.fetch_watermarks(topic, partition, PATIENCE).ok();
        *end = wait_for("the partition's leader", watermarks).1;
        assignment
            .add_partition_offset(topic, partition, Offset::Offset(0))
            .unwrap();
    }
    consumer.assign(&assignment).unwrap();

    let mut messages = Vec::new();
    let mut unfinished: BTreeSet<i32> = (0..)
        .zip(&ends)
        .filter(|(_, end)| **end > 0)
        .map(|it| it.0)
        .collect();
    let mut progressed = Instant::now();
    while !unfinished.is_empty() {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(record)) => {
                let end = ends[record.partition() as usize];
                unfinished.retain(|it| *it != record.partition() || record.offset() + 1 < end);
                messages.extend((record.offset() < end).then(|| message_from(&record)));
                progressed = Instant::now();
            }
            // A transaction's marker takes an offset too.
            Some(Err(KafkaError::PartitionEOF(partition))) => _ = unfinished.remove(&partition),
            other => assert!(
                progressed.elapsed() < PATIENCE,
                "reading {topic} stalled: {other:?}"
            ),
        }
    }
    messages.sort_by_key(|message| message.partition);
    messages
}

fn message_from(record: &BorrowedMessage<'_>) -> Message {
    let headers = record.headers().into_iter().flat_map(Headers::iter);
    Message {
        partition: record.partition(),
        key: record.key().map(Vec::from),
        value: record.payload().map(Vec::from),
        headers: headers
            .map(|header| (header.key.into(), header.value.map(Vec::from)))
            .collect(),
        timestamp_ms: record.timestamp().to_millis(),
    }
}
