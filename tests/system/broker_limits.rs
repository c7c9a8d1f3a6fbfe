//! Staying within what a broker takes: message size and rate.

use std::time::{Duration, Instant};

use sdp_harness::{
    Broker, Checker, Forwarder, bulky_point, point, points, points_in, wait_for, wait_until,
};

use crate::topic::{NEVER, OUT, Topic};

fn topic_limited_to(max_bytes: usize) -> Topic {
    let mut topic = Topic::new();
    topic.kafka.limit_message_bytes(&topic.name, max_bytes);
    topic
}

#[test]
fn an_oversized_point_becomes_a_durable_visible_dead_letter_and_its_neighbours_arrive() {
    let topic = topic_limited_to(50_000);
    let mut forwarder = Forwarder::run(&topic.config().batching(3, NEVER));
    forwarder.send(&[point(0), bulky_point(1, 200_000), point(2)]);
    topic
        .check(&forwarder, &Checker::of(&[point(0), point(2)]))
        .assert_at_least_once();
    let status = forwarder.status(OUT);
    assert_eq!((status.delivered_points, status.dead_points), (2, 1));
    forwarder.wait_log("dead letter");
    assert_eq!(forwarder.metric(&["dead_points"]), 1.0);

    forwarder.kill();
    assert!(
        forwarder
            .admin(&["dead", "show", OUT])
            .stdout
            .contains(&bulky_point(1, 200_000))
    );
}

#[test]
fn a_dead_letter_goes_to_the_dead_letter_topic() {
    let topic = topic_limited_to(50_000);
    let dead_letters = format!("{}.dlq", topic.name);
    topic.kafka.create_named_topic(&dead_letters, 1);
    let config = topic
        .config()
        .publisher(OUT, "dead-letter-topic: \"{topic}.dlq\"");
    let forwarder = Forwarder::run(&config.batching(3, NEVER));
    forwarder.send(&[point(0), bulky_point(1, 200_000), point(2)]);

    topic
        .check(&forwarder, &Checker::of(&[point(0), point(2)]))
        .assert_at_least_once();
    let letter = wait_for("the dead letter", || topic.kafka.read(&dead_letters).pop());
    assert_eq!(points_in(&letter), [bulky_point(1, 200_000)]);
}

#[test]
fn past_dead_max_bytes_a_refused_point_waits_and_is_not_dropped() {
    let mut topic = topic_limited_to(50_000);
    let forwarder = Forwarder::run(&topic.config().queue("dead-max-bytes: 0"));
    let sent = [bulky_point(0, 200_000)];
    forwarder.send(&sent);
    wait_until("the setting's name", || {
        forwarder.wait_error(OUT).contains("dead-max-bytes")
    });
    assert_eq!(forwarder.status(OUT).queued_points, 1);

    topic.kafka.limit_message_bytes(&topic.name, 1_000_000);
    topic
        .check(&forwarder, &Checker::of(&sent))
        .assert_exactly_once();
}

#[test]
fn with_ack_broker_the_sender_of_a_dead_letter_is_told() {
    let topic = topic_limited_to(50_000);
    let forwarder = Forwarder::run(&topic.config().publisher(OUT, "send-timeout-ms: 60000"));
    let answer = forwarder
        .http()
        .post("?ack=broker", bulky_point(0, 200_000));
    assert_eq!(answer.status, 502, "{answer:?}");
    assert!(answer.body.contains("dead letter"), "{answer:?}");
    assert_eq!(forwarder.http().post("?ack=broker", point(1)).status, 200);
}

#[test]
fn a_backlog_of_1_mb_batches_is_split_for_a_broker_that_comes_up_with_a_256_kb_limit() {
    let mut topic = Topic::unreachable();
    let forwarder = Forwarder::run(&topic.config().batching(99, NEVER));
    let sent: Vec<_> = (0..4 * 99)
        .map(|serial| bulky_point(serial, 10_000))
        .collect();
    forwarder.send(&sent);

    topic.kafka.limit_message_bytes(&topic.name, 256 * 1024);
    topic.kafka.start();
    topic
        .check(&forwarder, &Checker::of(&sent))
        .assert_at_least_once();
    assert_eq!(forwarder.status(OUT).dead_points, 0);
}

/// A loaded machine only makes it slower, so a lower bound on the time is safe.
fn assert_draining_takes_at_least(least: Duration, limit: &str) {
    let topic = Topic::new();
    let forwarder = Forwarder::run(&topic.config().batching(10, NEVER).publisher(OUT, limit));
    let sent = points(0..1000);
    let started = Instant::now();
    forwarder.send(&sent);
    forwarder.wait_drained(OUT);
    assert!(started.elapsed() >= least, "{:?}", started.elapsed());

    let messages = topic.read();
    Checker::of(&sent).check(&messages).assert_exactly_once();
    let [first, last] = [&messages[0], &messages[99]].map(|message| message.timestamp_ms.unwrap());
    assert!(
        last - first >= least.as_millis() as i64 / 2,
        "sent in a burst"
    );
}

#[test]
fn a_hundred_messages_at_twenty_a_second_are_spread_over_seconds() {
    assert_draining_takes_at_least(Duration::from_millis(3900), "max-messages-per-second: 20");
}

#[test]
fn four_hundred_kilobytes_at_eighty_a_second_are_spread_over_seconds() {
    assert_draining_takes_at_least(Duration::from_millis(3900), "max-bytes-per-second: 80000");
}
