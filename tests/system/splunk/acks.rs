//! Waiting until events are indexed.

use sdp_harness::{Broker, Checker, Forwarder, Splunk, points, wait_until};

use super::{OUT, assert_each_once, configure, run, wait_taken};

#[test]
fn events_that_got_a_200_and_were_forgotten_arrive_in_the_end() {
    let mut splunk = Splunk::with_indexers(1);
    let (forwarder, index) = run(&mut splunk, "send-timeout-ms: 3000");
    let sent = points(0..1500);
    forwarder.send(&sent[..500]);
    forwarder.wait_drained(OUT);

    splunk.collector().is_indexing = false;
    forwarder.send(&sent[500..1000]);
    wait_until("a 200 for each", || splunk.collector().taken_events >= 1000);
    assert_eq!(forwarder.status(OUT).queued_points, 500);
    {
        let mut collector = splunk.collector();
        collector.forget();
        collector.is_indexing = true;
    }
    // These get the same ack ids as the lost ones, and are acknowledged.
    forwarder.send(&sent[1000..]);
    forwarder.wait_drained(OUT);

    Checker::of(&sent)
        .check(&splunk.read(&index))
        .assert_at_least_once();
    assert_eq!(forwarder.status(OUT).dead_points, 0);
}

#[test]
fn a_refused_poll_is_no_ack_and_is_shown() {
    let mut splunk = Splunk::with_indexers(1);
    let (forwarder, index) = run(&mut splunk, "");
    let sent = points(0..200);
    forwarder.send(&sent[..100]);
    forwarder.wait_drained(OUT);
    splunk.collector().is_refusing_polls = true;
    forwarder.send(&sent[100..]);
    assert!(
        forwarder
            .wait_error(OUT)
            .contains("cannot poll for acknowledgements")
    );
    assert_eq!(forwarder.status(OUT).queued_points, 100);

    splunk.collector().is_refusing_polls = false;
    forwarder.wait_drained(OUT);
    Checker::of(&sent)
        .check(&splunk.read(&index))
        .assert_exactly_once();
}

#[test]
fn behind_a_balancer_nothing_goes_twice() {
    let mut splunk = Splunk::with_indexers(3);
    let (forwarder, index) = run(&mut splunk, "batch-compression: gzip");
    let sent = points(0..6000);
    for part in sent.chunks(1000) {
        forwarder.send(part);
        forwarder.wait_drained(OUT);
    }
    Checker::of(&sent)
        .check(&splunk.read(&index))
        .assert_exactly_once();
}

#[test]
fn far_more_points_await_their_acks_than_memory_could_hold() {
    let mut splunk = Splunk::with_indexers(1);
    splunk.collector().is_indexing = false;
    let (config, index) = configure(&mut splunk, 1000, "");
    let forwarder = Forwarder::run(&config.forwarder("max-memory: 64MiB"));
    let sent = points(0..150_000);
    sent.chunks(5000).for_each(|part| forwarder.send(part));
    wait_taken(&splunk, sent.len());
    assert_eq!(forwarder.status(OUT).queued_points, 150_000);
    assert!(forwarder.peak_memory_bytes() < 64 << 20);

    splunk.collector().is_indexing = true;
    forwarder.wait_drained(OUT);
    assert_each_once(&splunk, &index, &sent);
}

#[test]
fn status_names_the_bound_on_requests_that_await_their_acks() {
    let mut splunk = Splunk::with_indexers(1);
    splunk.collector().is_indexing = false;
    let (config, index) = configure(&mut splunk, 1, "");
    let forwarder = Forwarder::run(&config.forwarder("max-memory: 64MiB"));
    let sent = points(0..600);
    forwarder.send(&sent);
    wait_until("a bottleneck", || {
        let status = forwarder.admin(&["status", "--json"]).stdout;
        status.contains("await Splunk's acknowledgement, which is the limit; raise batch-size")
    });
    assert!(splunk.collector().taken_events < 600);
    splunk.collector().is_indexing = true;
    forwarder.wait_drained(OUT);
    assert_each_once(&splunk, &index, &sent);
}
