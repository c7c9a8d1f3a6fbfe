//! `examples/to_sqlite.py`, against what the forwarder really sends.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use sdp_harness::{
    Broker, Config, Forwarder, Kafka, flip_byte, points, python_with, run_ok, wait_until,
};
use tempfile::TempDir;

use crate::listener::clients::Client;
use crate::source::damage::produce_batch;
use crate::source::{doubled, our_messages, reading};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/to_sqlite.py");
const POINTS: &str = "SELECT count(*), count(DISTINCT indicator_id) FROM points";
const AS_AVRO: &str = "-avro sdp.avsc";

struct Database {
    python: PathBuf,
    folder: TempDir,
}

impl Database {
    fn new() -> Self {
        // The packages install it apart from the source code.
        let folder = TempDir::new().unwrap();
        fs::copy(SCRIPT, folder.path().join("to_sqlite.py")).unwrap();
        Self {
            python: python_with("example", include_str!("../../examples/requirements.txt")),
            folder,
        }
    }

    /// Runs the example until it has read that many points, repeats included.
    fn copy(&self, kafka: &Kafka, topic: &str, group: &str, points: usize) -> Output {
        let mut consumer = Command::new("timeout");
        consumer.arg("120").arg(&self.python);
        consumer.args([
            "to_sqlite.py",
            &kafka.address().to_string(),
            topic,
            "points.db",
        ]);
        consumer.args([
            format!("--points={points}"),
            format!("--group={topic}-{group}"),
        ]);
        consumer.current_dir(&self.folder).output().unwrap()
    }

    fn query(&self, sql: &str) -> String {
        const RUN: &str = "import sqlite3, sys; print(*sqlite3.connect('points.db').execute(sys.argv[1]).fetchone())";
        let mut python = Command::new(&self.python);
        run_ok(python.args(["-c", RUN, sql]).current_dir(&self.folder))
            .trim()
            .into()
    }
}

#[test]
fn it_stores_every_form_once_and_keeps_what_it_cannot_read() {
    let (mut kafka, database) = (Kafka::shared(), Database::new());
    let [topic, bare] = [(); 2].map(|()| kafka.create_topic(2));
    kafka.produce(&topic, 2, &[&b"\x02\x06\xff"[..], b"\x32"]);
    let single = Config::new().publish_to("out", &kafka, &topic);
    let mut sent = 0;
    let mut next = || {
        sent += 50;
        points(sent - 50..sent)
    };
    let forwarder = Forwarder::run(&single);
    forwarder.send(&next());
    Client::Sarama.send(forwarder.kafka_address(), "out", &next(), AS_AVRO);
    forwarder.wait_drained("out");
    drop(forwarder);
    for format in ["array", "envelope", "ndjson"] {
        for compression in ["none", "gzip"] {
            let form = format!("batch-format: {format}\nbatch-compression: {compression}");
            let forwarder = Forwarder::run(&single.clone().batching(30, 20).sdp(&form));
            forwarder.send(&next());
            forwarder.wait_drained("out");
        }
    }
    Client::Sarama.send(kafka.address(), &bare, &next(), AS_AVRO);
    let avro = kafka.read(&bare).into_iter().map(|it| it.body().to_vec());
    let bodies = avro.chain(next().into_iter().map(Vec::from));
    kafka.produce(
        &topic,
        2,
        &Vec::from_iter(bodies.map(|it| [b"\0\0\0\0\x07", &*it].concat())),
    );
    let odd = r#"{"indicatorId":-1,"value":18446744073709551615,"time":[1],"Events":[]}"#;
    kafka.produce(&topic, 1, &[odd]);

    // A second group reads every message again, as after a resend.
    for group in ["first", "second"] {
        let copied = database.copy(&kafka, &topic, group, 501);
        let said = String::from_utf8_lossy(&copied.stderr);
        assert!(
            copied.status.success() && said.contains(&format!("{topic}:1:0")),
            "{said}"
        );
        assert_eq!(database.query(POINTS), "501 501");
        let kept = "SELECT count(*), min(hex(value)) FROM unreadable";
        assert_eq!(database.query(kept), "2 0206FF");
    }
}

#[test]
fn it_stores_once_what_a_source_reads_twice_in_any_form_and_both_records_of_a_processor() {
    let (mut kafka, database) = (Kafka::shared(), Database::new());
    let [input, topic] = [2, 1].map(|partitions| kafka.create_topic(partitions));
    Client::Sarama.send(kafka.address(), &input, &points(100..200), AS_AVRO);
    kafka.produce(
        &input,
        2,
        &[200..210, 210..220].map(|it| format!("[{}]", points(it).join(","))),
    );
    let single = reading(
        Config::new().publish_to("out", &kafka, &topic),
        &kafka,
        &input,
    );
    for (config, posted) in [
        (single.clone(), 300..303),
        (single.batching(33, 5000), 303..306),
    ] {
        let mut forwarder = Forwarder::run(&config);
        forwarder.send(&points(posted));
        wait_until("the points", || {
            forwarder.status("out").delivered_points == 123
        });
        forwarder.stop();
        kafka.rewind(&input);
    }
    let processed = doubled(&our_messages(&mut kafka));
    kafka.produce_again(&topic, &[processed.clone(), processed].concat());

    let copied = database.copy(&kafka, &topic, "only", 2 * 123 + 80);
    assert!(copied.status.success(), "{copied:?}");
    assert_eq!(database.query(POINTS), "166 146");
}

#[test]
fn it_stores_once_what_another_forwarder_sends_again_to_a_source_that_has_restarted() {
    let (mut kafka, database) = (Kafka::shared(), Database::new());
    let [input, topic] = [(); 2].map(|()| kafka.create_topic(1));
    let upstream = doubled(&our_messages(&mut kafka));
    let single = reading(
        Config::new().publish_to("out", &kafka, &topic),
        &kafka,
        &input,
    );
    for config in [single.clone(), single.batching(7, 100)] {
        kafka.produce_again(&input, &upstream);
        let mut forwarder = Forwarder::run(&config);
        wait_until("the points", || {
            forwarder.status("out").delivered_points == 40
        });
        forwarder.stop();
    }
    let copied = database.copy(&kafka, &topic, "only", 80);
    assert!(copied.status.success(), "{copied:?}");
    assert_eq!(database.query(POINTS), "40 20");
}

#[test]
fn it_stops_at_a_damaged_batch_and_commits_nothing_past_it() {
    let (mut kafka, database) = (Kafka::shared(), Database::new());
    let topic = kafka.create_topic(1);
    for serials in [0..10, 10..20] {
        produce_batch(&kafka, &topic, &points(serials));
    }
    flip_byte(&kafka.first_segment(&topic, 0), 200);
    let copied = database.copy(&kafka, &topic, "only", 10);
    assert_eq!(copied.status.code(), Some(1), "{copied:?}");
    flip_byte(&kafka.first_segment(&topic, 0), 200);
    assert!(database.copy(&kafka, &topic, "only", 20).status.success());
    assert_eq!(database.query(POINTS), "20 20");
}
