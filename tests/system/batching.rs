//! When a batch leaves, and what it looks like.

use std::time::{Duration, Instant};

use sdp_harness::{
    Broker, Checker, Fault, Faults, Forwarder, Message, point, points, points_in, wait_until,
};

use crate::topic::{NEVER, OUT, Topic, array, sizes};

#[test]
fn a_batch_leaves_when_it_has_batch_size_points() {
    let topic = Topic::new();
    let forwarder = Forwarder::run(&topic.config().batching(10, NEVER));
    let sent = points(0..25);
    sent.chunks(7).for_each(|request| forwarder.send(request));

    wait_until("two batches", || {
        forwarder.status(OUT).delivered_points >= 20
    });
    let messages = topic.read();
    let bodies: Vec<_> = messages.iter().map(Message::body).collect();
    assert_eq!(bodies, [array(&sent[..10]), array(&sent[10..20])]);
    assert_eq!(forwarder.status(OUT).queued_points, 5);
}

#[test]
fn a_lone_point_leaves_as_an_array_when_its_wait_is_over() {
    let topic = Topic::new();
    let forwarder = Forwarder::run(&topic.config().batching(100, 1500));
    let started = Instant::now();
    forwarder.send(&[point(0)]);

    forwarder.wait_drained(OUT);
    assert!(started.elapsed() >= Duration::from_millis(1500));
    assert_eq!(topic.read()[0].body(), array(&[point(0)]));
}

#[test]
fn the_wait_counts_from_the_first_point_so_a_trickle_cannot_hold_a_batch() {
    let topic = Topic::new();
    let forwarder = Forwarder::run(&topic.config().batching(100_000, 3000));
    let mut serials = 0..;
    wait_until("a batch to leave while points keep coming", || {
        forwarder.send(&[point(serials.next().unwrap())]);
        forwarder.status(OUT).delivered_messages > 0
    });
    topic
        .check(&forwarder, &Checker::of(&points(0..serials.start)))
        .assert_exactly_once();
}

#[test]
fn a_batch_leaves_when_the_next_point_would_pass_batch_max_bytes() {
    let topic = Topic::new();
    let config = topic
        .config()
        .batching(1000, NEVER)
        .sdp("batch-max-bytes: 5000");
    let forwarder = Forwarder::run(&config);
    let sent = points(0..40);
    forwarder.send(&sent);

    let messages = topic.wait_messages(3);
    for message in &messages {
        let bytes = message.body().len();
        assert!(
            (5000 - 2 * sent[0].len()..=5000).contains(&bytes),
            "{bytes} bytes"
        );
    }
    let arrived: Vec<_> = messages.iter().flat_map(points_in).collect();
    assert_eq!(arrived, sent[..arrived.len()]);
}

#[test]
fn an_open_batch_leaves_at_shutdown() {
    let topic = Topic::new();
    let config = topic
        .config()
        .batching(100, NEVER)
        .forwarder("shutdown-timeout-ms: 100000");
    let mut forwarder = Forwarder::run(&config);
    forwarder.send(&points(0..7));
    assert_eq!(topic.read(), []);

    forwarder.stop();
    assert_eq!(sizes(&topic.read()), [7]);
    assert_eq!(forwarder.status(OUT).queued_points, 0);
}

#[test]
fn batching_is_off_by_default_and_each_point_is_a_keyed_message() {
    let topic = Topic::new();
    let forwarder = Forwarder::run(&topic.config());
    let sent = points(0..50);
    forwarder.send(&sent);

    topic
        .check(&forwarder, &Checker::of(&sent))
        .assert_exactly_once();
    let messages = topic.read();
    assert!(
        messages
            .iter()
            .map(Message::body)
            .eq(sent.iter().map(String::as_bytes))
    );
    assert_eq!(messages[9].key.as_deref(), Some(&b"2:21"[..]));
}

#[test]
fn switching_batching_off_also_applies_to_the_backlog() {
    let mut topic = Topic::unreachable();
    let config = topic.config().batching(10, NEVER);
    let mut forwarder = Forwarder::run(&config);
    let sent = points(0..25);
    forwarder.send(&sent);
    forwarder.kill();

    forwarder.configure(&config.sdp("enable-batching: false"));
    topic.kafka.start();
    forwarder.start();
    topic
        .check(&forwarder, &Checker::of(&sent))
        .assert_exactly_once();
    assert!(
        topic
            .read()
            .iter()
            .map(Message::body)
            .eq(sent.iter().map(String::as_bytes))
    );
}

#[test]
fn a_file_of_points_arrives_as_the_same_bytes_in_order_in_a_hundredth_of_the_messages() {
    let topic = Topic::new();
    let config = topic
        .config()
        .batching(100, NEVER)
        .publisher(OUT, "send-timeout-ms: 60000");
    let forwarder = Forwarder::prepare(&config);
    let sent = points(0..20_000);
    std::fs::write(forwarder.folder().join("points.ndjson"), sent.join("\n")).unwrap();

    let finished = forwarder.execute(&["run", "--input", "points.ndjson"]);
    assert_eq!(finished.code, Some(0), "{finished:?}");
    let messages = topic.read();
    Checker::of(&sent).check(&messages).assert_exactly_once();
    assert!(
        messages
            .iter()
            .map(Message::body)
            .eq(sent.chunks(100).map(array))
    );
}

#[test]
fn numbers_and_escapes_are_never_rewritten() {
    let sent = [
        r#"{"a":9007199254740993,"b":18446744073709551615,"c":1.0,"d":0.30000000000000004}"#,
        r#"{ "z" : -0.0E+400, "a":"\u00e9é\/", "a":1 }"#,
    ]
    .map(String::from);
    let topic = Topic::new();
    let forwarder = Forwarder::run(&topic.config().batching(2, NEVER));
    forwarder.send(&sent);
    assert_eq!(topic.wait_messages(1)[0].body(), array(&sent));
}

#[test]
fn a_delivered_point_is_not_resent_after_five_waits_or_a_clean_restart() {
    let topic = Topic::new();
    let mut forwarder = Forwarder::run(&topic.config().batching(100, 100));
    forwarder.send(&[point(0)]);
    forwarder.wait_drained(OUT);
    std::thread::sleep(Duration::from_millis(5 * 100));
    forwarder.restart();

    // A resend would come before this.
    forwarder.send(&[point(1)]);
    topic
        .check(&forwarder, &Checker::of(&points(0..2)))
        .assert_exactly_once();
}

#[test]
fn a_batch_left_open_by_a_crash_leaves_after_the_restart() {
    let topic = Topic::new();
    let mut forwarder = Forwarder::run(&topic.config().batching(100, NEVER));
    forwarder.send(&[point(0)]);
    forwarder.kill();
    forwarder.start();
    topic
        .check(&forwarder, &Checker::of(&[point(0)]))
        .assert_exactly_once();
}

#[test]
fn a_clock_set_back_by_a_day_does_not_hold_a_batch() {
    let topic = Topic::new();
    let (forwarder, faults) = Faults::run(&topic.config().batching(100, 2000));
    forwarder.send(&[point(0)]);
    faults.on(Fault::ClockBack);
    topic
        .check(&forwarder, &Checker::of(&[point(0)]))
        .assert_exactly_once();
}
