//! Topics that keep only the last record of each key.

use std::collections::BTreeSet;

use rdkafka::ClientConfig;
use rdkafka::producer::{FutureProducer, FutureRecord};
use sdp_harness::{
    Broker, Checker, Config, Forwarder, Kafka, Message, Mode, bulky_point, point, points,
    points_in, wait_for, wait_until,
};

use super::{now_ms, send_records};
use crate::topic::{NEVER, OUT, Topic};

pub(super) fn compacted() -> Topic {
    let topic = Topic::new();
    (topic.kafka).configure_topic(&topic.name, "cleanup.policy", "compact");
    topic
}

fn keys(messages: &[Message]) -> BTreeSet<Option<Vec<u8>>> {
    messages.iter().map(|it| it.key.clone()).collect()
}

/// What a compacted topic holds once the cleaner has been over all of it. The proof is that the
/// first of some later control messages, which share a key, is gone from each partition.
fn cleaned(kafka: &Kafka, topic: &str, partitions: i32) -> Vec<Message> {
    const CONTROL: &[u8] = b"control";
    for (setting, value) in [("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")] {
        kafka.configure_topic(topic, setting, value);
    }
    let producer: FutureProducer = ClientConfig::new()
        .set("bootstrap.servers", kafka.address().to_string())
        .create()
        .unwrap();
    let send_control = |body: &str| {
        for partition in 0..partitions {
            let record = FutureRecord::to(topic).partition(partition).key(CONTROL);
            let delivery = producer.send_result(record.payload(body)).ok().unwrap();
            futures::executor::block_on(delivery).unwrap().unwrap();
        }
    };
    send_control("first");
    let mut messages = wait_for("the cleaner", || {
        send_control("later");
        Some(kafka.read(topic)).filter(|all| all.iter().all(|it| it.body() != b"first"))
    });
    messages.retain(|message| message.key.as_deref() != Some(CONTROL));
    messages
}

#[test]
fn the_cleaner_erases_no_batch() {
    let topic = compacted();
    let forwarder = Forwarder::run(&topic.config().batching(10, NEVER));
    let sent = points(0..500);
    forwarder.send(&sent);
    forwarder.wait_drained(OUT);
    let batches = cleaned(&topic.kafka, &topic.name, 1);
    Checker::of(&sent).check(&batches).assert_exactly_once();
}

/// The user may only write and describe, and so cannot learn that the topics are compacted.
#[test]
fn the_cleaner_erases_no_batch_of_a_user_who_cannot_read_the_policy() {
    let mut kafka = Kafka::with_acls();
    let [live, split, replayed, once] = [(); 4].map(|()| kafka.create_topic(3));
    for topic in [&live, &split, &replayed, &once] {
        kafka.configure_topic(topic, "cleanup.policy", "compact");
        kafka.allow(topic, "WRITE");
        kafka.allow(topic, "DESCRIBE");
    }
    kafka.limit_message_bytes(&split, 4000);
    // What transactions need beyond that.
    kafka.allow(&once, "READ");
    kafka.allow_prefix("TRANSACTIONAL_ID", "sdp-forwarder-", "WRITE");
    kafka.allow_prefix("GROUP", "sdp-forwarder-", "READ");

    let config = Config::new().batching(20, 50).sdp("batch-lanes: 3");
    let config = (config.queue("retain-ms: 3600000"))
        .publish_to("live", &kafka, &live)
        .publish_to("split", &kafka, &split)
        .publisher("split", "producer:\n  compression.type: none")
        .publish_to("once", &kafka, &once)
        .publisher("once", "delivery: exactly-once");
    let mut forwarder = Forwarder::run(&config);
    let sent = points(0..1000);
    forwarder.send(&sent);
    for publisher in ["live", "split", "once"] {
        forwarder.wait_drained(publisher);
    }
    assert!(forwarder.metric(&["splits_total", "\"split\""]) > 0.0);
    // The second replay replaces the first one's batches, as it gives them the same keys.
    forwarder.configure(&config.publish_to("live", &kafka, &replayed));
    forwarder.restart();
    for _ in 0..2 {
        let replay = forwarder.admin(&["replay", "live", "--since", "1h"]);
        assert_eq!(replay.code, Some(0), "{replay:?}");
    }

    for topic in [live, split, replayed, once] {
        let batches = cleaned(&kafka, &topic, 3);
        Checker::of(&sent).check(&batches).assert_exactly_once();
        let partitions: BTreeSet<_> = batches.iter().map(|it| it.partition).collect();
        assert_eq!(partitions.len(), 3);
    }
}

