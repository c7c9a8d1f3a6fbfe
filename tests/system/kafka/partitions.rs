//! Which partition a point goes to, and what one sick partition does to the others.

use std::thread::sleep;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use sdp_harness::{Broker, Checker, Forwarder, Kafka, Message, PATIENCE, points, wait_until};

use super::{PUBLISHERS, both, count_points, now_ms, send_records};
use crate::topic::{OUT, Topic};

#[test]
fn a_partition_that_lacks_replicas_is_named_and_the_others_flow_once() {
    let mut kafka = Kafka::shared();
    let topics = PUBLISHERS.map(|_| kafka.create_topic(3));
    let publishers =
        (topics.each_ref()).map(|it| kafka.publisher_yaml(it) + "send-timeout-ms: 3000");
    let forwarder = Forwarder::run(&both(publishers, 3));
    let sent = points(0..8160);
    // The first points show where each key goes.
    forwarder.send(&sent[..160]);
    let healthy = |topic: &str| {
        let mut messages = kafka.read(topic);
        messages.retain(|message| message.partition != 1);
        count_points(&messages)
    };
    let expected = [0, 1].map(|index| {
        forwarder.wait_drained(PUBLISHERS[index]);
        kafka.set_lacking_replica(&topics[index], 1, true);
        healthy(&topics[index]) * (sent.len() / 160)
    });

    forwarder.send(&sent[160..4000]);
    for name in PUBLISHERS {
        wait_until("the partition and the broker's cause", || {
            let error = forwarder.wait_error(name);
            error.contains("partition 1") && error.contains("Not enough in-sync replicas")
        });
    }
    assert!(forwarder.metric(&["partition_failing", r#"partition="1""#]) >= 1.0);
    forwarder.wait_log("Not enough in-sync replicas");
    sleep(Duration::from_secs(4));
    forwarder.send(&sent[4000..]);
    for (topic, expected) in topics.iter().zip(expected) {
        wait_until("the healthy partitions", || healthy(topic) >= expected);
    }

    for (name, topic) in PUBLISHERS.iter().zip(&topics) {
        assert!(forwarder.status(name).queued_points > 0);
        kafka.set_lacking_replica(topic, 1, false);
        forwarder.wait_drained(name);
        let report = Checker::of(&sent).check(&kafka.read(topic));
        report.assert_exactly_once();
    }
}

#[test]
fn lanes_and_keys_spread_to_partitions_that_are_added() {
    let mut kafka = Kafka::shared();
    let topics = PUBLISHERS.map(|_| kafka.create_topic(1));
    let publishers = topics.each_ref().map(|it| kafka.publisher_yaml(it));
    let forwarder = Forwarder::run(&both(publishers, 2));
    let mut sent = points(0..160);
    forwarder.send(&sent);
    for (name, topic) in PUBLISHERS.iter().zip(&topics) {
        forwarder.wait_drained(name);
        kafka.add_partitions(topic, 2);
    }
    wait_until("the new partition to be used", || {
        let more = points(sent.len() as u64..sent.len() as u64 + 16);
        forwarder.send(&more);
        sent.extend(more);
        (topics.iter()).all(|topic| kafka.read(topic).iter().any(|it| it.partition == 1))
    });
    for (name, topic) in PUBLISHERS.iter().zip(&topics) {
        forwarder.wait_drained(name);
        let report = Checker::of(&sent).check(&kafka.read(topic));
        assert_eq!((report.lost, report.duplicates), (0, 0));
    }
}

#[test]
fn each_partitioner_puts_a_key_where_librdkafkas_own_does() {
    // Every length of a hash's tail, and bytes with the top bit set.
    let key = |index: usize| format!("{}{index}", "é".repeat(index % 9));
    let places = |messages: Vec<Message>| {
        let mut places: Vec<_> = (messages.into_iter().map(|it| (it.key, it.partition))).collect();
        places.sort();
        places
    };
    let sent = points(0..300);
    for partitioner in ["fnv1a_random", "murmur2_random", "consistent_random"] {
        let mut topic = Topic::on(Kafka::shared(), 7);
        let setting = format!("producer:\n  partitioner: {partitioner}");
        let forwarder = Forwarder::run(&topic.config().publisher(OUT, &setting));
        send_records(&forwarder, &sent, |index| (Some(key(index)), now_ms()));

        let direct = topic.kafka.create_topic(7);
        let producer: BaseProducer = ClientConfig::new()
            .set("bootstrap.servers", topic.kafka.address().to_string())
            .set("partitioner", partitioner)
            .set("enable.idempotence", "true")
            .create()
            .unwrap();
        for key in (0..sent.len()).map(key) {
            let record = BaseRecord::<_, ()>::to(&direct).key(&key);
            producer.send(record).unwrap();
        }
        producer.flush(PATIENCE).unwrap();

        let ours = places(topic.wait_messages(sent.len()));
        assert_eq!(ours, places(topic.kafka.read(&direct)), "{partitioner}");
    }
}
