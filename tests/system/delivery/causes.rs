//! What status and the log say when points wait.

use sdp_harness::{
    Broker, Config, EventHub, Forwarder, Kafka, Pulsar, point, points, wait_for, wait_until,
};

use crate::topic::OUT;

#[test]
fn a_rate_limit_of_our_own_is_named_as_the_bottleneck() {
    for (key, value) in [
        ("max-messages-per-second", 20),
        ("max-bytes-per-second", 8000),
    ] {
        let config = Config::new().publish_to_file(OUT);
        let forwarder = Forwarder::run(&config.publisher(OUT, &format!("{key}: {value}")));
        assert_eq!(forwarder.status(OUT).bottleneck, None);
        forwarder.send(&points(0..400));
        let bottleneck = wait_for("a bottleneck", || {
            let status = forwarder.status(OUT);
            assert!(status.queued_points > 0, "it drained, and none was named");
            status.bottleneck
        });
        assert!(bottleneck.contains(key), "{bottleneck}");
    }
}

/// Only one partition has a point to fail with, but the fault is not that partition's.
fn assert_a_whole_outage_reads_as_whole(broker: &mut dyn Broker) {
    let topic = broker.create_topic(3);
    let config = Config::new().publish_to(OUT, broker, &topic);
    let forwarder = Forwarder::run(&config.publisher(OUT, "send-timeout-ms: 5000"));
    forwarder.send(&points(0..16));
    forwarder.wait_drained(OUT);
    let log_before = forwarder.log().len();

    broker.stop();
    forwarder.send(&[point(16)]);
    wait_until("the outage to be shown", || {
        let metrics = forwarder.metrics();
        let blamed = metrics.lines().find(|it| it.contains("partition_failing{"));
        assert_eq!(blamed, None);
        forwarder.status(OUT).state == "retrying"
    });
    let (error, log) = (forwarder.wait_error(OUT), forwarder.log());
    assert!(!error.starts_with("partition"), "{error}");
    let blames_one = |at| log[log_before..].contains(&format!("partition {at}: "));
    assert!(!(0..3).any(blames_one), "{log}");
}

#[test]
fn a_whole_outage_of_kafka_reads_as_whole_from_the_first() {
    assert_a_whole_outage_reads_as_whole(&mut Kafka::shared());
}

#[test]
fn a_whole_outage_of_pulsar_reads_as_whole_from_the_first() {
    assert_a_whole_outage_reads_as_whole(&mut Pulsar::shared());
}

#[test]
fn a_whole_outage_of_event_hubs_reads_as_whole_from_the_first() {
    assert_a_whole_outage_reads_as_whole(&mut EventHub::new());
}
