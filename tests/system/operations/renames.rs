//! A publisher that is renamed, with `renamed-from` and without.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, thread};

use sdp_harness::{Broker, Config, Forwarder, Kafka, Load, point, points, wait_until};

use super::{expect, expect_health, post, report};
use crate::listener::raw::{ACKED, Connection, build::NO_PRODUCER};

/// Under either name it writes the same file.
fn named(name: &str, more: &str) -> Config {
    let lines = format!("type: file\npath: all.ndjson\n{more}");
    Config::new()
        .queue("retain-ms: 3600000")
        .publisher(name, &lines)
}

/// `out` has delivered and retained points 0 to 9, and holds 10 to 19. Its senders use `sdp`.
fn with_a_history() -> Forwarder {
    let mut forwarder = Forwarder::run(&named("out", "topic: sdp"));
    (0..10).for_each(|serial| assert_eq!(post(&forwarder, "sdp", serial), 200));
    forwarder.wait_drained("out");
    forwarder.restart();
    forwarder.admin(&["pause", "out"]);
    forwarder.send(&points(10..20));
    forwarder
}

#[test]
fn a_reload_refuses_a_bare_rename_and_renamed_from_takes_the_queue_over_whole() {
    let mut forwarder = with_a_history();
    let batched = "topic: batched\nenable-batching: true\nbatch-format: ndjson";
    forwarder.configure(&named("out", batched));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    assert_eq!(
        Connection::to(&forwarder).produce(NO_PRODUCER, &["{".into()]),
        ACKED
    );

    forwarder.configure(&named("new", batched));
    let refusal = [
        "10 undelivered points",
        "1 dead letter",
        "retained points",
        "topic `sdp`",
        "renamed-from: out",
        "add the new one first",
    ];
    expect(forwarder.execute(&["check"]), 2, &refusal);
    expect(forwarder.admin(&["reload"]), 2, &refusal);
    assert_eq!(forwarder.statuses()[0].name, "out");

    forwarder.configure(&named("new", &format!("{batched}\nrenamed-from: out")));
    expect(forwarder.execute(&["check"]), 0, &["[batched, sdp, out]"]);
    expect(forwarder.admin(&["reload"]), 0, &["new is paused until"]);
    assert_eq!(post(&forwarder, "sdp", 20), 200);
    forwarder.configure(&named("new", batched));
    forwarder.kill();
    forwarder.start();
    assert_eq!(post(&forwarder, "out", 21), 200);
    let [status] = &forwarder.statuses()[..] else {
        panic!("{:?}", forwarder.statuses())
    };
    let counts = (
        status.queued_points,
        status.dead_points,
        status.delivered_points,
    );
    assert_eq!(
        (&*status.name, &*status.state, counts),
        ("new", "paused", (12, 1, 10))
    );

    forwarder.admin(&["resume", "new"]);
    forwarder.wait_drained("new");
    assert_eq!(forwarder.written("all"), points(0..22));
    expect(forwarder.admin(&["replay", "new", "--since", "1h"]), 0, &[]);
    assert_eq!(forwarder.written("all").len(), 44);

    // The name is free again, for a publisher with a queue of its own.
    forwarder.configure(&named("new", batched).publish_to_file("out"));
    forwarder.restart();
    assert_eq!(post(&forwarder, "out", 22), 200);
    forwarder.wait_drained("out");
    assert_eq!(forwarder.written("out"), [point(22)]);
    assert_eq!(forwarder.status("new").dead_points, 1);
}

/// As after an upgrade that restarts the service on a file with a bare rename.
fn stranded() -> Forwarder {
    let mut forwarder = with_a_history();
    forwarder.configure(&named("new", "topic: batched"));
    forwarder.restart();
    assert_eq!(post(&forwarder, "sdp", 20), 200);
    forwarder.restart();
    assert_eq!(post(&forwarder, "sdp", 21), 200);
    expect_health(&forwarder, 1, &["out holds 12 points", "renamed-from: out"]);
    assert!(report(&forwarder)["publishers"][1]["retained_bytes"].as_u64() > Some(0));
    forwarder
}

#[test]
fn after_a_start_with_a_bare_rename_the_orphan_serves_its_senders_until_renamed_from_is_set() {
    let mut forwarder = stranded();
    let mended = "topic: batched\ninput-topics: [sdp]\nrenamed-from: out";
    forwarder.configure(&named("new", mended));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    assert_eq!(post(&forwarder, "sdp", 22), 200);
    forwarder.admin(&["resume", "new"]);
    expect(forwarder.admin(&["drain"]), 0, &[]);
    assert_eq!(forwarder.written("all"), points(0..23));
    assert_eq!(forwarder.statuses().len(), 1);
    expect_health(&forwarder, 0, &[]);
}

#[test]
fn a_move_hands_over_the_senders_too_and_the_orphan_keeps_its_retained_points_until_a_purge() {
    for is_running in [true, false] {
        let mut forwarder = stranded();
        if !is_running {
            forwarder.stop();
        }
        expect(forwarder.admin(&["move", "out", "new"]), 0, &["12 points"]);
        if !is_running {
            forwarder.start();
        }
        expect_health(&forwarder, 0, &[]);
        expect(forwarder.admin(&["reload"]), 0, &[]);
        assert_eq!(post(&forwarder, "sdp", 22), 200);
        expect(forwarder.admin(&["drain"]), 0, &[]);
        assert_eq!(forwarder.written("all"), points(0..23));

        let replay = ["replay", "out", "--since", "1h", "--to", "new"];
        expect(forwarder.admin(&replay), 0, &[]);
        assert_eq!(forwarder.written("all")[23..], points(0..10));
        expect(forwarder.admin(&["purge", "out", "--yes"]), 0, &[]);
        assert_eq!(forwarder.statuses().len(), 1);
    }
}

