//! A renewal of the token that goes wrong while points flow.

use std::time::Duration;

use sdp_harness::{EventHub, Forwarder, Load, wait_until};
use serde_json::json;

use super::{Site, assert_says};

/// The next tokens that are put meet `fates`. The send timeout is longer than a token lasts.
fn flows_on_after(fates: &[&str]) -> Site {
    let site = Site::new();
    let namespace = &site.namespace;
    namespace.configure(json!({"tokenLifetimeS": 10}));
    let forwarder = Forwarder::run(&site.with_client_secret(EventHub::CLIENT_SECRET));
    let load = Load::start(forwarder.http(), 1, 5, Duration::from_millis(100));
    wait_until("a first delivery", || site.count("events") > 0);
    namespace.configure(json!({"putTokenScript": fates}));
    let taken = namespace.count("takenTokens");
    wait_until("a new token", || namespace.count("takenTokens") > taken);
    let events = site.count("events");
    wait_until("more deliveries", || site.count("events") > events);
    let checker = load.finish();
    forwarder.wait_drained("out");
    checker.check(&site.events()).assert_at_least_once();

    let log = forwarder.log();
    assert_says(&log, "no answer to the renewal of the token");
    assert!(!log.contains("credentials"), "{log}");
    site
}

#[test]
fn an_unanswered_renewal_is_repeated_and_its_late_answer_is_not_taken_for_the_next() {
    let site = flows_on_after(&["refused-late"]);
    assert_eq!(site.namespace.count("connections"), 1);
    assert_eq!(site.namespace.count("expiredSends"), 0);
}

#[test]
fn a_connection_that_leaves_two_renewals_unanswered_is_replaced() {
    let site = flows_on_after(&["unanswered", "unanswered"]);
    assert_eq!(site.namespace.count("connections"), 2);
}