#[test]
fn the_cleaner_erases_no_dead_letter_and_other_topics_get_the_records_own_key() {
    let (mut topic, compacted, plain) = (Topic::new(), compacted(), Topic::new());
    topic.kafka.limit_message_bytes(&topic.name, 5000);
    let sent: Vec<_> = (0..5).map(|serial| bulky_point(serial, 20_000)).collect();
    for letters in [&compacted, &plain] {
        let setting = format!("dead-letter-topic: {}", letters.name);
        let forwarder = Forwarder::run(&topic.config().publisher(OUT, &setting));
        send_records(&forwarder, &sent, |_| (Some("device".into()), now_ms()));
        letters.wait_messages(sent.len());
    }

    assert_eq!(keys(&plain.read()), [Some(b"device".into())].into());
    let letters = cleaned(&compacted.kafka, &compacted.name, 1);
    assert_eq!(letters.len(), sent.len());
    assert_eq!(letters.iter().flat_map(points_in).collect::<Vec<_>>(), sent);
    assert!((letters.iter()).all(|it| it.header("sdp-dead-key") == Some("device")));
}

#[test]
fn batches_get_keys_of_their_own_when_the_topic_becomes_compacted() {
    let topic = Topic::new();
    let forwarder = Forwarder::run(&topic.config().batching(1, NEVER));
    let mut serials = 0..;
    let mut has_own_key = || {
        let serial = serials.next().unwrap();
        forwarder.send(&[point(serial)]);
        forwarder.wait_drained(OUT);
        let batch = topic.read().pop().unwrap();
        batch.key.as_deref() == batch.batch_id().map(str::as_bytes)
    };
    assert!(!has_own_key());
    (topic.kafka).configure_topic(&topic.name, "cleanup.policy", "compact");
    wait_until("a key that is the id", has_own_key);
}

#[test]
fn a_batch_that_is_sent_again_has_the_same_key() {
    let mut topic = compacted();
    let mut forwarder = Forwarder::run(&topic.config().batching(10, NEVER));
    forwarder.send(&points(0..10));
    forwarder.wait_drained(OUT);
    topic.kafka.proxy().set(Mode::SwallowAnswers);
    forwarder.send(&points(10..20));
    topic.wait_messages(2);
    forwarder.kill();
    topic.kafka.proxy().set(Mode::Forward);
    forwarder.start();
    forwarder.wait_drained(OUT);
    let messages = topic.read();
    assert!(messages.len() >= 3);
    assert_eq!(keys(&messages).len(), 2);
}

#[test]
fn on_other_topics_a_lane_keeps_its_one_key() {
    let topic = Topic::new();
    let forwarder = Forwarder::run(&topic.config().batching(10, NEVER));
    forwarder.send(&points(0..50));
    assert_eq!(keys(&topic.wait_messages(5)).len(), 1);
}

#[test]
fn check_warns_of_single_points_to_a_compacted_topic() {
    let output = |config| {
        let checked = Forwarder::prepare(&config).execute(&["check", "--connect"]);
        assert_eq!(checked.code, Some(0), "{checked:?}");
        checked.stdout
    };
    let mut topic = compacted();
    assert!(output(topic.config()).contains("is compacted"));
    assert!(!output(topic.config().batching(10, NEVER)).contains("compact"));
    topic.name = topic.kafka.create_topic(1);
    assert!(!output(topic.config()).contains("compact"));
}

#[test]
fn check_warns_of_a_policy_that_it_cannot_read() {
    // Our own listener has no DescribeConfigs.
    let broker = Forwarder::run(&Config::new().publisher(OUT, "type: file\npath: /dev/null"));
    let address = broker.kafka_address();
    let publisher = format!("topic: {OUT}\nproducer:\n  bootstrap.servers: {address}");
    let config = Config::new().publisher(OUT, &publisher);
    let checked = Forwarder::prepare(&config).execute(&["check", "--connect"]);
    assert_eq!(checked.code, Some(0), "{checked:?}");
    assert!(
        checked
            .stdout
            .contains("cannot read the topic's cleanup.policy")
    );
}

#[test]
fn a_lane_keeps_to_one_partition_through_the_listener_of_another_forwarder() {
    let mut kafka = Kafka::shared();
    let (topic, sent) = (kafka.create_topic(8), points(0..200));
    let relay = Forwarder::run(&Config::new().publish_to(OUT, &kafka, &topic));
    let to_relay = format!(
        "topic: {OUT}\nproducer:\n  bootstrap.servers: {}",
        relay.kafka_address()
    );
    let mut forwarder = Forwarder::run(&Config::new().batching(5, 20).publisher(OUT, &to_relay));
    for half in sent.chunks(100) {
        forwarder.send(half);
        forwarder.wait_drained(OUT);
        forwarder.restart();
    }
    relay.wait_drained(OUT);
    let batches = kafka.read(&topic);
    let partitions = BTreeSet::from_iter(batches.iter().map(|it| it.partition));
    assert_eq!((partitions.len(), keys(&batches).len()), (1, batches.len()));
    assert_eq!(Vec::from_iter(batches.iter().flat_map(points_in)), sent);
}
