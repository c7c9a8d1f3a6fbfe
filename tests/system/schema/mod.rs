//! Checking points against a JSON Schema.

mod confluent;
mod subjects;
mod waiting;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use sdp_harness::{
    Broker, Config, Forwarder, Kafka, Reply, StandIn, free_port, points, wait_until,
};
use serde_json::{Value, json};

use crate::source::{reading, source};

fn up_to(most: u64) -> String {
    json!({"properties": {"indicatorId": {"maximum": most}}}).to_string()
}

fn letters(forwarder: &Forwarder) -> Vec<Value> {
    let shown = forwarder.admin(&["dead", "show", "out"]).stdout;
    shown
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn a_failing_point_fails_a_file_and_a_request_that_waits_for_the_broker() {
    let config = Config::new().publish_to_file("out");
    let mut forwarder = Forwarder::prepare(&config.forwarder("schema:\n  file: schema.json"));
    let sent = points(0..3).join("\n");
    fs::write(forwarder.folder().join("schema.json"), up_to(1)).unwrap();
    fs::write(forwarder.folder().join("in.json"), &sent).unwrap();
    let fed = forwarder.execute(&["run", "--input", "in.json"]);
    assert_eq!(
        (fed.code, forwarder.written("out")),
        (Some(1), points(0..2))
    );
    assert!(fed.stderr.contains("new dead letters: 1"), "{fed:?}");

    forwarder.start();
    let answer = forwarder.http().post("?ack=broker", sent);
    assert_eq!(answer.status, 502);
    assert!(answer.body.contains("became a dead letter"), "{answer:?}");
}

#[test]
fn a_failing_point_names_its_field_rule_and_offset_and_is_replayed_once_the_schema_is_mended() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let config = Config::new()
        .publish_to_file("out")
        .forwarder("schema:\n  file: schema.json");
    let mut forwarder = Forwarder::prepare(&reading(config, &kafka, &topic));
    let schema = forwarder.folder().join("schema.json");
    fs::write(&schema, format!("\u{feff}{}\r\n", up_to(1))).unwrap();
    forwarder.start();
    let sent = points(0..4);
    kafka.produce(
        &topic,
        1,
        &[sent[0].clone(), format!("[{},{}]", sent[1], sent[2])],
    );
    wait_until("the good points", || forwarder.written("out") == sent[..2]);
    forwarder.send(&sent[3..]);

    // A retry that fails again keeps the first origin.
    assert_eq!(forwarder.admin(&["dead", "retry", "out"]).code, Some(0));
    let found = letters(&forwarder);
    assert_eq!(found.len(), 2);
    assert_eq!(
        found[0]["origin"],
        format!("topic {topic}, partition 0, offset 1")
    );
    let cause = found[0]["cause"].as_str().unwrap();
    assert!(
        cause.contains("field /indicatorId") && cause.contains("/maximum"),
        "{cause}"
    );

    fs::write(&schema, up_to(9)).unwrap();
    assert_eq!(forwarder.admin(&["dead", "retry", "out"]).code, Some(0));
    forwarder.wait_drained("out");
    assert_eq!(
        (forwarder.written("out"), letters(&forwarder)),
        (sent, vec![])
    );
}

/// A stand-in for a Schema Registry that answers once, and returns the request.
fn answer_once(port: u16, schema: String) -> JoinHandle<String> {
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let body = json!({"subject": "sdp-value", "version": 1, "id": 1, "schemaType": "JSON", "schema": schema});
        write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}").unwrap();
        request.join("\n")
    })
}

#[test]
fn a_registrys_schema_is_cached_so_that_its_outage_stops_nothing() {
    let port = free_port();
    let registry =
        format!("url: 'http://127.0.0.1:{port}', subject: sdp-value, username: a, password: b");
    let config = Config::new()
        .publish_to_file("out")
        .env("NO_PROXY", "127.0.0.1");
    let mut forwarder =
        Forwarder::run(&config.forwarder(&format!("schema:\n  registry: {{{registry}}}")));
    forwarder.wait_log("points wait on disk until the schema can be loaded");
    forwarder.send(&points(0..1));

    let request = answer_once(port, up_to(1));
    forwarder.wait_log("the schema registry answers again");
    let request = request.join().unwrap();
    assert!(
        request.starts_with("GET /subjects/sdp-value/versions/latest "),
        "{request}"
    );
    assert!(request.contains("Basic YTpi"), "{request}");

    forwarder.restart();
    forwarder.wait_log("the previous schema is still in use");
    forwarder.send(&points(1..3));
    forwarder.wait_drained("out");
    assert_eq!(forwarder.written("out"), points(0..2));
    assert_eq!(letters(&forwarder).len(), 1);
}