#[test]
fn renames_under_load_lose_repeat_and_reorder_nothing_and_move_no_lane() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(16);
    let base = Config::new().batching(10, 20);
    let config = |at: usize| {
        base.clone()
            .publish_to(&format!("name-{at}"), &kafka, &topic)
    };
    let mut forwarder = Forwarder::run(&config(0));
    let load = Load::start(forwarder.http(), 2, 5, Duration::from_millis(5));
    for at in 1..5 {
        load.wait_for_more(200);
        let from = format!("renamed-from: name-{}", at - 1);
        forwarder.configure(&config(at).publisher(&format!("name-{at}"), &from));
        expect(forwarder.admin(&["reload"]), 0, &[]);
    }
    load.wait_for_more(200);
    let sent = load.finish();
    expect(forwarder.admin(&["drain"]), 0, &[]);
    let messages = kafka.read(&topic);
    sent.check(&messages).assert_exactly_once();
    assert_eq!(
        BTreeSet::from_iter(messages.iter().map(|it| it.partition)).len(),
        1
    );
}

#[test]
fn a_reload_may_give_a_stranded_orphans_senders_to_a_publisher_with_input_topics() {
    let mut forwarder = with_a_history();
    forwarder.configure(&named("new", "input-topics: [other]"));
    forwarder.restart();
    let advice = ["add that to the input-topics of new, reload, and run the move again"];
    expect(forwarder.admin(&["move", "out", "new"]), 0, &advice);
    assert_eq!(post(&forwarder, "sdp", 20), 200);

    forwarder.configure(&named("new", "input-topics: [other, sdp]"));
    expect(forwarder.execute(&["check"]), 0, &[]);
    expect(forwarder.admin(&["reload"]), 0, &[]);
    expect(
        forwarder.admin(&["move", "out", "new"]),
        0,
        &["1 point and"],
    );
    assert_eq!(post(&forwarder, "sdp", 21), 200);
    expect(forwarder.admin(&["drain"]), 0, &[]);
    assert_eq!(forwarder.written("all"), points(0..22));
    expect_health(&forwarder, 0, &[]);
}

#[test]
fn a_replay_follows_its_publisher_through_a_rename_though_another_takes_the_name() {
    let base = named("out", "topic: sdp");
    let mut forwarder = Forwarder::run(&base.clone().publish_to_file("copy"));
    assert_eq!(post(&forwarder, "sdp", 0), 200);
    forwarder.wait_drained("out");
    forwarder.admin(&["pause", "copy"]);
    forwarder.stop();
    let replay = ["replay", "out", "--since", "1h", "--to", "copy"];
    expect(forwarder.admin(&replay), 0, &[]);

    let renamed = base.publish_to_file("new");
    forwarder.configure(&renamed.clone().publisher("new", "renamed-from: copy"));
    forwarder.start();
    forwarder.configure(&renamed.publish_to_file("copy"));
    forwarder.restart();
    wait_until("the replay to wait", || !forwarder.is_healthy());
    expect_health(&forwarder, 1, &["admin resume new"]);
    forwarder.admin(&["resume", "new"]);
    wait_until("the replay", || forwarder.written("new") == points(0..1));
    assert!(forwarder.written("copy").is_empty());
}

#[test]
fn without_a_roster_an_old_orphan_and_an_idle_publisher_do_not_pass_for_a_rename() {
    let idle = Config::new().publish_to_file("idle");
    let both = idle.clone().publish_to_file("gone");
    let mut forwarder = Forwarder::run(&both.publisher("gone", "topic: sdp"));
    assert_eq!(post(&forwarder, "sdp", 0), 200);
    forwarder.configure(&idle);
    forwarder.wait_drained("gone");
    expect(forwarder.admin(&["reload"]), 0, &[]);
    forwarder.stop();
    // As version 0.1 leaves the folder.
    _ = fs::remove_file(forwarder.queue_dir().join("roster"));
    _ = fs::remove_dir_all(forwarder.queue_dir().join("queues/idle"));
    forwarder.start();
    expect_health(&forwarder, 0, &[]);
    expect(forwarder.admin(&["reload"]), 0, &[]);
}

#[test]
fn the_advice_on_a_double_feed_does_not_promise_to_cut_off_an_earlier_name() {
    let mut forwarder = Forwarder::run(&named("sdp", ""));
    assert_eq!(post(&forwarder, "sdp", 0), 200);
    forwarder.configure(&named("new", "topic: b\nrenamed-from: sdp"));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    assert_eq!(["sdp", "b"].map(|it| post(&forwarder, it, 1)), [200, 200]);
    expect_health(&forwarder, 1, &["stop the sender that uses `sdp`"]);
}

#[test]
fn a_move_under_load_leaves_no_point_in_the_orphan() {
    let mut forwarder = Forwarder::run(&named("out", "topic: sdp"));
    assert_eq!(post(&forwarder, "sdp", 0), 200);
    forwarder.configure(&named("new", "topic: batched"));
    forwarder.restart();
    let (is_moved, forwarder) = (&AtomicBool::new(false), &forwarder);
    let moved = thread::scope(|scope| {
        for _ in 0..8 {
            let http = forwarder.http();
            scope.spawn(move || {
                while !is_moved.load(SeqCst) {
                    assert_eq!(http.post("?topic=sdp", point(1)).status, 200);
                }
            });
        }
        let moved = forwarder.admin(&["move", "out", "new"]);
        is_moved.store(true, SeqCst);
        moved
    });
    expect(moved, 0, &[]);
    expect(forwarder.admin(&["drain"]), 0, &[]);
}
