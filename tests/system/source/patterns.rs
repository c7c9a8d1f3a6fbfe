//! `topic-pattern`.

use std::collections::BTreeSet;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, client::DefaultClientContext};
use sdp_harness::{Broker, Config, Forwarder, Kafka, PATIENCE, point, points, wait_until};

use super::{batched_lines, source, status, wait_written};

/// A source of the topics whose names are `prefix`, a dot and anything. Its group is `prefix`.
pub fn matching(kafka: &Kafka, prefix: &str, more: &str) -> String {
    let pattern = format!(r"topic-pattern: '{prefix}\..*'");
    source(kafka, prefix, more).replace(&format!("topic: {prefix}"), &pattern)
}

fn with(config: Config, sources: &[&str]) -> Config {
    config.forwarder(&format!("sources: [{}]", sources.join(", ")))
}

fn client_of(kafka: &Kafka) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", kafka.address().to_string());
    config
}

/// In one request, with one partition each.
fn create_all(kafka: &Kafka, topics: &[String]) {
    let admin: AdminClient<DefaultClientContext> = client_of(kafka).create().unwrap();
    let topics = (topics.iter()).map(|it| NewTopic::new(it, 1, TopicReplication::Fixed(1)));
    let (topics, options) = (Vec::from_iter(topics), AdminOptions::new());
    let created = futures::executor::block_on(admin.create_topics(&topics, &options));
    assert!(created.unwrap().iter().all(Result::is_ok));
    assert!(kafka.has_topic(topics[0].name));
}

