//! A hub that is at its limits.

use std::time::{Duration, Instant};

use sdp_harness::{Broker, EventHub, Forwarder, points, wait_for, wait_until};
use serde_json::json;

use super::Site;

#[test]
fn throttling_keeps_the_link_and_the_token_and_slows_sends_down() {
    const THROTTLED_FOR: Duration = Duration::from_secs(7);
    let mut site = Site::new();
    let config = site.with_client_secret(EventHub::CLIENT_SECRET);
    let config = config.publisher("out", "send-timeout-ms: 3000");
    let forwarder = Forwarder::run(&config.batching(10, 50));
    let sent = points(0..200);
    forwarder.send(&sent[..10]);
    forwarder.wait_drained("out");
    let opened = |site: &Site| (site.namespace.count("connections"), site.count("links"));
    let before = opened(&site);

    site.namespace.set_throttled(&site.hub, true);
    let started = Instant::now();
    forwarder.send(&sent[10..]);
    forwarder.wait_log("Event Hubs is throttling");
    wait_until("two send timeouts", || started.elapsed() > THROTTLED_FOR);
    site.namespace.set_throttled(&site.hub, false);

    site.report(&forwarder, &sent).assert_exactly_once();
    assert_eq!(opened(&site), before);
    assert_eq!(site.namespace.count("tokenRequests"), 1);
    let tries = site.count("refusedTransfers");
    assert!(
        (2..=10 + started.elapsed().as_secs()).contains(&tries),
        "{tries}"
    );
}

#[test]
fn a_busy_hub_is_left_alone_for_as_long_as_it_asks() {
    const WAIT: Duration = Duration::from_secs(4);
    let site = Site::new();
    site.configure(json!({"script": ["busy"], "busyWaitS": WAIT.as_secs()}));
    let forwarder = Forwarder::run(&site.config().batching(10, 50));
    let (sent, started) = (points(0..100), Instant::now());
    forwarder.send(&sent);
    wait_until("a second try", || site.count("transfers") > 0);
    assert!(started.elapsed() >= WAIT, "{:?}", started.elapsed());
    site.report(&forwarder, &sent).assert_exactly_once();
    assert_eq!(site.namespace.count("connections"), 1);
}

#[test]
fn status_says_when_one_partitions_rate_is_the_limit_and_what_lifts_it() {
    let site = Site::new();
    site.configure(json!({"partitionBytesPerSecond": 1_000_000}));
    let forwarder = Forwarder::run(&site.config().batching(100, 50));
    let mut next = 0;
    let status = wait_for("status to name the limit", || {
        if forwarder.status("out").queued_points < 8000 {
            forwarder.send(&points(next..next + 4000));
            next += 4000;
        }
        let status = forwarder.admin(&["status"]).stdout;
        status.contains("1 MB/s").then_some(status)
    });
    for setting in ["batch-lanes", "batch-compression: gzip"] {
        assert!(status.contains(setting), "{status}");
    }
    assert_eq!(forwarder.status("out").last_error, None);
}
