//! Kafka is down, silent or restarting.

use std::thread;
use std::time::{Duration, Instant};

use sdp_harness::{Broker, Checker, Forwarder, Kafka, Load, Mode, point, points, wait_until};

use crate::topic::{NEVER, OUT, Topic};

/// Leaves the second batch of ten stored by Kafka, with no answer to the forwarder.
fn forwarder_with_an_unanswered_send(topic: &mut Topic) -> Forwarder {
    let config = topic
        .config()
        .batching(10, NEVER)
        .publisher(OUT, "send-timeout-ms: 600000");
    let forwarder = Forwarder::run(&config.forwarder("shutdown-timeout-ms: 1000"));
    forwarder.send(&points(0..10));
    forwarder.wait_drained(OUT);
    topic.kafka.proxy().set(Mode::SwallowAnswers);
    forwarder.send(&points(10..20));
    topic.wait_messages(2);
    forwarder
}

#[test]
fn it_is_ready_and_accepts_points_with_the_broker_down_at_start() {
    let mut topic = Topic::unreachable();
    let forwarder = Forwarder::run(&topic.config().batching(10, 20));
    let sent = points(0..95);
    forwarder.send(&sent);
    forwarder.wait_error(OUT);
    assert_eq!(forwarder.status(OUT).queued_points, 95);

    topic.kafka.start();
    topic
        .check(&forwarder, &Checker::of(&sent))
        .assert_exactly_once();
}

#[test]
fn delivery_resumes_when_kafka_is_shut_down_or_killed_and_restarted_under_load() {
    let mut topic = Topic::on(Kafka::private(), 2);
    let forwarder = Forwarder::run(&topic.config().batching(20, 20).sdp("batch-lanes: 2"));
    let load = Load::start(forwarder.http(), 2, 20, Duration::from_millis(50));
    for stop in [Kafka::stop, Kafka::kill] {
        let accepted = load.acknowledged();
        wait_until("delivery to catch up", || {
            forwarder.status(OUT).delivered_points > accepted
        });
        stop(&mut topic.kafka);
        load.wait_for_more(200);
        topic.kafka.start();
    }
    load.wait_for_more(200);
    topic
        .check(&forwarder, &load.finish())
        .assert_at_least_once();
}

#[test]
fn points_sent_into_silence_arrive_after_sigkill_and_a_restart() {
    let mut topic = Topic::new();
    let mut forwarder = Forwarder::run(&topic.config().batching(10, NEVER));
    let sent = points(0..100);
    forwarder.send(&sent[..10]);
    forwarder.wait_drained(OUT);

    topic.kafka.set_silent(true);
    forwarder.send(&sent[10..]);
    forwarder.wait_error(OUT);
    assert_eq!(topic.read().len(), 1);
    forwarder.kill();

    topic.kafka.set_silent(false);
    forwarder.start();
    topic
        .check(&forwarder, &Checker::of(&sent))
        .assert_at_least_once();
}

#[test]
fn a_batch_whose_ack_was_lost_stays_queued_and_is_resent_with_the_same_id_and_bytes() {
    let mut topic = Topic::new();
    let mut forwarder = forwarder_with_an_unanswered_send(&mut topic);
    assert_eq!(forwarder.status(OUT).queued_points, 10);
    forwarder.kill();

    topic.kafka.proxy().set(Mode::Forward);
    forwarder.start();
    topic
        .check(&forwarder, &Checker::of(&points(0..20)))
        .assert_at_least_once();
    let messages = topic.read();
    let (original, resent) = (&messages[1], messages[2..].last().unwrap());
    assert_eq!(resent.batch_id(), original.batch_id());
    assert_eq!(resent.body(), original.body());
}

#[test]
fn sigterm_with_a_send_unanswered_exits_0_and_the_batch_is_resent_after_the_restart() {
    let mut topic = Topic::new();
    let mut forwarder = forwarder_with_an_unanswered_send(&mut topic);
    let started = Instant::now();
    forwarder.stop();
    // The limit is 1 s; the rest is slack for a loaded machine.
    assert!(
        started.elapsed() < Duration::from_secs(8),
        "{:?}",
        started.elapsed()
    );

    topic.kafka.proxy().set(Mode::Forward);
    forwarder.start();
    let report = topic.check(&forwarder, &Checker::of(&points(0..20)));
    report.assert_at_least_once();
    assert_eq!(report.duplicates, 10);
}

