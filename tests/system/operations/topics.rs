//! A change of `topic` is about the broker, and cuts no sender off.

use std::collections::HashSet;
use std::fs;

use sdp_harness::{Broker, Config, Forwarder, Kafka, SaramaLoad, point, points_in};
use serde_json::json;

use super::{expect, expect_health, post, report};
use crate::ports::{inheriting, socket, start_with};

fn with_topic(topic: &str) -> Config {
    (Config::new().publish_to_file("out")).publisher("out", &format!("topic: {topic}"))
}

#[test]
fn sarama_loses_nothing_when_the_topic_changes_by_reload_and_then_by_restart() {
    let mut kafka = Kafka::shared();
    let topics = [(); 3].map(|()| kafka.create_topic(1));
    let [(http_socket, http), (kafka_socket, address)] = [socket(), socket()];
    let base = inheriting(http, address).without_publisher("out");
    let config = |at: usize| base.clone().publish_to("out", &kafka, &topics[at]);
    let mut forwarder = Forwarder::prepare(&config(0));
    let mut service = start_with(&forwarder, &[&http_socket, &kafka_socket]);
    let load = SaramaLoad::start(address, &topics[0], 0, 1000);
    let deliver_more = |forwarder: &Forwarder| {
        load.wait_for_more(500);
        expect(forwarder.admin(&["drain"]), 0, &[]);
    };
    deliver_more(&forwarder);

    forwarder.configure(&config(1));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    deliver_more(&forwarder);

    forwarder.configure(&config(2));
    service.signal(sdp_harness::Signal::KILL);
    service.wait();
    let _service = start_with(&forwarder, &[&http_socket, &kafka_socket]);
    deliver_more(&forwarder);

    let (acked, lost) = load.finish();
    assert_eq!(lost, 0);
    expect(forwarder.admin(&["drain"]), 0, &[]);
    let mut arrived = HashSet::new();
    for topic in &topics {
        let messages = kafka.read(topic);
        assert!(!messages.is_empty(), "{topic}");
        arrived.extend(messages.iter().flat_map(points_in));
    }
    assert!(acked.iter().all(|&serial| arrived.contains(&point(serial))));
}

#[test]
fn only_a_topic_that_was_used_is_remembered_and_input_topics_replaces_the_memory() {
    let mut forwarder = Forwarder::run(&with_topic("first"));
    assert_eq!(post(&forwarder, "first", 0), 200);
    forwarder.configure(&with_topic("unused"));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    forwarder.stop();
    forwarder.lose_cursors();
    forwarder.configure(&with_topic("third"));
    expect(forwarder.execute(&["check"]), 0, &["[third, first]"]);
    expect(forwarder.admin(&["status"]), 0, &["topics: third, first."]);
    forwarder.start();
    assert_eq!(
        ["first", "unused"].map(|it| post(&forwarder, it, 0)),
        [200, 404]
    );

    forwarder.configure(&with_topic("third").publisher("out", "input-topics: [a, b]"));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    let answers = ["a", "out", "first", "third"].map(|it| post(&forwarder, it, 0));
    assert_eq!(answers, [200, 200, 404, 404]);

    forwarder.configure(&with_topic("third"));
    forwarder.restart();
    let topics = &report(&forwarder)["publishers"][0]["input_topics"];
    assert_eq!(*topics, json!(["third", "a"]));
}

#[test]
fn a_remembered_topic_yields_to_the_publisher_that_now_has_it_with_a_warning() {
    let mut forwarder = Forwarder::run(&with_topic("sdp"));
    assert_eq!(post(&forwarder, "sdp", 0), 200);
    let config = with_topic("new").publish_to_file("other");
    forwarder.configure(&config.publisher("other", "topic: sdp"));
    let warning = ["`sdp` to reach `out`", "now go to `other`", "input-topics"];
    expect(forwarder.execute(&["check"]), 0, &warning);
    expect(forwarder.admin(&["reload"]), 0, &warning);
    assert_eq!(post(&forwarder, "sdp", 0), 200);
    expect(forwarder.admin(&["drain"]), 0, &[]);
    assert_eq!(
        ["out", "other"].map(|it| forwarder.written(it).len()),
        [1, 1]
    );
}

#[test]
fn health_fails_while_a_remembered_topic_receives_points_alone_or_beside_the_new_one() {
    let mut forwarder = Forwarder::run(&with_topic("old"));
    assert_eq!(post(&forwarder, "old", 0), 200);
    forwarder.configure(&with_topic("new"));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    assert_eq!(post(&forwarder, "old", 0), 200);
    expect_health(&forwarder, 1, &["a new disk", "input-topics: [new, old]"]);
    assert_eq!(post(&forwarder, "new", 0), 200);
    expect_health(
        &forwarder,
        1,
        &["may be arriving twice", "input-topics: [new]"],
    );

    forwarder.configure(&with_topic("new").publisher("out", "input-topics: [old, new]"));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    assert_eq!(["old", "new"].map(|it| post(&forwarder, it, 0)), [200, 200]);
    expect_health(&forwarder, 0, &[]);
}

#[test]
fn topics_that_cannot_be_read_at_a_start_are_kept_and_a_reload_reads_them() {
    let mut forwarder = Forwarder::run(&with_topic("old"));
    assert_eq!(post(&forwarder, "old", 0), 200);
    forwarder.stop();
    let file = forwarder.queue_dir().join("queues/out/input-topics");
    let aside = forwarder.folder().join("aside");
    fs::rename(&file, &aside).unwrap();
    // A link to a folder cannot be read, even by root, and can be replaced.
    std::os::unix::fs::symlink(forwarder.folder(), &file).unwrap();
    forwarder.configure(&with_topic("new"));
    forwarder.start();
    assert_eq!(["new", "old"].map(|it| post(&forwarder, it, 0)), [200, 404]);
    assert!(file.is_symlink());
    assert!(
        forwarder
            .log()
            .contains("cannot read the list of topics that senders used")
    );

    fs::rename(&aside, &file).unwrap();
    expect(forwarder.admin(&["reload"]), 0, &[]);
    assert_eq!(post(&forwarder, "old", 0), 200);
}

#[test]
fn check_and_status_name_a_publisher_that_no_senders_topic_selects() {
    let mut forwarder = Forwarder::run(&with_topic("sdp"));
    assert_eq!(post(&forwarder, "sdp", 0), 200);
    let added = with_topic("sdp").publish_to_file("archive");
    forwarder.configure(&added.clone().publisher("archive", "topic: archive-2026"));
    let unfed = [
        "`archive` gets no points from the senders",
        "senders use sdp",
    ];
    for command in [&["check"][..], &["admin", "reload"], &["admin", "status"]] {
        expect(forwarder.execute(command), 0, &unfed);
    }

    forwarder.configure(&added.publisher("archive", "input-topics: [sdp]"));
    for command in [&["check"][..], &["admin", "reload"], &["admin", "status"]] {
        let finished = expect(forwarder.execute(command), 0, &[]);
        assert!(
            !format!("{finished:?}").contains("gets no points"),
            "{finished:?}"
        );
    }
}

#[test]
fn status_names_a_publisher_whose_topic_is_the_name_of_another() {
    let forwarder = Forwarder::run(&with_topic("sdp").publish_to_file("sdp"));
    assert_eq!(post(&forwarder, "sdp", 0), 200);
    let unfed = ["`out` gets no points", "`sdp` is another publisher's name"];
    expect(forwarder.admin(&["status"]), 0, &unfed);
}
