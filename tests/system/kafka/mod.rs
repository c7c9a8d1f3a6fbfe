//! The Kafka publisher against clusters that fail in part, poor links and fussy topics.

mod cluster;
mod compaction;
mod creation;
mod issuers;
mod links;
mod login;
mod memory;
mod partitions;
mod quota;
mod records;

use std::time::SystemTime;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use sdp_harness::{Config, Forwarder, Message, PATIENCE, points_in};

use crate::topic::OUT;

const PUBLISHERS: [&str; 2] = ["batched", "single"];

/// Every point goes to both publishers, so one test covers batching on and off.
fn both(publishers: [String; 2], lanes: u32) -> Config {
    let [batched, single] = PUBLISHERS;
    Config::new()
        .publisher(batched, &publishers[0])
        .publisher(batched, "enable-batching: true\nbatch-size: 10")
        .publisher(
            batched,
            &format!("batch-max-wait-ms: 50\nbatch-lanes: {lanes}"),
        )
        .publisher(single, &publishers[1])
}

fn count_points(messages: &[Message]) -> usize {
    messages.iter().map(|it| points_in(it).len()).sum()
}

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// Sends a record for each point to the listener, with the key and timestamp that its index gets.
fn send_records(
    forwarder: &Forwarder,
    points: &[String],
    key_and_time: impl Fn(usize) -> (Option<String>, i64),
) {
    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", forwarder.kafka_address().to_string())
        .set("enable.idempotence", "true")
        .create()
        .unwrap();
    for (index, point) in points.iter().enumerate() {
        let (key, time_ms) = key_and_time(index);
        let mut record = BaseRecord::to(OUT).payload(point).timestamp(time_ms);
        record.key = key.as_ref();
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}
