//! What a consumer gets once Pulsar's compactor has run.

use std::collections::BTreeSet;

use sdp_harness::{
    Broker, Checker, Forwarder, Message, Pulsar, bulky_point, points, points_in, wait_until,
};

use super::messages::{Record, send};
use super::{OUT, config};

/// The proof that the compactor ran is that the first of two control messages with one key is gone.
fn compacted(pulsar: &Pulsar, topic: &str) -> Vec<Message> {
    pulsar.send_bodies(topic, "control", &["first", "second"]);
    let is_control = |message: &Message| message.key.as_deref() == Some(b"control");
    let (controls, others): (Vec<_>, _) = pulsar.compact(topic).into_iter().partition(is_control);
    assert_eq!(
        Vec::from_iter(controls.iter().map(Message::body)),
        [b"second"]
    );
    others
}

#[test]
fn the_compactor_erases_no_batch_and_each_lane_keeps_its_partition_and_ordering_key() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(2);
    // Some batches are split to fit.
    let limit = "producer:\n  maxMessageSize: 6000";
    let config = config(&pulsar, &topic).sdp("batch-lanes: 2");
    let forwarder = Forwarder::run(&config.publisher(OUT, limit));
    let sent = points(0..2000);
    forwarder.send(&sent);
    forwarder.wait_drained(OUT);
    let (all, ordering_keys) = (pulsar.read(&topic), pulsar.ordering_keys(&topic));

    let left = (0..2).flat_map(|partition| {
        let messages = compacted(&pulsar, &format!("{topic}-partition-{partition}"));
        messages
            .into_iter()
            .map(move |it| Message { partition, ..it })
    });
    let report = Checker::of(&sent).check(&left.collect::<Vec<_>>());
    report.assert_exactly_once();

    let mut lanes = BTreeSet::new();
    for (message, key) in all.iter().zip(ordering_keys) {
        let (stream, _) = message.batch_id().unwrap().split_once(':').unwrap();
        let (_, lane) = stream.split_once('-').unwrap();
        let key = String::from_utf8(key.unwrap()).unwrap();
        assert!(key.ends_with(&format!("/{OUT}/{lane}")), "{key}");
        lanes.insert((message.partition, key));
    }
    assert_eq!(Vec::from_iter(lanes.iter().map(|it| it.0)), [0, 1]);
}

#[test]
fn the_compactor_erases_no_dead_letter() {
    let mut pulsar = Pulsar::shared();
    let [topic, letters] = [(); 2].map(|()| pulsar.create_topic(1));
    pulsar.limit_message_bytes(&topic, 5000);
    let setting = format!("dead-letter-topic: {letters}");
    let config = config(&pulsar, &topic).sdp("enable-batching: false");
    let forwarder = Forwarder::run(&config.publisher(OUT, &setting));
    let sent: Vec<_> = (0..5).map(|serial| bulky_point(serial, 20_000)).collect();
    let record = |point| Record::to(OUT).key(b"device").payload(point);
    send(&forwarder, sent.iter().map(String::as_bytes).map(record));
    wait_until("the letters", || pulsar.read(&letters).len() >= sent.len());

    let letters = compacted(&pulsar, &letters);
    assert_eq!(letters.len(), sent.len());
    let bodies: BTreeSet<_> = letters.iter().flat_map(points_in).collect();
    assert_eq!(bodies, sent.iter().cloned().collect());
    assert!((letters.iter()).all(|it| it.header("sdp-dead-key") == Some("device")));
}
