//! Every way in which a broker says "not now". None costs a point or makes a dead letter.

use std::time::Duration;

use sdp_harness::{Broker, Checker, Config, Forwarder, Load, Report, points, wait_until};

use super::scene::{OUT, drained, run};

fn impatient() -> Config {
    Config::new()
        .batching(20, 50)
        .publisher(OUT, "send-timeout-ms: 5000")
}

fn steady_load(forwarder: &Forwarder) -> Load {
    let load = Load::start(forwarder.http(), 2, 20, Duration::from_millis(100));
    wait_until("the first delivery", || {
        forwarder.status(OUT).delivered_points > 0
    });
    load
}

#[track_caller]
fn outcome(checker: &Checker, forwarder: &Forwarder, broker: &dyn Broker, topic: &str) -> Report {
    let report = checker.check(&drained(forwarder, broker, topic));
    let status = forwarder.status(OUT);
    assert_eq!((status.dead_points, status.dropped_points), (0, 0));
    report
}

/// A forwarder whose connection is up and idle, having delivered `first`.
fn connected(broker: &dyn Broker, topic: &str, first: &[String]) -> Forwarder {
    let forwarder = run(impatient(), broker, topic);
    forwarder.send(first);
    forwarder.wait_drained(OUT);
    wait_until("no error to be shown", || {
        forwarder.status(OUT).last_error.is_none()
    });
    forwarder
}

pub fn points_wait_for_a_broker_that_is_down_at_the_start(broker: &mut dyn Broker) {
    let topic = broker.create_topic(1);
    broker.stop();
    let forwarder = run(impatient(), broker, &topic);
    let sent = points(0..500);
    forwarder.send(&sent);
    forwarder.wait_error(OUT);
    assert_eq!(forwarder.status(OUT).queued_points, 500);

    broker.start();
    outcome(&Checker::of(&sent), &forwarder, broker, &topic).assert_at_least_once();
}

pub fn delivery_resumes_after_a_restart_mid_stream(broker: &mut dyn Broker) {
    let topic = broker.create_topic(2);
    let forwarder = run(impatient().sdp("batch-lanes: 2"), broker, &topic);
    let load = steady_load(&forwarder);

    broker.stop();
    forwarder.wait_error(OUT);
    load.wait_for_more(100);
    broker.start();
    load.wait_for_more(100);

    outcome(&load.finish(), &forwarder, broker, &topic).assert_at_least_once();
}

pub fn a_silent_broker_is_timed_out_and_tried_again(broker: &mut dyn Broker) {
    let topic = broker.create_topic(1);
    let sent = points(0..500);
    let forwarder = connected(broker, &topic, &sent[..100]);

    broker.set_silent(true);
    forwarder.send(&sent[100..]);
    forwarder.wait_error(OUT);
    assert_eq!(forwarder.status(OUT).queued_points, 400);

    broker.set_silent(false);
    outcome(&Checker::of(&sent), &forwarder, broker, &topic).assert_at_least_once();
}

pub fn a_throttling_broker_only_delays_points(broker: &mut dyn Broker) {
    let topic = broker.create_topic(1);
    // With more in flight, a batch that is refused as "busy" may be overtaken.
    let forwarder = run(
        impatient().publisher(OUT, "max-in-flight: 1"),
        broker,
        &topic,
    );
    let load = steady_load(&forwarder);

    broker.set_throttled(&topic, true);
    wait_until("the throttle to hold points back", || {
        forwarder.status(OUT).oldest_age_ms > Some(4000)
    });
    let checker = load.finish();
    broker.set_throttled(&topic, false);

    outcome(&checker, &forwarder, broker, &topic).assert_at_least_once();
}

pub fn refused_credentials_hold_points_until_they_work_again(broker: &mut dyn Broker) {
    let topic = broker.create_topic(1);
    let sent = points(0..500);
    let forwarder = connected(broker, &topic, &sent[..100]);

    broker.set_refusing_credentials(true);
    forwarder.send(&sent[100..]);
    wait_until("an error that blames the login", || {
        let error = forwarder.status(OUT).last_error.unwrap_or_default();
        error.to_lowercase().contains("auth")
    });
    assert_eq!(forwarder.status(OUT).queued_points, 400);

    broker.set_refusing_credentials(false);
    outcome(&Checker::of(&sent), &forwarder, broker, &topic).assert_at_least_once();
}
