//! `backlog: fresh-first`. The case that every broker must pass is in `every_broker`.

#[cfg(feature = "parquet")]
mod lake;
mod order;
mod scene;
mod settings;

use sdp_harness::{Checker, Config, Fault, Faults, bulky_point, points, wait_until};

pub use self::scene::{Scene, assert_all_arrived};
use crate::topic::{OUT, Topic};

fn to_a_file() -> Config {
    Config::new().batching(10, 50).publish_to_file(OUT)
}

fn array_count(lines: &[String], points: &[String]) -> usize {
    let array = format!("[{}]", points.join(","));
    lines.iter().filter(|line| **line == array).count()
}

#[test]
fn a_file_gets_new_points_first_and_every_point_once() {
    let mut scene = Scene::with_backlog(to_a_file(), 3000);
    scene.resume();
    let fresh = scene.send_fresh();
    let lines = scene.forwarder.written(OUT);
    assert_eq!(array_count(&lines, &fresh), 1);
    assert_eq!(array_count(&lines, &scene.sent[2990..3000]), 0);

    scene.drain_at_full_speed();
    let lines = scene.forwarder.written(OUT);
    assert_eq!(lines.len(), 301);
    assert!((scene.sent.chunks(10)).all(|batch| array_count(&lines, batch) == 1));
}

#[test]
fn status_shows_the_live_delay_apart_health_passes_and_a_drain_waits_for_the_backlog() {
    const HOUR_MS: u64 = 3_600_000;
    let mut scene = Scene::with_backlog(to_a_file(), 6000);
    let waiting = scene.forwarder.status(OUT);
    assert!(waiting.live_delay_ms > HOUR_MS, "{waiting:?}");
    assert_eq!(waiting.overtaken_points, 0);
    // The backlog came in an instant. A restart keeps that out of the rates that health judges.
    scene.forwarder.restart();
    scene.resume();
    scene.send_fresh();

    let forwarder = &scene.forwarder;
    wait_until("the new points to leave the live delay", || {
        let status = forwarder.status(OUT);
        status.live_delay_ms == 0 && status.overtaken_points == status.queued_points
    });
    let status = forwarder.status(OUT);
    assert!(status.oldest_age_ms > Some(HOUR_MS), "{status:?}");
    assert_eq!(forwarder.metric(&["live_delay_seconds"]), 0.0);
    assert!(forwarder.metric(&["oldest_age_seconds"]) > 3600.0);
    assert!(forwarder.metric(&["overtaken_points"]) > 0.0);
    let text = forwarder.admin(&["status"]).stdout;
    assert!(
        text.contains("New points go first, with a delay of 0s"),
        "{text}"
    );
    let health = forwarder.admin(&["health"]);
    assert_eq!(health.code, Some(0), "{health:?}");
    let drain = forwarder.admin(&["drain", OUT, "--timeout-ms", "300"]);
    assert!(
        drain.code == Some(1) && drain.stderr.contains("are left"),
        "{drain:?}"
    );

    scene.drain_at_full_speed();
    let status = scene.forwarder.status(OUT);
    assert_eq!((status.live_delay_ms, status.overtaken_points), (0, 0));
    assert_eq!(status.delivered_points, 6010);
}

#[test]
fn status_says_that_the_backlog_goes_first_while_the_queue_is_short_of_room() {
    let mut scene = Scene::with_backlog(to_a_file().queue("max-bytes: 16MiB"), 6000);
    scene.resume();
    scene.send_fresh();
    let forwarder = &mut scene.forwarder;
    assert_eq!(forwarder.admin(&["pause", OUT]).code, Some(0));
    // These leave between 1 and 2 MiB: less than an eighth of the queue, but room for a request.
    for serial in 0..29 {
        forwarder.send(&[bulky_point(10_000 + serial, 700_000)]);
    }
    let text = forwarder.admin(&["status"]).stdout;
    assert!(
        text.contains("The backlog goes first") && !text.contains("New points go first"),
        "{text}"
    );

    let roomy = to_a_file().queue("max-bytes: 64MiB");
    forwarder.configure(&roomy.publisher(OUT, "backlog: fresh-first"));
    forwarder.restart();
    let text = forwarder.admin(&["status"]).stdout;
    assert!(text.contains("New points go first"), "{text}");
}

#[test]
fn new_points_go_first_after_a_restart_and_a_kill_and_those_that_went_are_not_sent_again() {
    let topic = Topic::new();
    let mut scene = Scene::with_backlog(topic.config().batching(10, 50), 9000);
    scene.resume();
    let first = scene.send_fresh();
    scene.forwarder.restart();
    scene.wait_for_an_ack();
    scene.send_fresh();
    scene.forwarder.kill();
    scene.forwarder.start();
    scene.wait_for_an_ack();
    scene.send_fresh();

    scene.drain_at_full_speed();
    let messages = topic.read();
    assert_all_arrived(&scene.sent, &messages);
    let of_the_first = Checker::of(&first).check(&messages);
    assert_eq!((of_the_first.arrived, of_the_first.duplicates), (10, 0));
}

#[test]
fn new_points_also_go_ahead_of_a_second_backlog_that_forms_while_the_first_drains() {
    let topic = Topic::new();
    let mut scene = Scene::with_backlog(topic.config().batching(10, 50), 3000);
    scene.resume();
    scene.send_fresh();
    scene.add_backlog(3000);
    scene.resume();
    scene.send_fresh();
    let second_backlog = Checker::of(&points(3010..6010)).check(&topic.read());
    assert!(second_backlog.arrived < 3000, "{second_backlog:?}");

    scene.drain_at_full_speed();
    assert_eq!(assert_all_arrived(&scene.sent, &topic.read()).duplicates, 0);
}

/// If delivered points stayed on disk behind the backlog, they would grow to twice its size here.
#[test]
fn a_queue_that_outlasted_the_outage_refuses_no_sender_while_it_drains() {
    const BACKLOG_POINTS: u64 = 60;
    let config = Config::new().publish_to_file(OUT).publisher(
        OUT,
        "backlog: fresh-first\nmax-bytes: 16MiB\nmax-messages-per-second: 40",
    );
    let (forwarder, faults) = Faults::run(&config);
    let mut serials = 0..;
    let mut send_one = || forwarder.send(&[bulky_point(serials.next().unwrap(), 200_000)]);
    forwarder.admin(&["pause", OUT]);
    faults.on(Fault::ClockBack);
    (0..BACKLOG_POINTS).for_each(|_| send_one());
    faults.off(Fault::ClockBack);
    forwarder.admin(&["resume", OUT]);

    // Two points come for every three that go, as on a link of 1.5 times the input's rate.
    for round in 1..=BACKLOG_POINTS {
        wait_until("three more acks", || {
            forwarder.metric(&["delivered_points_total"]) >= (3 * round - 2) as f64
        });
        send_one();
        send_one();
    }
    forwarder.wait_drained(OUT);
    assert_eq!(forwarder.written(OUT).len() as u64, 3 * BACKLOG_POINTS);
}
