//! Topics, keys, properties and compression, as Pulsar's Java client sees them.

use std::collections::BTreeSet;

use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use sdp_harness::{Broker, Config, Forwarder, Pulsar};

use super::{OUT, assert_delivers, config};

pub(super) type Record<'a> = FutureRecord<'a, [u8], [u8]>;

/// Passes Kafka records through with batching off.
fn pass_through<'a>(pulsar: &Pulsar, topic: &str, records: impl IntoIterator<Item = Record<'a>>) {
    pass_through_with(config(pulsar, topic), records);
}

fn pass_through_with<'a>(config: Config, records: impl IntoIterator<Item = Record<'a>>) {
    let settings = config.sdp("enable-batching: false");
    let forwarder = Forwarder::run(&settings.publisher(OUT, "producer:\n  compressionType: LZ4"));
    send(&forwarder, records);
}

/// Sends them to the listener, and waits for the queue to drain.
pub(super) fn send<'a>(forwarder: &Forwarder, records: impl IntoIterator<Item = Record<'a>>) {
    let producer: FutureProducer = ClientConfig::new()
        .set("bootstrap.servers", forwarder.kafka_address().to_string())
        .create()
        .unwrap();
    for record in records {
        let delivery = producer
            .send_result(record)
            .map_err(|(error, _)| error)
            .unwrap();
        futures::executor::block_on(delivery).unwrap().unwrap();
    }
    forwarder.wait_drained(OUT);
}

#[test]
fn a_full_topic_url_overrides_tenant_and_namespace() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    let elsewhere = config(&pulsar, &pulsar.topic_url(&topic))
        .publisher(OUT, "tenant: other\nnamespace: other");
    assert_delivers(&elsewhere, &pulsar, &topic);
}

#[test]
fn one_partition_of_a_topic_can_be_named() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(3);
    assert_delivers(
        &config(&pulsar, &format!("{topic}-partition-2")).sdp("batch-lanes: 3"),
        &pulsar,
        &topic,
    );
    assert!(
        pulsar
            .read(&topic)
            .iter()
            .all(|message| message.partition == 2)
    );
}

#[test]
fn each_compression_is_smaller_and_readable() {
    let mut pulsar = Pulsar::shared();
    for compression in ["NONE", "LZ4", "ZLIB", "ZSTD"] {
        let topic = pulsar.create_topic(1);
        let producer = format!("producer:\n  compressionType: {compression}");
        assert_delivers(
            &config(&pulsar, &topic).publisher(OUT, &producer),
            &pulsar,
            &topic,
        );

        let plain: usize = pulsar
            .read(&topic)
            .iter()
            .map(|message| message.body().len())
            .sum();
        let stored = pulsar.stats(&topic)["bytesInCounter"].as_u64().unwrap() as usize;
        assert_eq!(
            stored < plain / 2,
            compression != "NONE",
            "{compression}: {stored} of {plain}"
        );
    }
}

#[test]
fn a_key_goes_to_the_partition_that_the_java_client_picks() {
    routes_as_the_java_client("default");
}

#[test]
fn with_murmur3_a_key_goes_to_the_partition_that_the_java_client_picks() {
    routes_as_the_java_client("Murmur3_32Hash");
}

fn routes_as_the_java_client(scheme: &str) {
    let mut pulsar = Pulsar::shared();
    let [ours, javas] = [(); 2].map(|()| pulsar.create_topic(7));
    let mut keys: Vec<Vec<u8>> = (0..20)
        .map(|n| format!("device-{n}:object-{}", n * 7919).into())
        .collect();
    keys.extend(["Zürich", "東京", "🛰 one"].map(Vec::from));
    keys.extend((0..5).map(|n| vec![0xff, n, 0xfe, 0]));

    pulsar.send_keys(&javas, scheme, &keys);
    let mut settings = config(&pulsar, &ours);
    if scheme != "default" {
        settings = settings.publisher(OUT, &format!("producer:\n  hashingScheme: {scheme}"));
    }
    pass_through_with(
        settings,
        keys.iter()
            .map(|key| Record::to(OUT).key(key).payload(b"x")),
    );

    let places = |topic| -> BTreeSet<_> {
        let messages = pulsar.read(topic).into_iter();
        messages
            .map(|message| (message.key, message.partition))
            .collect()
    };
    assert_eq!(places(&javas).len(), keys.len());
    assert_eq!(places(&ours), places(&javas));
}

#[test]
fn a_records_key_value_headers_and_time_pass_through() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    let headers = [
        ("text", Some(&b"plain"[..])),
        ("bytes", Some(&[0xff, 0x00][..])),
        ("null", None),
    ]
    .into_iter()
    .fold(OwnedHeaders::new(), |all, (key, value)| {
        all.insert(Header { key, value })
    });
    let full = Record::to(OUT)
        .key(&[0xff, 1])
        .payload(&[2, 0x80, 0])
        .timestamp(1_790_000_000_123)
        .headers(headers);
    pass_through(&pulsar, &topic, [full, Record::to(OUT).key(b"gone")]);

    let [full, tombstone] = &pulsar.read(&topic)[..] else {
        panic!("expected two messages")
    };
    assert_eq!(full.key.as_deref(), Some(&[0xff, 1][..]));
    assert_eq!(full.body(), [2, 0x80, 0]);
    assert_eq!(full.timestamp_ms, Some(1_790_000_000_123));
    let properties = ["text", "bytes.base64", "null"].map(|name| full.header(name));
    assert_eq!(properties, [Some("plain"), Some("/wA="), Some("")]);
    assert!(full.batch_id().is_some());
    assert_eq!(
        (tombstone.key.as_deref(), tombstone.body()),
        (Some(&b"gone"[..]), &[][..])
    );
}
