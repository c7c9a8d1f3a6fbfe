//! What goes first once the broker answers again.

use sdp_harness::{Broker, Checker, Config};

use super::scene::OUT;
use crate::fresh_first::{Scene, assert_all_arrived};

pub fn with_fresh_first_new_points_go_ahead_of_a_backlog(broker: &mut dyn Broker) {
    let topic = broker.create_topic(1);
    let config = Config::new().batching(10, 50);
    let mut scene = Scene::with_backlog(config.publish_to(OUT, broker, &topic), 3000);
    scene.resume();
    let fresh = scene.send_fresh();
    let meanwhile = broker.read(&topic);
    let arrived = |points| Checker::of(points).check(&meanwhile).arrived;
    assert_eq!((arrived(&fresh), arrived(&scene.sent[2990..3000])), (10, 0));

    scene.drain_at_full_speed();
    assert_all_arrived(&scene.sent, &broker.read(&topic));
}
