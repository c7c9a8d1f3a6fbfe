//! What fails `admin health`, beside a broker's faults, which the chaos run goes through.

use std::fs;

use sdp_harness::{Config, Faults, Forwarder, SmallDisk, flip_byte, points, wait_until};

use super::{expect, expect_health};
use crate::listener::raw::{ACKED, Connection, build::NO_PRODUCER};

fn plain() -> Config {
    Config::new().batching(10, 20).publish_to_file("out")
}

/// The command, the metrics and the status document all give this one cause.
#[track_caller]
fn expect_only(forwarder: &Forwarder, cause: &str, parts: &[&str]) {
    expect_health(forwarder, 1, parts);
    assert_eq!(forwarder.scrape().causes(), [cause].into());
    assert_eq!(super::report(forwarder)["problems"][0]["cause"], cause);
    assert_eq!(forwarder.http().get("/healthz").status, 200);
}

#[track_caller]
fn expect_failure_for_15_minutes(lose: impl Fn(&mut Forwarder), cause: &str, parts: &[&str]) {
    let (mut forwarder, faults) = Faults::run(&plain());
    expect_health(&forwarder, 0, &[]);
    lose(&mut forwarder);
    expect_only(&forwarder, cause, parts);
    faults.skip_minutes(13);
    forwarder.restart();
    expect_only(&forwarder, cause, parts);
    faults.skip_minutes(2);
    expect_health(&forwarder, 0, &[]);
    assert_eq!(forwarder.metric(&["sdp_forwarder_healthy"]), 1.0);
}

#[test]
fn dead_letters_fail_it_for_15_minutes_even_across_a_restart() {
    let send_broken = |forwarder: &mut Forwarder| {
        assert_eq!(
            Connection::to(forwarder).produce(NO_PRODUCER, &["{".into()]),
            ACKED
        );
    };
    expect_failure_for_15_minutes(send_broken, "dead_letters", &["admin dead list out"]);
}

#[test]
fn dropped_points_fail_it_for_15_minutes() {
    let purge = |forwarder: &mut Forwarder| {
        forwarder.admin(&["pause", "out"]);
        forwarder.send(&points(0..5));
        expect(forwarder.admin(&["purge", "out", "--yes"]), 0, &[]);
    };
    expect_failure_for_15_minutes(purge, "dropped", &["out dropped points"]);
}

#[test]
fn damage_fails_it_for_15_minutes() {
    let flip = |forwarder: &mut Forwarder| {
        forwarder.admin(&["pause", "out"]);
        forwarder.send(&points(0..5));
        forwarder.stop();
        flip_byte(&forwarder.log_files("out")[0], 60);
        forwarder.start();
        forwarder.admin(&["resume", "out"]);
        forwarder.wait_log("skipped damage");
    };
    expect_failure_for_15_minutes(flip, "damage", &["check the disk"]);
}

#[test]
fn damage_that_verify_finds_fails_it_before_delivery_comes_to_it() {
    let flip = |forwarder: &mut Forwarder| {
        forwarder.admin(&["pause", "out"]);
        forwarder.send(&points(0..5));
        forwarder.send(&points(5..10));
        forwarder.restart();
        flip_byte(&forwarder.log_files("out")[0], 60);
        expect(forwarder.admin(&["verify"]), 1, &["DAMAGED"]);
    };
    expect_failure_for_15_minutes(flip, "damage", &["check the disk"]);
}

#[test]
fn an_orphan_fails_it_while_it_holds_points() {
    let mut forwarder = Forwarder::run(&plain().publish_to_nobody("gone"));
    forwarder.send(&points(0..5));
    forwarder.configure(&plain());
    expect(forwarder.admin(&["reload"]), 0, &[]);
    expect_health(&forwarder, 1, &["gone holds 5 points", "admin move gone"]);
    assert_eq!(forwarder.scrape().causes(), ["orphan"].into());
    expect(forwarder.admin(&["move", "gone", "out"]), 0, &[]);
    expect_health(&forwarder, 0, &[]);
}

#[test]
fn an_orphan_that_cannot_be_opened_fails_it() {
    let mut forwarder = Forwarder::prepare(&plain());
    let folder = forwarder.queue_dir().join("queues/future");
    fs::create_dir_all(&folder).unwrap();
    let name = "0000000001-00000000000000-0000000000000001.v99.log";
    fs::write(folder.join(name), "points").unwrap();
    forwarder.start();
    expect_only(
        &forwarder,
        "orphan",
        &["cannot open an orphaned queue", "format 99"],
    );
    expect(
        forwarder.admin(&["drain"]),
        1,
        &["cannot open an orphaned queue"],
    );
}

#[test]
fn a_queue_without_room_fails_it_though_points_still_flow() {
    let config = plain().queue("min-free: 8MiB");
    let mut forwarder = Forwarder::prepare_on(&config, SmallDisk::new(16));
    forwarder.start();
    expect_health(&forwarder, 0, &[]);
    let filler = forwarder.disk().path().join("other");
    fs::write(&filler, vec![0; 9 << 20]).unwrap();
    forwarder.send(&points(0..5));
    expect_only(&forwarder, "no_room", &["no room to grow", "min-free"]);
    let still_accepted = ["below min-free. Points are still accepted"];
    expect(forwarder.admin(&["status"]), 0, &still_accepted);
    forwarder.stop();
    let stopped = expect(forwarder.admin(&["status"]), 0, &["not running"]);
    assert!(!stopped.stdout.contains("accepted"), "{stopped:?}");
    forwarder.start();
    fs::remove_file(filler).unwrap();
    expect_health(&forwarder, 0, &[]);
}

#[test]
fn silence_fails_it_once_a_listener_has_had_points_and_a_restart_does_not_hide_it() {
    let run = || Forwarder::run(&plain().forwarder("input-silence-ms: 3000"));
    let (mut forwarder, standby) = (run(), run());
    let send = |it: &Forwarder| Connection::to(it).produce(NO_PRODUCER, &points(0..1));
    assert_eq!(send(&forwarder), ACKED);
    wait_until("the silence to count", || !forwarder.is_healthy());
    expect_only(
        &forwarder,
        "input_silent",
        &["kafka input has had no point"],
    );
    expect_health(&standby, 0, &[]);

    forwarder.restart();
    wait_until("the silence to count again", || !forwarder.is_healthy());
    wait_until("a point to end it", || {
        send(&forwarder) == ACKED && forwarder.is_healthy()
    });
    wait_until("the next silence", || !forwarder.is_healthy());
    forwarder.configure(&plain().forwarder("input-silence-ms: 0"));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    expect_health(&forwarder, 0, &[]);
}
