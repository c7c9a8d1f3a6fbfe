//! On a compacted hub, the partition key is the compaction key.

use std::collections::HashMap;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use sdp_formats::hash::{lookup3, stable_hash};
use sdp_harness::{
    Broker, Checker, Forwarder, Message, Mode, PATIENCE, bulky_point, points, wait_until,
};
use serde_json::json;

use super::Site;

/// What compaction leaves: in each partition, the last event of each key.
fn compacted(events: Vec<Message>) -> Vec<Message> {
    let place = |event: &Message| (event.partition, event.key.clone());
    let last: HashMap<_, _> = events.iter().map(place).zip(0..).collect();
    let numbered = events.into_iter().zip(0..);
    (numbered.filter(|(event, at)| last[&place(event)] == *at))
        .map(|(event, _)| event)
        .collect()
}

fn send_records(site: &Site, forwarder: &Forwarder, key: Option<&str>, points: &[String]) {
    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", forwarder.kafka_address().to_string())
        .set("enable.idempotence", "true")
        .create()
        .unwrap();
    for point in points {
        let mut record = BaseRecord::to(&site.hub).payload(point);
        record.key = key;
        producer.send(record).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

#[test]
fn compaction_erases_no_batch_and_a_lane_stays_on_its_partition() {
    let site = Site::new();
    let forwarder = Forwarder::run(&site.config().batching(20, 50).sdp("batch-lanes: 4"));
    let sent = points(0..2000);
    forwarder.send(&sent);
    forwarder.wait_drained("out");
    let left = compacted(site.events());
    Checker::of(&sent).check(&left).assert_exactly_once();

    // Consumers and stored progress depend on this mapping.
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let first_slot = stable_hash(format!("{}/out", host.trim()).as_bytes());
    for event in left {
        let (stream, _) = event.batch_id().unwrap().split_once(':').unwrap();
        let lane: u32 = stream.split_once('-').unwrap().1.parse().unwrap();
        assert_eq!(event.partition as u32, (first_slot + lane) % 4);
        let by_key = lookup3(&event.key.unwrap()).unsigned_abs() % 4;
        assert_eq!(event.partition, i32::from(by_key));
    }
}

#[test]
fn a_batch_that_is_sent_again_has_the_same_key() {
    let mut site = Site::new();
    let mut forwarder = Forwarder::run(&site.config().batching(10, 3_600_000));
    let sent = points(0..20);
    forwarder.send(&sent[..10]);
    forwarder.wait_drained("out");
    site.namespace.proxy().set(Mode::SwallowAnswers);
    forwarder.send(&sent[10..]);
    wait_until("the unanswered batch", || site.count("events") == 2);
    forwarder.kill();
    site.namespace.proxy().set(Mode::Forward);
    forwarder.start();
    assert!(site.report(&forwarder, &sent).duplicates >= 10);
    let left = compacted(site.events());
    Checker::of(&sent).check(&left).assert_exactly_once();
}

#[test]
fn compaction_erases_no_record_that_came_without_a_key() {
    let site = Site::new();
    let forwarder = Forwarder::run(&site.config());
    let sent = points(0..200);
    send_records(&site, &forwarder, None, &sent);
    forwarder.wait_drained("out");
    let left = compacted(site.events());
    Checker::of(&sent).check(&left).assert_exactly_once();
}

#[test]
fn compaction_erases_no_dead_letter() {
    let mut site = Site::new();
    let letters = site.namespace.create_topic(4);
    site.configure(json!({"maxBytes": 5000}));
    let setting = format!("dead-letter-topic: {letters}");
    let forwarder = Forwarder::run(&site.config().publisher("out", &setting));
    let sent: Vec<_> = (0..5).map(|serial| bulky_point(serial, 20_000)).collect();
    send_records(&site, &forwarder, Some("device"), &sent);
    wait_until("the letters", || {
        site.namespace.read(&letters).len() >= sent.len()
    });

    let letters = compacted(site.namespace.read(&letters));
    assert_eq!(letters.len(), sent.len());
    assert!((letters.iter()).all(|it| it.header("sdp-dead-key") == Some("device")));
}
