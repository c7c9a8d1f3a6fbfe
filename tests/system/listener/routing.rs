//! Topics, several publishers, and the address that clients are given.

use std::process::Command;

use sdp_harness::{Broker, Checker, Config, Forwarder, Kafka, Proxy, free_port, points, run_ok};

use super::clients::Client;
use super::raw::{Connection, UNKNOWN_TOPIC, build};
use super::{OUT, Topic, printed, to_stdout};

#[test]
fn a_topic_selects_the_publisher_of_that_name_or_else_all_with_that_topic() {
    let file = |name, topic| format!("type: file\ntopic: {topic}\npath: {name}.ndjson");
    let config = [("a", "shared"), ("b", "shared"), ("c", "a")]
        .into_iter()
        .fold(Config::new(), |config, (name, topic)| {
            config.publisher(name, &file(name, topic))
        });
    let mut forwarder = Forwarder::run(&config);
    let sent = points(0..3);
    for (topic, point) in ["shared", "a", "c"].into_iter().zip(sent.chunks(1)) {
        Client::Sarama.send(forwarder.kafka_address(), topic, point, "");
    }
    forwarder.stop();

    for (name, expected) in [("a", &sent[..2]), ("b", &sent[..1]), ("c", &sent[2..])] {
        let text = std::fs::read_to_string(forwarder.folder().join(format!("{name}.ndjson")));
        assert_eq!(
            text.unwrap().lines().collect::<Vec<_>>(),
            expected,
            "{name}"
        );
    }
}

#[test]
fn an_unknown_topic_gets_kafkas_error_and_one_log_line_that_says_which_would_work() {
    let mut forwarder = Forwarder::run(&to_stdout().publisher(OUT, "topic: telemetry"));
    let mut connection = Connection::to(&forwarder);
    let batch = build::batch(0, build::NO_PRODUCER, &points(0..1));
    for _ in 0..20 {
        connection.write(&build::produce(1, "typo\x1b[2J", &[&batch]));
        assert_eq!(connection.code(), UNKNOWN_TOPIC);
    }
    let log = forwarder.log();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("typo")).collect();
    assert!(matches!(lines[..], [line] if line.contains("telemetry") && !line.contains('\x1b')));

    let said = Client::Sarama.fail(forwarder.kafka_address(), "typo", &points(0..1), "");
    assert!(said.contains("does not exist"), "{said}");
    assert_eq!(printed(&mut forwarder), [""; 0]);
}

#[test]
fn a_publisher_that_is_down_does_not_hold_back_one_that_is_up() {
    // Two ways to one topic, so that each record feeds both publishers.
    let (up, mut down) = (Topic::new(1), Kafka::shared());
    down.set_silent(true);
    let config = up
        .config()
        .batching(100, 50)
        .publish_to("down", &down, &up.name);
    let mut forwarder = Forwarder::run(&config.publisher("down", "send-timeout-ms: 600000"));
    let sent = points(0..20_000);
    Client::Sarama.send(forwarder.kafka_address(), &up.name, &sent, "-linger-ms 10");

    up.wait_points(sent.len());
    Checker::of(&sent).check(&up.read()).assert_exactly_once();
    assert_eq!(forwarder.metric(&["queued_points", "\"down\""]), 20_000.0);
    down.start();
    let copies = up.delivered(&mut forwarder, 2 * sent.len());
    assert_eq!(
        copies.iter().flat_map(sdp_harness::points_in).count(),
        2 * sent.len()
    );
}

#[test]
fn clients_are_sent_to_the_advertised_address() {
    let listen = format!("127.0.0.1:{}", free_port());
    let proxy = Proxy::to(listen.parse().unwrap());
    let settings = format!("listen: {listen}\nadvertise: {}", proxy.address());
    let mut forwarder = Forwarder::run(&to_stdout().kafka_listener(&settings));
    let listing = run_ok(Command::new("kcat").args(["-L", "-b", &listen]));
    assert!(
        listing.contains(&format!("broker 0 at {}", proxy.address())),
        "{listing}"
    );
    assert!(
        listing.contains("topic \"out\" with 1 partitions"),
        "{listing}"
    );

    let sent = points(0..100);
    Client::Sarama.send(forwarder.kafka_address(), OUT, &sent, "");
    assert!(proxy.bytes_from_clients() > sent.concat().len() as u64);
    assert_eq!(printed(&mut forwarder), sent);
}
