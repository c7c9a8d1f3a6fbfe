//! A topic that nobody has subscribed to yet.

use sdp_harness::{Broker, Checker, Forwarder, Pulsar, points};

use super::{OUT, config, wait_error_with};

#[test]
fn the_initial_subscription_keeps_every_point_for_a_consumer_that_comes_later() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(2);
    let config = config(&pulsar, &topic).sdp("batch-lanes: 2");
    let forwarder =
        Forwarder::run(&config.publisher(OUT, "producer:\n  initialSubscriptionName: late"));
    let sent = points(0..200);
    forwarder.send(&sent);
    wait_error_with(&forwarder, "needs `consume`");

    pulsar.allow_consuming();
    forwarder.wait_drained(OUT);
    let messages = pulsar.consume(&topic, "late", pulsar.read(&topic).len());
    Checker::of(&sent).check(&messages).assert_exactly_once();
}
