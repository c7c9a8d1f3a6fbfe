//! What arrives when all is well.

use std::collections::{BTreeMap, BTreeSet};

use sdp_harness::{Broker, Checker, Config, Message, bulky_point, points, points_in, wait_until};

use super::scene::{FOR_EVER_MS, OUT, drained, run};

fn bodies(messages: &[Message]) -> Vec<String> {
    let text = |message: &Message| String::from_utf8_lossy(message.body()).into_owned();
    messages.iter().map(text).collect()
}

fn arrays(points: &[String], size: usize) -> Vec<String> {
    points
        .chunks(size)
        .map(|batch| format!("[{}]", batch.join(",")))
        .collect()
}

pub fn a_batch_goes_out_when_it_has_its_count(broker: &mut dyn Broker) {
    let topic = broker.create_topic(1);
    let forwarder = run(Config::new().batching(10, FOR_EVER_MS), broker, &topic);
    let sent = points(0..35);
    forwarder.send(&sent);

    wait_until("three full batches", || {
        forwarder.status(OUT).delivered_points >= 30
    });
    let messages = broker.read(&topic);
    assert_eq!(bodies(&messages), arrays(&sent[..30], 10));
    Checker::of(&sent[..30])
        .check(&messages)
        .assert_exactly_once();
    assert_eq!(forwarder.status(OUT).queued_points, 5);
}

pub fn a_batch_goes_out_before_it_passes_its_bytes(broker: &mut dyn Broker) {
    let topic = broker.create_topic(1);
    let config = Config::new()
        .batching(1000, FOR_EVER_MS)
        .sdp("batch-max-bytes: 35000");
    let forwarder = run(config, broker, &topic);
    let sent: Vec<_> = (0..10).map(|serial| bulky_point(serial, 10_000)).collect();
    forwarder.send(&sent);

    wait_until("three full batches", || {
        forwarder.status(OUT).delivered_points >= 9
    });
    let messages = broker.read(&topic);
    let counts: Vec<_> = messages
        .iter()
        .map(|message| points_in(message).len())
        .collect();
    assert_eq!(counts, [3, 3, 3]);
    Checker::of(&sent[..9])
        .check(&messages)
        .assert_exactly_once();
}

pub fn a_lone_point_goes_out_when_the_wait_is_over(broker: &mut dyn Broker) {
    let topic = broker.create_topic(1);
    let forwarder = run(Config::new().batching(1000, 200), broker, &topic);
    let sent = points(0..1);
    forwarder.send(&sent);

    let messages = drained(&forwarder, broker, &topic);
    assert_eq!(bodies(&messages), arrays(&sent, 1));
    Checker::of(&sent).check(&messages).assert_exactly_once();
}

pub fn with_batching_off_each_point_is_a_keyed_message(broker: &mut dyn Broker) {
    let topic = broker.create_topic(3);
    let forwarder = run(Config::new().sdp("enable-batching: false"), broker, &topic);
    let sent = points(0..2500);
    forwarder.send(&sent);

    let messages = drained(&forwarder, broker, &topic);
    Checker::of(&sent).check(&messages).assert_exactly_once();
    for message in &messages {
        let point: serde_json::Value = serde_json::from_slice(message.body()).unwrap();
        let key = format!("{}:{}", point["deviceId"], point["objectId"]);
        assert_eq!(message.key.as_deref(), Some(key.as_bytes()));
    }
    let partitions: BTreeSet<_> = messages.iter().map(|message| message.partition).collect();
    assert!(partitions.len() > 1, "every key went to {partitions:?}");
}

pub fn with_batching_off_points_go_in_bulk_all_the_same(broker: &mut dyn Broker) {
    let topic = broker.create_topic(1);
    let forwarder = run(Config::new().sdp("enable-batching: false"), broker, &topic);
    let sent = points(0..2500);
    forwarder.send(&sent);

    let messages = drained(&forwarder, broker, &topic);
    assert_eq!(bodies(&messages), arrays(&sent, 1000));
    Checker::of(&sent).check(&messages).assert_exactly_once();
}

pub fn each_lane_keeps_to_a_partition_of_its_own(broker: &mut dyn Broker) {
    let topic = broker.create_topic(4);
    let config = Config::new().batching(20, 100).sdp("batch-lanes: 4");
    let mut forwarder = run(config, broker, &topic);
    let sent = points(0..1000);
    forwarder.send(&sent[..500]);
    forwarder.wait_drained(OUT);
    // The checker fails a key that changes its partition here.
    forwarder.restart();
    forwarder.send(&sent[500..]);

    let messages = drained(&forwarder, broker, &topic);
    Checker::of(&sent).check(&messages).assert_exactly_once();
    let mut partitions_of_stream = BTreeMap::<_, BTreeSet<_>>::new();
    for message in &messages {
        let stream = message.batch_id().unwrap().rsplitn(3, ':').last();
        partitions_of_stream
            .entry(stream)
            .or_default()
            .insert(message.partition);
    }
    assert_eq!(partitions_of_stream.len(), 8, "four lanes, started twice");
    assert!(
        partitions_of_stream
            .values()
            .all(|partitions| partitions.len() == 1)
    );
    let used: BTreeSet<_> = partitions_of_stream.values().flatten().collect();
    assert_eq!(used.len(), 4, "{partitions_of_stream:?}");
}
