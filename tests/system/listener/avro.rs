//! Avro, as written by goavro, and records that cannot be batched.

use std::fs;

use sdp_harness::{Broker, Checker, Forwarder, points, points_in};

use super::clients::Client;
use super::producers::without_batch_ids;
use super::{OUT, Topic};
use crate::source::reading;

const AS_AVRO: &str = "-avro sdp.avsc";

#[test]
fn with_batching_on_avro_arrives_as_arrays_of_the_json_it_was_made_from() {
    let topic = Topic::new(1);
    let config = topic
        .config()
        .batching(100, 600_000)
        .kafka_listener("format: avro");
    let mut forwarder = Forwarder::run(&config);
    let sent = points(0..1000);
    Client::Sarama.send(forwarder.kafka_address(), OUT, &sent, AS_AVRO);

    let arrived = topic.delivered(&mut forwarder, sent.len());
    let bodies = arrived
        .iter()
        .map(|message| String::from_utf8_lossy(message.body()));
    let expected = sent
        .chunks(100)
        .map(|batch| format!("[{}]", batch.join(",")));
    assert_eq!(bodies.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
}

#[test]
fn by_default_avro_and_json_share_a_batch_and_what_is_neither_is_a_dead_letter() {
    let topic = Topic::new(1);
    let mut forwarder = Forwarder::run(&topic.config().sdp("enable-batching: true"));
    let (address, sent) = (forwarder.kafka_address(), points(0..300));
    Client::Sarama.send(address, OUT, &sent[..150], AS_AVRO);
    Client::Sarama.send(address, OUT, &sent[150..], "");
    Client::Kcat.send(address, OUT, &["\u{2}neither".into()], "");

    assert_eq!(forwarder.metric(&["dead_points"]), 1.0);
    assert!(
        forwarder
            .admin(&["dead", "list", OUT])
            .stdout
            .contains("nor Avro")
    );
    let arrived = topic.delivered(&mut forwarder, sent.len());
    Checker::of(&sent).check(&arrived).assert_exactly_once();
}

#[test]
fn by_default_a_sources_avro_is_batched_too() {
    let (input, topic, sent) = (Topic::new(1), Topic::new(1), points(0..50));
    Client::Sarama.send(input.kafka.address(), &input.name, &sent, AS_AVRO);
    let config = topic.config().sdp("enable-batching: true");
    let mut forwarder = Forwarder::run(&reading(config, &input.kafka, &input.name));
    let arrived = topic.delivered(&mut forwarder, sent.len());
    Checker::of(&sent).check(&arrived).assert_exactly_once();
}

#[test]
fn a_sites_own_schema_decodes_unions_longs_and_escapes() {
    let schema = tempfile::NamedTempFile::new().unwrap();
    let fields = r#"[{"name": "deviceId", "type": "long"}, {"name": "time", "type": "double"},
                     {"name": "note", "type": ["null", "string"]}]"#;
    fs::write(
        &schema,
        format!(r#"{{"type": "record", "name": "site", "fields": {fields}}}"#),
    )
    .unwrap();
    let schema = schema.path().display();
    let topic = Topic::new(1);
    let listener = format!("format: avro\navro-schema: {schema}");
    let mut forwarder = Forwarder::run(&topic.config().batching(2, 50).kafka_listener(&listener));
    let sent = [
        r#"{"deviceId":9007199254740993,"time":1790000000.125,"note":null}"#.to_owned(),
        r#"{"deviceId":-1,"time":0.30000000000000004,"note":"\"Zürich\"\n"}"#.to_owned(),
    ];
    Client::Sarama.send(
        forwarder.kafka_address(),
        OUT,
        &sent,
        &format!("-avro {schema}"),
    );

    let arrived = topic.delivered(&mut forwarder, sent.len());
    assert_eq!(arrived.iter().flat_map(points_in).collect::<Vec<_>>(), sent);
}

#[test]
fn a_bad_record_becomes_a_dead_letter_and_its_neighbours_go_through() {
    let topic = Topic::new(1);
    let mut forwarder = Forwarder::run(&topic.config().batching(10, 50));
    let good = points(0..4);
    let mut sent = good.clone();
    sent.insert(2, r#"{"deviceId":"#.to_owned());
    Client::Kcat.send(forwarder.kafka_address(), OUT, &sent, "");

    assert_eq!(forwarder.metric(&["dead_points"]), 1.0);
    let arrived = topic.delivered(&mut forwarder, good.len());
    Checker::of(&good).check(&arrived).assert_exactly_once();
}

#[test]
fn records_in_the_other_format_become_dead_letters_and_the_log_names_the_setting() {
    for (format, options) in [("json", AS_AVRO), ("avro", "")] {
        let topic = Topic::new(1);
        let config = topic.config().batching(10, 50);
        let mut forwarder = Forwarder::run(&config.kafka_listener(&format!("format: {format}")));
        Client::Sarama.send(forwarder.kafka_address(), OUT, &points(0..50), options);

        forwarder.wait_log("forwarder.kafka.format");
        assert_eq!(forwarder.metric(&["dead_points"]), 50.0);
        assert_eq!(topic.delivered(&mut forwarder, 0), []);
    }
}

#[test]
fn after_a_rollback_the_backlog_arrives_as_the_original_records() {
    let (direct, mut topic) = (Topic::new(1), Topic::new(1));
    topic.kafka.stop();
    let config = topic
        .config()
        .batching(100, 50)
        .kafka_listener("format: avro");
    let config = config.forwarder("shutdown-timeout-ms: 1000");
    let mut forwarder = Forwarder::run(&config);
    let sent = points(0..250);
    let options = format!("{AS_AVRO} -labelled -version 2.8.0 -in-flight 1");
    Client::Sarama.send(direct.kafka.address(), &direct.name, &sent, &options);
    Client::Sarama.send(forwarder.kafka_address(), OUT, &sent, &options);
    forwarder.stop();

    topic.kafka.start();
    forwarder.configure(&config.sdp("enable-batching: false"));
    forwarder.start();

    let arrived = topic.delivered(&mut forwarder, sent.len());
    assert_eq!(without_batch_ids(arrived), direct.read());
}
