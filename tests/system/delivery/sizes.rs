//! Large messages, which test the broker's limit and the forwarder's memory.

use sdp_harness::{Broker, Checker, Config, Forwarder, Kafka, Pulsar, bulky_point, points};

use super::{RETAIN, start_replay};
use crate::topic::OUT;

#[test]
fn no_point_overtakes_a_batch_that_pulsar_refuses_as_too_large() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    pulsar.limit_message_bytes(&topic, 100_000);
    let config = Config::new().batching(100, 200);
    let forwarder = Forwarder::run(&config.publish_to(OUT, &pulsar, &topic));
    let mut sent = points(0..3000);
    for (serial, point) in (1500..).zip(&mut sent[1500..1600]) {
        *point = bulky_point(serial as u64, 1500);
    }
    // A backlog fills the window, so that later batches would be in flight behind the large one.
    forwarder.admin(&["pause", OUT]);
    forwarder.send(&sent);
    forwarder.admin(&["resume", OUT]);
    forwarder.wait_drained(OUT);

    assert!(forwarder.metric(&["splits_total"]) > 0.0);
    let report = Checker::of(&sent).check(&pulsar.read(&topic));
    report.assert_exactly_once();
}

#[test]
fn four_replays_at_once_stay_within_the_least_memory() {
    let mut kafka = Kafka::shared();
    let topics = [(); 4].map(|()| kafka.create_topic(4));
    let mut config = Config::new()
        .batching(100, 50)
        .forwarder("max-memory: 64MiB")
        .queue(RETAIN);
    for topic in &topics {
        config = config.publish_to(topic, &kafka, topic);
    }
    let forwarder = Forwarder::run(&config);
    let sent: Vec<_> = (0..32).map(|serial| bulky_point(serial, 990_000)).collect();
    let (retained, live) = sent.split_at(24);
    retained.chunks(4).for_each(|part| forwarder.send(part));
    assert_eq!(forwarder.admin(&["drain"]).code, Some(0));

    let replays = (topics.each_ref()).map(|topic| start_replay(&forwarder, topic));
    live.chunks(4).for_each(|part| forwarder.send(part));
    for mut replay in replays {
        assert!(replay.wait().success());
    }
    assert_eq!(forwarder.admin(&["drain"]).code, Some(0));
    let peak_mib = forwarder.peak_memory_bytes() >> 20;
    println!("{peak_mib} of 64 MiB");
    assert!(peak_mib < 64, "{peak_mib} MiB");
    for topic in &topics {
        let report = Checker::of(&sent).check(&kafka.read(topic));
        report.assert_at_least_once();
        assert!(report.duplicates >= retained.len(), "{report:?}");
    }
}
