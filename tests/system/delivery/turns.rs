//! Publishers that take turns, as the memory does not let all of them deliver at once.

use std::time::Duration;

use sdp_harness::{Broker, Checker, Config, Forwarder, Splunk, points, wait_until};

const POINTS: usize = 100;

/// Two publishers have one turn between them in this much memory. Each is named as its index.
fn two_in_turns(splunk: &mut Splunk, settings: &str) -> (Forwarder, [String; 2]) {
    let indexes = [(); 2].map(|()| splunk.create_topic(1));
    let config = Config::new().batching(POINTS, 50);
    let mut config = config.forwarder("max-memory: 64MiB");
    for index in &indexes {
        config = (config.publish_to(index, splunk, index)).publisher(index, settings);
    }
    (Forwarder::run(&config), indexes)
}

#[test]
fn a_server_that_takes_longer_than_a_turn_to_ack_gets_each_point_once() {
    let mut splunk = Splunk::with_indexers(1);
    splunk.collector().ack_delay = Duration::from_secs(5);
    let (forwarder, indexes) = two_in_turns(&mut splunk, "");
    let sent = points(0..POINTS as u64);
    forwarder.send(&sent);
    wait_until("both queues to drain", || {
        let taken = splunk.collector().taken_events;
        assert!(taken <= 2 * POINTS, "{taken} events were sent");
        (forwarder.statuses().iter()).all(|status| status.queued_points == 0)
    });
    for index in &indexes {
        let report = Checker::of(&sent).check(&splunk.read(index));
        report.assert_exactly_once();
    }
}

#[test]
fn a_server_that_never_acks_is_reported() {
    let mut splunk = Splunk::with_indexers(1);
    splunk.collector().is_indexing = false;
    let (forwarder, _) = two_in_turns(&mut splunk, "send-timeout-ms: 5000");
    forwarder.send(&points(0..POINTS as u64));
    wait_until("health to name the silence", || {
        let taken = splunk.collector().taken_events;
        let health = forwarder.admin(&["health"]);
        let is_reported = health.code == Some(1) && health.stdout.contains("send-timeout-ms");
        assert!(
            is_reported || taken <= 4 * POINTS,
            "{taken} events were sent, and health says: {}",
            health.stdout
        );
        is_reported
    });
}
