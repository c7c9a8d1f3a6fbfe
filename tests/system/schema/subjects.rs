//! A real registry's subjects, and one for each topic.

use std::fs;

use sdp_formats::point::Points;
use sdp_formats::provenance::{Provenance, Read, SourceId};
use sdp_formats::record_line::RecordLine;
use sdp_harness::{
    Broker, Config, Forwarder, Kafka, Mode, SchemaRegistry, wait_until, with_schema_id,
};
use serde_json::{Value, json};

use crate::source::patterns::matching;
use crate::source::source;
use crate::topic::{NEVER, OUT};

/// A source for each topic, with `subject` in its schema. Each point is a line of the file.
fn reading(kafka: &Kafka, topics: &[String], registry: &SchemaRegistry, subject: &str) -> Config {
    let schema = format!(
        "schema: {{registry: {{url: '{}', {subject}}}}}",
        registry.url()
    );
    let sources = Vec::from_iter(topics.iter().map(|it| source(kafka, it, &schema)));
    (Config::new().batching(1, NEVER).sdp("batch-format: ndjson"))
        .publish_to_file(OUT)
        .env("NO_PROXY", "127.0.0.1")
        .forwarder(&format!("sources: [{}]", sources.join(", ")))
}

const BY_TOPIC: &str = "subject: '{topic}-value'";

fn record(name: &str, field: &str, kind: &str) -> Value {
    json!({"type": "record", "name": name, "fields": [{"name": field, "type": kind}]})
}

fn up_to(field: &str, most: u8) -> Value {
    json!({"required": [field], "properties": {field: {"maximum": most}}})
}

/// In any order, as several sources read side by side.
#[track_caller]
fn wait_outcome(forwarder: &Forwarder, points: &[&str], letters: u64) {
    wait_until("the points and the dead letters", || {
        let dead = forwarder.status(OUT).dead_points;
        forwarder.written(OUT).len() as u64 + dead >= points.len() as u64 + letters
    });
    let (mut written, mut points) = (forwarder.written(OUT), points.to_vec());
    written.sort();
    points.sort_unstable();
    assert_eq!(written, points);
    assert_eq!(forwarder.status(OUT).dead_points, letters);
}

