//! `avro-fields-off` and `avro-schema` for each publisher, and what a reload says of them.

use std::fs;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::PathBuf;

use sdp_harness::{Config, Forwarder, Process, point, points_in, wait_until};
use serde_json::{Value, json};

use super::filters::{expect, status};
use crate::listener::clients::{Client, SDP_SCHEMA};
use crate::source::source;
use crate::topic::{OUT, Topic};

const OFF: &[&str] = &["objectDesc", "peerIp"];
const LINE: &str = "avro-fields-off: [objectDesc, peerIp]";

/// One of SDP's publishers, with some fields switched off. goavro writes its records.
struct Sdp {
    off: &'static [&'static str],
    folder: tempfile::TempDir,
}

impl Sdp {
    fn without(off: &'static [&'static str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut schema: Value = serde_json::from_slice(&fs::read(SDP_SCHEMA).unwrap()).unwrap();
        let fields = schema["fields"].as_array_mut().unwrap();
        fields.retain(|field| !off.contains(&field["name"].as_str().unwrap()));
        let sdp = Self { off, folder };
        fs::write(sdp.schema(), schema.to_string()).unwrap();
        sdp
    }

    fn schema(&self) -> PathBuf {
        self.folder.path().join("output.avsc")
    }

    fn points(&self, serials: Range<u64>) -> Vec<String> {
        let is_on = |member: &&str| !self.off.contains(&member.split('"').nth(1).unwrap());
        let trimmed = |serial| {
            let whole = point(serial);
            let members = whole.trim_matches(['{', '}']).split(',').filter(is_on);
            format!("{{{}}}", Vec::from_iter(members).join(","))
        };
        serials.map(trimmed).collect()
    }

    fn send(&self, forwarder: &Forwarder, topic: &str, serials: Range<u64>) {
        self.send_to(forwarder.kafka_address(), topic, serials);
    }

    fn send_to(&self, address: SocketAddr, topic: &str, serials: Range<u64>) {
        let options = format!("-in-flight 1 -avro {}", self.schema().display());
        let points = self.points(serials);
        Client::Sarama.send(address, topic, &points, &options);
    }
}

fn reload(forwarder: &mut Forwarder, config: &Config, code: i32, parts: &[&str]) -> String {
    forwarder.configure(config);
    expect(forwarder.admin(&["reload"]), code, parts)
}

/// A publisher that needs points, and writes one a line.
fn batched(config: Config, name: &str) -> Config {
    let lines = "enable-batching: true\nbatch-format: ndjson\nbatch-max-wait-ms: 10";
    config.publish_to_file(name).publisher(name, lines)
}

#[test]
fn publishers_with_different_fields_get_all_their_points_in_batches() {
    let senders = [OFF, &["units"], &["deviceIp"]].map(Sdp::without);
    let names = ["listed", "in-a-file", "by-default"];
    let schema = |at: usize| format!("avro-schema: {}", senders[at].schema().display());
    let topics = [(); 3].map(|()| Topic::new());
    let mut config = Config::new().batching(100, 50).kafka_listener(&schema(2));
    for (name, topic) in names.iter().zip(&topics) {
        config = config.publish_to(name, &topic.kafka, &topic.name);
    }
    let config = (config.publisher(names[0], LINE)).publisher(names[1], &schema(1));
    let forwarder = Forwarder::run(&config);
    expect(forwarder.admin(&["pause", names[0]]), 0, &[]);
    for (sdp, name) in senders.iter().zip(names) {
        sdp.send(&forwarder, name, 0..200);
    }
    let exported = forwarder.admin(&["export", names[0]]).stdout;
    assert_eq!(Vec::from_iter(exported.lines()), senders[0].points(0..200));
    expect(forwarder.admin(&["resume", names[0]]), 0, &[]);

    expect(forwarder.admin(&["drain"]), 0, &[]);
    for (sdp, topic) in senders.iter().zip(&topics) {
        let arrived = Vec::from_iter(topic.read().iter().flat_map(points_in));
        assert_eq!(arrived, sdp.points(0..200));
    }
    let described = ["avro-fields-off [objectDesc, peerIp]", "output.avsc"];
    expect(forwarder.execute(&["check"]), 0, &described);
}

