//! `auto.offset.reset`.

use sdp_harness::{Broker, Config, Forwarder, Kafka, points, wait_until};

use super::{source, status};

fn starting_at(reset: &str, kafka: &Kafka, topic: &str, group: &str) -> Config {
    let source = source(kafka, topic, "").replace(
        &format!("group.id: {topic}"),
        &format!("group.id: {group}, auto.offset.reset: {reset}"),
    );
    (Config::new().publish_to_file("out")).forwarder(&format!("sources: [{source}]"))
}

/// Writes to partition 0 until the source has read something, and so has begun.
fn wait_reading(forwarder: &Forwarder, kafka: &Kafka, topic: &str) {
    let before = forwarder.written("out").len();
    wait_until("the source to read", || {
        kafka.produce(topic, 1, &["{}"]);
        forwarder.written("out").len() > before
    });
}

/// `expected` must be all that it wrote, apart from what [`wait_reading`] sent.
#[track_caller]
fn assert_read(
    forwarder: &Forwarder,
    kafka: &Kafka,
    (topic, partitions): (&str, usize),
    mut expected: Vec<String>,
) {
    let read = || Vec::from_iter(forwarder.written("out").into_iter().filter(|it| it != "{}"));
    // Once one of these has come from each partition, all before them have.
    let ends = points(9000..9000 + partitions as u64);
    wait_until("every partition", || {
        kafka.produce(topic, partitions, &ends);
        ends.iter().all(|it| read().contains(it))
    });
    let mut read = Vec::from_iter(read().into_iter().filter(|it| !ends.contains(it)));
    assert_eq!(read.len(), expected.len());
    read.sort();
    expected.sort();
    assert_eq!(read, expected);
}

#[test]
fn latest_skips_nothing_that_quiet_or_added_partitions_get_after_the_first_start() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(3);
    kafka.produce(&topic, 2, &points(0..30));
    let mut forwarder = Forwarder::run(&starting_at("latest", &kafka, &topic, &topic));
    wait_reading(&forwarder, &kafka, &topic);
    forwarder.stop();
    kafka.add_partitions(&topic, 4);
    kafka.produce(&topic, 4, &points(100..500));
    forwarder.start();
    assert_read(&forwarder, &kafka, (&topic, 4), points(100..500));
}

#[test]
fn latest_is_not_applied_again_by_a_forwarder_that_takes_over_from_one_killed_at_once() {
    let mut kafka = Kafka::shared();
    let [topic, other] = [(); 2].map(|()| kafka.create_topic(2));
    // The group is not empty, so only a member may commit.
    let neighbour = Forwarder::run(&starting_at("earliest", &kafka, &other, &topic));
    wait_reading(&neighbour, &kafka, &other);
    kafka.produce(&topic, 2, &points(0..30));
    let config = || starting_at("latest", &kafka, &topic, &topic);
    let mut first = Forwarder::run(&config());
    first.wait_log("starts at the newest");
    first.kill();
    kafka.produce(&topic, 2, &points(100..200));
    assert_read(
        &Forwarder::run(&config()),
        &kafka,
        (&topic, 2),
        points(100..200),
    );
}

#[test]
fn latest_skips_nothing_of_a_topic_that_is_made_after_the_start() {
    let (kafka, topic) = (Kafka::shared(), "made-later");
    let forwarder = Forwarder::run(&starting_at("latest", &kafka, topic, topic));
    forwarder.wait_log("create the topic");
    kafka.create_named_topic(topic, 1);
    kafka.produce(topic, 1, &points(0..50));
    assert_read(&forwarder, &kafka, (topic, 1), points(0..50));
}

#[test]
fn latest_is_not_applied_again_when_kafka_has_forgotten_the_group_with_its_topic() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let mut forwarder = Forwarder::run(&starting_at("latest", &kafka, &topic, &topic));
    wait_reading(&forwarder, &kafka, &topic);
    forwarder.stop();
    kafka.delete_topic(&topic);
    kafka.create_named_topic(&topic, 1);
    kafka.produce(&topic, 1, &points(0..50));
    forwarder.start();
    assert_read(&forwarder, &kafka, (&topic, 1), points(0..50));
}

#[test]
fn latest_skips_only_what_retention_has_deleted() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let mut forwarder = Forwarder::run(&starting_at("latest", &kafka, &topic, &topic));
    wait_reading(&forwarder, &kafka, &topic);
    forwarder.stop();
    let end = kafka.read(&topic).len() as u64;
    kafka.produce(&topic, 1, &points(0..50));
    kafka.delete_before(&topic, end + 20);
    forwarder.start();
    assert_read(&forwarder, &kafka, (&topic, 1), points(20..50));
    forwarder.wait_log(&format!(
        " to {} of {topic}, partition 0, are skipped",
        end + 19
    ));
}

#[test]
fn a_partition_that_the_setting_error_has_stopped_stays_in_status_while_others_are_read() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let mut forwarder = Forwarder::run(&starting_at("earliest", &kafka, &topic, &topic));
    wait_reading(&forwarder, &kafka, &topic);
    forwarder.stop();
    kafka.add_partitions(&topic, 2);
    forwarder.configure(&starting_at("error", &kafka, &topic, &topic));
    forwarder.start();
    wait_until("the error", || status(&forwarder)["error"].is_string());
    for _ in 0..2 {
        wait_reading(&forwarder, &kafka, &topic);
    }
    let error = status(&forwarder)["error"].to_string();
    assert!(error.contains("auto.offset.reset"), "{error}");
}
