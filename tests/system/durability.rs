//! A sender is answered only after the sync, and what was answered survives.

use std::thread;
use std::time::Duration;

use sdp_harness::{
    Broker, Checker, Config, Fault, Faults, Forwarder, Kafka, Load, point, points, wait_until,
};

use crate::topic::{OUT, Topic};

#[test]
fn neither_the_sender_nor_the_broker_hears_of_a_point_before_its_sync() {
    let topic = Topic::new();
    let (forwarder, faults) = Faults::run(&topic.config());
    forwarder.send(&[point(0)]);
    forwarder.wait_drained(OUT);

    faults.on(Fault::HoldSync);
    let http = forwarder.http();
    let request = thread::spawn(move || http.post("", point(1)));
    wait_until("a sync to begin", || faults.syncs_held() > 0);
    // Time for a wrong answer to show.
    thread::sleep(Duration::from_millis(500));
    assert_eq!(topic.read().len(), 1);
    assert!(!request.is_finished());

    faults.off(Fault::HoldSync);
    assert_eq!(request.join().unwrap().status, 200);
    topic
        .check(&forwarder, &Checker::of(&points(0..2)))
        .assert_exactly_once();
}

#[test]
fn a_failed_sync_reaches_every_request_that_shared_it() {
    const REQUESTS: u64 = 16;
    let topic = Topic::new();
    let (forwarder, faults) = Faults::run(&topic.config().batching(5, 20));
    forwarder.send(&[point(0)]);

    faults.on(Fault::FailSync);
    let http = forwarder.http();
    wait_until("a round with fewer syncs than requests", || {
        let (held, failed) = (faults.syncs_held(), faults.syncs_failed());
        faults.on(Fault::HoldSync);
        let post = |serial| thread::spawn(move || http.post("", point(serial)));
        let requests: Vec<_> = (100..100 + REQUESTS).map(post).collect();
        wait_until("a sync to begin", || faults.syncs_held() > held);
        // Lets the others line up behind it. If they do not, the round is repeated.
        thread::sleep(Duration::from_millis(200));
        faults.off(Fault::HoldSync);
        for request in requests {
            let answer = request.join().unwrap();
            assert_eq!(answer.status, 503, "{answer:?}");
            assert!(answer.retry_after.is_some());
            assert!(answer.body.contains("Input/output error"), "{answer:?}");
        }
        faults.syncs_failed() - failed < REQUESTS as usize / 2
    });

    faults.off(Fault::FailSync);
    forwarder.send(&[point(1)]);
    topic
        .check(&forwarder, &Checker::of(&points(0..2)))
        .assert_exactly_once();
}

#[test]
fn a_failing_disk_refuses_points_shows_it_and_recovers_unaided() {
    let topic = Topic::new();
    let (forwarder, faults) = Faults::run(&topic.config());
    forwarder.send(&[point(0)]);

    faults.on(Fault::FailWrite);
    for serial in 100..200 {
        assert_eq!(forwarder.http().post("", point(serial)).status, 503);
    }
    assert_eq!(forwarder.http().get("/healthz").status, 503);
    assert!(forwarder.wait_error(OUT).contains("Input/output error"));
    assert_eq!(forwarder.metric(&["refused", "disk"]), 100.0);
    let complaints = forwarder.log().matches("Input/output error").count();
    assert!((1..20).contains(&complaints), "{complaints} log lines");

    faults.off(Fault::FailWrite);
    forwarder.send(&[point(1)]);
    assert_eq!(forwarder.http().get("/healthz").status, 200);
    topic
        .check(&forwarder, &Checker::of(&points(0..2)))
        .assert_exactly_once();
}

#[test]
fn a_power_cut_right_after_an_answer_loses_nothing() {
    let mut topic = Topic::unreachable();
    let (mut forwarder, faults) = Faults::run(&topic.config().batching(10, 20));
    faults.on(Fault::SlowSync);
    let load = Load::start(forwarder.http(), 4, 10, Duration::from_millis(2));
    for _ in 0..5 {
        load.wait_for_more(100);
        faults.cut_power(&mut forwarder);
        forwarder.start();
    }
    let sent = load.finish();
    topic.kafka.start();
    topic.check(&forwarder, &sent).assert_exactly_once();
}

#[test]
fn sigkill_under_load_loses_no_acknowledged_point() {
    let topic = Topic::on(Kafka::shared(), 4);
    let mut forwarder = Forwarder::run(&topic.config().batching(20, 20).sdp("batch-lanes: 4"));
    let load = Load::start(forwarder.http(), 3, 50, Duration::from_millis(10));
    for _ in 0..6 {
        let delivered = forwarder.status(OUT).delivered_points;
        wait_until("delivery to begin", || {
            forwarder.status(OUT).delivered_points > delivered
        });
        load.wait_for_more(200);
        forwarder.kill();
        forwarder.start();
    }
    topic
        .check(&forwarder, &load.finish())
        .assert_at_least_once();
}

#[test]
fn a_second_service_on_the_same_queue_is_refused_and_the_first_goes_on() {
    let config = Config::new()
        .publisher(OUT, "type: file\npath: \"-\"")
        .http("listen: 127.0.0.1:0")
        .kafka_listener("listen: 127.0.0.1:0");
    let forwarder = Forwarder::run(&config);

    let second = forwarder.execute(&["run"]);
    assert_eq!(second.code, Some(1), "{second:?}");
    assert!(second.stderr.contains("locked by another"), "{second:?}");

    forwarder.send(&[point(0)]);
    forwarder.wait_drained(OUT);
    assert_eq!(forwarder.stdout(), point(0) + "\n");
}