#[test]
fn a_reload_that_would_make_dead_letters_is_refused_and_says_what_to_set() {
    let (sdp, topic) = (Sdp::without(OFF), Topic::new());
    let plain = topic.config().publisher(OUT, "input-topics: [sdp]");
    let mut forwarder = Forwarder::run(&plain);
    assert_eq!(status(&forwarder)["sampled_records"], Value::Null);
    sdp.send(&forwarder, "sdp", 0..100);
    let said = [
        "could not be batched",
        LINE,
        "[objectName, peerIp]",
        "guess",
    ];
    expect(forwarder.admin(&["status"]), 0, &said);
    expect(forwarder.admin(&["health"]), 0, &[]);

    let on = plain.clone().batching(100, 10);
    let to_index = "type: elasticsearch\ntopic: sdp\nurl: http://127.0.0.1:1";
    for spoiling in [
        on.clone(),
        on.clone().publisher(OUT, "avro-fields-off: [units]"),
        plain.clone().publisher(OUT, "include: {units: Bytes}"),
        Config::new().publisher(OUT, to_index),
        batched(plain.clone(), "new").publisher("new", "topic: sdp"),
    ] {
        let said = ["would make dead letters of 32 of the last 32", LINE];
        reload(&mut forwarder, &spoiling, 2, &said);
    }
    let misspelt = on.clone().publisher(OUT, "avro-fields-off: [objectDsc]");
    reload(&mut forwarder, &misspelt, 2, &["did you mean `objectDesc`"]);
    reload(&mut forwarder, &batched(plain.clone(), "apart"), 0, &[]);

    reload(&mut forwarder, &plain.publisher(OUT, LINE), 0, &[]);
    expect(forwarder.admin(&["status"]), 0, &["could be batched"]);
    forwarder.wait_drained(OUT);
    reload(&mut forwarder, &on.clone().publisher(OUT, LINE), 0, &[]);
    reload(&mut forwarder, &on, 2, &[LINE]);
    sdp.send(&forwarder, "sdp", 100..200);
    expect(forwarder.admin(&["drain"]), 0, &[]);
    let batches = topic.read().split_off(100);
    let arrived = Vec::from_iter(batches.iter().flat_map(points_in));
    assert_eq!(arrived, sdp.points(100..200));
}

#[test]
fn dead_letters_for_want_of_the_setting_are_retried_once_it_is_set() {
    let (sdp, config) = (Sdp::without(OFF), batched(Config::new(), OUT));
    let mut forwarder = Forwarder::run(&config);
    sdp.send(&forwarder, OUT, 0..50);
    assert_eq!(forwarder.status(OUT).dead_points, 50);
    expect(
        forwarder.admin(&["dead", "list", OUT]),
        0,
        &["avro-fields-off"],
    );
    expect(forwarder.admin(&["status"]), 0, &["cannot be read", LINE]);
    reload(
        &mut forwarder,
        &config.clone().queue("retain-ms: 1"),
        0,
        &[],
    );

    reload(&mut forwarder, &config.publisher(OUT, LINE), 0, &[]);
    expect(forwarder.admin(&["dead", "retry", OUT]), 0, &["retried 50"]);
    expect(forwarder.admin(&["drain"]), 0, &[]);
    assert_eq!(forwarder.written(OUT), sdp.points(0..50));
    let sampled = json!({"records": 32, "unreadable": 0, "advice": null, "pass_unread": false});
    assert_eq!(status(&forwarder)["sampled_records"], sampled);
}

#[test]
fn a_replay_reads_records_that_passed_unread_by_the_schema_of_the_publisher_that_took_them() {
    let sdp = Sdp::without(OFF);
    let config = Config::new().publish_to_file(OUT).publisher(OUT, LINE);
    // This schema decodes the same records, with a wrong name for one field.
    let config = batched(config.queue("retain-ms: 3600000"), "other")
        .publisher("other", "avro-fields-off: [objectName, peerIp]");
    let forwarder = Forwarder::run(&config);
    sdp.send(&forwarder, OUT, 0..20);
    forwarder.wait_drained(OUT);
    let replay = forwarder.admin(&["replay", OUT, "--since", "1h", "--to", "other"]);
    expect(replay, 0, &["replayed 20"]);
    assert_eq!(forwarder.written("other"), sdp.points(0..20));
}

#[test]
fn parity_reads_both_topics_by_the_fields_of_the_publisher_that_it_is_given() {
    let (sdp, direct, ours) = (Sdp::without(OFF), Topic::new(), Topic::new());
    let config = ours.config().batching(10, 10).publisher(OUT, LINE);
    let forwarder = Forwarder::run(&config.publish_to_file("other"));
    sdp.send(&forwarder, OUT, 0..20);
    sdp.send_to(direct.kafka.address(), &direct.name, 0..20);
    forwarder.wait_drained(OUT);
    let url = format!("kafka://{}/{}", direct.kafka.address(), direct.name);
    expect(forwarder.admin(&["parity", &url, OUT]), 0, &["same points"]);
}

#[test]
fn after_a_start_with_a_mistake_records_wait_unread_and_then_meet_the_mended_schema() {
    // The forwarder's schema decodes the same records, with a wrong name for one field.
    let (sdp, other) = (Sdp::without(OFF), Sdp::without(&["objectName", "peerIp"]));
    let guess = format!("avro-schema: {}", other.schema().display());
    let point: Value = serde_json::from_str(&point(0)).unwrap();
    let by_name = |key: &str| format!("{key}: {{objectName: {}}}", point["objectName"]);
    let (misspelt, unknown) = (LINE.replace("fields", "field"), LINE.replace("Desc", "Dsc"));
    let config = |lines: [&str; 3]| {
        let config = batched(batched(Config::new(), "in"), "plain").publish_to_file("ex");
        (config.kafka_listener(&guess))
            .publisher("in", &format!("{}\n{}", lines[0], by_name("include")))
            .publisher("ex", &format!("{}\n{}", lines[1], by_name("exclude")))
            .publisher("plain", lines[2])
    };
    let mut forwarder = Forwarder::run(&config([&unknown, &misspelt, "avro-schema: gone"]));
    for name in ["in", "ex", "plain"] {
        sdp.send(&forwarder, name, 0..1);
        assert_eq!(forwarder.status(name).queued_points, 1, "{name}");
        assert!(forwarder.wait_error(name).contains("avro-"));
    }
    forwarder.restart();

    reload(&mut forwarder, &config([LINE; 3]), 0, &[]);
    expect(forwarder.admin(&["drain"]), 0, &[]);
    assert_eq!(forwarder.written("in"), sdp.points(0..1));
    assert_eq!(forwarder.written("plain"), sdp.points(0..1));
    assert_eq!(forwarder.metric(&["filtered_points_total", "\"ex\""]), 1.0);
}

