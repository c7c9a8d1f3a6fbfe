//! Topics that keep only the last record of each key.

use std::collections::BTreeSet;

use sdp_harness::{Broker, Checker, Config, Forwarder, Message, Mode, points, wait_until};

use crate::topic::{NEVER, OUT, Topic};

pub(super) fn compacted() -> Topic {
    let topic = Topic::new();
    (topic.kafka).configure_topic(&topic.name, "cleanup.policy", "compact");
    topic
}

fn keys(messages: &[Message]) -> BTreeSet<Option<Vec<u8>>> {
    messages.iter().map(|it| it.key.clone()).collect()
}

#[test]
fn the_cleaner_erases_no_batch() {
    let topic = compacted();
    for (setting, value) in [("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")] {
        topic.kafka.configure_topic(&topic.name, setting, value);
    }
    let forwarder = Forwarder::run(&topic.config().batching(10, NEVER));
    let sent = points(0..500);
    forwarder.send(&sent);
    forwarder.wait_drained(OUT);

    // Single points do share keys. Once the first of these is gone, the cleaner has come by.
    let witness = Forwarder::run(&topic.config());
    let mut serials = (1000..).step_by(16);
    let first = points(1000..1001).remove(0).into_bytes();
    wait_until("the cleaner", || {
        let serial = serials.next().unwrap();
        witness.send(&points(serial..serial + 1));
        witness.wait_drained(OUT);
        !topic.read().iter().any(|it| it.body() == first)
    });
    let mut batches = topic.read();
    batches.retain(|message| message.body().starts_with(b"["));
    Checker::of(&sent).check(&batches).assert_exactly_once();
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