#[test]
fn after_an_outage_of_three_send_timeouts_the_oldest_point_arrives_first() {
    let mut topic = Topic::new();
    let config = topic
        .config()
        .batching(1, NEVER)
        .publisher(OUT, "send-timeout-ms: 2000");
    let forwarder = Forwarder::run(&config);
    forwarder.send(&[point(0)]);
    forwarder.wait_drained(OUT);

    topic.kafka.stop();
    for serial in 1..=6 {
        forwarder.send(&[point(serial)]);
        thread::sleep(Duration::from_secs(1));
    }
    topic.kafka.start();
    topic
        .check(&forwarder, &Checker::of(&points(0..7)))
        .assert_at_least_once();
    let mut arrived: Vec<_> = topic
        .read()
        .iter()
        .flat_map(sdp_harness::points_in)
        .collect();
    let mut seen = std::collections::HashSet::new();
    arrived.retain(|point| seen.insert(point.clone()));
    assert_eq!(arrived, points(0..7));
}

#[test]
fn a_connection_that_went_silent_while_idle_is_replaced() {
    let mut topic = Topic::new();
    let forwarder = Forwarder::run(&topic.config());
    forwarder.send(&[point(0)]);
    forwarder.wait_drained(OUT);

    // The open connections stay dead, and new ones work.
    topic.kafka.proxy().set(Mode::BlackHole);
    topic.kafka.proxy().set(Mode::Forward);
    forwarder.send(&[point(1)]);
    topic
        .check(&forwarder, &Checker::of(&points(0..2)))
        .assert_exactly_once();
}

#[test]
fn an_outage_shows_in_the_log_the_status_and_the_metrics_without_a_flood() {
    let mut topic = Topic::unreachable();
    let address = topic.kafka.proxy().address().to_string();
    let forwarder = Forwarder::run(&topic.config().publisher(OUT, "send-timeout-ms: 1000"));
    let quiet = forwarder.log().lines().count();
    points(0..200)
        .chunks(2)
        .for_each(|request| forwarder.send(request));

    wait_until("five retries", || forwarder.metric(&["retries"]) >= 5.0);
    wait_until("the address in the status", || {
        forwarder.wait_error(OUT).contains(&address)
    });
    assert_eq!(forwarder.metric(&["queued_points"]), 200.0);
    assert!(forwarder.status(OUT).oldest_age_ms > Some(0));
    forwarder.wait_log(&address);
    let complaints = forwarder.log().lines().count() - quiet;
    assert!(complaints <= 5, "{complaints} log lines");
}

#[test]
fn ack_broker_is_answered_once_kafka_has_the_points() {
    let topic = Topic::new();
    let config = topic
        .config()
        .batching(100, 300)
        .publisher(OUT, "send-timeout-ms: 60000");
    let forwarder = Forwarder::run(&config);
    let answer = forwarder
        .http()
        .post("?ack=broker", points(0..3).join("\n"));
    assert_eq!(answer.status, 200, "{answer:?}");
    Checker::of(&points(0..3))
        .check(&topic.read())
        .assert_exactly_once();
}

#[test]
fn with_ack_broker_a_batchs_error_reaches_every_request_in_it_and_the_points_are_kept() {
    let mut topic = Topic::new();
    topic.kafka.set_refusing_credentials(true);
    let forwarder = Forwarder::run(&topic.config().batching(4, 30_000));
    let http = forwarder.http();
    let post = |serial| thread::spawn(move || http.post("?ack=broker", point(serial)));
    for request in [0, 1, 2, 3].map(post) {
        let answer = request.join().unwrap();
        assert_eq!(answer.status, 502, "{answer:?}");
        assert!(answer.body.contains("stored"), "{answer:?}");
    }

    topic.kafka.set_refusing_credentials(false);
    topic
        .check(&forwarder, &Checker::of(&points(0..4)))
        .assert_exactly_once();
    assert_eq!(topic.read().len(), 1);
}