#[test]
fn a_registrys_references_are_followed_and_avro_is_read_by_its_id_once_the_registry_answers() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let (subject, is_down) = (
        format!("/subjects/{topic}-value/versions/latest"),
        Arc::new(AtomicBool::new(true)),
    );
    let has_no_ids = is_down.clone();
    let registry = StandIn::start(move |asked| {
        let record = |name, field, kind| json!({"type": "record", "name": name, "fields": [{"name": field, "type": kind}]});
        let to = |name| json!([{"name": name, "subject": name, "version": 3}]);
        let (kind, schema, references) = match asked.path.split('?').next().unwrap() {
            // Only before draft 2019-09 does `dependencies` mean anything.
            path if path == subject => (
                "JSON",
                json!({"properties": {"id": {"$ref": "id.json"}}, "dependencies": {"x": ["id"]}}),
                to("id.json"),
            ),
            "/subjects/id.json/versions/3" => ("JSON", json!({"maximum": 5}), json!([])),
            _ if has_no_ids.load(SeqCst) => return Reply::new(503, ""),
            "/schemas/ids/1" => ("AVRO", record("p", "id", "long"), json!([])),
            "/schemas/ids/2" => ("AVRO", record("p", "at", "Site"), to("Site")),
            "/subjects/Site/versions/3" => ("AVRO", record("Site", "name", "string"), json!([])),
            _ => return Reply::new(404, ""),
        };
        Reply::new(
            200,
            json!({"schemaType": kind, "schema": schema.to_string(), "references": references}),
        )
    });
    let source = source(
        &kafka,
        &topic,
        &format!("schema: {{registry: {{url: '{}'}}}}", registry.url()),
    );
    let config = Config::new()
        .batching(1, 10)
        .publish_to_file("out")
        .env("NO_PROXY", "127.0.0.1");
    let forwarder = Forwarder::run(&config.forwarder(&format!("sources: [{source}]")));
    let sent: [&[u8]; 6] = [
        b"\0\0\0\0\x01\x08",
        b"\0\0\0\0\x02\x06ams",
        b"\0\0\0\0\x01\x0e",
        b"\0\0\0\0\x03\x08",
        br#"{"id":6}"#,
        br#"{"x":1}"#,
    ];
    kafka.produce(&topic, 1, &sent);
    forwarder.wait_log("paused: cannot load Avro schema");
    is_down.store(false, SeqCst);
    wait_until("the dead letters", || letters(&forwarder).len() == 4);
    wait_until("the points", || {
        forwarder.written("out") == [r#"[{"id":4}]"#, r#"[{"at":{"name":"ams"}}]"#]
    });
    for (letter, cause) in letters(&forwarder).iter().zip([
        "/maximum",
        "no Avro schema of that id",
        "/maximum",
        "/dependencies",
    ]) {
        assert!(
            letter["cause"].as_str().unwrap().contains(cause),
            "{letter}"
        );
    }
}

#[test]
fn a_registrys_redirect_is_followed_and_its_login_goes_to_no_other_server() {
    use sdp_harness::{Reply, StandIn};

    let other = StandIn::start(|asked| match asked.header("authorization") {
        Some(_) => Reply::new(400, ""),
        None => Reply::new(200, json!({"schemaType": "JSON", "schema": up_to(1)})),
    });
    let elsewhere = other.url();
    let registry = StandIn::start(move |asked| {
        let location = match (asked.header("authorization"), &*asked.path) {
            (None, _) => return Reply::new(401, ""),
            (_, "/moved") => elsewhere.clone(),
            _ => "/moved".into(),
        };
        let headers = vec![("Location", location)];
        Reply {
            headers,
            ..Reply::new(307, "")
        }
    });
    let registry = format!(
        "url: '{}', subject: s, username: a, password: b",
        registry.url()
    );
    let config = Config::new()
        .publish_to_file("out")
        .env("NO_PROXY", "127.0.0.1");
    let forwarder =
        Forwarder::run(&config.forwarder(&format!("schema:\n  registry: {{{registry}}}")));
    forwarder.send(&points(0..3));
    forwarder.wait_drained("out");
    assert_eq!(forwarder.written("out"), points(0..2));
}
