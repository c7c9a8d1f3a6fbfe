//! The ways in which Pulsar, or its client crate, could lose a message or never take it.

use std::time::Duration;

use reqwest::Method;
use sdp_harness::{
    Broker, Checker, Forwarder, Load, Mode, Pulsar, bulky_point, points, wait_until,
};
use serde_json::{Value, json};

use super::{OUT, assert_held, config, wait_error_with};

/// With a fixed producer name, the broker discards what is sent after the restart.
#[test]
fn a_deduplicating_topic_keeps_what_is_sent_after_a_restart() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    pulsar.set_policy(&topic, "deduplicationEnabled", true.into());
    wait_until("deduplication", || {
        pulsar.stats(&topic)["deduplicationStatus"] == "Enabled"
    });
    let mut forwarder = Forwarder::run(&config(&pulsar, &topic));
    let sent = points(0..220);
    forwarder.send(&sent[..200]);
    forwarder.wait_drained(OUT);

    forwarder.restart();
    let answer = forwarder.http().post("?ack=broker", sent[200..].join("\n"));
    assert_eq!(answer.status, 200, "{}", answer.body);
    Checker::of(&sent)
        .check(&pulsar.read(&topic))
        .assert_exactly_once();
}

/// Over this limit, unlike over a topic's, the broker just closes the connection.
#[test]
fn a_broker_that_comes_back_with_a_lower_limit_gets_smaller_messages() {
    let mut pulsar = Pulsar::private();
    let topic = pulsar.create_topic(1);
    let forwarder = Forwarder::run(&config(&pulsar, &topic));
    // The broker cannot read back a message from before that is over its new limit.
    let bytes = |serial| if serial < 20 { 1000 } else { 20_000 };
    let mut sent: Vec<_> = (0..100)
        .map(|serial| bulky_point(serial, bytes(serial)))
        .collect();
    sent[50] = bulky_point(50, 200_000);
    forwarder.send(&sent[..20]);
    forwarder.wait_drained(OUT);

    // The forwarder is idle, so only the crate could notice the restart.
    pulsar.limit_message_bytes(&topic, 100_000);
    forwarder.send(&sent[20..]);
    forwarder.wait_drained(OUT);

    sent.remove(50);
    Checker::of(&sent)
        .check(&pulsar.read(&topic))
        .assert_at_least_once();
    assert_eq!(forwarder.status(OUT).dead_points, 1);
}

#[test]
fn a_configured_limit_below_the_brokers_is_kept_to() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    let forwarder = Forwarder::run(
        &config(&pulsar, &topic).publisher(OUT, "producer:\n  maxMessageSize: 4000"),
    );
    let sent = points(0..100);
    forwarder.send(&sent);
    forwarder.wait_drained(OUT);

    let messages = pulsar.read(&topic);
    Checker::of(&sent).check(&messages).assert_exactly_once();
    assert!(messages.iter().all(|message| message.body().len() < 4000));
}

/// Left to itself, the crate would reconnect and resend until the send timed out.
#[test]
fn a_lost_connection_is_reported_without_waiting_for_the_timeout() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    let forwarder =
        Forwarder::run(&config(&pulsar, &topic).publisher(OUT, "send-timeout-ms: 600000"));
    let sent = points(0..40);
    forwarder.send(&sent[..20]);
    forwarder.wait_drained(OUT);

    pulsar.proxy().set(Mode::SwallowAnswers);
    forwarder.send(&sent[20..]);
    wait_until("the unanswered batch", || pulsar.read(&topic).len() == 2);
    pulsar.stop();
    wait_error_with(&forwarder, "refused");
    pulsar.start();
    forwarder.wait_drained(OUT);

    let report = Checker::of(&sent).check(&pulsar.read(&topic));
    report.assert_at_least_once();
    assert_eq!(report.duplicates, 20);
}

#[test]
fn order_holds_while_a_topic_is_unloaded_again_and_again() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(2);
    let forwarder = Forwarder::run(&config(&pulsar, &topic).sdp("enable-batching: false"));
    let load = Load::start(forwarder.http(), 2, 20, Duration::from_millis(30));
    for _ in 0..4 {
        let goal = forwarder.status(OUT).delivered_points + 100;
        wait_until("more deliveries", || {
            forwarder.status(OUT).delivered_points > goal
        });
        pulsar.topic_admin(Method::PUT, &topic, "/unload", Value::Null);
    }
    let checker = load.finish();
    forwarder.wait_drained(OUT);
    checker.check(&pulsar.read(&topic)).assert_at_least_once();
}

#[test]
fn connections_that_time_out_leave_no_socket_or_producer_behind() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    let forwarder =
        Forwarder::run(&config(&pulsar, &topic).publisher(OUT, "send-timeout-ms: 3000"));
    let producers = |pulsar: &Pulsar| pulsar.stats(&topic)["publishers"].as_array().unwrap().len();
    let sockets = || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", forwarder.pid())).unwrap();
        let targets = files
            .flatten()
            .filter_map(|file| file.path().read_link().ok());
        targets
            .filter(|target| target.to_string_lossy().starts_with("socket:"))
            .count()
    };
    let sent = points(0..40);
    forwarder.send(&sent[..20]);
    forwarder.wait_drained(OUT);
    let sockets_when_well = sockets();

    // First a send goes unanswered, then two logins.
    let connections = pulsar.proxy().connections();
    pulsar.set_silent(true);
    forwarder.send(&sent[20..]);
    wait_until("two more tries", || {
        pulsar.proxy().connections() >= connections + 2
    });
    pulsar.set_silent(false);
    forwarder.wait_drained(OUT);

    wait_until("the old sockets to close", || {
        sockets() <= sockets_when_well
    });
    wait_until("the old producers to go", || producers(&pulsar) == 1);
}

#[test]
fn a_missing_topic_is_named() {
    let pulsar = Pulsar::shared();
    assert_held(
        &config(&pulsar, "not-created"),
        &pulsar.topic_url("not-created"),
    );
}

#[test]
fn a_terminated_topic_holds_points_and_makes_no_dead_letter() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    let forwarder = Forwarder::run(&config(&pulsar, &topic));
    forwarder.send(&points(0..20));
    forwarder.wait_drained(OUT);

    pulsar.topic_admin(Method::POST, &topic, "/terminate", json!({}));
    forwarder.send(&points(20..40));
    wait_error_with(&forwarder, "TopicTerminatedError");
    let status = forwarder.status(OUT);
    assert_eq!((status.queued_points, status.dead_points), (20, 0));
}
