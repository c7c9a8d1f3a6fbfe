//! Reads a whole topic back.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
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
    // Compaction leaves gaps, but never removes a partition's last record.
    let mut unfinished = ends.iter().filter(|end| **end > 0).count();
    let mut progressed = Instant::now();
    while unfinished > 0 {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(record)) if record.offset() < ends[record.partition() as usize] => {
                unfinished -= usize::from(record.offset() + 1 == ends[record.partition() as usize]);
                messages.push(message_from(&record));
                progressed = Instant::now();
            }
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