#[test]
fn a_replay_of_unread_records_waits_while_their_schema_has_a_mistake() {
    let sdp = Sdp::without(OFF);
    let config = batched(Config::new().publish_to_file(OUT), "other").queue("retain-ms: 3600000");
    let mut forwarder = Forwarder::run(&config.clone().publisher(OUT, "avro-schema: gone"));
    sdp.send(&forwarder, OUT, 0..20);
    forwarder.wait_drained(OUT);
    let arguments = ["admin", "replay", OUT, "--since", "1h", "--to", "other"];
    let _replay = Process::spawn(forwarder.command(&arguments));
    wait_until("the replay to wait", || {
        forwarder.admin(&["status"]).stdout.contains("is waiting")
    });
    reload(&mut forwarder, &config.publisher(OUT, LINE), 0, &[]);
    wait_until("the replay", || {
        forwarder.metric(&["replayed_points_total", &format!("\"{OUT}\"")]) == 20.0
    });
    assert_eq!(forwarder.written("other"), sdp.points(0..20));
}

#[test]
fn what_an_orphan_accepts_is_read_by_the_schema_of_the_publisher_that_takes_it_over() {
    let sdp = Sdp::without(OFF);
    let old = batched(Config::new(), "old").publisher("old", &format!("topic: sdp\n{LINE}"));
    let mut forwarder = Forwarder::run(&old);
    sdp.send(&forwarder, "sdp", 0..1);
    forwarder.wait_drained("old");
    let new = batched(Config::new(), OUT);
    forwarder.configure(&(new.clone()).publisher(OUT, "avro-fields-off: [objectName, peerIp]"));
    forwarder.restart();
    sdp.send(&forwarder, "sdp", 1..20);

    let lines = format!("renamed-from: old\n{LINE}");
    reload(&mut forwarder, &new.publisher(OUT, &lines), 0, &[]);
    expect(forwarder.admin(&["drain"]), 0, &[]);
    assert_eq!(forwarder.written(OUT), sdp.points(1..20));
}

#[test]
fn two_fields_are_swapped_with_the_sender_stopped_and_a_restart() {
    let (before, after) = (Sdp::without(&["units"]), Sdp::without(&["objectDesc"]));
    let config = |off: &str| {
        batched(Config::new(), OUT).publisher(OUT, &format!("avro-fields-off: [{off}]"))
    };
    let mut forwarder = Forwarder::run(&config("units"));
    before.send(&forwarder, OUT, 0..20);
    expect(forwarder.admin(&["drain", OUT]), 0, &[]);
    let said = [
        "The newest of them arrived",
        " s ago",
        "restart the service",
    ];
    reload(&mut forwarder, &config("objectDesc"), 2, &said);
    expect(forwarder.execute(&["check"]), 0, &[]);
    forwarder.restart();
    after.send(&forwarder, OUT, 20..40);
    expect(forwarder.admin(&["drain"]), 0, &[]);
    let expected = [before.points(0..20), after.points(20..40)].concat();
    assert_eq!(forwarder.written(OUT), expected);
}

#[test]
fn a_new_publisher_is_tried_on_the_records_of_the_source_that_is_to_feed_it() {
    let (sdp, input) = (Sdp::without(OFF), Topic::new());
    let feeding = |config: Config, more: &str| {
        let source = source(&input.kafka, &input.name, more);
        config.forwarder(&format!("sources: [{source}]"))
    };
    let plain = Config::new().publish_to_file(OUT);
    sdp.send_to(input.kafka.address(), &input.name, 0..20);
    let mut forwarder = Forwarder::run(&feeding(plain.clone(), ""));
    wait_until("the records", || {
        forwarder.metric(&["stored_points", &format!("\"{OUT}\"")]) == 20.0
    });

    let both = batched(plain, "new");
    let said = ["new would make dead letters", LINE];
    reload(&mut forwarder, &feeding(both.clone(), ""), 2, &said);
    let apart = feeding(both.clone(), &format!("publishers: [{OUT}]"));
    reload(&mut forwarder, &apart, 0, &[]);
    reload(&mut forwarder, &feeding(both.clone(), ""), 2, &said);
    let mended = feeding(both.publisher("new", LINE), "");
    reload(&mut forwarder, &mended, 0, &[]);
}
