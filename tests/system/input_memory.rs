//! The inputs' share of `forwarder.max-memory`.

use std::thread;

use sdp_harness::{Broker, Config, Forwarder, Kafka, bulky_point, gzip, points, wait_until};

use crate::listener::raw::build::{self, NO_PRODUCER};
use crate::listener::raw::{ACKED, Connection, MESSAGE_TOO_LARGE};

const MIB: usize = 1 << 20;

fn discarding() -> Config {
    Config::new().publisher("out", "type: file\npath: /dev/null")
}

fn smallest() -> Config {
    discarding().forwarder("max-memory: 64MiB")
}

#[track_caller]
fn assert_delivered_within(forwarder: &Forwarder, points: usize, mebibytes: u64) {
    wait_until("the points to be delivered", || {
        forwarder.status("out").delivered_points == points as u64
    });
    let peak = forwarder.peak_memory_bytes() >> 20;
    println!("peak memory: {peak} MiB");
    assert!(peak < mebibytes, "{peak} MiB");
}

/// Points of 16,000 bytes that hardly compress.
fn bulk(mebibytes: usize) -> Vec<String> {
    let count = (mebibytes * MIB - 1000) / 16_020;
    (0..count as u64)
        .map(|it| bulky_point(it, 16_000))
        .collect()
}

#[test]
fn both_listeners_at_once_are_held_back_within_the_smallest_budget_and_refuse_nothing() {
    let forwarder = Forwarder::run(&smallest());
    let (large, medium) = (bulk(16), bulk(7));
    let body = large.join("\n");
    let body = format!("{body}{}", " ".repeat(16 * MIB - body.len()));
    let zipped = gzip(body.as_bytes());
    let requests = [
        (0, &medium[..]),
        (4, &medium[..200]),
        (1, &medium[..40]),
        (0, &medium[..9]),
    ];
    let http = forwarder.http();
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| assert_eq!(http.post("", body.clone()).status, 200));
            let encoding = ("Content-Encoding", "gzip");
            let zipped = zipped.clone();
            scope.spawn(move || assert_eq!(http.post_with(encoding, zipped).status, 200));
        }
        for (codec, records) in requests.repeat(4) {
            let mut connection = Connection::to(&forwarder);
            scope.spawn(move || {
                let batch = build::batch(codec, NO_PRODUCER, records);
                connection.write(&build::produce(1, "out", &[&batch]));
                assert_eq!(connection.code(), ACKED);
            });
        }
    });
    let by_kafka: usize = requests.iter().map(|(_, records)| records.len()).sum();
    assert_delivered_within(&forwarder, 4 * (large.len() + by_kafka), 64);
}

#[test]
fn the_largest_kafka_requests_pass_by_default_and_are_told_to_raise_the_smallest_budget() {
    let records = bulk(16);
    let (usual, small) = (Forwarder::run(&discarding()), Forwarder::run(&smallest()));
    for codec in 0..5 {
        let batch = build::batch(codec, NO_PRODUCER, &records[..records.len() - 1]);
        let request = build::produce(1, "out", &[&batch]);
        for (forwarder, code) in [(&usual, ACKED), (&small, MESSAGE_TOO_LARGE)] {
            let mut connection = Connection::to(forwarder);
            connection.write(&request);
            assert_eq!(connection.code(), code, "codec {codec}");
        }
    }
    small.wait_log("raise forwarder.max-memory");
    assert_delivered_within(&usual, 5 * (records.len() - 1), 256);
    assert_delivered_within(&small, 0, 64);
}

#[test]
fn sources_with_a_compressed_backlog_stay_within_the_smallest_budget_whatever_they_are_set_to() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(3);
    let backlog = points(0..100_000);
    kafka.produce_compressed(&topic, 3, &backlog, "zstd");
    let greedy = "queued.max.messages.kbytes: 1000000, queued.min.messages: 1000000, \
                  fetch.max.bytes: 50000000";
    let source = |name: &str| {
        let consumer = format!(
            "bootstrap.servers: '{}', group.id: {topic}{name}",
            kafka.address()
        );
        format!("{{name: {name}, topic: {topic}, consumer: {{{consumer}, {greedy}}}}}")
    };
    let sources = format!("sources: [{}, {}]", source("a"), source("b"));
    let forwarder = Forwarder::run(&smallest().forwarder(&sources));
    assert_delivered_within(&forwarder, 2 * backlog.len(), 64);
}
