//! `forwarder.max-memory` holds when a point costs far more than its own bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use sdp_harness::{Asked, Broker, Config, EventHub, Forwarder, Reply, StandIn, wait_until};

const OUT: &str = "out";
const MAX_MIB: u64 = 64;
const POINTS: usize = 300_000;

fn within_budget() -> Config {
    Config::new().forwarder(&format!("max-memory: {MAX_MIB}MiB"))
}

/// Queues the points first, so that delivery can take all that it wants.
fn with_backlog(config: &Config, points: usize) -> Forwarder {
    let forwarder = Forwarder::run(config);
    forwarder.admin(&["pause", OUT]);
    forwarder.send(&vec!["{}".to_owned(); points]);
    forwarder.admin(&["resume", OUT]);
    forwarder
}

#[track_caller]
fn assert_within_budget(forwarder: &Forwarder) {
    let peak_mib = forwarder.peak_memory_bytes() >> 20;
    println!("{peak_mib} of {MAX_MIB} MiB");
    assert!(peak_mib < MAX_MIB, "{peak_mib} MiB");
}

#[track_caller]
fn assert_drained_within_budget(publisher: &str, points: usize) {
    let forwarder = with_backlog(&within_budget().publisher(OUT, publisher), points);
    let drained = forwarder.admin(&["drain", OUT]);
    assert_eq!(drained.code, Some(0), "{drained:?}");
    assert_within_budget(&forwarder);
}

fn lines_in(asked: &Asked) -> usize {
    asked.body.iter().filter(|&&byte| byte == b'\n').count()
}

#[test]
fn an_index_that_throttles_each_of_many_tiny_points_stays_within_the_budget() {
    // As long as OpenSearch's own, which describes its thread pool.
    let reason = format!(
        "rejected execution of {}",
        "a bulk shard request; ".repeat(20)
    );
    let throttled = format!(
        r#"{{"create":{{"status":429,"error":{{"type":"rejected_execution_exception","reason":"{reason}"}}}}}}"#
    );
    let (seen, stored) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let counted = stored.clone();
    let index = StandIn::start(move |asked| {
        let points = lines_in(&asked) / 2;
        // At first it takes one point of each request.
        let taken = match seen.fetch_add(points, SeqCst) < POINTS / 2 {
            true => points.min(1),
            false => points,
        };
        counted.fetch_add(taken, SeqCst);
        let mut items = vec![r#"{"create":{"status":201}}"#; taken];
        items.resize(points, &throttled);
        Reply::new(200, format!(r#"{{"items":[{}]}}"#, items.join(",")))
    });
    let publisher = format!(
        "type: elasticsearch\ntopic: sdp\nurl: {}\nbatch-size: 100000",
        index.url()
    );
    assert_drained_within_budget(&publisher, POINTS);
    assert_eq!(stored.load(SeqCst), POINTS);
}

#[test]
fn a_slow_and_busy_splunk_with_many_tiny_points_stays_within_the_budget() {
    let (requests, stored) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let counted = stored.clone();
    let splunk = StandIn::start(move |asked| {
        if asked.path.ends_with("/ack") {
            return Reply::new(400, r#"{"text":"ACK is disabled","code":14}"#);
        }
        std::thread::sleep(Duration::from_millis(50));
        if requests.fetch_add(1, SeqCst) == 0 {
            return Reply::new(503, r#"{"text":"Server is busy","code":9}"#);
        }
        counted.fetch_add(lines_in(&asked), SeqCst);
        Reply::new(200, r#"{"text":"Success","code":0}"#)
    });
    let publisher = format!(
        "type: splunk\ntopic: sdp\nurl: {}\ntoken: any\nacknowledgement: none\nbatch-size: 100000",
        splunk.url()
    );
    assert_drained_within_budget(&publisher, 3 * POINTS);
    assert!(stored.load(SeqCst) >= 3 * POINTS);
}

#[test]
fn batches_of_one_tiny_point_stay_within_the_budget() {
    let mut hubs = EventHub::new();
    let hub = hubs.create_topic(2);
    let config = within_budget()
        .batching(1, 1000)
        .publish_to(OUT, &hubs, &hub);
    let forwarder = with_backlog(&config, POINTS);
    // By then the window has grown as far as memory lets it.
    wait_until("a part of the backlog", || {
        forwarder.metric(&["delivered_points_total"]) > 30_000.0
    });
    assert_within_budget(&forwarder);
}
