//! Single points, where an old value could erase a new one.

use sdp_harness::{Broker, Checker, Config, EventHub, Kafka, Pulsar, wait_until};

use super::scene::{Scene, assert_all_arrived};
use crate::topic::{OUT, Topic};

const LIMIT: &str = "max-messages-per-second: 50";
const KEEPS_TO_ORDER: &str = "`backlog: fresh-first` is ignored";

#[test]
fn single_points_go_first_to_a_topic_that_is_not_compacted() {
    let topic = Topic::on(Kafka::shared(), 3);
    let mut scene = Scene::slowed_by(LIMIT, topic.config(), 1500);
    let checked = scene.forwarder.execute(&["check", "--connect"]);
    assert!(
        checked.code == Some(0) && !checked.stdout.contains(KEEPS_TO_ORDER),
        "{checked:?}"
    );
    scene.resume();
    scene.send_fresh();
    scene.drain_at_full_speed();
    assert_eq!(assert_all_arrived(&scene.sent, &topic.read()).duplicates, 0);
}

fn assert_keeps_to_order(broker: &dyn Broker, topic: &str) {
    let config = Config::new().publish_to(OUT, broker, topic);
    let mut scene = Scene::slowed_by(LIMIT, config, 1500);
    let checked = scene.forwarder.execute(&["check", "--connect"]);
    assert!(
        checked.code == Some(0) && checked.stdout.contains(KEEPS_TO_ORDER),
        "{checked:?}"
    );
    scene.resume();
    let fresh = scene.next_points(16);
    scene.forwarder.send(&fresh);
    let enough = scene.forwarder.status(OUT).delivered_points + 60;
    wait_until("the new points to have had their chance", || {
        scene.forwarder.status(OUT).delivered_points >= enough
    });
    let status = scene.forwarder.status(OUT);
    assert!(status.queued_points > 100, "{status:?}");
    assert_eq!(status.overtaken_points, 0);

    scene.drain_at_full_speed();
    let report = Checker::of(&scene.sent).check(&broker.read(topic));
    report.assert_exactly_once();
}

#[test]
fn single_points_keep_their_order_to_a_compacted_kafka_topic() {
    let topic = Topic::new();
    (topic.kafka).configure_topic(&topic.name, "cleanup.policy", "compact");
    assert_keeps_to_order(&topic.kafka, &topic.name);
}

#[test]
fn single_points_keep_their_order_to_pulsar_which_can_compact_any_topic() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    assert_keeps_to_order(&pulsar, &topic);
}

#[test]
fn single_points_keep_their_order_to_event_hubs_which_does_not_tell() {
    let mut hubs = EventHub::new();
    let hub = hubs.create_topic(1);
    assert_keeps_to_order(&hubs, &hub);
}
