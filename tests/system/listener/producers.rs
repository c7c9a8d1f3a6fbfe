//! Real producers, through the listener, to real Kafka.

use std::collections::HashSet;

use sdp_harness::{Checker, Forwarder, Message, points};

use super::clients::{Client, FIRST_TIMESTAMP_MS};
use super::{OUT, Topic, printed, to_stdout};

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
const POINTS_PER_RUN: usize = 1500;

fn assert_delivers(client: Client, runs: &[String]) {
    let topic = Topic::new(1);
    let mut forwarder = Forwarder::run(&topic.config().batching(100, 50));
    let sent = points(0..(runs.len() * POINTS_PER_RUN) as u64);
    for (options, points) in runs.iter().zip(sent.chunks(POINTS_PER_RUN)) {
        client.send(forwarder.kafka_address(), &topic.name, points, options);
    }
    let arrived = topic.delivered(&mut forwarder, sent.len());
    Checker::of(&sent).check(&arrived).assert_exactly_once();
    assert!(!forwarder.log().contains("refused"));
}

#[test]
fn kafkas_java_producer_delivers_with_every_codec_and_idempotence_on_and_off() {
    let runs = CODECS.iter().zip([true, false].iter().cycle());
    let runs = runs.map(|(codec, on)| format!("compression.type={codec} enable.idempotence={on}"));
    assert_delivers(Client::Java, &runs.collect::<Vec<_>>());
}

#[test]
fn sarama_delivers_with_every_codec_and_idempotence_on_and_off() {
    let runs = CODECS.map(|codec| {
        [true, false].map(|on| format!("-version 2.8.0 -codec {codec} -idempotent={on}"))
    });
    assert_delivers(Client::Sarama, runs.as_flattened());
}

#[test]
fn sarama_delivers_whichever_kafka_version_it_assumes() {
    let runs = [
        ("0.8.2.0", "none"),
        ("0.8.2.0", "gzip"),
        ("0.9.0.0", "snappy"),
        ("0.10.2.0", "none"),
        ("0.10.2.0", "lz4"),
        ("0.11.0.0", "none"),
        ("1.0.0", "gzip"),
        ("2.1.0", "zstd"),
        ("3.6.0", "none"),
    ];
    let runs = runs.map(|(version, codec)| format!("-version {version} -codec {codec}"));
    assert_delivers(Client::Sarama, &runs);
}

#[test]
fn kcat_delivers_with_every_codec_and_idempotence_on_and_off() {
    let runs = CODECS
        .map(|codec| [true, false].map(|on| format!("-z {codec} -X enable.idempotence={on}")));
    assert_delivers(Client::Kcat, runs.as_flattened());
}

#[test]
fn with_batching_off_records_arrive_as_if_sarama_had_sent_them_to_kafka_itself() {
    for (format, options) in [("json", "-labelled"), ("avro", "-labelled -avro sdp.avsc")] {
        let (direct, forwarded) = (Topic::new(5), Topic::new(5));
        let config = forwarded
            .config()
            .kafka_listener(&format!("format: {format}"));
        let mut forwarder = Forwarder::run(&config);
        let devices = (0..20).map(|group| group * 100_000_000);
        let sent: Vec<_> = devices
            .flat_map(|first| points(first..first + 32))
            .collect();
        let options = format!("{options} -version 2.8.0 -in-flight 1");
        Client::Sarama.send(direct.kafka.address(), &direct.name, &sent, &options);
        Client::Sarama.send(forwarder.kafka_address(), &forwarded.name, &sent, &options);

        let expected = direct.read();
        let partitions: HashSet<_> = expected.iter().map(|record| record.partition).collect();
        assert_eq!((expected.len(), partitions.len()), (sent.len(), 5));
        let arrived = forwarded.delivered(&mut forwarder, sent.len());
        assert_eq!(without_batch_ids(arrived), expected);
    }
}

#[test]
fn with_batching_off_a_java_records_key_header_and_timestamp_pass_through() {
    let topic = Topic::new(1);
    let mut forwarder = Forwarder::run(&topic.config());
    let sent = points(0..8);
    Client::Java.send(forwarder.kafka_address(), OUT, &sent, "--labelled");

    let expected = sent.iter().zip(0..).map(|(point, line)| Message {
        partition: 0,
        key: Some(format!("{0}:{0}0", line + 1).into()),
        value: Some(point.clone().into()),
        headers: vec![("line".into(), Some(line.to_string().into()))],
        timestamp_ms: Some(FIRST_TIMESTAMP_MS + line),
    });
    let arrived = topic.delivered(&mut forwarder, sent.len());
    assert_eq!(without_batch_ids(arrived), expected.collect::<Vec<_>>());
}

#[test]
fn with_batching_off_tombstones_null_headers_and_text_pass_through() {
    let topic = Topic::new(1);
    let mut forwarder = Forwarder::run(&topic.config());
    let lines = ["gone=".to_owned(), "text=not JSON".to_owned()];
    Client::Kcat.send(
        forwarder.kafka_address(),
        OUT,
        &lines,
        "-K = -Z -H null -H twice=1 -H twice=2",
    );

    let arrived = without_batch_ids(topic.delivered(&mut forwarder, 2));
    let values: Vec<_> = arrived
        .iter()
        .map(|record| record.value.as_deref())
        .collect();
    assert_eq!(values, [None, Some(&b"not JSON"[..])]);
    let headers = [("null", None), ("twice", Some("1")), ("twice", Some("2"))];
    let headers = headers.map(|(name, value)| (name.to_owned(), value.map(Vec::from)));
    assert!(
        arrived.iter().all(|record| record.headers == headers),
        "{arrived:?}"
    );
}

#[test]
fn records_sent_without_acks_arrive_and_are_counted_and_warned_of_once() {
    let mut forwarder = Forwarder::run(&to_stdout());
    let sent = points(0..20);
    let options = "-X acks=0 -X batch.num.messages=1";
    Client::Kcat.send(forwarder.kafka_address(), OUT, &sent, options);
    sdp_harness::wait_until("the points", || forwarder.stdout().lines().count() == 20);
    assert_eq!(forwarder.metric(&["unacknowledged"]), 20.0);
    assert_eq!(printed(&mut forwarder), sent);
    assert_eq!(forwarder.log().matches("acks=0").count(), 1);
}

pub fn without_batch_ids(mut messages: Vec<Message>) -> Vec<Message> {
    for message in &mut messages {
        assert!(message.batch_id().is_some(), "{message:?}");
        message.headers.retain(|(name, _)| name != "sdp-batch-id");
    }
    messages
}
