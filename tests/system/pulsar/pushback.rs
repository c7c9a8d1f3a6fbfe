//! A broker that works, and wants less.

use reqwest::Method;
use sdp_harness::{Broker, Checker, Forwarder, Pulsar, bulky_point, points};
use serde_json::{Value, json};

use super::{OUT, config, wait_error_with};

/// The first batch uses up twelve seconds of the topic's rate, which is two send timeouts.
#[test]
fn a_throttled_producer_keeps_its_socket_beyond_the_send_timeout() {
    let mut pulsar = Pulsar::clustered();
    let topic = pulsar.create_topic(1);
    pulsar.set_throttled(&topic, true);
    let forwarder =
        Forwarder::run(&config(&pulsar, &topic).publisher(OUT, "send-timeout-ms: 6000"));
    let sent = [vec![bulky_point(0, 13 * 4096)], points(1..2)].concat();
    forwarder.send(&sent[..1]);
    forwarder.wait_drained(OUT);

    let connections = pulsar.proxy().connections();
    forwarder.send(&sent[1..]);
    wait_error_with(&forwarder, "is throttling the producer");
    forwarder.wait_drained(OUT);
    assert_eq!(pulsar.proxy().connections(), connections);
    let report = Checker::of(&sent).check(&pulsar.read(&topic));
    report.assert_exactly_once();
}

#[test]
fn a_full_backlog_quota_holds_points_until_it_is_raised() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    pulsar.topic_admin(Method::PUT, &topic, "/subscription/slow", Value::Null);
    let set_quota = |bytes: u64| {
        let quota = json!({"limitSize": bytes, "policy": "producer_request_hold"});
        pulsar.set_for_namespace("backlogQuota", quota);
    };
    set_quota(1024);
    let mut forwarder = Forwarder::run(&config(&pulsar, &topic));
    let sent = points(0..40);
    forwarder.send(&sent[..20]);
    forwarder.wait_drained(OUT);

    // The broker refuses a new producer at once, and closes an open one only within a minute.
    forwarder.restart();
    forwarder.send(&sent[20..]);
    wait_error_with(&forwarder, "ProducerBlockedQuotaExceeded");
    assert_eq!(forwarder.execute(&["check", "--connect"]).code, Some(1));
    set_quota(1 << 30);
    forwarder.wait_drained(OUT);
    let report = Checker::of(&sent).check(&pulsar.read(&topic));
    report.assert_exactly_once();
}