/// Each body to its topic.
fn produce_all<'a>(kafka: &Kafka, messages: impl Iterator<Item = (&'a String, &'a String)>) {
    let producer: BaseProducer = client_of(kafka).create().unwrap();
    for (topic, body) in messages {
        let record = BaseRecord::<(), _>::to(topic).payload(body);
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

#[track_caller]
fn assert_written(forwarder: &Forwarder, count: u64) {
    let written = wait_written(forwarder, count as usize);
    assert_eq!(written.len() as u64, count);
    assert!(BTreeSet::from_iter(written) == BTreeSet::from_iter(points(0..count)));
}

#[test]
fn one_source_reads_hundreds_of_topics_as_they_are_made_deleted_and_made_again() {
    let kafka = Kafka::shared();
    let topics = Vec::from_iter((0..200).map(|it| format!("many.{it}")));
    let others = ["many", "too-many.0"].map(String::from);
    create_all(&kafka, &[&topics[..], &others].concat());
    produce_all(&kafka, others.iter().zip(&points(9000..9002)));
    produce_all(&kafka, topics.iter().cycle().zip(&points(0..2000)));
    let config = Config::new().publish_to_file("out");
    let mut forwarder = Forwarder::run(&with(config, &[&matching(&kafka, "many", "")]));
    assert_written(&forwarder, 2000);
    assert_eq!(status(&forwarder)["topics"], 200);
    assert!(forwarder.threads() < 40, "{} threads", forwarder.threads());

    kafka.delete_topic(&topics[0]);
    kafka.produce(&topics[1], 1, &points(2000..2010));
    kafka.create_named_topic("many.new", 2);
    kafka.produce("many.new", 2, &points(2010..2020));
    assert_written(&forwarder, 2020);
    assert_eq!(forwarder.metric(&["source_topics"]), 200.0);
    assert_eq!(status(&forwarder)["error"], serde_json::Value::Null);

    // It has more records than the old one, so the old offset would be a valid one.
    kafka.delete_topic(&topics[2]);
    kafka.create_named_topic(&topics[2], 1);
    kafka.produce(&topics[2], 1, &points(2020..2050));
    assert_written(&forwarder, 2050);
    forwarder.wait_log("the topic many.2 was deleted and created again");
    let peak = forwarder.peak_memory_bytes();
    assert!(peak < 96 << 20, "{peak} bytes");

    forwarder.stop();
    kafka.produce(&topics[3], 1, &points(9000..9005));
    kafka.produce(&topics[3], 1, &points(2050..2060));
    kafka.delete_before(&topics[3], 15);
    forwarder.start();
    assert_written(&forwarder, 2060);
    forwarder.wait_log("offsets 10 to 14 of many.3, partition 0, are skipped");
    assert_eq!(status(&forwarder)["skipped_offsets"], 5);
}

#[test]
fn each_topic_has_its_own_dead_letter_topic_which_is_not_read_and_holds_up_no_other() {
    let kafka = Kafka::shared();
    let topics = Vec::from_iter((0..9).map(|it| format!("bad.{it}")));
    let dead = Vec::from_iter(topics.iter().map(|it| format!("{it}.dlq")));
    // As many are missing as are written to at once.
    create_all(&kafka, &[&topics[..], &dead[4..]].concat());
    let letters = Vec::from_iter(topics.iter().map(|it| format!("no point of {it}")));
    produce_all(&kafka, topics.iter().zip(&letters));
    produce_all(&kafka, topics.iter().zip(&points(0..9)));
    let source = matching(
        &kafka,
        "bad",
        "commit: delivered, dead-letter-topic: '{topic}.dlq'",
    );
    let files = batched_lines();
    let mut forwarder = Forwarder::run(&with(files.publish_to_file("copy"), &[&source]));
    let assert_copied = |topics: std::ops::Range<usize>| {
        for at in topics {
            wait_until("the letter", || !kafka.read(&dead[at]).is_empty());
            let bodies = Vec::from_iter(kafka.read(&dead[at]).iter().map(|it| it.body().to_vec()));
            assert_eq!(bodies, [letters[at].as_bytes()]);
        }
    };
    assert_copied(4..9);
    wait_until("the other topics' commits", || {
        status(&forwarder)["uncommitted_offsets"] == 4 * 2
    });
    let checked = forwarder.execute(&["check", "--connect"]);
    assert!(
        checked.code == Some(1) && checked.stdout.contains("bad.3.dlq"),
        "{checked:?}"
    );

    forwarder.restart();
    create_all(&kafka, &dead[..4]);
    assert_copied(0..9);
    wait_until("the commits", || {
        let found = status(&forwarder);
        found["topics"] == 9 && found["uncommitted_offsets"] == 0
    });
    assert_written(&forwarder, 9);
    assert_eq!(forwarder.status("out").dead_points, 9);
    let checked = forwarder.execute(&["check", "--connect"]);
    assert!(
        checked.code == Some(0) && checked.stdout.contains("9 topics that match"),
        "{checked:?}"
    );
}

#[test]
fn latest_skips_what_the_first_topics_hold_and_nothing_of_a_later_one() {
    let kafka = Kafka::shared();
    let topics = ["late.a", "late.b"].map(String::from);
    create_all(&kafka, &topics);
    produce_all(&kafka, topics.iter().zip(&points(9000..9002)));
    let source =
        matching(&kafka, "late", "").replace("group.id", "auto.offset.reset: latest, group.id");
    let mut forwarder = Forwarder::run(&with(Config::new().publish_to_file("out"), &[&source]));
    forwarder.wait_log("starts at the newest");
    forwarder.stop();
    kafka.create_named_topic("late.c", 1);
    kafka.produce("late.c", 1, &points(0..5));
    produce_all(&kafka, topics.iter().zip(&points(5..7)));
    forwarder.start();
    assert_written(&forwarder, 7);
}

#[test]
fn its_own_output_a_rivals_topic_and_kafkas_own_are_left_out_and_the_others_are_read() {
    let kafka = Kafka::shared();
    let topics = ["own.in", "own.out", "own.shared"].map(String::from);
    create_all(&kafka, &topics);
    kafka.produce("own.in", 1, &[point(0)]);
    kafka.produce("own.shared", 1, &[point(1)]);
    let pattern = matching(&kafka, "own", "name: a, publishers: [out, again]");
    let pattern = pattern.replace(r"\..*", r"\..*|__.*");
    let rival = source(&kafka, "own.shared", "name: b, publishers: [out]");
    let rival = rival.replace("id: own.shared", "id: own");
    // The publisher has another address, so only the cluster's id shows the loop.
    let config = Config::new()
        .publish_to_file("out")
        .publish_to("again", &kafka, "own.out");
    let forwarder = Forwarder::run(&with(config, &[&pattern, &rival]));
    wait_until("the copy", || kafka.read("own.out").len() == 1);
    wait_until("the refusals", || {
        let said = forwarder.admin(&["status", "--json"]).stdout;
        said.contains("source a reads own.shared") && status(&forwarder)["topics"] == 1
    });
    assert_eq!(wait_written(&forwarder, 1), [point(0)]);
    let checked = forwarder.execute(&["check", "--connect"]);
    assert!(
        checked.code == Some(1) && checked.stdout.contains("its own output"),
        "{checked:?}"
    );
}

#[test]
fn check_refuses_a_pattern_that_is_wrong_or_would_loop_and_shows_the_commit() {
    const BROKER: &str = "{bootstrap.servers: '127.0.0.1:1'}";
    let config = Config::new().publisher("out", &format!("topic: a.out\nproducer: {BROKER}"));
    for (keys, code, expected) in [
        (
            r"topic-pattern: 'b\..*', dead-letter-topic: '{topic}.dlq'",
            0,
            "stored",
        ),
        ("topic-pattern: out, commit: delivered", 0, "delivered"),
        (r"topic-pattern: 'a\..*'", 2, "its own output"),
        ("topic-pattern: 'b)|(a'", 2, "a regular expression"),
        ("topic-pattern: b, topic: b", 2, "remove one of the two"),
        (
            "topic-pattern: b, dead-letter-topic: '{topic}'",
            2,
            "the topic that they came from",
        ),
        ("topic: b, commit: never", 2, "delivered"),
    ] {
        let source = format!("{{{keys}, consumer: {BROKER}}}");
        let checked = Forwarder::prepare(&with(config.clone(), &[&source])).execute(&["check"]);
        let said = checked.stdout + &checked.stderr;
        assert!(
            checked.code == Some(code) && said.contains(expected),
            "{keys}: {said}"
        );
    }
}