#[test]
fn a_real_registrys_json_and_avro_subjects_are_read_with_their_references() {
    let (registry, mut kafka) = (SchemaRegistry::shared(), Kafka::shared());
    let topics = [(); 2].map(|()| kafka.create_topic(1));
    let [of_json, of_avro] = topics.each_ref().map(|it| format!("{it}-value"));
    let (limit, site) = (format!("{of_json}-limit"), format!("{of_avro}-site"));
    registry.register_json(&limit, &json!({"maximum": 5}), &[]);
    let schema = json!({"properties": {"id": {"$ref": "limit.json"}}});
    let json_id = registry.register_json(&of_json, &schema, &[("limit.json", &limit)]);
    let older = registry.register_avro(&of_avro, &record("Visit", "id", "long"), &[]);
    registry.register_avro(&site, &record("Site", "name", "string"), &[]);
    let newer =
        registry.register_avro(&of_avro, &record("Visit", "at", "Site"), &[("Site", &site)]);

    let forwarder = Forwarder::run(&reading(&kafka, &topics, &registry, ""));
    let checked = forwarder.execute(&["check", "--connect"]);
    assert_eq!(checked.code, Some(0), "{checked:?}");
    let texts = [br#"{"id":5}"#, br#"{"id":6}"#];
    kafka.produce(&topics[0], 1, &texts.map(|it| with_schema_id(json_id, it)));
    let data = [
        (older, &b"\x0e"[..]),
        (newer, b"\x06ams"),
        (json_id, b"\x0e"),
        (u32::MAX, b"\x0e"),
    ];
    kafka.produce(&topics[1], 1, &data.map(|(id, it)| with_schema_id(id, it)));
    let points = [r#"{"id":5}"#, r#"{"id":7}"#, r#"{"at":{"name":"ams"}}"#];
    wait_outcome(&forwarder, &points, 3);
    let letters = forwarder.admin(&["dead", "list", OUT]).stdout;
    assert!(letters.contains("field /id"), "{letters}");
    assert_eq!(letters.matches("no Avro schema of that id").count(), 2);
}

#[test]
fn each_topic_has_its_own_subject_and_one_that_is_missing_holds_up_no_other() {
    let (mut registry, mut kafka) = (SchemaRegistry::shared(), Kafka::shared());
    let topics = [(); 2].map(|()| kafka.create_topic(1));
    let [first, second] = topics.each_ref().map(|it| format!("{it}-value"));
    let mut forwarder = Forwarder::run(&reading(&kafka, &topics, &registry, BY_TOPIC));
    // No subject is needed before its topic has a record.
    registry.register_json(&first, &up_to("a", 5), &[]);
    kafka.produce(&topics[1], 1, &[r#"{"b":1}"#, r#"{"a":2}"#]);
    let missing = format!("subject {second}: the registry has no such subject");
    wait_until("health to name the subject", || {
        let health = forwarder.admin(&["health"]);
        health.code == Some(1) && health.stdout.contains(&missing)
    });
    assert!(
        forwarder
            .admin(&["status", "--json"])
            .stdout
            .contains(&missing)
    );
    let checked = forwarder.execute(&["check", "--connect"]);
    assert_eq!(checked.code, Some(1), "{checked:?}");
    kafka.produce(&topics[0], 1, &[r#"{"a":1}"#, r#"{"a":6}"#]);
    wait_outcome(&forwarder, &[r#"{"a":1}"#], 1);

    // A retry fetches the newest version, and the missing subject does not stop it.
    registry.register_json(&first, &up_to("a", 6), &[]);
    assert_eq!(forwarder.admin(&["dead", "retry", OUT]).code, Some(0));
    let mut points = vec![r#"{"a":1}"#, r#"{"a":6}"#];
    wait_outcome(&forwarder, &points, 0);

    registry.register_json(&second, &up_to("b", 5), &[]);
    points.push(r#"{"b":1}"#);
    wait_outcome(&forwarder, &points, 1);

    registry.set(Mode::BlackHole);
    forwarder.restart();
    kafka.produce(&topics[0], 1, &[r#"{"a":3}"#, r#"{"a":7}"#]);
    kafka.produce(&topics[1], 1, &[r#"{"b":2}"#, r#"{"b":6}"#]);
    points.extend([r#"{"a":3}"#, r#"{"b":2}"#]);
    wait_outcome(&forwarder, &points, 3);
    forwarder.wait_log("the previous schema is still in use");

    // A version that came while the forwarder was stopped applies from the first record on.
    forwarder.stop();
    registry.register_json(&first, &up_to("a", 8), &[]);
    registry.set(Mode::Forward);
    kafka.produce(&topics[0], 1, &[r#"{"a":8}"#]);
    forwarder.start();
    points.push(r#"{"a":8}"#);
    wait_outcome(&forwarder, &points, 3);
}

#[test]
fn of_a_patterns_topics_only_the_one_without_a_subject_waits() {
    let (registry, kafka) = (SchemaRegistry::shared(), Kafka::shared());
    let topics = ["held.a", "held.b"];
    topics.iter().for_each(|it| kafka.create_named_topic(it, 2));
    registry.register_json("held.a-value", &up_to("a", 5), &[]);
    let schema = format!("schema: {{registry: {{url: '{}'}}}}", registry.url());
    let sources = format!("sources: [{}]", matching(&kafka, "held", &schema));
    let forwarder = Forwarder::run(&reading(&kafka, &[], &registry, "").forwarder(&sources));
    assert_eq!(forwarder.execute(&["check", "--connect"]).code, Some(0));
    kafka.produce(topics[1], 2, &[r#"{"b":1}"#, r#"{"b":2}"#, r#"{"b":6}"#]);
    wait_until("health to name the subject", || {
        let health = forwarder.admin(&["health"]);
        health.code == Some(1) && health.stdout.contains("subject held.b-value")
    });
    kafka.produce(topics[0], 2, &[r#"{"a":1}"#, r#"{"a":6}"#]);
    wait_outcome(&forwarder, &[r#"{"a":1}"#], 1);
    wait_until("the held topic's lag", || {
        forwarder.metric(&["source_unread_offsets"]) == 3.0
    });

    registry.register_json("held.b-value", &up_to("b", 5), &[]);
    wait_outcome(&forwarder, &[r#"{"a":1}"#, r#"{"b":1}"#, r#"{"b":2}"#], 2);
}

#[test]
fn check_says_that_the_forwarders_own_subject_has_no_topic() {
    let registry = SchemaRegistry::shared();
    let schema = format!(
        "schema: {{registry: {{url: '{}', {BY_TOPIC}}}}}",
        registry.url()
    );
    let config = Config::new()
        .publish_to_file(OUT)
        .env("NO_PROXY", "127.0.0.1");
    let checked = Forwarder::prepare(&config.forwarder(&schema)).execute(&["check", "--connect"]);
    assert_eq!(checked.code, Some(1), "{checked:?}");
    let said = checked.stdout + &checked.stderr;
    let said = Vec::from_iter(said.split_whitespace()).join(" ");
    assert!(
        said.contains("only in a source's own") && said.contains("no such subject"),
        "{said}"
    );
}

/// A file of exported records is the surest way to have many topics in one request.
#[test]
fn forty_topics_in_one_request_are_each_read_by_their_own_subject_even_after_a_wait() {
    let (mut registry, mut kafka) = (SchemaRegistry::shared(), Kafka::shared());
    let name = kafka.create_topic(1);
    let (mut records, mut expected) = (Points::default(), Vec::new());
    for number in 0..40 {
        let (topic, field) = (format!("{name}.{number}"), format!("f{number}"));
        let subject = format!("{topic}-value");
        let id = registry.register_avro(&subject, &record("Many", &field, "long"), &[]);
        registry.register_json(&format!("{topic}.json-value"), &up_to(&field, 1), &[]);
        let mut add = |topic: &str, value: &[u8]| {
            let read = Some(Read {
                source: SourceId::of(&name),
                topic,
                ..Read::default()
            });
            records.set_provenance(Some(&Provenance {
                read,
                ..Provenance::default()
            }));
            records.push_record(None, Some(value), None, std::iter::empty());
        };
        let point = |value: u8| json!({&field: value}).to_string();
        add(&topic, &with_schema_id(id, b"\x04"));
        add(&format!("{topic}.json"), point(1).as_bytes());
        add(&format!("{topic}.json"), point(2).as_bytes());
        expected.extend([point(2), point(1)]);
    }
    let mut lines = Vec::new();
    for record in records.records() {
        RecordLine::of(record, None).write(&mut lines);
        lines.push(b'\n');
    }

    let config = reading(&kafka, &[name], &registry, BY_TOPIC);
    for is_down_at_first in [false, true] {
        let forwarder = Forwarder::prepare(&config);
        fs::write(forwarder.folder().join("records"), &lines).unwrap();
        registry.set(if is_down_at_first {
            Mode::Refuse
        } else {
            Mode::Forward
        });
        let fed = std::thread::scope(|scope| {
            let feeding =
                scope.spawn(|| forwarder.execute(&["run", "--input", "records", "--records"]));
            if is_down_at_first {
                wait_until("the points to be stored", || {
                    feeding.is_finished() || !forwarder.log_files(OUT).is_empty()
                });
                assert_eq!(forwarder.written(OUT).len(), 0);
                registry.set(Mode::Forward);
            }
            feeding.join().unwrap()
        });
        assert_eq!(forwarder.written(OUT), expected, "{fed:?}");
        assert!(fed.stderr.contains("new dead letters: 40"), "{fed:?}");
    }
}
