//! A Splunk that turns busy in the middle of a request, and keeps the events before that place.

use sdp_harness::{Broker, Checker, Forwarder, Splunk, points};

use super::{OUT, assert_each_once, configure, wait_taken};

/// Its queue is empty again by the next request.
const AT_ONCE: usize = 1 << 40;

/// Returns how many events Splunk got twice.
fn deliver(splunk: &mut Splunk, settings: &str, count: u64) -> usize {
    let (config, index) = configure(splunk, 1000, settings);
    let (forwarder, sent) = (Forwarder::run(&config), points(0..count));
    forwarder.send(&sent);
    forwarder.wait_drained(OUT);
    let report = Checker::of(&sent).check(&splunk.read(&index));
    report.assert_at_least_once();
    splunk.collector().taken_events - sent.len()
}

#[test]
fn with_acknowledgement_none_it_goes_on_where_splunk_stopped() {
    for (max_events, events_per_second) in [(600, AT_ONCE), (250, 3000)] {
        let mut splunk = Splunk::with_indexers(1);
        splunk.collector().has_acks = false;
        splunk.limit_queue(max_events, events_per_second);
        assert_eq!(deliver(&mut splunk, "acknowledgement: none", 3000), 0);
    }
}

#[test]
fn with_acknowledgement_requests_shrink_until_they_fit() {
    let mut splunk = Splunk::with_indexers(1);
    splunk.limit_queue(600, AT_ONCE);
    assert_eq!(deliver(&mut splunk, "", 3000), 600);
}

#[test]
fn a_queue_that_stays_full_gets_few_events_twice() {
    let mut splunk = Splunk::with_indexers(1);
    splunk.limit_queue(700, 3000);
    let doubled = deliver(&mut splunk, "", 10_000);
    // The first request alone costs 700.
    assert!(doubled < 1700, "{doubled}");
}

#[test]
fn the_place_where_splunk_stopped_outlives_a_restart() {
    let mut splunk = Splunk::with_indexers(1);
    splunk.collector().has_acks = false;
    splunk.limit_queue(300, 0);
    let (config, index) = configure(&mut splunk, 1000, "acknowledgement: none");
    let (mut forwarder, sent) = (Forwarder::run(&config), points(0..1000));
    forwarder.send(&sent);
    wait_taken(&splunk, 300);
    assert!(forwarder.wait_error(OUT).contains("Server is busy"));
    forwarder.stop();
    splunk.collector().queue = None;
    forwarder.start();
    forwarder.wait_drained(OUT);
    assert_each_once(&splunk, &index, &sent);
}
