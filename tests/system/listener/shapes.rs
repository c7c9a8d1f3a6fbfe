//! Lanes, the envelope and gzip.

use std::collections::{HashMap, HashSet};
use std::io::Read;

use sdp_harness::{Broker, Checker, Config, Forwarder, points};

use super::clients::Client;
use super::{OUT, Topic};

#[test]
fn with_four_lanes_each_key_stays_on_one_partition_and_in_order_through_restarts() {
    let mut topic = Topic::new(4);
    let config = topic.config().batching(20, 50).sdp("batch-lanes: 4");
    let mut forwarder = Forwarder::run(&config);
    let sent = points(0..3000);
    let send = |forwarder: &Forwarder, points| {
        Client::Sarama.send(forwarder.kafka_address(), OUT, points, "-idempotent");
    };
    send(&forwarder, &sent[..1000]);
    topic.wait_points(1000);
    forwarder.restart();
    topic.kafka.stop();
    send(&forwarder, &sent[1000..2000]);
    forwarder.kill();
    topic.kafka.start();
    forwarder.start();
    send(&forwarder, &sent[2000..]);

    let checker = Checker::of(&sent);
    sdp_harness::wait_until("every point", || checker.check(&topic.read()).lost == 0);
    let arrived = topic.read();
    checker.check(&arrived).assert_at_least_once();
    let mut partitions_of_stream = HashMap::<_, HashSet<_>>::new();
    for message in &arrived {
        let stream = message.batch_id().unwrap().rsplitn(3, ':').last();
        partitions_of_stream
            .entry(stream)
            .or_default()
            .insert(message.partition);
    }
    assert!(
        partitions_of_stream
            .values()
            .all(|partitions| partitions.len() == 1)
    );
    let used: HashSet<_> = partitions_of_stream.values().flatten().collect();
    assert_eq!(used.len(), 4);
}

#[test]
fn a_batch_can_be_an_envelope_and_gzipped() {
    let topic = Topic::new(1);
    let shape = "batch-format: envelope\nbatch-compression: gzip";
    let mut forwarder = Forwarder::run(&topic.config().batching(3, 600_000).sdp(shape));
    let sent = points(0..3);
    let before = std::time::SystemTime::now() - std::time::Duration::from_secs(1);
    Client::Sarama.send(forwarder.kafka_address(), OUT, &sent, "-labelled");

    let arrived = topic.delivered(&mut forwarder, sent.len());
    assert_eq!(arrived.len(), 1);
    let mut body = String::new();
    flate2::read::GzDecoder::new(arrived[0].body())
        .read_to_string(&mut body)
        .unwrap();
    let time = body.split('"').nth(3).unwrap();
    assert_eq!(
        body,
        format!(r#"{{"Timestamp":"{time}","Events":[{}]}}"#, sent.join(","))
    );
    // The time of arrival, not the record's own.
    let time = humantime::parse_rfc3339(time).unwrap();
    assert!((before..=std::time::SystemTime::now()).contains(&time));
}

#[test]
fn an_envelope_passes_unread_with_batching_off_and_is_never_taken_for_one_point() {
    let events = points(0..10).join(",");
    let sent = [format!(
        r#"{{"Timestamp":"2026-09-21T14:13:20.000Z","Events":[{events}]}}"#
    )];
    let config = (Config::new().publish_to_file("single"))
        .publish_to_file("batched")
        .publisher("single", "input-topics: [all]")
        .publisher("batched", "input-topics: [all]\nenable-batching: true");
    let forwarder = Forwarder::run(&config);
    Client::Kcat.send(forwarder.kafka_address(), "all", &sent, "");

    forwarder.wait_drained("single");
    assert_eq!(forwarder.written("single"), sent);
    let letters = forwarder.admin(&["dead", "list", "batched"]).stdout;
    assert!(letters.contains("is an envelope of points"), "{letters}");
    assert_eq!(forwarder.status("batched").queued_points, 0);
}
