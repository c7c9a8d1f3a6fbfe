//! Topics that enforce a schema, read back by the Java client through that schema.

use std::fs;

use sdp_harness::{Broker, Checker, Config, Forwarder, Pulsar, point, points, wait_until};
use serde_json::{Value, json};

use super::messages::{Record, send};
use super::{OUT, assert_delivers, assert_held, config};
use crate::listener::clients::{Client, SDP_SCHEMA};

fn point_schema() -> String {
    fs::read_to_string(SDP_SCHEMA).unwrap()
}

fn unbatched(pulsar: &Pulsar, topic: &str) -> Config {
    config(pulsar, topic).sdp("enable-batching: false")
}

#[test]
fn envelopes_go_to_a_json_schema_that_describes_them_and_add_no_version() {
    let point: Value = serde_json::from_str(&point_schema()).unwrap();
    let schema = json!({"type": "record", "name": "Batch", "fields": [
        {"name": "Timestamp", "type": "string"},
        {"name": "Events", "type": {"type": "array", "items": point}},
    ]});
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic_enforcing(2, "JSON", &schema.to_string());
    let config = config(&pulsar, &topic).sdp("batch-format: envelope\nbatch-lanes: 2");
    let forwarder = Forwarder::run(&config.publisher(OUT, "producer:\n  compressionType: zstd"));
    assert_eq!(forwarder.execute(&["check", "--connect"]).code, Some(0));
    let sent = points(0..2000);
    forwarder.send(&sent);
    forwarder.wait_drained(OUT);
    let report = Checker::of(&sent).check(&pulsar.read_decoded(&topic));
    report.assert_exactly_once();
    assert_eq!(pulsar.schema_versions(&topic), 1);
}

#[test]
fn sdps_avro_records_and_a_tombstone_go_to_an_avro_schema() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic_enforcing(1, "AVRO", &point_schema());
    let forwarder = Forwarder::run(&unbatched(&pulsar, &topic));
    let sent = points(0..50);
    Client::Sarama.send(forwarder.kafka_address(), OUT, &sent, "-avro sdp.avsc");
    send(&forwarder, [Record::to(OUT).key(b"gone")]);

    let mut messages = pulsar.read_decoded(&topic);
    assert_eq!(messages.pop().unwrap().value, None);
    // Avro has the time as a double.
    let fields = |text: &[u8]| {
        let mut point: Value = serde_json::from_slice(text).unwrap();
        point["time"] = point["time"].as_f64().into();
        point
    };
    let read = Vec::from_iter(messages.iter().map(|it| fields(it.body())));
    assert_eq!(
        read,
        Vec::from_iter(sent.iter().map(|it| fields(it.as_bytes())))
    );
}

#[test]
fn what_consumers_could_not_decode_waits_and_check_says_so_beforehand() {
    let mut pulsar = Pulsar::shared();
    let avro = pulsar.create_topic_enforcing(1, "AVRO", &point_schema());
    let json = pulsar.create_topic_enforcing(1, "JSON", &point_schema());
    for (topic, settings, cause) in [
        (&avro, "batch-format: array", "a batch is JSON"),
        (&json, "batch-format: array", "the message is an array"),
        (
            &json,
            "batch-format: envelope",
            "none of the schema's fields",
        ),
    ] {
        let config = config(&pulsar, topic).sdp(settings);
        let checked = Forwarder::prepare(&config).execute(&["check", "--connect"]);
        let is_told = checked.code == Some(1) && checked.stdout.contains(cause);
        assert!(is_told, "{checked:?}");
        assert_held(&config, cause);
    }
    assert_held(&unbatched(&pulsar, &avro), "JSON, not Avro");
    assert_eq!((pulsar.read(&avro), pulsar.read(&json)), (vec![], vec![]));
}

#[test]
fn a_point_that_does_not_fit_holds_up_no_other_and_goes_with_a_new_version() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic_enforcing(1, "JSON", &point_schema());
    let forwarder = Forwarder::run(&unbatched(&pulsar, &topic));
    let mut sent = points(0..100);
    sent[60] = point(60).replace(r#""units":"Bytes""#, r#""units":null"#);
    forwarder.send(&sent);
    forwarder.wait_drained(OUT);
    assert_eq!(pulsar.read(&topic).len(), 99);
    let letters = forwarder.admin(&["dead", "list", OUT]).stdout;
    assert!(letters.contains("/units"), "{letters}");

    let optional = point_schema().replace(
        r#""units", "type": "string""#,
        r#""units", "type": ["null", "string"]"#,
    );
    pulsar.add_schema(&topic, "JSON", &optional);
    wait_until("the new version to take the dead letter", || {
        forwarder.admin(&["dead", "retry", OUT]);
        forwarder.wait_drained(OUT);
        forwarder.admin(&["drain"]).code == Some(0)
    });
    let messages = pulsar.read_decoded(&topic);
    sent[60..].rotate_left(1);
    let value = |point: &[u8]| serde_json::from_slice::<Value>(point).unwrap()["value"].clone();
    assert_eq!(
        Vec::from_iter(messages.iter().map(|it| value(it.body()))),
        Vec::from_iter(sent.iter().map(|it| value(it.as_bytes())))
    );
    assert_eq!(pulsar.schema_versions(&topic), 2);
}

#[test]
fn a_schema_that_is_not_enforced_is_not_declared() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    pulsar.add_schema(&topic, "AVRO", &point_schema());
    assert_delivers(&config(&pulsar, &topic), &pulsar, &topic);
}
