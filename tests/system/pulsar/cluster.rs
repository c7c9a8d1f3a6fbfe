//! Brokers that share a topic, and the addresses that they advertise.

use std::time::Duration;

use sdp_harness::{Broker, Forwarder, Load, Pulsar, wait_until};

use super::{OUT, assert_delivers, assert_held, config, with_hosts};

#[test]
fn no_point_is_lost_when_one_of_two_brokers_is_killed_under_load() {
    const PARTITIONS: u32 = 6;
    let mut pulsar = Pulsar::clustered();
    let topic = pulsar.create_topic(PARTITIONS);
    let survivor = pulsar.owner_of(&topic, 0);
    let victim = pulsar.add_broker();
    let config = with_hosts(config(&pulsar, &topic), &[victim.address(), survivor]);
    let forwarder = Forwarder::run(&config.sdp(&format!("batch-lanes: {PARTITIONS}")));
    let load = Load::start(forwarder.http(), 4, 40, Duration::from_millis(40));
    let wait_for_all_so_far = || {
        load.wait_for_more(1000);
        let accepted = load.acknowledged();
        wait_until("delivery to catch up", || {
            let status = forwarder.status(OUT);
            status.delivered_points >= accepted && status.oldest_age_ms < Some(1000)
        });
    };
    wait_for_all_so_far();
    let owners = || Vec::from_iter((0..PARTITIONS).map(|it| pulsar.owner_of(&topic, it)));
    assert!(owners().contains(&victim.address()) && owners().contains(&survivor));

    drop(victim);
    wait_for_all_so_far();
    let checker = load.finish();
    forwarder.wait_drained(OUT);
    assert_eq!(owners(), [survivor; PARTITIONS as usize]);
    checker.check(&pulsar.read(&topic)).assert_at_least_once();
}

#[test]
fn points_go_to_the_address_of_the_listener_that_is_named() {
    let mut pulsar = Pulsar::clustered();
    let topic = pulsar.create_topic(1);
    let (listener, bytes_before) = pulsar.outer_listener();
    let through = |name: &str| {
        config(&pulsar, &topic).publisher(OUT, &format!("client:\n  listenerName: {name}"))
    };
    assert_delivers(&through(listener), &pulsar, &topic);
    let stored: usize = pulsar.read(&topic).iter().map(|it| it.body().len()).sum();
    assert!(pulsar.outer_listener().1 - bytes_before > stored as u64);

    assert_held(&through("mistyped"), "mistyped listener");
}
