//! Several hosts in `serviceUrl`, and partitions that are added.

use std::time::Duration;

use reqwest::Method;
use sdp_harness::{Broker, Forwarder, Load, Mode, Proxy, Pulsar, wait_until};

use super::played::played_broker;
use super::{OUT, assert_delivers, assert_held, config, with_hosts};

#[test]
fn hosts_are_tried_in_turn_past_a_closed_one_and_a_silent_one() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(3);
    // Each of them answers a lookup with the address of the broker, which is another.
    let [mut closed, mut silent, mut good] = [(); 3].map(|()| Proxy::to(pulsar.proxy().address()));
    closed.set(Mode::Refuse);
    silent.set(Mode::BlackHole);
    let hosts = [&closed, &silent, &good].map(Proxy::address);
    let config = with_hosts(config(&pulsar, &topic), &hosts);
    let config = config.publisher(OUT, "send-timeout-ms: 600000");
    assert_delivers(&config.clone().sdp("batch-lanes: 3"), &pulsar, &topic);
    assert!(silent.connections() >= 1);
    assert!(silent.connections() < good.connections());

    silent.set(Mode::Refuse);
    good.set(Mode::Refuse);
    let log = assert_held(&config, "refused");
    for host in [closed, silent, good] {
        assert!(log.contains(&host.address().to_string()), "{log}");
    }
}

#[test]
fn a_host_that_takes_the_login_and_then_is_silent_or_sick_is_passed() {
    let mut pulsar = Pulsar::shared();
    for is_silent in [true, false] {
        let topic = pulsar.create_topic(1);
        let (first, requests) = played_broker(is_silent);
        let config = with_hosts(config(&pulsar, &topic), &[first, pulsar.proxy().address()]);
        let config = config.publisher(OUT, "send-timeout-ms: 600000");
        assert_delivers(&config, &pulsar, &topic);
        assert!(requests.try_iter().count() >= 2);
    }
}

#[test]
fn lanes_spread_to_partitions_that_are_added() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(2);
    let config = config(&pulsar, &topic).sdp("batch-lanes: 4");
    let often = "producer:\n  autoUpdatePartitionsIntervalSeconds: 1";
    let forwarder = Forwarder::run(&config.publisher(OUT, often));
    let load = Load::start(forwarder.http(), 1, 16, Duration::from_millis(100));
    wait_until("a first delivery", || {
        forwarder.status(OUT).delivered_points > 0
    });
    pulsar.topic_admin(Method::POST, &topic, "/partitions", 4.into());
    wait_until("a new partition to be used", || {
        (pulsar.read(&topic).iter()).any(|message| message.partition >= 2)
    });
    let checker = load.finish();
    forwarder.wait_drained(OUT);
    let report = checker.check(&pulsar.read(&topic));
    assert_eq!((report.lost, report.duplicates), (0, 0));
}
