//! Links that are long, narrow or dead.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sdp_harness::{Broker, Checker, Forwarder, Kafka, Link, Mode, points, wait_until};

use super::count_points;
use crate::topic::{NEVER, OUT, Topic};

const UNCOMPRESSED: &str = "producer:\n  compression.type: none";

/// The share of one core that it takes over the next seconds.
fn cpu_share(forwarder: &Forwarder) -> f64 {
    let (before, began) = (forwarder.cpu_time(), Instant::now());
    sleep(Duration::from_secs(4));
    (forwarder.cpu_time() - before).div_duration_f64(began.elapsed())
}

#[test]
fn a_long_link_carries_megabytes_at_once() {
    let mut topic = Topic::new();
    let config = (topic.config().batching(100, NEVER)).publisher(OUT, "send-timeout-ms: 60000");
    let forwarder = Forwarder::run(&config);
    let sent = points(0..60_000);
    forwarder.admin(&["pause", OUT]);
    sent.chunks(10_000).for_each(|part| forwarder.send(part));
    topic.kafka.proxy().set_link(Link::long(200));
    forwarder.admin(&["resume", OUT]);

    // With a round trip this long, a slow machine shortens no flight.
    let (mut before, mut most) = (0.0, 0.0_f64);
    wait_until("the backlog", || {
        let delivered = forwarder.metric(&["delivered_points_total"]);
        most = most.max(delivered - std::mem::replace(&mut before, delivered));
        delivered >= sent.len() as f64
    });
    println!("{most} points in one flight");
    // One request holds under 5,000.
    assert!(most >= 6000.0, "{most}");
    let report = topic.check(&forwarder, &Checker::of(&sent));
    report.assert_exactly_once();
}

#[test]
fn a_long_link_carries_the_requests_of_many_partitions_at_once() {
    let mut topic = Topic::on(Kafka::shared(), 32);
    let config =
        (topic.config().batching(10, 50)).publisher(OUT, "batch-lanes: 32\nsend-timeout-ms: 60000");
    let forwarder = Forwarder::run(&config);
    let of_device = |id| format!(r#"{{"deviceId":{id},"objectId":{id}}}"#);
    let sent: Vec<_> = (0..200).map(of_device).collect();
    forwarder.send(&sent);
    forwarder.wait_drained(OUT);

    // With no answer coming back, all that arrives was in flight together.
    topic.kafka.proxy().set(Mode::SwallowAnswers);
    forwarder.send(&sent);
    wait_until("more than five partitions' requests", || {
        count_points(&topic.read()) >= sent.len() * 3 / 2
    });
}

#[test]
fn connections_cut_under_flights_of_several_requests_cost_no_duplicate_or_disorder() {
    let mut topic = Topic::new();
    let settings = "send-timeout-ms: 60000\nproducer:\n  batch.size: 30000";
    let forwarder = Forwarder::run(&topic.config().publisher(OUT, settings));
    topic.kafka.proxy().set_link(Link::long(40));
    let sent = points(0..6000);
    forwarder.send(&sent);
    for goal in (500..5000).step_by(750) {
        wait_until("more acks", || {
            forwarder.metric(&["delivered_points_total"]) >= f64::from(goal)
        });
        topic.kafka.proxy().cut();
    }
    let report = topic.check(&forwarder, &Checker::of(&sent));
    report.assert_exactly_once();
}

#[test]
fn a_narrow_link_is_not_a_timeout_and_carries_each_point_once() {
    std::thread::scope(|scope| {
        for is_batched in [false, true] {
            scope.spawn(move || deliver_over_one_megabit(is_batched));
        }
    });
}

fn deliver_over_one_megabit(is_batched: bool) {
    let mut topic = Topic::new();
    topic.kafka.proxy().set_link(Link::narrow(1_000_000));
    let config = topic.config().publisher(OUT, UNCOMPRESSED);
    let forwarder = Forwarder::run(&match is_batched {
        true => config.batching(100, NEVER),
        false => config,
    });
    // More than twice what the link carries in a send timeout.
    let (sent, began) = (points(0..3500), Instant::now());
    forwarder.send(&sent);
    let report = topic.check(&forwarder, &Checker::of(&sent));
    report.assert_exactly_once();

    let point_bytes = sent.iter().map(String::len).sum::<usize>() as f64;
    let share = point_bytes / topic.kafka.proxy().bytes_from_clients() as f64;
    let rate = point_bytes * 8.0 / began.elapsed().as_secs_f64();
    println!("batched: {is_batched}; points are {share:.3} of the bytes; {rate:.0} bit/s");
    assert!(share > 0.8, "{share}");
}

#[test]
fn waiting_for_a_silent_broker_takes_no_cpu() {
    let mut topic = Topic::new();
    let config = topic.config().publisher(OUT, "send-timeout-ms: 60000");
    let forwarder = Forwarder::run(&config);
    forwarder.send(&points(0..10));
    forwarder.wait_drained(OUT);
    topic.kafka.set_silent(true);
    for start in (10..2010).step_by(100) {
        forwarder.send(&points(start..start + 100));
    }
    sleep(Duration::from_secs(1));
    let share = cpu_share(&forwarder);
    println!("{share:.4} of a core");
    assert!(share < 0.02, "{share}");
    assert_eq!(count_points(&topic.read()), 10);
}

#[test]
fn reloads_with_a_silent_broker_leave_few_threads() {
    let mut topic = Topic::new();
    topic.kafka.set_silent(true);
    let mut forwarder = Forwarder::run(&topic.config());
    forwarder.send(&points(0..10));
    wait_until("a connection", || topic.kafka.proxy().connections() > 0);
    let (usual, mut most) = (forwarder.threads(), 0);
    for reload in 0..200 {
        let setting = format!("producer:\n  client.id: client-{reload}");
        forwarder.configure(&topic.config().publisher(OUT, &setting));
        forwarder.admin(&["reload"]);
        most = most.max(forwarder.threads());
    }
    println!("{most} threads, from {usual}");
    assert!(most <= usual + 40, "{most} threads, from {usual}");
    topic.kafka.set_silent(false);
    let report = topic.check(&forwarder, &Checker::of(&points(0..10)));
    report.assert_exactly_once();
}
