//! A topic that is written in transactions. Each ends with a marker, which takes an offset.

use std::ops::Range;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use sdp_harness::{Broker, Config, Forwarder, Kafka, PATIENCE, points, wait_until};

use super::group::Group;
use super::{source, status, wait_read, wait_written};
use crate::topic::NEVER;

struct Writer {
    producer: BaseProducer,
    topic: String,
}

impl Writer {
    fn new(kafka: &Kafka, topic: &str) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", kafka.address().to_string());
        let producer: BaseProducer = config.set("transactional.id", topic).create().unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        let topic = topic.into();
        Self { producer, topic }
    }

    fn begin(&self, serials: Range<u64>) -> &BaseProducer {
        self.producer.begin_transaction().unwrap();
        for point in points(serials) {
            let record = BaseRecord::<(), _>::to(&self.topic).payload(&point);
            self.producer.send(record).unwrap();
        }
        self.producer.flush(PATIENCE).unwrap();
        &self.producer
    }
}

#[test]
fn the_commit_passes_markers_and_aborted_records_so_that_no_lag_is_left() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let (writer, group) = (Writer::new(&kafka, &topic), Group::of(&kafka, &topic, 1));
    writer.begin(0..5).commit_transaction(PATIENCE).unwrap();
    writer.begin(100..103).abort_transaction(PATIENCE).unwrap();
    let open = writer.begin(5..7);
    let config = super::reading(Config::new().publish_to_file("out"), &kafka, &topic);
    let mut forwarder = Forwarder::run(&config);
    group.assert_stops_at(10);

    forwarder.kill();
    open.commit_transaction(PATIENCE).unwrap();
    forwarder.start();
    wait_until("the commit", || group.committed() == 13);
    assert_eq!(wait_written(&forwarder, 7), points(0..7));
    let status = status(&forwarder);
    for field in ["unread_offsets", "uncommitted_offsets", "skipped_offsets"] {
        assert_eq!(status[field], 0, "{status}");
    }
}

#[test]
fn a_marker_is_not_committed_before_the_points_ahead_of_it_are_delivered() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let (writer, group) = (Writer::new(&kafka, &topic), Group::of(&kafka, &topic, 1));
    writer.begin(0..6).commit_transaction(PATIENCE).unwrap();
    writer.begin(100..103).abort_transaction(PATIENCE).unwrap();
    let sources = format!("sources: [{}]", source(&kafka, &topic, "commit: delivered"));
    let config = Config::new().batching(4, NEVER).publish_to_file("out");
    let forwarder = Forwarder::run(&config.forwarder(&sources));
    wait_read(&forwarder, 6);
    // Two points wait for their batch, and five offsets without a point follow them.
    wait_until("the markers", || {
        status(&forwarder)["uncommitted_offsets"] == 7
    });
    group.assert_stops_at(4);

    writer.begin(6..8).commit_transaction(PATIENCE).unwrap();
    wait_until("the commit", || group.committed() == 14);
}
