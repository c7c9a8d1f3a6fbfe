//! Lanes, keys, and how many messages share a round trip.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use sdp_harness::{Broker, EventHub, Forwarder, Link, Load, Mode, PATIENCE, points, wait_until};
use serde_json::json;

use super::Site;

fn with_a_key_each(count: u64) -> Vec<String> {
    let point = |serial| format!(r#"{{"deviceId":{serial},"objectId":1}}"#);
    (0..count).map(point).collect()
}

#[test]
fn each_lane_has_a_partition_of_its_own() {
    let site = Site::new();
    let forwarder = Forwarder::run(&site.config().batching(20, 50).sdp("batch-lanes: 4"));
    let sent = [points(0..500), with_a_key_each(500)].concat();
    forwarder.send(&sent);
    site.report(&forwarder, &sent).assert_exactly_once();

    let lanes: BTreeSet<_> = site
        .events()
        .iter()
        .map(|event| {
            let (stream, _) = event.batch_id().unwrap().split_once(':').unwrap();
            (event.partition, stream.to_owned())
        })
        .collect();
    let partitions: Vec<_> = lanes.iter().map(|(partition, _)| *partition).collect();
    assert_eq!(partitions, [0, 1, 2, 3], "{lanes:?}");
}

#[test]
fn one_lane_keeps_its_partition_across_a_restart() {
    let site = Site::new();
    let mut forwarder = Forwarder::run(&site.config().batching(10, 50));
    let sent = points(0..100);
    forwarder.send(&sent[..50]);
    forwarder.wait_drained("out");
    forwarder.restart();
    forwarder.send(&sent[50..]);
    site.report(&forwarder, &sent).assert_exactly_once();
    let partitions: HashSet<_> = site.events().iter().map(|event| event.partition).collect();
    assert_eq!(partitions.len(), 1, "{partitions:?}");
}

#[test]
fn with_batching_off_thousands_of_keys_share_few_round_trips() {
    let site = Site::new();
    let forwarder = Forwarder::run(&site.config());
    let sent = [with_a_key_each(4000), points(0..1000)].concat();
    forwarder.send(&sent);
    site.report(&forwarder, &sent).assert_exactly_once();

    let events = site.events();
    assert_eq!(events.len(), 5000);
    assert!(site.count("transfers") <= 50, "{}", site.count("transfers"));
    let partitions: HashSet<_> = events.iter().map(|event| event.partition).collect();
    assert_eq!(partitions.len(), 4);
    let first = events
        .iter()
        .find(|event| event.body() == sent[7].as_bytes());
    assert_eq!(first.unwrap().key.as_deref(), Some(&b"7:1"[..]));
}

#[test]
fn batches_that_wait_share_a_round_trip() {
    let mut site = Site::new();
    let delay = Mode::Delay(Duration::from_millis(20));
    site.namespace.proxy().set(delay);
    let forwarder = Forwarder::run(&site.config().batching(10, 50));
    let sent = points(0..2000);
    forwarder.send(&sent);
    site.report(&forwarder, &sent).assert_exactly_once();
    assert_eq!(site.count("events"), 200);
    assert!(site.count("transfers") <= 50, "{}", site.count("transfers"));
}

#[test]
fn a_far_hub_gets_full_transfers() {
    let mut site = Site::new();
    site.configure(json!({"maxBytes": 256 * 1024}));
    site.namespace.proxy().set_link(Link::long(50));
    site.namespace.stop();
    let forwarder = Forwarder::run(&site.config().batching(100, 50));
    let sent = points(0..24_000);
    sent.chunks(4000).for_each(|part| forwarder.send(part));
    site.namespace.start();
    site.report(&forwarder, &sent).assert_exactly_once();
    // 40 would hold them all. A window starts small.
    assert!(site.count("transfers") <= 60, "{}", site.count("transfers"));
}

#[test]
fn thirty_two_lanes_share_one_thread_and_one_socket() {
    let mut site = Site::new();
    site.hub = site.namespace.create_topic(32);
    let forwarder = Forwarder::run(&site.config().batching(20, 50).sdp("batch-lanes: 32"));
    let sent = with_a_key_each(3200);
    forwarder.send(&sent);
    site.report(&forwarder, &sent).assert_exactly_once();

    let partitions: HashSet<_> = site.events().iter().map(|event| event.partition).collect();
    assert_eq!(partitions.len(), 32);
    let tasks = std::fs::read_dir(format!("/proc/{}/task", forwarder.pid())).unwrap();
    let names = (tasks.flatten()).filter_map(|task| std::fs::read(task.path().join("comm")).ok());
    assert_eq!(
        names.filter(|name| name.starts_with(b"eventhub")).count(),
        1
    );
    assert_eq!(site.namespace.count("openConnections"), 1);
}

#[test]
fn lanes_spread_to_partitions_that_are_added() {
    let mut site = Site::new();
    site.hub = site.namespace.create_topic(1);
    // Partitions are listed whenever the token is renewed.
    site.namespace.configure(json!({"tokenLifetimeS": 8}));
    let config = site.with_client_secret(EventHub::CLIENT_SECRET);
    let forwarder = Forwarder::run(&config.batching(20, 50).sdp("batch-lanes: 2"));
    let load = Load::start(forwarder.http(), 1, 16, Duration::from_millis(100));
    wait_until("a first delivery", || site.count("events") > 0);
    site.namespace.grow(&site.hub, 2);
    wait_until("the new partition to be used", || {
        site.events().iter().any(|event| event.partition == 1)
    });
    let checker = load.finish();
    forwarder.wait_drained("out");
    let report = checker.check(&site.events());
    assert_eq!((report.lost, report.duplicates), (0, 0));
}

#[test]
fn a_records_key_headers_and_time_pass_through() {
    let mut site = Site::new();
    site.hub = site.namespace.create_topic(1);
    let forwarder = Forwarder::run(&site.config());
    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", forwarder.kafka_address().to_string())
        .set("enable.idempotence", "true")
        .create()
        .unwrap();
    let headers: [(&str, Option<&[u8]>); 3] = [
        ("text", Some(b"plain")),
        ("binary", Some(b"\xff\x00")),
        ("null", None),
    ];
    let keys: [&[u8]; 3] = [b"12:3456", b"\xfe\xff", &[b'k'; 129]];
    for key in keys {
        let all = headers
            .iter()
            .fold(OwnedHeaders::new(), |all, &(key, value)| {
                all.insert(Header { key, value })
            });
        let record = BaseRecord::to(&site.hub).key(key).payload(b"\x00opaque");
        let record = record.headers(all).timestamp(1_790_000_000_123);
        producer.send(record).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    forwarder.wait_drained("out");

    let events = site.events();
    assert_eq!(events.len(), 3);
    let headers = headers.map(|(name, value)| (name.to_owned(), value.map(<[u8]>::to_vec)));
    for event in &events {
        assert_eq!(event.body(), b"\x00opaque");
        assert_eq!(event.timestamp_ms, Some(1_790_000_000_123));
        assert_eq!(event.headers[..3], headers);
        assert!(event.batch_id().is_some());
    }
    assert_eq!(events[0].key.as_deref(), Some(keys[0]));
    // These two cannot be partition keys.
    for (event, key) in events.iter().zip(keys).skip(1) {
        assert_eq!(event.key, None);
        assert_eq!(event.headers[3], ("sdp-key".into(), Some(key.to_vec())));
    }
}
