//! Only a point creates a topic, on a broker that would create one for any question about it.

use sdp_harness::{
    Broker, Checker, Config, Forwarder, Kafka, bulky_point, points, points_in, wait_for, wait_until,
};

use crate::topic::{OUT, Topic};

const ONCE: &str = "delivery: exactly-once";

fn missing(name: &str) -> Topic {
    Topic {
        kafka: Kafka::creating_topics(),
        name: name.into(),
    }
}

fn in_lanes(topic: &Topic) -> Config {
    topic.config().batching(10, 20).sdp("batch-lanes: 3")
}

#[test]
fn check_and_parity_fail_on_a_missing_topic_and_do_not_create_it() {
    let mut kafka = Kafka::creating_topics();
    let existing = kafka.create_topic(1);
    // People copy this from a Java client's settings, where it is the default.
    let allow = "allow.auto.create.topics: true";
    let spare = kafka.publisher_yaml("typo-fallback").replace('\n', "\n  ");
    let source = format!(
        "sources:\n  - topic: typo-source\n    dead-letter-topic: typo-source-letters\n    \
         consumer:\n      bootstrap.servers: {}\n      {allow}",
        kafka.address()
    );
    let config = (Config::new().forwarder(&source))
        .publish_to("plain", &kafka, "typo-plain")
        .publisher("plain", &format!("producer:\n  {allow}"))
        .publish_to("once", &kafka, "typo-once")
        .publisher("once", ONCE)
        .publish_to("sound", &kafka, &existing)
        .publisher("sound", "dead-letter-topic: typo-letters")
        .publisher("sound", &format!("fallback:\n  {spare}"));
    let forwarder = Forwarder::prepare(&config);
    let checked = forwarder.execute(&["check", "--connect"]);
    let compared = forwarder.admin(&["parity", "plain:typo-parity", "sound"]);

    let checked_topics = [
        "plain",
        "once",
        "letters",
        "fallback",
        "source",
        "source-letters",
    ];
    let checked_topics = checked_topics.map(|kind| format!("typo-{kind}"));
    let all = checked_topics
        .iter()
        .map(String::as_str)
        .chain(["typo-parity"]);
    let created: Vec<_> = all.filter(|topic| kafka.has_topic(topic)).collect();
    assert_eq!(created, [""; 0]);
    assert_eq!(checked.code, Some(1), "{checked:?}");
    for topic in checked_topics {
        let subject = format!("topic {topic}: ");
        let verdict = checked.stdout.lines().find(|line| line.contains(&subject));
        assert!(
            verdict.is_some_and(|it| it.contains("FAILED") && it.contains("create the topic")),
            "{topic}: {checked:?}"
        );
    }
    assert!(
        compared.code != Some(0) && compared.stderr.contains("create the topic"),
        "{compared:?}"
    );
}

fn only_a_point_creates(topic: &Topic, config: &Config) {
    let exists = || topic.kafka.has_topic(&topic.name);
    let forwarder = Forwarder::run(config);
    wait_until("a look at the topic", || {
        forwarder.status(OUT).last_error.is_some() || exists()
    });
    assert!(!exists(), "the start created the topic");
    assert!(forwarder.wait_error(OUT).contains("create the topic"));

    let sent = points(0..200);
    forwarder.send(&sent[..100]);
    let report = topic.check(&forwarder, &Checker::of(&sent[..100]));
    report.assert_exactly_once();
    assert!(topic.read().iter().any(|it| it.partition == 2));
    wait_until("health", || forwarder.admin(&["health"]).code == Some(0));

    topic.kafka.delete_topic(&topic.name);
    wait_until("another look at the topic", || {
        forwarder.log().contains("has been deleted") || exists()
    });
    assert!(!exists(), "the idle forwarder created the topic again");
    forwarder.send(&sent[100..]);
    let report = topic.check(&forwarder, &Checker::of(&sent[100..]));
    report.assert_exactly_once();
}

#[test]
fn an_idle_forwarder_creates_no_topic_and_a_point_does() {
    let topic = missing("made-by-a-point");
    only_a_point_creates(&topic, &in_lanes(&topic));
}

#[test]
fn the_same_holds_with_exactly_once() {
    let topic = missing("made-by-a-transaction");
    only_a_point_creates(&topic, &in_lanes(&topic).publisher(OUT, ONCE));
}

#[test]
fn a_topic_that_is_deleted_is_created_again_only_by_the_next_point() {
    let topic = Topic::on(Kafka::creating_topics(), 1);
    let forwarder = Forwarder::run(&in_lanes(&topic));
    let sent = points(0..300);
    forwarder.send(&sent[..100]);
    forwarder.wait_drained(OUT);

    // These come before the forwarder can have noticed.
    topic.kafka.delete_topic(&topic.name);
    forwarder.send(&sent[100..200]);
    let report = topic.check(&forwarder, &Checker::of(&sent[100..200]));
    report.assert_exactly_once();

    let notices = || forwarder.log().matches("has been deleted").count();
    let (earlier, exists) = (notices(), || topic.kafka.has_topic(&topic.name));
    topic.kafka.delete_topic(&topic.name);
    wait_until("a look at the topic", || notices() > earlier || exists());
    assert!(!exists(), "the idle forwarder created the topic again");
}

#[test]
fn a_dead_letter_creates_its_topic() {
    let mut topic = Topic::on(Kafka::creating_topics(), 1);
    topic.kafka.limit_message_bytes(&topic.name, 5000);
    let config = (topic.config()).publisher(OUT, "dead-letter-topic: made-by-a-letter");
    let forwarder = Forwarder::run(&config);
    let sent = [bulky_point(0, 20_000)];
    forwarder.send(&sent);
    wait_until("the topic", || topic.kafka.has_topic("made-by-a-letter"));
    let letter = wait_for("the letter", || topic.kafka.read("made-by-a-letter").pop());
    assert_eq!(points_in(&letter), sent);
}

#[test]
fn a_producer_that_is_told_not_to_creates_no_topic_for_a_point() {
    let topic = missing("never-made");
    let setting = "producer:\n  allow.auto.create.topics: false";
    let forwarder = Forwarder::run(&topic.config().publisher(OUT, setting));
    forwarder.send(&points(0..10));
    wait_until("two tries", || forwarder.metric(&["retries_total"]) >= 2.0);
    assert!(!topic.kafka.has_topic(&topic.name));
}
