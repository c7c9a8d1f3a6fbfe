//! Every way in which the service can fail to accept a transfer.

use std::fs;

use sdp_harness::{Broker, Checker, Forwarder, Mode, bulky_point, point, points, wait_until};
use serde_json::json;

use super::{Site, wait_cause};

/// The first transfer meets `outcome`. Nothing may be lost, and nothing may overtake it.
fn is_resent_after(outcome: &str) -> Forwarder {
    let site = Site::new();
    site.configure(json!({"script": [outcome]}));
    site.configure(json!({"maxBytes": 20_000}));
    // Longer than the test's patience, so a timeout cannot be what mends it.
    let config = site.config().batching(10, 50);
    let forwarder = Forwarder::run(&config.publisher("out", "send-timeout-ms: 600000"));
    let sent = points(0..200);
    forwarder.send(&sent);
    site.report(&forwarder, &sent).assert_exactly_once();
    assert_eq!(site.count("refusedTransfers"), 1);
    forwarder
}

#[test]
fn a_transfer_refused_as_busy_is_resent() {
    is_resent_after("busy").wait_log("Event Hubs is throttling");
}

#[test]
fn a_released_transfer_is_not_acked() {
    is_resent_after("released");
}

#[test]
fn a_modified_transfer_is_not_acked() {
    is_resent_after("modified");
}

#[test]
fn a_transfer_settled_without_an_outcome_is_not_acked() {
    is_resent_after("settled-without-outcome");
}

#[test]
fn an_unknown_rejection_is_retried_and_makes_no_dead_letter() {
    let forwarder = is_resent_after("internal-error");
    assert_eq!(forwarder.status("out").dead_points, 0);
}

#[test]
fn a_socket_dropped_during_a_transfer_is_noticed_without_waiting_for_the_timeout() {
    is_resent_after("dropped");
}

#[test]
fn a_link_detached_during_a_transfer_is_noticed_without_waiting_for_the_timeout() {
    is_resent_after("detached");
}

#[test]
fn a_transfer_left_unanswered_or_on_a_detached_link_is_resent_after_the_timeout() {
    let site = Site::new();
    site.configure(json!({"script": ["unanswered", "detached"]}));
    let forwarder = Forwarder::run(&site.config().publisher("out", "send-timeout-ms: 3000"));
    let sent = points(0..50);
    forwarder.send(&sent);
    site.report(&forwarder, &sent).assert_at_least_once();
    assert_eq!(site.count("refusedTransfers"), 2);
}

#[test]
fn a_connection_that_answers_everything_with_an_internal_error_is_replaced() {
    let site = Site::new();
    let forwarder = Forwarder::run(&site.config().publisher("out", "send-timeout-ms: 3000"));
    let sent = points(0..501);
    forwarder.send(&sent[..1]);
    forwarder.wait_drained("out");
    let connections = site.namespace.count("connections");
    (site.namespace).configure(json!({"sickConnections": connections}));
    forwarder.send(&sent[1..]);
    wait_cause(&forwarder, "The service failed");
    site.report(&forwarder, &sent).assert_exactly_once();
}

#[test]
fn a_panic_in_the_crate_is_retried() {
    let site = Site::new();
    // The crate's dates end with the year 9999.
    site.configure(json!({"createdAtMs": 8_000_000_000_000_000_u64}));
    let forwarder = Forwarder::run(&site.config());
    let sent = points(0..50);
    forwarder.send(&sent);
    forwarder.wait_log("the Event Hubs client panicked");
    site.configure(json!({"createdAtMs": 0}));
    site.report(&forwarder, &sent).assert_exactly_once();
}

#[test]
fn connections_given_up_in_silence_leave_no_thread_or_socket_behind() {
    let mut site = Site::new();
    let forwarder = Forwarder::run(&site.config().publisher("out", "send-timeout-ms: 2000"));
    let process = format!("/proc/{}", forwarder.pid());
    let held = || {
        let entries = |folder| {
            fs::read_dir(format!("{process}/{folder}"))
                .unwrap()
                .flatten()
        };
        let threads = entries("task")
            .filter_map(|task| fs::read_to_string(task.path().join("comm")).ok())
            .filter(|name| name.trim() == "eventhub");
        let sockets = entries("fd")
            .filter_map(|file| fs::read_link(file.path()).ok())
            .filter(|target| target.to_string_lossy().starts_with("socket:"));
        (threads.count(), sockets.count())
    };
    let sent = points(0..2);
    forwarder.send(&sent[..1]);
    forwarder.wait_drained("out");
    let (_, sockets) = held();

    // One connection is given up during a transfer, and the next ones while they connect.
    let proxy = site.namespace.proxy();
    let connections = proxy.connections();
    proxy.set(Mode::SwallowAnswers);
    forwarder.send(&sent[1..]);
    wait_until("three new tries", || proxy.connections() >= connections + 3);
    assert!(held().0 <= 2, "{:?}", held());
    proxy.set(Mode::Forward);

    site.report(&forwarder, &sent).assert_at_least_once();
    wait_until("one thread and no more sockets than before", || {
        let (threads, sockets_now) = held();
        threads == 1 && sockets_now <= sockets
    });
}

#[test]
fn batches_are_cut_to_the_links_limit_without_a_refusal() {
    let mut site = Site::new();
    site.namespace.limit_message_bytes(&site.hub, 256 * 1024);
    let forwarder = Forwarder::run(&site.config().batching(2000, 50));
    let sent = points(0..6000);
    forwarder.send(&sent);
    site.report(&forwarder, &sent).assert_exactly_once();
    assert_eq!(site.count("refusedTransfers"), 0);
}

#[test]
fn a_limit_below_what_the_link_says_costs_only_the_point_that_exceeds_it() {
    let site = Site::new();
    site.configure(json!({"maxBytes": 10_000, "advertisedBytes": 1_000_000}));
    let forwarder = Forwarder::run(&site.config());
    let small = points(0..400);
    forwarder.send(&[&small[..200], &[bulky_point(1000, 12_000)], &small[200..]].concat());
    site.report(&forwarder, &small).assert_exactly_once();
    assert_eq!(forwarder.status("out").dead_points, 1);
}

#[test]
fn a_point_above_the_links_limit_is_a_dead_letter_and_is_never_sent() {
    let mut site = Site::new();
    site.namespace.limit_message_bytes(&site.hub, 10_000);
    let forwarder = Forwarder::run(&site.config());
    forwarder.send(&[point(0), bulky_point(1, 12_000), point(2)]);
    forwarder.wait_drained("out");
    let report = Checker::of(&[point(0), point(2)]).check(&site.events());
    report.assert_exactly_once();
    assert_eq!(forwarder.status("out").dead_points, 1);
    assert_eq!(site.count("refusedTransfers"), 0);
}
